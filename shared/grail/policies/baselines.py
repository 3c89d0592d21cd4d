"""The two policies that know nothing of people or items."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from grail.core.records import DECLINED, Choices, Slates, States
from grail.core.store import Store
from grail.policies.calibration import Calibration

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


# MERGED: The simplest baseline for a log with no positions.
ROUNDS = 8
PENALTIES = (0.2, 1e4)  # the least and the most. Declining always has the least.


class ItemSharesPolicy:
    """A conditional logit with only alternative-specific constants, and one for declining.

    It gives each item its share of the choices where it was on offer. The ridge penalty is chosen by marginal
    likelihood, so an item that was seldom shown stays near the average.
    """

    kind = "item-shares"

    def __init__(self, constants: dict[str, float], decline: float, can_decline: bool) -> None:
        self.constants, self.decline, self.can_decline = constants, decline, can_decline
        self._constants = pd.Series(constants, dtype=float)

    @classmethod
    def fit(cls, choices: Choices) -> Self:
        slates, allowed, one_hot = choices.slates, choices.allowed, choices.one_hot
        term = np.zeros(allowed.shape, dtype=int)  # 0 for declining
        codes, items = pd.factorize(slates.item[slates.shown])
        term[:, :-1][slates.shown] = codes + 1
        constants, penalties = np.zeros(len(items) + 1), np.full(len(items) + 1, PENALTIES[0])

        def logs(constants: np.ndarray) -> np.ndarray:
            return np.asarray(log_softmax(np.where(allowed, constants[term], -np.inf), axis=1))

        def loss(constants: np.ndarray) -> tuple[float, np.ndarray]:
            own = logs(constants)
            gradient = np.bincount(term.ravel(), (np.exp(own) - one_hot).ravel())
            return penalties @ constants**2 / 2 - own[one_hot].sum(), gradient + penalties * constants

        for _ in range(ROUNDS):
            constants = minimize(loss, constants, jac=True, method="L-BFGS-B").x
            chances = np.exp(logs(constants))
            curvature = np.bincount(term.ravel(), (chances * (1 - chances)).ravel())
            determined = (curvature / (curvature + penalties))[1:].sum()
            penalties[1:] = np.clip(determined / (constants[1:] @ constants[1:] + 1e-9), *PENALTIES)
        ids = choices.states.tables.items.index[items]
        return cls(
            dict(sorted(zip(ids, constants[1:].tolist(), strict=True))), constants[0], choices.can_decline
        )

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        ids = states.tables.items.index[slates.item.ravel()]
        logits = self._constants.reindex(ids, fill_value=0).to_numpy().reshape(slates.item.shape)
        logits = np.pad(logits, ((0, 0), (0, 1)), constant_values=self.decline)
        return np.exp(log_softmax(np.where(slates.allowed(self.can_decline), logits, -np.inf), axis=1))

    def save(self, store: Store) -> None:
        stored = {"constants": self.constants, "decline": self.decline, "can_decline": self.can_decline}
        store.write_json("shares.json", stored)

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        return cls(**store.read_json("shares.json"))


# MERGED: Two rules that only count: the most chosen item, and the usual position in a slate of each size.
POSITION_SMOOTHING = 0.5  # choices added to each position


class MostFrequentPolicy:
    """Favours the option that was chosen most often in training."""

    kind = "most-frequent"

    def __init__(self, counts: dict[str, int], calibration: Calibration, can_decline: bool) -> None:
        self.counts, self.calibration, self.can_decline = counts, calibration, can_decline
        self._counts = pd.Series(counts, dtype=float)

    @classmethod
    def fit(cls, choices: Choices) -> Self:
        items, person = choices.slates.item, choices.states.person
        slate, column = choices.one_hot[:, :-1].nonzero()
        picks = pd.DataFrame({"person": person[slate], "item": items[slate, column]})
        ids = choices.states.tables.items.index
        counts = np.bincount(picks["item"], minlength=len(ids))
        # Without the person's own picks, the counts are those that a new person would meet.
        asked = pd.MultiIndex.from_arrays([person.repeat(items.shape[1]), items.ravel()])
        own = picks.value_counts().reindex(asked, fill_value=0).to_numpy().reshape(items.shape)
        calibration = Calibration.fit(_scores(counts[items] - own), choices.allowed, choices.one_hot)
        chosen = dict(zip(ids[counts > 0], counts[counts > 0].tolist(), strict=True))
        return cls(chosen, calibration, choices.can_decline)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        ids = states.tables.items.index[slates.item.ravel()]
        counts = self._counts.reindex(ids, fill_value=0).to_numpy().reshape(slates.item.shape)
        return self.calibration.probabilities(_scores(counts), slates.allowed(self.can_decline))

    def save(self, store: Store) -> None:
        stored = {"counts": self.counts, "calibration": self.calibration.model_dump()}
        store.write_json("counts.json", {**stored, "can_decline": self.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored = store.read_json("counts.json")
        return cls(calibration=Calibration.parse(stored.pop("calibration"), store.location), **stored)


class PositionBySizePolicy:
    """Scores far above `position` only where the size of a slate gives the choice away."""

    kind = "position-by-size"

    def __init__(self, counts: list[list[int]], can_decline: bool) -> None:
        self.counts = np.array(counts)  # by size, then by place in the slate, with declining last
        self.can_decline = can_decline

    @classmethod
    def fit(cls, choices: Choices) -> Self:
        counts = np.zeros((choices.slates.item.shape[1] + 1,) * 2, dtype=int)
        np.add.at(counts, (choices.slates.sizes, choices.chosen), 1)
        return cls(counts.tolist(), choices.can_decline)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        width = slates.item.shape[1]
        places = np.pad(self.counts[:, :-1], ((0, width), (0, width)))[slates.sizes, :width]
        declines = np.pad(self.counts[:, DECLINED], (0, width))[slates.sizes]
        counts = (np.column_stack([places, declines]) + POSITION_SMOOTHING) * slates.allowed(self.can_decline)
        return counts / counts.sum(axis=1, keepdims=True)

    def save(self, store: Store) -> None:
        store.write_json("counts.json", {"counts": self.counts.tolist(), "can_decline": self.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        return cls(**store.read_json("counts.json"))


def _scores(counts: np.ndarray) -> np.ndarray:
    return np.pad(np.log1p(counts), ((0, 0), (0, 1)))
