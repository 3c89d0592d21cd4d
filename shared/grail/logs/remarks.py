"""What reading the tables turned up, for the audit."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from grail.logs import values
from grail.logs.event_rows import Rows, changes
from grail.logs.findings import Finding
from grail.logs.tables import Table


def unlisted(kind: str, ids: pd.Index) -> Iterator[Finding]:
    if len(ids):
        yield Finding(
            f"unlisted_{kind}",
            "warning",
            f"{len(ids):,} of the {kind} in the events, such as '{ids[0]}', have no row in the {kind} table. "
            "They are kept, with their attributes missing.",
        )


def misplaced_columns(events: Table) -> Iterator[Finding]:
    for column in events.cells.columns.intersection(["outcome_post", "arm"]):
        yield Finding(
            "misplaced_column",
            "warning",
            f"The events have a column '{column}', which is not used. Move it to the people table.",
        )


def odd_times(rows: Rows) -> Iterator[Finding]:
    starts = np.flatnonzero(changes(rows.session_number, rows.step))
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


def mixed_columns(attributes: Mapping[str, pd.DataFrame], categorical: list[str]) -> Iterator[Finding]:
    for kind, table in attributes.items():
        for column in table.select_dtypes("str").columns.difference([*categorical, "title"], sort=False):
            cells = table[column].dropna()
            if 0.5 < (is_number := cells.str.fullmatch(values.NUMBER.replace(r"\.", "[.,]"))).mean() < 1:
                yield Finding(
                    "mixed_column",
                    "warning",
                    f"In the {kind}, '{column}' holds numbers and also text, such as "
                    f"{cells[~is_number].min()[:60]!r}, so each value is taken as a category. Correct the "
                    "text, or list the column in dataset.toml, under [roles], as categorical.",
                )
