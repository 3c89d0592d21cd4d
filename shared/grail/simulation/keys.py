"""The keys of a rollout's random draws."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from grail.core.randomness import id_keys, uniform
from grail.core.records import Rows, States


@dataclass(frozen=True, eq=False)
class Keys:
    """A key for each state. None names the scenario, so scenarios share draws and differ only by rules."""

    seed: int
    person: np.ndarray  # [B] `id_keys` of the ids
    replicate: np.ndarray  # [B]
    step: np.ndarray  # [B]

    @classmethod
    def of(cls, states: States, seed: int, replicate: np.ndarray | int, step: np.ndarray | int) -> Self:
        """The keys of these states, at a replicate and a step, which may each be one number for all."""
        person = id_keys(states.tables.people.index[states.person])
        return cls(seed, person, np.broadcast_to(replicate, len(person)), np.broadcast_to(step, len(person)))

    def __getitem__(self, rows: Rows) -> Self:
        return replace(self, person=self.person[rows], replicate=self.replicate[rows], step=self.step[rows])

    def uniform(self, purpose: str, options: np.ndarray) -> np.ndarray:
        """[B, K] a draw for each state and each key of `options`."""
        keys = (key[:, None] for key in (self.person, self.replicate, self.step))
        return uniform(self.seed, purpose, *keys, options)
