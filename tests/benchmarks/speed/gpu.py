"""`make bench-gpu`: how near training, tuning and games come to the device's own rate of matrix products.

The weights are random, in the real models' shapes. Without a GPU it runs the same code at a tiny size.
"""

import argparse
import gc
import itertools
import json
import re
import statistics
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
from torch.profiler import ProfilerActivity, profile
from transformers import AutoConfig, AutoModelForCausalLM

from grail.core.answers import Answers
from grail.core.progress import hide_progress
from grail.lm.backends import open_model
from grail.lm.devices import choose_device
from grail.lm.fast.decoder import Decoder
from grail.lm.settings import ModelSettings
from grail.lm.tuning import TunableModel
from grail.logs.reading import load
from grail.respondents.distillation import plan
from grail.respondents.language import LanguageRespondentSettings, _train
from grail.studies.play import PEOPLE_PER_UNIT
from grail.training.recipes import Recipe, fit_policy
from tests.benchmarks.speed.inputs import WORDS, default_trainer, personas, play
from tests.benchmarks.speed.survey import STUDY as SURVEY
from tests.lm.doubles import BASE, SHAPE, TUNED
from tests.worlds import shop

ON_GPU = torch.cuda.is_available()
EPOCH_SLATES = 21_361  # the GRAIL paper's
A100_BYTES = 39 * 2**30  # its 40 GB, less what CUDA itself takes
SIZES = (
    "hidden_size",
    "intermediate_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
)
QWEN_1_5B = dict(
    zip(SIZES, (1536, 8960, 28, 12, 2), strict=True), vocab_size=151_936, tie_word_embeddings=True
)
MISTRAL_24B = dict(
    zip(SIZES, (5120, 32_768, 40, 32, 8), strict=True), vocab_size=131_072, head_dim=128, sliding_window=None
)
RECIPE = Recipe(model=TUNED, language={"weights": "all"})


def now():
    if ON_GPU:
        torch.cuda.synchronize()
    return time.perf_counter()


def matmul_rate(seconds):
    """Operations a second on random data. A card slows as it reaches its power limit, so the time matters."""
    size, device, dtype = (8192, "cuda", torch.bfloat16) if ON_GPU else (256, "cpu", torch.float32)
    left, right = torch.randn(2, size, size, device=device, dtype=dtype)
    left @ right
    start, count = now(), 0
    while now() - start < seconds:
        for _ in range(10):
            left @ right
        count += 10
    return count * 2 * size**3 / (now() - start)


@contextmanager
def random_weights(kind, shape):
    config = AutoConfig.for_model(
        kind, **(shape if ON_GPU else SHAPE | {"vocab_size": 49_152, "sliding_window": None})
    )

    def build(_, dtype, **__):
        with torch.device("cuda" if ON_GPU else "cpu"):
            return AutoModelForCausalLM.from_config(config, dtype=dtype), {"missing_keys": []}

    with mock.patch.object(AutoModelForCausalLM, "from_pretrained", build):
        yield


@contextmanager
def counting(network):
    """The layers' operations on each distinct token, forward. Shared or recomputed text counts once."""
    layers, config, counts, read = network.base_model.layers, network.config, {}, Decoder.read
    weights = {name: each.numel() for name, each in layers[0].named_parameters() if each.ndim == 2}
    first_half = sum(size for name, size in weights.items() if re.search("[qkv]_proj", name))
    for_a_token = 2 * ((len(layers) - 1) * sum(weights.values()) + first_half)
    for_a_key = 4 * len(layers) * config.num_attention_heads * layers[0].self_attn.head_dim

    def counted(decoder, tree, nodes, *rest):
        keys = sum(tree.depths[nodes.start : nodes.stop]) + len(nodes)
        counts[tree, nodes] = for_a_token * len(nodes) + for_a_key * keys
        return read(decoder, tree, nodes, *rest)

    with mock.patch.object(Decoder, "read", counted):
        yield counts


def idle_share(work):
    """Of the time that `work` takes, the share in which no kernel runs. Without a GPU, no operator."""
    device = "CUDA" if ON_GPU else "CPU"
    with profile(activities=[getattr(ProfilerActivity, device)]) as trace:
        start = now()
        work()
        seconds = now() - start
    events = (one for one in trace.events() if one.device_type.name == device and not one.is_user_annotation)
    busy, reached = 0, 0
    for begins, ends in sorted((one.time_range.start, one.time_range.end) for one in events):
        busy += max(ends - max(begins, reached), 0)  # kernels may overlap
        reached = max(reached, ends)
    assert busy, "The profiler saw no kernel, so it cannot tell when the card idles."
    return 1 - busy / 1e6 / seconds


def timed(work, network, turns, passes, rates):
    """`passes` is 3 in training, whose way back costs twice the way forward, and 2 with an adapter.

    It calls `work` once more than `turns`, under the profiler.
    """
    speeds, operations = [], []
    for _ in range(turns):
        with counting(network) as counts:
            start = now()
            units = work()
            seconds = now() - start
        speeds.append(units / seconds)
        operations.append(passes * sum(counts.values()) / seconds)
    reached = statistics.harmonic_mean(operations)
    return {
        "a_second": statistics.harmonic_mean(speeds),
        "spread": [min(speeds), max(speeds)],
        "teraflops": reached / 1e12,
        **{f"share_of_{name}_rate": reached / rate for name, rate in rates.items()},
        "peak_gigabytes": torch.cuda.max_memory_reserved() / 2**30 if ON_GPU else None,
        "idle_share": idle_share(work),
    }


def long_log(slates):
    """Five steps for each person, with prompts of about 400 tokens."""
    draws, events = np.random.default_rng(0), shop(people=-(-slates // 5), steps=5, size=4)
    names = np.array([" ".join(draws.choice(WORDS, 48)) for _ in range(400)])
    events["item_id"] = names[draws.integers(100, size=len(events)) * 4 + events["position"] - 1]
    ids = events["person_id"].unique()
    people = pd.DataFrame({"person_id": ids, "age": draws.integers(18, 80, len(ids))})
    people["town"], people["work"] = draws.choice(WORDS, (2, len(ids)))
    return load({"events": events, "people": people}).choices()[:slates]


def training(rates):
    choices = long_log(4000 if ON_GPU else 48)
    with random_weights("qwen2", QWEN_1_5B):
        trainer = default_trainer(RECIPE, choices)
    network, numbers = trainer.policy.network, itertools.count()

    def steps():
        """Several, since one step's prompts are written while the step before is on the GPU."""
        taken = list(itertools.islice(numbers, 5 if ON_GPU else 1))
        for number in taken:
            trainer.step(number)
        return sum(len(trainer.batch(number).choices) for number in taken)

    steps()
    found = timed(steps, network, 5, 3, rates)
    tokens = np.mean([len(one) for one in trainer.policy.prompts(choices.states, choices.slates)])
    unpacked = 6 * tokens * sum(each.numel() for each in network.base_model.layers.parameters())
    return found | {
        "prompt_tokens": tokens,
        "share_of_burst_rate_by_prompt_tokens": unpacked * found["a_second"] / rates["burst"],
    }


def epoch(_):
    """All of a fit but reading the model's file: steps, checks on a further fifth, and keeping the best."""
    choices = long_log(EPOCH_SLATES * 5 // 4 if ON_GPU else 48)
    with random_weights("qwen2", QWEN_1_5B):
        start = now()
        course = fit_policy(RECIPE, choices).training
    return {"seconds": now() - start, "slates": course["step"] * course["settings"]["batch_size"]}


def training_in_40_gigabytes(rates):
    if ON_GPU:
        total = torch.cuda.get_device_properties(0).total_memory
        torch.cuda.set_per_process_memory_fraction(min(A100_BYTES / total, 1.0))
    try:
        return training(rates)
    finally:
        if ON_GPU:
            torch.cuda.set_per_process_memory_fraction(1.0)


def surveyed(people):
    """Random answers to the 20 questions of the survey's benchmark."""
    draws, ids = np.random.default_rng(0), [f"p{number}" for number in range(people)]
    questions = [one.closed(one.text, str) for one in SURVEY.questions]
    rows = [
        (person, one.name, step, draws.choice(one.options))
        for person in ids
        for step, one in enumerate(questions, 1)
    ]
    traits = pd.DataFrame(draws.choice(WORDS, (people, 2)), ids, ["town", "work"])
    return Answers.of(
        pd.DataFrame(rows, columns=["person_id", "question", "step", "answer"]), questions, traits
    )


def tuning(rates, people=1):
    """Fine-tuning on answers, with `people` in a step. The defaults give one, and train an adapter."""
    turns, count = (5, 20) if ON_GPU else (2, 2)
    answers = surveyed(people * count * (turns + 2))
    settings = LanguageRespondentSettings(
        tokens=10**9, epochs=1, batch_answers=people * len(SURVEY.questions)
    )
    with random_weights("qwen2", QWEN_1_5B):
        tunable = TunableModel(settings.model, settings)
    planned = iter(plan(tunable.model, answers, settings, 0)[0])

    def steps():
        _train(tunable, taken := list(itertools.islice(planned, count)), settings, None, "")
        return sum(len(step.rows) for step in taken)

    steps()
    return timed(steps, tunable.model.network, turns, 2, rates)


def tuning_in_large_steps(rates):
    return tuning(rates, 16 if ON_GPU else 2)


def games(rates):
    with random_weights("mistral", MISTRAL_24B):
        model = open_model(ModelSettings(name=BASE))
    groups = iter(list(itertools.islice(personas(model.renderer), 23 if ON_GPU else 5)))

    def unit():
        play(model, next(groups))
        return PEOPLE_PER_UNIT

    for _ in range(2):
        unit()
    return timed(unit, model.network, 20 if ON_GPU else 2, 1, rates)


def main():
    chosen = (training, epoch, training_in_40_gigabytes, tuning, tuning_in_large_steps, games)
    benchmarks = {each.__name__: each for each in chosen}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(benchmarks))
    parser.add_argument("--out", type=Path, default=Path("build/bench-gpu.json"))
    arguments = parser.parse_args()
    hide_progress()
    choose_device()  # sets the allocator up, as every command does first
    matmul_rate(0.01)
    rates = {"burst": matmul_rate(0.05), "sustained": matmul_rate(10 if ON_GPU else 0.1)}
    results = {
        "device": torch.cuda.get_device_name()
        if ON_GPU
        else "No GPU. These are tiny shapes on the processor.",
        "torch": torch.__version__,
        "matmul_teraflops": {name: rate / 1e12 for name, rate in rates.items()},
    }
    print(json.dumps(results), flush=True)
    arguments.out.parent.mkdir(exist_ok=True)
    for name in arguments.names:
        results[name] = benchmarks[name](rates)
        print(name, json.dumps(results[name]), flush=True)
        arguments.out.write_text(json.dumps(results, indent=2))
        gc.collect()
        if ON_GPU:
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()


if __name__ == "__main__":
    main()
