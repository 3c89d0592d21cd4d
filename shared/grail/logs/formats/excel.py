"""Excel workbooks."""

import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_DOCUMENT_BYTES, MOST_PACKING, MOST_SHEET_CELLS
from grail.core.progress import track
from grail.logs.formats.cells import cell_text
from grail.logs.formats.grid import HEADER_SEARCH_ROWS, CountRequired, Row, find_header, to_columns
from grail.logs.formats.sizes import check_bytes

SHEET_ROWS = 2**20  # as many as Excel has
HARMLESS_BYTES = 2**24
# What the readers of ZIP and of XML, and openpyxl itself, raise for a damaged file.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


def read_excel(path: Path, count_required: CountRequired, sheet_name: str) -> pd.DataFrame:
    """The sheet that holds the required columns. Of several, the one called `sheet_name`."""
    import openpyxl

    try:
        _check_packing(path)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="openpyxl")  # about styles and charts
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                return _read_sheet(path, book, count_required, sheet_name)
    except InputError:
        raise
    except DAMAGE as error:
        raise InputError(
            f"{path} is not an Excel workbook, or is damaged or has a password ({error}). Open it, and save "
            "it again as .xlsx."
        ) from error


def _check_packing(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        unpacked = sum(part.file_size for part in archive.infolist())
    check_bytes(f"{path}, unpacked,", unpacked, MOST_DOCUMENT_BYTES)
    if unpacked > max(HARMLESS_BYTES, MOST_PACKING * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to more than {MOST_PACKING} times its size, which is the limit. If it is a real "
            "table, save it as CSV."
        )


def _read_sheet(path: Path, book: Any, count_required: CountRequired, sheet_name: str) -> pd.DataFrame:
    headers = {
        sheet.title: find_header(list(islice(_rows(path, sheet), HEADER_SEARCH_ROWS)), count_required)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
    }
    most = max((header.required for header in headers.values()), default=-1)
    if most < 0:
        raise InputError(f"{path} is empty. Export it again.")
    titles = [title for title, header in headers.items() if header.required == most]
    title, *others = [title for title in titles if title.strip().lower() == sheet_name] or titles
    if others and most:
        raise InputError(
            f"{path} has the columns on several sheets: {', '.join(titles)}. Name the one to read "
            f"'{sheet_name}', or hide the others."
        )
    above = headers[title].rows_above
    rows = _filled(book[title], islice(_rows(path, book[title]), above, None), above + 1)
    names, below = next(rows), next(rows, [])
    # Further right than these two, a cell has no column, and is a note in the margin.
    names = [*names, *[""] * (len(below) - len(names))]
    within = (row[: len(names)] for row in track(chain([below], rows), f"Reading {path.name}"))
    return to_columns(str(path), names, within, above + 2)


def _filled(sheet: Any, rows: Iterator[list[str]], header_row: int) -> Iterator[Row]:
    """Below the header, a merged cell's value holds for all that it covers, unless it is a note."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as source:  # a sheet that is read as a stream does not list them
        merged = re.findall(rb"mergeCell ref=.([A-Z]+\d+:[A-Z]+\d+)", source.read())
    starting = defaultdict(list)
    for left, top, right, bottom in (range_boundaries(each.decode()) for each in merged):
        starting[top].append((left - 1, right, bottom))
    spans: list[tuple[int, int, int, str]] = []
    for number, row in enumerate(rows, header_row):
        spans = [span for span in spans if span[2] >= number]
        if number > header_row and sum(map(bool, row)) > 1:
            spans += [(*span, "".join(row[span[0] : span[0] + 1])) for span in starting.pop(number, ())]
        for left, right, _, text in spans if any(row) else ():
            row += [""] * (right - len(row))
            row[left:right] = [text] * (right - left)
        yield row


def _rows(path: Path, sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # some programs state a size that is too small
    cell_count = characters = 0
    for number, cells in enumerate(sheet.iter_rows(), 1):
        row = ["" if cell.value is None else _text(cell) for cell in cells]
        cell_count, characters = cell_count + len(row), characters + sum(map(len, row))
        if number > SHEET_ROWS or cell_count > MOST_SHEET_CELLS:
            raise InputError(
                f"{path}, sheet '{sheet.title}', is past the limit of {SHEET_ROWS:,} rows or "
                f"{MOST_SHEET_CELLS:,} cells. Save it as CSV."
            )
        check_bytes(path, characters, MOST_DOCUMENT_BYTES)  # one stored text can fill every cell
        yield row


def _text(cell: Any) -> str:
    """The id 007 is often the number 7 with the format 000."""
    text = cell_text(cell.value)
    if cell.data_type == "n" and text.isdigit() and re.fullmatch("0+", cell.number_format):
        return text.zfill(len(cell.number_format))
    return text
