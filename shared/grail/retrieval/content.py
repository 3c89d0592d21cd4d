"""The titles and attributes of items, and their nearest neighbours. A new item has nothing else."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.randomness import id_keys
from grail.core.records import ABSENT, batches
from grail.core.retrieval import Ranking
from grail.core.settings import Settings
from grail.features.embeddings import embed, titles
from grail.retrieval.settings import RetrievalSettings

# For the search of nearest neighbours.
CELL_SIZE = 250  # vectors, on average
REGION_SIZE = 64  # cells, on average
PROBES = 8  # of the regions, and then of their cells
SAMPLE_PER_CENTRE = 64  # of the vectors, to place a cell or a region
PLACING_ROUNDS = 6
MOST_NUMBERS = 1_000_000  # at once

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
class Searched:
    """The neighbours of one list of titles. They are stored, since a long list takes minutes to search."""

    title_keys: np.ndarray  # [N]
    near: np.ndarray


@dataclass(frozen=True, eq=False)
class Content:
    """A catalogue's content as arrays. Each has a last row of missing values, so that ABSENT indexes it."""

    items: pd.DataFrame
    attributes: Attributes
    labels: np.ndarray  # [N + 1, labels] a code for each value, or ABSENT
    numbers: np.ndarray  # [N + 1, numbers]
    titled: np.ndarray  # [N + 1]
    vectors: np.ndarray  # [N + 1, D] zero without a title
    near: np.ndarray  # [N + 1, K] each item's neighbours, nearest first, or ABSENT

    @classmethod
    def of(
        cls,
        items: pd.DataFrame,
        attributes: Attributes,
        settings: RetrievalSettings,
        known: dict[str, np.ndarray],
        searched: Searched | None = None,
    ) -> Self:
        """Embeds the titles that are not `known`, and reuses `searched` if the titles are the same."""
        table = _columns(items, attributes)
        codes = [np.append(pd.factorize(table[name])[0], ABSENT) for name in attributes.labels]
        numbers = table[list(attributes.numbers)].to_numpy(np.float32)
        vectors = _vectors(titles(items), settings.embedding_model, known)
        titled = np.asarray(vectors.any(axis=1))
        if searched and np.array_equal(searched.title_keys, _title_keys(items)):
            near = searched.near
        else:
            near = _near(vectors, np.flatnonzero(titled), settings)
        return cls(
            items=items,
            attributes=attributes,
            labels=np.array(codes, dtype=np.int32).reshape(len(codes), len(items) + 1).T,
            numbers=np.pad(numbers, ((0, 1), (0, 0)), constant_values=np.nan),
            titled=titled,
            vectors=vectors,
            near=near,
        )

    @property
    def searched(self) -> Searched:
        return Searched(_title_keys(self.items), self.near)

    def vectors_by_title(self) -> dict[str, np.ndarray]:
        rows = np.flatnonzero(self.titled)
        texts = titles(self.items).iloc[rows].tolist()
        return {text: self.vectors[row] for text, row in zip(texts, rows, strict=True)}


def _title_keys(items: pd.DataFrame) -> np.ndarray:
    return id_keys(titles(items).fillna("").tolist())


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
    vectors = np.zeros((len(texts) + 1, len(known[texts.iloc[rows[0]]])), dtype=np.float32)
    for row, text in zip(rows, texts.iloc[rows].tolist(), strict=True):
        vectors[row] = known[text]
    return vectors


def _near(vectors: np.ndarray, rows: np.ndarray, settings: RetrievalSettings) -> np.ndarray:
    if not len(rows):
        return np.full((len(vectors), 0), ABSENT)
    near = np.full((len(vectors), SPARE_NEIGHBOURS * settings.neighbours), ABSENT, dtype=np.int32)
    titled = vectors[:-1] if len(rows) == len(vectors) - 1 else vectors[rows]  # a copy can take gigabytes
    found = nearest(titled, near.shape[1], settings.exact_search_limit)
    # Cosines that differ only in their last digits count as equal, and the earlier item comes first.
    order = np.lexsort([found.item, -(found.score + 2)])
    near[rows] = np.append(rows, ABSENT)[np.take_along_axis(found.item, order, axis=1)]
    return near


def nearest(vectors: np.ndarray, count: int, exact_limit: int) -> Ranking:
    """[N, count] rows of `vectors`, which have length one, by cosine. No row is its own neighbour."""
    search = _among_all if len(vectors) <= exact_limit else _among_near_cells
    cosine, row = search(vectors, count + 1)
    return Ranking.best(np.where(row == np.arange(len(row))[:, None], ABSENT, row), cosine, count)


def _among_all(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    import faiss  # slow, and logs without titles never need it

    parts = [
        faiss.knn(vectors[rows], vectors, count, faiss.METRIC_INNER_PRODUCT)
        for rows in track(batches(len(vectors), 4096), "Comparing titles")
    ]
    cosine, row = map(np.vstack, zip(*parts, strict=True))
    return cosine, row


def _among_near_cells(vectors: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Searches inverted lists, since a graph index comes out differently with the number of threads.

    Cells are grouped in regions, so that a vector is compared with few cells however many there are.
    """
    regions = _centres(vectors, -(-len(vectors) // (CELL_SIZE * REGION_SIZE)))
    everywhere = np.zeros((len(vectors), 1), dtype=int)
    _, near_regions = _search(vectors, everywhere, regions, np.zeros(len(regions), dtype=int), PROBES)
    by_region = [
        _centres(vectors[rows], -(-len(rows) // CELL_SIZE)) if len(rows) else vectors[:0]
        for rows in track(_rows_by_list(near_regions[:, :1], len(regions)), "Grouping titles")
    ]
    region_of_cell = np.arange(len(regions)).repeat([len(cells) for cells in by_region])
    _, near_cells = _search(vectors, near_regions, np.vstack(by_region), region_of_cell, PROBES)
    return _search(vectors, near_cells, vectors, near_cells[:, 0], count)


def _centres(vectors: np.ndarray, count: int) -> np.ndarray:
    import faiss

    placing = faiss.Kmeans(
        vectors.shape[1],
        count,
        niter=PLACING_ROUNDS,
        spherical=True,
        min_points_per_centroid=1,
        max_points_per_centroid=SAMPLE_PER_CENTRE,
    )
    placing.train(vectors)
    return np.asarray(placing.centroids)


def _search(
    queries: np.ndarray, probed: np.ndarray, targets: np.ndarray, homes: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Cosines and rows of the nearest targets in each query's `probed` lists. `homes` is each target's list.

    All who probe a list do so in one matrix product. faiss's own index takes them singly, and copies them.
    """
    import faiss

    best, lists = faiss.ResultHeap(len(queries), count, keep_max=True), homes.max() + 1
    pairs = zip(_rows_by_list(homes[:, None], lists), _rows_by_list(probed, lists), strict=True)
    for members, askers in track(pairs, "Comparing titles", lists):
        theirs = targets[members].T
        for rows in batches(len(askers), MOST_NUMBERS // max(theirs.shape) + 1) if len(members) else ():
            best.add_result_subset(askers[rows], queries[askers[rows]] @ theirs, members)
    best.finalize()
    return best.D, best.I


def _rows_by_list(named: np.ndarray, lists: int) -> list[np.ndarray]:
    """For each list, the rows of `named` [N, K] that hold its number."""
    order = named.argsort(axis=None, kind="stable")
    ends = named.take(order).searchsorted(np.arange(lists + 1))
    return np.split(order // named.shape[1], ends)[1:-1]
