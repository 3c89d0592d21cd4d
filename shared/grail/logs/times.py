"""Times, as programs and spreadsheets write them."""

from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from grail.logs.missing import MISSING_NUMBERS
from grail.logs.tables import Table
from grail.logs.values import parse_numbers

EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
CLOCK = r"(?i)(?:^|(?-i:[\sT,]+))([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?:\s?([ap])\.?m\b\.?)?"
YEAR_LAST = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
WHOLE_DATES = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
IN_UTC = {"TIMEZONE": "UTC", "RETURN_AS_TIMEZONE_AWARE": True}
REGIONS = {
    "ET": "America/New_York",
    "CT": "America/Chicago",
    "MT": "America/Denver",
    "PT": "America/Los_Angeles",
}
REGION = rf"(?i)[\[(]?\b([a-z]+/[a-z][\w/+-]*|{'|'.join(REGIONS)})\b[\])]?"
NAME_AFTER_OFFSET = r"(:\d\d.*[+-]\d\d:?\d\d) ?[\[(]?(?:[A-Z]{2,4}|[A-Za-z]+/[\w/+-]+)[\])]?$"
# Abbreviations of several zones, and what in a column shows that the parser's choice is the one meant.
AMBIGUOUS = {"CST": r"\bCDT\b|[AP]M CST", "IST": r"\bIDT\b", "AST": r"\bADT\b", "AMT": "", "SST": ""}
OFFSET = "Write its offset, as in 2024-03-31 14:05+05:30."


def read_times(table: Table, column: str, day_first: bool | None = None) -> pd.Series:
    """Numbers stay as they are. Dates become seconds since 1970, in UTC unless they name a zone."""
    cells = table.cells[column]
    codes, distinct = pd.factorize(cells.mask(cells.str.lower().isin(MISSING_NUMBERS)))
    text = pd.Series(distinct, dtype="str")
    problem = "{value} is not a time. Write 2024-03-31 14:05, or a number."
    if not text.str.contains(r"\d[-/:T]\d|\d\.\d\d?\. ?\d|[A-Za-z]{3}").any():
        numbers, unreadable = parse_numbers(table, column)
        table.check(unreadable, column, problem)
        return numbers

    iso = text.where(text.str.match(r"\d{4}-\d\d|\d{8}T"))
    seconds = (pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce") - EPOCH).dt.total_seconds()
    if len(others := text[seconds.isna()]):
        if day_first is None and (day_first := _is_day_first(others)) is None:
            table.refuse(
                cells.isin(others[others.str.match(YEAR_LAST)]),
                column,
                "in {value}, either the day or the month could come first. Write 2024-03-31, or put "
                "day_first = true or false in dataset.toml, under [events].",
            )
        others = "1970-01-01 " + others if text.str.match(r"\d\d?:").all() else others
        others = others.str.replace(NAME_AFTER_OFFSET, r"\1", regex=True)
        for name, sign in AMBIGUOUS.items():
            if not (sign and others.str.contains(sign, case=False).any()):
                unclear = others.index[others.str.contains(rf"\b{name}\b", case=False)]
                table.check(
                    cells.isin(text[unclear]), column, f"in {{value}}, {name} names several zones. {OFFSET}"
                )
        local, regions = _parsed(others, day_first)
        for region, clocks in local.groupby(regions):
            micro = (clocks.dropna() * 1e6).round().astype("int64")  # nanoseconds end in 2262
            moments = pd.to_datetime(micro, unit="us").dt.tz_localize(region, "NaT", "NaT")
            table.check(
                cells.isin(text[moments.index[moments.isna()]]),
                column,
                f"{{value}} is in the hour that a change of clocks repeats or skips. {OFFSET}",
            )
            seconds[moments.index] = (moments - EPOCH).dt.total_seconds()
    table.check(cells.isin(text[seconds.isna()]), column, problem)
    return pd.Series(np.append(seconds, np.nan)[codes], index=cells.index)


def _is_day_first(text: pd.Series) -> bool | None:
    """None where the dates do not tell, and it matters."""
    parts = text.str.extract(YEAR_LAST).dropna().drop_duplicates()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    return True if (parts[1] == ".").all() or (first == second).all() else None


def _parsed(text: pd.Series, day_first: bool) -> tuple[pd.Series, pd.Series]:
    """Seconds, and the region on whose clocks they count.

    The parser takes milliseconds for each, so it is given each day and offset once, at midnight.
    """
    from dateparser import DateDataParser

    parser = DateDataParser(languages=["en"], settings=WHOLE_DATES | IN_UTC)
    clock = text.str.extract(CLOCK)
    hours, minutes, seconds = (clock[part].str.replace(",", ".").astype(float).fillna(0) for part in range(3))
    hours = hours.mask(clock[3].notna(), hours % 12 + 12 * clock[3].isin(["p", "P"]))
    days = text.str.replace(CLOCK, " 00:00", n=1, regex=True)
    days = days.str.replace(r"( 00:00 [+-]\d{4})( \d{4})$", r"\2\1", regex=True)  # Twitter's year comes last
    named = days.str.extract(REGION)[0]
    regions = named.str.upper().map(REGIONS).fillna(named.fillna("UTC"))
    days = days.str.replace(REGION, " UTC", n=1, regex=True)  # so that a second zone is refused
    days = days.str.replace(YEAR_LAST, r"\3/\1/\4" if day_first else r"\1/\3/\4", regex=True)
    possible = days[~days.str.match(r"(?:1[3-9]|[2-9]\d)/\d")]  # or it would swap such a month with its day
    midnights = {
        day: moment.timestamp() for day in possible.unique() if (moment := parser.get_date_data(day).date_obj)
    }
    local = days.map(midnights).astype(float) + 3600 * hours + 60 * minutes + seconds
    return local, regions.where(regions.isin({"UTC", *available_timezones()}))
