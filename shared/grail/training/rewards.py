"""Turning a batch into rewards, while the discriminator learns from it."""

from collections.abc import Sequence

import numpy as np
import torch

from grail.core.protocols import TrainableDiscriminator
from grail.core.randomness import derive_seed
from grail.core.records import Choices
from grail.discriminator.compact import CompactDiscriminator
from grail.features.encoder import Encoder
from grail.training.descent import Descent
from grail.training.objective import Experience, discriminator_loss
from grail.training.settings import Training
from grail.training.signals import Collected, Task, Verdict

Examples = tuple[Choices, np.ndarray, np.ndarray]  # with the weights of positives and of negatives


class Adversary:
    """A discriminator that learns online."""

    def __init__(self, discriminator: TrainableDiscriminator, settings: Training) -> None:
        self.discriminator = discriminator
        self.descent = Descent(
            discriminator, settings.discriminator_learning_rate, settings.max_gradient_norm
        )
        self._misses_only = settings.discriminator_objective == "appendix-c6"
        self.undecided = 0.5 if self._misses_only else np.log(2)  # the reward where D is a half

    def judge(self, task: Task, collected: Collected) -> Verdict:
        """Learns from the logged slates, and then rewards them and the rollouts."""
        choices, chances = task.choices, collected.probabilities
        loss = self.learn([self.examples(Experience(choices, chances, chances))], task.penalty)
        rewards = self.rewards(choices)
        looks_human = rewards > self.undecided
        right = (choices.one_hot * looks_human + chances * ~looks_human).sum(axis=1) / 2
        rollouts = [self.rewards(step.choices) - self.undecided for step in collected.rollouts]
        return Verdict(rewards, rollouts, loss, float(right.mean()))

    def examples(self, logged: Experience) -> Examples:
        human = logged.choices.one_hot
        return (
            logged.choices,
            human,
            logged.probabilities * ~human if self._misses_only else logged.probabilities,
        )

    def learn(self, examples: Sequence[Examples], penalty: float) -> float:
        losses = (
            discriminator_loss(self._logits(choices), human, simulated).mean()
            for choices, human, simulated in examples
        )
        return self.descent.step(losses, penalty)

    @torch.no_grad()
    def rewards(self, choices: Choices) -> np.ndarray:
        """[B, M + 1] −log(1 − D), or D itself for Appendix C.6."""
        logits = self._logits(choices).double()
        return (logits.sigmoid() if self._misses_only else torch.nn.functional.softplus(logits)).numpy()

    def _logits(self, choices: Choices) -> torch.Tensor:
        return self.discriminator.human_logits(choices.states, choices.slates)


def untrained_discriminator(
    settings: Training, encoder: Encoder, example: Choices, seed: int, device: str = "auto"
) -> TrainableDiscriminator | None:
    seed = derive_seed(seed, "discriminator")
    if not settings.uses_discriminator:
        return None
    if settings.discriminator == "compact":
        return CompactDiscriminator.untrained(encoder, example, seed)
    from grail.discriminator.text import TextDiscriminator  # slow to import

    ordered = example.slates.has_positions
    return TextDiscriminator(settings.discriminator_model, example.can_decline, seed, device, ordered=ordered)


def shuffled(rewards: np.ndarray, allowed: np.ndarray, draws: np.random.Generator) -> np.ndarray:
    """The same rewards, dealt at random among the open choices: a control that should learn nothing."""
    dealt = rewards.copy()
    dealt[allowed] = draws.permutation(rewards[allowed])
    return dealt
