"""Running units of work in this process so that they resume, and the folder that gets the results."""

import hashlib
import itertools
import json
import logging
import posixpath
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Protocol, TypeVar

import pandas as pd

from grail.core.errors import InputError
from grail.core.install import has_pytorch
from grail.core.progress import track
from grail.core.store import Store
from grail.jobs import model
from grail.report.results import Results, displayed

RESULTS = "results.json"
REPORT = "report.html"
REPORTED = (RESULTS, REPORT)
FORMAT_VERSION = 1
WORK = "unfinished"
OUR_WORK = r"([0-9a-f]{16}|draft|download|replies)/|(.*/)?\."  # and a file manager's hidden files

Result = TypeVar("Result", covariant=True)
log = logging.getLogger(__name__)


class Job(Protocol[Result]):
    """Work in units, each of which gives a table, its part. A `JobSpec` is one that can be stored."""

    @property
    def description(self) -> str: ...

    def plan(self) -> Sequence[str]:
        """Ids of the units. They are the same every time, and fit for a file name."""
        ...

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        """One unit's part. `scratch` is the unit's own folder, and survives an interruption."""
        ...

    def finish(self, parts: Iterable[pd.DataFrame]) -> Result:
        """The result, from the parts in the order of the plan. They are read one at a time."""
        ...


def run_job(
    job: Job[Result],
    work: Store,
    *,
    recheck: bool = False,
    on_part: Callable[[pd.DataFrame], None] | None = None,
) -> Result:
    """Runs the units that have no part in `work` yet, then finishes.

    `recheck` is for a job that runs a user's code, which may read anything. The first and last finished units
    of each folder are then run again, and the earlier work is kept only if they come out the same. `on_part`
    is given each part as soon as it is stored.
    """
    units = job.plan()
    if recheck and not _repeats(job, [unit for unit in units if work.exists(f"{unit}.parquet")], work):
        log.warning("%s: the recommender now answers differently, so this starts again.", job.description)
        work.remove("")
    waiting = [unit for unit in units if not work.exists(f"{unit}.parquet")]
    if len(waiting) < len(units):
        log.info(
            "%s: %d of %d units were already done", job.description, len(units) - len(waiting), len(units)
        )
    for unit in track(waiting, job.description) if len(units) > 1 else waiting:
        work.write_table(f"{unit}.parquet", part := job.run(unit, work / unit))
        if on_part:
            on_part(part)
    return job.finish(work.read_table(f"{unit}.parquet") for unit in units)


def _repeats(job: Job[Any], done: Sequence[str], work: Store) -> bool:
    folders = [list(units) for _, units in itertools.groupby(done, posixpath.dirname)]
    return all(
        job.run(unit, work / unit).to_parquet() == work.read_bytes(f"{unit}.parquet")
        for units in folders
        for unit in dict.fromkeys([units[0], units[-1]])
    )


def warn(cautions: Iterable[str]) -> None:
    """A command prints them, and a cluster keeps them with the job."""
    for caution in cautions:
        log.warning("Warning: %s", caution)


def reserve(out: str | Path, writes: Sequence[str], *, overwrite: bool) -> Store:
    """The folder to write, once it is sure that nothing of `writes` is lost unasked. Call it first."""
    folder = Store(out)
    folder.check_writable()
    # `Model` could open only one of two models in a folder.
    if model.MANIFEST in writes and folder.exists(f"model/{model.MANIFEST}"):
        raise InputError(
            f"{out} holds a model in its folder 'model'. Choose another --out, such as that folder."
        )
    if "model" in writes and folder.exists(model.MANIFEST):
        raise InputError(f"{out} is a model's folder. Choose another --out.")
    earlier = [name for name in writes if folder.exists(name)]
    if earlier and not overwrite:
        raise InputError(
            f"{out} already holds results ({', '.join(earlier)}). Choose another --out, or add --overwrite."
        )
    if foreign := [name for name in (folder / WORK).names() if not re.match(OUR_WORK, name)]:
        raise InputError(
            f"GRAIL works in {out}/{WORK} and then removes it, and it did not write "
            f"{foreign[0] or 'that file'} there. Move that, or choose another --out."
        )
    return folder


def work_folder(out: Store, request: Mapping[str, Any]) -> Store:
    """For a request's unfinished work. The same request gets the same folder, and so resumes.

    `request` holds whatever decides the result: settings, seed and fingerprints of the inputs.
    """
    # Unsorted, since the order of studies, say, counts. Without PyTorch, the defaults fit fewer models.
    described = json.dumps([version("grail-sim"), has_pytorch(), request])
    name = hashlib.sha256(described.encode()).hexdigest()[:16]
    begun = {path.partition("/")[0] for path in (out / WORK).names()} - {"draft", "download", "replies"}
    if name not in begun and any(not other.startswith(".") for other in begun):
        log.info(
            "The unfinished work in %s had other inputs, settings or models, and is not used.", out.location
        )
    return out / WORK / name


def replies_folder(out: Store) -> Store:
    """For what language-model servers have said, until the command ends."""
    return out / WORK / "replies"


def new_draft(out: Store) -> Store:
    """An empty folder, for results that `publish` is to move in all together."""
    out.remove(f"{WORK}/draft")
    return out / WORK / "draft"


def publish(out: Store, results: Mapping[str, Any], report: str, draft: Store | None = None) -> Results:
    """Writes a command's results, and returns them as its user sees them."""
    return displayed(write_results(out, results, report, draft or new_draft(out)))


def stale_files(out: Store, draft: Store) -> list[str]:
    """Those of an earlier game that must go when `draft` replaces its data set."""
    if not out.exists(RESULTS):
        return []
    from grail.studies.export import SOURCES, earlier_extras  # slow to import

    return earlier_extras(out) if draft.exists(SOURCES) else []


def write_results(out: Store, results: Mapping[str, Any], report: str | None, draft: Store) -> dict[str, Any]:
    """Moves in the report and whatever else `draft` holds, then the results that mark the folder as whole."""
    stored = {"format_version": FORMAT_VERSION, **results}
    if report is not None:
        draft.write_bytes(REPORT, report.encode())
    draft.write_json(RESULTS, stored)
    out.take(draft, RESULTS, stale=stale_files(out, draft))
    out.remove(WORK)
    return stored
