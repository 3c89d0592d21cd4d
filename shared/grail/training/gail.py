"""One step of Algorithm 2 on logged slates: collect, reward, update."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from scipy.special import entr, rel_entr
from torch.nn.functional import logsigmoid

from grail.core import weights
from grail.core.progress import track
from grail.core.protocols import Environment, Policy, Step, TrainableDiscriminator, TrainablePolicy
from grail.core.randomness import derive_seed, generator
from grail.core.records import Choices, NamedArrays, Rows, States, batches, branch, nest
from grail.core.weights import log_probabilities
from grail.discriminator.networks import CompactDiscriminator
from grail.features.encoder import Encoder
from grail.training.optimiser import Optimiser
from grail.training.processes import ALONE, ProcessGroup
from grail.training.settings import Training


# MERGED: What passes between the parts of a training step. None of it needs to be made where it is used.
@dataclass(frozen=True, eq=False)
class Batch:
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
class Rollouts:
    """What the policy made of a task. The arrays are [B, M + 1]."""

    probabilities: np.ndarray
    reference: np.ndarray | None = None  # probabilities before training
    steps: Sequence[Step] = ()


@dataclass(frozen=True, eq=False)
class Rewards:
    """What the discriminator made of that."""

    logged: np.ndarray  # [B, M + 1]
    steps: Sequence[np.ndarray]  # zero for a choice that it cannot place, so a long session earns nothing
    loss: float
    accuracy: float  # a half where it cannot tell people from the policy


def score(policy: Policy, choices: Choices, at_once: int) -> np.ndarray:
    parts = (choices[rows] for rows in batches(len(choices), at_once))
    return np.concatenate([policy.probabilities(part.states, part.slates) for part in parts])


def divergence(probabilities: np.ndarray, reference: np.ndarray) -> float:
    return float(rel_entr(probabilities, reference.clip(min=1e-30)).sum(axis=1).mean())


def vital_signs(choices: Choices, collected: Rollouts, verdict: Rewards | None) -> dict[str, float]:
    """For someone who watches training. Without a discriminator, the reward is the match with people."""
    chances = collected.probabilities
    matches = choices.one_hot[np.arange(len(choices)), chances.argmax(axis=1)]
    signs = {
        "reward": float((chances * (verdict.logged if verdict else choices.one_hot)).sum(axis=1).mean()),
        "entropy": float(entr(chances).sum(axis=1).mean()),
        "confidence": float(chances.max(axis=1).mean()),
        "agreement": float(matches.mean()),
    }
    if collected.reference is not None:
        signs["kl"] = divergence(chances, collected.reference)
    return signs | ({"discriminator_accuracy": verdict.accuracy} if verdict else {})


# MERGED: The losses of the policy and of the discriminator, as exact sums over each slate.
TINY = 1e-30


@dataclass(frozen=True, eq=False)
class Experience:
    """A batch as it was collected. The arrays are [B, M + 1]."""

    choices: Choices
    probabilities: np.ndarray  # under the policy that collected it
    weights: np.ndarray  # of each choice in the expectation: its probability, or 1 if it was drawn
    reference: np.ndarray | None = None  # probabilities before training

    def __len__(self) -> int:
        return len(self.choices)

    def __getitem__(self, rows: Rows) -> Self:
        return replace(
            self,
            choices=self.choices[rows],
            probabilities=self.probabilities[rows],
            weights=self.weights[rows],
            reference=None if self.reference is None else self.reference[rows],
        )


def policy_loss(
    logits: torch.Tensor, experience: Experience, advantages: np.ndarray, settings: Training, kl_weight: float
) -> torch.Tensor:
    """[B] the clipped surrogate, with the KL, entropy and cross-entropy terms."""
    logs = log_probabilities(logits, experience.choices.allowed)
    loss = logs.new_zeros(len(logs))
    if settings.reward_weight:
        ratio = (logs - _log(experience.probabilities, logs)).exp()
        advantage = logs.new_tensor(advantages)
        clipped = ratio.clamp(1 - settings.clip, 1 + settings.clip)
        gain = logs.new_tensor(experience.weights) * torch.minimum(ratio * advantage, clipped * advantage)
        loss = loss - settings.reward_weight * gain.sum(dim=1)
    if experience.reference is not None:
        loss = loss + kl_weight * (logs.exp() * (logs - _log(experience.reference, logs))).sum(dim=1)
    if settings.entropy:
        loss = loss + settings.entropy * (logs.exp() * logs).sum(dim=1)
    if settings.cross_entropy:
        loss = loss - settings.cross_entropy * (logs * logs.new_tensor(experience.choices.one_hot)).sum(dim=1)
    return loss


def discriminator_loss(human_logits: torch.Tensor, human: np.ndarray, simulated: np.ndarray) -> torch.Tensor:
    """[B] Equation 1, where `human` and `simulated` weigh each choice as a positive and as a negative."""
    positives = human_logits.new_tensor(human) * logsigmoid(human_logits)
    negatives = human_logits.new_tensor(simulated) * logsigmoid(-human_logits)
    return -(positives + negatives).sum(dim=1)


def centred(rewards: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Advantages within each slate. Dividing by their spread would blow up a discriminator's noise."""
    return rewards - (probabilities * rewards).sum(axis=1, keepdims=True)


def _log(probabilities: np.ndarray, like: torch.Tensor) -> torch.Tensor:
    return like.new_tensor(np.log(probabilities.clip(min=TINY)))


# MERGED: Turning a batch into rewards, while the discriminator learns from it.
Examples = tuple[Choices, np.ndarray, np.ndarray]  # with the weights of positives and of negatives


class DiscriminatorTrainer:
    """A discriminator that learns online."""

    def __init__(self, discriminator: TrainableDiscriminator, settings: Training) -> None:
        self.discriminator = discriminator
        self.optimiser = Optimiser(
            discriminator, settings.discriminator_learning_rate, settings.max_gradient_norm
        )
        self._misses_only = settings.discriminator_objective == "appendix-c6"
        self.undecided = 0.5 if self._misses_only else np.log(2)  # the reward where D is a half

    def step(self, task: Batch, collected: Rollouts) -> Rewards:
        """Learns from the logged slates, and then rewards them and the rollouts."""
        choices, chances = task.choices, collected.probabilities
        loss = self.learn([self.examples(Experience(choices, chances, chances))], task.penalty)
        rewards = self.rewards(choices)
        looks_human = rewards > self.undecided
        right = (choices.one_hot * looks_human + chances * ~looks_human).sum(axis=1) / 2
        rollouts = [self.rewards(step.choices) - self.undecided for step in collected.steps]
        return Rewards(rewards, rollouts, loss, float(right.mean()))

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
        return self.optimiser.step(losses, penalty)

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
    from grail.discriminator.networks import TextDiscriminator  # slow to import

    ordered = example.slates.has_positions
    return TextDiscriminator(settings.discriminator_model, example.can_decline, seed, device, ordered=ordered)


def shuffled(rewards: np.ndarray, allowed: np.ndarray, draws: np.random.Generator) -> np.ndarray:
    """The same rewards, dealt at random among the open choices: a control that should learn nothing."""
    dealt = rewards.copy()
    dealt[allowed] = draws.permutation(rewards[allowed])
    return dealt


KEPT_BATCHES = 32  # a policy may keep what it computed for a batch, for as long as the batch exists
FLAT = 1e-6  # a variance of rewards that gives no gradient


class Trainer:
    environment: Environment | None = None

    def __init__(
        self,
        policy: TrainablePolicy,
        discriminator: TrainableDiscriminator | None,
        choices: Choices,
        settings: Training,
        seed: int,
        team: ProcessGroup = ALONE,
    ) -> None:
        """In a team, all hold the same policy and batches, and the leader alone needs a discriminator."""
        self.policy, self.choices, self.settings, self.seed = policy, choices, settings, seed
        self._team = team
        self.optimiser = Optimiser(policy, settings.learning_rate, settings.max_gradient_norm, team)
        self.adversary = DiscriminatorTrainer(discriminator, settings) if discriminator else None
        self.kl_weight = settings.kl
        order = _order(choices.states.person, settings.steps_together, generator(seed, "batches"))
        self._rows = np.array_split(order, -(-len(choices) // settings.batch_size))[: settings.steps]
        self._kept = [choices[rows] for rows in self._rows] if len(self._rows) <= KEPT_BATCHES else None
        self.references: NamedArrays = {}
        self._average = weights.get_weights(policy.network) if settings.averaging else {}

    @property
    def batch_count(self) -> int:
        return len(self._rows)

    def step(self, number: int) -> dict[str, float]:
        """Depends on `number` and the stored state alone, so that a resumed run repeats nothing."""
        task = self.task(number)
        collected, logits = self.collect(task)
        verdict = self._team.gather(self.adversary.step(task, collected) if self.adversary else None)[0]
        return self.learn(task, collected, verdict, logits)

    def task(self, number: int) -> Batch:
        return Batch(number, self.batch(number), self.penalty(number))

    def collect(self, task: Batch) -> tuple[Rollouts, torch.Tensor | None]:
        """A share that fits in memory keeps its graph, which spares the update a forward pass."""
        if self.settings.kl and not self.references:
            for index in track(range(self.batch_count), "Scoring the reference policy"):
                self.references[str(index)] = self._team.map(self._score, self.batch(index))
        own, logits = self._team.share(task.choices), None
        if 0 < len(own) <= self.settings.micro_batch_size:
            logits = self.policy.logits(own.states, own.slates)
        chances = self._team.map(
            self._score if logits is None else lambda share: weights.probabilities(logits, share.allowed),
            task.choices,
        )
        reference = self.references.get(str(task.step % self.batch_count))
        return Rollouts(chances, reference, task.roll_out(self.policy, self.environment)), logits

    def learn(
        self, task: Batch, collected: Rollouts, verdict: Rewards | None, logits: torch.Tensor | None = None
    ) -> dict[str, float]:
        choices, chances, share = task.choices, collected.probabilities, self.settings.accuracy_weight
        rewards, measures = share * choices.one_hot, {}
        if verdict:
            rewards, measures["discriminator_loss"] = rewards + (1 - share) * verdict.logged, verdict.loss
        if self.settings.shuffle_rewards:
            rewards = shuffled(rewards, choices.allowed, generator(self.seed, "shuffle", task.step))
        advantages = centred(rewards, chances)
        if self.settings.reward_weight:
            measures["no_gradient_share"] = float(np.mean((chances * advantages**2).sum(axis=1) < FLAT))
        reference = collected.reference if self.settings.kl else None
        self.update(Experience(choices, chances, chances, reference), advantages, task.step, logits)
        return measures

    def checkpointed(self, step: int) -> None:
        """Nothing is kept for others here, so there is nothing to let go."""

    def update(
        self, experience: Experience, advantages: np.ndarray, number: int, logits: torch.Tensor | None = None
    ) -> None:
        for _ in range(self.settings.updates_per_batch):
            self.optimiser.step(self._losses(experience, advantages, logits), self.penalty(number))
            logits = None
        if experience.reference is not None and self.settings.kl_target:
            kl = divergence(experience.probabilities, experience.reference)
            self.kl_weight *= 1 + 0.1 * float(np.clip(kl / self.settings.kl_target - 1, -0.2, 0.2))
        for name, weight in weights.get_weights(self.policy.network).items() if self._average else ():
            self._average[name] = weight + self.settings.averaging * (self._average[name] - weight)

    def batch(self, number: int) -> Choices:
        index = number % len(self._rows)
        return self._kept[index] if self._kept else self.choices[self._rows[index]]

    def penalty(self, number: int) -> float:
        return self.settings.penalty(number) / len(self.choices)

    def settled_weights(self) -> NamedArrays:
        """The running average, which evens out the two players' back and forth."""
        self.optimiser.check()
        return dict(self._average) or weights.get_weights(self.policy.network)

    def state(self) -> NamedArrays:
        return nest(
            policy=self.optimiser.state(),
            adversary=self.adversary.optimiser.state() if self.adversary else {},
            average=self._average,
            references=self.references,
            kl={"weight": np.array([self.kl_weight], dtype=float)},
        )

    def restore(self, state: NamedArrays) -> None:
        self.optimiser.restore(branch(state, "policy"))
        if self.adversary:
            self.adversary.optimiser.restore(branch(state, "adversary"))
        self._average, self.references = branch(state, "average"), branch(state, "references")
        self.kl_weight = float(state["kl/weight"][0])

    def _score(self, choices: Choices) -> np.ndarray:
        return score(self.policy, choices, self.settings.micro_batch_size)

    def _losses(
        self, experience: Experience, advantages: np.ndarray, logits: torch.Tensor | None
    ) -> Iterator[torch.Tensor]:
        own, gains = self._team.share(experience), self._team.share(advantages)
        return self._piece_losses(own, gains, logits, self.settings, len(advantages))

    def _piece_losses(
        self,
        experience: Experience,
        advantages: np.ndarray,
        logits: torch.Tensor | None,
        settings: Training,
        total: int,
    ) -> Iterator[torch.Tensor]:
        """Their sum is a mean over `total` slates."""
        pieces = batches(len(advantages), settings.micro_batch_size)
        for rows in pieces:
            part = experience if len(pieces) == 1 else experience[rows]
            scores = (
                self.policy.logits(part.choices.states, part.choices.slates) if logits is None else logits
            )
            yield policy_loss(scores, part, advantages[rows], settings, self.kl_weight).sum() / total


def _order(person: np.ndarray, together: int, draws: np.random.Generator) -> np.ndarray:
    """The rows at random, but for runs of up to `together` steps of one person, whose prompts start alike."""
    if together == 1:
        return draws.permutation(len(person))
    rows = np.arange(len(person))
    first = np.maximum.accumulate(np.where(np.diff(person, prepend=-1) != 0, rows, 0))
    runs = np.split(rows, np.flatnonzero((rows - first) % together == 0)[1:])
    return np.concatenate([runs[index] for index in draws.permutation(len(runs))])
