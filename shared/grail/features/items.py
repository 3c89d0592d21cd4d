"""What the compact networks know of an item: attributes, title and identity."""

from typing import Self

import numpy as np
import pandas as pd

from grail.core.records import Slates, batches
from grail.core.settings import Settings
from grail.features.columns import FLAGS, Columns
from grail.features.embeddings import embed, titles

TITLE_DIMENSIONS = 16
STAPLE_SHARE = 0.15  # of the slates
FEWEST_SHOWINGS = 5
MOST_KEPT_TITLES = 3000


class Titles(Settings):
    """The main directions in which the embeddings of the titles differ."""

    model: str
    mean: tuple[float, ...]
    directions: tuple[tuple[float, ...], ...]
    kept: dict[str, tuple[float, ...]] = {}  # noqa: RUF012

    @classmethod
    def fit(cls, texts: pd.Series, model: str) -> Self:
        vectors = embed(list(texts), model)
        _, lengths, directions = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
        kept = min(TITLE_DIMENSIONS, len(texts) - 1)
        spread = np.sqrt((lengths[:kept] ** 2).sum() / len(texts)) + 1e-6
        directions = directions[:kept] / spread
        return cls(model=model, mean=vectors.mean(axis=0).tolist(), directions=directions.tolist())

    def keeping(self, texts: pd.Series) -> Self:
        """Stores a small catalogue's titles encoded, since the embedding model takes seconds to load."""
        texts = texts.dropna().drop_duplicates()
        if len(texts) > MOST_KEPT_TITLES:
            return self
        encoded = self.encode(texts).astype(np.float32).tolist()
        return self.model_copy(update={"kept": dict(zip(texts, map(tuple, encoded), strict=True))})

    def encode(self, texts: pd.Series) -> np.ndarray:
        encoded = np.zeros((len(texts), len(self.directions)))
        is_kept = texts.isin(list(self.kept)).to_numpy()
        if is_kept.any():
            encoded[is_kept] = [self.kept[text] for text in texts[is_kept]]
        new = np.flatnonzero(texts.notna() & ~is_kept)
        if len(new):
            vectors = embed(texts.iloc[new].tolist(), self.model)
            for rows in batches(len(new), 10_000):
                encoded[new[rows]] = (vectors[rows] - self.mean) @ np.array(self.directions).T
        return encoded


class ItemEncoding(Settings):
    columns: Columns
    titles: Titles | None
    known: tuple[str, ...]  # ids that were shown often enough to get a bias, most shown first
    staples: int  # how many of them are in so many slates that they act as labels, such as "train"
    more_staples: int = 0  # that are too many for flags, and so are in the tail

    @classmethod
    def fit(cls, items: pd.DataFrame, slates: Slates, embedding_model: str) -> Self:
        showings = np.bincount(slates.item[slates.shown], minlength=len(items))
        # Without positions the order of the ids must decide nothing, not even a tie.
        rows = np.flatnonzero(showings) if slates.has_positions else pd.unique(slates.item[slates.shown])
        attributes = items.iloc[rows].drop(columns="title", errors="ignore")
        texts = titles(items.iloc[rows]).dropna().drop_duplicates()
        known = rows[np.argsort(-showings[rows], kind="stable")][: (showings >= FEWEST_SHOWINGS).sum()]
        staples = int((showings[known] >= STAPLE_SHARE * len(slates.item)).sum())
        return cls(
            columns=Columns.fit(attributes, public=attributes.columns, flags=FLAGS),
            titles=Titles.fit(texts, embedding_model).keeping(titles(items)) if len(texts) > 1 else None,
            known=tuple(items.index[known]),
            staples=min(staples, FLAGS),
            more_staples=max(staples - FLAGS, 0),
        )

    @property
    def tail_widths(self) -> list[int]:
        return [*self.columns.tail_widths, *filter(None, [self.more_staples])]

    def tail_codes(self, items: pd.DataFrame) -> np.ndarray:
        """As `Columns.tail_codes`, with the further staples as one more column."""
        codes = self.columns.tail_codes(items)
        if not self.more_staples:
            return codes
        place = pd.Index(self.known[self.staples :][: self.more_staples]).get_indexer(items.index)
        return np.column_stack([codes, np.where(place < 0, 0, sum(self.columns.tail_widths) + 1 + place)])

    @property
    def widths(self) -> tuple[int, int, int]:
        """Of the attributes, the title and the flags for staples."""
        return self.columns.width, len(self.titles.directions) if self.titles else 0, self.staples

    def encode(self, items: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each item's vector, and its place from 1 among the known ids. A last row of zeros is for ABSENT."""
        attributes = self.columns.encode(items)
        # Halved, a number varies about as much as a flag, and the penalty treats both alike.
        attributes[:, : len(self.columns.numbers)] /= 2
        slot = pd.Index(self.known, dtype="str").get_indexer(items.index) + 1
        title = self.titles.encode(titles(items)) if self.titles else np.zeros((len(items), 0))
        staple = slot[:, None] == np.arange(1, self.staples + 1)
        return with_absent(np.hstack([attributes, title, staple], dtype=np.float32)), np.append(slot, 0)


def with_absent(vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors.astype(np.float32), ((0, 1), (0, 0)))
