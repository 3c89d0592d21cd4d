"""CSV and TSV."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_CELL_CHARACTERS, MOST_ROW_BYTES
from grail.core.progress import track
from grail.logs.formats.grid import HEADER_SEARCH_ROWS, CountRequired, Row, find_header, has_id, to_columns
from grail.logs.formats.sizes import check_shape, open_lines

DELIMITERS = ",;\t|"
BETWEEN_CELLS = re.compile(f'["{DELIMITERS}]')
QUOTED_CELL = re.compile(rf'(?<![^{DELIMITERS}\n])(?:"[^"]*")+')
QUOTED_HEADER = r'"[^"]*"(?:([,;\t| ])"[^"]*")+\s*'  # as R writes it
DECIMALS = r"[-+]?(?:\d+{mark}(?:\d\d?|\d{{4,}})|0{mark}\d+)"  # too few or many digits to be thousands
SAMPLE_ROWS = 5000
SAMPLE_CHARACTERS = 50_000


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
    """The separator is one that the header has. Only a TSV can do without quoting."""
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
    """R's `write.table` starts each row with its name or number, and puts no heading over these."""
    header, *body = [row for row in rows if row] or [[]]
    body = body[:-1] or body  # the sample may end inside a cell
    names = {row[0] for row in body if len(row) == len(header) + 1}
    is_likely = is_from_r or (delimiter == "\t" and all(map(str.isdigit, names)))
    return is_likely and len(names) == len(body) and any(row[-1] for row in body)


def _without_bare_na(lines: Iterable[str], delimiter: str) -> Iterator[str]:
    """Where text is quoted, NA without quotes is R's missing value."""
    bare = re.compile(rf'("[^"]*"?)|(?<![^{delimiter}])NA(?![^{delimiter}\r\n])')
    opened = ""  # the quote of a cell that goes on from the line before
    for line in lines:
        yield bare.sub(lambda found: found[1] or '""', opened + line)[len(opened) :] if "NA" in line else line
        opened = '"' * ((len(opened) + line.count('"') - line.count('\\"')) % 2)


def _rows(path: Path, lines: Iterable[str], dialect: dict[str, Any], number: int = 1) -> Iterator[Row]:
    """Only a strict reader notices a quote that is never closed, and has swallowed the rows after it."""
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
