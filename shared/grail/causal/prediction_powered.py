"""Prediction-powered inference (PPI++: Angelopoulos, Duchi and Zrnic 2023) for means, shares and contrasts.

Real people are a random part of the simulated ones, so the simulation's mean over them, and over the rest,
differ only by chance. That difference shows how the sample is unlike the population:

    corrected = real + weight * (simulated over the rest - simulated over the real people)

The weight minimises the variance, so a useless simulation costs almost nothing, and a biased one adds no
bias. The two sets of people are disjoint, so the variance is right however large a part the real ones are.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import ndtri, stdtr, stdtrit

FEWEST_CLUSTERS = 10  # behind each mean of a correction. Fewer cannot tell its weight.
FEWEST_EVENTS = 5  # of the rarer kind, behind a share whose correction is to have any weight
UNSEEN_ERRORS = 2  # a sample may hold none of a good simulation's rare errors, so this many are allowed for
UNSEEN_SHARE = 3.7  # people: the most, at 95%, that a sample could be expected to hold and yet hold none


class Scale(NamedTuple):
    """The ends of what is measured. It is `binary` if it takes those two values alone, as a share does."""

    low: float = -np.inf
    high: float = np.inf
    binary: bool = False


SHARE, UNBOUNDED = Scale(0, 1, binary=True), Scale()


class Interval(NamedTuple):
    """An estimate, with ends that are NaN where the data cannot give them. `p` tests a contrast for zero."""

    value: float
    low: float = np.nan
    high: float = np.nan
    p: float = np.nan


@dataclass(frozen=True, eq=False)
class Linearised:
    """A mean, or a difference of means, with each cluster's share of its error.

    Two that number their clusters alike can be subtracted, whether their people are the same or not.
    """

    value: float
    scores: np.ndarray  # [G] their squares add up to the variance
    sizes: tuple[float, ...]  # the effective number of clusters behind each mean
    weight: float = 0.0  # on the simulation, once corrected
    uncorrected: float | None = None  # the value before that
    least_variance: float = 0.0
    reliance: float = 0.0  # the weight squared, and less as far as the simulation varies less than people

    @classmethod
    def mean(cls, values: np.ndarray, weights: np.ndarray, cluster: np.ndarray, clusters: int) -> Self:
        """A weighted mean, with the CR2 correction for its few or unequal clusters."""
        shares = weights / weights.sum()
        value = float(values[0] + shares @ (values - values[0]))  # exact if they are all equal
        leverage = np.bincount(cluster, shares, clusters)
        scores = np.bincount(cluster, shares * (values - value), clusters)
        size = 1 / float(leverage @ leverage)
        return cls(value, scores / np.sqrt((1 - leverage).clip(min=1e-12)), (size,))

    def __sub__(self, other: Self) -> Self:
        return type(self)(self.value - other.value, self.scores - other.scores, self.sizes + other.sizes)

    def corrected(self, among_real: Self, among_rest: Self, scale: Scale = UNBOUNDED) -> Self:
        """PPI++, from the simulation's value of the same thing among the real people, and among the rest."""
        gap = among_real - among_rest
        spread = gap.scores @ gap.scores
        weight = float(np.clip(self.scores @ gap.scores / spread, 0, 1)) if spread > 0 else 0.0
        events = (
            self.scores @ self.scores / np.mean(np.power(self.sizes, -2.0)) / (scale.high - scale.low) ** 2
        )
        if not weight or (scale.binary and events < FEWEST_EVENTS * len(self.sizes)):
            return self
        # As in a jackknife, each residual is what it would be had its cluster not helped to set the weight.
        residuals = (self.scores - weight * gap.scores) / (1 - gap.scores**2 / spread).clip(min=1e-6)
        # An error that was not seen is taken to be of two of the simulation's standard deviations.
        unseen = UNSEEN_ERRORS * 4 * weight**2 * (among_real.scores @ among_real.scores) / sum(self.sizes)
        value, unseen = self.value - weight * gap.value, 0 if scale.binary else unseen
        relative_spread = among_real.scores @ among_real.scores / (self.scores @ self.scores)
        reliance = weight**2 * min(float(relative_spread), 1)
        return type(self)(value, residuals, self.sizes, weight, self.value, unseen, reliance)

    def variance(self, scale: Scale = UNBOUNDED) -> float:
        variance = max(float(self.scores @ self.scores), self.least_variance)
        if not scale.binary:
            return variance
        # A rare event may not have happened yet, so add Agresti and Caffo's made-up ones.
        inverse, width = 1 / np.array(self.sizes), scale.high - scale.low
        rarity = max(1 - 4 * variance / width**2 / inverse.sum(), 0) if len(inverse) > 1 else 0
        return variance + (rarity + UNSEEN_ERRORS * self.reliance) * width**2 * (inverse @ inverse)

    def interval(self, scale: Scale = UNBOUNDED, alpha: float = 0.05) -> Interval:
        """Wilson's interval for a share. Otherwise Student's, allowing for skew and heavy tails."""
        freedom, variance, is_mean = min(self.sizes) - 1, self.variance(scale), len(self.sizes) == 1
        value = float(np.clip(self.value, scale.low, scale.high)) if is_mean else self.value
        if freedom < 0.99:
            return Interval(value)
        if is_mean and scale.binary:
            return self._wilson(value, variance, scale, stdtrit(freedom, 1 - alpha / 2))
        if not variance > 0:
            return self._without_spread(scale) if is_mean else Interval(value)
        shift, standard = 0.0, self.scores / np.sqrt(variance)
        if not scale.binary:
            # Johnson's correction for skew. A variance that rests on outliers has few degrees of freedom.
            shift = np.sum(standard**3) * (2 * ndtri(alpha / 2) ** 2 + 1) / 6
            freedom = min(freedom, 2 / max(np.sum(standard**4) - 1 / sum(self.sizes), 1e-12))
        reach, se = stdtrit(freedom, 1 - alpha / 2), np.sqrt(variance)
        ends = value + se * (np.clip(shift, -reach / 2, reach / 2) + np.array([-reach, reach]))
        width = scale.high - scale.low
        low, high = np.clip(ends, *((scale.low, scale.high) if is_mean else (-width, width))).tolist()
        return Interval(value, low, high, float(2 * stdtr(freedom, -abs(value) / se)))

    def _wilson(self, value: float, variance: float, scale: Scale, reach: float) -> Interval:
        """On the number of independent answers that would be as precise, after Korn and Graubard."""
        width, before = scale.high - scale.low, value if self.uncorrected is None else self.uncorrected
        share, shares = (value - scale.low) / width, (np.array([value, before]) - scale.low) / width
        spread = np.min(shares * (1 - shares)) * width**2
        added = reach**2 / (spread / variance if spread > 0 and variance > 0 else self.sizes[0])
        margin = np.sqrt(added * share * (1 - share) + added**2 / 4)
        ends = (share + added / 2 + np.array([-margin, margin])) / (1 + added)
        low, high = (scale.low + width * ends.clip(0, 1)).tolist()
        return Interval(value, min(low, value), max(high, value))

    def _without_spread(self, scale: Scale) -> Interval:
        """Everyone gave one answer. Others, too rare to have been seen, could lie anywhere on the scale."""
        if not np.isfinite([scale.low, scale.high]).all():
            return Interval(self.value)
        unseen = min(UNSEEN_SHARE / self.sizes[0], 1)
        return Interval(self.value, *(self.value + unseen * (end - self.value) for end in scale[:2]))


def worth(people: int, real: Linearised, corrected: Linearised, scale: Scale = UNBOUNDED) -> float:
    """How many real people alone would be as precise as these `people` are with the simulation."""
    return people * real.variance(scale) / corrected.variance(scale) if corrected.weight else float(people)
