"""The text of the language models' prompt as vectors, for the baselines that read it as a bag of words."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.records import Slates, States
from grail.text.prompts import situations
from grail.text.vectors import Vectors


@dataclass(frozen=True, eq=False)
class Documents:
    """A text for each state, and one for each of the O open choices, in the order of `allowed.nonzero()`."""

    contexts: list[str]
    options: list[str]
    allowed: np.ndarray  # [B, M + 1]
    item_id: np.ndarray  # [O] empty for declining, as no item's id is

    @classmethod
    def of(cls, states: States, slates: Slates, can_decline: bool) -> Self:
        contexts, options = [], []
        for seen, positions in zip(situations(states, slates, can_decline), slates.position, strict=True):
            current = [f"Current: {seen.current}"] if seen.current else []
            contexts.append("\n".join([*seen.viewer, *seen.history, *current]))
            places = [f"Option {position}: " for position in positions if position] + [""]
            options += [place + option for place, option in zip(places, seen.options, strict=False)]
        allowed = slates.allowed(can_decline)
        ids = np.column_stack([states.tables.items.index.to_numpy()[slates.item], np.full(len(states), "")])
        return cls(contexts, options, allowed, ids[allowed])

    @property
    def slate(self) -> np.ndarray:
        """[O] the row of the batch that each choice belongs to."""
        return self.allowed.nonzero()[0]

    @property
    def corpus(self) -> list[str]:
        return [*self.contexts, *self.options]

    def encode(self, vectors: Vectors) -> tuple[sparse.csr_matrix, sparse.csr_matrix]:
        """[B, D] and [O, D]. Options recur, so each is encoded once."""
        index, distinct = pd.factorize(np.array(self.options, dtype=object))
        return vectors(self.contexts), vectors(list(distinct))[index]

    def spread(self, scores: np.ndarray) -> np.ndarray:
        """From [O] to [B, M + 1]."""
        table = np.zeros(self.allowed.shape)
        table[self.allowed] = scores
        return table
