"""Showing people their logged slates again, to check the simulator. A unit is a batch of people."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from grail.core.protocols import Policy
from grail.core.records import States, batches
from grail.core.store import Store
from grail.evaluation.exposure import Attribute
from grail.evaluation.replay import replay_check
from grail.jobs.stages import Stages
from grail.logs.dataset import Dataset
from grail.simulation.population import Population
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Rollouts
from grail.simulation.scenario import Scenario
from grail.simulation.sessions import Sessions

MOST_PEOPLE = 3000
MOST_STEPS = 30
REPLICATES = 3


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
        self._person = population.with_slates[: min(people, MOST_PEOPLE)]
        self._ordered = dataset.events.has_positions
        self._units = {
            f"people-{rows.start}-{rows.stop}": rows for rows in batches(len(self._person), batch_size)
        }
        self._steps = min(population.longest_first_session, MOST_STEPS)
        recommender = Recommender(Scenario(retriever="replay", horizon=self._steps), dataset)
        self._sessions = Sessions(recommender, stages.can_decline, seed)

    def plan(self) -> list[str]:
        return list(self._units)

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        start = self._population.starts(self._person[self._units[unit]])
        rows = [
            (name, replicate, self._roll(policy, start, replicate).to_bytes())
            for name, policy in {"policy": self._stages.policy, "position": self._stages.position}.items()
            for replicate in range(REPLICATES)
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
