"""Whether two arms lost different shares of their people, and what that could have done to their contrast."""

from dataclasses import replace
from itertools import starmap

import numpy as np
import pandas as pd

from grail.core.progress import track
from grail.predictor.difference import Difference, Pair, covariates
from grail.predictor.holm import holm
from grail.predictor.robust_errors import Estimate
from grail.predictor.trial import EVERYONE, Trial

ALARM = 0.05


def unequal_losses(trial: Trial, pairs: list[Pair]) -> pd.DataFrame:
    """For each pair, whether its losses are `unequal`, and `p` for that, allowing for the number of pairs.

    A small group has little power to show what holds for everyone, so the arms are also tested as wholes.
    """
    people = trial.assigned.assign(weight=1.0)
    tests = _tests(people, pairs)
    if trial.by is None:
        return tests
    wholes = [replace(pair, group=EVERYONE) for pair in pairs]
    distinct = list(dict.fromkeys(wholes))
    overall = _tests(people.assign(group=EVERYONE), distinct).iloc[list(map(distinct.index, wholes))]
    return pd.DataFrame(
        {
            "p": np.minimum(tests["p"], overall["p"].to_numpy()),
            "unequal": (tests["p"] < ALARM) | overall["unequal"].to_numpy(),
        }
    )


def _tests(people: pd.DataFrame, pairs: list[Pair]) -> pd.DataFrame:
    """Once any pair is unequal after Holm's correction, each is judged by its own p-value."""
    own = pd.Series([_p_value(people, pair) for pair in track(pairs, "Comparing losses")])
    corrected = holm(own)
    return pd.DataFrame({"p": corrected, "unequal": (own < ALARM) & (corrected.min() < ALARM)})


def _p_value(people: pd.DataFrame, pair: Pair) -> float:
    lost = people["lost"].to_numpy(float)
    if not lost.any():
        return 1.0
    difference = Difference.of(people, pair, people, adjust=False)
    share = lost[difference.side != 0].mean()
    if not difference.within_blocks or share == 0:
        return 1.0
    gap = difference.estimate(lost)
    # An arm that happens to lose nobody shows no spread, so the error is at least that of equal losses.
    if_equal = np.sqrt(share * (1 - share)) * np.linalg.norm(difference.shares)
    return Estimate(gap.value, np.fmax(gap.se, if_equal), np.nan_to_num(gap.df, nan=np.inf)).p


def attrition_bounds(trial: Trial, contrasts: pd.DataFrame) -> pd.DataFrame:
    """For each contrast: each arm's share lost, and Lee's bounds with a 95% interval around them."""
    columns = ["attrition_treatment", "attrition_reference", "bound_low", "bound_high"]
    columns += ["bound_ci_low", "bound_ci_high"]
    if not trial.assigned["lost"].any():
        return pd.DataFrame(dict.fromkeys(columns[:2], 0.0), contrasts.index, columns, dtype=float)
    pairs = track(list(starmap(Pair, contrasts[["group", "treatment", "reference"]].to_numpy())), "Bounding")
    table = pd.DataFrame([_bounds(trial, pair) for pair in pairs], contrasts.index, columns, dtype=float)
    # The contrast weighs blocks by everyone assigned, and the bounds by those who stay. Both are allowed for.
    for ours, theirs, furthest in (
        ("bound_low", "estimate", np.minimum),
        ("bound_high", "estimate", np.maximum),
        ("bound_ci_low", "low", np.minimum),
        ("bound_ci_high", "high", np.maximum),
    ):
        table[ours] = furthest(table[ours], contrasts[theirs])
    return table


def _bounds(trial: Trial, pair: Pair) -> list[float]:
    """Lee (2009), for the people who would have stayed in either arm.

    The arm that kept more is trimmed to the other's share, first of its highest outcomes and then of its
    lowest. That assumes that nobody stays only in the arm that kept fewer.
    """
    people = trial.assigned
    difference = Difference.of(people, pair, people, adjust=False)
    stayed = ~people["lost"].to_numpy()
    lost = [difference.mean(~stayed, side) for side in (1, -1)]
    if not (trial.randomised and difference.within_blocks and 0 < max(lost) < 1):
        return [*lost, *[np.nan] * 4]
    outcomes = _less_what_came_before(trial, pair).reindex(people.index, fill_value=0).to_numpy()
    fuller = 1 if lost[0] < lost[1] else -1
    ends = [_trimmed(difference, sign * outcomes, stayed, fuller) for sign in (1, -1)]
    low, high = sorted([ends[0], replace(ends[1], value=-ends[1].value)], key=lambda end: end.value)
    return [*lost, low.value, high.value, low.value - low.margin, high.value + high.margin]


def _less_what_came_before(trial: Trial, pair: Pair) -> pd.Series:
    """Those who always stay began alike in both arms, so taking out `outcome_pre` only narrows the bounds."""
    people = trial.analysed
    slopes = Difference.of(people, pair, trial.assigned, adjust=True).model.slope_influence @ people["after"]
    return people["after"] - covariates(people["before"]) @ slopes


def _trimmed(difference: Difference, outcomes: np.ndarray, stayed: np.ndarray, fuller: int) -> Estimate:
    """The difference, with the highest outcomes of the `fuller` side cut off."""
    kept, in_fuller = difference.mean(stayed, -fuller), stayed & (difference.side == fuller)
    shares = difference.shares[in_fuller]
    cut = np.quantile(outcomes[in_fuller], min(kept / shares.sum(), 1), weights=shares, method="inverted_cdf")
    # As a contrast of these terms, the bound gets an error that includes those of the cut and the shares.
    terms = stayed * np.where(in_fuller, np.minimum(outcomes - cut, 0), outcomes - cut) / kept
    bound = difference.estimate(terms).value
    linearised = terms + fuller * bound * (stayed & ~in_fuller) / kept
    return replace(difference.estimate(linearised), value=bound)
