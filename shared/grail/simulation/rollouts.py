"""A batch of finished sessions, and its stored form."""

from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import safetensors.numpy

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
    def of(cls, sessions: Sessions, policy: Policy, start: States, replicate: np.ndarray) -> Self:
        shape = len(start), sessions.recommender.scenario.horizon
        actions, probability, shown = History.empty(*shape), np.zeros(shape), []
        # A step holds whole histories, so each is let go before the next.
        for number, step in enumerate(sessions.steps(policy, start, replicate)):
            made, rows = step.choices, slice(None) if len(step.rows) == len(start) else step.rows
            actions.put((rows, number), History.of_choice(made.slates, made.chosen)[:, 0])
            probability[rows, number] = step.probabilities[np.arange(len(made)), made.chosen]
            shown.append((rows, made.slates.item))
        width = max((items.shape[1] for _, items in shown), default=1)
        slates = np.full((*shape, width), ABSENT, dtype=np.int32)
        for number, (rows, items) in enumerate(shown):
            slates[rows, number, : items.shape[1]] = items
        return cls(Trajectories(start, actions), replicate, slates, probability, np.zeros((len(start), 0)))

    def with_outcomes(self, predictor: Predictor, population: Population) -> Self:
        outcome = population.afterwards(lambda states: predictor.expected(states).T, self.trajectories)
        return replace(self, outcome=outcome)

    def to_bytes(self) -> bytes:
        """They point into the log's tables, so they mean nothing without them."""
        own = {name: value for name, value in vars(self).items() if name != "trajectories"}
        arrays = vars(self.trajectories.actions) | own | {"person": self.trajectories.start.person}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, parts: Iterable[bytes], population: Population) -> Self:
        """The sessions of all these parts, in their order."""
        loaded = [safetensors.numpy.load(part) for part in parts]
        arrays = {name: np.concatenate([part[name] for part in loaded]) for name in loaded[0]}
        actions = History(*(arrays.pop(field.name) for field in fields(History)))
        return cls(Trajectories(population.starts(arrays.pop("person")), actions), **arrays)
