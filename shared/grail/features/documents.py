"""The text of the language models' prompt as vectors, for the baselines that read it as a bag of words."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.records import Slates, States
from grail.text.prompts import item_texts, situations
from grail.text.vectors import Vectors, shared_terms


@dataclass(frozen=True, eq=False)
class Documents:
    """Two texts for each state, and one for each of the O open choices, row by row."""

    people: list[str]
    histories: list[str]
    options: list[str]
    allowed: np.ndarray  # [B, M + 1]
    position: np.ndarray  # [O] 0 for declining
    item_id: np.ndarray  # [O] empty for declining, as no item's id is

    @classmethod
    def of(cls, states: States, slates: Slates, can_decline: bool) -> Self:
        people, histories = [], []
        options: list[str] = []
        for seen in situations(states, slates, can_decline):
            current = [f"Current: {seen.current}"] if seen.current else []
            people.append("\n".join(seen.viewer))
            histories.append("\n".join([*seen.history, *current]))
            options += seen.options
        allowed = slates.allowed(can_decline)
        ids = np.column_stack([states.tables.items.index.to_numpy()[slates.item], np.full(len(states), "")])
        positions = np.pad(slates.position, ((0, 0), (0, 1)))
        return cls(people, histories, options, allowed, positions[allowed], ids[allowed])

    @property
    def slate(self) -> np.ndarray:
        """[O] the row of the batch that each choice belongs to."""
        return self.allowed.nonzero()[0]

    @property
    def corpus(self) -> list[str]:
        return list(dict.fromkeys([*self.people, *self.histories, *self.options]))

    def shareable(self, states: States) -> set[str]:
        """The terms that a model may store: those of items, and those that enough people have."""
        person = np.concatenate([states.person, states.person, states.person[self.slate]])
        texts = [*self.people, *self.histories, *self.options]
        return shared_terms(texts, person, item_texts(states.tables.items))

    def encode(self, vectors: Vectors) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        """[B, 2D] and [O, D]. Encoded as one text, a long history would drown the person."""
        contexts = sparse.hstack([_encode(self.people, vectors), _encode(self.histories, vectors)], "csr")
        return contexts, _encode(self.options, vectors)

    def spread(self, scores: np.ndarray) -> np.ndarray:
        """From [O] to [B, M + 1]."""
        table = np.zeros(self.allowed.shape)
        table[self.allowed] = scores
        return table


def _encode(texts: list[str], vectors: Vectors) -> sparse.csr_matrix:
    """Texts recur, so each is encoded once."""
    index, distinct = pd.factorize(np.array(texts, dtype=object))
    return vectors(list(distinct))[index]
