"""What people would choose and come to think under other recommenders, by simulation or from the log."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from grail.causal.effects import ArmEffects, arm_effects
from grail.causal.off_policy import OffPolicy, TargetPolicy
from grail.causal.trial import audit_for_effects, read_trial
from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.lock import locks_out, locks_out_file
from grail.core.records import Slates, States
from grail.jobs import job
from grail.jobs.model import Model
from grail.jobs.resources import LocalResources
from grail.jobs.rollouts import ROLLOUTS
from grail.jobs.scenarios import ScenarioSource, chosen_scenarios, custom_retriever
from grail.jobs.simulate import SimulationSpec
from grail.jobs.spec import JobSpec
from grail.jobs.what_ifs import WHAT_IFS, WhatIfSpec
from grail.logs.dataset import Dataset
from grail.logs.reading import Data, load
from grail.logs.tables import check_free, write_csv
from grail.report.results import Results, displayed
from grail.retrieval.custom import Recommend, recommender_revision
from grail.retrieval.fitting import fit_retriever
from grail.retrieval.settings import RetrievalSettings
from grail.simulation.keys import Keys
from grail.simulation.recommender import Recommender
from grail.simulation.scenario import Scenario, are_what_ifs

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

    `scenario` is a file, an example's name, a `Scenario`, a dictionary, or a list of these. Recommenders are
    compared with the first. What-ifs, which `change`, `drop` or `add` options of the logged slates, are each
    compared with the log as it is, and write `what_ifs.csv` in place of the rollouts.
    """
    folder = job.reserve(out, [*job.REPORTED, ROLLOUTS, WHAT_IFS], overwrite=overwrite)
    model = model if isinstance(model, Model) else Model(model)
    dataset = load(data, attributes=model.attributes)
    scenarios = chosen_scenarios(scenario or [])
    resources = LocalResources(
        job.replies_folder(folder), recommender=custom_retriever(recommender, scenarios)
    )
    ids = resources.add(model), resources.add(dataset)
    shared: dict[str, Any] = {
        "scenarios": scenarios,
        "people": people,
        "seed": seed,
        "override_audit": override_audit,
    }
    spec: JobSpec
    if are_what_ifs(scenarios):
        spec = WhatIfSpec.of(resources, *ids, **shared)
    else:
        spec = SimulationSpec.of(
            resources,
            *ids,
            **shared,
            batch_size=batch_size,
            recommender=recommender if isinstance(recommender, str | None) else "a Python function",
            recommender_revision=recommender_revision(recommender),
        )
    results = spec.run_locally(resources, folder)
    folder.remove(ROLLOUTS if "what_ifs" in results else WHAT_IFS)  # what `overwrite` has replaced
    return displayed(results)


@locks_out_file
def effects(
    data: Data,
    out: str | Path | None = None,
    *,
    by: str | None = None,
    reference: str | None = None,
    scenario: str | Path | Scenario | None = None,
    recommender: str | Recommend | None = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
) -> pd.DataFrame:
    """Contrasts between arms or, with a scenario, off-policy estimates of its mean outcome.

    What the checks find goes to the `grail` logger. The audit stops it only for an error that bears on the
    estimate. `recommender` serves a custom retriever.
    """
    if out is not None:
        check_free(out, overwrite=overwrite)
    if scenario is None and recommender is not None:
        raise InputError('--recommender needs a --scenario with retriever = "custom". Add one.')
    if scenario is not None and reference is not None:
        raise InputError(
            "--reference names an arm, and a scenario is compared with the whole log. Remove it."
        )
    dataset = load(data)
    trial = read_trial(dataset, by) if scenario is None else None
    findings = audit_for_effects(dataset, trial).enforce(override_audit)
    if scenario is None:
        table = _contrasts(dataset, by, reference, seed)
    else:
        table = _off_policy(dataset, chosen_scenarios(scenario), by, recommender, seed)
    table["audit_overridden"] = findings["overridden"]
    if out is not None:
        write_csv(table, out)
    return table


def _contrasts(dataset: Dataset, by: str | None, reference: str | None, seed: int) -> pd.DataFrame:
    read_trial(dataset, by).require_weights()
    results = arm_effects(dataset, by, reference, seed)
    if not results["contrasts"]:
        raise InputError(
            f"No contrast has {SMALLEST_GROUP} people on each side, and a smaller group could identify them. "
            "Compare larger groups."
        )
    log.info(_checks(results))
    for warning in results["warnings"]:
        log.warning(warning)
    table = pd.DataFrame(results["contrasts"])
    empty = table.columns[table.isna().all()]
    return table.astype(dict.fromkeys(empty, float) | {"caveat": "str"})


def _checks(results: ArmEffects) -> str:
    attributes, attrition = results["balance"]["attributes"], results["attrition"]
    balance = "nothing to check"
    if attributes:
        worst = min(attributes, key=lambda row: (row["p"], -row["gap"]))
        balance = f"least even is {worst['attribute']}, by {worst['gap']:.2f} SD (p = {worst['p']:.3f})"
    shares = ", ".join(f"{row['arm']} {row['share']:.1%}" for row in attrition["arms"])
    lost = f"{shares} (p = {attrition['p']:.3f})" if attrition["lost"] else "none in the log"
    return f"Balance: {balance}.\nAttrition: {lost}."


def _off_policy(
    dataset: Dataset, scenarios: list[Scenario], by: str | None, recommend: str | Recommend | None, seed: int
) -> pd.DataFrame:
    custom = custom_retriever(recommend, scenarios)
    evaluator = OffPolicy(dataset, by, seed)
    for note in evaluator.notes:
        log.warning(note)
    learned = any(scenario.retriever == "learned" for scenario in scenarios)
    fitted = fit_retriever(dataset, RetrievalSettings(), seed) if learned else None
    targets = [_target(Recommender(scenario, dataset, fitted, custom), seed) for scenario in scenarios]
    return pd.concat(map(evaluator.estimate, targets), ignore_index=True)


def _target(recommender: Recommender, seed: int) -> TargetPolicy:
    def draw(states: States, replicate: int) -> Slates:
        return recommender.slates(states, Keys.of(states, seed, replicate, states.history.taken.sum(axis=1)))

    return TargetPolicy(recommender.scenario.name, recommender.probabilities, draw)
