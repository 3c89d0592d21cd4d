"""What the compact networks know of an item: attributes, title and identity."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from grail.core.records import Slates
from grail.core.settings import Settings
from grail.features.columns import Columns
from grail.text.embeddings import embed, titles

TITLE_DIMENSIONS = 16
STAPLE_SHARE = 0.15  # of the slates
MOST_STAPLES, MOST_KNOWN, FEWEST_SHOWINGS = 20, 20_000, 5


@dataclass(frozen=True)
class ItemVectors:
    """A row for each item, and a last row of zeros for ABSENT."""

    attributes: np.ndarray
    title: np.ndarray
    staple: np.ndarray
    slot: np.ndarray  # from 1, the item's place among the known ids


class Titles(Settings):
    """The main directions in which the embeddings of the titles differ."""

    model: str
    mean: tuple[float, ...]
    directions: tuple[tuple[float, ...], ...]

    @classmethod
    def fit(cls, texts: pd.Series, model: str) -> Self:
        vectors = embed(list(texts), model)
        _, lengths, directions = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
        kept = min(TITLE_DIMENSIONS, len(texts) - 1)
        spread = np.sqrt((lengths[:kept] ** 2).sum() / len(texts)) + 1e-6
        directions = directions[:kept] / spread
        return cls(model=model, mean=vectors.mean(axis=0).tolist(), directions=directions.tolist())

    def encode(self, texts: pd.Series) -> np.ndarray:
        encoded = np.zeros((len(texts), len(self.directions)))
        if texts.count():
            centred = embed(list(texts.dropna()), self.model) - self.mean
            encoded[texts.notna()] = centred @ np.array(self.directions).T
        return encoded


class ItemEncoding(Settings):
    columns: Columns
    titles: Titles | None
    known: tuple[str, ...]  # ids that were shown often enough to get a bias, most shown first
    staples: int  # how many of them are in so many slates that they act as labels, such as "train"

    @classmethod
    def fit(cls, items: pd.DataFrame, slates: Slates, embedding_model: str) -> Self:
        showings = np.bincount(slates.item[slates.shown], minlength=len(items))
        shown = items[showings > 0]
        texts = titles(shown).dropna().drop_duplicates()
        known = np.argsort(-showings, kind="stable")[: min((showings >= FEWEST_SHOWINGS).sum(), MOST_KNOWN)]
        return cls(
            columns=Columns.fit(shown.drop(columns="title", errors="ignore")),
            titles=Titles.fit(texts, embedding_model) if len(texts) > 1 else None,
            known=tuple(items.index[known]),
            staples=min(int((showings[known] >= STAPLE_SHARE * len(slates.item)).sum()), MOST_STAPLES),
        )

    def encode(self, items: pd.DataFrame) -> ItemVectors:
        attributes = self.columns.encode(items)
        # Halved, a number varies about as much as a flag, and the penalty treats both alike.
        attributes[:, : len(self.columns.numbers)] /= 2
        slot = pd.Index(self.known, dtype="str").get_indexer(items.index) + 1
        return ItemVectors(
            attributes=with_absent(attributes),
            title=with_absent(
                self.titles.encode(titles(items)) if self.titles else np.zeros((len(items), 0))
            ),
            staple=with_absent(slot[:, None] == np.arange(1, self.staples + 1)),
            slot=np.append(slot, 0),
        )


def with_absent(vectors: np.ndarray) -> np.ndarray:
    return np.pad(vectors.astype(np.float32), ((0, 1), (0, 0)))
