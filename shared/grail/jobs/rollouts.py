"""A simulation's three jobs: the scenarios, the replay and the arms. In each, a unit is a batch of people."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import BinaryIO, Self

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import parquet

from grail.core.progress import track
from grail.core.protocols import Policy, Predictor
from grail.core.records import ABSENT, States, batches
from grail.core.retrieval import Retriever
from grail.core.store import Store
from grail.jobs.model import Model
from grail.logs.dataset import Dataset
from grail.outcomes.inputs import final_states
from grail.outcomes.predictor import OutcomeModel
from grail.simulation.checks import Replayed, SimulatedArms, replay_check
from grail.simulation.comparison import Compared, ScenarioComparison
from grail.simulation.exposure import Attribute
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Population, Rollouts, SlateEnvironment
from grail.simulation.scenario import Scenario

ROLLOUTS = "rollouts.parquet"
SCHEMA = pa.schema(
    {
        "scenario": pa.string(),
        "person_id": pa.string(),
        "replicate": pa.int64(),
        "step": pa.int64(),
        "slate": pa.list_(pa.string()),
        "item_id": pa.string(),
        "position": pa.int64(),
        "probability": pa.float64(),
        "outcome": pa.float64(),
    }
)
REFIT_PEOPLE = 1000  # on shared draws, so few are enough to show how far a refit moves a mean
MOST_PEOPLE_REPLAYED = 3000
MOST_STEPS_REPLAYED = 30
REPLAY_REPLICATES = 3
MOST_PEOPLE_IN_ARMS = 10_000
MOST_STEPS_IN_ARMS = 100
ARM_REPLICATES = 2  # of the arms, whose people are fewer than a scenario's
REPLAYED = -1  # in place of a scenario's index


@dataclass(frozen=True, eq=False)
class Stages:
    """The fitted parts that a simulation runs on, which may be local or remote."""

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

    def roll(
        self, policy: Policy, recommender: Recommender, start: States, replicate: np.ndarray | int, seed: int
    ) -> Rollouts:
        environment = SlateEnvironment(recommender, self.can_decline, seed)
        return Rollouts.of(environment, policy, start, np.broadcast_to(replicate, len(start)))


def outcome_model(model: Model) -> OutcomeModel | None:
    """The model's predictor, unless it ignores what was chosen and so cannot tell scenarios apart."""
    return model.predictor if model.has("predictor") and model.predictor.uses_trajectory else None


@dataclass(frozen=True, eq=False)
class Simulation:
    """Rolls a population out under every scenario, and compares them."""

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
        return _units(self.people, self.batch_size)

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        numbers = _numbers(unit)
        fits = [(self.stages.policy, numbers)]
        if len(first := numbers[numbers < REFIT_PEOPLE]):
            fits += [(refit, first) for refit in self.stages.refits]
        rows = [
            (index, number, self._roll(recommender, *fit).to_bytes())
            for index, recommender in enumerate(self.recommenders)
            for number, fit in enumerate(fits)
        ]
        return pd.DataFrame(rows, columns=["scenario", "fit", "rollouts"])

    def finish(self, parts: Iterable[pd.DataFrame]) -> Compared:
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

    def steps(self, part: pd.DataFrame) -> Iterator[pa.Table]:
        """A part's rows of `rollouts.parquet`, a scenario at a time."""
        for index, rows in part[part["fit"] == 0].groupby("scenario"):
            name = self.recommenders[index].scenario.name
            yield steps_table(name, Rollouts.from_bytes(rows["rollouts"], self.population))

    def _roll(self, recommender: Recommender, policy: Policy, numbers: np.ndarray) -> Rollouts:
        person, replicate = self.population.take(numbers)
        rollouts = self.stages.roll(policy, recommender, self.population.starts(person), replicate, self.seed)
        predictor = self.stages.predictor
        return rollouts.with_outcomes(predictor, self.population) if predictor else rollouts


class Replay:
    """Shows people their logged slates again, to compare their simulated choices with the real ones."""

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
        self._ordered, self._batch_size = dataset.events.has_positions, batch_size
        self._recommender = _replayer(dataset, population, MOST_STEPS_REPLAYED)

    def plan(self) -> list[str]:
        return _units(len(self._person), self._batch_size)

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        start, rows = self._population.starts(self._person[_numbers(unit)]), []
        for name, policy in {"policy": self._stages.policy, "position": self._stages.position}.items():
            for replicate in range(REPLAY_REPLICATES):
                rollouts = self._stages.roll(policy, self._recommender, start, replicate, self._seed)
                # The slates are of many widths, and unused.
                rows.append((name, replicate, replace(rollouts, slates=rollouts.slates[..., :0]).to_bytes()))
        return pd.DataFrame(rows, columns=["by", "replicate", "rollouts"])

    def finish(self, parts: Iterable[pd.DataFrame]) -> Replayed:
        real, checks = self._population.real(self._person, self._recommender.scenario.horizon), {}
        for name, table in pd.concat(parts).groupby("by"):
            replicates = (rows["rollouts"] for _, rows in table.groupby("replicate"))
            simulated = [Rollouts.from_bytes(one, self._population).trajectories for one in replicates]
            checks[name] = replay_check(real, simulated, self._attributes, self._seed, ordered=self._ordered)
        people, steps = len(self._person), int(real.actions.taken.sum())
        return {"people": people, "steps": steps, "policy": checks["policy"], "position": checks["position"]}


@dataclass(frozen=True, eq=False)
class Arms:
    """Simulates a trial's people in their arms and under the scenarios. `--people` does not change them."""

    stages: Stages
    outcomes: OutcomeModel
    dataset: Dataset
    population: Population
    recommenders: Sequence[Recommender]
    batch_size: int
    seed: int

    description = "Checking against the randomised arms"

    def plan(self) -> list[str]:
        return _units(len(self._person), self.batch_size)

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        person = self._person[_numbers(unit)]
        shown = np.isin(person, self.population.with_slates)
        # The trial's contrast is of everyone, so those who have no slates count as they were logged.
        parts = [self._logged(person[~shown])] if not shown.all() else []
        if shown.any():
            parts += [self._rolled(person[shown], REPLAYED, self._replay, n) for n in range(ARM_REPLICATES)]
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
        return _replayer(self.dataset, self.population, MOST_STEPS_IN_ARMS)

    def _rolled(
        self, person: np.ndarray, index: int, recommender: Recommender, replicate: int
    ) -> pd.DataFrame:
        start = self.population.starts(person)
        rollouts = self.stages.roll(self.stages.policy, recommender, start, replicate, self.seed)
        return _table(self.population.afterwards(self._measure, rollouts.trajectories), person, index)

    def _logged(self, person: np.ndarray) -> pd.DataFrame:
        return _table(self._measure(final_states(self.dataset, person)), person, REPLAYED)

    def _measure(self, states: States) -> np.ndarray:
        """[B, 1 + E] the outcome, then the exposure."""
        return np.column_stack([self.outcomes.expected(states)[0], self.outcomes.exposure(states)])


def _units(people: int, batch_size: int) -> list[str]:
    return [f"people-{rows.start}-{rows.stop}" for rows in batches(people, batch_size)]


def _numbers(unit: str) -> np.ndarray:
    return np.arange(*map(int, unit.split("-")[1:]))


def _replayer(dataset: Dataset, population: Population, most_steps: int) -> Recommender:
    steps = min(population.longest_first_session, most_steps)
    return Recommender(Scenario(retriever="replay", horizon=steps), dataset)


def _table(measures: np.ndarray, person: np.ndarray, scenario: int) -> pd.DataFrame:
    exposure = pd.DataFrame(measures[:, 1:]).add_prefix("exposure ")
    return exposure.assign(outcome=measures[:, 0], person=person, scenario=scenario)


def steps_writer(file: BinaryIO) -> parquet.ParquetWriter:
    """The writer of `steps_table`s. Probabilities and outcomes seldom recur, so they get no dictionary."""
    recurring = ["scenario", "person_id", "replicate", "step", "slate.list.element", "item_id", "position"]
    return parquet.ParquetWriter(file, SCHEMA, use_dictionary=recurring, write_statistics=["scenario"])


def steps_table(scenario: str, rollouts: Rollouts) -> pa.Table:
    """Rollouts as users read them: a row for each step, with ids."""
    start, actions = rollouts.trajectories.start, rollouts.trajectories.actions
    taken = actions.taken
    row, step = taken.nonzero()
    chosen, slates = actions[taken], rollouts.slates[taken]
    items, people = (pa.array(table.index) for table in (start.tables.items, start.tables.people))
    shown = slates != ABSENT
    offsets = np.append(0, shown.sum(axis=1).cumsum())
    columns = {
        "scenario": pa.repeat(scenario, len(row)),
        "person_id": people.take(start.person[row]),
        "replicate": rollouts.replicate[row],
        "step": step + 1,
        "slate": pa.ListArray.from_arrays(offsets, _ids(items, slates[shown])),
        "item_id": items.take(pa.array(chosen.item, mask=chosen.declined)),
        "position": pa.array(chosen.position, mask=chosen.declined),
        "probability": rollouts.probability[taken],
        "outcome": rollouts.outcome[row, 0] if rollouts.outcome.size else pa.nulls(len(row)),
    }
    return pa.table(columns).cast(SCHEMA)


def _ids(ids: pa.Array | pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """The ids of these rows in one piece, as the values of a list must be."""
    return pa.chunked_array(ids.take(rows)).combine_chunks()
