"""Fitting a policy again to resampled people, for the uncertainty of whatever it simulates."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from grail.core.progress import track
from grail.core.protocols import Environment, StoredPolicy
from grail.core.randomness import derive_seed, generator
from grail.core.records import Choices
from grail.training.fitting import fit_policy
from grail.training.recipes import Recipe
from grail.training.settings import Training


def refit(
    recipe: Recipe,
    training: dict[str, Any] | None,
    choices: Choices,
    count: int,
    seed: int,
    environment: Environment | None,
) -> Iterator[tuple[StoredPolicy, Choices, Choices]]:
    """Each refit, the slates that it learned from, and those of the people whom it left out."""
    if training and count:
        recipe = recipe.model_copy(update={"training": _up_to_the_chosen_step(training)})
    people, person = np.unique(choices.states.person, return_inverse=True)
    for index in track(range(count), "Refitting to resampled people"):
        drawn = generator(seed, "refit", index).integers(len(people), size=len(people))
        times = np.bincount(drawn, minlength=len(people))[person]
        inside = choices[np.arange(len(choices)).repeat(times)]
        policy = fit_policy(recipe, inside, derive_seed(seed, "refit", index), None, environment).policy
        yield policy, inside, choices[times == 0]


def _up_to_the_chosen_step(training: dict[str, Any]) -> Training:
    """A resample holds people twice, so it cannot hold any out to choose for itself."""
    settings, steps = Training(**training["settings"]), training["chosen_step"]
    shortened = {"steps": steps, "last_penalty": settings.penalty(max(steps - 1, 0)), "trials": 0}
    return Training(**training["settings"] | shortened)
