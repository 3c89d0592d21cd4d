"""Training in which the policy also acts in a retrieval environment."""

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
from grail.training.gail import Batch, Experience, Rewards, Rollouts, Trainer, centred
from grail.training.optimiser import Optimiser
from grail.training.settings import Training

# MERGED: A value baseline, and generalised advantage estimation over rollouts.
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


Reward = Callable[[Choices], np.ndarray]  # [B, M + 1] for each choice that could be made
VALUE_LEARNING_RATE = 0.01


class RolloutTrainer(Trainer):
    """Each update sums the loss on a logged batch and on fresh rollouts.

    The discriminator learns on logged slates alone. If rollouts were its negatives, it would learn to tell
    the environment's recommender from the log's, and the policy would bend to hide the difference.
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
        value: FutureValue,
        reward: Reward | None = None,
    ) -> None:
        """`reward` stands in for the discriminator's on rollouts."""
        super().__init__(policy, discriminator, choices, settings, seed)
        self.environment, self._value, self._reward = environment, value, reward
        self._value_descent = Optimiser(value, VALUE_LEARNING_RATE, settings.max_gradient_norm)
        history = choices.states.history
        under_way = (history.same_session & ((history.position > 0) | history.declined)).any(axis=1)
        if not choices.slates.has_positions:  # and so none in the history, to show which steps had a slate
            under_way = history.same_session[:, -1] & (np.diff(choices.states.person, prepend=-1) == 0)
        self._starts = choices.states[np.flatnonzero(~under_way)]
        self._rollouts: list[tuple[Experience, np.ndarray]] = []

    def task(self, number: int) -> Batch:
        count = -(-self.settings.batch_size // 4)
        rows = generator(self.seed, "rollouts", number).integers(len(self._starts), size=count)
        return replace(super().task(number), starts=self._starts[rows], first_replicate=number * count)

    def learn(
        self, task: Batch, collected: Rollouts, verdict: Rewards | None, logits: torch.Tensor | None = None
    ) -> dict[str, float]:
        if self._reward:
            rewards: Sequence[np.ndarray] = [self._reward(step.choices) for step in collected.steps]
        else:
            assert verdict, "Recipe allows rollouts only with a discriminator"
            rewards = verdict.steps
        self._rollouts, value_loss = self._judge(collected.steps, rewards)
        return super().learn(task, collected, verdict, logits) | {"value_loss": value_loss}

    def state(self) -> NamedArrays:
        return super().state() | nest(value=self._value_descent.state())

    def restore(self, state: NamedArrays) -> None:
        super().restore(state)
        self._value_descent.restore(branch(state, "value"))

    def _judge(
        self, steps: Sequence[Step], rewards: Sequence[np.ndarray]
    ) -> tuple[list[tuple[Experience, np.ndarray]], float]:
        """Each step with its advantages, and the loss of the value baseline, which learns from them."""
        gamma = self.settings.gamma
        values = [self._value(step.choices, number) for number, step in enumerate(steps)]
        futures = [value.detach().numpy() for value in values]
        surprises = future_advantages(steps, rewards, futures, gamma, self.settings.gae_lambda)
        judged = []
        for step, reward, surprise in zip(steps, rewards, surprises, strict=True):
            chances, drawn = step.probabilities, step.choices.one_hot
            # Only the drawn choice's future is seen. Dividing by its chance makes the exact sum sample it.
            future = drawn * (gamma * surprise / chances[drawn])[:, None]
            judged.append((Experience(step.choices, chances, chances), centred(reward, chances) + future))
        value = torch.cat(values)
        target = value.detach() + value.new_tensor(np.concatenate(surprises))
        return judged, self._value_descent.step([(value - target).square().mean()])

    def _losses(
        self, experience: Experience, advantages: np.ndarray, logits: torch.Tensor | None
    ) -> Iterator[torch.Tensor]:
        total = sum(len(gains) for _, gains in self._rollouts)
        # A drawn choice is not a person's, so there is nothing for cross-entropy to imitate.
        settings = self.settings.model_copy(update={"cross_entropy": 0})
        return itertools.chain(
            super()._losses(experience, advantages, logits),
            *(self._piece_losses(step, gains, None, settings, total) for step, gains in self._rollouts),
        )
