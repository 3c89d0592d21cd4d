"""Reading one table from a file or a DataFrame, keeping track of where each row came from."""

import csv
import itertools
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, TypeAlias

import pandas as pd
import pyarrow

from grail.core.errors import InputError
from grail.core.names import column_name

TableSource: TypeAlias = str | Path | pd.DataFrame
SUFFIXES = (".csv", ".tsv", ".parquet")
DELIMITERS = ",;\t|"
HEADER_SEARCH_ROWS = 30
SUMMARY_ROW = r"(grand )?totals?:?|sum|average|mean"


@dataclass(frozen=True)
class Table:
    """Every cell as text, or missing where it was empty. The index is the row number that the user sees."""

    name: str
    cells: pd.DataFrame
    decimal_comma: bool = False  # whether 1,234 is a little over one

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


def read_table(
    source: TableSource,
    name: str,
    required: Collection[str],
    renames: Mapping[str, str] | None = None,
    *,
    rename_in: str | None = None,
) -> Table:
    """Reads a table that has the `required` columns, once `renames` (ours to the user's) is applied."""
    ours = {column_name(theirs): our for our, theirs in (renames or {}).items()}
    delimiter = ","
    if isinstance(source, pd.DataFrame):
        frame = _from_frame(source)
    else:
        path, name = Path(source), str(source)
        try:
            if path.suffix.lower() == ".parquet":
                frame = _from_frame(pd.read_parquet(path))
            else:
                frame, delimiter = _read_delimited(path, required, ours)
        except UnicodeDecodeError as error:
            raise InputError(f"{name} is not UTF-8 text. Save it again as 'CSV UTF-8'.") from error
        except (pd.errors.ParserError, csv.Error) as error:
            raise InputError(
                f"{name}: {str(error).strip()}. Put double quotes around any value that holds the separator."
            ) from error
        except (OSError, pyarrow.ArrowException) as error:
            raise InputError(f"Cannot read {name}: {error}") from error
    cells = _named(_tidy(frame), name, ours)
    for column in required:
        if column not in cells:
            place = rename_in or f'dataset.toml, under [columns], as {column} = "…"'
            raise InputError(
                f"{name} has no column '{column}', only: {', '.join(cells.columns)[:300]}. Rename one, "
                f"or give its name in {place}."
            )
    if cells.empty:
        raise InputError(f"{name} has a header and no rows. Export it again.")
    table = Table(name, cells, decimal_comma=delimiter == ";")
    for column in required:
        last = cells[column].tail(1)
        if last.str.fullmatch(SUMMARY_ROW, case=False).item() and (cells[column] == last.item()).sum() == 1:
            problem = "{value} looks like a row of totals. Remove it or, if it is real, move it further up."
            table.refuse(last.notna(), column, problem)
    return table


def _read_delimited(
    path: Path, required: Collection[str], ours: Mapping[str, str]
) -> tuple[pd.DataFrame, str]:
    with path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, HEADER_SEARCH_ROWS))
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty. Export it again.")
    if "\0" in lines[0]:
        raise InputError(f"{path} is not UTF-8 text. Save it again as 'CSV UTF-8'.")

    def fit(candidate: tuple[int, str]) -> tuple[int, int, int]:
        row, delimiter = candidate
        names = [column_name(cell) for cell in next(csv.reader([lines[row]], delimiter=delimiter), [])]
        return len({ours.get(name, name) for name in names} & set(required)), -row, len(names)

    # The header is the first row that holds the required columns. A title may stand above it.
    header, delimiter = max(itertools.product(range(len(lines)), DELIMITERS), key=fit)
    frame = pd.read_csv(
        path,
        sep=delimiter,
        skiprows=header,
        header=None,
        dtype="str",
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
        encoding="utf-8-sig",
    )
    frame.index += header + 1
    return frame.iloc[1:].set_axis(frame.iloc[0].fillna(""), axis="columns"), delimiter


def _from_frame(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.reset_index(drop=not any(frame.index.names))
    columns = []
    for _, values in frame.items():
        text = values.astype("str")
        if pd.api.types.is_float_dtype(values):  # one blank cell turns the ids 1, 2 into 1.0, 2.0
            text = text.str.removesuffix(".0")
        columns.append(text)
    return pd.concat(columns, axis="columns").set_axis(frame.index + 1) if columns else frame


def _tidy(frame: pd.DataFrame) -> pd.DataFrame:
    stripped = frame.apply(lambda cells: cells.str.strip()) if len(frame) else frame
    return stripped.where(stripped != "").dropna(how="all")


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
