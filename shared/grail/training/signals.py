"""What passes between the parts of a training step. None of it needs to be made where it is used."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import entr, rel_entr

from grail.core.protocols import Environment, Policy, Step
from grail.core.records import Choices, States, batches


@dataclass(frozen=True, eq=False)
class Task:
    """What one step learns from."""

    step: int
    choices: Choices
    penalty: float
    starts: States | None = None  # of rollouts
    first_replicate: int = 0

    def roll_out(self, policy: Policy, environment: Environment | None) -> list[Step]:
        if self.starts is None or environment is None:
            return []
        replicate = self.first_replicate + np.arange(len(self.starts))
        return list(environment.steps(policy, self.starts, replicate))


@dataclass(frozen=True, eq=False)
class Collected:
    """What the policy made of a task. The arrays are [B, M + 1]."""

    probabilities: np.ndarray
    reference: np.ndarray | None = None  # probabilities before training
    rollouts: Sequence[Step] = ()


@dataclass(frozen=True, eq=False)
class Verdict:
    """What the discriminator made of that."""

    rewards: np.ndarray  # [B, M + 1]
    rollouts: Sequence[np.ndarray]  # zero for a choice that it cannot place, so a long session earns nothing
    loss: float
    accuracy: float  # a half where it cannot tell people from the policy


def score(policy: Policy, choices: Choices, at_once: int) -> np.ndarray:
    parts = (choices[rows] for rows in batches(len(choices), at_once))
    return np.concatenate([policy.probabilities(part.states, part.slates) for part in parts])


def divergence(probabilities: np.ndarray, reference: np.ndarray) -> float:
    return float(rel_entr(probabilities, reference.clip(min=1e-30)).sum(axis=1).mean())


def vital_signs(choices: Choices, collected: Collected, verdict: Verdict | None) -> dict[str, float]:
    """For someone who watches training. Without a discriminator, the reward is the match with people."""
    chances = collected.probabilities
    matches = choices.one_hot[np.arange(len(choices)), chances.argmax(axis=1)]
    signs = {
        "reward": float((chances * (verdict.rewards if verdict else choices.one_hot)).sum(axis=1).mean()),
        "entropy": float(entr(chances).sum(axis=1).mean()),
        "confidence": float(chances.max(axis=1).mean()),
        "agreement": float(matches.mean()),
    }
    if collected.reference is not None:
        signs["kl"] = divergence(chances, collected.reference)
    return signs | ({"discriminator_accuracy": verdict.accuracy} if verdict else {})
