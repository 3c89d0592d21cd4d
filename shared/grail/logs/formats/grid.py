"""Rows of text, as a CSV file or a sheet holds them: finding the header, and making columns."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from grail.core.errors import InputError
from grail.core.text import column_name
from grail.logs.formats.cells import TEXT, check_shape, tidy

Row: TypeAlias = Sequence[str]
CountRequired: TypeAlias = Callable[[Row], int]  # how many of the required columns a row names
HEADER_SEARCH_ROWS = 100
USUAL_IDS = r"(person|item|user|respondent|participant|worker)_?id|responseid|startdate|v1"
BATCH_CELLS = 100_000
JOINED_BATCHES = 50  # many small arrays leave gaps in memory, half as large again as they are


class Header(NamedTuple):
    """Of two candidates, the greater is the likelier."""

    required: int
    first_with_id: int
    rows_as_wide: int
    words: int
    earliness: int

    @property
    def rows_above(self) -> int:
        return -self.earliness


def find_header(rows: Sequence[Row], count_required: CountRequired) -> Header:
    """The row that holds the required columns. A title may stand above it."""
    widths = Counter(len(row) for row in rows if len(row) > 1)
    first = next((place for place, row in enumerate(rows) if has_id(row) and sum(map(bool, row)) > 1), None)
    return max(
        (
            Header(count_required(row), place == first, widths[len(row)], sum(map(_is_word, row)), -place)
            for place, row in enumerate(rows)
            if any(row)
        ),
        default=Header(-1, 0, 0, 0, 0),
    )


def has_id(row: Row) -> bool:
    return any(re.fullmatch(USUAL_IDS, column_name(cell)) for cell in row if len(cell) < 20)


def is_unnamed(heading: object) -> bool:
    """Such a column holds exported row numbers, or nothing."""
    return column_name(heading) == "" or column_name(heading).startswith("unnamed:")


def to_columns(name: str, header: Row, rows: Iterable[Row], first_row: int) -> pd.DataFrame:
    """Empty rows are left out, and short ones are filled up."""
    columns: list[list[pa.Array]] = [[] for _ in header]
    numbers, kept = [np.zeros(0, dtype=np.int64)], 0
    for texts, widths in _batches(rows):
        cells, offsets = tidy(pa.array(texts, TEXT)), np.cumsum([0, *widths])
        filled = np.flatnonzero(pc.is_valid(cells).to_numpy(zero_copy_only=False))
        row_of = np.repeat(np.arange(len(widths)), widths)[filled]
        if len(beyond := row_of[filled - offsets[row_of] >= len(header)]):
            raise InputError(
                f"{name}, row {first_row + beyond[0]}, has more cells than the header's {len(header)}. Name "
                "every column, and put double quotes around any value that holds the separator."
            )
        used = row_of[np.diff(row_of, prepend=-1) > 0]
        kept += len(used)
        check_shape(name, kept, len(header))
        starts, ends = offsets[used], offsets[used + 1]
        for place, column in enumerate(columns):
            column.append(cells.take(pa.array(starts + place, mask=starts + place >= ends)))
            if len(numbers) % JOINED_BATCHES == 0:
                column[-JOINED_BATCHES:] = [pa.concat_arrays(column[-JOINED_BATCHES:])]
        numbers.append(first_row + used)
        first_row += len(widths)
    series = {place: pd.array(pa.chunked_array(column, TEXT), "str") for place, column in enumerate(columns)}
    return pd.DataFrame(series, index=np.concatenate(numbers)).set_axis(list(header), axis="columns")


def _is_word(cell: str) -> bool:
    return any(map(str.isalpha, cell[:100]))


def _batches(rows: Iterable[Row]) -> Iterator[tuple[list[str], list[int]]]:
    """The cells of many rows in one list, and the width of each row."""
    texts: list[str] = []
    widths: list[int] = []
    for row in rows:
        texts += row
        widths.append(len(row))
        if len(texts) + len(widths) >= BATCH_CELLS:
            yield texts, widths
            texts, widths = [], []
    yield texts, widths
