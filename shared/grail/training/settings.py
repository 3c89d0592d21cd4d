"""The settings of the training loop, and each policy's defaults."""

from typing import Annotated, Any, Literal

import pydantic
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from grail.core.settings import Settings
from grail.features.embeddings import DEFAULT_MODEL

Share = Annotated[float, pydantic.Field(ge=0, le=1)]


class Training(Settings):
    """Policies and backbones change these defaults, below. docs/policies.md explains each."""

    steps: NonNegativeInt = 300
    batch_size: PositiveInt = 512
    micro_batch_size: PositiveInt = 4096
    steps_together: PositiveInt = 1
    updates_per_batch: PositiveInt = 1
    learning_rate: PositiveFloat = 0.015
    max_gradient_norm: PositiveFloat = 10
    averaging: Annotated[float, pydantic.Field(ge=0, lt=1)] = 0.9

    reward_weight: NonNegativeFloat = 1
    accuracy_weight: Share = 0
    cross_entropy: NonNegativeFloat = 0
    clip: PositiveFloat = 0.2
    kl: NonNegativeFloat = 0
    kl_target: NonNegativeFloat = 0.07
    entropy: NonNegativeFloat = 0
    shuffle_rewards: bool = False

    discriminator: Literal["compact", "text"] = "compact"
    discriminator_model: str = DEFAULT_MODEL
    discriminator_learning_rate: PositiveFloat = 0.03
    discriminator_objective: Literal["equation-1", "appendix-c6"] = "equation-1"

    gamma: Share = 0.9  # this and the next act on rollouts alone
    gae_lambda: Share = 0.95

    first_penalty: NonNegativeFloat = 18
    last_penalty: NonNegativeFloat = 0.1
    trials: Annotated[int, pydantic.Field(ge=0, le=5)] = 2
    refit: bool = True
    held_out_slates: PositiveInt = 4000
    checks: PositiveInt = 25
    checkpoint_seconds: NonNegativeFloat = 30
    processes: PositiveInt = 1  # that share a language model's batches, one for each GPU

    @property
    def uses_discriminator(self) -> bool:
        return self.reward_weight > 0 and self.accuracy_weight < 1

    def penalty(self, step: int) -> float:
        """Falls from the first value to the last, so that choosing when to stop also chooses the penalty."""
        done = step / max(self.steps - 1, 1)
        return float(self.first_penalty ** (1 - done) * self.last_penalty**done)


OBJECTIVES: dict[str, dict[str, Any]] = {
    "supervised": {"reward_weight": 0, "cross_entropy": 1, "first_penalty": 60},
    "grpo": {"accuracy_weight": 1, "kl": 0.2, "kl_target": 0.3, "entropy": 0.01},
    "grail": {},
}
# At twice these rates, a discriminator with little to find swings ever wider, and throws the policy off.
BOTH_COMPACT = {"learning_rate": 0.0075, "discriminator_learning_rate": 0.015}
LANGUAGE = {
    "steps_together": 4,
    "trials": 1,
    "refit": False,
    "averaging": 0,
    "max_gradient_norm": 1,
    "learning_rate": 1e-4,
}
LANGUAGE_ON_CPU = {"steps": 24, "batch_size": 8, "held_out_slates": 40, "checks": 3}
LANGUAGE_ON_GPU = {"steps": 340, "batch_size": 64, "held_out_slates": 1000, "checks": 12}
ALL_WEIGHTS = {"learning_rate": 1e-5, "checkpoint_seconds": 600}  # a checkpoint holds the model four times
TEXT_DISCRIMINATOR = {"discriminator_learning_rate": 1e-4, "batch_size": 16, "trials": 1, "refit": False}
UNREGULARISED = {"kl": 0, "entropy": 0, "first_penalty": 0, "last_penalty": 0, "trials": 0}
