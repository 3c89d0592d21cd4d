"""Algorithm 1: retrieve a slate, choose from it, and go on from there."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from grail.core.protocols import Policy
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
        keys = Keys.of(states, self.seed, replicate, 0)
        for _ in range(scenario.horizon):
            if not len(rows):
                return
            slates = self.recommender.slates(states, keys)
            if not (going := slates.sizes > 0).all():
                if not going.any():
                    return
                rows, states, slates, keys = rows[going], states[going], slates[going], keys[going]
            probabilities = policy.probabilities(states, slates)
            chosen = self._choose(probabilities, slates, keys)
            yield Step(rows, Choices(states, slates, chosen, self.can_decline), probabilities)
            states, keys = states.after(slates, chosen), replace(keys, step=keys.step + 1)
            if scenario.decline_ends_session:
                going = chosen != DECLINED
                rows, states, keys = rows[going], states[going], keys[going]

    def _choose(self, probabilities: np.ndarray, slates: Slates, keys: Keys) -> np.ndarray:
        """A race of exponential clocks, keyed by item: a whim for an item follows it into every scenario."""
        items = np.ascontiguousarray(slates.item.T)
        options = np.zeros((len(items) + 1, len(slates.item)), dtype=np.uint64)
        options[:-1] = self.recommender.item_keys[items]
        for gap in range(1, len(items)):  # each copy of an item on a slate gets a clock of its own
            options[gap:-1] += items[gap:] == items[:-gap]
        first = (probabilities / -np.log(keys.uniform("choice", options.T))).argmax(axis=1)
        return np.where(first == len(items), DECLINED, first)
