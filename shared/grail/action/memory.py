"""What a reasoning policy thought at the earlier steps of a session."""

import numpy as np

from grail.core.records import ABSENT, Slates, States

THOUGHT_CHARACTERS = 200
KEY_ACTIONS = 8
MOST_KEPT = 500_000

Key = tuple[str, ...]


class Memory:
    """A policy is never told what was chosen, so a thought is filed under every state that may follow."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.kept: dict[Key, tuple[str, ...]] = {}

    def recall(self, states: States) -> list[tuple[str, ...]]:
        return [self.kept.get(_key(states, row), ()) for row in range(len(states))]

    def keep(self, states: States, slates: Slates, thoughts: list[str]) -> None:
        if not self.length:
            return
        for row, (earlier, thought) in enumerate(zip(self.recall(states), thoughts, strict=True)):
            thought = " ".join(thought.split())[:THOUGHT_CHARACTERS]
            remembered = (*earlier, thought)[-self.length :] if thought else earlier
            for action in {(ABSENT, 0), *zip(slates.item[row], slates.position[row], strict=True)}:
                self.kept[_key(states, row, action)] = remembered
        if len(self.kept) > MOST_KEPT:
            self.kept = dict(list(self.kept.items())[-MOST_KEPT // 2 :])


def turns(states: States) -> list[np.ndarray]:
    """The rows of a batch in groups, so that a person's earlier step is answered before their next."""
    turn = np.array([np.count_nonzero(states.person[:row] == one) for row, one in enumerate(states.person)])
    return [np.flatnonzero(turn == number) for number in np.unique(turn)]


def _key(states: States, row: int, *more: tuple[int, int]) -> Key:
    history, tables = states.history[row, :], states.tables
    session = history[history.taken & history.same_session]
    actions = [*zip(session.item, session.position, strict=True), *more][-KEY_ACTIONS:]
    names = (f"{place} {'' if item == ABSENT else tables.items.index[item]}" for item, place in actions)
    return (tables.people.index[states.person[row]], *names)
