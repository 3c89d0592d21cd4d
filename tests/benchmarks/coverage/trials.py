"""Randomised trials and off-policy estimates. `checked` is the share of contrasts labelled `randomised`."""

from functools import partial

import numpy as np

from grail.api.simulation import effects
from grail.causal.contrasts import arm_contrasts, attrition_bounds
from grail.causal.trial import read_trial
from grail.logs.reading import load
from tests.benchmarks.coverage.scoring import Scored
from tests.causal import trial_worlds as worlds


def contrast(world, seed, *, bounds=False, **options):
    """With `bounds`, the interval is the one around Lee's bounds."""
    data, truth = world(np.random.default_rng(seed), **options)
    trial = read_trial(load(data))
    table = arm_contrasts(trial)
    row = table.iloc[0]
    low, high = row["low"], row["high"]
    if bounds:
        low, high = attrition_bounds(trial, table).loc[0, ["bound_ci_low", "bound_ci_high"]]
    estimand = "bounds" if bounds else "contrast"
    return [Scored(estimand, truth, row["estimate"], low, high, row["basis"] == "randomised")]


def off_policy(seed, **options):
    data, truth = worlds.feed(np.random.default_rng(seed), **options)
    rows = effects(data, scenario=worlds.TILTED).itertuples()
    return [Scored(row.estimator, truth, row.estimate, row.low, row.high) for row in rows]


DESIGNS = {
    "unequal blocks": partial(contrast, worlds.unequal_blocks),
    "unequal blocks, survey weights": partial(contrast, worlds.unequal_blocks, weighted=True),
    "60 small blocks, some lacking an arm": partial(contrast, worlds.small_blocks),
    "one block with one treated person": partial(contrast, worlds.lone_small_block),
    "20 pairs": partial(contrast, worlds.pairs),
    "100 pairs, survey weights": partial(contrast, worlds.pairs, count=100, weighted=True),
    "20 clusters": partial(contrast, worlds.clusters),
    "20 clusters, undeclared": partial(contrast, worlds.clusters, declared=False),
    "6 clusters": partial(contrast, worlds.clusters, count=6, treated_count=3),
    "20 unequal clusters, 5 treated": partial(contrast, worlds.clusters, treated_count=5, spread=0.9),
    "12 pairs of unequal clusters": partial(contrast, worlds.paired_clusters),
    "equal dropout": partial(contrast, worlds.equal_dropout),
    "slightly unequal dropout": partial(contrast, worlds.slight_dropout, bounds=True),
    "slightly unequal dropout, plain interval": partial(contrast, worlds.slight_dropout),
    "unequal dropout": partial(contrast, worlds.dropout, bounds=True),
    "unequal dropout of the lowest": partial(contrast, worlds.dropout, bounds=True, worst=True),
    "unequal dropout of the lowest, clusters": partial(
        contrast, worlds.dropout, bounds=True, worst=True, by_school=True
    ),
    "outcome_pre measured after": partial(contrast, worlds.measured_after),
    "skewed survey weights": partial(contrast, worlds.survey_weights),
    "binary outcome": partial(contrast, worlds.binary),
    "off-policy, blank propensities": partial(off_policy, blank=0.05),
    "off-policy, survey weights": partial(off_policy, weighted=True),
    "off-policy, 12 clusters": partial(off_policy, schools=12),
}
