"""The mean outcome under a scenario, from importance weights, after Bottou et al."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from grail.causal.robust_errors import Estimate, LinearEstimator, weighted_mean
from grail.core.progress import track
from grail.features.columns import Columns
from grail.outcomes.inputs import sources
from grail.outcomes.regression import Linear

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


# MERGED: The doubly robust estimate for a sequence of slates, after Jiang and Li.
# MERGED: For each step, last to first, a regression learns the outcome to expect from the state and the slate, if the  # noqa: E501
# MERGED: scenario takes over afterwards. The weights then correct its errors. People are valued by other folds' fits.  # noqa: E501
FEWEST_TO_FIT = 10


@dataclass(frozen=True, eq=False)
class Steps:
    """A row for each logged slate, by person and then by turn."""

    person: np.ndarray  # from 0
    turn: np.ndarray  # from 0
    weight: np.ndarray  # the importance weight of the trajectory up to and including this slate
    logged: np.ndarray  # [S, K] the state, and the slate that was shown
    proposed: np.ndarray  # [S, K] the state, and the mean of the scenario's slates
    free: np.ndarray  # [K] the columns that are not shrunk


def doubly_robust_terms(steps: Steps, outcomes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A value for each person. Their mean is the estimate."""
    terms = np.empty(len(outcomes))
    for fold in track(np.unique(folds), "Fitting outcomes by step"):
        terms[folds == fold] = _terms(steps, outcomes, folds != fold)[folds == fold]
    return terms


def _terms(steps: Steps, outcomes: np.ndarray, training: np.ndarray) -> np.ndarray:
    value, correction = outcomes.copy(), np.zeros(len(outcomes))
    for turn in range(steps.turn.max(), -1, -1):
        rows = np.flatnonzero(steps.turn == turn)
        people = steps.person[rows]
        known = training[people]
        if known.sum() >= FEWEST_TO_FIT:
            alike = np.ones((1, known.sum()))
            model = Linear.fit(steps.logged[rows[known]], value[people[known]], alike, steps.free)
            logged, proposed = model.predict(steps.logged[rows])[0], model.predict(steps.proposed[rows])[0]
        else:
            logged = proposed = outcomes[training].mean()
        correction[people] += steps.weight[rows] * (value[people] - logged)
        value[people] = proposed
    return value + correction


# MERGED: Whether a platform chose slates by who was looking, which estimated propensities do not allow for.
FALSE_ALARMS = 0.001
MOST_FLAGS = 20


def personalised_by(
    ratios: np.ndarray, person: np.ndarray, people: pd.DataFrame, arms: pd.Series
) -> str | None:
    """What foretells the slates' importance ratios, in words, or None.

    With the right propensities, a ratio averages 1 whatever came before it. `person` gives each slate's row
    of `people` and `arms`, with a person's slates in order.
    """
    arm = arms.to_numpy()
    turn = pd.Series(person).groupby(person).cumcount().to_numpy()
    surprise = ratios - pd.Series(ratios).groupby([arm[person], turn]).transform("mean").to_numpy()
    surprise[np.abs(surprise) < 1e-9] = 0
    earlier = pd.Series(surprise).groupby(person).cumsum().to_numpy() - surprise
    columns = Columns.fit(people, flags=MOST_FLAGS)
    traits = pd.DataFrame(columns.encode(people), dtype=float)
    traits -= traits.groupby(arm).transform("mean")
    scores = np.column_stack(
        [np.bincount(person, surprise * earlier), np.bincount(person, surprise)[:, None] * traits]
    )
    evidence = np.abs(scores.sum(axis=0)) / np.linalg.norm(scores, axis=0).clip(min=1e-12)
    if evidence.max() < stats.norm.isf(FALSE_ALARMS / 2 / len(evidence)):
        return None
    return ["their earlier slates", *(f"their '{name}'" for name in sources(columns))][evidence.argmax()]
