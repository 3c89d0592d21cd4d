"""Noticing a policy that gives one answer where people give many."""

import numpy as np

from grail.core.metrics import predict
from grail.core.protocols import Policy
from grail.core.records import Choices

SURE = 0.9
OVERCONFIDENT = 0.1


def collapse_warning(name: str, policy: Policy, choices: Choices) -> str | None:
    """Being sure is no collapse where people really are that predictable."""
    probabilities = predict(policy, choices)
    confidence = probabilities.max(axis=1).mean()
    accuracy = choices.one_hot[np.arange(len(choices)), probabilities.argmax(axis=1)].mean()
    if confidence < SURE or confidence - accuracy < OVERCONFIDENT:
        return None
    return (
        f"{name} has collapsed: it puts {confidence:.0%} on one option, which people choose {accuracy:.0%} "
        "of the time. Its simulations will have too little variety. Turn regularisation on, or raise kl or "
        "entropy."
    )
