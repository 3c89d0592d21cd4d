"""Adam for one network, in one process or several, with a state that can be stored."""

from collections.abc import Iterable

import torch

from grail.core import weights
from grail.core.errors import GrailError
from grail.core.protocols import Learner
from grail.core.records import NamedArrays, branch, nest
from grail.lm.devices import explaining_failures
from grail.training.processes import ALONE, ProcessGroup

DIVERGED = "Training diverged: a gradient is not finite. Lower the learning rates."


class Optimiser:
    def __init__(
        self, learner: Learner, learning_rate: float, max_gradient_norm: float, group: ProcessGroup = ALONE
    ) -> None:
        self.learner, self._max_norm, self._group = learner, max_gradient_norm, group
        self._parameters = list(weights.trainable(learner.network).values())
        # With the usual momentum of 0.9, the policy and the discriminator circle each other.
        self._adam = torch.optim.Adam(self._parameters, learning_rate, betas=(0.5, 0.99), fused=True)
        self._norm = torch.zeros(())  # of the last step's gradient

    @explaining_failures()
    def step(self, losses: Iterable[torch.Tensor], penalty: float = 0) -> float:
        """Descends on the sum of all processes' `losses`, one graph at a time. Returns this one's sum."""
        self.check()
        total = 0.0
        for loss in losses:
            loss.backward()
            total += loss.item()
        self._group.sum_gradients(self._parameters)
        if penalty and (size := self.learner.penalty()).requires_grad:
            (penalty * size).backward()
        self._norm = torch.nn.utils.clip_grad_norm_(self._parameters, self._max_norm, foreach=True)
        if self._norm.is_cpu:  # a GPU is not waited for, so that it works while the next prompts are written
            self.check()
        self._adam.step()
        self._adam.zero_grad()
        return total

    def check(self) -> None:
        if not self._norm.isfinite():
            raise GrailError(DIVERGED)

    def state(self) -> NamedArrays:
        self.check()
        return training_state(self.learner.network, self._adam)

    def restore(self, state: NamedArrays) -> None:
        restore_training(self.learner.network, self._adam, state)


def training_state(network: torch.nn.Module, adam: torch.optim.Optimizer) -> NamedArrays:
    """The weights and Adam's moments, as arrays, since PyTorch would pickle them."""
    moments = {
        f"{index}/{name}": value.cpu().numpy()
        for index, values in adam.state_dict()["state"].items()
        for name, value in values.items()
    }
    return nest(weights=weights.get_weights(network), adam=moments)


def restore_training(network: torch.nn.Module, adam: torch.optim.Optimizer, state: NamedArrays) -> None:
    weights.set_weights(network, branch(state, "weights"))
    moments: dict[int, dict[str, torch.Tensor]] = {}
    for key, value in branch(state, "adam").items():
        index, name = key.split("/")
        moments.setdefault(int(index), {})[name] = torch.tensor(value)
    adam.load_state_dict({**adam.state_dict(), "state": moments})
