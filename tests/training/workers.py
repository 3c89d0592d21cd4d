"""What tests have training processes do. Heavy imports wait until they are needed."""

import json
import os
import signal
import sys
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest import mock

from grail.core.errors import InputError
from grail.training.processes import run_processes

DOOMED = "doomed"


@contextmanager
def counting():
    """The slates that this process scores and learns from, and the checkpoints that it writes."""
    from grail.core.store import Store
    from grail.policies.language import LanguagePolicy
    from grail.training.networks import CHECKPOINT

    counts = {"scored": 0, "trained": 0, "checkpoints": 0}

    def logits(policy, states, slates, real=LanguagePolicy.logits):
        scores = real(policy, states, slates)
        if scores.requires_grad:
            scores.register_hook(lambda gradient: counts.update(trained=counts["trained"] + len(gradient)))
        else:
            counts["scored"] += len(scores)
        return scores

    def write(store, name, arrays, real=Store.write_arrays):
        counts["checkpoints"] += name == CHECKPOINT
        real(store, name, arrays)

    with mock.patch.object(LanguagePolicy, "logits", logits), mock.patch.object(Store, "write_arrays", write):
        yield counts


def before_step(number, act):
    from grail.training.gail import Trainer

    def step(trainer, reached, real=Trainer.step):
        if reached == number:
            act()
        return real(trainer, reached)

    return mock.patch.object(Trainer, "step", step)


def fit_each(folder, rank, count):
    from grail.training.networks import _fit_share

    for name in json.loads((folder / "runs.json").read_text()):
        dies = rank == 1 and name == DOOMED
        fate = before_step(3, lambda: os.kill(os.getpid(), signal.SIGKILL)) if dies else nullcontext()
        with counting() as counts, fate:
            _fit_share(folder / name, rank, count)
        (folder / name / f"counts-{rank}.json").write_text(json.dumps(counts))


def linger(folder, rank, count):
    (folder / f"began-{rank}").touch()
    time.sleep(120)


def refuse(folder, rank, count):
    if rank:
        raise InputError("No such model.")
    linger(folder, rank, count)


def crash(folder, rank, count):
    if rank:
        raise ZeroDivisionError
    linger(folder, rank, count)


def supervise():
    run_processes(linger, Path(sys.argv[1]), 2)
