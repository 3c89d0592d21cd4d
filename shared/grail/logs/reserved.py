"""Columns of the events that have a reserved name, such as `time`, and describe the options all the same.

Read by its name, a journey's length would be hidden from every model. Where the values show that it is an
attribute, it becomes one. Where they leave that open, the user is asked.
"""

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.logs import values
from grail.logs.description import Description, TimeIs
from grail.logs.events import RENAME, chosen_rows
from grail.logs.tables import Table

DATE = r"\d{4}-\d\d|\d[-/.] ?\d\d?[-/.] ?\d|[A-Za-z]{3}.*\d{4}|^\d{8}|[eE]\+\d\d"  # or seconds since 1970
SOME, MOST = 0.1, 0.95  # of the slates
NARROW = 0.01  # the times in a slate, against those of the log
OVERLAPPING = (0.05, 0.2)  # of a person's slates: at most for a clock, and at least for an attribute
FEWEST_SPLIT = 20  # slates, for a split by `session` to be more than chance


def time_is(events: Table, description: Description, was_attribute: bool = False) -> TimeIs:
    """Whether `time` says when a step happened, or describes each option, as it may have for a model."""
    if "time" not in events.cells:
        return "timestamp"
    if description.events.time_is:
        return description.events.time_is
    if "time" in description.columns or "time" in description.roles.after:
        return "timestamp"
    if was_attribute or "time" in (*description.roles.categorical, *description.design.random):
        return "attribute"
    given = events.cells["time"].dropna()
    if given.empty or given.str.contains(DATE).mean() > 0.5:
        return "timestamp"
    numbers, unreadable = values.parse_numbers(events, "time")
    is_clock = given.str.contains(r"\d:\d\d").mean() > 0.5
    is_words = not is_clock and unreadable.sum() > len(given) / 2
    if is_clock or is_words:
        numbers = values.read_times(events, "time") if is_clock else given.rank(method="dense")
    if (rows := _rows(events, numbers)) is None or (slates := _uneven_slates(rows)).empty:
        return "timestamp"
    if is_words:
        return "attribute"
    overlap = _overlap(slates)
    if _follows_the_choice(slates) or _is_narrow(slates) or overlap <= OVERLAPPING[0]:
        return "timestamp"
    if is_clock or overlap < OVERLAPPING[1] or _rises_with_position(rows):
        raise InputError(
            f"{events.name}, column 'time': it differs between the options of a slate, and could be either "
            "when each was shown or an attribute, such as a journey's length. In dataset.toml, under "
            '[events], put time_is = "timestamp" or time_is = "attribute".'
            + (" As an attribute, 1:30 is a category, so write a length as a number." if is_clock else "")
        )
    return "attribute"


def check_reserved(events: Table, description: Description) -> None:
    """Refuses other reserved names that seem to be attributes of options. None can be one under its name."""
    cells = events.cells
    if "arm" in cells and "arm" not in description.our_names(description.roles.after):
        slate = cells.filter(["person_id", "session", "step" if "step" in cells else "time"])
        arms = cells["arm"].groupby([own for _, own in slate.items()]).nunique()
        names_items = len(cells[["arm", "item_id"]].value_counts()) == cells["arm"].nunique()  # a bandit's
        if (arms > 1).mean() > SOME and not names_items:
            raise InputError(
                f"{events.name}, column 'arm': it differs between the options of a slate, but that name is "
                f"kept for a person's arm of a trial, which no model sees. {RENAME} Otherwise list it in "
                "dataset.toml, under [roles], as ignore."
            )
    if "session" in cells and _splits_slates(events):
        raise InputError(
            f"{events.name}, column 'session': it differs between the options of what looks like one slate, "
            f"with one person, step and choice. {RENAME}"
        )


def _rows(events: Table, time: pd.Series) -> pd.DataFrame | None:
    """Each row with its session and slate. None where the log needs its times to tell slates apart."""
    cells = events.cells
    rows = pd.DataFrame({"time": time, "chosen": chosen_rows(events)}, cells.index)
    rows["position"] = values.parse_numbers(events, "position")[0] if "position" in cells else np.nan
    rows["session"] = _codes(cells, "person_id", "session")
    rows["slate"] = _codes(cells, "person_id", "session", "step")
    if "step" in cells:
        return rows
    is_alone = ~rows.duplicated(["session", "time"], keep=False)
    is_stranded = is_alone & ((rows["position"] > 1) | (rows["position"].isna() & ~rows["chosen"]))
    return rows if is_stranded.any() and _are_slates(events, rows["slate"]) else None


def _codes(cells: pd.DataFrame, *columns: str) -> pd.Series:
    return cells.groupby(list(cells.columns.intersection(columns)), dropna=False, sort=False).ngroup()


def _are_slates(events: Table, group: pd.Series) -> bool:
    """Whether no group has two choices, or a position or item twice."""
    key = events.cells["position" if "position" in events.cells else "item_id"]
    has_one_choice = group[chosen_rows(events)].is_unique
    return has_one_choice and not pd.DataFrame({"group": group, "key": key}).duplicated().any()


def _uneven_slates(rows: pd.DataFrame) -> pd.DataFrame:
    """Those whose options have different times, unless they are only a few."""
    slates = (
        rows.assign(taken=rows["time"].where(rows["chosen"]), left=rows["time"].mask(rows["chosen"]))
        .groupby("slate")
        .agg(
            session=("session", "first"),
            first=("time", "min"),
            last=("time", "max"),
            taken=("taken", "max"),
            left=("left", "max"),
            size=("time", "size"),
        )
        .query("size > 1 and left.notna()", engine="python")
    )
    is_uneven = slates["last"] > slates["first"]
    return slates[is_uneven & (is_uneven.mean() > SOME)]


def _follows_the_choice(slates: pd.DataFrame) -> bool:
    """As the time of a click does, or the time spent on each option. No model may see either."""
    answered = slates.dropna(subset="taken")
    return bool((answered["taken"] > answered["left"]).mean() >= MOST)


def _is_narrow(slates: pd.DataFrame) -> bool:
    low, high = slates["first"].quantile([SOME, 1 - SOME])
    return bool((slates["last"] - slates["first"]).median() < NARROW * (high - low))


def _overlap(slates: pd.DataFrame) -> float:
    """The share of slates that would begin before the person's last one ended. NaN if few have another."""
    slates = slates.sort_values(["first", "last"])
    gaps = (slates["first"] - slates.groupby("session")["last"].shift()).dropna()
    return float((gaps < 0).mean()) if len(gaps) > SOME * len(slates) else np.nan


def _rises_with_position(rows: pd.DataFrame) -> bool:
    """As when each option scrolled into view does, and also an attribute by which options were sorted."""
    placed = rows.dropna(subset=["position", "time"]).sort_values("position")
    changes = placed.groupby("slate")["time"].diff()
    return bool((changes > 0).sum() > MOST * (changes.abs() > 0).sum())


def _splits_slates(events: Table) -> bool:
    """Whether each step of a person has exactly one choice, and its options lie in several sessions."""
    cells = events.cells
    if "time" in cells and "step" not in cells:
        return False
    chosen = chosen_rows(events)
    if cells.loc[chosen, cells.columns.intersection(["person_id", "step"])].duplicated().any():
        return False
    whole = _codes(cells, "person_id", "step")
    split = (cells["session"].groupby(whole).nunique() > 1).sum()
    is_whole = chosen.sum() == whole.nunique() and _are_slates(events, whole)
    has_lone_rows = not _codes(cells, "person_id", "session", "step").duplicated(keep=False).all()
    return bool(is_whole and split >= FEWEST_SPLIT and ("position" in cells or has_lone_rows))
