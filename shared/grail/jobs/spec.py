"""The one description of a job, which a laptop and a cluster both run."""

import threading
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

import pandas as pd
import pydantic
from pydantic_core import core_schema

from grail.core.errors import GrailError
from grail.core.registry import Registry
from grail.core.settings import faults_in
from grail.core.store import Store
from grail.jobs.job import run_job, work_folder, write_results
from grail.jobs.resources import LocalResources, Resources

JOBS = Registry["JobSpec"]("JOBS", "job kind", "grail.jobs")
# For a spec's fields: settings in which only the given values count, and a record that GRAIL made itself.
AsGiven = pydantic.PlainSerializer(lambda settings: settings.model_dump(mode="json", exclude_unset=True))
Unchecked = pydantic.GetPydanticSchema(lambda *_: core_schema.any_schema())
DRAWING = threading.Lock()  # Matplotlib draws one report at a time, and a coordinator finishes several jobs


class JobSpec(pydantic.BaseModel):
    """A job as typed fields, which hold everything that can change its result.

    They name inputs by ids that the content decides, so their JSON is the job's identity, and any process
    that opens it gets the same units. A kind of job is a subclass in a file of this package:

        @JOBS.register("head-count")
        class HeadCount(JobSpec):
            data_id: str

            def plan(self): return ["all"]
            def run(self, unit, scratch): return self._resources.dataset(self.data_id).people
            def finish(self, parts): return {"people": sum(map(len, parts))}
    """

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid")
    description: ClassVar[str] = "Working"  # beside the progress bar
    # Fields that no part depends on, or that the units' ids cover. Parts are kept when only they change.
    outside_parts: ClassVar[set[str]] = set()

    seed: int = 0
    model_version: str = ""  # the fitted model, or the language models, that it runs on
    served: list[str] = []  # the revisions behind names whose weights GRAIL cannot read

    _resources: Resources = pydantic.PrivateAttr(init=False)
    _work: Store = pydantic.PrivateAttr(init=False)
    _out: Store = pydantic.PrivateAttr(init=False)

    @classmethod
    def from_request(cls, request: Mapping[str, Any], resources: Resources) -> Self:
        """The spec for a submitter's JSON, which is untrusted.

        Override it to check inputs before any work, or to pin what a name means now.
        """
        with faults_in("The request"):
            return cls.model_validate(request)

    def open(self, resources: Resources, work: Store, out: Store) -> Self:
        """A copy that can plan, run and finish. `work` is for its parts, and `out` for its results."""
        opened = self.model_copy()
        opened._resources, opened._work, opened._out = resources, work, out
        return opened

    @abstractmethod
    def plan(self) -> Sequence[str]:
        """Ids of the units. They are the same every time, and fit for a file name."""

    @abstractmethod
    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        """One unit's part. It may be run twice, so its draws are keyed."""

    @abstractmethod
    def finish(self, parts: Iterable[pd.DataFrame]) -> Any:
        """The results, from the parts in the order of the plan. Other files of theirs go in `_draft`."""

    def report(self, results: Any) -> str | None:
        """The page `report.html`, for a kind that has one."""
        return None

    def save(self, results: Any) -> Any:
        """Writes `results.json`, the report and the draft's files, all or none. Returns the first."""
        with DRAWING:
            report = self.report(results)
        return write_results(self._out, results, report, self._draft)

    def parts_identity(self) -> dict[str, Any]:
        """As JSON, all that the parts depend on. A command resumes the work that has the same."""
        return self.model_dump(mode="json", exclude=self.outside_parts)

    def run_locally(self, resources: LocalResources, out: Store) -> Any:
        """Runs it in this process, from where an earlier call stopped, and saves its results in `out`."""
        job = self._open_locally(resources, out)
        return job.save(run_job(job, job._work, recheck=resources.recommender is not None))

    def _open_locally(self, resources: LocalResources, out: Store) -> Self:
        return self.open(resources, work_folder(out, {type(self).__name__: self.parts_identity()}), out)

    @property
    def _draft(self) -> Store:
        return self._work / "draft"

    def _check_served(self, now: Sequence[str]) -> None:
        """Call it before parts are joined, since a server's model may have changed while the job ran."""
        if self.served and self.served != list(now):
            self._fail(GrailError("A server was given another model while this job ran. Submit it again."))

    def _fail(self, error: GrailError) -> NoReturn:
        """Drops the parts, or a mended server would never be asked again."""
        self._work.remove("")
        raise error
