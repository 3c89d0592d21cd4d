"""The mean outcome under a scenario, from importance weights, after Bottou et al."""

from typing import Any

import numpy as np
from scipy import stats

CLIPPED = 4  # how many of the largest weights are dropped
Z = stats.norm.ppf(0.975)


def estimates(
    weights: np.ndarray,
    outcomes: np.ndarray,
    robust: np.ndarray,
    survey: np.ndarray,
    ends: tuple[float, float],
) -> list[dict[str, Any]]:
    """A row for each estimator. Each is a mean over people of a term, so its error is that of a mean."""
    normalised = np.average(outcomes, weights=survey * weights)
    terms = {
        "ips": weights * outcomes,
        "self_normalised": normalised
        + weights * (outcomes - normalised) / np.average(weights, weights=survey),
        "doubly_robust": robust,
    }
    # What the kept weights do not cover could have any outcome, from one end of the scale to the other.
    kept = np.where(weights <= np.sort(weights)[-CLIPPED - 1], weights, 0)
    worst, best = (end + kept * (outcomes - end) for end in ends)
    rows = [_row(name, each, each, outcomes, survey) for name, each in terms.items()]
    return [rows[0], _row("clipped", worst, best, outcomes, survey), *rows[1:]]


def _row(
    name: str, worst: np.ndarray, best: np.ndarray, outcomes: np.ndarray, survey: np.ndarray
) -> dict[str, Any]:
    estimate, se = _mean(worst, survey)
    low, high = _interval(survey, worst, best)
    difference_low, difference_high = _interval(survey, worst - outcomes, best - outcomes)
    logged = _mean(outcomes, survey)[0]
    return {
        "estimator": name,
        "estimate": estimate,
        "se": se,
        "low": low,
        "high": high,
        "logged_mean": logged,
        "difference": estimate - logged,
        "difference_low": difference_low,
        "difference_high": difference_high,
    }


def _mean(terms: np.ndarray, survey: np.ndarray) -> tuple[float, float]:
    mean = np.average(terms, weights=survey)
    return float(mean), float(stats.sem(survey / survey.mean() * (terms - mean)))


def _interval(survey: np.ndarray, *cases: np.ndarray) -> tuple[float, float]:
    """One that holds the 95% interval of every case."""
    means, errors = np.array([_mean(terms, survey) for terms in cases]).T
    return float(np.min(means - Z * errors)), float(np.max(means + Z * errors))
