"""What people would choose, and come to think, under other recommenders."""

import logging
from collections.abc import Sequence
from pathlib import Path

from grail.action.notes import log_warnings
from grail.core.lock import locks_out
from grail.jobs import job
from grail.jobs.identity import model_revision
from grail.jobs.model import Model
from grail.jobs.scenarios import ScenarioSource, chosen_scenarios, custom_retriever
from grail.jobs.simulating import Simulating, default_scenarios
from grail.jobs.simulation import ROLLOUTS
from grail.jobs.stages import Stages
from grail.logs.audit import audit
from grail.logs.reading import Data, load
from grail.report.results import Results
from grail.report.simulation import simulation_report
from grail.retrieval.custom import Recommend
from grail.retrieval.sources import recommender_revision

log = logging.getLogger(__name__)


@locks_out
def simulate(
    model: str | Path | Model,
    data: Data,
    out: str | Path,
    *,
    scenario: ScenarioSource | Sequence[ScenarioSource] | None = None,
    people: int | None = None,
    recommender: str | Recommend | None = None,
    batch_size: int | None = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
) -> Results:
    """Writes `rollouts.parquet`, `report.html`, and `results.json`, which it returns. The same call resumes.

    `scenario` is a file, an example's name, a `Scenario`, or a list of these. The first is the reference.
    """
    folder = job.reserve(out, [*job.REPORTED, ROLLOUTS], overwrite=overwrite)
    model, dataset = model if isinstance(model, Model) else Model(model), load(data)
    findings = audit(dataset).enforce(override_audit)
    scenarios = chosen_scenarios(scenario or default_scenarios(model, dataset))
    stages, custom = Stages.of(model), custom_retriever(recommender, scenarios)
    request = {
        "model": model_revision(model, dataset, job.replies_folder(folder)),
        "data": dataset.fingerprint,
        "scenarios": [scenario.model_dump(mode="json") for scenario in scenarios],
        "recommender": recommender_revision(recommender),
        "seed": seed,
    }
    work = job.work_folder(folder, request)
    draft = work / "draft"
    whole = Simulating(
        model,
        stages,
        dataset,
        scenarios,
        draft,
        people=people,
        batch_size=batch_size,
        seed=seed,
        custom=custom,
    )
    log.info(
        "Simulating %s people under %s", f"{whole.people:,}", ", ".join(f"“{one.name}”" for one in scenarios)
    )
    finished = {
        name: job.run_job(each, work / name, recheck=bool(custom)) for name, each in whole.jobs.items()
    }
    log_warnings(stages.policy)
    results = whole.results(
        finished, findings, recommender if isinstance(recommender, str | None) else "a Python function"
    )
    return job.publish(folder, results, simulation_report(results), draft)
