"""Each vector's nearest others."""

import numpy as np

from grail.core.progress import track
from grail.core.records import ABSENT, batches
from grail.core.retrieval import Ranking

CELL_SIZE = 250  # vectors, on average
REGION_SIZE = 64  # cells, on average
PROBES = 8  # of the regions, and then of their cells
SAMPLE_PER_CENTRE = 64  # of the vectors, to place a cell or a region
PLACING_ROUNDS = 6
MOST_NUMBERS = 1_000_000  # at once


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
    """Inverted lists, since a graph index comes out differently with the number of threads.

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
