"""The one shape of a cluster's job: units that workers run into parts, and a finish."""

import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import pandas as pd

from grail.core.errors import InputError
from grail.core.store import Store
from grail.jobs.job import RESULTS, Job
from grail.jobs.model import MANIFEST
from grail_services.bus.producer import Malformed, Producer
from grail_services.bus.topics import UNITS, Topic
from grail_services.client import Client
from grail_services.settings import Cluster
from grail_services.storage.store import ClusterStore, Deployment, without_prefix

Terms = dict[str, Any]  # as JSON, all that decides a job's result
OPEN_JOBS = 4  # that a process keeps in memory
DRAWING = threading.Lock()  # Matplotlib draws one report at a time


@dataclass(frozen=True)
class Connections:
    """What a process that works on jobs can reach."""

    cluster: Cluster
    storage: ClusterStore
    bus: Producer
    client: Client

    @classmethod
    def of(cls, cluster: Cluster) -> "Connections":
        return cls(cluster, ClusterStore(cluster.store), Producer(cluster.kafka), Client(cluster))

    @contextmanager
    def files(self) -> Iterator["Files"]:
        with tempfile.TemporaryDirectory() as folder, without_prefix(Path(folder)):
            yield Files(self.storage, Path(folder))


@dataclass(frozen=True)
class Files:
    """Local copies of uploads, for the library's readers."""

    storage: ClusterStore
    folder: Path

    def uploaded(self, file_id: str) -> Path | None:
        return self.storage.inputs.fetch(file_id, self.folder) if file_id else None

    def uploaded_or(self, built_in: Mapping[str, Path], name: str) -> Path:
        if name.startswith("file-"):
            return self.storage.inputs.fetch(name, self.folder)
        if name not in built_in:
            raise InputError(f"'{name[:80]}' is neither an uploaded file nor one of: {', '.join(built_in)}.")
        return built_in[name]


@dataclass(frozen=True)
class Ending:
    warnings: list[str] = field(default_factory=list)
    model_version: str = ""
    releases: dict[str, Deployment] = field(
        default_factory=dict
    )  # by name, to announce unless it is cancelled


class Order(ABC):
    """Any process can open it from its terms, and gets the same units."""

    topic: ClassVar[Topic] = UNITS

    def __init__(self, job_id: str, terms: Terms, site: Connections) -> None:
        self.job_id, self.terms, self.site = job_id, terms, site
        self.work, self.results = site.storage.ledger.work(job_id), site.storage.ledger.results(job_id)

    @classmethod
    @abstractmethod
    def accept(cls, request: Any, seed: int, site: Connections) -> Terms:
        """Checks a request, and fixes whatever it names by something that may change."""

    @abstractmethod
    def waiting(self) -> list[str]:
        """The units to hand out."""

    @abstractmethod
    def progress(self) -> tuple[int, int, bool]:
        """How much is done, of how much, and whether it is ready to finish."""

    @abstractmethod
    def run(self, unit: str, attempt: int) -> bool:
        """False if it was done already."""

    @abstractmethod
    def finish(self) -> Ending: ...

    def warnings_on_repeat(self) -> list[str]:
        """For someone who submits the job again after it has succeeded."""
        return []


class OrderOfJobs(Order):
    """Runs the library's own jobs."""

    jobs: Mapping[str, Job[Any]]

    @cached_property
    def _units(self) -> dict[str, tuple[str, str]]:
        return {f"{name}/{unit}": (name, unit) for name, job in self.jobs.items() for unit in job.plan()}

    def waiting(self) -> list[str]:
        stored = set(self.work.names())
        return [unit for unit in self._units if f"{unit}.parquet" not in stored]

    def progress(self) -> tuple[int, int, bool]:
        waiting = len(self.waiting())
        return len(self._units) - waiting, len(self._units), not waiting

    def run(self, unit: str, attempt: int) -> bool:
        if unit not in self._units:
            raise Malformed("Its job has no such unit.")
        if self.work.exists(f"{unit}.parquet"):
            return False
        name, own_name = self._units[unit]
        part = self.jobs[name].run(own_name, self.work / unit)
        # First, so that a stored part has always been streamed.
        self.stream(unit, part)
        self.work.write_table(f"{unit}.parquet", part)
        return True

    def stream(self, unit: str, part: pd.DataFrame) -> None:
        """Most parts are of no use before the job ends."""
        return None

    def finished(self) -> dict[str, Any]:
        return {
            name: job.finish(self.work.read_table(f"{name}/{unit}.parquet") for unit in job.plan())
            for name, job in self.jobs.items()
        }


def has_results(folder: Store) -> bool:
    """An operator may have deleted them."""
    return folder.exists(RESULTS) or folder.exists(MANIFEST)
