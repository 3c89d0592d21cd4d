"""Times, as programs and spreadsheets write them."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from grail.logs.tables import Table
from grail.logs.values import MISSING_NUMBERS, parse_numbers

EPOCH = pd.Timestamp(0, tz="UTC")
CLOCK = r"(?:^|[ T,]+)(\d{1,2}:\d\d.*)$"
WHOLE_DATE = r"(?:[A-Za-z]+,? )?\w+[-/., ]+\w+[-/., ]+\d+"
YEAR_LAST = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)$"


def read_times(table: Table, column: str, day_first: bool | None = None) -> pd.Series:
    """Numbers stay as they are. Dates become seconds since 1970, in UTC unless they name an offset."""
    cells = table.cells[column]
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype="str")
    text = text.mask(text.str.lower().isin(MISSING_NUMBERS))

    def of_rows(values: pd.Series, missing: object) -> pd.Series:
        return pd.Series(np.append(values, [missing])[codes], index=cells.index)

    problem = "{value} is not a time. Write 2024-03-31 14:05, or a number."
    if not text.str.contains(r"\d[-/:T]\d|\d\.\d\d?\. ?\d|[A-Za-z]{3}").any():
        numbers, unreadable = parse_numbers(table, column)
        table.check(unreadable, column, problem)
        return numbers

    seconds = _seconds(text.where(text.str.match(r"\d{4}-\d\d|\d{8}T")), "ISO8601")
    others = text[seconds.isna()].dropna()
    dates = others.str.replace(CLOCK, "", regex=True)
    clocks = others.str.replace(f"^.*?{CLOCK}", r"\1", regex=True).where(dates != others, "0:00")
    if len(others) == text.count() and (dates == "").all():
        dates = dates.replace("", "1970-01-01")
    if day_first is None and (day_first := _is_day_first(dates)) is None:
        table.refuse(
            of_rows(dates.str.match(YEAR_LAST).reindex(text.index, fill_value=False), False),
            column,
            "in {value}, either the day or the month could come first. Write 2024-03-31, or put day_first = "
            "true or false in dataset.toml, under [events].",
        )
    dates = dates.str.replace(YEAR_LAST, r"\3/\1/\4" if day_first else r"\1/\3/\4", regex=True)
    seconds = seconds.fillna(_once_each(dates, _days) + _once_each(clocks, _clocks))
    table.check(of_rows(seconds.isna() & text.notna(), False), column, problem)
    return of_rows(seconds, np.nan)


def _is_day_first(dates: pd.Series) -> bool | None:
    """None where the dates do not tell, and it matters."""
    parts = dates.drop_duplicates().str.extract(YEAR_LAST).dropna()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    return True if (parts[1] == ".").all() or (first == second).all() else None


def _days(dates: pd.Series) -> pd.Series:
    """The parser would make up a missing year, and would swap a month above 12 with its day."""
    sound = dates.str.fullmatch(WHOLE_DATE) & ~dates.str.match(r"(?:1[3-9]|[2-9]\d)/\d")
    return _seconds(dates.where(sound), "mixed")


def _clocks(clocks: pd.Series) -> pd.Series:
    return _seconds("1970-01-01 " + clocks.str.replace("\u202f", " "), "mixed")


def _once_each(text: pd.Series, parse: Callable[[pd.Series], pd.Series]) -> pd.Series:
    codes, distinct = pd.factorize(text)
    return pd.Series(parse(pd.Series(distinct, dtype="str")).to_numpy()[codes], index=text.index)


def _seconds(text: pd.Series, form: str) -> pd.Series:
    return (pd.to_datetime(text, format=form, utc=True, errors="coerce") - EPOCH).dt.total_seconds()
