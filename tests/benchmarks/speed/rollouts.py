"""A whole simulation with the compact policy, beside the forward passes that it makes."""

import statistics
import tempfile
import time
import timeit
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import torch
import xgboost

from grail import api
from grail.core.store import Store
from grail.examples.world import example_world
from grail.features.encoder import Features
from grail.features.scorer import Scorer
from grail.jobs.job import run_job
from grail.jobs.resources import LocalResources
from grail.jobs.scenarios import chosen_scenarios
from grail.jobs.simulate import SimulationSpec
from grail.logs.reading import load
from grail.outcomes.regression import Regression
from tests.benchmarks.speed.pairs import Pair, Side, agree

PEOPLE = 20_000
BATCH_SIZES = (256, 512, 1024, 2048, 4096, 8192, 16_384, 32_768)
MODELS = {
    "policy": (Scorer, "forward"),
    "ranker": (xgboost.Booster, "inplace_predict"),
    "predictor": (Regression, "predict"),
}
METHOD = (
    "People of the example world, repeated, take 5 steps under each of the 3 default scenarios, with a "
    "default model and its 10 refits. Ours is the simulation's job, made afresh each time: retrieval, "
    "features, policy, keyed draws, outcomes, tallies, parts and rollouts.parquet. It leaves out start-up, "
    "the replay check and the page, which do not grow with the people. The peer runs the policy network and "
    "its refits, the retrieval ranker and the outcome regression on as many rows as ours did, with the same "
    "types and threads, in inference mode, each at its fastest batch size. It reuses one ready batch of "
    "ours, so its inputs stay in cache. A ranking that ours remembers is not asked of the peer either. "
    "`ratio_to_policy_alone` counts only the policy network and its refits."
)


class Passes:
    """The rows that a simulation gave one fitted model, to be run again with nothing around them."""

    def __init__(self, forward):
        self.forward, self.rows, self.samples = forward, 0, []

    def note(self, inputs):
        if self.rows < max(BATCH_SIZES):
            self.samples.append(inputs)
        self.rows += len(inputs[-1])

    def ready(self, size):
        """A call on the first rows."""
        return partial(self.forward, *(_first(parts, size) for parts in zip(*self.samples, strict=True)))

    def fastest_size(self):
        def seconds_a_row(size):
            calls = max(BATCH_SIZES) // size
            return min(timeit.repeat(self.ready(size), number=calls, repeat=3)) / (calls * size)

        return min({min(size, self.rows) for size in BATCH_SIZES}, key=seconds_a_row)

    def calls(self, size):
        whole, rest = divmod(self.rows, size)
        return [self.ready(size)] * whole + ([self.ready(rest)] if rest else [])


class Peer:
    def __init__(self, simulate):
        self.passes, self.seconds = {name: {} for name in MODELS}, defaultdict(list)
        with ExitStack() as patches:
            for name, (owner, method) in MODELS.items():
                recorder = self._recorder(self.passes[name], getattr(owner, method))
                patches.enter_context(mock.patch.object(owner, method, recorder))
            simulate()
        with torch.inference_mode():
            self.sizes = {name: self._main(name).fastest_size() for name in MODELS}
        self.calls = {
            name: [call for each in self.passes[name].values() for call in each.calls(size)]
            for name, size in self.sizes.items()
        }

    @torch.inference_mode()
    def run(self):
        for name, calls in self.calls.items():
            start = time.perf_counter()
            for call in calls:
                call()
            self.seconds[name].append(time.perf_counter() - start)

    def _main(self, name):
        return next(iter(self.passes[name].values()))

    @staticmethod
    def _recorder(passes, forward):
        def recorded(model, *inputs, **options):
            passes.setdefault(id(model), Passes(partial(forward, model, **options))).note(inputs)
            return forward(model, *inputs, **options)

        return recorded


class RolloutPair(Pair):
    """Adds the ratio that counts the policy network alone, from the same turns."""

    peer_seconds: dict

    def summary(self):
        seconds = {name: each[-len(self.ours.rates) :] for name, each in self.peer_seconds.items()}
        alone = np.array(seconds["policy"]) * self.ours.rates / self.details["steps"]
        return super().summary() | {
            "ratio_to_policy_alone": float(np.median(alone)),
            "peer_seconds": {name: statistics.median(each) for name, each in seconds.items()},
        }


def rollouts_vs_network(people=PEOPLE, **settings) -> Pair:
    folder, data, scenarios = tempfile.TemporaryDirectory(), example_world().data, chosen_scenarios("popular")
    # Short training changes no shape, and keeps the benchmark short.
    model = api.train(data, Path(folder.name) / "model", training={"steps": 40}, **settings)
    resources, steps = LocalResources(Store(folder.name)), people * sum(one.horizon for one in scenarios)
    ids = resources.add(model), resources.add(load(data))
    spec = SimulationSpec.of(resources, *ids, scenarios=scenarios, people=people)

    def simulate():
        Store(folder.name).remove("work")
        work = Store(folder.name) / "work"
        run_job(spec.open(resources, work, work).simulation, work / "parts")
        return steps

    def forward():
        peer.run()
        return steps

    peer = Peer(simulate)
    written = pd.read_parquet(Path(folder.name) / "work/draft/rollouts.parquet")
    assert len(written) == steps
    difference = _difference(peer.calls["policy"][0], written[written["step"] == 1][: min(people, 256)])
    rows = {name: sum(each.rows for each in passes.values()) for name, passes in peer.passes.items()}
    pair = RolloutPair(
        Side("grail simulate", simulate),
        Side("forward passes", forward),
        "rollout steps a second",
        METHOD,
        agree("the chance of each of the first people's first choices", difference, 1e-6),
        {"people": people, "steps": steps, "peer_rows": rows, "peer_batch_sizes": peer.sizes},
    )
    pair.peer_seconds = peer.seconds
    return pair


def _first(parts, size):
    """The first rows of several batches of one input."""
    if isinstance(parts[0], Features):
        names = [name for name, value in vars(parts[0]).items() if torch.is_tensor(value)]
        return replace(parts[0], **{name: _first([vars(one)[name] for one in parts], size) for name in names})
    return (torch.cat if torch.is_tensor(parts[0]) else np.concatenate)(parts)[:size]


@torch.inference_mode()
def _difference(first_pass, written):
    """Nobody declines in the example world, so the last logit is left out."""
    chances = first_pass()[:, :-1].double().softmax(dim=1).numpy()
    return np.abs(chances[np.arange(len(written)), written["position"] - 1] - written["probability"]).max()
