"""Reading one table with the row that each cell came from, and writing one that is safe in a spreadsheet."""

import csv
import logging
import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NoReturn, TypeAlias, get_args

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_CELL_CHARACTERS
from grail.core.store import Store
from grail.core.text import column_name, first_few
from grail.logs.description import Column
from grail.logs.formats import surveys
from grail.logs.formats.cells import CountRequired, is_unnamed
from grail.logs.formats.sheets import read_delimited, read_excel
from grail.logs.formats.typed import JSON_SUFFIXES, frame_cells, read_labelled, read_parquet, record_cells

TableSource: TypeAlias = str | Path | pd.DataFrame
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
LABELLED_SUFFIXES = (".dta", ".sav", ".zsav")
TEXT_SUFFIXES = [
    end + packed for end in (".csv", ".tsv", ".tab", ".txt", *JSON_SUFFIXES) for packed in ("", ".gz")
]
SUFFIXES = (*TEXT_SUFFIXES, ".parquet", *EXCEL_SUFFIXES, *LABELLED_SUFFIXES)
UNREAD_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".rds", ".rdata", ".sas7bdat", ".zip", ".gz")
SAVE_AS = "Unpack it if it is an archive, or save it as .csv, .xlsx, .dta, .sav, .jsonl or .parquet."
R_ROUND_NUMBER = r"[1-9](?:\.\d{1,4})?e\+(?:0[5-9]|1[0-4])"  # exact, unlike a spreadsheet's 1.2E+11
SUMMARY_ROW = r"(grand )?totals?:?|sum|average|mean"

NUMBER = r"[-+][\d.]+(?:[eE][-+]?\d+)?"
FORMULA = r"[\t\r]|\s*[-+=@]"
CALL = r"\s*[-+=@][\s\S]*[(|!]"  # a formula that can do more than show an error

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Table:
    """A table of text, missing where a cell was empty. The index is the row number that the user sees."""

    name: str
    cells: pd.DataFrame
    decimal_comma: bool = False  # whether 1,234 is a little over one, and 1.234 over a thousand
    unquoted: bool = False  # whether nothing tells the text NA from R's missing value
    codes: pd.DataFrame = field(default_factory=pd.DataFrame)  # behind the columns that hold value labels
    labels: Mapping[str, Mapping[Any, str]] = field(default_factory=dict)  # of each column's answers
    suspected: Mapping[str, list[int]] = field(default_factory=dict)  # a pool's codes for no answer
    real: Collection[str] = ()  # columns that `[missing]` says hold no codes
    platforms: tuple[str, ...] = ()  # the survey tools that exported it
    bookkeeping: tuple[str, ...] = ()  # columns that a survey platform added, which describe nobody
    headings: Mapping[str, str] = field(default_factory=dict)  # of each column, as the file spells it
    wording: Mapping[str, str] = field(default_factory=dict)  # of each question, where an export gives it
    import_ids: Mapping[str, str] = field(default_factory=dict)  # Qualtrics' third row, as it stands
    previews: tuple[int, ...] = ()  # the rows that `without_previews` left out

    def refuse(self, bad: pd.Series, column: str, problem: str) -> NoReturn:
        """Stops at the first row that `bad` marks. `{value}` in the problem stands for its cell."""
        rows = bad.index[bad.to_numpy()]
        cell = self.cells.at[rows[0], column] if column in self.cells else None
        value = "an empty cell" if pd.isna(cell) else repr(str(cell)[:60])
        others = f" ({len(rows) - 1:,} more like it)" if len(rows) > 1 else ""
        raise InputError(
            f"{self.name}, row {rows[0]}, column '{column}'{others}: {problem.replace('{value}', value)}"
        )

    def refuse_row(self, row: int, column: str, problem: str) -> NoReturn:
        self.refuse(pd.Series(True, [row]), column, problem)

    def check(self, bad: pd.Series, column: str, problem: str) -> None:
        if bad.any():
            self.refuse(bad, column, problem)

    def part(self, rows: pd.Series | np.ndarray) -> "Table":
        """These rows, given as a mask or as places."""
        cells = self.cells.iloc[np.asarray(rows)]
        return replace(self, cells=cells, codes=self.codes.reindex(cells.index))

    def without_previews(self) -> "Table":
        """Without the responses that Qualtrics marks as previews, tests or spam."""
        own = self.cells.filter([name for name in surveys.TRIAL_RUNS if name in self.bookkeeping])
        if "Qualtrics" not in self.platforms or own.empty:
            return self
        is_trial = own.apply(lambda cells: cells.str.fullmatch(surveys.TRIAL_RUNS[cells.name])).any(axis=1)
        # In a table that was tidied, a status of 0 or 1 may be the user's own.
        if self.import_ids and "status" in own:
            is_trial |= own["status"].isin(surveys.TRIAL_CODES)
        if is_trial.all():
            raise InputError(
                f"{self.name} holds only previews and tests. Export it once people have answered."
            )
        return replace(self.part(~is_trial), previews=tuple(own.index[is_trial]))

    def only(self, columns: list[str]) -> "Table":
        return replace(self, cells=self.cells[columns], codes=self.codes.filter(columns))

    def as_codes(self, column: str) -> "Table":
        """With the numbers of a Stata or SPSS column in place of their labels."""
        cells = self.cells.assign(**{column: self.codes[column]})
        return replace(self, cells=cells, codes=self.codes.drop(columns=column))


def read_table(
    source: TableSource,
    name: str,
    required: Collection[str],
    renames: Mapping[str, str] | None = None,
    *,
    rename_in: str | None = None,
    may_lack: Collection[str] = (),
) -> Table:
    """Reads a table that has the `required` columns, once `renames` (ours to the user's) is applied.

    `name` stands for a DataFrame in messages, and tells which of several sheets to read. A required column
    that it `may_lack` is then blank.
    """
    ours = {column_name(theirs): our for our, theirs in (renames or {}).items()}

    def count_required(row: Collection[str]) -> int:
        return len({ours.get(name, name) for name in map(column_name, row)} & set(required))

    if isinstance(source, pd.DataFrame):
        table = Table(name, frame_cells(source))
    else:
        with reading(source):
            table = _read_file(Path(source), count_required, name.removeprefix("the "))
    table = _named(table, count_required, set(required), ours)
    if not isinstance(source, pd.DataFrame):
        table = replace(table, cells=_as_meant(table.cells))
    for column in set(may_lack).intersection(required).difference(table.cells.columns):
        table = replace(table, cells=table.cells.assign(**{column: pd.Series(dtype="str")}))
    cells = table.cells
    for column in required:
        if column not in cells:
            place = rename_in or f'dataset.toml, under [columns], as {column} = "…"'
            raise InputError(
                f"{table.name} has no column '{column}', only: {first_few(cells.columns)}. Rename one, "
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
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot read {path}: {cause}. Check the path, and that the file is whole."
        ) from error


def stem_of(path: str | Path) -> str:
    return Path(Path(path).name.lower().removesuffix(".gz")).stem


def is_readable(path: Path) -> bool:
    return path.name.lower().endswith(SUFFIXES)


def _read_file(path: Path, count_required: CountRequired, sheet_name: str) -> Table:
    name, suffix = str(path), path.suffix.lower()
    if suffix in UNREAD_SUFFIXES and not is_readable(path):
        raise InputError(f"{path} cannot be read. {SAVE_AS}")
    if suffix == ".parquet":
        return Table(name, frame_cells(read_parquet(path)))
    if name.lower().removesuffix(".gz").endswith(JSON_SUFFIXES):
        return Table(name, record_cells(path))
    if suffix in EXCEL_SUFFIXES:
        return Table(name, read_excel(path, count_required, sheet_name), unquoted=True)
    if suffix in LABELLED_SUFFIXES:
        cells, codes, labels = read_labelled(path)
        return Table(name, cells, codes=codes, labels=labels)
    return Table(name, *read_delimited(path, count_required))


def _named(table: Table, count_required: CountRequired, required: set[str], ours: Mapping[str, str]) -> Table:
    """The table with our names for its columns, and without extra header rows or unnamed columns."""
    platform, count = surveys.under_header(table.cells, count_required, len(required))
    header, further = (
        list(map(str, table.cells.columns)),
        table.cells.head(count).fillna("").to_numpy().tolist(),
    )
    cells = table.cells.iloc[count:]
    for row in (header, *further):
        cells = _without_repeats(cells, row)
    headings = surveys.joined_headings(header, *further) if platform == "SurveyMonkey" else header
    parts = {*required, *get_args(Column)}
    names = _names(table.name, headings, ours, parts)
    platforms = dict.fromkeys(filter(None, [platform, *surveys.recognise(cells)]))
    if "item_id" in required:  # a platform's own log can start with a timestamp too
        platforms.pop("Google Forms", None)
    is_own = surveys.own_columns(platforms, headings, further[0] if further else header, cells)
    kept = {"", *(parts - {"title"}), *ours.values()}  # MTurk has a Title of its own
    own = [name for name, flag in zip(names, is_own, strict=True) if flag and name not in kept]
    renamed = dict(zip(header, names, strict=True))
    return replace(
        table,
        cells=cells.set_axis(names, axis="columns").drop(columns="", errors="ignore").dropna(how="all"),
        codes=table.codes.rename(columns=renamed),
        labels={renamed[name]: labels for name, labels in table.labels.items()},
        platforms=tuple(platforms),
        bookkeeping=tuple(own),
        headings={
            name: text.strip()
            for name, text in zip(names, headings, strict=True)
            if column_name(text) == name
        },
        wording=dict(zip(names, further[0], strict=True)) if platform == "Qualtrics" else {},
        import_ids=dict(zip(names, further[-1], strict=True)) if platform == "Qualtrics" else {},
    )


def _without_repeats(cells: pd.DataFrame, header: list[str]) -> pd.DataFrame:
    """Drops rows that repeat the header, as exports that were joined end to end do."""
    named = [(place, heading.strip()) for place, heading in enumerate(header) if heading.strip()]
    repeats = pd.Series(len(named) > 1, cells.index)
    for place, heading in named:
        repeats &= cells.iloc[:, place] == heading
        if not repeats.any():
            return cells
    return cells[~repeats]


def _names(table: str, headings: list[str], ours: Mapping[str, str], parts: set[str]) -> list[str]:
    """The name of each column. Two called Q7 become `q7_(1)` and `q7_(2)`, unless they must play a part."""
    names = ["" if is_unnamed(heading) else column_name(heading) for heading in headings]
    # A column that has one of our names, while another was given that role, is an ordinary attribute.
    renames = {our: f"{our}_attribute" for theirs, our in ours.items() if theirs in names} | dict(ours)
    names = [renames.get(name, name) for name in names]
    for twice in (name for name, uses in Counter(names).items() if name and uses > 1):
        if twice in parts:
            raise InputError(f"{table} has two columns named '{twice}'. Rename or remove one.")
        log.warning(
            "Note: %s has several columns named %r. They are numbered, from '%s_(1)'.", table, twice, twice
        )
        numbers = iter(range(1, len(names) + 1))
        names = [f"{name}_({next(numbers)})" if name == twice else name for name in names]
    return names


def _as_meant(cells: pd.DataFrame) -> pd.DataFrame:
    """Undoes R's 1e+05, and the apostrophe with which `csv_bytes` keeps text from being a formula."""
    cells = cells.copy(deep=False)
    for name, column in list(cells.items()):
        if not column.str.contains(r"e\+|^'").any():
            continue
        if len(round_ones := cells[name][cells[name].str.fullmatch(R_ROUND_NUMBER)]):
            in_full = round_ones.astype(float).map("{:.0f}".format)
            cells[name] = cells[name].mask(cells.index.isin(round_ones.index), in_full)
        if not name.endswith("_id") and name != "session" and cells[name].str.startswith("'").any():
            cells[name] = cells[name].str.replace(r"^'([-+=@])", r"\1", regex=True)
    return cells


def _check_last_row(table: Table, column: str) -> None:
    """Refuses totals or a footnote below the table, which would count as one more person."""
    cells = table.cells[column]
    last = cells.tail(1)
    remedy = "Remove it or, if it is real, move it further up."
    if last.str.fullmatch(SUMMARY_ROW, case=False).item() and (cells == last.item()).sum() == 1:
        table.refuse(last.notna(), column, f"{{value}} looks like a row of totals. {remedy}")
    stands_alone = table.cells.iloc[-1].count() == 1 < min(table.cells.shape)
    if stands_alone and (is_prose := cells.str.contains(r"\s|```")).iloc[-1] and is_prose.sum() == 1:
        table.refuse(last.notna(), column, f"{{value}} looks like a note below the table. {remedy}")


def csv_bytes(table: pd.DataFrame) -> bytes:
    """The table as CSV. Text that a spreadsheet would run as a formula gets an apostrophe, but ids do not."""
    safe = table.set_axis(_as_text(table.columns.to_series()), axis="columns")
    for column in safe.select_dtypes(["str", "object", "category"]):
        if column.endswith("_id") or column == "session":
            _warn_of_formulas(safe[column])
        else:
            safe[column] = _as_text(safe[column])
    text = safe.to_csv(index=False, lineterminator="\n")
    if "\r" in text:  # before Python 3.13, a cell with one is left unquoted, and ends its row
        text = safe.to_csv(index=False, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    return text.encode()


def check_free(path: str | Path, *, overwrite: bool) -> None:
    """Refuses an output file that cannot be written. Call it first, so that a refusal wastes no work."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file, such as {path / 'table.csv'}.")
    if path.exists() and not path.is_file():
        raise InputError(f"{path} is a device or a pipe. Give --out the name of a file.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise InputError(f"{path} already exists. Choose another --out, or add --overwrite.")
    Store(path.parent).check_writable()


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    Store(Path(path).parent).write_bytes(Path(path).name, csv_bytes(table))


def _as_text(cells: pd.Series) -> pd.Series:
    cells = cells.astype("str")
    return cells.mask(cells.str.match(FORMULA) & ~cells.str.fullmatch(NUMBER), "'" + cells)


def _warn_of_formulas(cells: pd.Series) -> None:
    ids = cells.astype("str")
    if len(formulas := ids[ids.str.match(CALL)]):
        log.warning(
            "Warning: the %s %r would run as a formula in a spreadsheet. Ids are written unchanged, so "
            "import that column as text.",
            cells.name,
            formulas.iloc[0][:60],
        )
