"""A batch of finished sessions, and its form as a table."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
import pandas as pd

from grail.core.outcomes import Predictor
from grail.core.protocols import Policy
from grail.core.records import ABSENT, History, States
from grail.core.rollouts import Trajectories
from grail.simulation.population import Population
from grail.simulation.sessions import Sessions


@dataclass(frozen=True, eq=False)
class Rollouts:
    trajectories: Trajectories
    replicate: np.ndarray  # [B]
    slates: np.ndarray  # [B, T, M] rows of Tables.items
    probability: np.ndarray  # [B, T] of what was chosen
    outcome: np.ndarray  # [B, 1 + refits], or [B, 0] with no predictor

    @classmethod
    def of(
        cls,
        sessions: Sessions,
        policy: Policy,
        predictor: Predictor | None,
        start: States,
        replicate: np.ndarray,
    ) -> Self:
        steps = list(sessions.steps(policy, start, replicate))
        shape = len(start), sessions.recommender.scenario.horizon
        width = max((step.choices.slates.item.shape[1] for step in steps), default=1)
        actions, slates, probability = (
            History.empty(*shape),
            np.full((*shape, width), ABSENT),
            np.zeros(shape),
        )
        for number, step in enumerate(steps):
            made = step.choices
            actions.put((step.rows, number), made.states.after(made.slates, made.chosen).history[:, -1])
            slates[step.rows, number, : made.slates.item.shape[1]] = made.slates.item
            probability[step.rows, number] = step.probabilities[made.one_hot]
        trajectories = Trajectories(start, actions)
        outcome = predictor.expected(trajectories.final()).T if predictor else np.zeros((len(start), 0))
        return cls(trajectories, replicate, slates, probability, outcome)

    def to_table(self) -> pd.DataFrame:
        """A row for each session. It points into the log's tables, so it means nothing without them."""
        arrays = vars(self.trajectories.actions) | {"probability": self.probability, "outcome": self.outcome}
        arrays["slates"] = self.slates.reshape(len(self.slates), -1)
        lists = {name: list(array) for name, array in arrays.items()}
        return pd.DataFrame({"person": self.trajectories.start.person, "replicate": self.replicate, **lists})

    @classmethod
    def from_table(cls, table: pd.DataFrame, population: Population) -> Self:
        actions = History(*(np.stack(table[field.name]) for field in fields(History)))
        return cls(
            Trajectories(population.starts(table["person"].to_numpy()), actions),
            table["replicate"].to_numpy(),
            np.stack(table["slates"]).reshape(*actions.item.shape, -1),
            np.stack(table["probability"]),
            np.stack(table["outcome"]),
        )
