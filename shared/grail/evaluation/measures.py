"""The measures of predicted probabilities, and their intervals from a bootstrap over people."""

from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.metrics import log_losses
from grail.core.randomness import generator

DRAWS = 1000
PEOPLE_AT_ONCE = 4096
BINS = 10  # of a calibration curve
TIE = 1e-9


class Estimate(TypedDict):
    """A value and its 95% interval, which one person alone does not give."""

    value: float
    low: float | None
    high: float | None


class Calibration(TypedDict):
    error: Estimate
    curve: list[dict[str, float]]  # each bin's number of `options`, and `stated` and `observed` chance


class Bootstrap:
    """Resamples of people. Every statistic uses the same ones, so a difference of two is paired."""

    def __init__(self, person: np.ndarray, seed: int, count: int = DRAWS) -> None:
        codes, people = pd.factorize(person, sort=True)
        self.people = len(people)
        self._by_person = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
        draws = generator(seed, "bootstrap")
        counts = (
            np.bincount(draws.integers(self.people, size=self.people), minlength=self.people)
            for _ in range(count)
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
        """The L1 norm of the column means of [N, K] gaps.

        Resampling can only add to such a distance, so percentiles would lie above it. The interval is
        the value, give or take how far the resampled gaps stray from the sample's.
        """
        means = self.means(gaps)
        return self.around(float(np.abs(means[0]).sum()), np.abs(means[1:] - means[0]).sum(axis=1))

    def around(self, value: float, strays: np.ndarray) -> Estimate:
        """A distance, give or take how far all but one in twenty resamples stray."""
        if self.people < 2:
            return {"value": value, "low": None, "high": None}
        slack = float(np.quantile(strays, 0.95))
        return {"value": value, "low": max(value - slack, 0), "high": value + slack}

    def estimate(self, draws: np.ndarray) -> Estimate:
        """From a statistic of the sample, followed by that of each resample."""
        low, high = np.quantile(draws[1:], [0.025, 0.975]).tolist() if self.people > 1 else (None, None)
        return {"value": float(draws[0]), "low": low, "high": high}


def proportion(hits: float, count: int) -> Estimate:
    """With Wilson's interval, for where each person gives one hit or miss."""
    from statsmodels.stats.proportion import proportion_confint  # slow to import

    low, high = proportion_confint(hits, count, method="wilson")
    return {"value": float(hits / count), "low": float(low), "high": float(high)}


def slate_measures(probabilities: np.ndarray, chosen: np.ndarray) -> dict[str, np.ndarray]:
    """The [N] measures of each slate, which are reported as their means."""
    return {
        "log_loss": log_losses(probabilities, chosen),
        "top_1": top(probabilities, chosen, 1),
        "top_2": top(probabilities, chosen, 2),
        "consistency_4": (probabilities**4).sum(axis=1),  # the chance that four draws all agree
    }


def top(probabilities: np.ndarray, chosen: np.ndarray, count: int) -> np.ndarray:
    """The chance that the real choice is among the likeliest, when ties are broken at random."""
    own = probabilities[np.arange(len(chosen)), chosen][:, None]
    above = (probabilities > own + TIE).sum(axis=1)
    level = (np.abs(probabilities - own) <= TIE).sum(axis=1)
    return np.clip((count - above) / level, 0, 1)


def calibration(
    probabilities: np.ndarray, allowed: np.ndarray, one_hot: np.ndarray, bootstrap: Bootstrap
) -> Calibration:
    """Each option's stated probability against how often such options were chosen, in equal bins."""
    bins = (probabilities * BINS).astype(int).clip(max=BINS - 1)
    options, stated, happened = (by_level(values, bins, BINS) for values in (allowed, probabilities, one_hot))
    return binned_calibration(options, stated, happened, bootstrap)


def binned_calibration(
    options: np.ndarray, stated: np.ndarray, happened: np.ndarray, bootstrap: Bootstrap
) -> Calibration:
    """From [N, BINS] sums for each case: of its options, their probabilities, and the real one."""
    counts = options.sum(axis=0)
    curve = [
        {"options": int(count), "stated": float(said / count), "observed": float(seen / count)}
        for count, said, seen in zip(counts, stated.sum(axis=0), happened.sum(axis=0), strict=True)
        if count
    ]
    return {"error": bootstrap.distance((stated - happened) / options.sum(axis=1).mean()), "curve": curve}


def by_level(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """[N, count] each row's values, summed by their codes."""
    cells = codes + count * np.arange(len(codes))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), len(codes) * count).reshape(-1, count)
