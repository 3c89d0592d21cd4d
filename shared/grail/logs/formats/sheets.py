"""Reading CSV and TSV files, and Excel workbooks."""

import csv
import re
import warnings
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import (
    MOST_CELL_CHARACTERS,
    MOST_DOCUMENT_BYTES,
    MOST_PACKING,
    MOST_ROW_BYTES,
    MOST_SHEET_CELLS,
)
from grail.core.progress import track
from grail.logs.formats.cells import (
    HEADER_SEARCH_ROWS,
    CountRequired,
    Row,
    cell_text,
    check_bytes,
    check_shape,
    find_header,
    has_id,
    open_lines,
    to_columns,
)

DELIMITERS = ",;\t|"
BETWEEN_CELLS = re.compile(f'["{DELIMITERS}]')
QUOTED_CELL = re.compile(rf'(?<![^{DELIMITERS}\n])(?:"[^"]*")+')
QUOTED_HEADER = r'"[^"]*"(?:([,;\t| ])"[^"]*")+\s*'  # as R writes it
DECIMALS = r"[-+]?(?:\d+{mark}(?:\d\d?|\d{{4,}})|0{mark}\d+)"  # too few or many digits to be thousands
SAMPLE_ROWS = 5000
SAMPLE_CHARACTERS = 50_000

SHEET_ROWS = 2**20  # as many as Excel has
HARMLESS_BYTES = 2**24
# What the readers of ZIP and of XML, and openpyxl itself, raise for a damaged file.
DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, SyntaxError),
    *(AttributeError, LookupError, TypeError, ValueError),
)


def read_delimited(path: Path, count_required: CountRequired) -> tuple[pd.DataFrame, bool, bool]:
    """The cells, whether the file writes decimals with a comma, and whether its text goes unquoted."""
    csv.field_size_limit(max(csv.field_size_limit(), 2 * MOST_ROW_BYTES))  # as long as a line can be
    file, line_count = open_lines(path)
    with file:
        top = list(islice(file, HEADER_SEARCH_ROWS))
        if not "".join(top).strip() or "\0" in top[0]:
            raise InputError(f"{path} is empty, or is not text. Export it again.")
        check_shape(path, 0, max(map(top[0].count, DELIMITERS)))
        dialect = _dialect(top, file, count_required)
        first = list(_rows(path, top, dialect))
        is_from_r = bool(re.fullmatch(QUOTED_HEADER, top[0])) and '"' in "".join(top[1:])
        if _has_row_names(first, is_from_r, dialect["delimiter"]):
            first[0] = ["", *first[0]]
        above = find_header(first, count_required).rows_above
        file.seek(0)
        lines = track(file, f"Reading {path.name}", line_count)
        lines = _without_bare_na(lines, dialect["delimiter"]) if is_from_r else iter(lines)
        *_, names = islice(_rows(path, lines, dialect), above + 1)
        names = max(names, first[above], key=len)
        check_shape(path, line_count, len(names))
        rows = _rows(path, lines, dialect | {"strict": True}, above + 2)
        cells = to_columns(str(path), names, rows, above + 2)
    decimal_comma = dialect["delimiter"] != "," and _has_decimal_commas(cells, dialect["delimiter"])
    return cells, decimal_comma, not is_from_r


def _dialect(top: list[str], rest: TextIO, count_required: CountRequired) -> dict[str, Any]:
    """The arguments for `csv.reader`. The header holds the separator, and only a TSV can lack quoting."""
    from clevercsv import Detector
    from clevercsv.dialect import SimpleDialect

    named = [(count_required(row), has_id(row)) for row in map(BETWEEN_CELLS.split, top)]
    start = named.index(max(named))
    header = top[start] if any(max(named)) else "".join(top)
    quoted, bare = re.fullmatch(QUOTED_HEADER, header), QUOTED_CELL.sub("", header)
    offered = quoted[1] if quoted else [mark for mark in DELIMITERS if mark in bare]
    later = islice((line for line in rest if '"' in line), HEADER_SEARCH_ROWS) if "\t" in offered else ()
    # The library would take apostrophes for quotes.
    sample = re.sub("['~\0]", "", "".join(chain(top[start:], later))[:SAMPLE_CHARACTERS])
    found = Detector().detect(sample, delimiters=offered) or SimpleDialect("", '"', "")
    delimiter = found.delimiter or next(iter(offered), ",")
    is_plain = delimiter == "\t" and '"' in sample and found.quotechar != '"'
    return {
        "delimiter": delimiter,
        "quoting": csv.QUOTE_NONE if is_plain else csv.QUOTE_MINIMAL,
        "escapechar": "\\" if quoted and found.escapechar == "\\" else None,
    }


def _has_row_names(rows: list[Row], is_from_r: bool, delimiter: str) -> bool:
    """Whether each row starts with a name that has no heading, as R's `write.table` does it."""
    header, *body = [row for row in rows if row] or [[]]
    body = body[:-1] or body  # the sample may end inside a cell
    names = {row[0] for row in body if len(row) == len(header) + 1}
    is_likely = is_from_r or (delimiter == "\t" and all(map(str.isdigit, names)))
    return is_likely and len(names) == len(body) and any(row[-1] for row in body)


def _without_bare_na(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Empties each NA without quotes, which is R's missing value where text is quoted."""
    bare = re.compile(rf'("[^"]*"?)|(?<![^{delimiter}])NA(?![^{delimiter}\r\n])')
    opened = ""  # the quote of a cell that goes on from the line before
    for line in lines:
        yield bare.sub(lambda found: found[1] or '""', opened + line)[len(opened) :] if "NA" in line else line
        opened = '"' * ((len(opened) + line.count('"') - line.count('\\"')) % 2)


def _rows(path: Path, lines: Iterable[str], dialect: dict[str, Any], number: int = 1) -> Iterator[Row]:
    """Parses lines into rows. Only a strict `dialect` notices a quote that is never closed."""
    try:
        for row in csv.reader(lines, skipinitialspace=dialect["delimiter"] != " ", **dialect):
            yield row
            number += 1
    except csv.Error as error:
        problem = (
            f"a cell is longer than the limit of {MOST_CELL_CHARACTERS:,} characters. Shorten it, or close "
            "the double quote that opens it."
            if "field limit" in str(error)
            else "a value starts with a double quote and does not end with one. Put quotes around the whole "
            'value, and write each quote inside it as "".'
        )
        raise InputError(f"{path}, row {number}: {problem}") from error


def _has_decimal_commas(cells: pd.DataFrame, delimiter: str) -> bool:
    """What the file's other numbers say of one such as 1,234 or 1.234."""
    sample = pd.Series(cells.head(SAMPLE_ROWS).to_numpy().ravel(), dtype="str")
    if sample.str.fullmatch(DECIMALS.format(mark=r"\.")).any():
        return False
    if sample.str.fullmatch(DECIMALS.format(mark=",")).any():
        return True
    return delimiter == ";" and not sample.str.fullmatch(r"[-+]?\d+\.\d+").any()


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
        sheet.title: find_header(list(islice(_sheet_rows(path, sheet), HEADER_SEARCH_ROWS)), count_required)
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
    rows = _filled(book[title], islice(_sheet_rows(path, book[title]), above, None), above + 1)
    names, below = next(rows), next(rows, [])
    # Further right than these two, a cell has no column, and is a note in the margin.
    names = [*names, *[""] * (len(below) - len(names))]
    within = (row[: len(names)] for row in track(chain([below], rows), f"Reading {path.name}"))
    return to_columns(str(path), names, within, above + 2)


def _filled(sheet: Any, rows: Iterator[list[str]], header_row: int) -> Iterator[Row]:
    """The rows, with a merged cell's value in all that it covers, unless it is a heading or a note."""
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


def _sheet_rows(path: Path, sheet: Any) -> Iterator[list[str]]:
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
    """A cell as Excel shows it: the id 007 is often the number 7 with the format 000."""
    text = cell_text(cell.value)
    if cell.data_type == "n" and text.isdigit() and re.fullmatch("0+", cell.number_format):
        return text.zfill(len(cell.number_format))
    return text
