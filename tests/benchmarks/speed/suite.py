"""The pairs of `make bench`, and what is wanted of each."""

import os
from contextlib import nullcontext
from dataclasses import dataclass, field

import torch
import transformers

from grail.core.progress import hide_progress
from tests.benchmarks.speed.cluster import cluster_vs_embedded
from tests.benchmarks.speed.games import games_vs_generate
from tests.benchmarks.speed.inputs import KEEP_FREED_MEMORY, default_precision
from tests.benchmarks.speed.logits import mixed_logit_vs_xlogit
from tests.benchmarks.speed.pool import auto_vs_peers
from tests.benchmarks.speed.scoring import scoring_vs_vllm
from tests.benchmarks.speed.serving import predict_vs_echo
from tests.benchmarks.speed.survey import survey_vs_generate
from tests.benchmarks.speed.training import train_vs_trl


@dataclass(frozen=True)
class Benchmark:
    at_least: float
    turns: int
    set_up: object  # from a log to a context that holds the pair
    environment: dict = field(default_factory=dict)


BENCHMARKS = {
    "train_vs_trl_short": Benchmark(12, 5, lambda _: train_vs_trl(4), KEEP_FREED_MEMORY),
    "train_vs_trl_reasoning": Benchmark(30, 3, lambda _: train_vs_trl(128), KEEP_FREED_MEMORY),
    "games_vs_generate": Benchmark(5, 5, lambda _: games_vs_generate(), KEEP_FREED_MEMORY),
    "survey_vs_generate": Benchmark(6, 2, lambda _: survey_vs_generate(), KEEP_FREED_MEMORY),
    "scoring_vs_vllm": Benchmark(1, 7, scoring_vs_vllm),
    "cluster_vs_embedded": Benchmark(0.8, 3, lambda _: cluster_vs_embedded()),
    "predict_vs_echo": Benchmark(0.2, 5, lambda _: predict_vs_echo()),
    "mixed_logit_vs_xlogit": Benchmark(
        3, 5, lambda _: nullcontext(mixed_logit_vs_xlogit()), KEEP_FREED_MEMORY
    ),
    "auto_vs_peers": Benchmark(0.5, 5, lambda _: auto_vs_peers(), KEEP_FREED_MEMORY),
}


def measure(name, data, turns):
    hide_progress()
    transformers.logging.disable_progress_bar()
    benchmark = BENCHMARKS[name]
    with benchmark.set_up(data) as pair:
        found = pair.measure(turns or benchmark.turns).summary()
    setting = {
        "processor": torch.cpu.get_capabilities().get("cpu_name"),
        "cores": os.cpu_count(),
        "threads": torch.get_num_threads(),
        "language_model_precision": default_precision(),
        "torch": torch.__version__,
        "environment": benchmark.environment,
    }
    return found | {"at_least": benchmark.at_least, "setting": setting}
