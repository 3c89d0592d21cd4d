"""The simplest baseline for a log with no positions."""

from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from scipy.special import log_softmax

from grail.core.records import Choices, Slates, States
from grail.core.store import Store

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
