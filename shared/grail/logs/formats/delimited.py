"""CSV and TSV."""

import csv
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_CELL_CHARACTERS, MOST_ROW_BYTES, MOST_TABLE_BYTES
from grail.core.progress import track
from grail.logs.formats.grid import HEADER_SEARCH_ROWS, CountRequired, Header, Row, find_header, to_columns
from grail.logs.formats.sizes import check_bytes, check_shape, count_lines

DELIMITERS = ",;\t|"
DECIMALS = r"[-+]?(?:\d+{mark}(?:\d\d?|\d{{4,}})|0{mark}\d+)"  # too few or many digits to be thousands
SAMPLE_ROWS = 5000


def read_delimited(path: Path, count_required: CountRequired) -> tuple[pd.DataFrame, bool]:
    """The cells, and whether the file writes decimals with a comma."""
    check_bytes(path, path.stat().st_size, MOST_TABLE_BYTES)
    line_count = count_lines(path)
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_ROW_BYTES))  # as long as a line can be
    with path.open(encoding="utf-8-sig", newline="") as file:
        header, delimiter = _find_layout(path, list(islice(file, HEADER_SEARCH_ROWS)), count_required)
        file.seek(0)
        *_, names = islice(_rows(path, file, delimiter), header.rows_above + 1)
        check_shape(path, line_count, len(names))
        first_row = header.rows_above + 2
        rows = _rows(path, track(file, f"Reading {path.name}", line_count), delimiter, first_row, strict=True)
        cells = to_columns(str(path), names, rows, first_row)
    return cells, delimiter != "," and _has_decimal_commas(cells, delimiter)


def _find_layout(path: Path, lines: list[str], count_required: CountRequired) -> tuple[Header, str]:
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty. Export it again.")
    if "\0" in lines[0]:
        raise InputError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.")
    headers = {}
    for delimiter in DELIMITERS:
        check_shape(path, 0, lines[0].count(delimiter))
        headers[delimiter] = find_header(list(_rows(path, lines, delimiter)), count_required)
    best = max(headers, key=headers.__getitem__)
    return headers[best], best


def _rows(
    path: Path, lines: Iterable[str], delimiter: str, first_row: int = 1, *, strict: bool = False
) -> Iterator[Row]:
    """Only a strict reader notices a quote that is never closed, and has swallowed the rows after it."""
    number = first_row
    try:
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict):
            yield row
            number += 1
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{path}, row {number}: a cell is longer than the limit of {MOST_CELL_CHARACTERS:,} "
                "characters. Shorten it, or close the double quote that opens it."
            ) from error
        raise InputError(
            f"{path}, row {number}: a value starts with a double quote and does not end with one. Put quotes "
            'around the whole value, and write each quote inside it as "".'
        ) from error


def _has_decimal_commas(cells: pd.DataFrame, delimiter: str) -> bool:
    """What the file's other numbers say of one such as 1,234 or 1.234."""
    sample = pd.Series(cells.head(SAMPLE_ROWS).to_numpy().ravel(), dtype="str")
    if sample.str.fullmatch(DECIMALS.format(mark=r"\.")).any():
        return False
    if sample.str.fullmatch(DECIMALS.format(mark=",")).any():
        return True
    return delimiter == ";" and not sample.str.fullmatch(r"[-+]?\d+\.\d+").any()
