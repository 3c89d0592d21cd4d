"""Time and memory of `grail personas match` on 2,000 people and 40,000 personas.

Usage: python tests/benchmarks/persona_matching.py [POOL.csv]. Without a pool, people are drawn at random.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from grail.personas.interview import read_interview

PEOPLE, PERSONAS = 2_000, 40_000
OPTIONS = {name: trait.options for name, trait in read_interview().traits.items()}
STORY = "I have lived here all my life. " * 220  # about 1,700 tokens
# How far personas lean to one category, and the share of traits that they state. Near ties are the hardest.
BANKS = {"sharp": (0.3, 0.0), "flat": (50, 0.0), "half stated": (1, 0.5), "all stated": (1, 1.0)}


def write_bank(path, random, concentration, stated):
    tables = {}
    for name, options in OPTIONS.items():
        shares = random.dirichlet([concentration] * len(options), PERSONAS)
        certain = np.eye(len(options))[shares.argmax(axis=1)]
        tables[name] = np.where(random.random((PERSONAS, 1)) < stated, certain, shares).tolist()
    with Path(path).open("w") as file:
        for index in range(PERSONAS):
            traits = {name: dict(zip(OPTIONS[name], tables[name][index], strict=True)) for name in OPTIONS}
            print(json.dumps({"persona_id": index, "backstory": STORY, "traits": traits}), file=file)


def main():
    random = np.random.default_rng(0)
    if len(sys.argv) > 1:
        pool = pd.read_csv(sys.argv[1], keep_default_na=False).head(PEOPLE)
    else:
        pool = pd.DataFrame({name: random.choice(options, PEOPLE) for name, options in OPTIONS.items()})
        pool["person_id"] = pool.index
    with tempfile.TemporaryDirectory() as folder:
        pool.to_csv(f"{folder}/pool.csv", index=False)
        for name, shape in BANKS.items():
            write_bank(f"{folder}/bank.jsonl", random, *shape)
            files = [f"{folder}/pool.csv", f"{folder}/bank.jsonl", "--out", f"{folder}/{name}.csv"]
            start = time.perf_counter()
            command = [sys.executable, "-m", "grail", "personas", "match", *files]
            _, status, used = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
            if status:
                sys.exit(f"Matching the {name} bank failed.")
            seconds, processor = time.perf_counter() - start, used.ru_utime + used.ru_stime
            print(
                f"{name}: {seconds:.1f} s ({processor:.1f} s of processor), {used.ru_maxrss / 2**20:.2f} GB"
            )


if __name__ == "__main__":
    main()
