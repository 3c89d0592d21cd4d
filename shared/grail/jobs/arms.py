"""Simulating a trial's arms beside the scenarios, to check them. A unit is a batch of people."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from grail.core.records import States, batches
from grail.core.store import Store
from grail.evaluation.trial_check import Simulated
from grail.jobs.stages import Stages
from grail.logs.dataset import Dataset
from grail.predictor.model import OutcomeModel
from grail.predictor.trajectories import final_states
from grail.simulation.population import Population
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Rollouts
from grail.simulation.scenario import Scenario
from grail.simulation.sessions import Sessions

MOST_PEOPLE = 10_000
MOST_STEPS = 100
REPLICATES = 2  # of the arms, whose people are fewer than a scenario's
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
                self._rolled(person[shown], REPLAYED, self._replay, number) for number in range(REPLICATES)
            ]
        if len(self.recommenders) > 1:
            parts += [self._rolled(person, index, one, 0) for index, one in enumerate(self.recommenders)]
        return pd.concat(parts)

    def finish(self, parts: Iterable[pd.DataFrame]) -> Simulated:
        table = pd.concat(parts)
        replayed = table[table["scenario"] == REPLAYED].drop(columns="scenario").groupby("person").mean()
        scenarios = [
            np.average(rows[replayed.columns], axis=0, weights=self.population.weights[rows["person"]])
            for _, rows in table[table["scenario"] != REPLAYED].groupby("scenario")
        ]
        return Simulated(
            replayed.set_axis(self.dataset.people.index[replayed.index]),
            pd.DataFrame(scenarios, columns=replayed.columns),
        )

    @cached_property
    def _person(self) -> np.ndarray:
        return self.population.take(np.arange(min(len(self.population), MOST_PEOPLE)))[0]

    @cached_property
    def _replay(self) -> Recommender:
        steps = min(self.population.longest_first_session, MOST_STEPS)
        return Recommender(Scenario(retriever="replay", horizon=steps), self.dataset)

    def _rolled(
        self, person: np.ndarray, index: int, recommender: Recommender, replicate: int
    ) -> pd.DataFrame:
        sessions = Sessions(recommender, self.stages.can_decline, self.seed)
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
