"""The top of sparse scores, without visiting the whole catalogue for each state."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from grail.core.records import ABSENT, States, batches
from grail.core.retrieval import Query, Ranking, among, seen_items
from grail.retrieval.counts import Counts

FIRST_LOOK = 4096  # of the most popular items, before the whole catalogue is searched for allowed ones
MARK = 1e-300  # keeps a cell in a sparse sum, and is too small to change any score
MOST_CELLS = 2_000_000  # states times items, at once


def item_rows(items: np.ndarray, values: np.ndarray | float, width: int) -> sparse.csr_array:
    """[B, width] the values of [B, K] items. Those of an item that occurs twice in a row add up."""
    real = items != ABSENT
    stored, ends = np.broadcast_to(values, items.shape)[real], np.append(0, real.sum(axis=1).cumsum())
    rows = sparse.csr_array((stored, items[real], ends), shape=(len(items), width))
    rows.sum_duplicates()
    return rows


def strongest(scores: sparse.csr_array, count: int) -> sparse.csr_array:
    """Only the top of each row. Of equal scores, the earlier item stays."""
    stored = scores.sorted_indices().tocoo()
    crowded = np.flatnonzero(np.diff(scores.indptr)[stored.row] > count)
    order = crowded[np.lexsort([-stored.data[crowded], stored.row[crowded]])]
    kept = np.ones(stored.nnz, dtype=bool)
    kept[order] = crowded - scores.indptr[stored.row[crowded]] < count
    return sparse.csr_array((stored.data[kept], (stored.row[kept], stored.col[kept])), shape=scores.shape)


def top_items(
    scores: sparse.csr_array, counts: Counts, weight: float, states: States, query: Query
) -> Ranking:
    """The best that the query allows, by `scores` [B, N + 1] plus `weight` times the items' popularity.

    Of equal totals, the earlier item comes first.
    """
    opening = (states.history.current_item == ABSENT).astype(int)
    # An item with no score of its own can reach the top only if it is among the most popular.
    enough = query.count + (0 if query.repeats else states.history.item.shape[1])
    popular = np.array([_first_allowed(order, query, enough) for order in counts.by_popularity])
    contenders = scores + item_rows(np.sort(popular)[opening], MARK, counts.width)
    contenders.sort_indices()

    def best(rows: slice) -> Ranking:
        item, score = _padded(contenders[rows])
        totals = score - MARK + weight * counts.popularity[opening[rows, None], item]
        return Ranking.best(permitted(item, states[rows], query), totals, query.count)

    widest = np.diff(contenders.indptr).max(initial=1)
    return _joined([best(rows) for rows in batches(len(states), MOST_CELLS // widest + 1) or [slice(0)]])


def permitted(items: np.ndarray, states: States, query: Query) -> np.ndarray:
    """[B, K] these items, with gaps for those that the query rules out."""
    if query.allowed is not None:
        items = np.where(query.allowed[items], items, ABSENT)
    return items if query.repeats else np.where(among(items, seen_items(states.history)), ABSENT, items)


def in_batches(rank: Callable[[States], Ranking], states: States, size: int) -> Ranking:
    """Bounds the memory that a ranking takes."""
    return _joined([rank(states[rows]) for rows in batches(len(states), size) or [slice(0)]])


def with_repeats(query: Query, usual: bool) -> Query:
    return replace(query, repeats=usual) if query.repeats is None else query


def _first_allowed(order: np.ndarray, query: Query, count: int) -> np.ndarray:
    if query.allowed is None:
        return order[:count]
    head = order[:FIRST_LOOK][query.allowed[order[:FIRST_LOOK]]]
    return (head if len(head) >= count else order[query.allowed[order]])[:count]


def _padded(scores: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """[B, K] the items that each row stores, and their scores."""
    lengths = np.diff(scores.indptr)
    stored = np.arange(lengths.max(initial=0)) < lengths[:, None]
    item, score = np.full(stored.shape, ABSENT), np.zeros(stored.shape)
    item[stored], score[stored] = scores.indices, scores.data
    return item, score


def _joined(parts: list[Ranking]) -> Ranking:
    return Ranking(np.vstack([part.item for part in parts]), np.vstack([part.score for part in parts]))
