"""Whether a log holds enough of what a scenario would show to speak for it."""

import numpy as np
import pandas as pd

from grail.core.errors import InputError

FEWEST_EFFECTIVE = 30
TOLERANCE, STANDARD_ERRORS = 0.1, 4  # a mean weight is astray if it is further than both from 1
ADVICE = (
    "Try a scenario nearer to the logging recommender, with slates drawn at random, or use `grail simulate`, "
    "which relies on models where the log is silent."
)


def effective_size(weights: np.ndarray) -> float:
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()  # the square of a tiny weight would be zero
    return float(scaled.sum() ** 2 / np.sum(scaled**2))


def astray(weights: np.ndarray, survey: np.ndarray, tolerance: float = TOLERANCE) -> bool:
    """Weights average 1 if the log can show all that the scenario shows, and the propensities are right."""
    shares = survey / survey.sum()
    mean = shares @ weights
    return bool(abs(mean - 1) > max(tolerance, STANDARD_ERRORS * np.linalg.norm(shares * (weights - mean))))


def arm_factors(weights: pd.Series, arms: pd.Series, strata: pd.Series) -> pd.Series:
    """Randomised arms are alike, so those that cover the scenario can stand in for those that do not."""
    uncovered = weights.groupby(arms).transform(
        lambda arm: float(astray(arm.to_numpy(), np.ones(len(arm))) and arm.mean() < 1)
    )
    covers = 1 - uncovered
    if not covers.any():
        return pd.Series(1.0, weights.index)
    return (covers / covers.groupby(strata).transform("mean")).fillna(0)


def check_overlap(weights: np.ndarray, survey: np.ndarray, subject: str, source: str) -> None:
    """`subject` opens the message."""
    effective, people = effective_size(weights * survey), len(weights)
    if not weights.any():
        problem = f"none of the {people:,} people saw only slates that it could have shown"
    elif effective < FEWEST_EFFECTIVE:
        problem = (
            f"{np.count_nonzero(weights):,} of the {people:,} people saw only slates that it could have "
            f"shown, and once weighted they count as {effective:.1f} (the effective sample size), where "
            f"{FEWEST_EFFECTIVE} are needed"
        )
    elif astray(weights, survey):
        problem = (
            f"the weights average {np.average(weights, weights=survey):.3g} and should average 1. Either it "
            f"shows slates that the platform never does, or the {source} propensities are not those of "
            "whole, ordered slates, or the people left out saw other slates than the rest"
        )
    else:
        return
    raise InputError(f"{subject} does not overlap the log enough for an estimate: {problem}. {ADVICE}")
