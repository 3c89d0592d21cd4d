"""The top of sparse scores, without visiting the whole catalogue for each state."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy import sparse

from grail.core.records import ABSENT, States, batches
from grail.core.retrieval import Query, Ranking, seen_items


def item_rows(items: np.ndarray, values: np.ndarray | float, width: int) -> sparse.csr_array:
    """[B, width] the values of [B, K] items. Those of an item that occurs twice in a row add up."""
    rows, columns = np.nonzero(items != ABSENT)
    stored = np.broadcast_to(values, items.shape)[rows, columns]
    return sparse.csr_array((stored, (rows, items[rows, columns])), shape=(len(items), width))


def top_of_rows(scores: sparse.csr_array, count: int) -> Ranking:
    """Of equal scores, the earlier item comes first."""
    stored = scores.sorted_indices().tocoo()
    order = np.lexsort([-stored.data, stored.row])
    rank = np.arange(len(order)) - scores.indptr[stored.row]
    kept, rank = order[rank < count], rank[rank < count]
    item = np.full((scores.shape[0], count), ABSENT)
    score = np.full(item.shape, -np.inf)
    item[stored.row[kept], rank], score[stored.row[kept], rank] = stored.col[kept], stored.data[kept]
    return Ranking(item, score)


def top_items(scores: sparse.csr_array, popularity: np.ndarray, states: States, query: Query) -> Ranking:
    """The best that the query allows, by `scores` [B, N + 1] plus a multiple of `Counts.popularity`."""
    width, opening = scores.shape[1], (states.history.current_item == ABSENT).astype(int)
    allowed = np.append(query.allowed_of(width - 1), False)
    seen = seen_items(states.history)[:, : 0 if query.repeats else None]
    # An item with no score of its own can reach the top only if it is among the most popular.
    rows = np.flatnonzero(allowed)
    popular = rows[np.argsort(-popularity[:, rows], kind="stable")[:, : query.count + seen.shape[1]]]
    contenders = (scores + item_rows(popular[opening], 1.0, width)).astype(bool)
    state, item = (contenders > item_rows(seen, 1.0, width).astype(bool)).nonzero()
    state, item = state[allowed[item]], item[allowed[item]]
    totals = cells(scores, state, item) + popularity[opening[state], item]
    return top_of_rows(sparse.csr_array((totals, (state, item)), shape=scores.shape), query.count)


def cells(matrix: sparse.csr_array, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    rows, columns = np.broadcast_arrays(rows, columns)
    return matrix[rows.ravel(), columns.ravel()].reshape(rows.shape) if rows.size else np.zeros(rows.shape)


def in_batches(rank: Callable[[States], Ranking], states: States, size: int) -> Ranking:
    """Bounds the memory that a ranking takes."""
    parts = [rank(states[rows]) for rows in batches(len(states), size) or [slice(0)]]
    return Ranking(np.vstack([part.item for part in parts]), np.vstack([part.score for part in parts]))


def with_repeats(query: Query, usual: bool) -> Query:
    return replace(query, repeats=usual) if query.repeats is None else query
