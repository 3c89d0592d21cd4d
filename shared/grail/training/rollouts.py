"""Training in which the policy also acts: sessions are simulated, and GAE credits their later rewards."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import nn

from grail.core import weights
from grail.core.protocols import Environment, Step, TrainableDiscriminator, TrainablePolicy
from grail.core.randomness import generator
from grail.core.records import Choices, NamedArrays, branch, nest
from grail.features.encoder import Encoder
from grail.training.gail import (
    Batch,
    Earned,
    Experience,
    PolicyOutputs,
    Rewards,
    Trainer,
    gae,
    rollout_advantages,
)
from grail.training.optimiser import Optimiser
from grail.training.settings import Training

HIDDEN_UNITS = 32
VALUE_LEARNING_RATE = 0.01


class ValueBaseline:
    """Predicts the discounted reward that follows a step, before its choice is known."""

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
        slate = (features.options * shown).sum(axis=1) / shown.sum(axis=1)
        steps = np.full((len(slate), 1), np.log1p(step))
        return torch.from_numpy(np.hstack([features.context, slate, steps], dtype=np.float32))


class RolloutTrainer(Trainer):
    """Each update sums the loss on a logged batch and on freshly simulated sessions.

    The discriminator learns on logged slates alone. If the sessions were its negatives, it would learn to
    tell the environment's recommender from the log's, and the policy would bend to hide the difference.
    """

    def __init__(
        self,
        policy: TrainablePolicy,
        discriminator: TrainableDiscriminator | None,
        choices: Choices,
        settings: Training,
        seed: int,
        *,
        environment: Environment,
        value: ValueBaseline,
        reward: Callable[[Choices], np.ndarray] | None = None,
    ) -> None:
        """`reward` gives [S, K], and replaces the discriminator's in simulated sessions."""
        super().__init__(policy, discriminator, choices, settings, seed)
        self.environment, self._value, self._reward = environment, value, reward
        self._value_optimiser = Optimiser(value, VALUE_LEARNING_RATE, settings.max_gradient_norm)
        history = choices.states.history
        under_way = (history.same_session & ((history.position > 0) | history.declined)).any(axis=1)
        if not choices.slates.has_positions:  # and so none in the history, to show which steps had a slate
            under_way = history.same_session[:, -1] & (np.diff(choices.states.person, prepend=-1) == 0)
        self._starts = choices.states[np.flatnonzero(~under_way)]
        self._simulated: list[Experience] = []

    def batch(self, number: int) -> Batch:
        count = -(-self.settings.batch_size // 4)
        rows = generator(self.seed, "rollouts", number).integers(len(self._starts), size=count)
        return replace(super().batch(number), starts=self._starts[rows], first_replicate=number * count)

    def learn(
        self,
        batch: Batch,
        outputs: PolicyOutputs,
        rewards: Rewards | None,
        logits_BK: torch.Tensor | None = None,
    ) -> dict[str, float]:
        if self._reward:
            earned: Sequence[np.ndarray] = [self._reward(step.choices) for step in outputs.steps]
        else:
            assert rewards, "Recipe allows rollouts only with a discriminator"
            earned = rewards.steps
        self._simulated, value_loss = self._experience(outputs.steps, earned)
        return super().learn(batch, outputs, rewards, logits_BK) | {"value_loss": value_loss}

    def state(self) -> NamedArrays:
        return super().state() | nest(value=self._value_optimiser.state())

    def restore(self, state: NamedArrays) -> None:
        super().restore(state)
        self._value_optimiser.restore(branch(state, "value"))

    def _experience(
        self, steps: Sequence[Step], rewards: Sequence[np.ndarray]
    ) -> tuple[list[Experience], float]:
        """Each step with its advantages, and the loss of the value baseline, which learns from them."""
        gamma = self.settings.gamma
        values = [self._value(step.choices, number) for number, step in enumerate(steps)]
        earned = [
            Earned(step.rows, (step.probabilities * reward_SK).sum(axis=1), reward_SK[step.choices.one_hot])
            for step, reward_SK in zip(steps, rewards, strict=True)
        ]
        later = gae(earned, [value.detach().numpy() for value in values], gamma, self.settings.gae_lambda)
        experience = []
        for step, reward_SK, later_S in zip(steps, rewards, later, strict=True):
            advantages_SK = rollout_advantages(
                reward_SK, step.probabilities, step.choices.one_hot, gamma * later_S
            )
            experience.append(Experience(step.choices, step.probabilities, advantages_SK))
        value = torch.cat(values)
        target = value.detach() + value.new_tensor(np.concatenate(later))
        return experience, self._value_optimiser.step([(value - target).square().mean()])

    def _losses(self, past: Experience, logits_BK: torch.Tensor | None) -> Iterator[torch.Tensor]:
        total = sum(map(len, self._simulated))
        # A drawn choice is not a person's, so there is nothing for cross-entropy to imitate.
        settings = self.settings.model_copy(update={"cross_entropy": 0})
        simulated = (self._micro_losses(step, None, settings, total) for step in self._simulated)
        return itertools.chain(super()._losses(past, logits_BK), *simulated)
