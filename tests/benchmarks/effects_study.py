"""Bias and coverage of the predictor and the off-policy estimates, over repeated example worlds.

Run as `python tests/benchmarks/effects_study.py [WORLDS]`.
"""

import logging
import sys

import numpy as np
import pandas as pd
from scipy import stats

from grail.api.simulation import effects
from grail.core.errors import InputError
from grail.core.progress import track
from grail.examples.world import example_world, true_outcome, true_trajectories
from grail.logs.reading import load
from grail.outcomes.fitting import fit_predictor
from grail.outcomes.predictor import sensitivity_bound
from grail.simulation.scenario import Scenario

NEARBY, FAR = 1.25, 3.0  # weights of items "for" that no arm has
SCENARIO = Scenario(retriever="random", boost=[{"attribute": "stance", "value": "for", "factor": NEARBY}])


def off_policy(seed):
    world = example_world(seed)
    truth = true_outcome(true_trajectories(load(world.data).tables, NEARBY, replicates=10, seed=seed)).mean()
    for source, dropped in (("logged", []), ("estimated", ["propensity"])):
        try:
            table = effects(world.data | {"events": world.events.drop(columns=dropped)}, scenario=SCENARIO)
        except InputError:
            table = pd.DataFrame({"estimator": ["refused"], "propensities": source})
        yield table.assign(truth=truth)


def predicted_difference(seed):
    """People choose by the true policy, so that any error is the predictor's."""
    dataset = load(example_world(seed).data)
    predictor = fit_predictor(dataset, seed=seed)
    tilted, even = (true_trajectories(dataset.tables, factor, seed=seed) for factor in (FAR, 1.0))
    estimate, *refits = (predictor.expected(tilted) - predictor.expected(even)).mean(axis=1)
    low, high = stats.t.interval(0.95, len(refits) - 1, estimate, np.std(refits, ddof=1))
    truth = (true_outcome(tilted) - true_outcome(even)).mean()
    return {"estimate": estimate, "low": low, "high": high, "truth": truth}


def hidden_cause(seed):
    world = example_world(seed, randomised=False, confounded=True)
    dataset = load(world.data)
    predictor = fit_predictor(dataset, seed=seed)
    tilted, even = (predictor.design(true_trajectories(dataset.tables, factor)) for factor in (FAR, 1.0))
    found = sensitivity_bound(predictor, tilted.mean(axis=0) - even.mean(axis=0))
    planted = world.confounding
    return found | vars(planted) | {"bound_holds": found["bound"] <= planted.strength}


def summary(rows):
    rows = rows.reindex(columns=["estimate", "low", "high", "truth", "ess"])
    measures = {
        "worlds": len(rows),
        "truth": rows["truth"].mean(),
        "bias": (rows["estimate"] - rows["truth"]).mean(),
        "covered": rows["truth"].between(rows["low"], rows["high"]).mean(),
        "width": (rows["high"] - rows["low"]).mean(),
        "ess": rows["ess"].mean(),
    }
    return pd.Series(measures)


if __name__ == "__main__":
    logging.disable(logging.WARNING)
    seeds = range(int(sys.argv[1]) if len(sys.argv) > 1 else 100)
    estimates = pd.concat(table for seed in track(seeds, "Off-policy") for table in off_policy(seed))
    print(estimates.groupby(["propensities", "estimator"]).apply(summary).round(4).to_string())
    print(summary(pd.DataFrame(map(predicted_difference, track(seeds, "Predictor")))).round(4).to_string())
    print(pd.DataFrame(map(hidden_cause, track(seeds, "Hidden cause"))).mean().round(3).to_string())
