"""Writing a table for a spreadsheet."""

from pathlib import Path

import pandas as pd

from grail.core.errors import InputError
from grail.core.store import Store

FORMULA = r"[=@\t\r]|[-+](?![\d.]+$)"


def csv_bytes(table: pd.DataFrame) -> bytes:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Ids stay as they are."""
    safe = table.rename(columns=dict(zip(table.columns, _as_text(table.columns.to_series()), strict=True)))
    for column in safe.select_dtypes(["str", "object"]):
        if not column.endswith("_id") and column != "session":
            safe[column] = _as_text(safe[column])
    return safe.to_csv(index=False, lineterminator="\n").encode()


def check_free(path: str | Path, *, overwrite: bool) -> None:
    """Called before the work starts, so that a refusal wastes none."""
    path = Path(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder. Give --out the name of a file, such as {path / 'table.csv'}.")
    if path.exists() and path.stat().st_size and not overwrite:
        raise InputError(f"{path} already exists. Choose another --out, or add --overwrite.")


def write_csv(table: pd.DataFrame, path: str | Path) -> None:
    Store(Path(path).parent).write_bytes(Path(path).name, csv_bytes(table))


def _as_text(cells: pd.Series) -> pd.Series:
    cells = cells.astype("str")
    return cells.mask(cells.str.match(FORMULA), "'" + cells)
