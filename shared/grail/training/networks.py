"""Fitting a policy that is a network, in this process or in several."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch

from grail.core import weights
from grail.core.errors import InputError
from grail.core.pretrained import check_permitted
from grail.core.protocols import Environment, StoredPolicy, TrainableDiscriminator, TrainablePolicy
from grail.core.randomness import assign_folds, derive_seed, generator
from grail.core.records import Choices, branch, nest
from grail.core.settings import merged
from grail.core.store import Store
from grail.features.encoder import Encoder, Encoding
from grail.policies.compact import CompactPolicy
from grail.training.collapse import collapse_warning
from grail.training.gail import Trainer, untrained_discriminator
from grail.training.loop import Stepper, ValidationSplit, train
from grail.training.pipeline import OpenTransport, Pipeline
from grail.training.processes import (
    ALONE,
    ProcessGroup,
    check_gpus,
    handed_over,
    joined,
    run_processes,
    take_over,
)
from grail.training.recipes import Recipe
from grail.training.rollouts import FutureValue, RolloutTrainer
from grail.training.settings import Training

INNER_FOLDS = 5
ENOUGH_HELD_OUT = 600  # slates, past which another trial adds little


@dataclass(frozen=True)
class Fitted:
    policy: StoredPolicy
    training: dict[str, Any] | None = None  # settings and course, for policies that have them
    warnings: list[str] = field(default_factory=list)
    discriminator: TrainableDiscriminator | None = None  # as it was at the last step


def fit_network(
    recipe: Recipe,
    choices: Choices,
    seed: int,
    scratch: Store | None,
    environment: Environment | None,
    open_transport: OpenTransport | None,
) -> Fitted:
    settings = recipe.training_settings()
    if settings.processes > 1 and (environment or open_transport):
        raise InputError("Training on rollouts or through a relay runs in one process. Set processes = 1.")
    check_gpus(settings.processes, recipe.language.device)
    encoder = Encoder(Encoding.fit(choices.states, choices.slates, recipe.embedding_model))
    if settings.processes > 1 and settings.steps:
        return _fit_in_processes(recipe, encoder, choices, seed, scratch)
    return _fit_here(recipe, encoder, choices, seed, scratch, environment, open_transport)


def _fit_in_processes(
    recipe: Recipe, encoder: Encoder, choices: Choices, seed: int, scratch: Store | None
) -> Fitted:
    """This process only waits, so that it can end the others when one fails, and then takes their weights."""
    settings = recipe.training_settings()
    check_permitted(str(recipe.model))  # the new processes will not know what this one may load
    if settings.uses_discriminator and settings.discriminator == "text":
        check_permitted(settings.discriminator_model)
    given = recipe.model_dump(include=set(Recipe.model_fields), exclude_unset=True)
    task = {"recipe": given, "encoding": encoder.encoding.model_dump(), "seed": seed}
    torch.cuda.empty_cache()  # of an earlier fold
    with handed_over(task, choices, scratch) as folder:
        run_processes(_fit_share, folder, settings.processes)
        state, told = Store(folder).read_arrays("fitted.safetensors"), Store(folder).read_json("fitted.json")
    policy = _untrained(recipe, encoder, choices, derive_seed(seed, "policy"))
    weights.set_weights(policy.network, branch(state, "policy"))
    if discriminator := untrained_discriminator(settings, encoder, choices, seed, recipe.language.device):
        weights.set_weights(discriminator.network, branch(state, "discriminator"))
    return Fitted(policy, told["training"], told["warnings"], discriminator)


def _fit_share(folder: Path, rank: int, count: int) -> None:
    """What each of those processes runs."""
    task, choices, scratch = take_over(folder)
    on_cpu = task["recipe"].get("language", {}).get("device") == "cpu"
    recipe = Recipe(**merged(task["recipe"], {"language": {"device": "cpu" if on_cpu else f"cuda:{rank}"}}))
    encoder = Encoder(Encoding(**task["encoding"]))
    with joined(folder, rank, count, on_cpu=on_cpu) as team:
        fitted = _fit_here(recipe, encoder, choices, task["seed"], scratch, team=team)
    if team.leads:
        learners: dict[str, Any] = {"policy": fitted.policy, "discriminator": fitted.discriminator}
        state = {name: weights.get_weights(one.network) for name, one in learners.items() if one}
        Store(folder).write_arrays("fitted.safetensors", nest(**state))
        Store(folder).write_json("fitted.json", {"training": fitted.training, "warnings": fitted.warnings})


def _fit_here(
    recipe: Recipe,
    encoder: Encoder,
    choices: Choices,
    seed: int,
    scratch: Store | None,
    environment: Environment | None = None,
    open_transport: OpenTransport | None = None,
    team: ProcessGroup = ALONE,
) -> Fitted:
    settings, device = recipe.training_settings(), recipe.language.device

    def trainer(choices: Choices) -> Trainer:
        policy = _untrained(recipe, encoder, choices, derive_seed(seed, "policy"))
        discriminator = (
            untrained_discriminator(settings, encoder, choices, seed, device) if team.leads else None
        )
        if environment is None:
            return Trainer(policy, discriminator, choices, settings, seed, team)
        value = FutureValue(encoder, choices, derive_seed(seed, "value"))
        return RolloutTrainer(
            policy, discriminator, choices, settings, seed, environment=environment, value=value
        )

    def stepper(trainer: Trainer) -> Stepper:
        if open_transport is None:
            return trainer
        return Pipeline(trainer, open_transport(trainer.policy, encoder.encoding, settings))

    splits = _inner_splits(choices, settings, seed)
    inner = [trainer(inside) for inside, _ in splits]
    main = trainer(choices) if settings.refit or not inner else inner[0]
    steppers = {each: stepper(each) for each in dict.fromkeys([main, *inner])}
    trials = [
        ValidationSplit(steppers[each], outside) for each, (_, outside) in zip(inner, splits, strict=True)
    ]
    course = train(steppers[main], trials, scratch, f"Training {recipe.policy}", team)
    if isinstance(relayed := steppers[main], Pipeline):
        relayed.finish(course.step)
    warnings = []
    if trials and not course.chosen_step:
        warnings.append(f"Training never helped {recipe.policy} on held-out people, so it is left untrained.")
    if course.chosen_step and (collapse := collapse_warning(recipe.policy, main.policy, main.batch(0))):
        warnings.append(collapse)
    record = {"settings": settings.model_dump(), **vars(course)}
    return Fitted(main.policy, record, warnings, main.adversary.discriminator if main.adversary else None)


def _inner_splits(choices: Choices, settings: Training, seed: int) -> list[tuple[Choices, Choices]]:
    if not settings.trials or not settings.steps:
        return []
    people, person = np.unique(choices.states.person, return_inverse=True)
    if len(people) < 2:
        raise InputError(
            "Training holds some people out, and there is only one. Set trials = 0 to do without."
        )
    ids = choices.states.tables.people.index[people]
    fold = assign_folds(ids, INNER_FOLDS, derive_seed(seed, "inner"))[person]
    splits: list[tuple[Choices, Choices]] = []
    for held in range(min(settings.trials, len(people))):
        if sum(len(outside) for _, outside in splits) < ENOUGH_HELD_OUT:
            rows = generator(seed, "held out").permutation(np.flatnonzero(fold == held))
            splits.append((choices[fold != held], choices[rows[: settings.held_out_slates]]))
    return splits


def _untrained(recipe: Recipe, encoder: Encoder, choices: Choices, seed: int) -> TrainablePolicy:
    if not recipe.model:
        return CompactPolicy.untrained(encoder, choices, seed)
    from grail.policies.language import LanguagePolicy  # slow to import

    return LanguagePolicy(recipe.model, recipe.language, choices.can_decline, seed)
