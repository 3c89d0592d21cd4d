"""The audit's findings, and those that reading any table can turn up."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import asdict, dataclass
from typing import Literal, TypedDict, cast

import pandas as pd

from grail.core.limits import SMALLEST_GROUP
from grail.core.text import fold
from grail.logs import values
from grail.logs.tables import Table

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
MOST_COMPARED = 10_000  # a column with more values is free text, and not categories
REMEDY = {
    "column": "In dataset.toml, under [roles], list it as after if it was recorded afterwards, or as before "
    "if it was known beforehand.",
    "position": "This happens when the chosen item was added to slates that lacked it, or when options were "
    "sorted by outcome. Export the slates as they were shown, and keep a choice from outside its slate as a "
    'step with one row and no position. If they are as shown, put before = ["position"] in dataset.toml, '
    "under [roles].",
}


class FindingRecord(TypedDict):
    check: str
    severity: Severity
    message: str
    column: str | None


@dataclass(frozen=True)
class Finding:
    """One thing that the audit found. Results and models keep it, so it quotes no person's id or value."""

    check: str
    severity: Severity
    message: str
    column: str | None = None  # the attribute that it is about

    @property
    def record(self) -> FindingRecord:
        return cast(FindingRecord, asdict(self))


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
        if table.previews:
            message = (
                f"Qualtrics marks {len(table.previews):,} of the responses as previews, tests or spam, so "
                f"they are left out. The first is in row {table.previews[0]}."
            )
            yield Finding("previews", "note", message)


def time_attribute(attributes: Container[str]) -> Iterator[Finding]:
    if "time" in attributes:
        yield Finding(
            "time_attribute",
            "note",
            "'time' is read as an attribute of each option, and not as when a step happened. If it was "
            "measured after the choice, list it in dataset.toml, under [roles], as ignore.",
        )


def misplaced_in_items(columns: Iterable[str]) -> Iterator[Finding]:
    for column in columns:
        yield Finding(
            "misplaced_column",
            "warning",
            f"The items have a column '{column}', and no model sees a column of that name. If it is an "
            "attribute of the items, rename it.",
        )


def unlisted(kind: str, ids: pd.Index, among: str = "events") -> Iterator[Finding]:
    if len(ids):
        example = f", such as '{ids[0]}'," if kind == "items" else ""
        yield Finding(
            f"unlisted_{kind}",
            "warning",
            f"{len(ids):,} of the {kind} in the {among}{example} have no row in the {kind} table. They are "
            "kept, with their attributes missing.",
        )


def odd_categories(
    kind: str, table: pd.DataFrame, categorical: list[str], holders: pd.Index | pd.Series | None
) -> Iterator[Finding]:
    """Text columns that hold numbers, or one value spelt two ways. `holders` has the person of each row."""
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
