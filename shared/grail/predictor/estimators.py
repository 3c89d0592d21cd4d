"""The mean outcome under a scenario, from importance weights, after Bottou et al."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from grail.predictor.robust_errors import Estimate, LinearEstimator, weighted_mean

CLIPPED = 4  # how many of the largest weights are dropped


@dataclass(frozen=True, eq=False)
class Estimators:
    """Each is a mean over people of a term, so its error is that of a mean."""

    weights: np.ndarray  # importance weights
    outcomes: np.ndarray
    robust: np.ndarray  # the doubly robust terms
    survey: np.ndarray  # survey weights
    clusters: np.ndarray
    ends: tuple[float, float]  # of the outcome's scale

    def rows(self) -> list[dict[str, Any]]:
        weights, outcomes = self.weights, self.outcomes
        normalised = np.average(outcomes, weights=self.survey * weights)
        linearised = normalised + weights * (outcomes - normalised) / np.average(weights, weights=self.survey)
        # What the kept weights do not cover could have any outcome, from one end of the scale to the other.
        kept = np.where(weights <= np.sort(weights)[-CLIPPED - 1], weights, 0)
        return [
            self._row("ips", weights * outcomes),
            self._row("clipped", *(end + kept * (outcomes - end) for end in self.ends)),
            self._row("self_normalised", linearised),
            self._row("doubly_robust", self.robust),
        ]

    def _row(self, name: str, *cases: np.ndarray) -> dict[str, Any]:
        """The estimate is that of the first case, and the interval holds those of all."""
        found, logged = self._mean(cases[0]), self._mean(self.outcomes).value
        low, high = self._interval(*cases)
        difference_low, difference_high = self._interval(*(terms - self.outcomes for terms in cases))
        return {
            "estimator": name,
            "estimate": found.value,
            "se": found.se,
            "low": low,
            "high": high,
            "logged_mean": logged,
            "difference": found.value - logged,
            "difference_low": difference_low,
            "difference_high": difference_high,
        }

    def _interval(self, *cases: np.ndarray) -> tuple[float, float]:
        values, margins = np.array([(mean.value, mean.margin) for mean in map(self._mean, cases)]).T
        return float(np.min(values - margins)), float(np.max(values + margins))

    def _mean(self, terms: np.ndarray) -> Estimate:
        if np.allclose(terms, terms[0], atol=1e-9 * np.abs(self.outcomes).max(), rtol=0):
            return Estimate(float(terms[0]), 0, self._df)  # as when the scenario is the log's own recommender
        return replace(self._estimator.estimate(terms), df=self._df)

    @cached_property
    def _estimator(self) -> LinearEstimator:
        return weighted_mean(self.survey, pd.factorize(self.clusters)[0])

    @cached_property
    def _df(self) -> float:
        """From the clusters that saw something that the scenario could show."""
        counted = self.weights > 0
        return weighted_mean(self.survey[counted], pd.factorize(self.clusters[counted])[0]).df
