"""The action service. A policy on a language model always runs on the cluster's own vLLM."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import grpc
import numpy as np

from grail.core import weights
from grail.core.errors import InputError, Unsupported
from grail.core.protocols import Policy
from grail.core.records import Slates, batches
from grail.core.store import Store
from grail.jobs.model import BASELINES, Model
from grail.policies.compact import CompactPolicy
from grail.policies.registry import load_policy, policy_kind
from grail.policies.serving import Served
from grail.policies.unordered import as_stored
from grail.v1 import action_pb2 as pb
from grail_services.process import Process
from grail_services.rpc.channel import check_wanted
from grail_services.settings import Models
from grail_services.stages.adapters import ADAPTER_WEIGHTS, Vllm, VllmPolicy, adapter_files
from grail_services.stages.versions import LoadedModel, ModelCache
from grail_services.storage.ids import SNAPSHOT
from grail_services.storage.store import ClusterStore, TrainerStore
from grail_services.wire.batches import read_choosers, slate_values

Which = int | str | None  # a refit, a baseline, or the policy itself
LANGUAGE_KINDS = ("language", "silicon", "reasoning")
OPTIONS_AT_ONCE = 32_768


@dataclass(frozen=True)
class Policies:
    """The policies of one version: its own, its refits and its baselines."""

    get: Callable[[Which], Policy]
    can_decline: bool


class ActionService:
    def __init__(self, process: Process, storage: ClusterStore) -> None:
        self._models = ModelCache(process, storage, PolicyLoader(process.cluster.models, storage).load, _warm)
        self._most_cells = process.cluster.grpc.most_cells

    def PredictChoices(
        self, request: pb.PredictChoicesRequest, context: grpc.ServicerContext
    ) -> pb.PredictChoicesResponse:
        loaded, slates, pieces = self._begin(request, context)
        return _response(request, loaded, np.vstack([values for _, values in pieces]), slates)

    def StreamChoices(
        self, request: pb.StreamChoicesRequest, context: grpc.ServicerContext
    ) -> Iterator[pb.StreamChoicesResponse]:
        loaded, slates, pieces = self._begin(request.request, context)
        for rows, values in pieces:
            yield pb.StreamChoicesResponse(piece=_response(request.request, loaded, values, slates[rows]))

    def _begin(
        self, request: pb.PredictChoicesRequest, context: grpc.ServicerContext
    ) -> tuple[LoadedModel[Policies], Slates, Iterator[tuple[slice, np.ndarray]]]:
        loaded = self._models.get(request.model)
        other = request.WhichOneof("other_policy")
        policy = loaded.stage.get(getattr(request, other) if other else None)
        states, slates = read_choosers(request.batch, loaded.tables, self._most_cells)

        def pieces() -> Iterator[tuple[slice, np.ndarray]]:
            size = getattr(policy, "batch_size", None) or OPTIONS_AT_ONCE // slates.item.shape[1] + 1
            for rows in batches(len(states), size):
                check_wanted(context)
                yield rows, policy.probabilities(states[rows], slates[rows])

        return loaded, slates, pieces()


class PolicyLoader:
    """Loads the policies of a finished model, or of a snapshot of one in training."""

    def __init__(self, models: Models, storage: ClusterStore) -> None:
        self._models, self._storage = models, storage
        # The versions of one trainer share its encoder, which remembers the log's vectors.
        self._untrained = lru_cache(16)(lambda location: CompactPolicy.load(Store(location)))
        self._snapshot = lru_cache(16)(self._read_snapshot)

    def load(self, version: str) -> Policies:
        if snapshot := re.fullmatch(SNAPSHOT, version):
            return self._snapshot(*snapshot.groups())
        model = self._storage.uploads.model(version)
        return Policies(
            cache(lambda which: self._stored(_folder(model, which))), model.manifest.get("can_decline", False)
        )

    @cached_property
    def _vllm(self) -> Vllm:
        return Vllm(self._models)

    def _stored(self, folder: Store) -> Policy:
        if (kind := policy_kind(folder)) not in LANGUAGE_KINDS:
            return load_policy(folder, "cpu")
        served = Served(folder)
        self._models.check_serves(kind, served.base)
        adapter = None
        if kind == "language" and served.stored["settings"]["weights"] == "lora":
            trained = (folder / "weights").read_arrays(ADAPTER_WEIGHTS)
            adapter = adapter_files(folder / "weights", trained)
        stored: Policy = as_stored(VllmPolicy(self._vllm, served, adapter), folder)
        return stored

    def _read_snapshot(self, job_id: str, trainer: str, version: str) -> Policies:
        store = TrainerStore(self._storage.jobs.work(job_id), int(trainer))
        trained = store.weights(int(version))
        policy: CompactPolicy | VllmPolicy
        if policy_kind(store.untrained) == "compact":
            untrained = self._untrained(store.untrained.location)
            policy = CompactPolicy(untrained.encoder, untrained.widths, untrained.can_decline)
            weights.set_weights(policy.network, trained)
        else:
            served = Served(store.untrained)
            self._models.check_serves("language", served.base)
            # In memory, PEFT names a weight after its adapter too.
            as_stored = {name.replace(".default.", "."): array for name, array in trained.items()}
            policy = VllmPolicy(self._vllm, served, adapter_files(store.untrained / "weights", as_stored))

        def get(which: Which) -> Policy:
            if which is not None:
                raise Unsupported("A policy has no refits or baselines until its training has ended.")
            return policy

        return Policies(get, policy.can_decline)


def _folder(model: Model, which: Which) -> Store:
    policy = model.folder("policy")
    if which is None:
        return policy
    if which in BASELINES:
        return model.store / f"baselines/{which}"
    if isinstance(which, int) and which < model.manifest["refits"]:
        return model.store / f"refits/{which}"
    raise InputError(
        f"The model has {model.manifest['refits']} refits, and the baselines {' and '.join(BASELINES)}."
    )


def _response(
    request: pb.PredictChoicesRequest, loaded: LoadedModel[Policies], values: np.ndarray, slates: Slates
) -> pb.PredictChoicesResponse:
    fields = slate_values(request.batch, "probabilities", values, slates, loaded.stage.can_decline)
    return pb.PredictChoicesResponse(model_version=loaded.deployment.version, **fields)


def _warm(loaded: LoadedModel[Policies]) -> None:
    loaded.stage.get(None).probabilities(*loaded.example())
