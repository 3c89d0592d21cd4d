"""Each vector's nearest others."""

import numpy as np

from grail.core.progress import track
from grail.core.records import ABSENT, batches
from grail.core.retrieval import Ranking

PROBED_CELLS = 8
FEWEST_PER_CELL = 40  # faiss warns below this


def nearest(vectors: np.ndarray, count: int, exact_limit: int) -> Ranking:
    """[N, count] rows of `vectors`, which have length one, by cosine. No row is its own neighbour."""
    import faiss  # slow, and logs without titles never need it

    total, width = vectors.shape
    index: faiss.Index
    if total <= exact_limit:
        index = faiss.IndexFlatIP(width)
    else:
        # Inverted lists, because a graph index comes out differently with the number of threads.
        cells = max(min(int(4 * total**0.5), total // FEWEST_PER_CELL), 1)
        index = faiss.index_factory(width, f"IVF{cells},Flat", faiss.METRIC_INNER_PRODUCT)
        index.train(vectors)
        faiss.extract_index_ivf(index).nprobe = PROBED_CELLS
    index.add(vectors)
    parts = [
        index.search(vectors[rows], count + 1) for rows in track(batches(total, 4096), "Comparing titles")
    ]
    cosine, row = map(np.vstack, zip(*parts, strict=True))
    return Ranking.best(np.where(row == np.arange(total)[:, None], ABSENT, row), cosine, count)
