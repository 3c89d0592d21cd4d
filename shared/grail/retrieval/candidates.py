"""The few items that are worth ranking for a state, and what the ranker knows of each."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.records import ABSENT, HISTORY_WINDOW, History, States, batches
from grail.core.retrieval import Query, Ranking, among, seen_items
from grail.retrieval.content import Content
from grail.retrieval.counts import (
    CONTEXTS,
    NEARBY,
    Cells,
    Counts,
    Followers,
    item_rows,
    permitted,
    places,
    strongest,
    top_items,
)
from grail.retrieval.settings import RetrievalSettings

STRONGEST = 100  # of an item's partners are proposed, which bounds the work for a state
SIDE_WEIGHT = 0.25  # of the other evidence, against direct transitions, in proposing
NUMBERS_AT_ONCE = 100_000  # of titles' vectors: few enough to stay in the processor's cache


class Candidates:
    """Counts and content over one catalogue."""

    def __init__(self, counts: Counts, content: Content, settings: RetrievalSettings) -> None:
        self.counts, self.content, self.settings = counts, content, settings
        followed, together, shown = map(_shares, (counts.followed, counts.together, counts.shown))
        self._pairs = Cells(
            followed=followed,
            together=together,
            times=counts.followed.astype(np.float32),
            preceded=followed.T.tocsr().astype(np.float32),
            shown=shown.astype(np.float32),
        )
        self._departures = counts.followed.sum(axis=1)
        self._followers = [Followers(counts, context) for context in CONTEXTS]
        self._depths = None if counts.depths is None else _depth_shares(counts, counts.depths)
        self._after_current = strongest(followed + SIDE_WEIGHT * shown, STRONGEST)
        self._after_recent = strongest(SIDE_WEIGHT * together, STRONGEST)

    def propose(self, states: States, query: Query) -> np.ndarray:
        """[B, C] distinct items, with gaps. At least `query.count` wherever the query allows as many."""
        history = states.history.recent()
        current, width = history.current_item, self.counts.width
        evidence = (
            self._after_current[current]
            + item_rows(history.recent(NEARBY).item, 1 / NEARBY, width) @ self._after_recent
            + item_rows(history.item, SIDE_WEIGHT / NEARBY, width)
        )
        wanted = replace(query, count=min(max(query.count, self.settings.candidates), width))
        counted = top_items(evidence, self.counts, SIDE_WEIGHT, states, wanted).item
        near = permitted(self.content.near[current], states, query)
        similar = Ranking.best(near, np.zeros(near.shape), self.settings.neighbours).item
        return np.hstack([counted, np.where(among(similar, counted), ABSENT, similar)])

    def features(self, states: States, items: np.ndarray) -> np.ndarray:
        """[candidates, F] a row for each item that is not ABSENT. Stored trees rely on the column order."""
        history = states.history.recent()
        columns = [
            *self._from_counts(history, items),
            *self._from_paths(history, items),
            *_from_history(history, items),
            *self._from_titles(history, items),
            *self._from_attributes(history, items),
        ]
        if self._depths:
            columns += self._depths.at(places(history)["depth"][:, None], items, "share")
        features = np.empty((len(columns), *items.shape), dtype=np.float32)
        for feature, column in zip(features, columns, strict=True):
            feature[:] = column
        return features.reshape(len(columns), -1).T[items.ravel() != ABSENT]

    def _from_counts(self, history: History, items: np.ndarray) -> Iterator[np.ndarray]:
        current, recent = history.current_item[:, None], history.recent(NEARBY).item
        followed, times, preceded, shown, together = self._pairs.at(
            current, items, "followed", "times", "preceded", "shown", "together"
        )
        yield from (followed, times, self._departures[current], preceded, shown, together)
        from_earlier = np.zeros((2, *items.shape))
        for column in np.where(recent == current, ABSENT, recent).T:
            if (column != ABSENT).any():
                from_earlier += self._pairs.at(column[:, None], items, "followed", "together")
        yield from from_earlier
        yield from self.counts.popularity.take(items, axis=1)

    def _from_paths(self, history: History, items: np.ndarray) -> Iterator[np.ndarray]:
        place = places(history)
        for followers in self._followers:
            rows = followers.rows(place)[:, None]
            yield followers.cells.at(rows, items, "times")[0] / (followers.totals[rows] + 1)
            yield followers.totals[rows]

    def _from_titles(self, history: History, items: np.ndarray) -> Iterator[np.ndarray]:
        vectors, titled, current = self.content.vectors, self.content.titled, history.current_item
        taste = np.zeros((len(items), vectors.shape[1]), dtype=np.float32)
        for column in history.item.T:
            taste += vectors[column]
        taste /= titled[history.item].sum(axis=1, keepdims=True).clip(min=1)
        ours, cosines = (vectors[current], taste), np.empty((2, *items.shape), dtype=np.float32)
        for rows in batches(len(items), NUMBERS_AT_ONCE // (items.shape[1] * vectors.shape[1]) + 1):
            theirs = vectors.take(items[rows], axis=0)
            for vector, cosine in zip(ours, cosines, strict=True):
                # Unlike a matrix product, einsum rounds the same way whatever the batch's size.
                np.einsum("bcd,bd->bc", theirs, vector[rows], out=cosine[rows])
        for vector, cosine in zip(ours, cosines, strict=True):
            yield np.where(titled[items] & vector.any(axis=1, keepdims=True), cosine, np.nan)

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
    alike = np.zeros(codes.shape, dtype=np.uint8)  # a history's window is short
    for column in others.T:
        alike += codes == column[:, None]
    known = (others != ABSENT).sum(axis=1, keepdims=True)
    return np.where((codes != ABSENT) & (known > 0), alike / known.clip(min=1), np.nan)


def _depth_shares(counts: Counts, depths: pd.DataFrame) -> Cells:
    """By depth in the session, the share of each item's choices that came there."""
    times = counts.tally(depths, depths["depth"].to_numpy(), HISTORY_WINDOW + 1)
    return Cells(share=_shares(times.T).T.tocsr())


def _shares(counts: sparse.csr_array) -> sparse.csr_array:
    """Each row over its total plus one, so that a single case is not a certainty."""
    return counts.multiply(1 / (counts.sum(axis=1)[:, None] + 1)).tocsr()
