"""What reading the tables turned up, for the audit. Reports keep these, so none points to a person."""

from collections.abc import Container, Iterable, Iterator

import numpy as np
import pandas as pd

from grail.core.limits import SMALLEST_GROUP
from grail.core.names import fold
from grail.logs import values
from grail.logs.event_rows import Rows
from grail.logs.findings import Finding
from grail.logs.tables import Table

MOST_COMPARED = 10_000  # a column with more values is free text, and not categories


def bookkeeping(tables: Iterable[Table]) -> Iterator[Finding]:
    for table in tables:
        if table.bookkeeping:
            tools = " and ".join(table.platforms)
            message = (
                f"{f'The bookkeeping of {tools} is' if tools else 'E-mail addresses are'} left out: "
                f"{', '.join(sorted(table.bookkeeping))}. To keep a column, list it in dataset.toml, under "
                "[roles], as before or categorical."
            )
            yield Finding("qualtrics_columns", "note", message)


def unlisted(kind: str, ids: pd.Index) -> Iterator[Finding]:
    if len(ids):
        example = f", such as '{ids[0]}'," if kind == "items" else ""
        yield Finding(
            f"unlisted_{kind}",
            "warning",
            f"{len(ids):,} of the {kind} in the events{example} have no row in the {kind} table. They are "
            "kept, with their attributes missing.",
        )


def about_events(rows: Rows, starts: np.ndarray) -> Iterator[Finding]:
    """`starts` holds the first row of each slate."""
    yield from similar_values("session", rows.session.categories, ())
    yield from _odd_times(rows, starts)
    for column in rows.table.cells.columns.intersection(["outcome_post", "arm"]):
        yield Finding(
            "misplaced_column",
            "warning",
            f"The events have a column '{column}', which is not used. Move it to the people table.",
        )


def _odd_times(rows: Rows, starts: np.ndarray) -> Iterator[Finding]:
    earliest = np.fmin.reduceat(rows.time, starts)
    # A click may come later than the slate was shown.
    shown = np.where(rows.chosen, np.nan, rows.time) if len(rows.time) > 2 * len(starts) else rows.time
    if (np.fmax.reduceat(shown, starts) > earliest).mean() > 0.5:
        yield Finding(
            "time_column",
            "warning",
            "'time' differs between the options of a slate. It is read as when a step happened, and no "
            "policy sees it. If it is an attribute, such as a journey's length, rename it to something like "
            "'minutes'.",
        )
    elif backwards := int(((np.diff(earliest) < 0) & (np.diff(rows.session_number[starts]) == 0)).sum()):
        yield Finding(
            "step_order",
            "warning",
            f"{backwards:,} steps have an earlier time than the step before them. 'step' decides the order. "
            "To go by time, list step in dataset.toml, under [roles], as ignore.",
        )


def odd_categories(
    kind: str, table: pd.DataFrame, categorical: list[str], holders: pd.Index | pd.Series | None
) -> Iterator[Finding]:
    """`holders` has the person of each row, unless the rows are items."""
    for column in table.select_dtypes("str").columns.drop("title", errors="ignore"):
        counts = table[column].value_counts().sort_index()
        is_number = counts.index.str.fullmatch(values.NUMBER.replace(r"\.", "[.,]"))
        is_mixed = column not in categorical and counts.sum() > counts[is_number].sum() > counts.sum() / 2
        if not is_mixed and (len(counts) > MOST_COMPARED or counts.index.map(fold).is_unique):
            continue
        quotable = counts.index
        if holders is not None:
            people = pd.Series(holders.array, table.index).groupby(table[column]).nunique()
            quotable = people.index[people >= SMALLEST_GROUP]
        if is_mixed:
            texts = counts.index[~is_number].intersection(quotable)
            example = f"such as {texts[0][:60]!r}" if len(texts) else f"in {counts[~is_number].sum():,} rows"
            yield Finding(
                "mixed_column",
                "warning",
                f"In the {kind}, '{column}' holds numbers and also text, {example}, so each value is taken "
                "as a category. Correct the text, or list it in dataset.toml, under [missing], as codes, or "
                "the column under [roles], as categorical.",
            )
        yield from similar_values(column, counts.index[:MOST_COMPARED], quotable)


def similar_values(column: str, distinct: pd.Index, quotable: Container[str]) -> Iterator[Finding]:
    folded = distinct.map(fold)
    if folded.has_duplicates:
        first, second, *_ = distinct[folded == folded[folded.duplicated()][0]]
        held = "values that differ only in capitals, spaces or a full stop"
        if first in quotable and second in quotable:
            held = f"both {first[:60]!r} and {second[:60]!r}"
        message = (
            f"'{column}' holds {held}, which count as different. If they are the same, spell them alike."
        )
        yield Finding("similar_values", "warning", message)
