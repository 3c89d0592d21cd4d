"""Bias, coverage and power of a simulated effect, with every stage fitted, over repeated example worlds.

Run as `python tests/benchmarks/simulation_study.py [WORLDS]`. It prints the figures so far after each world.
"""

import sys
import tempfile

import pandas as pd

from grail import api
from grail.examples.world import example_world, true_outcome, true_trajectories
from grail.logs.reading import load

TILT = 2.0  # of the shipped scenario. The log's arms go no further than 1.5.


def one_world(seed, people=800, **settings):
    data = load(example_world(seed, people).data)
    with tempfile.TemporaryDirectory() as folder:
        model = api.train(data, f"{folder}/model", seed=seed, **settings)
        results = api.simulate(model, data, f"{folder}/run", scenario="example-world", people=1600, seed=seed)
    tilted, even = (
        true_trajectories(data.tables, factor, replicates=25, seed=seed) for factor in (TILT, 1.0)
    )
    return results["differences"][0]["outcome"] | {
        "truth": (true_outcome(tilted) - true_outcome(even)).mean()
    }


def summary(worlds):
    table = pd.DataFrame(worlds)
    return {
        "worlds": len(table),
        "truth": table["truth"].mean(),
        "relative_bias": table["value"].mean() / table["truth"].mean() - 1,
        "covers": table["truth"].between(table["low"], table["high"]).mean(),
        "excludes_zero": (table["low"] > 0).mean(),
        "width": (table["high"] - table["low"]).mean(),
        "error": (table["value"] - table["truth"]).std(),
    }


if __name__ == "__main__":
    worlds = []
    for seed in range(100, 100 + (int(sys.argv[1]) if len(sys.argv) > 1 else 40)):
        worlds.append(one_world(seed))
        print(", ".join(f"{name} {value:.4g}" for name, value in summary(worlds).items()), flush=True)
