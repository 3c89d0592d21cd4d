"""Each vector's nearest others."""

import numpy as np

from grail.core.progress import track
from grail.core.records import ABSENT, batches
from grail.core.retrieval import Ranking

CELL_SIZE = 250  # on average
PROBED_CELLS = 8
SAMPLE_PER_CELL = 40  # of the vectors, to place the cells
PLACING_ROUNDS = 6
MOST_COSINES = 4_000_000  # at once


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

    All who probe a cell do so in one matrix product. faiss's own index takes them singly, and copies them.
    """
    import faiss

    cells = -(-len(vectors) // CELL_SIZE)
    placing = faiss.Kmeans(
        vectors.shape[1],
        cells,
        niter=PLACING_ROUNDS,
        spherical=True,
        min_points_per_centroid=1,
        max_points_per_centroid=SAMPLE_PER_CELL,
    )
    placing.train(vectors)
    probed = np.vstack(
        [
            placing.index.search(vectors[rows], min(PROBED_CELLS, cells))[1]
            for rows in track(batches(len(vectors), 16_384), "Grouping titles")
        ]
    )
    best = faiss.ResultHeap(len(vectors), count, keep_max=True)
    lists = zip(_rows_by_cell(probed[:, :1], cells), _rows_by_cell(probed, cells), strict=True)
    for members, askers in track(lists, "Comparing titles", cells):
        theirs = vectors[members].T
        for rows in batches(len(askers), MOST_COSINES // len(members) + 1) if len(members) else ():
            best.add_result_subset(askers[rows], vectors[askers[rows]] @ theirs, members)
    best.finalize()
    return best.D, best.I


def _rows_by_cell(probed: np.ndarray, cells: int) -> list[np.ndarray]:
    rows = probed.argsort(axis=None, kind="stable") // probed.shape[1]
    return np.split(rows, np.bincount(probed.ravel(), minlength=cells).cumsum()[:-1])
