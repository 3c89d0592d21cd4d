"""The training loop: steps, checks on held-out people, checkpoints, and the choice of when to stop."""

import json
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from grail.core import weights
from grail.core.errors import GrailError
from grail.core.metrics import log_losses, predict
from grail.core.progress import track
from grail.core.records import Choices, NamedArrays, branch, nest
from grail.core.store import Store
from grail.training.gail import Trainer
from grail.training.optimiser import DIVERGED
from grail.training.pipeline import Pipeline
from grail.training.processes import ALONE, ProcessGroup

CHECKPOINT = "checkpoint.safetensors"
PATIENCE = 6  # checks in a row that are clearly worse than the best
CLEARLY_WORSE = 0.005

Stepper = Trainer | Pipeline
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidationSplit:
    """A trainer, and people whom it never learns from."""

    trainer: Stepper
    held_out: Choices


@dataclass
class Progress:
    """How far training has come."""

    step: int = 0
    chosen_step: int = 0
    checks: list[dict[str, Any]] = field(default_factory=list)

    @property
    def losses(self) -> list[float]:
        return [check["held_out_log_loss"] for check in self.checks if "held_out_log_loss" in check]

    @property
    def past_its_best(self) -> bool:
        after_best = self.losses[int(np.argmin(self.losses)) :] if self.losses else []
        # While the start is still the best, learning may only be slow to begin.
        waited = PATIENCE < len(after_best) < len(self.losses)
        return waited and min(after_best[-PATIENCE:]) > after_best[0] + CLEARLY_WORSE


def train(
    main: Stepper,
    trials: Sequence[ValidationSplit],
    scratch: Store | None,
    description: str,
    team: ProcessGroup = ALONE,
) -> Progress:
    """Steps all trainers together, and leaves `main` as it was when the trials did best.

    `main` may itself be a trial's trainer. Without trials, it is left as it ends.
    A team's processes all see the same held-out losses, and so stop together. The leader writes checkpoints.
    """
    settings = main.settings
    trainers = list(dict.fromkeys([main, *(trial.trainer for trial in trials)]))
    course, best = _resume(trainers, scratch)
    if not course.step and trials:
        course.checks.append({"step": 0, "held_out_log_loss": _held_out_loss(trials, team)})
    check_steps = set(np.linspace(0, settings.steps, settings.checks + 1).round())
    saved_at = time.monotonic()
    for number in track(range(course.step, settings.steps), description):
        if course.past_its_best:
            break
        measures = [trainer.step(number) for trainer in trainers][0]  # noqa: RUF015
        course.step = number + 1
        if course.step in check_steps:
            if trials:
                measures["held_out_log_loss"] = _held_out_loss(trials, team)
            course.checks.append({"step": course.step, "penalty": settings.penalty(number), **measures})
            if not trials or course.losses[-1] == min(course.losses):
                course.chosen_step, best = course.step, main.settled_weights()
        if scratch and team.leads and time.monotonic() - saved_at >= settings.checkpoint_seconds:
            _save(trainers, course, best, scratch)
            saved_at = time.monotonic()
    weights.set_weights(main.policy.network, best)
    return course


def _held_out_loss(trials: Sequence[ValidationSplit], team: ProcessGroup) -> float:
    losses = []
    for trial in trials:
        with _settled(trial.trainer):
            chances = team.map(partial(predict, trial.trainer.policy), trial.held_out)
        losses.append(log_losses(chances, trial.held_out.chosen))
    loss = float(np.concatenate(losses).mean())
    if not np.isfinite(loss):
        raise GrailError(DIVERGED)
    return loss


@contextmanager
def _settled(trainer: Stepper) -> Iterator[None]:
    """Without averaging the weights stay where they are, which for a large model saves seconds."""
    if not trainer.settings.averaging:
        yield
        return
    network = trainer.policy.network
    current = weights.get_weights(network)
    weights.set_weights(network, trainer.settled_weights())
    yield
    weights.set_weights(network, current)


def _save(trainers: Sequence[Stepper], course: Progress, best: NamedArrays, scratch: Store) -> None:
    """As one file, so that a kill cannot leave its parts out of step."""
    states = {f"trainer{index}": trainer.state() for index, trainer in enumerate(trainers)}
    text = np.frombuffer(json.dumps(vars(course)).encode(), dtype=np.uint8)
    scratch.write_arrays(CHECKPOINT, {"course": text, **nest(best=best, **states)})
    for trainer in trainers:
        trainer.checkpointed(course.step)


def _resume(trainers: Sequence[Stepper], scratch: Store | None) -> tuple[Progress, NamedArrays]:
    if not scratch or not scratch.exists(CHECKPOINT):
        return Progress(), trainers[0].settled_weights()
    state = scratch.read_arrays(CHECKPOINT)
    for index, trainer in enumerate(trainers):
        trainer.restore(branch(state, f"trainer{index}"))
    course = Progress(**json.loads(state["course"].tobytes()))
    log.info("Resuming training from step %d", course.step)
    return course, branch(state, "best")
