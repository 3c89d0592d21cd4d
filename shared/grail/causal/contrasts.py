"""The difference in outcome between each pair of arms, with tests and Lee's bounds for dropout."""

import itertools
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Self, TypedDict

import numpy as np
import pandas as pd

from grail.causal.robust_errors import NEGLIGIBLE, CellModel, LinearEstimator, RobustEstimate
from grail.causal.trial import EVERYONE, Trial
from grail.core.errors import InputError
from grail.core.progress import track

SMALL = 5  # a block is small if an arm has fewer clusters than this. With no clusters, each person is one.
MANY = 10  # small blocks, for their spread to give a steady error
POOL = -1
UNEVEN_BLANKS = 3.3  # standard errors
ALARM = 0.05
# Why a contrast is descriptive
NOT_RANDOMISED = "not declared random"
MEASURED_AFTER = "depends on a later measure"
NO_SHARED_STRATUM = "no stratum holds both arms"
UNEQUAL_DROPOUT = "unequal dropout"


class Contrast(TypedDict):
    """Treatment less reference: a row of `arm_contrasts`. None stands for what the data cannot give."""

    group: str
    treatment: str
    reference: str
    estimate: float
    se: float | None
    low: float
    high: float
    n: int
    p: float | None
    p_holm: float | None
    basis: Literal["randomised", "descriptive"]
    caveat: str | None
    df: float | None
    n_treatment: int
    n_reference: int
    attrition_p: float
    adjusted: bool  # for `outcome_pre`


class Pair(NamedTuple):
    group: str
    treatment: str
    reference: str


def arm_contrasts(trial: Trial, reference: str | None = None) -> pd.DataFrame:
    """A row for each pair of arms in each group. Of a pair, the first in the alphabet is the reference."""
    people = trial.analysed
    arms = sorted(people["arm"].unique(), key=lambda arm: (arm != reference, arm))
    if reference is not None and reference not in arms:
        raise InputError(f"There is no arm '{reference}'. Give --reference one of: {', '.join(arms)}.")
    pairs = [
        Pair(str(group), second, first)
        for group, present in people.groupby("group", observed=True)["arm"].unique().items()
        for first, second in itertools.combinations([arm for arm in arms if arm in present], 2)
    ]
    if not pairs:
        raise InputError(f"No value of '{trial.by}' has people in two arms. Give --by another column.")
    losses = unequal_losses(trial, pairs).to_numpy()
    table = pd.DataFrame(
        _contrast(trial, pair, *loss)
        for pair, loss in zip(track(pairs, "Comparing arms"), losses, strict=True)
    )
    return table.assign(p_holm=holm(table["p"]))


def _contrast(trial: Trial, pair: Pair, attrition_p: float, unequal: bool) -> Contrast:
    """Arms are compared only in the strata that hold both. Where none does, the contrast is descriptive."""
    difference = Difference.of(trial.analysed, pair, trial.assigned, adjust=True)
    found = difference.estimate(trial.analysed["after"].to_numpy(float))
    caveats = {
        NOT_RANDOMISED: trial.strata is None,
        MEASURED_AFTER: bool(trial.measured_after),
        NO_SHARED_STRATUM: not difference.within_blocks,
        UNEQUAL_DROPOUT: unequal,
    }
    caveat = next((caveat for caveat, applies in caveats.items() if applies), None)
    return {
        "group": pair.group,
        "treatment": pair.treatment,
        "reference": pair.reference,
        "estimate": found.value,
        "se": found.se,
        "low": found.value - found.margin,
        "high": found.value + found.margin,
        "n": int(np.count_nonzero(difference.side)),
        "p": found.p,
        "p_holm": None,
        "basis": "descriptive" if caveat else "randomised",
        "caveat": caveat,
        "df": found.df,
        "n_treatment": int(np.sum(difference.side > 0)),
        "n_reference": int(np.sum(difference.side < 0)),
        "attrition_p": attrition_p,
        "adjusted": difference.adjusted,
    }


def as_records(contrasts: pd.DataFrame) -> list[Contrast]:
    return contrasts.astype(object).where(contrasts.notna(), None).to_dict("records")


@dataclass(frozen=True, eq=False)
class Difference:
    """The difference between two arms within each block, averaged over the blocks by their size.

    A regression with a level for each block would weigh them by how evenly they were split. Here a large
    block gives its own difference and error. Small ones, such as pairs, are pooled: each person is weighted
    by the inverse of their arm's share, and the error comes from how the blocks differ.
    """

    side: np.ndarray  # [N] 1 for the treatment, -1 for the reference, and 0 for people who are not compared
    shares: np.ndarray  # of the person's side, so that each side adds up to 1
    within_blocks: bool  # False if no block holds both arms
    estimator: LinearEstimator
    adjusted: bool  # for `outcome_pre`. It is not where that tells the two arms apart.

    @classmethod
    def of(cls, people: pd.DataFrame, pair: Pair, assigned: pd.DataFrame, *, adjust: bool) -> Self:
        """`assigned` gives the blocks' sizes, and includes those of `people` and those who dropped out."""
        in_group = (people["group"] == pair.group).to_numpy()
        arms = [in_group & (people["arm"] == arm).to_numpy() for arm in (pair.treatment, pair.reference)]
        side = np.select(arms, [1, -1])
        stratum = people["stratum"].to_numpy()
        shared = np.isin(stratum, np.intersect1d(stratum[side > 0], stratum[side < 0]))
        everyone, assigned = assigned, assigned[assigned["group"] == pair.group]
        if shared.any():
            side = side * shared
        else:
            stratum, assigned = np.zeros_like(stratum), assigned.assign(stratum=0)
        compared, cluster = side != 0, people["cluster"].to_numpy()
        blocks = _blocks(stratum[compared], side[compared], cluster[compared], assigned)
        block = blocks.loc[stratum[compared]]
        pooled = np.zeros(len(people), dtype=bool)
        pooled[compared] = block["part"] == POOL

        # Everyone else keeps a cell of their own, and so bears only on the slopes.
        cells = people.groupby(["group", "stratum", "arm"], observed=True).ngroup().to_numpy(copy=True)
        cells[compared] = cells.max() + 1 + 2 * (block["part"] - POOL) + (side[compared] > 0)
        weights = people["weight"].to_numpy(float, copy=True)
        arm_share = np.where(side[compared] > 0, block["treated"], block["untreated"]) / block["clusters"]
        weights[pooled] /= 2 * arm_share.to_numpy()[pooled[compared]]
        adjust = adjust and _measured_alike(people["before"].isna().to_numpy(), side)
        known = covariates(people["before"]) if adjust else np.empty((len(people), 0))
        # The pool's cells span blocks, and the slopes should still come from within them.
        known[pooled] -= pd.DataFrame(known[pooled]).groupby(stratum[pooled]).transform("mean").to_numpy()
        model = CellModel(pd.factorize(cells)[0], known, weights / weights.mean())

        sizes = blocks.groupby("part")["weight"].sum()
        shares = np.zeros(len(people))
        shares[compared] = model.shares[compared] * sizes[block["part"]].to_numpy() / sizes.sum()
        if (influence := _adjusted(side * shares, model)) is None:
            return cls.of(people, pair, everyone, adjust=False)
        merged = np.flatnonzero(compared)[block["as_one"]]
        units = _merge(cluster, cluster[merged], stratum[merged])
        return cls(side, shares, bool(shared.any()), LinearEstimator(model, influence, units), adjust)

    def estimate(self, outcomes: np.ndarray) -> RobustEstimate:
        return self.estimator.estimate(outcomes)

    def mean(self, values: np.ndarray, side: int) -> float:
        return float((self.shares * (self.side == side)) @ values)


def _blocks(
    stratum: np.ndarray, side: np.ndarray, cluster: np.ndarray, assigned: pd.DataFrame
) -> pd.DataFrame:
    """A row for each block. `part` is its own or the pool, and `as_one` makes it one cluster."""
    counts = pd.Series(cluster).groupby([stratum, side]).nunique().unstack()
    blocks = assigned.groupby("stratum").agg(weight=("weight", "sum"), clusters=("cluster", "nunique"))
    blocks = blocks.loc[counts.index].assign(treated=counts[1], untreated=counts[-1])
    fewest = counts.min(axis="columns")
    pooled = fewest < (SMALL if (fewest < SMALL).sum() >= MANY else 2)
    as_one = pooled & (pooled.sum() > 1)
    if pooled.sum() == 1 < len(blocks):
        # A lone block borrows the next one's means. The gap between the two can only widen the interval.
        pooled[blocks["weight"][~pooled].idxmin()] = True
    return blocks.assign(part=np.where(pooled, POOL, np.arange(len(blocks))), as_one=as_one)


def covariates(before: pd.Series) -> np.ndarray:
    """[N, 2] `outcome_pre`, standardised, and a flag for those who have none."""
    spread = before.std()
    standard = (before - before.mean()) / (spread if spread > 0 else 1)
    return np.column_stack([standard.fillna(0), before.isna()]).astype(float)


def _measured_alike(blank: np.ndarray, side: np.ndarray) -> bool:
    """Whether both sides have `outcome_pre` about as often. If not, its flag would stand for the arm."""
    treated, untreated, share = blank[side > 0], blank[side < 0], blank[side != 0].mean()
    by_chance = np.sqrt(share * (1 - share) * (1 / len(treated) + 1 / len(untreated)))
    is_even = abs(treated.mean() - untreated.mean()) <= UNEVEN_BLANKS * by_chance
    return bool(is_even and not treated.all() and not untreated.all())


def _adjusted(influence: np.ndarray, model: CellModel) -> np.ndarray | None:
    """Takes away what the arms' gap in the covariates accounts for, if anything shows how much that is."""
    adjusted = influence - (influence @ model.covariates) @ model.slope_influence
    return adjusted if np.abs(adjusted @ model.covariates).max(initial=0) < np.sqrt(NEGLIGIBLE) else None


def _merge(cluster: np.ndarray, merged: np.ndarray, into: np.ndarray) -> np.ndarray:
    """Numbers the clusters from 0, with each of `merged` replaced by its block."""
    renamed = np.arange(cluster.max() + 1)
    renamed[merged] = -1 - into
    return pd.factorize(renamed[cluster])[0]


def holm(p: pd.Series) -> pd.Series:
    """Holm's corrected p-values. A missing one is no test. statsmodels' is slow: it collects garbage."""
    rising = p.dropna().sort_values()
    return (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1).reindex(p.index)


def unequal_losses(trial: Trial, pairs: list[Pair]) -> pd.DataFrame:
    """For each pair, whether its losses are `unequal`, and `p` for that, allowing for the number of pairs.

    A small group has little power to show what holds for everyone, so the arms are also tested as wholes.
    """
    people = trial.assigned.assign(weight=1.0)
    tests = _tests(people, pairs)
    if trial.by is None:
        return tests
    wholes = [pair._replace(group=EVERYONE) for pair in pairs]
    distinct = list(dict.fromkeys(wholes))
    overall = _tests(people.assign(group=EVERYONE), distinct).iloc[list(map(distinct.index, wholes))]
    unequal = (tests["p"] < ALARM) | overall["unequal"].to_numpy()
    return pd.DataFrame({"p": np.minimum(tests["p"], overall["p"].to_numpy()), "unequal": unequal})


def _tests(people: pd.DataFrame, pairs: list[Pair]) -> pd.DataFrame:
    """Tests of equal losses. Once any pair fails after Holm's correction, each goes by its own p-value."""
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
    return RobustEstimate(gap.value, np.fmax(gap.se, if_equal), np.nan_to_num(gap.df, nan=np.inf)).p


def attrition_bounds(trial: Trial, contrasts: pd.DataFrame) -> pd.DataFrame:
    """For each contrast: each arm's share lost, and Lee's bounds with a 95% interval around them."""
    columns = ["attrition_treatment", "attrition_reference", "bound_low", "bound_high"]
    columns += ["bound_ci_low", "bound_ci_high"]
    if not trial.assigned["lost"].any():
        return pd.DataFrame(dict.fromkeys(columns[:2], 0.0), contrasts.index, columns, dtype=float)
    pairs = track([Pair(*row) for row in contrasts[list(Pair._fields)].to_numpy()], "Bounding")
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
    """Outcomes less the part that `outcome_pre` explains. Those who always stay began alike in both arms."""
    people = trial.analysed
    if not (difference := Difference.of(people, pair, trial.assigned, adjust=True)).adjusted:
        return people["after"]
    slopes = difference.estimator.model.slope_influence @ people["after"]
    return people["after"] - covariates(people["before"]) @ slopes


def _trimmed(difference: Difference, outcomes: np.ndarray, stayed: np.ndarray, fuller: int) -> RobustEstimate:
    """The difference, with the highest outcomes of the `fuller` side cut off."""
    kept, in_fuller = difference.mean(stayed, -fuller), stayed & (difference.side == fuller)
    shares = difference.shares[in_fuller]
    cut = np.quantile(outcomes[in_fuller], min(kept / shares.sum(), 1), weights=shares, method="inverted_cdf")
    # As a contrast of these terms, the bound gets an error that includes those of the cut and the shares.
    terms = stayed * np.where(in_fuller, np.minimum(outcomes - cut, 0), outcomes - cut) / kept
    bound = difference.estimate(terms).value
    linearised = terms + fuller * bound * (stayed & ~in_fuller) / kept
    return replace(difference.estimate(linearised), value=bound)
