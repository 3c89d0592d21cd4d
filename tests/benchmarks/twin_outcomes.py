"""Corrected intervals on real people: python -m tests.benchmarks.twin_outcomes FOLDER [--samples 8]

A sample keeps 100 random people's real answers to each question, and validates the twins against them.
The truth is the mean over everyone who answered.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd

from grail.validation.results import estimates_table
from tests.validation.worlds import validated

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path)
parser.add_argument("--samples", type=int, default=8)
arguments = parser.parse_args()

answers = pd.read_csv(arguments.folder / "answers.csv")
tables = {name: arguments.folder / f"{name}.csv" for name in ("people", "questions")}
truth, found = answers.groupby("question")["answer"].mean(), []
for seed in range(arguments.samples):
    part = answers.sample(frac=1, random_state=seed).groupby("question").head(100)
    results = validated(arguments.folder / "simulated.csv", tables | {"answers": part})
    found.append(estimates_table(results).query("contrast == ''").assign(seed=seed))
    print(*results["verdict"]["reasons"], sep="\n", flush=True)

    rows = pd.concat(found).assign(truth=lambda rows: rows["question"].map(truth))
    rows["covers"], rows["width"] = (
        rows["truth"].between(rows["low"], rows["high"]),
        rows["high"] - rows["low"],
    )
    widths = rows.pivot(index=["seed", "question"], columns="basis", values="width").dropna()
    print(
        rows.groupby("basis").agg(
            intervals=("covers", "size"), covers=("covers", "mean"), worth=("worth", "mean")
        )
    )
    print(f"Corrected over real width: {np.mean(widths['corrected'] / widths['real']):.4f} on average,")
    print(f"and {widths['corrected'].mean() / widths['real'].mean():.4f} as a ratio of means.\n", flush=True)
