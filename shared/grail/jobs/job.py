"""The one shape of long work, and running it in this process."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from importlib.metadata import version
from typing import Any, Protocol, TypeVar

import pandas as pd

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.store import Store

RESULTS = "results.json"
FORMAT_VERSION = 1
WORK = "unfinished"

Result = TypeVar("Result", covariant=True)
log = logging.getLogger(__name__)


class Job(Protocol[Result]):
    description: str

    def plan(self) -> Sequence[str]:
        """Ids of the units. They are the same every time, and fit for a file name."""
        ...

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        """One unit's part. `scratch` is the unit's own folder, and survives an interruption."""
        ...

    def finish(self, parts: Iterable[pd.DataFrame]) -> Result:
        """The result, from the parts in the order of the plan. They are read one at a time."""
        ...


def run_job(job: Job[Result], work: Store) -> Result:
    """Runs the units that have no part in `work` yet, then finishes."""
    units = job.plan()
    waiting = [unit for unit in units if not work.exists(f"{unit}.parquet")]
    if len(waiting) < len(units):
        log.info(
            "%s: %d of %d units were already done", job.description, len(units) - len(waiting), len(units)
        )
    for unit in track(waiting, job.description):
        work.write_table(f"{unit}.parquet", job.run(unit, work / unit))
    return job.finish(work.read_table(f"{unit}.parquet") for unit in units)


def claim(out: Store, request: Mapping[str, Any], *, overwrite: bool, manifest: str = RESULTS) -> Store:
    """The folder for a request's unfinished work. The same request gets the same folder, and so resumes.

    `request` holds whatever decides the result: settings, seed and fingerprints of the inputs.
    """
    if out.exists(manifest) and not overwrite:
        raise InputError(f"{out.location} already holds results. Choose another --out, or add --overwrite.")
    described = json.dumps([version("grail-sim"), request], sort_keys=True)
    return out / WORK / hashlib.sha256(described.encode()).hexdigest()[:16]


def publish(
    out: Store, results: Mapping[str, Any], report: str, draft: Store | None = None
) -> dict[str, Any]:
    """Moves in the report and whatever else `draft` holds, then the results that mark the folder as whole."""
    stored = {"format_version": FORMAT_VERSION, **results}
    if draft is None:
        out.remove(f"{WORK}/draft")
        draft = out / f"{WORK}/draft"
    draft.write_bytes("report.html", report.encode())
    draft.write_json(RESULTS, stored)
    out.take(draft, RESULTS)
    out.remove(WORK)
    return stored
