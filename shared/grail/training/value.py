"""A value baseline, and generalised advantage estimation over rollouts."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import nn

from grail.core import weights
from grail.core.protocols import Step
from grail.core.records import Choices
from grail.features.encoder import Encoder

HIDDEN_UNITS = 32


class FutureValue:
    """The discounted reward to come after a step, before its choice is known. The step's own is exact."""

    def __init__(self, encoder: Encoder, example: Choices, seed: int) -> None:
        self._encoder = encoder
        width = self._inputs(example[:1], 0).shape[1]
        with weights.seeded(seed):
            last = nn.Linear(HIDDEN_UNITS, 1)
            self.network: nn.Module = nn.Sequential(nn.Linear(width, HIDDEN_UNITS), nn.ReLU(), last)
        for parameter in last.parameters():
            nn.init.zeros_(parameter)

    def __call__(self, choices: Choices, step: int) -> torch.Tensor:
        return self.network(self._inputs(choices, step))[:, 0]

    def penalty(self) -> torch.Tensor:
        return torch.zeros(())

    def _inputs(self, choices: Choices, step: int) -> torch.Tensor:
        features = self._encoder(choices.states, choices.slates)
        shown = features.shown[..., None]
        slate = (features.options * shown).sum(dim=1) / shown.sum(dim=1)
        return torch.cat([features.context, slate, torch.full((len(slate), 1), np.log1p(step))], dim=1)


def future_advantages(
    steps: Sequence[Step],
    rewards: Sequence[np.ndarray],
    futures: Sequence[np.ndarray],
    gamma: float,
    decay: float,
) -> list[np.ndarray]:
    """[A] for each step: how much better than `futures` things went after the choice that was drawn."""
    count = len(steps[0].rows)
    later, surprises = np.zeros(count), []  # zero once a session has ended
    for step, reward, future in reversed(list(zip(steps, rewards, futures, strict=True))):
        expected = (step.probabilities * reward).sum(axis=1)
        surprise = later[step.rows] - future
        advantage = reward[step.choices.one_hot] - expected + gamma * surprise
        later = np.zeros(count)
        later[step.rows] = expected + gamma * future + decay * advantage
        surprises.append(surprise)
    return surprises[::-1]
