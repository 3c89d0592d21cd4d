"""Writing a table for a spreadsheet."""

import csv
import logging
from pathlib import Path

import pandas as pd

from grail.core.errors import InputError
from grail.core.store import Store

NUMBER = r"[-+][\d.]+(?:[eE][-+]?\d+)?"
FORMULA = r"[\t\r]|\s*[-+=@]"
CALL = r"\s*[-+=@][\s\S]*[(|!]"  # a formula that can do more than show an error

log = logging.getLogger(__name__)


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Ids stay as they are."""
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
    """Called before the work starts, so that a refusal wastes none."""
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
