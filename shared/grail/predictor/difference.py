"""The difference between two arms: within each block, and then over the blocks by their size.

A regression with a level for each block would weigh them by how evenly they were split. Here, a large block
gives its own difference and its own error. Small ones, such as pairs, cannot: they are pooled, with each
person weighted by the inverse of their arm's share, and their error comes from how the blocks differ.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from grail.predictor.robust_errors import NEGLIGIBLE, CellModel, Estimate, LinearEstimator

SMALL = 5  # a block is small if an arm has fewer clusters than this. With no clusters, each person is one.
MANY = 10  # small blocks, for their spread to give a steady error
POOL = -1


@dataclass(frozen=True)
class Pair:
    group: str
    treatment: str
    reference: str


@dataclass(frozen=True, eq=False)
class Difference:
    """Its arrays have a row for each of the people that it was made from."""

    side: np.ndarray  # 1 for the treatment, -1 for the reference, and 0 for people who are not compared
    shares: np.ndarray  # of the person's side, so that each side adds up to 1
    within_blocks: bool  # False if no block holds both arms
    estimator: LinearEstimator | None  # None if the covariates alone tell the two arms apart
    model: CellModel

    @classmethod
    def of(cls, people: pd.DataFrame, pair: Pair, assigned: pd.DataFrame, *, adjust: bool) -> Self:
        """`assigned` gives the blocks' sizes, and includes those of `people` and those who dropped out."""
        in_group = (people["group"] == pair.group).to_numpy()
        arms = [in_group & (people["arm"] == arm).to_numpy() for arm in (pair.treatment, pair.reference)]
        side = np.select(arms, [1, -1])
        stratum = people["stratum"].to_numpy()
        shared = np.isin(stratum, np.intersect1d(stratum[side > 0], stratum[side < 0]))
        assigned = assigned[assigned["group"] == pair.group]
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
        known = covariates(people["before"]) if adjust else np.empty((len(people), 0))
        # The pool's cells span blocks, and the slopes should still come from within them.
        known[pooled] -= pd.DataFrame(known[pooled]).groupby(stratum[pooled]).transform("mean").to_numpy()
        model = CellModel(pd.factorize(cells)[0], known, weights / weights.mean())

        sizes = blocks.groupby("part")["weight"].sum()
        shares = np.zeros(len(people))
        shares[compared] = model.shares[compared] * sizes[block["part"]].to_numpy() / sizes.sum()
        influence = _adjusted(side * shares, model)
        merged = np.flatnonzero(compared)[block["as_one"]]
        units = _merge(cluster, cluster[merged], stratum[merged])
        estimator = None if influence is None else LinearEstimator(model, influence, units)
        return cls(side, shares, bool(shared.any()), estimator, model)

    def estimate(self, outcomes: np.ndarray) -> Estimate:
        return self.estimator.estimate(outcomes) if self.estimator else Estimate(np.nan)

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


def _adjusted(influence: np.ndarray, model: CellModel) -> np.ndarray | None:
    """Takes away what the arms' gap in the covariates accounts for, if anything shows how much that is."""
    adjusted = influence - (influence @ model.covariates) @ model.slope_influence
    return adjusted if np.abs(adjusted @ model.covariates).max(initial=0) < np.sqrt(NEGLIGIBLE) else None


def _merge(cluster: np.ndarray, merged: np.ndarray, into: np.ndarray) -> np.ndarray:
    """Numbers the clusters from 0, with each of `merged` replaced by its block."""
    renamed = np.arange(cluster.max() + 1)
    renamed[merged] = -1 - into
    return pd.factorize(renamed[cluster])[0]
