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
    return Attribute(name, list(level.categories), np.append(level.codes, ABSENT), np.append(values, ABSENT))


def by_step(rollouts: Rollouts, attributes: Sequence[Attribute]) -> Iterator[Measure]:
    for name, shares in _shares(rollouts, attributes):
        for step in range(shares.shape[1]):
            yield ("by_step", *name, step + 1), shares[:, step]


def by_session(rollouts: Rollouts, attributes: Sequence[Attribute]) -> Iterator[Measure]:
    actions = rollouts.trajectories.actions
    yield ("session", "slates"), actions.taken.sum(axis=1)
    yield ("session", "declined"), share(actions.declined, actions.taken)
    for name, shares in _shares(rollouts, attributes):
        yield ("exposure", *name), share(np.nan_to_num(shares), ~np.isnan(shares))
    yield ("diversity", "item"), _variety(actions.item)
    for attribute in attributes:
        yield ("diversity", attribute.name), _variety(attribute.values[actions.item])


def share(marks: np.ndarray, counted: np.ndarray, axis: int | tuple[int, ...] = -1) -> np.ndarray:
    """The mean of the marks that count, or NaN if none does."""
    counts = counted.sum(axis=axis)
    return (marks * counted).sum(axis=axis) / np.where(counts, counts, np.nan)


def _shares(rollouts: Rollouts, attributes: Sequence[Attribute]) -> Iterator[Measure]:
    """[B, T] the share of a slate, and of a choice, at each level."""
    before = rollouts.trajectories.items_before()[..., None]
    for kind, items in (
        ("shown", rollouts.slates),
        ("chosen", rollouts.trajectories.actions.item[..., None]),
    ):
        for attribute in attributes:
            for code, level in enumerate(attribute.levels):
                yield (attribute.name, level, kind), share(attribute.codes[items] == code, items != ABSENT)
            values, current = attribute.values[items], attribute.values[before]
            yield (
                (attribute.name, SAME, kind),
                share(values == current, (values != ABSENT) & (current != ABSENT)),
            )


def _variety(values: np.ndarray) -> np.ndarray:
    """[B] the chance that two of a person's choices differ. Unlike a count, it does not grow with length."""
    known = values != ABSENT
    pairs = np.triu(known[:, :, None] & known[:, None, :], 1)
    return share(values[:, :, None] != values[:, None, :], pairs, axis=(1, 2))
