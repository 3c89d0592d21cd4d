"""Linear regression that shrinks some coefficients and leaves the others alone."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from statsmodels.regression.linear_model import WLS

PENALTIES = (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 10_000.0)
FREE_PENALTY = 1.0  # the pull of one person, which settles shares that add up to 1


@dataclass(frozen=True, eq=False)
class Linear:
    """R fits to the same people under different weights. K columns follow the intercept."""

    coefficients: np.ndarray  # [R, 1 + K]
    covariance: np.ndarray  # of the first fit's last coefficients, were its errors all alike
    freedom: np.ndarray  # [] the first fit's residual degrees of freedom

    @classmethod
    def fit(cls, inputs: np.ndarray, target: np.ndarray, weights: np.ndarray, free: np.ndarray) -> Self:
        """`weights` [R, N] average 1. The first fit chooses the penalty for all."""
        design = _with_intercept(inputs)
        candidates = [np.append(0, np.where(free, FREE_PENALTY, penalty)) for penalty in PENALTIES]
        penalty = min(candidates, key=lambda each: _left_out_error(design, target, weights[0], each))
        # A ridge penalty is a made-up observation of zero for each coefficient.
        rows, targets = np.vstack([design, np.diag(np.sqrt(penalty))]), np.append(target, 0 * penalty)
        fits = (
            WLS(targets, rows, np.append(each, np.ones_like(penalty)), hasconst=False) for each in weights
        )
        coefficients = np.array([model.fit().params for model in fits])
        influence = _influence(design, weights[0], penalty)
        freedom = len(target) - np.sum(influence.T * design)
        noise = np.sum((target - design @ coefficients[0]) ** 2) / freedom
        return cls(coefficients, noise * influence @ influence.T, np.array(freedom))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """[R, B]. Summed row by row: a matrix product's last digits depend on the batch's size."""
        return np.einsum("rk,bk->rb", self.coefficients, _with_intercept(inputs))


def _with_intercept(inputs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.column_stack([np.ones(len(inputs)), inputs]))


def _influence(design: np.ndarray, weights: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """[1 + K, N] what turns the target into coefficients."""
    weighted = design.T * weights
    return np.linalg.inv(weighted @ design + np.diag(penalty)) @ weighted


def _left_out_error(
    design: np.ndarray, target: np.ndarray, weights: np.ndarray, penalty: np.ndarray
) -> float:
    influence = _influence(design, weights, penalty)
    leverage = np.sum(influence.T * design, axis=1)
    return float(weights @ ((target - design @ (influence @ target)) / (1 - leverage)) ** 2)
