"""The rows of an events table as arrays, sorted by person, session, step and position."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.logs import values
from grail.logs.description import EventRules
from grail.logs.formats.cells import EXACT
from grail.logs.tables import Table
from grail.logs.values import read_times

MAX_POSITION = 1_000_000
AVAILABLE = ("available", "availability", "avail", "av")


@dataclass(frozen=True, eq=False)
class Rows:
    """`position`, `time` and `propensity` are NaN where the table gives none."""

    table: Table
    order: np.ndarray  # the place of each in the table
    person: np.ndarray
    session: pd.Categorical
    session_number: np.ndarray
    step: np.ndarray
    position: np.ndarray
    item: np.ndarray
    chosen: np.ndarray
    time: np.ndarray
    propensity: np.ndarray

    def check(self, bad: np.ndarray, column: str, problem: str) -> None:
        if bad.any():
            marked = self.table.cells.index[np.sort(self.order[bad])]
            self.table.refuse(pd.Series(True, marked), column, problem)


def available_rows(table: Table) -> Table:
    """Without the options that a choice table lists as not offered. A count of stock stays an attribute."""
    for column in table.cells.columns.intersection(AVAILABLE):
        given = table.codes.get(column, table.cells[column]).dropna()
        if len(given) and given.str.lower().isin(values.FLAGS).all():
            # A blank is refused, but for a chosen row, which may be a step with no slate.
            chosen = values.flags(table, "chosen")
            stated = table.cells[column].notna() | ~chosen
            offered = values.flags(_part(table, stated), column).reindex(stated.index, fill_value=True)
            problem = "this option was chosen, yet is not available. Correct the row, or rename the column."
            table.check(chosen & ~offered, column, problem)
            table = _part(replace(table, cells=table.cells.drop(columns=column)), offered)
    return table


def _part(table: Table, kept: pd.Series) -> Table:
    return replace(table, cells=table.cells[kept], codes=table.codes.reindex(kept.index[kept]))


def read_rows(table: Table, people: pd.Index, items: pd.Index, rules: EventRules) -> Rows:
    """The order of the file decides nothing."""
    cells = table.cells
    absent = np.broadcast_to(np.nan, len(cells))
    person, item = _rows_of(cells["person_id"], people), _rows_of(cells["item_id"], items)
    time = read_times(table, "time", rules.day_first).to_numpy() if "time" in cells else absent
    session = _sessions(table)
    session_number = _session_numbers(person, session, time)
    chosen = values.flags(table, "chosen").to_numpy()
    step = _steps(table, session_number, time, chosen)
    position = _positions(table, rules.first_position) if "position" in cells else absent
    propensity = values.probabilities(table, "propensity").to_numpy() if "propensity" in cells else absent
    order = np.lexsort([np.where(np.isnan(position), item, position), step, session_number]).astype(np.int32)
    columns = (person, session, session_number, step, position, item, chosen, time, propensity)
    return Rows(table, order, *(column if column is absent else column[order] for column in columns))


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
    """Counted from 1 through the log. A person's sessions go by time, or else by id with 2 before 10."""
    codes, pairs, began = _groups(person, session.codes, time)
    tied = pd.DataFrame({"person": pairs[0], "began": began}).duplicated(keep=False).to_numpy()
    labels, label_of = np.unique(pairs[1][tied], return_inverse=True)
    padded = session.categories[labels].str.replace(r"(\d+)", "0" * 20 + r"\1", regex=True)
    rank = np.zeros(len(began), dtype=np.int64)
    rank[tied] = pd.factorize(padded.str.replace(r"0*(\d{20})", r"\1", regex=True), sort=True)[0][label_of]
    return _ranks(pairs[1], rank, began, pairs[0])[codes] + 1


def _steps(table: Table, session_number: np.ndarray, time: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """As the table numbers them. Where it has no steps, or names them by ids, they go by time."""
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
    elif np.bincount(session_number, chosen).max() == 1:
        return np.ones(len(chosen))  # one choice for each person and session
    else:
        raise InputError(
            f"{table.name} has no column 'step' or 'time', only: {', '.join(table.cells.columns)[:300]}. "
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
    """From 0, with the last key deciding first."""
    ranks = np.empty(len(keys[0]), dtype=np.int32)
    ranks[np.lexsort(keys)] = np.arange(len(ranks))
    return ranks
