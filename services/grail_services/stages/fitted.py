"""What the services share that answer from a finished model alone."""

from collections.abc import Callable
from typing import Any

from grail.core.errors import NoSuchStage
from grail.jobs.model import Model
from grail.v1.states_pb2 import ModelRef
from grail_services.process import Process
from grail_services.stages.following import Following, Serving
from grail_services.storage.ids import is_finished
from grail_services.storage.storage import Storage


class FittedService:
    def __init__(self, process: Process, storage: Storage, warm: Callable[[Serving[Model]], object]) -> None:
        def load(version: str) -> Any:
            return storage.inputs.model(version) if is_finished(version) else _Unfinished()

        self._following: Following[Model] = Following(process, storage, load, warm)
        self.most_cells = process.cluster.grpc.most_cells

    def serving(self, model: ModelRef) -> Serving[Model]:
        return self._following.get(model)


class _Unfinished:
    """A name may point at a snapshot now, and at a whole model later."""

    def __getattr__(self, stage: str) -> None:
        raise NoSuchStage("Until a training job has ended, only the action service has anything of it.")
