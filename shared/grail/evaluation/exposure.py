"""What simulated people are shown and choose, and how varied it is."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from grail.core.records import ABSENT, Tables
from grail.evaluation.levels import MOST_LEVELS, is_identifier, levels
from grail.simulation.rollouts import Rollouts

MOST_ATTRIBUTES = 6
SAME = "same as the current item"

Name = tuple[str | int, ...]  # the path to a measure in the results
Measure = tuple[Name, np.ndarray]  # with [B] values, NaN where it does not apply


@dataclass(frozen=True, eq=False)
class Attribute:
    name: str
    levels: list[str]
    codes: np.ndarray  # [N + 1] the level of each item, and last ABSENT
    values: np.ndarray  # [N + 1] the same, but rare words are not pooled and a missing value is ABSENT


def item_attributes(tables: Tables, first: Sequence[str] = ()) -> list[Attribute]:
    """Those named in `first`, then words before numbers, the fewer levels the sooner."""
    items = tables.items.drop(columns="title", errors="ignore")
    columns = {name: cells for name, cells in items.items() if cells.nunique() > 1}
    if len(items) <= MOST_LEVELS:
        columns.setdefault("item", items.index.to_series())
    others = [name for name, cells in columns.items() if not is_identifier(cells)]
    others.sort(key=lambda name: (pd.api.types.is_numeric_dtype(columns[name]), columns[name].nunique()))
    names = dict.fromkeys([*(name for name in first if name in columns), *others])
    return [_attribute(name, columns[name]) for name in list(names)[:MOST_ATTRIBUTES]]


def _attribute(name: str, cells: pd.Series) -> Attribute:
    level = levels(cells)
    values = level.codes if pd.api.types.is_numeric_dtype(cells) else pd.factorize(cells)[0]
    values = np.where(cells.isna(), ABSENT, values)
    codes, values = np.append(level.codes, ABSENT), np.append(values, ABSENT)
    return Attribute(name, list(level.categories), codes.astype(np.int32), values.astype(np.int32))


def measures(
    rollouts: Rollouts, attributes: Sequence[Attribute]
) -> tuple[dict[Name, np.ndarray], dict[Name, np.ndarray]]:
    """Those of whole sessions, and those of each step."""
    actions = rollouts.trajectories.actions
    # People go on the last axis, since NumPy is slow over a short one.
    slates, chosen, before = (
        np.ascontiguousarray(items.T, dtype=np.intp)
        for items in (rollouts.slates, actions.item, rollouts.trajectories.items_before())
    )
    steps: dict[Name, np.ndarray] = {}
    sessions: dict[Name, np.ndarray] = {
        ("session", "slates"): actions.taken.sum(axis=1),
        ("session", "declined"): share(actions.declined, actions.taken),
    }
    for kind, items in (("shown", slates), ("chosen", chosen[None])):
        for name, by_step, overall in _shares(items, before, attributes):
            sessions["exposure", *name, kind] = overall
            steps |= {("by_step", *name, kind, step): shares for step, shares in enumerate(by_step, start=1)}
    sessions["diversity", "item"] = _variety(chosen)
    for attribute in attributes:
        sessions["diversity", attribute.name] = _variety(attribute.values[chosen])
    return sessions, steps


def share(marks: np.ndarray, counted: np.ndarray, axis: int | tuple[int, ...] = -1) -> np.ndarray:
    """The mean of the marks that count, or NaN if none does."""
    counts = counted.sum(axis=axis)
    return (marks * counted).sum(axis=axis) / np.where(counts, counts, np.nan)


class _Counted:
    """[M, T, B] which items count towards a share."""

    def __init__(self, counted: np.ndarray) -> None:
        self._counted, self._type = counted, np.min_scalar_type(len(counted))
        counts = counted.sum(axis=0, dtype=self._type)
        steps = (counts > 0).sum(axis=0)
        self._counts, self._steps = counts.clip(min=1).astype(float), np.where(steps, steps, np.nan)
        self._gaps = np.where(counts, 0, np.nan)

    def shares(self, marks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[T, B] at each step, and [B] the mean of those that apply."""
        shares = (marks & self._counted).view(np.uint8).sum(axis=0, dtype=self._type) / self._counts
        overall = shares.sum(axis=0) / self._steps
        shares += self._gaps
        return shares, overall


def _shares(
    items: np.ndarray, before: np.ndarray, attributes: Sequence[Attribute]
) -> Iterator[tuple[Name, np.ndarray, np.ndarray]]:
    """The share of [M, T, B] items at each level, by step and overall."""
    real = _Counted(items != ABSENT)
    for attribute in attributes:
        codes, values, current = attribute.codes[items], attribute.values[items], attribute.values[before]
        for code, level in enumerate(attribute.levels):
            yield (attribute.name, level), *real.shares(codes == code)
        known = _Counted((values != ABSENT) & (current != ABSENT))
        yield (attribute.name, SAME), *known.shares(values == current)


def _variety(values: np.ndarray) -> np.ndarray:
    """[B] the chance that two of [T, B] choices differ. Unlike a count, it does not grow with length."""
    known, differing = values != ABSENT, np.zeros(values.shape[1])
    for gap in range(1, len(values)):
        differing += ((values[gap:] != values[:-gap]) & known[gap:] & known[:-gap]).sum(axis=0)
    pairs = known.sum(axis=0) * (known.sum(axis=0) - 1) / 2
    return differing / np.where(pairs, pairs, np.nan)
