"""Asking a language-model policy which way a person's opinion moves."""

from dataclasses import replace
from typing import Any

import numpy as np

from grail.core.progress import track
from grail.core.records import ABSENT, Scale, Slates, States, batches
from grail.text.prompts import situations

QUESTION = (
    "This person answered a survey before and after the activity below. Predict which option describes "
    "their second answer. Reply with its label."
)


def scale_obstacle(scale: Scale) -> str | None:
    if scale.low and scale.high:
        return None
    return (
        "No language model was asked about opinion, because nothing says which way the scale runs. Give low "
        "and high in dataset.toml, under [outcome]."
    )


def direction_options(scale: Scale) -> tuple[str, ...]:
    """In the order of DIRECTIONS. Each names its end of the scale, so "up" cannot be misread."""
    name, low, high = (" ".join(str(text).split()) for text in (scale.name, scale.low, scale.high))
    return (
        f"Their {name} is lower than before: closer to '{low}'",
        f"Their {name} is the same as before",
        f"Their {name} is higher than before: closer to '{high}'",
    )


def directions(policy: Any, states: States) -> np.ndarray:
    """[B, 3] for people at the end of their trajectories."""
    from grail.action.silicon import PromptedPolicy  # slow to import

    if policy.kind == "language":
        policy = PromptedPolicy(policy.model, policy.can_decline, policy.settings.prompt_tokens)
    nothing = np.full((len(states), 1), ABSENT)
    seen = situations(states, Slates(nothing, nothing, np.zeros_like(nothing)), can_decline=False)
    asked = [replace(situation, options=direction_options(states.tables.scale)) for situation in seen]
    parts = track(batches(len(asked), policy.batch_size), "Asking about opinions")
    return np.array([chances for rows in parts for chances in policy.ask(QUESTION, asked[rows])])
