"""`make bench`: each of GRAIL's paths beside what its users would otherwise run."""

import argparse
import json
import os
import time
from contextlib import nullcontext
from pathlib import Path

import torch
import transformers

from grail.core.progress import hide_progress
from tests.benchmarks.speed.cluster import cluster_vs_embedded
from tests.benchmarks.speed.games import games_vs_generate
from tests.benchmarks.speed.inputs import default_precision
from tests.benchmarks.speed.rollouts import rollouts_vs_network
from tests.benchmarks.speed.scoring import scoring_vs_vllm
from tests.benchmarks.speed.training import train_vs_trl
from tests.conftest import REAL_DATA

REAL_LOG = REAL_DATA / "youtube-wage"
# The least ratio that is wanted, how many turns are timed, and how the pair is set up for a log.
PAIRS = {
    "train_vs_trl_short": (12, 3, lambda _: train_vs_trl(4)),
    "train_vs_trl_reasoning": (30, 3, lambda _: train_vs_trl(128)),
    "games_vs_generate": (5, 5, lambda _: games_vs_generate()),
    "scoring_vs_vllm": (1, 5, lambda data: scoring_vs_vllm(data)),
    "rollouts_vs_network": (0.5, 5, lambda _: nullcontext(rollouts_vs_network())),
    "cluster_vs_embedded": (0.8, 3, lambda _: cluster_vs_embedded()),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(PAIRS))
    parser.add_argument("--data", type=Path, default=REAL_LOG if REAL_LOG.is_dir() else None, help="to score")
    parser.add_argument("--out", type=Path, default=Path("build/bench.json"))
    parser.add_argument("--repeats", type=int)
    arguments = parser.parse_args()
    hide_progress()
    transformers.logging.disable_progress_bar()
    setting = {
        "processor": torch.cpu.get_capabilities().get("cpu_name"),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "language_model_precision": default_precision(),
        "torch": torch.__version__,
    }
    print(json.dumps(setting), flush=True)
    arguments.out.parent.mkdir(exist_ok=True)
    results = {}
    for name in arguments.names:
        (wanted, repeats, set_up), start = PAIRS[name], time.monotonic()
        print(f"{name}: ", end="", flush=True)
        with set_up(arguments.data) as pair:
            found = results[name] = pair.measure(arguments.repeats or repeats).summary()
        found |= {"at_least": wanted, "setting": setting}
        arguments.out.write_text(json.dumps(results, indent=2))
        print(
            f"{found['ratio']:.3g} ({found['spread'][0]:.3g} to {found['spread'][1]:.3g}), "
            f"{'meets' if found['ratio'] >= wanted else 'MISSES'} {wanted}. "
            f"{found['ours']['rate']:.3g} against {found['peer']['rate']:.3g} {found['unit']}. "
            f"It took {time.monotonic() - start:.0f} s.",
            flush=True,
        )


main()
