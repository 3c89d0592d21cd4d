"""The supervised network, trained on by GAIL on answers that it draws itself.

A question is a slate of its options, so the losses are those of training/gail.py. Each step takes some people
or groups, and draws all their answers in order, with every seat played by the network. The discriminator sees
an answer with all that came before it: real answers after real ones, and drawn after drawn. So it can notice
a history that people seldom reach, and GAE passes that back to the answers which led there.

Axes: N rows, D inputs, K options of a row's question, T options of all questions.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import pydantic
import torch
from scipy import special

from grail.core import weights
from grail.core.answers import Answers
from grail.core.progress import track
from grail.core.randomness import derive_seed, generator
from grail.core.store import Store
from grail.respondents.drawing import draw_answers, waves
from grail.respondents.family import RESPONDENTS
from grail.respondents.inputs import Inputs
from grail.respondents.network import Network, NetworkSettings
from grail.training import gail
from grail.training.optimiser import Optimiser

HIDDEN_UNITS = 32
DISCRIMINATOR_UPDATES, POLICY_UPDATES = 20, 4  # on each step's answers
DISCRIMINATOR_PENALTY = 1e-4
WARM_UP = 3  # steps in which only the discriminator learns
MOST_GRADIENT_NORM = 10
FEW_LEFT = 0.05  # of the people or groups. Later turns are not played, as each costs a pass for few answers.


class AdversarialSettings(NetworkSettings):
    """Those of the supervised network that it starts from, and those of the loop."""

    steps: int = pydantic.Field(24, ge=0)
    batch_size: int = pydantic.Field(6000, ge=1)  # about how many answers a step draws
    policy_learning_rate: float = pydantic.Field(3e-4, gt=0)
    discriminator_learning_rate: float = pydantic.Field(0.005, gt=0)
    clip: float = pydantic.Field(0.2, gt=0)
    kl: float = pydantic.Field(0.1, ge=0)  # to the supervised network
    gamma: float = pydantic.Field(0.8, ge=0, le=1)
    gae_lambda: float = pydantic.Field(0.8, ge=0, le=1)


@RESPONDENTS.register("adversarial")
@dataclass(frozen=True, eq=False)
class Adversarial(Network):
    """It is stored as the network is. The discriminator is not kept."""

    settings_type = AdversarialSettings  # type: ignore[assignment]

    @classmethod
    def fit(
        cls, answers: Answers, settings: AdversarialSettings, seed: int, work: Store | None = None
    ) -> Self:
        return cls.train_on(Network.fit(answers, settings, seed, work), answers, settings, seed)

    @classmethod
    def train_on(cls, start: Network, answers: Answers, settings: AdversarialSettings, seed: int) -> Self:
        """From a network that was fitted to `answers`. The result is the mean of the later half of steps."""
        policy = cls(start.inputs, copy.deepcopy(start.network), start.passes)
        trainer, mean = _Trainer(start, policy, answers, settings, seed), copy.deepcopy(start.network)
        for step in track(range(settings.steps), "Training against a discriminator"):
            trainer.step(step)
            with torch.no_grad():
                for average, weight in zip(mean.parameters(), policy.network.parameters(), strict=True):
                    average.lerp_(weight, 1 / max(step + 1 - settings.steps // 2, 1))
        return cls(start.inputs, mean, start.passes)


@dataclass(frozen=True, eq=False)
class _Play:
    """Some people's answers, real or drawn, each with what it saw when it was given."""

    encoded: torch.Tensor  # [N, D]
    columns: torch.Tensor  # [N, K] the options of each row's question, among the T
    allowed: np.ndarray  # [N, K] false on padding
    given: np.ndarray  # [N, K] true at the answer

    def logits(self, network: torch.nn.Module) -> torch.Tensor:
        """[N, K] from a network that gives [N, T]."""
        return network(self.encoded).gather(1, self.columns)

    @torch.no_grad()
    def chances(self, network: torch.nn.Module) -> np.ndarray:
        return weights.probabilities(self.logits(network), self.allowed)


@dataclass(eq=False)
class _Learner:
    network: torch.nn.Module

    def penalty(self) -> torch.Tensor:
        return torch.stack([weight.square().sum() for weight in self.network.parameters()]).sum()


class _Trainer:
    """Algorithm 2 of the GRAIL paper, with the policy's states taken from self-play."""

    def __init__(
        self, start: Network, policy: Network, answers: Answers, settings: AdversarialSettings, seed: int
    ) -> None:
        self._start, self._policy, self._settings, self._seed = start, policy, settings, seed
        self._batches = _batches(answers.subset(answers.known), settings.batch_size, seed)
        width = start.inputs.encode(answers, np.arange(1)).shape[1]
        with weights.seeded(derive_seed(seed, "discriminator")):
            last = torch.nn.Linear(HIDDEN_UNITS, int(start.inputs.sizes.sum()))
            self._discriminator = torch.nn.Sequential(
                torch.nn.Linear(width, HIDDEN_UNITS), torch.nn.SiLU(), last
            )
        for parameter in last.parameters():
            torch.nn.init.zeros_(parameter)
        self._optimiser = Optimiser(
            _Learner(policy.network), settings.policy_learning_rate, MOST_GRADIENT_NORM
        )
        self._discriminator_optimiser = Optimiser(
            _Learner(self._discriminator), settings.discriminator_learning_rate, MOST_GRADIENT_NORM
        )

    def step(self, number: int) -> None:
        settings, network, batch = self._settings, self._policy.network, next(self._batches)
        real, drawn = (
            _real_play(self._policy.inputs, batch, self._seed, number),
            self._self_play(batch, number),
        )
        policy_NK, nobody_NK = drawn.chances(network), np.zeros(drawn.allowed.shape)
        # The rewards come before the discriminator meets these answers, so it cannot have memorised them.
        with torch.no_grad():
            rewards_NK = gail.gail_reward(drawn.logits(self._discriminator)).double().numpy() - np.log(2)
        later_N = self._later(batch, drawn, rewards_NK, policy_NK, number)
        for _ in range(DISCRIMINATOR_UPDATES):
            positives = gail.discriminator_loss(real.logits(self._discriminator), real.given, nobody_NK)
            negatives = gail.discriminator_loss(drawn.logits(self._discriminator), nobody_NK, policy_NK)
            self._discriminator_optimiser.step([(positives + negatives).mean()], DISCRIMINATOR_PENALTY)
        advantages_NK = gail.rollout_advantages(rewards_NK, policy_NK, drawn.given, settings.gamma * later_N)
        reference_NK = drawn.chances(self._start.network)
        for _ in range(POLICY_UPDATES if number >= WARM_UP else 0):
            logs_NK = weights.log_probabilities(drawn.logits(network), drawn.allowed)
            gain_N = gail.clipped_surrogate(logs_NK, policy_NK, advantages_NK, settings.clip)
            self._optimiser.step([(settings.kl * gail.kl_loss(logs_NK, reference_NK) - gain_N).mean()])

    def _self_play(self, batch: Answers, number: int) -> _Play:
        def chances(encoded: np.ndarray, rows: np.ndarray) -> np.ndarray:
            logits = self._policy.logits(encoded, np.arange(len(rows)), batch.question[rows])
            return np.asarray(special.softmax(logits.astype(float), axis=1))

        return _Recorder(self._policy.inputs, chances).play(batch, self._seed, number)

    def _later(
        self, batch: Answers, drawn: _Play, rewards_NK: np.ndarray, policy_NK: np.ndarray, number: int
    ) -> np.ndarray:
        """[N] the GAE of all that follows each row in its group. Rows that are drawn together are one step.

        The value baseline is a regression on the discriminator's hidden layer, scaled by the answers to come.
        """
        gamma, unit = self._settings.gamma, pd.factorize(batch.unit)[0]
        with torch.no_grad():
            hidden = self._discriminator[:-1](drawn.encoded).double().numpy()
        earned = np.column_stack([(policy_NK * rewards_NK).sum(axis=1), rewards_NK[drawn.given]])
        table = pd.DataFrame(np.column_stack([earned, np.ones(len(unit)), hidden]))
        turns = waves(batch, self._seed, number)
        sums = [table.iloc[rows].groupby(unit[rows]).sum() for rows in turns]
        steps = [gail.Earned(one.index.to_numpy(), one[0].to_numpy(), one[1].to_numpy()) for one in sums]
        counts = [gail.Earned(one.index.to_numpy(), *[one[2].to_numpy()] * 2) for one in sums]
        zeros = [np.zeros(len(one)) for one in sums]
        returns, to_come = (gail.gae(each, zeros, gamma, 1) for each in (steps, counts))
        inputs = [
            one.to_numpy()[:, 2:] * (left / one[2].to_numpy())[:, None]
            for one, left in zip(sums, to_come, strict=True)
        ]
        stacked = np.vstack(inputs)
        slopes = np.linalg.solve(
            stacked.T @ stacked + np.eye(stacked.shape[1]), stacked.T @ np.concatenate(returns)
        )
        later = gail.gae(steps, [one @ slopes for one in inputs], gamma, self._settings.gae_lambda)
        later_N = np.zeros(len(unit))
        for rows, step, own in zip(turns, steps, later, strict=True):
            later_N[rows] = own[np.searchsorted(step.sessions, unit[rows])]
        return later_N


class _Recorder:
    """A respondent that keeps the inputs from which it answered."""

    def __init__(self, inputs: Inputs, chances: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        """`chances` gives [B, K], from some rows' inputs and those rows."""
        self._inputs, self._chances = inputs, chances
        self._seen: list[tuple[np.ndarray, np.ndarray]] = []

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        self._seen.append((rows, encoded := self._inputs.encode(answers, rows)))
        return self._chances(encoded, rows)

    def play(self, design: Answers, seed: int, replicate: int) -> _Play:
        drawn, _ = draw_answers(self, design, seed, replicate)
        rows, encoded = map(np.concatenate, zip(*self._seen, strict=True))
        return _play(self._inputs, drawn, encoded[rows.argsort()])


def _real_play(inputs: Inputs, batch: Answers, seed: int, replicate: int) -> _Play:
    """Where the data has no order, real answers are revealed in the same random one as the drawn."""
    if batch.ordered:
        return _play(inputs, batch, inputs.encode(batch, np.arange(len(batch))))
    certain = np.eye(inputs.sizes.max())
    return _Recorder(inputs, lambda _, rows: certain[batch.option[rows]]).play(batch, seed, replicate)


def _play(inputs: Inputs, answers: Answers, encoded: np.ndarray) -> _Play:
    option = np.arange(inputs.sizes.max())
    allowed = option < inputs.sizes[answers.question, None]
    columns = np.where(allowed, inputs.starts[answers.question, None] + option, 0)
    return _Play(
        torch.from_numpy(encoded), torch.from_numpy(columns), allowed, option == answers.option[:, None]
    )


def _batches(answers: Answers, size: int, seed: int) -> Iterator[Answers]:
    """Whole people or groups, about `size` answers at a time, pass after pass."""
    if answers.ordered:
        turns = waves(answers, seed)
        playing = [len(np.unique(answers.unit[rows])) for rows in turns]
        answers = answers.subset(
            np.concatenate(turns[: sum(left >= FEW_LEFT * playing[0] for left in playing)])
        )
    unit, random = pd.factorize(answers.unit)[0], generator(seed, "adversarial")
    count = int(np.clip(len(answers) // size, 1, unit.max() + 1))
    while True:
        batch = (random.permutation(unit.max() + 1) % count)[unit]
        yield from (answers.subset(batch == one) for one in range(count))
