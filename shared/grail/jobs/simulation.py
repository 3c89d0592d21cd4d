"""A population under several scenarios. A unit is a batch of people, under all of them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from grail.core.progress import track
from grail.core.protocols import Policy
from grail.core.records import batches
from grail.core.store import Store
from grail.evaluation.scenarios import Comparison
from grail.jobs.stages import Stages
from grail.logs.dataset import Dataset
from grail.predictor.model import OutcomeModel
from grail.simulation.export import steps_table, steps_writer
from grail.simulation.population import Population
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Rollouts
from grail.simulation.sessions import Sessions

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
        comparison = Comparison(self.dataset, self.population, self.people, self.recommenders, self.outcomes)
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
        sessions = Sessions(recommender, self.stages.can_decline, self.seed)
        rollouts = Rollouts.of(sessions, policy, self.population.starts(person), replicate)
        predictor = self.stages.predictor
        return rollouts.with_outcomes(predictor, self.population) if predictor else rollouts
