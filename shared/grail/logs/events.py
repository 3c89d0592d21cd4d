"""Sorting the rows of an events table into slates, and the slates into each person's actions."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from grail.core.records import ABSENT, DECLINED, Slates
from grail.logs import values
from grail.logs.tables import Table

REQUIRED = ("person_id", "step", "item_id", "chosen")
OPTIONAL = ("session", "position", "time", "propensity")
MAX_POSITION = 1_000_000


@dataclass(frozen=True, eq=False)
class Events:
    """`options` has one entry for each row of the table, in order. `actions` has these columns:

    person, session, step   who and when; `session_number` counts sessions through the whole log
    start, size             the slate's rows of `options`; size is 0 where no slate was recorded
    chosen                  the column of the slate, or DECLINED
    item, offer, position   what was chosen, as History holds it
    repeat                  0, or which further click on the same slate this is
    earlier                 how many actions the person took before this step
    propensity              the chance that the platform would show the slate
    time                    when, or NaN; dates are seconds since 1970
    """

    options: Slates
    actions: pd.DataFrame
    has_positions: bool


def no_events() -> Events:
    nothing = np.zeros(0, dtype=np.int32)
    names = "person session session_number step start size chosen item offer position repeat earlier"
    names += " propensity time"
    return Events(
        Slates(nothing, nothing, nothing), pd.DataFrame(dict.fromkeys(names.split(), nothing)), False
    )


def read_events(
    table: Table, people: pd.Index, items: pd.Index, several: str | None
) -> tuple[Events, pd.Index]:
    """The events, and the table's row numbers in the order of `Events.options`."""
    rows = _sorted(_parse(table, people, items))
    slate = _changes(rows, "session_number", "step").cumsum()
    by_slate = rows.groupby(slate)
    rows["size"], rows["column"] = by_slate["item"].transform("size"), by_slate.cumcount()
    rows["start"] = np.arange(len(rows)) - rows["column"]
    rows["clicks"] = by_slate["chosen"].transform("sum")
    rows["propensity"] = _slate_propensities(table, rows, slate)
    has_positions = bool(rows["position"].notna().any())
    unrecorded = (rows["size"] == 1) & rows["position"].isna()
    _check_slates(table, rows, unrecorded, has_positions, several)
    rows["position"] = rows["position"].fillna(rows["column"] + 1).mask(unrecorded, 0)
    rows["size"] = rows["size"].mask(unrecorded, 0)
    rows["offer"] = np.arange(len(rows))
    options = Slates(*(rows[name].to_numpy(np.int32) for name in ("item", "offer", "position")))
    return Events(options, _actions(rows, several), has_positions), rows.index


def _parse(table: Table, people: pd.Index, items: pd.Index) -> pd.DataFrame:
    cells = table.cells
    rows = pd.DataFrame(
        {
            "person": people.get_indexer(cells["person_id"]),
            "session": values.ids(table, "session").astype("category") if "session" in cells else "1",
            "step": values.whole_numbers(table, "step"),
            "position": values.whole_numbers(table, "position") if "position" in cells else np.nan,
            "item": items.get_indexer(cells["item_id"]),
            "chosen": values.flags(table, "chosen"),
            "time": values.times(table, "time") if "time" in cells else np.nan,
            "propensity": values.numbers(table, "propensity") if "propensity" in cells else np.nan,
        }
    )
    table.check(rows["step"].isna(), "step", "found {value}. Number each step of a session.")
    table.check(
        (rows["position"] < 1) | (rows["position"] > MAX_POSITION),
        "position",
        f"found {{value}}. Count positions from 1, up to {MAX_POSITION:,}.",
    )
    table.check(
        (rows["propensity"] <= 0) | (rows["propensity"] > 1),
        "propensity",
        "found {value}. Give a probability above 0 and at most 1, or leave the cell empty.",
    )
    return rows


def _sorted(rows: pd.DataFrame) -> pd.DataFrame:
    """Sessions go by time, or else by id with 2 before 10. The order of the file decides nothing."""
    sessions = pd.Index(sorted(rows["session"].unique(), key=_natural))
    rows["session_rank"] = sessions.get_indexer(rows["session"])
    rows["began"] = rows.groupby(["person", "session_rank"])["time"].transform("min")
    order = ["person", "began", "session_rank", "step", "position", "item"]
    rows = rows.iloc[np.lexsort([rows[key] for key in reversed(order)])]
    return rows.assign(session_number=_changes(rows, "person", "session_rank").cumsum())


def _natural(label: str) -> list[str | int]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", label))]


def _changes(rows: pd.DataFrame, *columns: str) -> pd.Series:
    return rows[list(columns)].diff().ne(0).any(axis="columns")


def _slate_propensities(table: Table, rows: pd.DataFrame, slate: pd.Series) -> pd.Series:
    first = rows["propensity"].groupby(slate).transform("first")
    table.check(
        (rows["propensity"] - first).abs() > 1e-6 * first,
        "propensity",
        "{value} differs from another row of the same slate. Give the probability of the whole slate. If "
        "the column means something else, list it in dataset.toml, under [roles], as ignore.",
    )
    return first


def _check_slates(
    table: Table, rows: pd.DataFrame, unrecorded: pd.Series, has_positions: bool, several: str | None
) -> None:
    table.check(
        unrecorded & ~rows["chosen"],
        "chosen",
        "this step has one row, no position and nothing chosen. Give it a position if the item was shown "
        "and declined, or remove the row.",
    )
    if has_positions:
        table.check(
            rows["position"].isna() & ~unrecorded,
            "position",
            "the position is empty in a slate of several options. Fill it in, or remove the column.",
        )
    column, key = ("position", "position") if has_positions else ("item_id", "item")
    table.check(
        rows.duplicated(["start", key]),
        column,
        "{value} appears twice for one person, session and step. Remove the repeated row, or tell the "
        "slates apart by step or by a session column.",
    )
    if several is None:
        table.check(
            rows["chosen"] & (rows["clicks"] > 1),
            "chosen",
            "several options of this slate are chosen. Say what that means in dataset.toml, under [events]: "
            'several = "first" keeps the first click, and several = "each" counts every one.',
        )


def _actions(rows: pd.DataFrame, several: str | None) -> pd.DataFrame:
    actions = rows[rows["chosen"] | ((rows["clicks"] == 0) & (rows["column"] == 0))]
    actions = actions.sort_values(["start", "time", "column"]).reset_index(drop=True)
    if several == "first":
        actions = actions.drop_duplicates("start", ignore_index=True)
    clicked = actions["chosen"]
    repeat = actions.groupby("start").cumcount()
    return actions[["person", "session", "session_number", "start", "size", "propensity"]].assign(
        step=actions["step"].astype("int64"),
        chosen=actions["column"].where(clicked, DECLINED),
        item=actions["item"].where(clicked, ABSENT).astype("int32"),
        offer=actions["offer"].where(clicked, ABSENT).astype("int32"),
        position=actions["position"].where(clicked, 0).astype("int32"),
        time=actions["time"].fillna(actions["start"].map(rows.groupby("start")["time"].max())),
        repeat=repeat,
        earlier=actions.groupby("person").cumcount() - repeat,
    )
