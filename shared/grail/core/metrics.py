"""Scoring a policy on logged choices, and holding people out to do so while it is fitted."""

import numpy as np

from grail.core.progress import track
from grail.core.protocols import Policy
from grail.core.randomness import assign_folds, derive_seed
from grail.core.records import Choices, batches

SMALLEST = 1e-12  # keeps the log-loss of a policy that rules out the real choice finite
OPTIONS_AT_ONCE = 8192
INNER_FOLDS = 5


def predict(policy: Policy, choices: Choices) -> np.ndarray:
    """[N, M + 1] in batches of bounded size. The policy is not shown what was chosen."""
    parts = track(batches(len(choices), batch_size(policy, choices)), "Scoring slates")
    return np.concatenate(
        [policy.probabilities(choices.states[rows], choices.slates[rows]) for rows in parts]
    )


def score_in_pieces(policy: Policy, choices: Choices, size: int) -> np.ndarray:
    """As `predict`, with `size` slates at a time, and showing no progress."""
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
