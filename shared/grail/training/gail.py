"""GRAIL's training step: generative adversarial imitation learning (GAIL) of a policy over slates.

A discriminator D learns to tell people's choices from the policy's, and the policy π learns to fool it. This
is Equation 1 of the GRAIL paper, where a is a choice from the slate that is shown in the logged state s:

    min over π, max over D of   E_people[log D(s, a)] + E_π[log(1 − D(s, a))]

`Trainer.step` is lines 1 to 3 of the paper's Algorithm 2: score a batch with π; update D, and turn it into
rewards and GRPO's group advantages; update π on PPO's clipped ratio. A slate has few options, and one pass
scores them all (Algorithm 1), so every expectation over π is an exact sum, and nothing is sampled. A state
holds the person and their earlier choices, and both networks read it.

By default (`grail`), π's loss is the clipped ratio alone. `grpo` swaps D's reward for accuracy and adds the
KL and entropy terms, and `supervised` has only cross-entropy. All add a penalty on the size of the weights.

On logged states the next state does not depend on π's choice, so there GAE adds nothing. `gae` and
`rollout_advantages` serve training on simulated sessions: rollouts.py, and respondents/adversarial.py.

Axes: B slates; K choices, which are the widest slate's options and then declining; S sessions under way.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy.special import rel_entr
from torch.nn.functional import logsigmoid, softplus

from grail.core import weights
from grail.core.metrics import NARROW, score_in_pieces
from grail.core.progress import track
from grail.core.protocols import Environment, Policy, Step, TrainableDiscriminator, TrainablePolicy
from grail.core.randomness import generator
from grail.core.records import Choices, NamedArrays, Rows, States, batches, branch, nest
from grail.lm.devices import explaining_failures
from grail.training.optimiser import Optimiser
from grail.training.processes import ALONE, ProcessGroup
from grail.training.settings import Training

TINY = 1e-30  # keeps a probability's logarithm finite
FLAT = 1e-6  # a variance of rewards that gives no gradient
KEPT_BATCHES = 32  # an epoch of so few is kept, since a policy caches a batch's features while it exists


@dataclass(frozen=True, eq=False)
class Batch:
    """The logged choices that one step learns from."""

    step: int
    choices: Choices
    penalty: float  # the factor on each network's `penalty()`, the size of its weights. It falls by step.
    starts: States | None = None  # where simulated sessions begin, in training that has them
    first_replicate: int = 0  # keys those sessions' draws

    def roll_out(self, policy: Policy, environment: Environment | None) -> list[Step]:
        """Algorithm 1 from each start."""
        if self.starts is None or environment is None:
            return []
        replicate = self.first_replicate + np.arange(len(self.starts))
        return list(environment.steps(policy, self.starts, replicate))


@dataclass(frozen=True, eq=False)
class PolicyOutputs:
    """The policy's probabilities on a batch, and any sessions that it played, before it is updated."""

    probabilities: np.ndarray  # [B, K] π_old on the logged slates
    reference: np.ndarray | None = None  # [B, K] the untrained policy's, for the KL term
    steps: Sequence[Step] = ()  # of the simulated sessions


@dataclass(frozen=True, eq=False)
class Rewards:
    """The discriminator's reward for every choice that the policy could have made."""

    logged: np.ndarray  # [B, K]
    steps: Sequence[np.ndarray]  # [S, K] each. Zero where D is a half, so a long session earns nothing.
    loss: float  # the discriminator's
    accuracy: float  # a half where it cannot tell people from the policy


@dataclass(frozen=True, eq=False)
class Experience:
    """All that the policy's loss needs, beside its current logits."""

    choices: Choices
    probabilities: np.ndarray  # [B, K] π_old
    advantages: np.ndarray  # [B, K]
    reference: np.ndarray | None = None  # [B, K]

    def __len__(self) -> int:
        return len(self.choices)

    def __getitem__(self, rows: Rows) -> Self:
        return type(self)(*(None if part is None else part[rows] for part in vars(self).values()))  # type: ignore[arg-type]


def discriminator_loss(logits_BK: torch.Tensor, human_BK: np.ndarray, policy_BK: np.ndarray) -> torch.Tensor:
    """[B] Equation 1, negated. D is the sigmoid of the logits, and the arrays weigh the two expectations."""
    positives_BK = logits_BK.new_tensor(human_BK) * logsigmoid(logits_BK)
    negatives_BK = logits_BK.new_tensor(policy_BK) * logsigmoid(-logits_BK)
    return -(positives_BK + negatives_BK).sum(dim=1)


def gail_reward(logits_BK: torch.Tensor) -> torch.Tensor:
    """[B, K] r = −log(1 − D), from the discriminator's logits x.

    π appears in Equation 1 only in E_π[log(1 − D)], so to minimise it is to maximise the expectation of r.
    As 1 − D = 1 / (1 + eˣ), r = softplus(x). The best D is p / (p + π), where p is the chance that a person
    makes the choice, and then r = log(1 + p / π). So a choice earns more the more π neglects it, and the
    rewards are level, with nothing left to learn, just when π = p.

    The default discriminator centres its logits within each slate, so x reaches log(p / π) only up to a
    shift. The rewards keep their order, and are still level just when π = p.
    """
    return softplus(logits_BK)


def group_advantages(rewards_BK: np.ndarray, policy_BK: np.ndarray) -> np.ndarray:
    """[B, K] GRPO's advantage: a reward less its group's mean. The group is the whole slate, weighed by π.

    GRPO also divides by the group's spread. That is left out, as it would blow up a discriminator's noise.
    """
    return rewards_BK - (policy_BK * rewards_BK).sum(axis=1, keepdims=True)


class Earned(NamedTuple):
    """The reward of one step of simulated sessions."""

    sessions: np.ndarray  # [S] which are under way, counted from 0
    expected: np.ndarray  # [S] over π
    drawn: np.ndarray  # [S] for the choice that was drawn


def gae(
    steps: Sequence[Earned], values: Sequence[np.ndarray], gamma: float, gae_lambda: float
) -> list[np.ndarray]:
    """[S] for each step: generalised advantage estimation (GAE) of the rewards that follow the drawn choice.

    A step's own reward needs no estimate, so `values` [S] predict only the later ones.
    """
    count = len(steps[0].sessions)
    returns, advantages = np.zeros(count), []  # the next step's λ-return, or zero once a session has ended
    for (sessions, expected_S, drawn_S), value_S in reversed(list(zip(steps, values, strict=True))):
        advantages.append(later_S := returns[sessions] - value_S)
        returns = np.zeros(count)
        returns[sessions] = (
            expected_S + gamma * value_S + gae_lambda * (drawn_S - expected_S + gamma * later_S)
        )
    return advantages[::-1]


def rollout_advantages(
    rewards_SK: np.ndarray, policy_SK: np.ndarray, drawn_SK: np.ndarray, later_S: np.ndarray
) -> np.ndarray:
    """[S, K] the group advantages, with the discounted GAE `later_S` added at the mask of drawn choices.

    Only the drawn choice's future is seen. Dividing it by its chance makes the exact sum over π sample it.
    """
    return group_advantages(rewards_SK, policy_SK) + drawn_SK * (later_S / policy_SK[drawn_SK])[:, None]


def clipped_surrogate(
    logs_BK: torch.Tensor, old_BK: np.ndarray, advantages_BK: np.ndarray, clip: float
) -> torch.Tensor:
    """[B] PPO's objective, E_old[min(ρA, clip(ρ)A)], with the ratio ρ = π / π_old. `logs_BK` is log π."""
    ratio_BK, gain_BK = (logs_BK - _log(old_BK, logs_BK)).exp(), logs_BK.new_tensor(advantages_BK)
    cautious_BK = torch.minimum(ratio_BK * gain_BK, ratio_BK.clamp(1 - clip, 1 + clip) * gain_BK)
    return (logs_BK.new_tensor(old_BK) * cautious_BK).sum(dim=1)


def kl_loss(logs_BK: torch.Tensor, reference_BK: np.ndarray) -> torch.Tensor:
    """[B] KL(π ‖ reference), which holds the policy near where it began."""
    return (logs_BK.exp() * (logs_BK - _log(reference_BK, logs_BK))).sum(dim=1)


def policy_loss(
    logits_BK: torch.Tensor, past: Experience, settings: Training, kl_weight: float
) -> torch.Tensor:
    """[B] the loss of the paper's Section 2: the clipped surrogate, with KL, entropy and cross-entropy."""
    logs_BK = weights.log_probabilities(logits_BK, past.choices.allowed)
    loss_B = logs_BK.new_zeros(len(logs_BK))
    if settings.reward_weight:
        surrogate_B = clipped_surrogate(logs_BK, past.probabilities, past.advantages, settings.clip)
        loss_B = loss_B - settings.reward_weight * surrogate_B
    if past.reference is not None:
        loss_B = loss_B + kl_weight * kl_loss(logs_BK, past.reference)
    if settings.entropy:
        loss_B = loss_B + settings.entropy * (logs_BK.exp() * logs_BK).sum(dim=1)
    if settings.cross_entropy:
        human_BK = logs_BK.new_tensor(past.choices.one_hot)
        loss_B = loss_B - settings.cross_entropy * (logs_BK * human_BK).sum(dim=1)
    return loss_B


def kl_divergence(policy_BK: np.ndarray, reference_BK: np.ndarray) -> float:
    return float(rel_entr(policy_BK, reference_BK.clip(min=TINY)).sum(axis=1).mean())


class DiscriminatorTrainer:
    """Line 2 of Algorithm 2: updates D, and gives its rewards.

    The paper's Appendix C.6 departs from Equation 1, and is an option: the negatives are only the choices
    that missed the person's, and the reward is D itself. It does not recover people's shares.
    """

    def __init__(self, discriminator: TrainableDiscriminator, settings: Training) -> None:
        self.discriminator = discriminator
        self.optimiser = Optimiser(
            discriminator, settings.discriminator_learning_rate, settings.max_gradient_norm
        )
        self._appendix = settings.discriminator_objective == "appendix-c6"
        self._undecided = 0.5 if self._appendix else np.log(2)  # the reward where D is a half

    def step(self, batch: Batch, outputs: PolicyOutputs) -> Rewards:
        """Learns from the logged slates, and then rewards them and the simulated sessions."""
        choices, policy_BK = batch.choices, outputs.probabilities
        loss = self.learn(choices, policy_BK, batch.penalty)
        rewards_BK = self.rewards(choices)
        looks_human_BK = rewards_BK > self._undecided
        right_B = (choices.one_hot * looks_human_BK + policy_BK * ~looks_human_BK).sum(axis=1) / 2
        simulated = [self.rewards(step.choices) - self._undecided for step in outputs.steps]
        return Rewards(rewards_BK, simulated, loss, float(right_B.mean()))

    @explaining_failures()
    def learn(self, choices: Choices, policy_BK: np.ndarray, penalty: float) -> float:
        human_BK, logits_BK = choices.one_hot, self.discriminator.human_logits(choices.states, choices.slates)
        negatives_BK = policy_BK * ~human_BK if self._appendix else policy_BK
        return self.optimiser.step([discriminator_loss(logits_BK, human_BK, negatives_BK).mean()], penalty)

    @torch.no_grad()
    def rewards(self, choices: Choices) -> np.ndarray:
        logits_BK = self.discriminator.human_logits(choices.states, choices.slates).double()
        return (logits_BK.sigmoid() if self._appendix else gail_reward(logits_BK)).numpy()


class Trainer:
    """Algorithm 2 on logged slates. With no discriminator, it learns from accuracy or cross-entropy alone.

    In a process group, each holds the same policy and batches, and the leader alone needs a discriminator.
    """

    environment: Environment | None = None  # where a subclass simulates sessions

    def __init__(
        self,
        policy: TrainablePolicy,
        discriminator: TrainableDiscriminator | None,
        choices: Choices,
        settings: Training,
        seed: int,
        group: ProcessGroup = ALONE,
    ) -> None:
        self.policy, self.choices, self.settings = policy, choices, settings
        self.seed, self._group, self.kl_weight = seed, group, settings.kl
        self.optimiser = Optimiser(policy, settings.learning_rate, settings.max_gradient_norm, group)
        self.discriminator_trainer = DiscriminatorTrainer(discriminator, settings) if discriminator else None
        self._epoch = settings.epoch(choices.states.person, seed, choices.slates.sizes)  # batches' rows
        self.batch_count = len(self._epoch)
        self._kept = list(map(self._part, self._epoch)) if self.batch_count <= KEPT_BATCHES else None
        self.references: NamedArrays = {}  # the untrained policy's probabilities, by batch
        self._averaged = weights.trainable(policy.network) if settings.averaging else {}
        self._average = weights.get_weights(policy.network) if settings.averaging else {}

    def step(self, number: int) -> dict[str, float]:
        """One training step, and its measures. It depends on `number` and `state()` alone."""
        batch = self.batch(number)
        outputs, logits_BK = self.collect(batch)
        rewards = self.discriminator_trainer.step(batch, outputs) if self.discriminator_trainer else None
        return self.learn(batch, outputs, self._group.gather(rewards)[0], logits_BK)  # the leader's rewards

    def batch(self, number: int) -> Batch:
        """Line 1, people's half: logged states, slates and choices."""
        index = number % self.batch_count
        choices = self._kept[index] if self._kept else self._part(self._epoch[index])
        return Batch(number, choices, self.settings.penalty(number) / len(self.choices))

    def collect(self, batch: Batch) -> tuple[PolicyOutputs, torch.Tensor | None]:
        """Line 1, the policy's half. Logits that fit in memory are kept, which spares the update a pass."""
        if self.settings.kl and not self.references:
            for index in track(range(self.batch_count), "Scoring the reference policy"):
                self.references[str(index)] = self._group.map(self._score, self.batch(index).choices)
        own, logits_BK = self._group.share(batch.choices), None
        if 0 < len(own) <= self.settings.micro_batch_size:
            logits_BK = self.policy.logits(own.states, own.slates)
        policy_BK = self._group.map(
            self._score if logits_BK is None else lambda own: weights.probabilities(logits_BK, own.allowed),
            batch.choices,
        )
        reference_BK = self.references.get(str(batch.step % self.batch_count))
        return PolicyOutputs(
            policy_BK, reference_BK, batch.roll_out(self.policy, self.environment)
        ), logits_BK

    def learn(
        self,
        batch: Batch,
        outputs: PolicyOutputs,
        rewards: Rewards | None,
        logits_BK: torch.Tensor | None = None,
    ) -> dict[str, float]:
        """The advantages of line 2, and the update of line 3."""
        settings, choices, policy_BK = self.settings, batch.choices, outputs.probabilities
        rewards_BK, measures = settings.accuracy_weight * choices.one_hot, {}
        if rewards:
            rewards_BK = rewards_BK + (1 - settings.accuracy_weight) * rewards.logged
            measures["discriminator_loss"] = rewards.loss
        if settings.shuffle_rewards:  # a control, which should learn nothing
            draws = generator(self.seed, "shuffle", batch.step)
            rewards_BK[choices.allowed] = draws.permutation(rewards_BK[choices.allowed])
        advantages_BK = group_advantages(rewards_BK, policy_BK)
        if settings.reward_weight:
            measures["no_gradient_share"] = float(np.mean((policy_BK * advantages_BK**2).sum(axis=1) < FLAT))
        past = Experience(choices, policy_BK, advantages_BK, outputs.reference if settings.kl else None)
        for _ in range(settings.updates_per_batch):  # in the first, ρ is 1 unless π_old is stale
            self.optimiser.step(self._losses(past, logits_BK), batch.penalty)
            logits_BK = None
        if past.reference is not None and settings.kl_target:  # PPO's adaptive KL weight
            excess = kl_divergence(policy_BK, past.reference) / settings.kl_target - 1
            self.kl_weight *= 1 + 0.1 * float(np.clip(excess, -0.2, 0.2))
        for name, parameter in self._averaged.items():
            weight = parameter.numpy(force=True)
            self._average[name] = weight + settings.averaging * (self._average[name] - weight)
        return measures

    def averaged_weights(self) -> NamedArrays:
        """The policy's running average, if it has one. That evens out the two networks' back and forth."""
        self.optimiser.check()
        return dict(self._average) or weights.get_weights(self.policy.network)

    def state(self) -> NamedArrays:
        """For a checkpoint, which stores the discriminator under `adversary`."""
        return nest(
            policy=self.optimiser.state(),
            adversary=self.discriminator_trainer.optimiser.state() if self.discriminator_trainer else {},
            average=self._average,
            references=self.references,
            kl={"weight": np.array([self.kl_weight], dtype=float)},
        )

    def restore(self, state: NamedArrays) -> None:
        self.optimiser.restore(branch(state, "policy"))
        if self.discriminator_trainer:
            self.discriminator_trainer.optimiser.restore(branch(state, "adversary"))
        self._average, self.references = branch(state, "average"), branch(state, "references")
        self.kl_weight = float(state["kl/weight"][0])

    def _part(self, rows: np.ndarray) -> Choices:
        part = self.choices[rows]
        return part.trimmed() if part.slates.item.shape[1] > NARROW else part

    def _score(self, choices: Choices) -> np.ndarray:
        return score_in_pieces(self.policy, choices, self.settings.micro_batch_size)

    def _losses(self, past: Experience, logits_BK: torch.Tensor | None) -> Iterator[torch.Tensor]:
        return self._micro_losses(self._group.share(past), logits_BK, self.settings, len(past))

    def _micro_losses(
        self, past: Experience, logits_BK: torch.Tensor | None, settings: Training, total: int
    ) -> Iterator[torch.Tensor]:
        """A loss for each micro-batch. Over all processes, they sum to a mean over `total` slates."""
        pieces = batches(len(past), settings.micro_batch_size)
        for rows in pieces:
            part = past if len(pieces) == 1 else past[rows]
            asked = part.choices.states, part.choices.slates
            scores_BK = self.policy.logits(*asked) if logits_BK is None else logits_BK
            yield policy_loss(scores_BK, part, settings, self.kl_weight).sum() / total


def _log(probabilities: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    return like.new_tensor(np.log(probabilities.clip(min=TINY)))
