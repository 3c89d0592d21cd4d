"""Algorithm 1: retrieve a slate, choose from it, and go on from there."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from grail.core.protocols import Policy
from grail.core.randomness import id_keys
from grail.core.records import DECLINED, Choices, Slates, States
from grail.core.rollouts import Step
from grail.simulation.keys import Keys
from grail.simulation.recommender import Recommender


@dataclass(frozen=True)
class Sessions:
    """Satisfies `Environment`."""

    recommender: Recommender
    can_decline: bool
    seed: int

    def steps(self, policy: Policy, states: States, replicate: np.ndarray) -> Iterator[Step]:
        scenario, rows = self.recommender.scenario, np.arange(len(states))
        for step in range(scenario.horizon):
            if not len(rows):
                return
            keys = Keys.of(states, self.seed, replicate[rows], step)
            slates = self.recommender.slates(states, keys)
            going = np.flatnonzero(slates.sizes)
            if not len(going):
                return
            rows, states, slates, keys = rows[going], states[going], slates[going], keys[going]
            probabilities = policy.probabilities(states, slates)
            chosen = _choose(probabilities, states, slates, keys)
            yield Step(rows, Choices(states, slates, chosen, self.can_decline), probabilities)
            going = np.flatnonzero((chosen != DECLINED) | (not scenario.decline_ends_session))
            rows, states = rows[going], states.after(slates, chosen)[going]


def _choose(probabilities: np.ndarray, states: States, slates: Slates, keys: Keys) -> np.ndarray:
    """A race of exponential clocks, keyed by item: a whim for an item follows it into every scenario."""
    used, which = np.unique(slates.item, return_inverse=True)
    earlier_copies = np.tril(slates.item[:, :, None] == slates.item[:, None, :], -1).sum(axis=2)
    options = id_keys(states.tables.items.index[used])[which] + earlier_copies.astype(np.uint64)
    clocks = -np.log(keys.uniform("choice", np.pad(options, ((0, 0), (0, 1)))))
    first = (probabilities / clocks).argmax(axis=1)
    return np.where(first == slates.item.shape[1], DECLINED, first)
