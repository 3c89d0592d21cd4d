"""Looking up many cells of sparse matrices."""

import numpy as np
import pandas as pd
from scipy import sparse


class Cells:
    """Matrices of one shape, with no negative entry, behind one hash table.

    SciPy's own look-up reads through a row for each cell, and a popular item's row is long.
    """

    def __init__(self, **matrices: sparse.csr_array) -> None:
        first, *others = matrices.values()
        stored = sum(others, first).tocoo()
        self._width = first.shape[1]
        self._keys = pd.Index(self._key(stored.row, stored.col))
        self._values = {name: self._spread(matrix.tocoo()) for name, matrix in matrices.items()}

    def at(self, rows: np.ndarray, columns: np.ndarray, *names: str) -> list[np.ndarray]:
        """Each named matrix's values. `rows` and `columns` broadcast, and ABSENT finds zero."""
        found = self._find(rows, columns)
        return [self._values[name].take(found) for name in names]

    def _spread(self, matrix: sparse.coo_array) -> np.ndarray:
        values = np.zeros(len(self._keys) + 1, dtype=matrix.dtype)
        values[self._find(matrix.row, matrix.col)] = matrix.data
        return values

    def _find(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        keys = self._key(rows, columns)
        return self._keys.get_indexer(keys.ravel()).reshape(keys.shape)

    def _key(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return rows.astype(np.int64) * (self._width + 1) + columns
