"""Scoring slates in process beside vLLM's engine."""

import json
import os
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from scipy.special import softmax

from grail.core.metrics import predict
from grail.core.records import batches
from grail.examples.world import example_world
from grail.features.prompts import situations
from grail.logs.reading import load
from grail.policies.silicon import by_column, encode_prompts
from grail.training.recipes import Recipe, fit_policy
from tests.benchmarks.speed.inputs import KEEP_FREED_MEMORY, default_precision
from tests.benchmarks.speed.pairs import Pair, Side, agree
from tests.cluster.vllm_server import ENVIRONMENT, PYTHON, ROOT
from tests.lm.doubles import TUNED

SLATES = 32  # in a turn


class Engine:
    """It is stopped between turns, since its idle threads would spin on our side's cores."""

    def __init__(self, process, model):
        self._process, self._model = process, model
        self.seconds, self.tokens, self.cached_tokens = 0.0, 0, 0

    def probabilities(self, choices):
        renderer = self._model.renderer
        asked = list(situations(choices.states, choices.slates, choices.can_decline))
        prompts = encode_prompts(self._model, asked, None)
        labels = [
            [renderer.encode_answer(f" {label}")[0] for label in renderer.labels(len(one.options))]
            for one in asked
        ]
        os.killpg(self._process.pid, signal.SIGCONT)
        print(json.dumps([prompts, labels]), file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, "vLLM ended. See build/bench-vllm.log."
        os.killpg(self._process.pid, signal.SIGSTOP)
        logs, seconds, cached, self.version = json.loads(reply)
        self.seconds += seconds
        self.tokens, self.cached_tokens = self.tokens + sum(map(len, prompts)), self.cached_tokens + cached
        return by_column([softmax(row) for row in logs], choices.slates, choices.can_decline)


@contextmanager
def scoring_vs_vllm(data):
    choices, log_name = (
        load(data or example_world().data).choices(),
        data.name if data else "the example world",
    )
    policy = fit_policy(Recipe(policy="silicon", model=TUNED, language={"device": "cpu"}), choices).policy
    ours, theirs = ((choices[rows] for rows in batches(len(choices), SLATES)) for _ in range(2))
    command = [PYTHON, Path(__file__).with_name("vllm_scorer.py"), TUNED, default_precision()]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "VLLM_ENABLE_V1_MULTIPROCESSING": "0"}
    with (
        (ROOT / "build/bench-vllm.log").open("w") as log,
        subprocess.Popen(
            command,
            env=ENVIRONMENT | KEEP_FREED_MEMORY | threads,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            process_group=0,
        ) as process,
    ):
        try:
            engine, first = Engine(process, policy.model), next(theirs)
            gaps = np.abs(engine.probabilities(first) - predict(policy, next(ours)))
            assert engine.cached_tokens, "vLLM's prefix cache is not at work."
            yield Pair(
                Side("GRAIL", lambda: len(predict(policy, next(ours)))),
                Side(
                    f"vLLM {engine.version}",
                    lambda: len(engine.probabilities(next(theirs))),
                    lambda: engine.seconds,
                ),
                "slates a second",
                f"{TUNED} with no adapter. In each turn both sides score the next {SLATES} slates of "
                f"{log_name}. "
                "Ours also writes and tokenises the prompts. vLLM is given their tokens all at once, and "
                "runs compiled, in its caller's process, with its prefix cache.",
                agree("The mean gap in an option's probability", gaps[first.allowed].mean(), 0.02),
                {
                    "prompt_tokens": engine.tokens / len(first),
                    "share_cached_by_vllm": engine.cached_tokens / engine.tokens,
                },
            )
        finally:
            os.killpg(process.pid, signal.SIGKILL)
