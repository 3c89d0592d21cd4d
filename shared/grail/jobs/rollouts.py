"""A population under several scenarios. A unit is a batch of people, under all of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow

from grail.core.progress import track
from grail.core.protocols import Policy, Predictor
from grail.core.records import States, batches
from grail.core.retrieval import Retriever
from grail.core.store import Store
from grail.jobs.model import Model
from grail.logs.dataset import Dataset
from grail.outcomes.inputs import final_states
from grail.outcomes.predictor import OutcomeModel
from grail.simulation.checks import SimulatedArms, replay_check
from grail.simulation.comparison import ScenarioComparison
from grail.simulation.exposure import Attribute
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Population, Rollouts, SlateEnvironment, steps_table, steps_writer
from grail.simulation.scenario import Scenario


# MERGED: The fitted parts that a simulation runs on.
@dataclass(frozen=True, eq=False)
class Stages:
    policy: Policy
    refits: Sequence[Policy]
    position: Policy
    predictor: Predictor | None
    can_decline: bool
    retriever: Retriever | None = None  # answers in place of the model's own

    @classmethod
    def of(cls, model: Model) -> Self:
        return cls(
            model.policy,
            model.refits,
            model.baseline("position"),
            outcome_model(model),
            model.manifest["can_decline"],
        )


def outcome_model(model: Model) -> OutcomeModel | None:
    """A predictor that ignores what was chosen would give every scenario the same outcome."""
    return model.predictor if model.has("predictor") and model.predictor.uses_trajectory else None


ROLLOUTS = "rollouts.parquet"
REFIT_PEOPLE = 1000  # on shared draws, so few are enough to show how far a refit moves a mean


@dataclass(frozen=True, eq=False)
class Simulation:
    stages: Stages
    outcomes: OutcomeModel | None
    dataset: Dataset
    population: Population
    recommenders: Sequence[Recommender]
    people: int
    batch_size: int
    seed: int
    out: Store

    description = "Simulating people"

    def plan(self) -> list[str]:
        return [f"people-{rows.start}-{rows.stop}" for rows in batches(self.people, self.batch_size)]

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        numbers = np.arange(*map(int, unit.split("-")[1:]))
        fits = [(self.stages.policy, numbers)]
        if len(first := numbers[numbers < REFIT_PEOPLE]):
            fits += [(refit, first) for refit in self.stages.refits]
        rows = [
            (index, number, self._roll(recommender, *fit).to_bytes())
            for index, recommender in enumerate(self.recommenders)
            for number, fit in enumerate(fits)
        ]
        return pd.DataFrame(rows, columns=["scenario", "fit", "rollouts"])

    def finish(self, parts: Iterable[pd.DataFrame]) -> dict[str, Any]:
        """Writes the policy's own rollouts to `out` on the way."""
        comparison = ScenarioComparison(
            self.dataset, self.population, self.people, self.recommenders, self.outcomes
        )
        with self.out.writing(ROLLOUTS) as file, steps_writer(file) as writer:
            for part in track(parts, "Adding up the rollouts", len(self.plan())):
                rollouts = [
                    [Rollouts.from_bytes([fit], self.population) for fit in fits["rollouts"]]
                    for _, fits in part.groupby("scenario")
                ]
                comparison.add(rollouts)
                for recommender, fits in zip(self.recommenders, rollouts, strict=True):
                    writer.write_table(steps_table(recommender.scenario.name, fits[0]))
        return comparison.results()

    def steps(self, part: pd.DataFrame) -> Iterator[pyarrow.Table]:
        """A part's rows of `rollouts.parquet`, a scenario at a time."""
        for index, rows in part[part["fit"] == 0].groupby("scenario"):
            name = self.recommenders[index].scenario.name
            yield steps_table(name, Rollouts.from_bytes(rows["rollouts"], self.population))

    def _roll(self, recommender: Recommender, policy: Policy, numbers: np.ndarray) -> Rollouts:
        person, replicate = self.population.take(numbers)
        sessions = SlateEnvironment(recommender, self.stages.can_decline, self.seed)
        rollouts = Rollouts.of(sessions, policy, self.population.starts(person), replicate)
        predictor = self.stages.predictor
        return rollouts.with_outcomes(predictor, self.population) if predictor else rollouts


# MERGED: Showing people their logged slates again, to check the simulator. A unit is a batch of people.
MOST_PEOPLE_REPLAYED = 3000
MOST_STEPS_REPLAYED = 30
REPLAY_REPLICATES = 3


class Replay:
    description = "Replaying logged slates"

    def __init__(
        self,
        stages: Stages,
        dataset: Dataset,
        population: Population,
        attributes: Sequence[Attribute],
        people: int,
        batch_size: int,
        seed: int,
    ) -> None:
        self._stages, self._population, self._attributes, self._seed = stages, population, attributes, seed
        self._person = population.with_slates[: min(people, MOST_PEOPLE_REPLAYED)]
        self._ordered = dataset.events.has_positions
        self._units = {
            f"people-{rows.start}-{rows.stop}": rows for rows in batches(len(self._person), batch_size)
        }
        self._steps = min(population.longest_first_session, MOST_STEPS_REPLAYED)
        recommender = Recommender(Scenario(retriever="replay", horizon=self._steps), dataset)
        self._sessions = SlateEnvironment(recommender, stages.can_decline, seed)

    def plan(self) -> list[str]:
        return list(self._units)

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        start = self._population.starts(self._person[self._units[unit]])
        rows = [
            (name, replicate, self._roll(policy, start, replicate).to_bytes())
            for name, policy in {"policy": self._stages.policy, "position": self._stages.position}.items()
            for replicate in range(REPLAY_REPLICATES)
        ]
        return pd.DataFrame(rows, columns=["by", "replicate", "rollouts"])

    def finish(self, parts: Iterable[pd.DataFrame]) -> dict[str, Any]:
        real = self._population.real(self._person, self._steps)
        check: dict[str, Any] = {"people": len(self._person), "steps": int(real.actions.taken.sum())}
        rollouts = {
            name: [
                Rollouts.from_bytes(rows["rollouts"], self._population)
                for _, rows in table.groupby("replicate")
            ]
            for name, table in pd.concat(parts).groupby("by")
        }
        for name, replicates in rollouts.items():
            simulated = [replicate.trajectories for replicate in replicates]
            check[name] = replay_check(real, simulated, self._attributes, self._seed, ordered=self._ordered)
        return check

    def _roll(self, policy: Policy, start: States, replicate: int) -> Rollouts:
        replicates = np.full(len(start), replicate)
        rollouts = Rollouts.of(self._sessions, policy, start, replicates)
        return replace(rollouts, slates=rollouts.slates[..., :0])  # of many widths, and unused


# MERGED: Simulating a trial's arms beside the scenarios, to check them. A unit is a batch of people.
MOST_PEOPLE_IN_ARMS = 10_000
MOST_STEPS_IN_ARMS = 100
ARM_REPLICATES = 2  # of the arms, whose people are fewer than a scenario's
REPLAYED = -1  # in place of a scenario's index


@dataclass(frozen=True, eq=False)
class Arms:
    """Its people depend on the log alone, so that `--people` cannot change what is checked."""

    stages: Stages
    outcomes: OutcomeModel
    dataset: Dataset
    population: Population
    recommenders: Sequence[Recommender]
    batch_size: int
    seed: int

    description = "Checking against the randomised arms"

    def plan(self) -> list[str]:
        return [f"people-{rows.start}-{rows.stop}" for rows in batches(len(self._person), self.batch_size)]

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        person = self._person[slice(*map(int, unit.split("-")[1:]))]
        shown = np.isin(person, self.population.with_slates)
        # The trial's contrast is of everyone, so those who have no slates count as they were logged.
        parts = [self._logged(person[~shown])] if not shown.all() else []
        if shown.any():
            parts += [
                self._rolled(person[shown], REPLAYED, self._replay, number)
                for number in range(ARM_REPLICATES)
            ]
        if len(self.recommenders) > 1:
            parts += [self._rolled(person, index, one, 0) for index, one in enumerate(self.recommenders)]
        return pd.concat(parts)

    def finish(self, parts: Iterable[pd.DataFrame]) -> SimulatedArms:
        table = pd.concat(parts)
        replayed = table[table["scenario"] == REPLAYED].drop(columns="scenario").groupby("person").mean()
        scenarios = [
            np.average(rows[replayed.columns], axis=0, weights=self.population.weights[rows["person"]])
            for _, rows in table[table["scenario"] != REPLAYED].groupby("scenario")
        ]
        return SimulatedArms(
            replayed.set_axis(self.dataset.people.index[replayed.index]),
            pd.DataFrame(scenarios, columns=replayed.columns),
        )

    @cached_property
    def _person(self) -> np.ndarray:
        return self.population.take(np.arange(min(len(self.population), MOST_PEOPLE_IN_ARMS)))[0]

    @cached_property
    def _replay(self) -> Recommender:
        steps = min(self.population.longest_first_session, MOST_STEPS_IN_ARMS)
        return Recommender(Scenario(retriever="replay", horizon=steps), self.dataset)

    def _rolled(
        self, person: np.ndarray, index: int, recommender: Recommender, replicate: int
    ) -> pd.DataFrame:
        sessions = SlateEnvironment(recommender, self.stages.can_decline, self.seed)
        start, replicates = self.population.starts(person), np.full(len(person), replicate)
        trajectories = Rollouts.of(sessions, self.stages.policy, start, replicates).trajectories
        return _table(self.population.afterwards(self._measure, trajectories), person, index)

    def _logged(self, person: np.ndarray) -> pd.DataFrame:
        return _table(self._measure(final_states(self.dataset, person)), person, REPLAYED)

    def _measure(self, states: States) -> np.ndarray:
        """[B, 1 + E] the outcome, then the exposure."""
        return np.column_stack([self.outcomes.expected(states)[0], self.outcomes.exposure(states)])


def _table(measures: np.ndarray, person: np.ndarray, scenario: int) -> pd.DataFrame:
    exposure = pd.DataFrame(measures[:, 1:]).add_prefix("exposure ")
    return exposure.assign(outcome=measures[:, 0], person=person, scenario=scenario)
