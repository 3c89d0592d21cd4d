"""From a ranker's scores to probabilities."""

from typing import Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from grail.core.settings import Settings

RIDGE = 0.5  # keeps the probabilities finite where the scores never miss


class Calibration(Settings):
    """A softmax with a temperature, and a bias for declining. It never turns the scores upside down.

    Arrays are [N, M + 1]. `prior` weighs each choice before its score counts. The mask of open choices is a
    flat one.
    """

    slope: float
    decline: float

    @classmethod
    def fit(cls, scores: np.ndarray, prior: np.ndarray, one_hot: np.ndarray) -> Self:
        """`scores` must come from a ranker that has not seen these people."""
        allowed, offset = prior > 0, _log(prior)
        centred = scores - (scores * allowed).sum(axis=1, keepdims=True) / allowed.sum(axis=1, keepdims=True)
        spread = float(centred[allowed].std()) + 1e-9
        declining = np.broadcast_to(np.arange(scores.shape[1]) == scores.shape[1] - 1, scores.shape)
        terms = np.stack([centred / spread, declining], axis=2)

        def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
            logs = log_softmax(offset + terms @ weights, axis=1)
            gradient = np.einsum("nm,nmt->t", np.exp(logs) - one_hot, terms)
            return RIDGE * weights @ weights - logs[one_hot].sum(), gradient + 2 * RIDGE * weights

        slope, decline = minimize(loss, np.zeros(2), jac=True, bounds=[(0, None), (None, None)]).x
        return cls(slope=slope / spread, decline=decline)

    def probabilities(self, scores: np.ndarray, prior: np.ndarray) -> np.ndarray:
        logits = _log(prior) + self.slope * scores
        logits[:, -1] += self.decline
        return np.exp(log_softmax(logits, axis=1))

    def log_loss(self, scores: np.ndarray, prior: np.ndarray, one_hot: np.ndarray) -> float:
        return float(-np.log(self.probabilities(scores, prior)[one_hot]).mean())


def _log(prior: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(prior.astype(float))
