"""Training a network: the loop around gail.py's step, with validation, early stopping and checkpoints."""

import json
import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from grail.core import weights
from grail.core.errors import GrailError, InputError
from grail.core.metrics import batch_size, inner_folds, log_losses, predict, score_in_pieces
from grail.core.pretrained import check_permitted
from grail.core.progress import track
from grail.core.protocols import Policy, TrainableDiscriminator, TrainablePolicy
from grail.core.randomness import derive_seed, generator
from grail.core.records import Choices, NamedArrays, branch, nest
from grail.core.settings import merged
from grail.core.store import Store
from grail.discriminator.networks import CompactDiscriminator, TextDiscriminator
from grail.features.encoder import Encoder, Encoding
from grail.policies.compact import CompactPolicy
from grail.policies.registry import Fitted, TrainingRecord
from grail.training import processes
from grail.training.gail import Trainer
from grail.training.optimiser import DIVERGED
from grail.training.pipeline import Pipeline
from grail.training.processes import ALONE, ProcessGroup, run_processes
from grail.training.rollouts import RolloutTrainer, ValueBaseline
from grail.training.settings import SharedRecipe, Training, TrainingContext

CHECKPOINT = "checkpoint.safetensors"
ENOUGH_HELD_OUT = 600  # slates, past which another validation split adds little
PATIENCE = 6  # checks in a row that are clearly worse than the best
CLEARLY_WORSE = 0.005
SURE, OVERCONFIDENT = 0.9, 0.1  # a policy has collapsed if it is this sure, and this much surer than right

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ValidationSplit:
    """A trainer, and people whom it never learns from."""

    trainer: Trainer
    held_out: Choices


@dataclass
class Progress:
    """How far training has come. The fields are those of `TrainingRecord`."""

    step: int = 0
    chosen_step: int = 0
    checks: list[dict[str, float]] = field(default_factory=list)

    @property
    def losses(self) -> list[float]:
        return [check["held_out_log_loss"] for check in self.checks if "held_out_log_loss" in check]

    @property
    def past_its_best(self) -> bool:
        after_best = self.losses[int(np.argmin(self.losses)) :] if self.losses else []
        # While the start is still the best, learning may only be slow to begin.
        waited = PATIENCE < len(after_best) < len(self.losses)
        return waited and min(after_best[-PATIENCE:]) > after_best[0] + CLEARLY_WORSE


def fit_network(choices: Choices, context: TrainingContext) -> Fitted:
    """Trains the compact network or language model that the recipe describes."""
    recipe, settings = context.recipe, context.recipe.training_settings()
    if settings.processes > 1 and (context.environment or context.open_transport):
        raise InputError(
            "Training on rollouts or on a cluster's workers runs in one process. Set processes = 1."
        )
    processes.check_gpus(settings.processes, recipe.language.device)
    if earlier := context.start_training:
        context = replace(context, recipe=recipe.model_copy(update={"training": _as_far_as(earlier)}))
    fit = _fit_in_processes if settings.processes > 1 and settings.steps else _fit_here
    return fit(choices, context, context.encoder(choices))


def train(
    main: Trainer,
    splits: Sequence[ValidationSplit],
    scratch: Store | None,
    description: str,
    group: ProcessGroup = ALONE,
    pipelines: Mapping[Trainer, Pipeline] = {},
) -> Progress:
    """Steps the trainers together, and leaves `main` as it was when the validation splits did best.

    `main` may itself be a split's trainer. Without splits, it is left as it ends. A trainer's pipeline, if it
    has one, takes its steps. A group's processes see the same losses, and so stop together.
    """
    settings = main.settings
    trainers = list(dict.fromkeys([main, *(split.trainer for split in splits)]))
    # Where no measure or worker depends on `main`, it waits, and takes only the steps that prove useful.
    waits = 0 < len(splits) < len(trainers) and not (settings.reward_weight or pipelines)
    leaders = [pipelines.get(trainer) or trainer for trainer in (trainers[1:] if waits else trainers)]
    progress, best = _resume(trainers, scratch)
    if not progress.step and splits:
        progress.checks.append({"step": 0, "held_out_log_loss": _held_out_loss(splits, group)})
    check_steps = set(np.linspace(0, settings.steps, settings.checks + 1).round())
    saved_at = time.monotonic()
    for number in track(range(progress.step, settings.steps), description):
        if progress.past_its_best:
            break
        measures, *_ = [leader.step(number) for leader in leaders]
        progress.step = number + 1
        if progress.step in check_steps:
            if splits:
                measures["held_out_log_loss"] = _held_out_loss(splits, group)
            progress.checks.append({"step": progress.step, "penalty": settings.penalty(number), **measures})
            if not splits or progress.losses[-1] == min(progress.losses):
                if waits:
                    for missed in range(progress.chosen_step, progress.step):
                        main.step(missed)
                progress.chosen_step, best = progress.step, main.averaged_weights()
        if scratch and group.leads and time.monotonic() - saved_at >= settings.checkpoint_seconds:
            _save(trainers, progress, best, scratch)
            for pipeline in pipelines.values():
                pipeline.transport.settle(progress.step)
            saved_at = time.monotonic()
    weights.set_weights(main.policy.network, best)
    return progress


def untrained_discriminator(
    settings: Training, encoder: Encoder | None, example: Choices, seed: int, device: str = "auto"
) -> TrainableDiscriminator | None:
    """None where the settings have no use for one. The text discriminator needs no `encoder`."""
    seed = derive_seed(seed, "discriminator")
    if not settings.uses_discriminator:
        return None
    if settings.discriminator == "compact":
        assert encoder
        return CompactDiscriminator.untrained(encoder, example, seed)
    ordered = example.slates.has_positions
    return TextDiscriminator(settings.discriminator_model, example.can_decline, seed, device, ordered=ordered)


def _as_far_as(earlier: TrainingRecord) -> Training:
    """Settings that repeat a training up to the step that it kept, with nobody held out."""
    settings, steps = Training(**earlier["settings"]), earlier["chosen_step"]
    shortened = {"steps": steps, "last_penalty": settings.penalty(max(steps - 1, 0)), "trials": 0}
    return Training.model_validate(earlier["settings"] | shortened)


def _untrained_policy(context: TrainingContext, encoder: Encoder, choices: Choices) -> TrainablePolicy:
    recipe, seed = context.recipe, derive_seed(context.seed, "policy")
    if not recipe.model:
        return CompactPolicy.untrained(encoder, choices, seed)
    from grail.policies.language import LanguagePolicy  # slow to import

    return LanguagePolicy(recipe.model, recipe.language, choices.can_decline, seed)


def _fit_here(
    choices: Choices, context: TrainingContext, encoder: Encoder, group: ProcessGroup = ALONE
) -> Fitted:
    recipe, seed, environment = context.recipe, context.seed, context.environment
    settings, device = recipe.training_settings(), recipe.language.device

    def trainer(choices: Choices) -> Trainer:
        policy = _untrained_policy(context, encoder, choices)
        discriminator = (
            untrained_discriminator(settings, encoder, choices, seed, device) if group.leads else None
        )
        if environment is None:
            return Trainer(policy, discriminator, choices, settings, seed, group)
        value = ValueBaseline(encoder, choices, derive_seed(seed, "value"))
        return RolloutTrainer(
            policy, discriminator, choices, settings, seed, environment=environment, value=value
        )

    splits = [
        ValidationSplit(trainer(inside), outside) for inside, outside in _splits(choices, settings, seed)
    ]
    main = trainer(choices) if settings.refit or not splits else splits[0].trainer
    pipelines = {
        each: Pipeline(each, context.open_transport(each.policy, encoder.encoding, settings))
        for each in dict.fromkeys([main, *(split.trainer for split in splits)])
        if context.open_transport
    }
    progress = train(main, splits, context.scratch, f"Training {recipe.policy}", group, pipelines)
    if pipelines:
        pipelines[main].finish(progress.step)
    warnings = _collapse(recipe.policy, main.policy, main.batch(0).choices) if progress.chosen_step else []
    if splits and not progress.chosen_step:
        warnings = [f"Training never helped {recipe.policy} on held-out people, so it is left untrained."]
    record = TrainingRecord(
        settings=settings.model_dump(),
        step=progress.step,
        chosen_step=progress.chosen_step,
        checks=progress.checks,
    )
    discriminator = main.discriminator_trainer.discriminator if main.discriminator_trainer else None
    return Fitted(main.policy, record, warnings, discriminator)


def _fit_in_processes(choices: Choices, context: TrainingContext, encoder: Encoder) -> Fitted:
    """This process only waits, so that it can end the others when one fails, and then takes their weights."""
    recipe, seed, settings = context.recipe, context.seed, context.recipe.training_settings()
    check_permitted(str(recipe.model))  # the new processes will not know what this one may load
    if settings.uses_discriminator and settings.discriminator == "text":
        check_permitted(settings.discriminator_model)
    given = recipe.model_dump(include=set(SharedRecipe.model_fields), exclude_unset=True)
    torch.cuda.empty_cache()  # of an earlier fold
    with processes.handed_over(
        [given, encoder.encoding.model_dump(), seed], choices, context.scratch
    ) as folder:
        run_processes(_fit_share, folder, settings.processes)
        state, told = Store(folder).read_arrays("fitted.safetensors"), Store(folder).read_json("fitted.json")
    policy = _untrained_policy(context, encoder, choices)
    weights.set_weights(policy.network, branch(state, "policy"))
    if discriminator := untrained_discriminator(settings, encoder, choices, seed, recipe.language.device):
        weights.set_weights(discriminator.network, branch(state, "discriminator"))
    return Fitted(policy, told["training"], told["warnings"], discriminator)


def _fit_share(folder: Path, rank: int, count: int) -> None:
    """What each process of a group runs."""
    (given, encoding, seed), choices, scratch = processes.take_over(folder)
    on_cpu = given.get("language", {}).get("device") == "cpu"
    recipe = SharedRecipe(**merged(given, {"language": {"device": "cpu" if on_cpu else f"cuda:{rank}"}}))
    context = TrainingContext(seed=seed, scratch=scratch, recipe=recipe)
    with processes.joined(folder, rank, count, on_cpu=on_cpu) as group:
        fitted = _fit_here(choices, context, Encoder(Encoding(**encoding)), group)
    if group.leads:
        learners: dict[str, Any] = {"policy": fitted.policy, "discriminator": fitted.discriminator}
        state = {name: weights.get_weights(one.network) for name, one in learners.items() if one}
        Store(folder).write_arrays("fitted.safetensors", nest(**state))
        Store(folder).write_json("fitted.json", {"training": fitted.training, "warnings": fitted.warnings})


def _splits(choices: Choices, settings: Training, seed: int) -> list[tuple[Choices, Choices]]:
    """The slates that each validation split learns from, and those that it holds out."""
    if not settings.trials or not settings.steps:
        return []
    fold = inner_folds(choices, seed)
    if not fold.any():
        raise InputError(
            "Training holds some people out, and there is only one. Set trials = 0 to do without."
        )
    splits: list[tuple[Choices, Choices]] = []
    for held in range(min(settings.trials, fold.max() + 1)):
        if sum(len(outside) for _, outside in splits) < ENOUGH_HELD_OUT:
            rows = generator(seed, "held out").permutation(np.flatnonzero(fold == held))
            splits.append((choices[fold != held], choices[rows[: settings.held_out_slates]]))
    return splits


def _held_out_loss(splits: Sequence[ValidationSplit], group: ProcessGroup) -> float:
    losses = []
    for split in splits:
        with _averaged(split.trainer):
            policy = split.trainer.policy
            score = partial(score_in_pieces, policy, size=batch_size(policy, split.held_out))
            chances = group.map(score, split.held_out)
        losses.append(log_losses(chances, split.held_out.chosen))
    loss = float(np.concatenate(losses).mean())
    if not np.isfinite(loss):
        raise GrailError(DIVERGED)
    return loss


@contextmanager
def _averaged(trainer: Trainer) -> Iterator[None]:
    """Swaps the averaged weights in. Without averaging nothing moves, which saves a large model seconds."""
    if not trainer.settings.averaging:
        yield
        return
    network = trainer.policy.network
    current = weights.get_weights(network)
    weights.set_weights(network, trainer.averaged_weights())
    yield
    weights.set_weights(network, current)


def _save(trainers: Sequence[Trainer], progress: Progress, best: NamedArrays, scratch: Store) -> None:
    """Writes the checkpoint as one file, so that a kill cannot leave its parts out of step."""
    states = {f"trainer{index}": trainer.state() for index, trainer in enumerate(trainers)}
    text = np.frombuffer(json.dumps(vars(progress)).encode(), dtype=np.uint8)
    scratch.write_arrays(CHECKPOINT, {"course": text, **nest(best=best, **states)})


def _resume(trainers: Sequence[Trainer], scratch: Store | None) -> tuple[Progress, NamedArrays]:
    """The progress and the best weights so far, from the checkpoint if there is one."""
    if not scratch or not scratch.exists(CHECKPOINT):
        return Progress(), trainers[0].averaged_weights()
    state = scratch.read_arrays(CHECKPOINT)
    for index, trainer in enumerate(trainers):
        trainer.restore(branch(state, f"trainer{index}"))
    progress = Progress(**json.loads(state["course"].tobytes()))
    log.info("Resuming training from step %d", progress.step)
    return progress, branch(state, "best")


def _collapse(name: str, policy: Policy, choices: Choices) -> list[str]:
    """A warning if it gives one answer where people give many. Being sure is fine where it is also right."""
    probabilities = predict(policy, choices)
    confidence = probabilities.max(axis=1).mean()
    accuracy = choices.one_hot[np.arange(len(choices)), probabilities.argmax(axis=1)].mean()
    if confidence < SURE or confidence - accuracy < OVERCONFIDENT:
        return []
    return [
        f"{name} has collapsed: it puts {confidence:.0%} on one option, which people choose {accuracy:.0%} "
        "of the time. Its simulations will have too little variety. Turn regularisation on, or raise kl or "
        "entropy."
    ]
