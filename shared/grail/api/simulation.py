"""What people would choose, and come to think, under other recommenders."""

import logging
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from grail.action.notes import log_warnings
from grail.core.errors import InputError
from grail.core.randomness import id_keys
from grail.core.store import Store
from grail.evaluation.exposure import item_attributes
from grail.evaluation.scenario_verdict import basis, scenario_verdict
from grail.evaluation.trial_check import randomised_arms, randomised_difference, unknown_arms
from grail.jobs import job
from grail.jobs.fitting import describe
from grail.jobs.model import Model
from grail.jobs.replay import Replay
from grail.jobs.scenarios import ScenarioSource, chosen_scenarios, custom_retriever
from grail.jobs.simulation import Simulation
from grail.jobs.stages import Stages
from grail.logs.dataset import Dataset
from grail.logs.reading import Data, load
from grail.report.page import versions
from grail.report.simulation import simulation_report
from grail.retrieval.custom import Recommend
from grail.simulation.population import Population
from grail.simulation.recommender import Recommender
from grail.simulation.scenario import Scenario

ENOUGH_PEOPLE = 4000
BATCH_SIZE = 1000
ENOUGH_ITEMS = 12  # for the default scenarios that retrieve
MODEL_FACTS = (
    "policy",
    "backbone",
    "data",
    "audit",
    "config",
    "seed",
    "refits",
    "minus_position",
    "warnings",
)

log = logging.getLogger(__name__)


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
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes `rollouts.parquet`, `report.html`, and `results.json`, which it returns. The same call resumes.

    `scenario` is a file, an example's name, a `Scenario`, or a list of these. The first is the reference.
    """
    for flag, value in (("--people", people), ("--batch-size", batch_size)):
        if value is not None and value < 1:
            raise InputError(f"Give {flag} a number above 0.")
    model, dataset, folder = model if isinstance(model, Model) else Model(model), _load(data), Store(out)
    scenarios = chosen_scenarios(scenario or _default_scenarios(model, dataset))
    custom = custom_retriever(recommender, scenarios)
    stages, population = Stages.of(model), Population(dataset, seed)
    # A slow policy names a small batch of its own, and is not asked about anyone twice unless told to.
    slow_batch = getattr(stages.policy, "batch_size", None)
    people = people or len(population) * (1 if slow_batch else -(-ENOUGH_PEOPLE // len(population)))
    batch_size = batch_size or slow_batch or BATCH_SIZE
    request = {
        "model": model.manifest,
        "data": dataset.fingerprint,
        "scenarios": [scenario.model_dump(mode="json") for scenario in scenarios],
        "recommender": _version_of(recommender),
        "seed": seed,
    }
    work = job.claim(folder, request, overwrite=overwrite)
    fitted = model.retriever if model.has("retriever") else None
    recommenders = [Recommender(scenario, dataset, fitted, custom) for scenario in scenarios]

    replay, replayed = None, pd.Series(dtype=float)
    if len(dataset.scored):
        attributes = item_attributes(dataset.tables, [name for one in scenarios for name in one.attributes])
        replaying = Replay(stages, dataset, population, attributes, people, batch_size, seed)
        replay, replayed = job.run_job(replaying, work / "replay")
    log.info("Simulating %s people under %s", f"{people:,}", ", ".join(f"“{one.name}”" for one in scenarios))
    draft = work / "draft"
    simulation = Simulation(stages, dataset, population, recommenders, people, batch_size, seed, draft)
    results = {
        "command": "simulate",
        "data": describe(dataset),
        "model": {key: model.manifest[key] for key in MODEL_FACTS},
        "people": people,
        "real_people": min(people, len(population)),
        "share_trained_on": float(np.isin(id_keys(dataset.person_ids), model.trained_on).mean()),
        "weighted": "weight" in dataset.people,
        "outcome": stages.predictor.manifest.scale.model_dump() if stages.predictor else None,
        "predictor": stages.predictor.summary() if stages.predictor else None,
        **job.run_job(simulation, work / "scenarios"),
        "replay": replay,
        "recommender": recommender if isinstance(recommender, str | None) else "a Python function",
        "seed": seed,
        "versions": versions(),
    }
    log_warnings(stages.policy)
    _add_the_trial(results, dataset, scenarios, replayed)
    results["verdict"] = scenario_verdict(results)
    return job.publish(folder, results, simulation_report(results), draft)


def _load(data: Data) -> Dataset:
    dataset = load(data)
    if not len(dataset.tables.items):
        raise InputError(f"{dataset.name} has no items to recommend. Add an items table or an events table.")
    if "weight" in dataset.people and not dataset.people["weight"].sum():
        raise InputError(f"Nobody in {dataset.name} has a weight above 0. Fill that column in, or remove it.")
    return dataset


def _default_scenarios(model: Model, dataset: Dataset) -> str:
    name = "popular" if model.has("retriever") and len(dataset.tables.items) >= ENOUGH_ITEMS else "replay"
    log.info("No --scenario was given, so the example '%s' is used.", name)
    return name


def _version_of(recommender: str | Recommend | None) -> str | None:
    """Only a file can show that it is unchanged, so the work of any other function is not resumed."""
    if isinstance(recommender, str) and (source := Path(recommender.rpartition(":")[0])).suffix == ".py":
        return f"{recommender} {source.read_bytes().hex()}"
    return uuid.uuid4().hex if recommender else None


def _add_the_trial(
    results: dict[str, Any], dataset: Dataset, scenarios: Sequence[Scenario], replayed: pd.Series
) -> None:
    results["randomised"] = randomised_arms(dataset, replayed)
    results["unknown_arms"] = unknown_arms(dataset, scenarios)
    for scenario, difference in zip(scenarios[1:], results["differences"], strict=True):
        difference["basis"] = basis(results["randomised"])
        difference["randomised"] = randomised_difference(dataset, scenario, scenarios[0])
