"""Training the exact policies in several processes, as on several GPUs. Here they share the processor.

A process takes long to import PyTorch, so most cases run one after another in a single pair.
"""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch

from grail.core import pretrained, weights
from grail.core.errors import GrailError, InputError
from grail.core.metrics import predict
from grail.core.store import Store
from grail.jobs.config import Config
from grail.training import networks
from grail.training.networks import CHECKPOINT
from grail.training.processes import run_processes
from grail.training.recipes import fit_policy
from tests.policies.small_worlds import drink_choices, toy_model
from tests.training import workers

CHOICES = drink_choices(10, 3, favourite=2, declines=True)
CASES = {
    # Shares of 2 and 3 slates, so that one process keeps its graph and the other goes in pieces.
    "uneven": ("grail", "lora", {"batch_size": 5, "micro_batch_size": 2, "kl": 0.1, "held_out_slates": 5}),
    "all-weights": ("grpo", "all", {"batch_size": 7, "updates_per_batch": 2, "trials": 2, "refit": True}),
    "too-small": ("supervised", "lora", {"batch_size": 1, "held_out_slates": 1, "averaging": 0.5}),
    "stops-early": ("supervised", "lora", {"steps": 40, "checks": 40, "learning_rate": 0.02}),
}


def config(case="uneven", processes=1, **more):
    policy, trained, training = CASES[case]
    usual = {"steps": 6, "learning_rate": 0.003, "checkpoint_seconds": 0, "processes": processes}
    language = {"device": "cpu", "precision": "float32", "weights": trained}
    values = {"policy": policy, "model": toy_model(), "language": language, "training": usual | training}
    return Config.layered(values, **more)


def assert_alike(ours, theirs):
    assert ours.keys() == theirs.keys()
    for name in theirs.keys() - {"course"}:
        # Relative to each array, since Adam's moments are tiny, and only they show a gradient's scale.
        # A step on a gradient near zero magnifies its rounding, which is why this is not tighter.
        tolerance = 0.01 * np.abs(theirs[name]).max()
        np.testing.assert_allclose(ours[name], theirs[name], rtol=0, atol=tolerance, err_msg=name)


def assert_same_course(ours, theirs):
    assert (ours["step"], ours["chosen_step"]) == (theirs["step"], theirs["chosen_step"])
    assert ours["checks"] == [pytest.approx(check, abs=1e-4) for check in theirs["checks"]]


def assert_same_fit(ours, theirs):
    assert theirs.training["chosen_step"] > 0
    assert_same_course(ours.training, theirs.training)
    np.testing.assert_allclose(predict(ours.policy, CHOICES), predict(theirs.policy, CHOICES), atol=1e-4)
    assert_alike(*(weights.get_weights(one.discriminator.network) for one in (ours, theirs)))


def survivors():
    """Other tests' servers may be children too."""
    children = filter(is_alive, psutil.Process().children())
    return [child for child in children if run_processes.__module__ in child.cmdline()]


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    """Each case's fit in one process, what that process did, and its last checkpoint."""
    runs = {}
    for case in CASES:
        scratch = Store(tmp_path_factory.mktemp(case))
        with workers.counting() as counts:
            fitted = fit_policy(config(case), CHOICES, 0, scratch)
        runs[case] = fitted, counts, scratch.read_arrays(CHECKPOINT)
    return runs


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    """Two processes train every case. They then begin the first again, and one is killed on the way."""
    store = Store(root := tmp_path_factory.mktemp("pair"))

    def keep(work, folder, count):
        (store / name).upload(folder)
        raise InterruptedError

    runs = {**{case: case for case in CASES}, workers.DOOMED: "uneven"}
    for name, case in runs.items():
        with pytest.MonkeyPatch.context() as patch, pytest.raises(InterruptedError):
            patch.setattr(networks, "run_processes", keep)
            fit_policy(config(case, 2), CHOICES, 0, store / name / "scratch")
    store.write_json("runs.json", list(runs))
    with pytest.raises(GrailError) as death:
        run_processes(workers.fit_each, root, 2)
    return store, str(death.value), survivors()


@pytest.mark.parametrize("case", CASES)
def test_two_processes_end_where_one_does(case, alone, pair):
    (fitted, _, checkpoint), store = alone[case], pair[0] / case
    assert_same_course(store.read_json("fitted.json")["training"], fitted.training)
    assert_alike((store / "scratch").read_arrays(CHECKPOINT), checkpoint)
    assert (fitted.training["step"] < fitted.training["settings"]["steps"]) == (case == "stops-early")


@pytest.mark.parametrize("case", CASES)
def test_the_passes_are_shared_out_and_the_leader_alone_writes_checkpoints(case, alone, pair):
    _, whole, _ = alone[case]
    leader, other = ((pair[0] / case).read_json(f"counts-{rank}.json") for rank in range(2))
    assert leader["trained"] + other["trained"] == whole["trained"]
    assert (leader["checkpoints"], other["checkpoints"]) == (whole["checkpoints"], 0)
    if case == "too-small":
        assert leader["trained"] == 0
    else:
        assert 0.35 < leader["trained"] / whole["trained"] <= 0.5
        assert 0 < leader["scored"] < 0.7 * whole["scored"] and 0 < other["scored"] < 0.7 * whole["scored"]


def test_a_death_ends_the_rest_and_one_process_resumes_from_two(alone, pair, caplog):
    store, message, left = pair
    assert "process 2 of 2 was killed" in message and "Repeat the command" in message
    assert not left
    with caplog.at_level("INFO", "grail"):
        resumed = fit_policy(config(), CHOICES, 0, store / workers.DOOMED / "scratch")
    assert "Resuming training from step" in caplog.text
    assert_same_fit(resumed, alone["uneven"][0])


def test_two_processes_resume_from_one(alone, tmp_path, caplog, capfd):
    def interrupt():
        raise KeyboardInterrupt

    with workers.before_step(3, interrupt), pytest.raises(KeyboardInterrupt):
        fit_policy(config(), CHOICES, 0, Store(tmp_path))
    with caplog.at_level("INFO", "grail"):
        resumed = fit_policy(config(processes=2), CHOICES, 0, Store(tmp_path))
    assert capfd.readouterr().err.count("Resuming training from step 3") == 1
    assert_same_fit(resumed, alone["uneven"][0])


def test_the_number_of_processes_is_no_part_of_a_runs_identity():
    plain = Config(model="any")
    assert Config(model="any", training={"processes": 4}).identity() == plain.identity()
    assert Config(model="any", training={"steps": 4}).identity() != plain.identity()


@pytest.mark.parametrize(
    ("work", "kind", "message"),
    [
        (workers.refuse, InputError, "^No such model.$"),
        (workers.crash, GrailError, "(?s)process 2 of 2 failed.*ZeroDivisionError.*Repeat the command"),
    ],
)
def test_one_processs_error_reaches_the_caller_and_ends_the_rest(work, kind, message, tmp_path):
    with pytest.raises(GrailError, match=message) as raised:
        run_processes(work, tmp_path, 2)
    assert raised.type is kind and not survivors()


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_for(condition):
    for _ in range(1200):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_no_process_outlives_its_parent(ending, tmp_path):
    folder = tmp_path / "handed"
    folder.mkdir()
    command = [sys.executable, "-c", "from tests.training import workers; workers.supervise()", folder]
    with subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(Path(__file__).parents[2])}) as parent:
        try:
            wait_for(lambda: len(list(folder.glob("began-*"))) == 2)
            children = psutil.Process(parent.pid).children()
        finally:
            parent.send_signal(ending)
    assert len(children) == 2
    wait_for(lambda: not any(map(is_alive, children)))
    assert not folder.exists()


@pytest.mark.parametrize(
    ("settings", "gpus", "message"),
    [
        ({"model": ""}, 2, "only a language model trains in several processes"),
        ({"rollouts": "replay"}, 2, "Drop --rollouts"),
        ({"policy": "reasoning"}, 2, r"under \[reasoning\]"),
        ({"language": {"device": "auto"}}, 0, 'sees 0. Lower it, or set device = "cpu"'),
        ({"language": {"device": "cuda"}}, 1, "processes = 2 needs a GPU for each, and PyTorch sees 1"),
        ({"language": {"device": "cuda:1"}}, 2, "cannot share the device 'cuda:1'"),
    ],
)
def test_what_cannot_be_shared_is_refused(settings, gpus, message, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    with pytest.raises(InputError, match=message):
        fit_policy(config(processes=2, **settings), CHOICES)


def test_no_process_is_started_for_a_model_that_this_one_may_not_load(monkeypatch):
    monkeypatch.setattr(pretrained, "_permitted", set())
    monkeypatch.setattr(networks, "run_processes", lambda *_: pytest.fail("they were started"))
    with pytest.raises(InputError, match="does not load the model"):
        fit_policy(config(processes=2), CHOICES)
