"""The two policies that know nothing of people or items."""

from typing import Any, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from grail.core.records import Choices, Slates, States
from grail.core.store import Store

MOST_PLACES = 100  # later positions share the last bias
SMOOTHING = 0.1


class UniformPolicy:
    kind = "uniform"

    def __init__(self, can_decline: bool) -> None:
        self.can_decline = can_decline

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        allowed = slates.allowed(self.can_decline)
        return allowed / allowed.sum(axis=1, keepdims=True)

    def save(self, store: Store) -> None:
        store.write_json("uniform.json", {"can_decline": self.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        return cls(**store.read_json("uniform.json"))


class PositionPolicy:
    """A conditional logit with a bias for each position, and one for declining."""

    kind = "position"

    def __init__(self, biases: list[float], can_decline: bool) -> None:
        self.biases = np.array(biases)  # declining first
        self.can_decline = can_decline

    @classmethod
    def fit(cls, choices: Choices) -> Self:
        count = min(int(choices.slates.position.max()), MOST_PLACES) + 1
        places, allowed, one_hot = _places(choices.slates, count), choices.allowed, choices.one_hot

        def loss(biases: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(np.where(allowed, biases[places], -np.inf), axis=1)
            gradient = np.bincount(places.ravel(), (np.exp(logs) - one_hot).ravel(), count)
            return SMOOTHING * biases @ biases - logs[one_hot].sum(), gradient + 2 * SMOOTHING * biases

        return cls(minimize(loss, np.zeros(count), jac=True, method="L-BFGS-B").x, choices.can_decline)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        logits = self.biases[_places(slates, len(self.biases))]
        return np.exp(log_softmax(np.where(slates.allowed(self.can_decline), logits, -np.inf), axis=1))

    def save(self, store: Store) -> None:
        store.write_json("position.json", {"biases": self.biases.tolist(), "can_decline": self.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        return cls(**store.read_json("position.json"))


def _places(slates: Slates, count: int) -> np.ndarray:
    return np.pad(slates.position.clip(max=count - 1), ((0, 0), (0, 1)))
