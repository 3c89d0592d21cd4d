"""The retrievers that a learned one has to beat."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.randomness import id_keys, uniform
from grail.core.records import ABSENT, States
from grail.core.retrieval import Query, Ranking, among, seen_items
from grail.retrieval.counts import Counts
from grail.retrieval.selection import MOST_CELLS, in_batches, top_items, with_repeats

BATCH = 2048


class PopularityRetriever:
    """The most chosen items."""

    def __init__(self, counts: Counts, repeats: bool) -> None:
        self.counts, self.repeats = counts, repeats
        self._aligned = counts

    def retrieve(self, states: States, query: Query) -> Ranking:
        counts, query = self._over(states.tables.items.index), with_repeats(query, self.repeats)
        return in_batches(
            lambda batch: top_items(self._scores(counts, batch), counts, 1.0, batch, query),
            states,
            BATCH,
        )

    def _scores(self, counts: Counts, states: States) -> sparse.csr_array:
        return sparse.csr_array((len(states), counts.width))

    def _over(self, ids: pd.Index) -> Counts:
        aligned = self._aligned
        if not aligned.ids.equals(ids):
            aligned = self._aligned = self.counts.over(ids)
        return aligned


class TransitionRetriever(PopularityRetriever):
    """What was most often chosen after the current item. Popularity breaks ties and fills the rest."""

    def _scores(self, counts: Counts, states: States) -> sparse.csr_array:
        return counts.followed[states.history.current_item]


@dataclass(frozen=True)
class RandomRetriever:
    """Every item alike. Draws are keyed by the person, their number of actions and their current item."""

    seed: int
    repeats: bool = True

    def retrieve(self, states: States, query: Query) -> Ranking:
        ids, query = states.tables.items.index, with_repeats(query, self.repeats)
        rows, keys = np.flatnonzero(query.allowed_of(len(ids))), id_keys([*ids, ""])

        def rank(batch: States) -> Ranking:
            history, person = batch.history, id_keys(batch.tables.people.index[batch.person])
            state = person, history.taken.sum(axis=1), keys[history.current_item]
            draws = uniform(self.seed, "random retriever", *(key[:, None] for key in state), keys[rows])
            item = np.broadcast_to(rows, draws.shape)
            if not query.repeats:
                item = np.where(among(item, seen_items(history)), ABSENT, item)
            return Ranking.best(item, draws, query.count)

        return in_batches(rank, states, MOST_CELLS // (len(rows) + 1) + 1)
