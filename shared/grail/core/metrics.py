"""Scoring a policy on logged choices."""

import numpy as np

from grail.core.progress import track
from grail.core.protocols import Policy
from grail.core.records import Choices, batches

SMALLEST = 1e-12  # keeps the log-loss of a policy that rules out the real choice finite
OPTIONS_AT_ONCE = 8192


def predict(policy: Policy, choices: Choices) -> np.ndarray:
    """[N, M + 1] in batches of bounded size. The policy is not shown what was chosen."""
    parts = track(batches(len(choices), batch_size(policy, choices)), "Scoring slates")
    return np.concatenate(
        [policy.probabilities(choices.states[rows], choices.slates[rows]) for rows in parts]
    )


def batch_size(policy: Policy, choices: Choices) -> int:
    """A slow policy names a small size of its own, so that progress is seen."""
    return getattr(policy, "batch_size", None) or max(OPTIONS_AT_ONCE // choices.slates.item.shape[1], 1)


def log_losses(probabilities: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return -np.log(probabilities[np.arange(len(chosen)), chosen].clip(min=SMALLEST))
