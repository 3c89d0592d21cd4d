"""Sorting the rows of an events table into slates, and the slates into each person's actions."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_SLATE_OPTIONS
from grail.core.records import ABSENT, DECLINED, Slates
from grail.core.text import first_few
from grail.logs import values
from grail.logs.description import EventRules
from grail.logs.findings import Finding, similar_values
from grail.logs.formats.cells import EXACT
from grail.logs.tables import Table
from grail.logs.values import read_times

MAX_POSITION = 1_000_000
MOSTLY_TIMED = 0.9  # of the slates. With fewer, the lack of a time may tell what was chosen.
AVAILABLE = ("available", "availability", "avail", "av")
RENAME = "If the column is an attribute of the options, rename it."

REQUIRED = ("person_id", "item_id", "chosen")
OPTIONAL = ("session", "step", "position", "time", "propensity")
ACTION_COLUMNS = (
    *("person", "session", "session_number", "start", "size", "propensity", "step"),
    *("chosen", "item", "offer", "position", "time", "repeat", "earlier", "shown"),
)
NEW_SLATE_COLUMNS = ["person", "session", "session_number", "step", "start", "size", "shown"]


@dataclass(frozen=True, eq=False)
class Events:
    """A log's `options`, one for each row of its table, and its `actions`, which have these columns:

    person, session, step   who and when; `session_number` counts sessions through the whole log
    start, size             the slate's rows of `options`; size is 0 where no slate was recorded
    chosen                  the column of the slate, or DECLINED
    item, offer, position   what was chosen, as History holds it
    repeat                  0, or which further choice of the same step this is
    earlier                 how many actions the person took before this step
    propensity              the chance that the platform would show the slate
    time                    when, or NaN; dates are seconds since 1970
    shown                   when the slate was shown, or NaN where that is not sure

    `new_slates` have no `chosen` yet. They follow their people's actions, and have NEW_SLATE_COLUMNS.
    """

    options: Slates
    actions: pd.DataFrame
    has_positions: bool
    new_slates: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(0, [], NEW_SLATE_COLUMNS))


@dataclass(frozen=True, eq=False)
class Rows:
    """An events table as arrays, sorted by person, session, step and position. NaN is not given."""

    table: Table
    order: np.ndarray  # the place of each in the table
    person: np.ndarray
    session: pd.Categorical
    session_number: np.ndarray
    step: np.ndarray
    position: np.ndarray
    item: np.ndarray
    chosen: np.ndarray
    blank: np.ndarray  # whether `chosen` was
    time: np.ndarray
    propensity: np.ndarray

    def check(self, bad: np.ndarray, column: str, problem: str) -> None:
        if bad.any():
            marked = self.table.cells.index[np.sort(self.order[bad])]
            self.table.refuse(pd.Series(True, marked), column, problem)


def no_events() -> Events:
    nothing = np.zeros(0, dtype=np.int32)
    actions = pd.DataFrame(dict.fromkeys(ACTION_COLUMNS, nothing))
    return Events(Slates(nothing, nothing, nothing), actions, False)


def read_events(
    table: Table, people: pd.Index, items: pd.Index, rules: EventRules
) -> tuple[Events, np.ndarray, list[Finding]]:
    """The events, the place of each of their options in the table, and remarks for the audit."""
    rows = _read_rows(table, people, items, rules)
    starts = np.flatnonzero(changes(rows.session_number, rows.step))
    sizes = np.diff(starts, append=len(rows.step))
    clicks = np.add.reduceat(rows.chosen, starts, dtype=np.int32)
    has_positions = not np.isnan(rows.position).all()
    slates = pd.DataFrame({"start": starts, "size": sizes, "clicks": clicks})
    slates["new"] = np.logical_and.reduceat(rows.blank, starts)
    # Rows that share a time or a day and were all chosen, as ratings are, were not offered side by side.
    tied = (clicks == sizes) & (
        has_positions or "step" not in table.cells or (rows.chosen | rows.blank).all()
    )
    slates["unrecorded"] = ((sizes == 1) | tied) & np.isnan(np.fmax.reduceat(rows.position, starts))
    _check_blanks(rows, slates)
    slates["unrecorded"] &= ~slates["new"]
    _check_slates(rows, slates, has_positions, rules.several)
    remarks = list(_remarks(rows, starts))
    slates["shown"] = _shown_times(rows, slates, remarks)
    slates["propensity"] = _slate_propensities(rows, starts, sizes)

    offer = np.arange(len(rows.step), dtype=np.int32)
    position = rows.position.copy() if has_positions else offer + 1 - np.repeat(starts, sizes)
    position[np.repeat(slates["unrecorded"], sizes)] = 0
    options = Slates(rows.item, offer, position.astype(np.int32))
    actions, new = _actions(rows, slates, options, rules.several), _new_slates(rows, slates[slates["new"]])
    return Events(options, actions, has_positions, new), rows.order, [*remarks, *_left_out(new)]


def available_rows(table: Table) -> Table:
    """The table without options that it lists as not offered. A count of stock stays an attribute."""
    for column in table.cells.columns.intersection(AVAILABLE):
        given = table.codes.get(column, table.cells[column]).dropna()
        if len(given) and given.str.lower().isin(values.FLAGS).all():
            # A blank is refused, but for a chosen row, which may be a step with no slate.
            chosen = chosen_rows(table)
            stated = table.cells[column].notna() | ~chosen
            offered = values.flags(table.part(stated), column).reindex(stated.index, fill_value=True)
            problem = "this option was chosen, yet is not available. Correct the row, or rename the column."
            table.check(chosen & ~offered, column, problem)
            table = table.only(list(table.cells.columns.drop(column))).part(offered)
    return table


def chosen_rows(table: Table) -> pd.Series:
    """False for a blank too."""
    given = table.cells["chosen"].notna()
    answered = table if given.all() else table.only(["chosen"]).part(given)
    return values.flags(answered, "chosen").reindex(given.index, fill_value=False)


def _read_rows(table: Table, people: pd.Index, items: pd.Index, rules: EventRules) -> Rows:
    """Parses and sorts the table, so that the order of the file decides nothing."""
    cells = table.cells
    absent = np.broadcast_to(np.nan, len(cells))
    person, item = _rows_of(cells["person_id"], people), _rows_of(cells["item_id"], items)
    time = read_times(table, "time", rules.day_first).to_numpy() if "time" in cells else absent
    session = _sessions(table)
    session_number = _session_numbers(person, session, time)
    chosen, blank = chosen_rows(table).to_numpy(), cells["chosen"].isna().to_numpy()
    step = _steps(table, session_number, time, chosen)
    position = _positions(table, rules.first_position) if "position" in cells else absent
    with _unless_an_attribute():
        propensity = values.probabilities(table, "propensity").to_numpy() if "propensity" in cells else absent
    order = np.lexsort([np.where(np.isnan(position), item, position), step, session_number]).astype(np.int32)
    columns = (person, session, session_number, step, position, item, chosen, blank, time, propensity)
    return Rows(table, order, *(column if column is absent else column[order] for column in columns))


@contextmanager
def _unless_an_attribute() -> Iterator[None]:
    """Adds the other remedy for a column whose values do not suit its reserved name."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{error} {RENAME}") from error


def changes(*columns: np.ndarray) -> np.ndarray:
    """True at the first row, and wherever a row differs from the one before."""
    changed = np.arange(len(columns[0])) == 0
    for column in columns:
        changed[1:] |= column[1:] != column[:-1]
    return changed


def _rows_of(ids: pd.Series, index: pd.Index) -> np.ndarray:
    codes, distinct = pd.factorize(ids)
    return np.asarray(index.get_indexer(distinct), dtype=np.int32)[codes]


def _positions(table: Table, first: int) -> np.ndarray:
    with _unless_an_attribute():
        positions = values.whole_numbers(table, "position") + (1 - first)
    table.check(
        (positions < 1) | (positions > MAX_POSITION),
        "position",
        f"found {{value}}. Count positions from {first}, up to {MAX_POSITION:,}."
        + (" If yours start at 0, put first_position = 0 in dataset.toml, under [events]." if first else ""),
    )
    return np.asarray(positions, dtype=np.float32)


def _sessions(table: Table) -> pd.Categorical:
    if "session" not in table.cells:
        return pd.Categorical.from_codes(np.zeros(len(table.cells), dtype=np.int8), ["1"])
    return pd.Categorical.from_codes(*pd.factorize(values.ids(table, "session"), sort=True))


def _session_numbers(person: np.ndarray, session: pd.Categorical, time: np.ndarray) -> np.ndarray:
    """Each row's session, counted from 1 through the log: by time, or else by id with 2 before 10."""
    codes, pairs, began = _groups(person, session.codes, time)
    tied = pd.DataFrame({"person": pairs[0], "began": began}).duplicated(keep=False).to_numpy()
    labels, label_of = np.unique(pairs[1][tied], return_inverse=True)
    padded = session.categories[labels].str.replace(r"(\d+)", "0" * 20 + r"\1", regex=True)
    rank = np.zeros(len(began), dtype=np.int64)
    rank[tied] = pd.factorize(padded.str.replace(r"0*(\d{20})", r"\1", regex=True), sort=True)[0][label_of]
    return _ranks(pairs[1], rank, began, pairs[0])[codes] + 1


def _steps(table: Table, session_number: np.ndarray, time: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """Each row's step, as the table numbers it. Where it has none, or names them by ids, by time."""
    if "step" in table.cells:
        numbers, is_id = values.parse_numbers(table, "step")
        if "time" not in table.cells or is_id.mean() <= 0.5 or "step" in table.codes:
            steps = values.whole_numbers(table, "step") if is_id.any() else numbers
            problem = "found {value}. Number each step of a session with a whole number."
            table.check(~((steps % 1 == 0) & (steps.abs() < EXACT)), "step", problem)
            return np.asarray(steps)
        slate = pd.factorize(values.ids(table, "step"), sort=True)[0]
    elif "time" in table.cells:
        slate = pd.factorize(time, use_na_sentinel=False)[0]
    elif np.bincount(session_number, chosen).max() == 1 or table.cells["chosen"].isna().all():
        return np.ones(len(chosen))  # one choice for each person and session
    else:
        raise InputError(
            f"{table.name} has no column 'step' or 'time', only: {first_few(table.cells.columns)}. "
            'Rename one, or give its name in dataset.toml, under [columns], as step = "…" or time = "…".'
        )
    codes, pairs, began = _groups(session_number, slate, time)
    untimed = pd.Series(np.isnan(began)[codes], table.cells.index)
    table.check(untimed, "time", "found {value}. Fill it in, or number the steps in a step column.")
    rank = _ranks(pairs[1], began, pairs[0])
    return np.asarray(rank - np.searchsorted(np.sort(pairs[0]), pairs[0]) + 1)[codes]


def _groups(
    outer: np.ndarray, inner: np.ndarray, time: np.ndarray
) -> tuple[np.ndarray, tuple[np.ndarray, np.ndarray], np.ndarray]:
    """The group of each row, the pair of codes that makes each group, and its earliest time."""
    width = int(inner.max()) + 1
    codes, pairs = pd.factorize(outer.astype(np.int64) * width + inner)
    began = np.full(len(pairs), np.nan)
    np.fmin.at(began, codes, time)
    return codes, np.divmod(pairs, width), began


def _ranks(*keys: np.ndarray) -> np.ndarray:
    """The rank of each row, from 0, with the last key deciding first."""
    ranks = np.empty(len(keys[0]), dtype=np.int32)
    ranks[np.lexsort(keys)] = np.arange(len(ranks))
    return ranks


def _slate_propensities(rows: Rows, starts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    highest = np.fmax.reduceat(rows.propensity, starts)
    if not np.isnan(highest).all():
        rows.check(
            rows.propensity < np.repeat(highest * (1 - 1e-6), sizes),
            "propensity",
            "{value} differs from another row of the same slate. Give the probability of the whole slate. "
            f"{RENAME} If it means something else, list it in dataset.toml, under [roles], as ignore.",
        )
    return highest


def _check_blanks(rows: Rows, slates: pd.DataFrame) -> None:
    """A blank `chosen` marks a slate that is yet to be answered. It must not pass for a decline."""
    if not rows.blank.any():
        return
    new, unrecorded = (np.repeat(slates[name].to_numpy(), slates["size"]) for name in ("new", "unrecorded"))
    remedy = "found {value}. Write 1 or 0, yes or no, true or false."
    known = ~new & ~unrecorded
    # Where no row says 0, blanks may be how the file says it.
    could_be_no = known.any() and rows.chosen[known].all()
    rows.check(rows.blank & (~new | could_be_no), "chosen", remedy)
    answered_later = pd.Series(~new[::-1]).groupby(rows.person[::-1]).cummax().to_numpy()[::-1]
    rows.check(
        new & answered_later,
        "chosen",
        f"{remedy} A slate that was declined has 0 in every row. Only new slates may be blank, and they must "
        "come after the person's other steps, by session, step and time.",
    )


def _shown_times(rows: Rows, slates: pd.DataFrame, remarks: list[Finding]) -> np.ndarray:
    """Each slate's earliest time. It must not depend on the choice, as the time of a click alone would."""
    shown = np.where(slates["unrecorded"], np.nan, np.minimum.reduceat(rows.time, slates["start"]))
    answered = shown[~slates["unrecorded"] & ~slates["new"]]
    is_attribute = any(remark.check == "time_column" for remark in remarks)
    if is_attribute or np.isfinite(answered).sum() < MOSTLY_TIMED * len(answered):
        shown[:] = np.nan
    return shown


def _new_slates(rows: Rows, slates: pd.DataFrame) -> pd.DataFrame:
    first = {name: getattr(rows, name)[slates["start"]] for name in NEW_SLATE_COLUMNS[:4]}
    return slates.assign(**first).astype({"step": np.int64})[NEW_SLATE_COLUMNS].reset_index(drop=True)


def _left_out(new_slates: pd.DataFrame) -> Iterator[Finding]:
    if len(new_slates):
        yield Finding(
            "new_slates",
            "warning",
            f"'chosen' is blank throughout {len(new_slates):,} slates. They count as yet to be answered, so "
            "only predict uses them. If they were declined, write 0 in their rows.",
        )


def _check_slates(rows: Rows, slates: pd.DataFrame, has_positions: bool, several: str | None) -> None:
    def of_rows(marks: pd.Series) -> np.ndarray:
        return np.repeat(marks.to_numpy(), slates["size"])

    rows.check(
        of_rows(slates["size"] > MOST_SLATE_OPTIONS),
        "item_id",
        f"this slate has more options than the limit of {MOST_SLATE_OPTIONS:,}. Give each slate a step of "
        "its own, and keep only the options that were shown.",
    )
    unrecorded = of_rows(slates["unrecorded"])
    if "step" not in rows.table.cells and "time" in rows.table.cells:
        lone = slates["size"] == 1
        others = slates["clicks"][~lone & ~slates["new"]]
        only_lone_clicks = len(others) > 0 and not others.any()
        rows.check(
            of_rows(lone) & ((rows.position > 1) | (rows.chosen & only_lone_clicks)),
            "time",
            "no other row of this slate has the time {value}. Without a step column, the rows of a slate "
            "need one time. Give them that of the slate, or add a step column.",
        )
    rows.check(
        unrecorded & ~rows.chosen,
        "chosen",
        "this step has one row, no position and nothing chosen. If items were shown or rated one at a time, "
        "give every row position 1 and a step of its own. Otherwise, remove the row.",
    )
    if has_positions:
        rows.check(
            np.isnan(rows.position) & ~unrecorded,
            "position",
            "the position is empty in a slate of several options. Fill it in, or remove the column.",
        )
    column, key = ("position", rows.position) if has_positions else ("item_id", rows.item)
    rows.check(
        ~changes(rows.session_number, rows.step, key),
        column,
        "{value} appears twice for one person, session and step. Remove the repeated row, or tell the "
        "slates apart by step or by a session column." + f" {RENAME}" * has_positions,
    )
    if several is None:
        rows.check(
            rows.chosen & ~unrecorded & of_rows(slates["clicks"] > 1),
            "chosen",
            "several options of this slate are chosen. Say what that means in dataset.toml, under [events]: "
            'several = "first" keeps the first click, and several = "each" counts every one.',
        )


def _actions(rows: Rows, slates: pd.DataFrame, options: Slates, several: str | None) -> pd.DataFrame:
    """The table of actions: one for each click, by time, and one for each slate without any."""
    starts = slates["start"].to_numpy()
    acts = rows.chosen.copy()
    acts[starts[(slates["clicks"] == 0) & ~slates["new"]]] = True
    row = np.flatnonzero(acts)
    slate = np.searchsorted(starts, row, side="right") - 1
    row = row[np.lexsort([rows.time[row], slate])]
    repeat = np.arange(len(slate)) - np.searchsorted(slate, slate)
    if several == "first":
        kept = (repeat == 0) | slates["unrecorded"].to_numpy()[slate]
        row, slate, repeat = (values[kept] for values in (row, slate, repeat))
    clicked, person, time = rows.chosen[row], rows.person[row].astype(np.int64), rows.time[row]
    actions = {
        "person": person,
        "session": rows.session[row],
        "session_number": rows.session_number[row].astype(np.int64),
        "start": starts[slate],
        "size": np.where(slates["unrecorded"], 0, slates["size"])[slate],
        "propensity": slates["propensity"].to_numpy()[slate],
        "step": rows.step[row].astype(np.int64),
        "chosen": np.where(clicked, row - starts[slate], DECLINED),
        "item": np.where(clicked, options.item[row], ABSENT),
        "offer": np.where(clicked, options.offer[row], ABSENT),
        "position": np.where(clicked, options.position[row], 0),
        "time": np.where(np.isnan(time), np.fmax.reduceat(rows.time, starts)[slate], time),
        "repeat": repeat,
        "earlier": np.arange(len(row)) - np.searchsorted(person, person) - repeat,
        "shown": slates["shown"].to_numpy()[slate],
    }
    return pd.DataFrame(actions, copy=False)


def _remarks(rows: Rows, starts: np.ndarray) -> Iterator[Finding]:
    """Warnings about the events, for the audit. `starts` holds the first row of each slate."""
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
            'policy sees it. If it is an attribute, such as a journey\'s length, put time_is = "attribute" '
            "in dataset.toml, under [events].",
        )
    elif backwards := int(((np.diff(earliest) < 0) & (np.diff(rows.session_number[starts]) == 0)).sum()):
        yield Finding(
            "step_order",
            "warning",
            f"{backwards:,} steps have an earlier time than the step before them. 'step' decides the order. "
            "To go by time, list step in dataset.toml, under [roles], as ignore.",
        )
