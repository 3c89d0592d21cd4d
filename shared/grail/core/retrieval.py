"""What a retriever takes and gives. N stands for the number of items, and K for the number asked for."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from grail.core.records import ABSENT, Arrays, History, States


@dataclass(frozen=True, eq=False)
class Query:
    """What is asked for every state of a batch."""

    count: int
    allowed: np.ndarray | None = None  # [N] which rows of Tables.items may be returned; unset: all
    repeats: bool | None = None  # whether a session's earlier choices may return; unset: as the log showed

    def allowed_of(self, items: int) -> np.ndarray:
        return np.ones(items, dtype=bool) if self.allowed is None else self.allowed


@dataclass(frozen=True, eq=False)
class Ranking(Arrays):
    """[B, K] distinct items, best first, padded on the right where too few are left."""

    item: np.ndarray  # row of Tables.items
    score: np.ndarray  # higher is better, on one scale for all queries about a state; -inf for padding

    @classmethod
    def best(cls, item: np.ndarray, score: np.ndarray, count: int) -> "Ranking":
        """The top of each row. Of equal scores, the earlier column comes first."""
        if count > item.shape[1]:
            padding = ((0, 0), (0, count - item.shape[1]))
            item, score = np.pad(item, padding, constant_values=ABSENT), np.pad(score, padding)
        score = np.where(item == ABSENT, -np.inf, score)
        order = np.argsort(-score, axis=1, kind="stable")[:, :count]
        return cls(np.take_along_axis(item, order, axis=1), np.take_along_axis(score, order, axis=1))


class Retriever(Protocol):
    """Whatever ranks a catalogue's items for people: a fitted model, a baseline or a user's recommender."""

    def retrieve(self, states: States, query: Query) -> Ranking:
        """The same for a state whatever else is in the batch."""
        ...


def seen_items(history: History) -> np.ndarray:
    """[B, H] what was chosen earlier in this session, and ABSENT elsewhere."""
    return np.where(history.same_session, history.item, ABSENT)


def among(items: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[B, K] whether each item is in the same row of `others`. Padding never is."""
    found = np.zeros(items.shape, dtype=bool)
    for column in others.T:
        found |= items == column[:, None]
    return found & (items != ABSENT)
