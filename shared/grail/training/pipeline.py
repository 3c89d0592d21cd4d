"""Training in which others collect and reward, while the learner only updates."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Protocol

import numpy as np

from grail.core import weights
from grail.core.protocols import TrainablePolicy
from grail.core.records import NamedArrays
from grail.features.encoder import Encoding
from grail.training.gail import Batch, Rewards, Rollouts, Trainer, vital_signs
from grail.training.settings import Training


class Transport(Protocol):
    """Carries one trainer's signals. Version N of its policy is the one after N updates."""

    max_staleness: int  # how many updates the policy that scores a batch may lag behind the one that learns

    def publish(self, version: int, weights: NamedArrays) -> None: ...

    def request(self, task: Batch, version: int, *, with_reference: bool) -> None: ...

    def receive(self, step: int) -> tuple[Rollouts, Rewards | None]:
        """Waits for the answer to that step's task."""
        ...

    def report(self, step: int, signs: Mapping[str, float]) -> None: ...

    def settle(self, step: int) -> None:
        """No earlier step will be asked for again."""
        ...

    def discriminator_state(self, step: int) -> NamedArrays:
        """As it was before that step."""
        ...


OpenTransport = Callable[[TrainablePolicy, Encoding, Training], Transport]


class Pipeline:
    """Takes a trainer's place in the loop.

    Step N is always scored by version N − max_staleness, however fast the others are. The result therefore
    never depends on timing, and a run that is interrupted ends as one that is not.
    """

    def __init__(self, trainer: Trainer, relay: Transport) -> None:
        self.policy, self.settings = trainer.policy, trainer.settings
        self._trainer, self._relay = trainer, relay
        self._version: int | None = None
        self._requested = 0

    def step(self, number: int) -> dict[str, float]:
        if self._version is None:
            self._requested = number
            self._advance(number)
        task, (collected, verdict) = self._trainer.task(number), self._relay.receive(number)
        collected = replace(collected, reference=self._reference(number, collected.reference))
        measures = self._trainer.learn(task, collected, verdict)
        self._advance(number + 1)
        staleness = min(number, self._relay.max_staleness)
        self._relay.report(
            number + 1, vital_signs(task.choices, collected, verdict) | {"staleness": staleness}
        )
        return measures

    def checkpointed(self, step: int) -> None:
        self._relay.settle(step)

    def finish(self, step: int) -> None:
        """Brings the discriminator home."""
        if self._trainer.adversary and step:
            self._trainer.adversary.optimiser.restore(self._relay.discriminator_state(step))

    def settled_weights(self) -> NamedArrays:
        return self._trainer.settled_weights()

    def state(self) -> NamedArrays:
        return self._trainer.state()

    def restore(self, state: NamedArrays) -> None:
        self._trainer.restore(state)

    def _advance(self, version: int) -> None:
        self._version, bound = version, self._relay.max_staleness
        self._relay.publish(version, weights.get_weights(self.policy.network))
        for step in range(self._requested, min(version + bound + 1, self.settings.steps)):
            first_pass = step < self._trainer.batch_count
            self._relay.request(self._trainer.task(step), max(step - bound, 0), with_reference=first_pass)
            self._requested = step + 1

    def _reference(self, number: int, received: np.ndarray | None) -> np.ndarray:
        """It never changes, so only the first pass over the batches asks for it."""
        key = str(number % self._trainer.batch_count)
        if received is not None:
            self._trainer.references[key] = received
        return self._trainer.references[key]
