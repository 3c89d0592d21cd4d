"""Scoring a policy on logged choices, and holding people out to do so while it is fitted."""

import numpy as np
from numpy.typing import ArrayLike

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.protocols import Policy
from grail.core.randomness import assign_folds, derive_seed
from grail.core.records import Choices, batches

SMALLEST = 1e-12  # keeps the log-loss of a policy that rules out the real choice finite
OPTIONS_AT_ONCE = 8192
INNER_FOLDS = 5
TOLERANCE = 1e-4  # of a sum of chances


def predict(policy: Policy, choices: Choices) -> np.ndarray:
    """[N, M + 1] checked chances, in batches of bounded size. The policy is not shown what was chosen."""
    name, parts = getattr(policy, "kind", "") or type(policy).__name__, []
    for rows in track(batches(len(choices), batch_size(policy, choices)), "Scoring slates"):
        slates = choices.slates[rows]
        # A policy that has learned of declining may expect it in a log where nobody does.
        parts.append(checked(policy.probabilities(choices.states[rows], slates), slates.allowed(True), name))
    return np.concatenate(parts)


def checked(chances: ArrayLike, allowed: np.ndarray, name: str) -> np.ndarray:
    """Refuses a policy's answer unless each row is a distribution, since any score of it would mislead."""
    chances = np.asarray(chances, dtype=float)
    if chances.shape != allowed.shape:
        raise InputError(
            f"The policy {name} gave the shape {chances.shape}, and not {allowed.shape}. It must give a row "
            "for each slate, with a column for each option and a last one for declining."
        )
    if not (chances >= 0).all() or chances[~allowed].any() or abs(chances.sum(axis=1) - 1).max() > TOLERANCE:
        raise InputError(
            f"The policy {name} must give chances that sum to 1 in each row, with 0 for a choice that is not "
            "open. slates.allowed(can_decline) says which are."
        )
    return chances


def score_in_pieces(policy: Policy, choices: Choices, size: int) -> np.ndarray:
    """As `predict`, with `size` slates at a time, unchecked, and showing no progress."""
    parts = (choices[rows] for rows in batches(len(choices), size))
    return np.concatenate([policy.probabilities(part.states, part.slates) for part in parts])


def batch_size(policy: Policy, choices: Choices) -> int:
    """A slow policy names a small size of its own, so that progress is seen."""
    return getattr(policy, "batch_size", None) or max(OPTIONS_AT_ONCE // choices.slates.item.shape[1], 1)


def log_losses(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(chosen)), chosen].clip(min=SMALLEST))


def inner_folds(choices: Choices, seed: int) -> np.ndarray:
    """[N] each slate's fold, by person, for choosing settings within the training data."""
    people, person = np.unique(choices.states.person, return_inverse=True)
    ids = choices.states.tables.people.index[people]
    return assign_folds(ids, INNER_FOLDS, derive_seed(seed, "inner"))[person]
