"""A simulation with a language model on a cluster, beside `simulate` in one process."""

import itertools
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pandas as pd
import psutil
import torch

from grail import api
from grail.examples.world import example_world
from grail_services.client.requests import simulation_job
from tests.benchmarks.speed.inputs import default_precision
from tests.benchmarks.speed.pairs import Pair, Side, agree
from tests.cluster.processes import Processes
from tests.cluster.vllm_server import running
from tests.lm.doubles import TUNED
from tests.worlds import save
from tools.broker import Broker

PEOPLE, STEPS = 32, 6
SCENARIO = f'[[scenario]]\nname = "drawn"\nretriever = "random"\nsize = 4\nhorizon = {STEPS}\n'
PROCESSES = ("coordinator", "retrieval", "action", "predictor", "worker")


@contextmanager
def cluster_vs_embedded():
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        scenario = folder / "scenario.toml"
        scenario.write_text(SCENARIO)
        model = api.train(example_world().data, folder / "model", policy="silicon", model=TUNED)
        threads = {"OMP_NUM_THREADS": str(torch.get_num_threads())}
        server = stack.enter_context(running([TUNED], folder, f"--dtype {default_precision()}", threads))
        broker = stack.enter_context(Broker(folder / "kafka"))
        action = {"name": TUNED, "backend": "vllm-server", "base_url": f"{server}/v1"}
        cluster = Processes(folder, PROCESSES, kafka={"brokers": [broker.address]}, models={"action": action})
        coordinator = stack.enter_context(cluster).client.coordinator
        uploaded = coordinator.upload_model(model.store.location)
        our_seeds, their_seeds = itertools.count(1), itertools.count(1)

        def log(seed):
            """Other people each time, so that neither side has read them before."""
            return save(example_world(seed, PEOPLE, steps=1).data, folder / f"log{seed}")

        def on_cluster():
            job = simulation_job(coordinator, uploaded, log(seed := next(our_seeds)), scenario=[scenario])
            job_id = coordinator.submit(job).job_id
            coordinator.wait(job_id)
            coordinator.download(job_id, folder / f"cluster{seed}")
            return PEOPLE * STEPS

        def embedded():
            api.simulate(model, log(seed := next(their_seeds)), folder / f"embedded{seed}", scenario=scenario)
            return PEOPLE * STEPS

        on_cluster(), embedded()
        ours, theirs = (
            pd.read_parquet(folder / name / "rollouts.parquet") for name in ("cluster1", "embedded1")
        )
        assert len(ours) == len(theirs) == PEOPLE * STEPS
        # Rounding changes a draw now and then, and with it the rest of that person's session.
        both = ours.merge(theirs, on=["person_id", "step", "item_id"], how="left").query("step == 1")
        gap = (both["probability_x"] - both["probability_y"]).abs().fillna(both["probability_x"]).median()
        yield Pair(
            Side("Kafka, gRPC and vLLM", on_cluster),
            Side("One process", embedded),
            "rollout steps a second",
            f"{TUNED} with no adapter, on {PEOPLE} new people of the example world for {STEPS} steps, from "
            "the log's folder to the report. Each side runs the model as its users do: the cluster on a vLLM "
            "server, and one process on GRAIL's own layers. Apache Kafka, vLLM, four services and a worker "
            "share the same cores.",
            agree("The median gap in the probability of a first choice", gap, 0.02),
            {"cores_used_by_the_idle_cluster": psutil.cpu_percent(3) / 100 * psutil.cpu_count()},
        )
