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
Ratio = tuple[np.ndarray, np.ndarray]  # [B] parts and wholes, each to be summed over people
Measure = tuple[Name, Ratio]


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
) -> tuple[dict[Name, Ratio], dict[Name, Ratio]]:
    """Those of whole sessions, and those of each step."""
    actions = rollouts.trajectories.actions
    # People go on the last axis, since NumPy is slow over a short one.
    slates, chosen, before = (
        np.ascontiguousarray(items.T, dtype=np.intp)
        for items in (rollouts.slates, actions.item, rollouts.trajectories.items_before())
    )
    steps: dict[Name, Ratio] = {}
    sessions: dict[Name, Ratio] = {
        ("session", "slates"): per_person(actions.taken.sum(axis=1)),
        ("session", "declined"): share(actions.declined, actions.taken),
    }
    for kind, items in (("shown", slates), ("chosen", chosen[None])):
        for name, parts, wholes in _counts(items, before, attributes):
            sessions["exposure", *name, kind] = parts.sum(axis=0), wholes.sum(axis=0)
            for step, ratio in enumerate(zip(parts, wholes, strict=True), start=1):
                steps["by_step", *name, kind, step] = ratio
    sessions["diversity", "item"] = _variety(chosen)
    for attribute in attributes:
        sessions["diversity", attribute.name] = _variety(attribute.values[chosen])
    return sessions, steps


def per_person(values: np.ndarray) -> Ratio:
    return values, np.ones(len(values))


def share(marks: np.ndarray, counted: np.ndarray, axis: int | tuple[int, ...] = -1) -> Ratio:
    """Of the cases that count, those that are marked."""
    return (marks & counted).sum(axis=axis), counted.sum(axis=axis)


def _counts(
    items: np.ndarray, before: np.ndarray, attributes: Sequence[Attribute]
) -> Iterator[tuple[Name, np.ndarray, np.ndarray]]:
    """Of [M, T, B] items, the [T, B] numbers at each level, and the numbers that could be."""

    def count(marks: np.ndarray) -> np.ndarray:
        return marks.view(np.uint8).sum(axis=0, dtype=np.min_scalar_type(len(items)))

    real = count(items != ABSENT)
    for attribute in attributes:
        codes, values, current = attribute.codes[items], attribute.values[items], attribute.values[before]
        for code, level in enumerate(attribute.levels):
            yield (attribute.name, level), count(codes == code), real
        known = (values != ABSENT) & (current != ABSENT)
        yield (attribute.name, SAME), count(known & (values == current)), count(known)


def _variety(values: np.ndarray) -> Ratio:
    """The chance that two of [T, B] choices differ, for those who made two. It does not grow with length."""
    known, differing = values != ABSENT, np.zeros(values.shape[1])
    for gap in range(1, len(values)):
        differing += ((values[gap:] != values[:-gap]) & known[gap:] & known[:-gap]).sum(axis=0)
    pairs = known.sum(axis=0) * (known.sum(axis=0) - 1) / 2
    return differing / pairs.clip(min=1), pairs > 0
