"""Reading one table from a file or a DataFrame, keeping track of where each row came from."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn, TypeAlias

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_CELL_CHARACTERS
from grail.core.names import column_name
from grail.logs.formats import qualtrics
from grail.logs.formats.delimited import read_delimited
from grail.logs.formats.excel import read_excel
from grail.logs.formats.frames import frame_cells, read_parquet
from grail.logs.formats.grid import CountRequired
from grail.logs.formats.json_records import JSON_SUFFIXES, record_cells
from grail.logs.formats.labelled import read_labelled

TableSource: TypeAlias = str | Path | pd.DataFrame
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
LABELLED_SUFFIXES = (".dta", ".sav", ".zsav")
SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", *EXCEL_SUFFIXES, *LABELLED_SUFFIXES, *JSON_SUFFIXES)
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".rds", ".rdata", ".sas7bdat", ".zip", ".gz")
SAVE_AS = "Unpack it if it is an archive, or save it as .csv, .xlsx, .dta, .sav, .jsonl or .parquet."
SUMMARY_ROW = r"(grand )?totals?:?|sum|average|mean"


@dataclass(frozen=True)
class Table:
    """Every cell as text, or missing where it was empty. The index is the row number that the user sees."""

    name: str
    cells: pd.DataFrame
    decimal_comma: bool = False  # whether 1,234 is a little over one, and 1.234 over a thousand
    codes: pd.DataFrame = field(default_factory=pd.DataFrame)  # behind the columns that hold value labels
    bookkeeping: tuple[str, ...] = ()  # columns that a survey platform added, which describe nobody

    def refuse(self, bad: pd.Series, column: str, problem: str) -> NoReturn:
        """Stops at the first row that `bad` marks. `{value}` in the problem stands for its cell."""
        rows = bad.index[bad.to_numpy()]
        cell = self.cells.at[rows[0], column] if column in self.cells else None
        value = "an empty cell" if pd.isna(cell) else repr(str(cell)[:60])
        others = f" ({len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
        raise InputError(
            f"{self.name}, row {rows[0]}, column '{column}'{others}: {problem.replace('{value}', value)}"
        )

    def check(self, bad: pd.Series, column: str, problem: str) -> None:
        if bad.any():
            self.refuse(bad, column, problem)

    def as_codes(self, column: str) -> "Table":
        """With the numbers of a Stata or SPSS column in place of their labels."""
        return replace(self, cells=self.cells.assign(**{column: self.codes[column]}), codes=pd.DataFrame())


def read_table(
    source: TableSource,
    name: str,
    required: Collection[str],
    renames: Mapping[str, str] | None = None,
    *,
    rename_in: str | None = None,
) -> Table:
    """Reads a table that has the `required` columns, once `renames` (ours to the user's) is applied.

    `name` stands for a DataFrame in messages, and tells which of several sheets to read.
    """
    ours = {column_name(theirs): our for our, theirs in (renames or {}).items()}

    def count_required(row: Collection[str]) -> int:
        return len({ours.get(name, name) for name in map(column_name, row)} & set(required))

    if isinstance(source, pd.DataFrame):
        table = Table(name, frame_cells(source))
    else:
        with reading(source):
            table = _read_file(Path(source), count_required, name.removeprefix("the "))
    header_rows = qualtrics.extra_header_rows(table.cells, count_required, len(set(required)))
    cells = _without_repeated_headers(table.cells.iloc[header_rows:])
    cells = _named(cells, table.name, ours).dropna(how="all")
    if not isinstance(source, pd.DataFrame):
        cells = _unescaped(cells)
    codes = _named(table.codes, table.name, ours)
    table = replace(table, cells=cells, codes=codes, bookkeeping=qualtrics.bookkeeping(cells, header_rows))
    for column in required:
        if column not in cells:
            place = rename_in or f'dataset.toml, under [columns], as {column} = "…"'
            raise InputError(
                f"{table.name} has no column '{column}', only: {', '.join(cells.columns)[:300]}. Rename one, "
                f"or give its name in {place}."
            )
    if cells.empty:
        raise InputError(f"{table.name} has a header and no rows. Export it again.")
    for column in cells:
        problem = f"the text is longer than the limit of {MOST_CELL_CHARACTERS:,} characters. Shorten it."
        table.check(cells[column].str.len() > MOST_CELL_CHARACTERS, column, problem)
    for column in required:
        _check_last_row(table, column)
    return table


@contextmanager
def reading(path: str | Path) -> Iterator[None]:
    """Says why a file cannot be opened, or is not text."""
    try:
        yield
    except UnicodeError as error:
        raise InputError(
            f"{path} is not UTF-8 text. Save it again as UTF-8: in Excel, 'CSV UTF-8'."
        ) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}. Check the path.") from error


def _read_file(path: Path, count_required: CountRequired, sheet_name: str) -> Table:
    name, suffix = str(path), path.suffix.lower()
    if suffix in UNREAD_SUFFIXES:
        raise InputError(f"{path} cannot be read. {SAVE_AS}")
    if suffix == ".parquet":
        return Table(name, frame_cells(read_parquet(path)))
    if suffix in JSON_SUFFIXES:
        return Table(name, record_cells(path))
    if suffix in EXCEL_SUFFIXES:
        return Table(name, read_excel(path, count_required, sheet_name))
    if suffix in LABELLED_SUFFIXES:
        cells, codes = read_labelled(path)
        return Table(name, cells, codes=codes)
    return Table(name, *read_delimited(path, count_required))


def _without_repeated_headers(cells: pd.DataFrame) -> pd.DataFrame:
    """Exports that were joined end to end each bring their own."""
    named = [
        (place, header.strip()) for place, header in enumerate(map(str, cells.columns)) if header.strip()
    ]
    if len(named) < 2:
        return cells
    repeats = pd.Series(True, cells.index)
    for place, header in named:
        repeats &= cells.iloc[:, place] == header
        if not repeats.any():
            return cells
    return cells[~repeats]


def _named(frame: pd.DataFrame, name: str, ours: Mapping[str, str]) -> pd.DataFrame:
    """Drops columns without a header, which hold exported row numbers or nothing, and names the rest."""
    frame = frame.rename(columns=column_name)
    frame = frame.loc[:, (frame.columns != "") & ~frame.columns.astype("str").str.startswith("unnamed:")]
    # A column that has one of our names, while another was given that role, is an ordinary attribute.
    displaced = {our: f"{our}_attribute" for theirs, our in ours.items() if theirs in frame}
    frame = frame.rename(columns={**displaced, **ours}).rename_axis(columns=None)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{name} has two columns named '{twice}'. Rename or remove one.")
    return frame


def _unescaped(cells: pd.DataFrame) -> pd.DataFrame:
    """Undoes the apostrophe with which `export` keeps text from running as a formula. Ids never get one."""
    escaped = [
        column
        for column in cells
        if not column.endswith("_id") and column != "session" and cells[column].str.startswith("'").any()
    ]
    return cells.assign(
        **{name: cells[name].str.replace(r"^'([-+=@])", r"\1", regex=True) for name in escaped}
    )


def _check_last_row(table: Table, column: str) -> None:
    """Totals or a footnote below the table would otherwise count as one more person."""
    cells = table.cells[column]
    last = cells.tail(1)
    remedy = "Remove it or, if it is real, move it further up."
    if last.str.fullmatch(SUMMARY_ROW, case=False).item() and (cells == last.item()).sum() == 1:
        table.refuse(last.notna(), column, f"{{value}} looks like a row of totals. {remedy}")
    stands_alone = table.cells.iloc[-1].count() == 1 < min(table.cells.shape)
    if stands_alone and (is_prose := cells.str.contains(r"\s|```")).iloc[-1] and is_prose.sum() == 1:
        table.refuse(last.notna(), column, f"{{value}} looks like a note below the table. {remedy}")
