"""Ratios over any number of rollouts, in bounded memory, with intervals that allow for the fitted models."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from scipy.special import stdtrit

from grail.evaluation.intervals import Estimate


class Tally:
    """For K measures in G groups. A measure is a ratio of sums, such as choices of one kind to all choices.

    Each rollout gives a part and a whole. A difference between scenarios gives two of each, and is the first
    ratio less the second. So a person who chooses nothing under one scenario still counts under the other.
    """

    def __init__(self) -> None:
        self._sums, self._products = np.zeros(()), np.zeros(())
        self._refitted: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(()))

    def add(self, values: np.ndarray, weights: np.ndarray, refitted: Mapping[str, np.ndarray]) -> None:
        """`values` is [2 or 4, K, B], and `weights` [B, G] is zero outside a group.

        For each model, `refitted` holds [refits, 2 or 4, K, b]: the first b rows again, on the same draws.
        """
        self._sums = self._sums + values @ weights
        squared = weights**2
        self._products = self._products + np.array(
            [[(one * two) @ squared for two in values] for one in values]
        )
        for model, again in refitted.items():
            rows = again.shape[-1]
            sums = np.concatenate([[values[..., :rows] @ weights[:rows]], again @ weights[:rows]])
            self._refitted[model] = self._refitted[model] + sums

    def estimate(self, group: int, measure: int) -> Estimate:
        """The variances of the draws and of each model's refits add up. `from_…` gives their roots."""
        sums, products = self._sums[:, measure, group], self._products[:, :, measure, group]
        wholes, signs = sums[1::2], np.array([1, -1])[: len(sums) // 2]
        if not wholes.all():
            return {"value": None, "low": None, "high": None}
        ratios = sums[::2] / wholes
        mean, freedom = ratios @ signs, np.min(wholes**2 / products.diagonal()[1::2]) - 1
        if freedom < 0.5:
            return {"value": float(mean), "low": None, "high": None}
        gradient = np.column_stack([signs / wholes, -signs * ratios / wholes]).ravel()  # the delta method
        parts: dict[str, tuple[float, float]] = {
            "draws": (max(gradient @ products @ gradient, 0) * (freedom + 1) / freedom, freedom)
        }
        for model, refitted in self._refitted.items():
            fits = refitted[:, :, measure, group]
            known = np.asarray(fits[:, 1::2].all(axis=1))
            if known[0] and known.sum() > 2:
                main, *refits = fits[known, ::2] / fits[known, 1::2] @ signs
                # About the main fit, and not their own mean: refits of another form lie to one side of it.
                parts[model] = np.mean((np.array(refits) - main) ** 2), len(refits)
        variances, freedoms = np.array(list(parts.values())).T
        margin = 0.0
        if variance := variances.sum():
            # Satterthwaite's approximation: a variance from a few refits is itself uncertain.
            margin = stdtrit(1 / np.sum((variances / variance) ** 2 / freedoms), 0.975) * np.sqrt(variance)
        sources = {f"from_{name}": float(np.sqrt(part[0])) for name, part in parts.items()}
        return {"value": float(mean), "low": float(mean - margin), "high": float(mean + margin), **sources}
