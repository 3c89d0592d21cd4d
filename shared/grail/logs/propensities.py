"""Propensities of logged slates, as logged or estimated, and whether a scenario overlaps them."""

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.retrieval import among, seen_items
from grail.logs.dataset import Dataset

FEWEST_EFFECTIVE = 30
TOLERANCE, STANDARD_ERRORS = 0.1, 4  # a mean weight is astray if it is further than both from 1
ADVICE = (
    "Remove it to get the estimates of any other scenarios. In its place, try one nearer to the logging "
    "recommender, with slates drawn at random, or use `grail simulate`, which relies on models where the "
    "log is silent."
)

ROUNDS = 50
REPEATED = 0.5  # the share of slates that must recur for their frequencies to be used


def people_with_blanks(dataset: Dataset) -> np.ndarray:
    """The rows of `dataset.people` who have a slate with no propensity, if any slate has one."""
    slates = dataset.actions.iloc[dataset.scored]
    blank = slates["propensity"].isna()
    return slates["person"][blank & ~blank.all()].unique()


def require_complete(complete: int, blank: int) -> None:
    if blank and complete < FEWEST_EFFECTIVE:
        raise InputError(
            f"{blank:,} people have a slate with a blank propensity, which leaves {complete:,}, where "
            f"{FEWEST_EFFECTIVE} are needed. Fill in the blanks, with 1 for a slate that was certain. To "
            "have all of them estimated, list propensity in dataset.toml, under [roles], as ignore."
        )


def slate_propensities(dataset: Dataset, rows: np.ndarray) -> tuple[np.ndarray, str, str]:
    """For these actions: the propensities, `logged` or `estimated`, and a sentence that says how.

    Estimates never stand in for logged ones, so leave out `people_with_blanks` first.
    """
    actions = dataset.actions.iloc[rows]
    if actions["propensity"].notna().any():
        return actions["propensity"].to_numpy(), "logged", "The propensities were logged."
    history, slates = dataset.states(rows).history, dataset.slates(rows)
    arm = pd.factorize(dataset.people.reindex(columns=["arm"])["arm"].iloc[actions["person"]])[0]
    context = np.column_stack([arm, history.current_item])
    times = _times_seen(np.column_stack([context, slates.item]))
    if np.mean(times > 1) >= REPEATED:
        chances, how = times / _times_seen(context), "as how often each slate followed its current item"
    else:
        chances, how = np.empty(len(rows)), "as if items were drawn in turn, each with a fixed weight"
        seen = _withheld(seen_items(history), slates.item)
        for each in np.unique(arm):
            chances[arm == each] = _drawn_in_turn(slates.item[arm == each], seen[arm == each])
    sentence = (
        f"The propensities were estimated, because the log has none: {how}, in each arm apart. If the "
        "platform also chose by something else, the estimates can be biased."
    )
    return chances, "estimated", sentence


def _times_seen(rows: np.ndarray) -> np.ndarray:
    _, which, counts = np.unique(rows, axis=0, return_inverse=True, return_counts=True)
    return counts[which.ravel()]


def _withheld(seen: np.ndarray, shown: np.ndarray) -> np.ndarray:
    """[B, H] the session's earlier choices if the platform never shows one again, and else [B, 0]."""
    return seen[:, :0] if among(shown, seen).any() else seen


def _drawn_in_turn(shown: np.ndarray, withheld: np.ndarray) -> np.ndarray:
    """[B] each slate's chance under a Plackett-Luce model, fitted by Hunter's minorise-maximise rule."""
    shown, withheld = shown + 1, withheld + 1  # so that padding is item 0, with no weight
    real, items = shown > 0, max(shown.max(), withheld.max(initial=0)) + 1
    counts = np.bincount(shown[real], minlength=items)
    weights = counts.astype(float)
    for _ in range(ROUNDS):
        rates = real / _weight_left(weights, shown, withheld)
        later = rates.sum(axis=1, keepdims=True) - rates.cumsum(axis=1)
        missed = np.bincount(shown.ravel(), later.ravel(), items)
        missed += np.bincount(withheld.ravel(), rates.sum(axis=1).repeat(withheld.shape[1]), items)
        weights = counts / np.maximum(rates.sum() - missed, np.finfo(float).eps)
    return np.where(real, weights[shown] / _weight_left(weights, shown, withheld), 1).prod(axis=1)


def _weight_left(weights: np.ndarray, shown: np.ndarray, withheld: np.ndarray) -> np.ndarray:
    """[B, M] the total weight of the items that could still be drawn for each place."""
    drawn = weights[shown]
    left = weights.sum() - weights[withheld].sum(axis=1, keepdims=True) - drawn.cumsum(axis=1) + drawn
    return np.where(shown > 0, np.maximum(left, drawn), 1)


def effective_size(weights: np.ndarray) -> float:
    if not weights.any():
        return 0.0
    scaled = weights / weights.max()  # the square of a tiny weight would be zero
    return float(scaled.sum() ** 2 / np.sum(scaled**2))


def astray(weights: np.ndarray, survey: np.ndarray, tolerance: float = TOLERANCE) -> bool:
    """Whether the mean weight is far from 1, as it is without overlap or with wrong propensities."""
    shares = survey / survey.sum()
    mean = shares @ weights
    return bool(abs(mean - 1) > max(tolerance, STANDARD_ERRORS * np.linalg.norm(shares * (weights - mean))))


def arm_factors(weights: pd.Series, arms: pd.Series, strata: pd.Series) -> pd.Series:
    """Reweights the randomised arms that cover the scenario, so that they stand in for the others."""
    uncovered = weights.groupby(arms).transform(
        lambda arm: float(astray(arm.to_numpy(), np.ones(len(arm))) and arm.mean() < 1)
    )
    covers = 1 - uncovered
    if not covers.any():
        return pd.Series(1.0, weights.index)
    return (covers / covers.groupby(strata).transform("mean")).fillna(0)


def check_overlap(weights: np.ndarray, survey: np.ndarray, subject: str, source: str) -> None:
    """Refuses importance weights that cannot support an estimate. `subject` opens the message."""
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
