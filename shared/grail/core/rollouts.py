"""What a policy does when it is let loose. T stands for the number of steps."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from grail.core.protocols import Policy
from grail.core.records import Choices, History, States


@dataclass(frozen=True, eq=False)
class Step:
    """One slate for everyone whose session is still going."""

    rows: np.ndarray  # [A] which of the starting states these are
    choices: Choices  # [A] with the choices that were drawn
    probabilities: np.ndarray  # [A, M + 1]


class Environment(Protocol):
    def steps(self, policy: Policy, states: States, replicate: np.ndarray) -> Iterator[Step]:
        """A session from each state. A person's draws depend on their replicate, and never on the batch."""
        ...


@dataclass(frozen=True, eq=False)
class Trajectories:
    start: States
    actions: History  # [B, T] by step, and so padded on the right

    def final(self) -> States:
        """Each person after their last action."""
        joined = self.start.history.then(self.actions)
        if self.actions.taken.all():
            return replace(self.start, history=joined)
        order = joined.taken.argsort(axis=1, kind="stable")
        return replace(self.start, history=joined[np.arange(len(order))[:, None], order])

    def items_before(self) -> np.ndarray:
        """[B, T] the current item at each step: the last one chosen in the session, or ABSENT."""
        items = np.column_stack([self.start.history.current_item, self.actions.item[:, :-1]])
        last = np.maximum.accumulate((items >= 0) * np.arange(items.shape[1]), axis=1)
        return np.take_along_axis(items, last, axis=1)
