"""Intervals from a bootstrap over people."""

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.randomness import generator

DRAWS = 1000
PEOPLE_AT_ONCE = 4096

Estimate = dict[str, float | None]  # value, low, high


class Bootstrap:
    """Every statistic is computed on the same draws of people, so a difference of two is paired."""

    def __init__(self, person: np.ndarray, seed: int) -> None:
        codes, people = pd.factorize(person, sort=True)
        self.people = len(people)
        self._by_person = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        draws = generator(seed, "bootstrap")
        counts = (
            np.bincount(draws.integers(self.people, size=self.people), minlength=self.people)
            for _ in range(DRAWS)
        )
        # The first row is the sample itself.
        self._counts = np.stack([np.ones(self.people, np.uint8), *(row.astype(np.uint8) for row in counts)])

    def totals(self, values: np.ndarray) -> np.ndarray:
        """[1 + DRAWS, K] the sums of [N, K] values."""
        by_person = self._by_person @ values.astype(float)
        starts = range(0, self.people, PEOPLE_AT_ONCE)
        parts = (slice(start, start + PEOPLE_AT_ONCE) for start in starts)
        return np.sum([self._counts[:, part] @ by_person[part] for part in parts], axis=0)

    def means(self, values: np.ndarray) -> np.ndarray:
        totals = self.totals(np.column_stack([np.ones(len(values)), values]))
        return totals[:, 1:] / totals[:, :1]

    def mean(self, values: np.ndarray) -> Estimate:
        return self.estimate(self.means(values)[:, 0])

    def distance(self, gaps: np.ndarray) -> Estimate:
        """For the summed size of the mean gaps in [N, K].

        Resampling can only add to such a distance, so percentiles would lie above it. The interval is
        the value, give or take how far the resampled gaps stray from the sample's.
        """
        means = self.means(gaps)
        value = float(np.abs(means[0]).sum())
        if self.people < 2:
            return {"value": value, "low": None, "high": None}
        slack = float(np.quantile(np.abs(means[1:] - means[0]).sum(axis=1), 0.95))
        return {"value": value, "low": max(value - slack, 0), "high": value + slack}

    def estimate(self, draws: np.ndarray) -> Estimate:
        """One person alone gives no interval."""
        low, high = np.quantile(draws[1:], [0.025, 0.975]).tolist() if self.people > 1 else (None, None)
        return {"value": float(draws[0]), "low": low, "high": high}
