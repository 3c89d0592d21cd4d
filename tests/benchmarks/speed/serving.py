"""Single predictions over gRPC from many callers, beside a server that returns the same bytes at once."""

import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from itertools import product
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from grail import api
from grail.logs.reading import load
from grail.v1.action_pb2 import PredictChoicesRequest, PredictChoicesResponse
from grail.v1.states_pb2 import Batch
from grail_services.storage.deployments import Deployment
from grail_services.storage.store import ClusterStore
from grail_services.wire.situations import situations
from tests.benchmarks.speed import peers
from tests.benchmarks.speed.pairs import Pair, Side, agree
from tests.cluster.processes import Processes
from tests.worlds import save, world
from tools.broker import free_ports

CALLERS, CALLS, PAUSE_SECONDS = 50, 20, 0.02
ECHO_THREADS = (1, 2, 4, CALLERS)
ECHOES = (peers.echo, peers.echo_on_one_core) if sys.platform == "linux" else (peers.echo,)


@contextmanager
def action_service(model=None):
    """A process with default settings, on the default policy. It needs no broker, and is given none."""
    with tempfile.TemporaryDirectory() as name:
        data = save(world(people=200).data, (folder := Path(name)) / "world")
        retrieval = {"embedding_model": None, "trees": 5}
        if model is None or not model.exists():
            api.train(data, model := model or folder / "model", refits=0, retrieval=retrieval)
        storage = ClusterStore(str(folder / "store"))
        deployed = Deployment(storage.uploads.add_model(model), storage.uploads.add_data(data))
        storage.deployments.point("default", deployed)
        with Processes(folder, ["action"], kafka={"brokers": [f"127.0.0.1:{free_ports()}"]}) as cluster:
            address, choices = cluster.settings.address("action"), load(data).choices()
            people = situations(choices.states[:200], choices.slates[:200])
            weights = api.Model(model).policy.weights
            yield SimpleNamespace(
                folder=folder, address=address, choices=choices, people=people, weights=weights
            )


def request(**batch):
    return PredictChoicesRequest(batch=Batch(**batch)).SerializeToString()


def median_latency(call, messages):
    """In seconds. The pause before each call lets the service fall idle."""
    latencies = []
    for message in messages:
        time.sleep(PAUSE_SECONDS)
        start = time.perf_counter()
        call(message)
        latencies.append(time.perf_counter() - start)
    return statistics.median(latencies)


@contextmanager
def predict_vs_echo(model=None):
    with action_service(model) as served, ThreadPoolExecutor(CALLERS) as callers, ExitStack() as stack:
        requests = [request(situations=[one]) for one in served.people[:CALLERS]]
        alone = list(map(peers.connect(served.address), requests))

        def side(name, address, last):
            calls = [peers.connect(address) for _ in requests]

            def run():
                last[:] = callers.map(
                    lambda call, one: [call(one) for _ in range(CALLS)][-1], calls, requests
                )
                return CALLERS * CALLS

            return Side(name, run)

        def chances(replies):
            return np.concatenate(
                [PredictChoicesResponse.FromString(one).probabilities[0].options for one in replies]
            )

        addresses, echoes = {"ours": served.address}, {}
        for echo, threads in product(ECHOES, ECHO_THREADS):
            setting = f"{echo.__name__}, threads: {threads}"
            address = addresses[setting] = f"127.0.0.1:{free_ports()}"
            stack.enter_context(peers.running(echo, address, alone[0], threads, served.folder))
            echoes[setting] = side("A Python gRPC server that returns the same bytes", address, [])
        # The best of several, since other work on the machine can only slow an echo.
        tried = np.max([[echo.time() for echo in echoes.values()] for _ in range(4)], axis=0)
        fastest = list(echoes)[tried.argmax()]
        lone = {
            name: 1000 * median_latency(peers.connect(addresses[which]), requests * 2)
            for name, which in (("ours", "ours"), ("peer", fastest))
        }
        (ours := side("The action service", served.address, together := [])).run()
        yield Pair(
            ours,
            echoes[fastest],
            "single predictions a second",
            f"{CALLERS} threads, each with its own connection, send {CALLS} calls one after another. "
            "Each describes one person of the example world to the default policy. The echo parses "
            "nothing, and has the threads and cores that were fastest in a trial. All share one machine.",
            agree("A chance in a batch, and alone", np.abs(chances(together) - chances(alone)).max(), 1e-6),
            {
                "lone_call_milliseconds": lone,
                "members_that_predict": [name for name, weight in served.weights.items() if weight],
                "echo_rates_in_the_trial": dict(zip(echoes, tried.tolist(), strict=True)),
            },
        )
