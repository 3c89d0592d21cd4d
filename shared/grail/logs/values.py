"""Turning a table's text into ids, numbers, flags, times and attributes."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd

from grail.logs.tables import Table

# These mean "missing" among numbers only. Among words, "None" and "NA" can be answers.
MISSING_NUMBERS = ["na", "n/a", "#n/a", "nan", "null", "none", ".", "-", "–", "—"]
FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "1.00", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "0.00", "false", "f", "no", "n"], False),
}
GROUPED_BY_COMMAS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
GROUPED_BY_POINTS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
MOSTLY = 0.9


def ids(table: Table, column: str) -> pd.Series:
    cells = table.cells[column]
    table.check(cells.isna(), column, "the id is empty. Fill it in, or remove the row.")
    return cells


def flags(table: Table, column: str) -> pd.Series:
    values = table.cells[column].str.lower().map(FLAGS)
    table.check(values.isna(), column, "found {value}. Write 1 or 0, yes or no, true or false.")
    return values.astype(bool)


def numbers(table: Table, column: str) -> pd.Series:
    values, unreadable = _parse_numbers(table, column)
    table.check(unreadable, column, "{value} is not a number. Correct it, or leave the cell empty.")
    return values


def whole_numbers(table: Table, column: str) -> pd.Series:
    values = numbers(table, column)
    table.check(values % 1 > 0, column, "{value} is not a whole number. Correct it.")
    return values


def times(table: Table, column: str) -> pd.Series:
    """Numbers that sort as the times do."""
    values, unreadable = _parse_numbers(table, column)
    if not unreadable.any():
        return values
    cells = table.cells[column]
    stamps = pd.to_datetime(cells, format="ISO8601", utc=True, errors="coerce")
    table.check(
        stamps.isna() & cells.notna(), column, "{value} is not a time. Write 2024-03-31 14:05, or a number."
    )
    return (stamps - pd.Timestamp(0, tz="UTC")).dt.total_seconds()


def attributes(table: Table, columns: Iterable[str], categorical: Collection[str] = ()) -> pd.DataFrame:
    """Each column as numbers if it holds numbers, and otherwise as text."""
    parsed = {
        column: table.cells[column] if column in categorical else _attribute(table, column)
        for column in columns
    }
    return pd.DataFrame(parsed, index=table.cells.index)


def _attribute(table: Table, column: str) -> pd.Series:
    values, unreadable = _parse_numbers(table, column)
    if values.isna().all() or unreadable.sum() > (1 - MOSTLY) * (values.count() + unreadable.sum()):
        return table.cells[column]
    table.check(
        unreadable,
        column,
        "{value} is not a number, though most of the column is. Correct it, leave the cell empty, or list "
        "the column in dataset.toml, under [roles], as categorical.",
    )
    return values


def _parse_numbers(table: Table, column: str) -> tuple[pd.Series, pd.Series]:
    """The numbers, and which cells hold something else."""
    cells = table.cells[column]
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype="str").str.replace("−", "-")
    text = text.str.replace("(?<=\\d)[ '’\u00a0\u202f](?=\\d{3}\\b)", "", regex=True)
    text = text.str.replace("^(-?)[$€£¥]\\s?|[ \u00a0]?[$€£¥%]$", r"\1", regex=True)
    parsed = pd.to_numeric(_with_decimal_points(text, table, column), errors="coerce").astype("float64")
    parsed = parsed.where(np.isfinite(parsed))
    unreadable = parsed.isna() & ~text.str.lower().isin(MISSING_NUMBERS)
    return (
        pd.Series(np.append(parsed, np.nan)[codes], index=cells.index),
        pd.Series(np.append(unreadable, False)[codes], index=cells.index),
    )


def _with_decimal_points(text: pd.Series, table: Table, column: str) -> pd.Series:
    """Decides, for the whole column, whether a comma starts the decimals or groups the thousands."""
    numeric = text[text.str.fullmatch(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?")]
    commas, points = numeric[numeric.str.contains(",")], numeric[numeric.str.contains(".", regex=False)]
    could_group = commas.str.fullmatch(GROUPED_BY_COMMAS).all()
    points_are_decimal = not points.str.fullmatch(GROUPED_BY_POINTS).all()
    if points_are_decimal or (could_group and commas.str.count(",").gt(1).any()):
        return text.mask(text.str.fullmatch(GROUPED_BY_COMMAS), text.str.replace(",", ""))
    if not could_group or points.str.count(r"\.").gt(1).any() or (table.decimal_comma and points.empty):
        return text.str.replace(".", "").str.replace(",", ".")
    if len(numeric) >= MOSTLY * len(text) and not commas.empty:
        table.refuse(
            table.cells[column].str.contains(","),
            column,
            "in {value}, the comma could start the decimals or group the thousands. Write 1234 or 1.234.",
        )
    return text
