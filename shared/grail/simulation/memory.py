"""The candidates of histories that have been met before.

Many simulated people reach the same history, and a refit walks nearly the same paths as its policy.
"""

import threading
from collections.abc import Callable
from itertools import repeat

import numpy as np

from grail.core.records import States
from grail.simulation.draws import Pool

MOST_BYTES = 64_000_000  # for one scenario. The histories met first, which are the commonest, stay.
BYTES_PER_KEY = 120  # beside its content


class PoolMemory:
    """For a retriever that reads only the items of a history, and which of them are of this session."""

    def __init__(self) -> None:
        self._shelves: dict[int, _Shelf] = {}
        self._room = MOST_BYTES
        self._busy = threading.Lock()

    def pool(self, states: States, anchor: int, rank: Callable[[States], Pool]) -> Pool:
        """`rank` is asked once about each new history. An anchor's pools must all be of one width."""
        history = states.history
        codes = np.ascontiguousarray(2 * history.item + history.same_session, dtype=np.int32)
        keys = codes.view(f"V{4 * codes.shape[1]}").ravel().tolist()
        with self._busy:
            shelf = self._shelves.get(anchor)
            known = shelf.rows if shelf else {}
            rows = np.fromiter(map(known.get, keys, repeat(-1)), int, len(keys))
            if shelf and rows.min() >= 0:
                return shelf.take(rows)
            examples = {keys[state]: state for state in np.flatnonzero(rows < 0).tolist()}
            found = rank(states[np.array(list(examples.values()))])
            shelf = self._shelves.setdefault(anchor, _Shelf(found))
            shelf.add(list(examples), found)
            rows[rows < 0] = [shelf.rows[keys[state]] for state in np.flatnonzero(rows < 0).tolist()]
            pool = shelf.take(rows)
            size = len(examples) * (len(keys[0]) + BYTES_PER_KEY + shelf.row_bytes)
            if size <= self._room:
                self._room -= size
            else:
                shelf.forget(list(examples))
            return pool


class _Shelf:
    """Pools of one width, in arrays that grow."""

    def __init__(self, example: Pool) -> None:
        self.rows: dict[bytes, int] = {}
        self._arrays = [array[:0].copy() for array in vars(example).values()]
        self.row_bytes = sum(array[0].nbytes for array in vars(example).values())

    def take(self, rows: np.ndarray) -> Pool:
        return Pool(*(array.take(rows, axis=0) for array in self._arrays))

    def add(self, keys: list[bytes], pool: Pool) -> None:
        start, end = len(self.rows), len(self.rows) + len(keys)
        if end > len(self._arrays[0]):
            more = (0, end + end // 4 - len(self._arrays[0])), (0, 0)
            self._arrays = [np.pad(array, more) for array in self._arrays]
        Pool(*self._arrays).put(slice(start, end), pool)
        self.rows.update(zip(keys, range(start, end), strict=True))

    def forget(self, last_keys: list[bytes]) -> None:
        for key in last_keys:
            del self.rows[key]
