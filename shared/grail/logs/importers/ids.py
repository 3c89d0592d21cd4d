"""Ids, after a spreadsheet or pandas has had them."""

import pandas as pd

from grail.logs import values
from grail.logs.tables import Table


def optional_ids(table: Table, column: str) -> pd.Series:
    cells = values.optional_ids(table, column)
    return without_decimals(cells.mask(cells == "NA"))  # R writes NA for a missing value


def required_ids(table: Table, column: str) -> pd.Series:
    return optional_ids(table, column).fillna(values.ids(table, column))


def without_decimals(cells: pd.Series) -> pd.Series:
    """One gap in a column of whole numbers has pandas write 1 as 1.0. Among 2.1 and 2.2, 2.0 stays."""
    if cells.str.fullmatch(r"\d+\.\d*[1-9]\d*").any():
        return cells
    return cells.str.replace(r"^(\d+)\.0$", r"\1", regex=True)
