"""`validate`. It is apart from `simulate`, whose libraries are slow to import."""

from pathlib import Path

from grail.core.errors import InputError
from grail.core.lock import locks_out
from grail.jobs import job
from grail.jobs.resources import LocalResources
from grail.jobs.validation import ValidationSpec
from grail.logs.reading import Data
from grail.report.results import Results, displayed
from grail.validation.results import ESTIMATES


@locks_out
def validate(
    simulated: Data,
    real: Data,
    out: str | Path,
    *,
    correct: bool = True,
    override_audit: bool = False,
    overwrite: bool = False,
) -> Results:
    """Checks simulated answers against real ones. Writes `estimates.csv`, `report.html` and `results.json`.

    `simulated` is a game's folder or a long table, and `real` a data set of answers. Where the real people
    are a random part of the simulated ones, their answers also correct the simulation, unless `correct` is
    off: turn it off if you know that they are not, or that another tool was fitted to those answers.
    """
    folder = job.reserve(out, [*job.REPORTED, ESTIMATES], overwrite=overwrite)
    for source in (simulated, real):
        if isinstance(source, str | Path) and Path(source).resolve() == Path(out).resolve():
            raise InputError(f"{out} is one of the inputs. Choose another --out.")
    resources = LocalResources(job.replies_folder(folder))
    first, second = resources.add_once(simulated), resources.add_once(real)
    spec = ValidationSpec(simulated_id=first, real_id=second, correct=correct, override_audit=override_audit)
    return displayed(spec.run_locally(resources, folder))
