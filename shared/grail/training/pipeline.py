"""Training spread over a cluster: workers collect and reward, while the learner only updates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np
from scipy.special import entr

from grail.core import weights
from grail.core.protocols import TrainablePolicy
from grail.core.records import Choices, NamedArrays
from grail.features.encoder import Encoding
from grail.training.gail import Batch, PolicyOutputs, Rewards, Trainer, kl_divergence
from grail.training.settings import Training


class Transport(Protocol):
    """Carries one trainer's batches out and rewards back. Version N of its policy has had N updates."""

    max_staleness: int  # how many updates the policy that scores a batch may lag behind the one that learns

    def publish(self, version: int, weights: NamedArrays) -> None: ...

    def request(self, batch: Batch, version: int, *, with_reference: bool) -> None: ...

    def receive(self, step: int) -> tuple[PolicyOutputs, Rewards | None]:
        """Waits for the answer to that step's request."""
        ...

    def report(self, step: int, metrics: Mapping[str, float]) -> None: ...

    def settle(self, step: int) -> None:
        """No earlier step will be asked for again."""
        ...

    def discriminator_state(self, step: int) -> NamedArrays:
        """As it was before that step."""
        ...


OpenTransport = Callable[[TrainablePolicy, Encoding, Training], Transport]


class Pipeline:
    """Takes a trainer's steps, with the first two lines of Algorithm 2 done at the transport's other end.

    Step N is always scored by version N − max_staleness, however fast the workers are. The result therefore
    never depends on timing, and a run that is interrupted ends as one that is not.
    """

    def __init__(self, trainer: Trainer, transport: Transport) -> None:
        self._trainer, self.transport = trainer, transport
        self._requested: int | None = None  # the first step that has not been

    def step(self, number: int) -> dict[str, float]:
        if self._requested is None:
            self._advance(number)
        batch, (outputs, rewards) = self._trainer.batch(number), self.transport.receive(number)
        # The reference never changes, so only the first epoch asks for it.
        references, key = self._trainer.references, str(number % self._trainer.batch_count)
        if outputs.reference is not None:
            references[key] = outputs.reference
        outputs = replace(outputs, reference=references[key])
        measures = self._trainer.learn(batch, outputs, rewards)
        self._advance(number + 1)
        staleness = min(number, self.transport.max_staleness)
        self.transport.report(
            number + 1, _metrics(batch.choices, outputs, rewards) | {"staleness": staleness}
        )
        return measures

    def finish(self, step: int) -> None:
        """Fetches the discriminator, which was trained at the other end."""
        if self._trainer.discriminator_trainer and step:
            self._trainer.discriminator_trainer.optimiser.restore(self.transport.discriminator_state(step))

    def _advance(self, version: int) -> None:
        """Publishes the policy, and requests every step that may be scored by now."""
        trainer, bound = self._trainer, self.transport.max_staleness
        self.transport.publish(version, weights.get_weights(trainer.policy.network))
        for step in range(self._requested or version, min(version + bound + 1, trainer.settings.steps)):
            first_epoch = step < trainer.batch_count
            self.transport.request(trainer.batch(step), max(step - bound, 0), with_reference=first_epoch)
            self._requested = step + 1


def _metrics(choices: Choices, outputs: PolicyOutputs, rewards: Rewards | None) -> dict[str, float]:
    """For the dashboards. Without a discriminator, the reward is the match with people."""
    chances = outputs.probabilities
    matches = choices.one_hot[np.arange(len(choices)), chances.argmax(axis=1)]
    metrics = {
        "reward": float((chances * (rewards.logged if rewards else choices.one_hot)).sum(axis=1).mean()),
        "entropy": float(entr(chances).sum(axis=1).mean()),
        "confidence": float(chances.max(axis=1).mean()),
        "agreement": float(matches.mean()),
    }
    if outputs.reference is not None:
        metrics["kl"] = kl_divergence(chances, outputs.reference)
    return metrics | ({"discriminator_accuracy": rewards.accuracy} if rewards else {})
