"""How far each option is like what the person chose before."""

from collections.abc import Iterable

import numpy as np
from scipy import sparse

from grail.core.records import ABSENT
from grail.features.columns import Columns


class Earlier:
    """A person's earlier actions that are `eligible` [B, H], for comparing options with their last and mean.

    People go on the last axis of the small arrays, since NumPy is slow over a short one.
    """

    def __init__(self, eligible: np.ndarray) -> None:
        self._eligible = np.ascontiguousarray(eligible.T)
        self.count = self._eligible.sum(axis=0)
        self._share = (1 / self.count.clip(min=1)).astype(np.float32)
        self._cells = np.flatnonzero(eligible)
        ends = self.count.cumsum()
        self._bounds, self._weights = np.append(0, ends), self._share.repeat(self.count)
        self._last = np.append(0, self._cells)[ends]

    def rows(self, table: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[B, D] the last and the mean of `rows` [B, H] of a table whose ABSENT row is zero."""
        last = table.take(self._last_of(rows), axis=0)
        if not table.shape[1]:
            return last, last
        if not len(self._cells):
            return last, np.zeros_like(last)
        used = rows.take(self._cells) % len(table)
        return last, sparse.csr_array((self._weights, used, self._bounds), (len(last), len(table))) @ table

    def matches(self, options: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[M, B] whether each of `options` [B, M] is the last of `values` [B, H], and its share of them."""
        options = np.ascontiguousarray(options.T)
        share = np.zeros(options.shape, dtype=np.float32)
        for value, eligible in zip(np.ascontiguousarray(values.T), self._eligible, strict=True):
            share += (options == value) * (eligible * self._share)
        return (options == self._last_of(values)) & (self.count > 0), share

    def _last_of(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.count > 0, values.take(self._last), ABSENT)


def likeness(options: np.ndarray, earlier: np.ndarray, columns: Columns) -> np.ndarray:
    """[attributes, M, B] how far `options` [B, M, ·] agree with `earlier` [B, ·] in their first columns."""
    widths = [1] * len(columns.numbers) + [len(values) for values in columns.categories.values()]
    attribute_of_column = np.eye(len(widths), dtype=np.float32).repeat(widths, axis=0)
    # Two values are not alike just for being pooled.
    attribute_of_column[np.cumsum(widths, dtype=int)[_attributes(columns, columns.pooled)] - 1] = 0
    count, size, used = *options.shape[:2], len(attribute_of_column)
    products = (options[..., :used] * earlier[:, None, :used]).reshape(count * size, used)
    return (products @ attribute_of_column).reshape(count, size, len(widths)).T


def whole_likenesses(options: np.ndarray, earlier: tuple[np.ndarray, np.ndarray]) -> list[np.ndarray]:
    """[M, B] how far `options` [B, M, ·] agree in all columns with the last choice, and the mean one."""
    return [np.einsum("bmd,bd->mb", options, each) / max(options.shape[2], 1) ** 0.5 for each in earlier]


def likenesses(
    options: np.ndarray,
    earlier: tuple[np.ndarray, np.ndarray],
    codes: tuple[np.ndarray, np.ndarray],
    chosen: Earlier,
    columns: Columns,
) -> list[np.ndarray]:
    """[M, B] for each attribute: its `likeness` to the last choice, and then to the mean one.

    `codes` are the tail's, of the options [B, M, ·] and of the history [B, H, ·].
    """
    alike = [likeness(options, each, columns) for each in earlier]
    for column, attribute in enumerate(_attributes(columns, columns.tail)):
        own, before = (each[..., column] for each in codes)
        for table, matches in zip(alike, chosen.matches(own, before), strict=True):
            table[attribute] += matches * (own.T > 0)
    return [row for table in alike for row in table]


def _attributes(columns: Columns, names: Iterable[str]) -> list[int]:
    place = {name: len(columns.numbers) + index for index, name in enumerate(columns.categories)}
    return [place[name] for name in names]
