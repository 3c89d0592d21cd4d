"""All that `simulate` does: the jobs that it needs, and the results that come of them."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

from grail.core.errors import InputError
from grail.core.limits import MOST_SIMULATED_PEOPLE
from grail.core.retrieval import Retriever
from grail.core.store import Store
from grail.jobs.fitting import describe
from grail.jobs.job import Job
from grail.jobs.model import Model, tell_unseen
from grail.jobs.rollouts import Arms, Replay, Simulation, Stages, outcome_model
from grail.logs.dataset import Dataset
from grail.report.page import versions
from grail.simulation.checks import TrialCheck
from grail.simulation.exposure import item_attributes
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Population
from grail.simulation.scenario import Scenario
from grail.simulation.verdict import scenario_verdict

ENOUGH_PEOPLE = 4000
BATCH_SIZE = 4000
STEPS_AT_ONCE = 40_000  # of one scenario. Long sessions get a smaller batch.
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


class Simulating:
    """The jobs call `stages` alone, so those may run anywhere. `draft` gets `rollouts.parquet`."""

    def __init__(
        self,
        model: Model,
        stages: Stages,
        dataset: Dataset,
        scenarios: Sequence[Scenario],
        draft: Store,
        *,
        people: int | None,
        batch_size: int | None,
        seed: int,
        custom: Retriever | None = None,
    ) -> None:
        _check(dataset, people, batch_size)
        self._model, self._dataset, self._scenarios, self._seed = model, dataset, scenarios, seed
        self._population = population = Population(dataset, seed)
        # A slow policy names a small batch of its own, and is not asked about anyone twice unless told to.
        slow_batch = getattr(stages.policy, "batch_size", None)
        self.people = people or len(population) * (1 if slow_batch else -(-ENOUGH_PEOPLE // len(population)))
        usual = min(BATCH_SIZE, STEPS_AT_ONCE // max(one.horizon for one in scenarios))
        size = self.people, batch_size or slow_batch or usual, seed
        fitted, self._outcomes = model.retriever if model.has("retriever") else None, outcome_model(model)
        recommenders = [Recommender(one, dataset, fitted, custom, stages.retriever) for one in scenarios]
        self._check = TrialCheck(dataset)
        self.jobs: dict[str, Job[Any]] = {}
        if len(dataset.scored):
            named = [name for one in scenarios for name in one.attributes]
            self.jobs["replay"] = Replay(
                stages, dataset, population, item_attributes(dataset.tables, named), *size
            )
            if self._outcomes and self._check.trial:
                self.jobs["arms"] = Arms(stages, self._outcomes, dataset, population, recommenders, *size[1:])
        self.simulation = Simulation(stages, self._outcomes, dataset, population, recommenders, *size, draft)
        self.jobs["scenarios"] = self.simulation

    def results(
        self, finished: Mapping[str, Any], audit: Mapping[str, Any], recommender: str | None = None
    ) -> dict[str, Any]:
        """`finished` holds what each of the jobs gave, and `audit` is the record of the log's."""
        dataset, outcomes, scenarios = self._dataset, self._outcomes, self._scenarios
        simulated, known, manifest = finished.get("arms"), self._model.knows(dataset), self._model.manifest
        results = {
            "command": "simulate",
            "data": describe(dataset),
            "audit": audit,
            "model": {key: manifest[key] for key in MODEL_FACTS}
            | {"has_positions": manifest.get("has_positions", True), "kept": manifest.get("kept")},
            "people": self.people,
            "real_people": min(self.people, len(self._population)),
            "share_trained_on": None if known is None else float(known.mean()),
            "unseen": tell_unseen(self._model, dataset),
            "weighted": "weight" in dataset.people,
            "outcome": outcomes.manifest.scale.model_dump() if outcomes else None,
            "predictor": outcomes.summary() if outcomes else None,
            **finished["scenarios"],
            "replay": finished.get("replay"),
            "recommender": recommender,
            "seed": self._seed,
            "versions": versions(),
            "randomised": self._check.arms(simulated),
            "unknown_arms": self._check.unknown_arms(scenarios),
        }
        results["differences"] = list(
            self._check.checked(finished["scenarios"], results["randomised"], simulated)
        )
        return results | {"verdict": scenario_verdict(results)}


def default_scenarios(model: Model, dataset: Dataset) -> str:
    name = "popular" if model.has("retriever") and len(dataset.tables.items) >= ENOUGH_ITEMS else "replay"
    log.info("No --scenario was given, so the example '%s' is used.", name)
    return name


def _check(dataset: Dataset, people: int | None, batch_size: int | None) -> None:
    for flag, value in (("--people", people), ("--batch-size", batch_size)):
        if value is not None and value < 1:
            raise InputError(f"Give {flag} a number above 0.")
    if people and people > MOST_SIMULATED_PEOPLE:
        raise InputError(f"--people is {people:,}. Give at most {MOST_SIMULATED_PEOPLE:,}.")
    if not len(dataset.tables.items):
        raise InputError(f"{dataset.name} has no items to recommend. Add an items table or an events table.")
