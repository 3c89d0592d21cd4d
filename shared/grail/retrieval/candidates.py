"""The few items that are worth ranking for a state, and what the ranker knows of each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from grail.core.records import ABSENT, History, States
from grail.core.retrieval import Query, among, seen_items
from grail.retrieval.content import Content
from grail.retrieval.counts import NEARBY, Counts, Followers, places
from grail.retrieval.selection import cells, item_rows, top_items, top_of_rows
from grail.retrieval.settings import RetrievalSettings

STRONGEST = 100  # of an item's partners are proposed, which bounds the work for a state
SIDE_WEIGHT = 0.25  # of the other evidence, against direct transitions, in proposing


class Candidates:
    """Counts and content over one catalogue."""

    def __init__(self, counts: Counts, content: Content, settings: RetrievalSettings) -> None:
        self.counts, self.content, self.settings = counts, content, settings
        self._followed, self._together, self._shown = map(
            _shares, (counts.followed, counts.together, counts.shown)
        )
        self._departures = counts.followed.sum(axis=1)
        self._followers = [Followers(counts, context) for context in ("previous", "depth")]
        self._after_current = _strongest(self._followed + SIDE_WEIGHT * self._shown)
        self._after_recent = _strongest(SIDE_WEIGHT * self._together)

    def propose(self, states: States, query: Query) -> np.ndarray:
        """[B, C] distinct items, with gaps. At least `query.count` wherever the query allows as many."""
        history, popularity = states.history.recent(), self.counts.popularity
        current, width = history.current_item, self.counts.width
        evidence = (
            self._after_current[current]
            + item_rows(history.recent(NEARBY).item, 1 / NEARBY, width) @ self._after_recent
            + item_rows(history.item, SIDE_WEIGHT / NEARBY, width)
        )
        wanted = replace(query, count=min(max(query.count, self.settings.candidates), width))
        counted = top_items(evidence, SIDE_WEIGHT * popularity, states, wanted).item
        wanted = replace(query, count=self.settings.neighbours)
        similar = top_items(self.content.near[current], 0 * popularity, states, wanted)
        return np.hstack(
            [counted, np.where((similar.score > 0) & ~among(similar.item, counted), similar.item, ABSENT)]
        )

    def features(self, states: States, items: np.ndarray) -> np.ndarray:
        """[candidates, F] a row for each item that is not ABSENT. Stored trees rely on the column order."""
        history, real = states.history.recent(), items != ABSENT
        columns = [
            *self._from_counts(history, items),
            *self._from_paths(history, items),
            *_from_history(history, items),
            *self._from_titles(history, items),
            *self._from_attributes(history, items),
        ]
        return np.stack(
            [np.broadcast_to(column, items.shape)[real] for column in columns], axis=1, dtype=np.float32
        )

    def _from_counts(self, history: History, items: np.ndarray) -> Iterator[np.ndarray]:
        counts, current = self.counts, history.current_item[:, None]
        recent = history.recent(NEARBY).item
        earlier = np.where(recent == current, ABSENT, recent)
        yield cells(self._followed, current, items)
        yield cells(counts.followed, current, items)
        yield self._departures[current]
        yield cells(self._followed, items, current)
        yield cells(self._shown, current, items)
        yield cells(self._together, current, items)
        for shares in (self._followed, self._together):
            yield np.sum([cells(shares, column[:, None], items) for column in earlier.T], axis=0)
        yield from counts.popularity[:, items]

    def _from_paths(self, history: History, items: np.ndarray) -> Iterator[np.ndarray]:
        place = places(history)
        for followers in self._followers:
            rows = followers.rows(place)[:, None]
            yield cells(followers.counts, rows, items) / (followers.totals[rows] + 1)
            yield followers.totals[rows]

    def _from_titles(self, history: History, items: np.ndarray) -> Iterator[np.ndarray]:
        vectors, titled, current = self.content.vectors, self.content.titled, history.current_item
        taste = np.zeros((len(items), vectors.shape[1]), dtype=np.float32)
        for column in history.item.T:
            taste += vectors[column]
        taste /= titled[history.item].sum(axis=1, keepdims=True).clip(min=1)
        theirs = vectors[items]
        for ours in (vectors[current], taste):
            # Unlike a matrix product, einsum rounds the same way whatever the batch's size.
            cosine = np.einsum("bcd,bd->bc", theirs, ours)
            yield np.where(titled[items] & ours.any(axis=1, keepdims=True), cosine, np.nan)

    def _from_attributes(self, history: History, items: np.ndarray) -> Iterator[np.ndarray]:
        current = history.current_item[:, None]
        for codes in self.content.labels.T:
            yield _share_alike(codes[items], codes[current])
            yield _share_alike(codes[items], codes[history.item])
        for numbers in self.content.numbers.T:
            yield numbers[items]


def _from_history(history: History, items: np.ndarray) -> Iterator[np.ndarray]:
    seen = seen_items(history)
    yield (seen != ABSENT).sum(axis=1, keepdims=True)
    yield items == history.current_item[:, None]
    yield among(items, seen)
    yield _share_alike(items, history.item)


def _share_alike(codes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """[B, C] the share of a row's known `others` that equal each code. Missing where either is unknown."""
    alike = (codes[:, :, None] == others[:, None, :]).sum(axis=2)
    known = (others != ABSENT).sum(axis=1, keepdims=True)
    return np.where((codes != ABSENT) & (known > 0), alike / known.clip(min=1), np.nan)


def _shares(counts: sparse.csr_array) -> sparse.csr_array:
    """Each row over its total plus one, so that a single case is not a certainty."""
    return counts.multiply(1 / (counts.sum(axis=1)[:, None] + 1)).tocsr()


def _strongest(scores: sparse.csr_array) -> sparse.csr_array:
    top = top_of_rows(scores, STRONGEST)
    return item_rows(top.item, top.score, scores.shape[1])
