"""Means over any number of rollouts, in bounded memory, with intervals that allow for the fitted models."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from grail.core.records import batches
from grail.evaluation.intervals import Estimate

VALUES_AT_ONCE = 40_000  # few enough to stay in the processor's cache


class Tally:
    """For K measures in G groups. A value of NaN does not count."""

    def __init__(self) -> None:
        self._sums = np.zeros(())
        self._shifts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(()))

    def add(self, values: np.ndarray, weights: np.ndarray, refitted: Mapping[str, np.ndarray]) -> None:
        """`values` is [B, K], and `weights` [B, G] is zero outside a group.

        For each model, `refitted` holds [refits, b, K]: the first b rows again, on the same draws.
        """
        both = np.hstack([weights, weights**2]).T
        columns = batches(values.shape[1], VALUES_AT_ONCE // len(values) + 1)
        self._sums = self._sums + np.concatenate([_sums(values[:, some], both) for some in columns], axis=2)
        for model, again in refitted.items():
            shift, first = again - values[: again.shape[1]], weights[: again.shape[1]].T
            self._shifts[model] = self._shifts[model] + np.array(_totals(shift, first)[:2])

    def estimate(self, group: int, measure: int) -> Estimate:
        """The variances of the draws and of each model's refits add up. `from_…` gives their roots."""
        weight, total, squared, squared_total, squares = self._sums[:, group, measure]
        if not weight:
            return {"value": None, "low": None, "high": None}
        mean, freedom = total / weight, weight**2 / squared - 1
        if freedom < 0.5:
            return {"value": float(mean), "low": None, "high": None}
        spread = max(squares - 2 * mean * squared_total + mean**2 * squared, 0) / weight**2
        parts = {"draws": (spread * (freedom + 1) / freedom, freedom)}
        for model, sums in self._shifts.items():
            counts, shifts = sums[:, :, group, measure]
            means = shifts[counts > 0] / counts[counts > 0]
            if len(means) > 1:
                parts[model] = means.var(ddof=1), len(means) - 1
        variances, freedoms = np.array(list(parts.values())).T
        margin = 0.0
        if variance := variances.sum():
            # Satterthwaite's approximation: a variance from a few refits is itself uncertain.
            margin = stdtrit(1 / np.sum((variances / variance) ** 2 / freedoms), 0.975) * np.sqrt(variance)
        sources = {f"from_{name}": float(np.sqrt(part[0])) for name, part in parts.items()}
        return {"value": float(mean), "low": float(mean - margin), "high": float(mean + margin), **sources}


def _sums(values: np.ndarray, both: np.ndarray) -> np.ndarray:
    """[5, G, K] in the order that `estimate` reads. `both` [2G, B] holds the weights, then their squares."""
    counts, totals, values = _totals(values, both)
    plain, squared = slice(len(both) // 2), slice(len(both) // 2, None)
    return np.array(
        [counts[plain], totals[plain], counts[squared], totals[squared], both[squared] @ values**2]
    )


def _totals(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The weight of the values that count, their weighted sum, and the values with zero for the others."""
    totals = weights @ values
    if not np.isnan(totals).any():
        return np.broadcast_to(weights.sum(axis=1, keepdims=True), totals.shape), totals, values
    counted = ~np.isnan(values)
    values = np.where(counted, values, 0)
    return weights @ counted.astype(float), weights @ values, values
