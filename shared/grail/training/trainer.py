"""One step of Algorithm 2 on logged slates: collect, reward, update."""

from collections.abc import Iterator

import numpy as np
import torch

from grail.core import weights
from grail.core.progress import track
from grail.core.protocols import Environment, TrainableDiscriminator, TrainablePolicy
from grail.core.randomness import generator
from grail.core.records import Choices, batches
from grail.training.descent import Descent, State, branch, nest
from grail.training.objective import Experience, centred, policy_loss
from grail.training.rewards import Adversary, shuffled
from grail.training.settings import Training
from grail.training.signals import Collected, Task, Verdict, divergence, score
from grail.training.team import ALONE, Team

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
        team: Team = ALONE,
    ) -> None:
        """In a team, all hold the same policy and batches, and the leader alone needs a discriminator."""
        self.policy, self.choices, self.settings, self.seed = policy, choices, settings, seed
        self._team = team
        self.descent = Descent(policy, settings.learning_rate, settings.max_gradient_norm, team)
        self.adversary = Adversary(discriminator, settings) if discriminator else None
        self.kl_weight = settings.kl
        order = _order(choices.states.person, settings.steps_together, generator(seed, "batches"))
        self._rows = np.array_split(order, -(-len(choices) // settings.batch_size))[: settings.steps]
        self._kept = [choices[rows] for rows in self._rows] if len(self._rows) <= KEPT_BATCHES else None
        self.references: State = {}
        self._average = weights.get_weights(policy.network) if settings.averaging else {}

    @property
    def batch_count(self) -> int:
        return len(self._rows)

    def step(self, number: int) -> dict[str, float]:
        """Depends on `number` and the stored state alone, so that a resumed run repeats nothing."""
        task = self.task(number)
        collected, logits = self.collect(task)
        verdict = self._team.gather(self.adversary.judge(task, collected) if self.adversary else None)[0]
        return self.learn(task, collected, verdict, logits)

    def task(self, number: int) -> Task:
        return Task(number, self.batch(number), self.penalty(number))

    def collect(self, task: Task) -> tuple[Collected, torch.Tensor | None]:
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
        return Collected(chances, reference, task.roll_out(self.policy, self.environment)), logits

    def learn(
        self, task: Task, collected: Collected, verdict: Verdict | None, logits: torch.Tensor | None = None
    ) -> dict[str, float]:
        choices, chances, share = task.choices, collected.probabilities, self.settings.accuracy_weight
        rewards, measures = share * choices.one_hot, {}
        if verdict:
            rewards, measures["discriminator_loss"] = rewards + (1 - share) * verdict.rewards, verdict.loss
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
            self.descent.step(self._losses(experience, advantages, logits), self.penalty(number))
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

    def settled_weights(self) -> State:
        """The running average, which evens out the two players' back and forth."""
        self.descent.check()
        return dict(self._average) or weights.get_weights(self.policy.network)

    def state(self) -> State:
        return nest(
            policy=self.descent.state(),
            adversary=self.adversary.descent.state() if self.adversary else {},
            average=self._average,
            references=self.references,
            kl={"weight": np.array([self.kl_weight], dtype=float)},
        )

    def restore(self, state: State) -> None:
        self.descent.restore(branch(state, "policy"))
        if self.adversary:
            self.adversary.descent.restore(branch(state, "adversary"))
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
