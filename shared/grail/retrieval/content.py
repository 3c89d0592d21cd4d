"""What items are, apart from who chose them: their titles and attributes. New items have nothing else."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.errors import InputError
from grail.core.records import ABSENT
from grail.core.settings import Settings
from grail.retrieval.neighbours import nearest
from grail.retrieval.selection import item_rows
from grail.retrieval.settings import RetrievalSettings
from grail.text.embeddings import embed, titles

MOST_ATTRIBUTES = 8  # of each kind
SPARE_NEIGHBOURS = 4  # times as many are kept as are used, since a query may not allow them all

log = logging.getLogger(__name__)


class Attributes(Settings):
    """The columns of the items that the ranker uses."""

    labels: tuple[str, ...]
    numbers: tuple[str, ...]

    @classmethod
    def of(cls, items: pd.DataFrame) -> Self:
        varied = items.drop(columns="title", errors="ignore").loc[:, lambda table: table.nunique() > 1]
        numbers = [name for name, cells in varied.items() if pd.api.types.is_float_dtype(cells)]
        # A label that no two items share says nothing about a pair of them.
        labels = [
            name
            for name, cells in varied.items()
            if name not in numbers and cells.dropna().duplicated().any()
        ]
        return cls(labels=tuple(labels[:MOST_ATTRIBUTES]), numbers=tuple(numbers[:MOST_ATTRIBUTES]))


@dataclass(frozen=True, eq=False)
class Content:
    """Each array has a last row of missing values, so that ABSENT indexes it."""

    items: pd.DataFrame
    attributes: Attributes
    labels: np.ndarray  # [N + 1, labels] a code for each value, or ABSENT
    numbers: np.ndarray  # [N + 1, numbers]
    titled: np.ndarray  # [N + 1]
    vectors: np.ndarray  # [N + 1, D] zero without a title
    near: sparse.csr_array  # [N + 1, N + 1] above zero for each item's neighbours, and higher the nearer

    @classmethod
    def of(
        cls,
        items: pd.DataFrame,
        attributes: Attributes,
        settings: RetrievalSettings,
        known: dict[str, np.ndarray],
    ) -> Self:
        """Titles whose vectors are not `known` are embedded."""
        table = _columns(items, attributes)
        codes = [np.append(pd.factorize(table[name])[0], ABSENT) for name in attributes.labels]
        numbers = table[list(attributes.numbers)].to_numpy(np.float32)
        vectors = _vectors(titles(items), settings.embedding_model, known)
        titled = np.count_nonzero(vectors, axis=1) > 0
        return cls(
            items=items,
            attributes=attributes,
            labels=np.array(codes, dtype=np.int32).reshape(len(codes), len(items) + 1).T,
            numbers=np.pad(numbers, ((0, 1), (0, 0)), constant_values=np.nan),
            titled=titled,
            vectors=vectors,
            near=_near(vectors, np.flatnonzero(titled), settings),
        )

    def vectors_by_title(self) -> dict[str, np.ndarray]:
        rows = np.flatnonzero(self.titled)
        return dict(zip(titles(self.items).iloc[rows], self.vectors[rows], strict=True))


def _columns(items: pd.DataFrame, attributes: Attributes) -> pd.DataFrame:
    names = [*attributes.labels, *attributes.numbers]
    if absent := [name for name in names if name not in items]:
        log.warning(
            "The items lack what the retriever was fitted with: %s. It ranks without.", ", ".join(absent)
        )
    table = items.reindex(columns=names)
    for name in attributes.numbers:
        if not pd.api.types.is_float_dtype(table[name]) and table[name].notna().any():
            raise InputError(
                f"The items' column '{name}' held numbers when the retriever was fitted, and now holds text. "
                "Write it as it was then."
            )
    return table


def _vectors(texts: pd.Series, model: str | None, known: dict[str, np.ndarray]) -> np.ndarray:
    rows = np.flatnonzero(texts.notna())
    if model is None or not len(rows):
        return np.zeros((len(texts) + 1, 1), dtype=np.float32)
    if new := sorted(set(texts.iloc[rows]) - set(known)):
        known = known | dict(zip(new, embed(new, model), strict=True))
    found = np.stack([known[text] for text in texts.iloc[rows]])
    vectors = np.zeros((len(texts) + 1, found.shape[1]), dtype=np.float32)
    vectors[rows] = found
    return vectors


def _near(vectors: np.ndarray, rows: np.ndarray, settings: RetrievalSettings) -> sparse.csr_array:
    shape = len(vectors), SPARE_NEIGHBOURS * settings.neighbours
    item, closeness = np.full(shape, ABSENT), np.zeros(shape)
    if len(rows):
        found = nearest(vectors[rows], shape[1], settings.exact_search_limit)
        item[rows], closeness[rows] = np.append(rows, ABSENT)[found.item], found.score + 2
    return item_rows(item, closeness, len(vectors))
