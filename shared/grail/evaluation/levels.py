"""Sorting a column's values into a few named levels."""

from itertools import pairwise

import numpy as np
import pandas as pd

from grail.core.limits import SMALLEST_GROUP

MOST_LEVELS = 8
MISSING, OTHER = "(missing)", "(other)"


def levels(cells: pd.Series, bins: int = 4) -> pd.Categorical:
    """The level of each item. Numbers go into quantile bins, and rare words are pooled."""
    if pd.api.types.is_numeric_dtype(cells):
        named = _binned(cells, bins)
    else:
        counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        common = list(counts.index[:MOST_LEVELS].sort_values())
        pooled = cells.where(cells.isin(common) | cells.isna(), OTHER)
        named = pd.Categorical(pooled, list(dict.fromkeys([*common, OTHER])))
    if MISSING not in named.categories:
        named = named.add_categories(MISSING)
    return named.fillna(MISSING).remove_unused_categories()


def people_levels(
    cells: pd.Series, bins: int = 4, person: np.ndarray | None = None, most: int = MOST_LEVELS
) -> pd.Categorical:
    """The level of each row about a person. Give only the rows reported on, and `person` if some repeat.

    Each level holds SMALLEST_GROUP people or more, unless there are fewer in all, and no name gives a rarer
    value. Rare values are pooled and never left out, since the total would then give them by subtraction.
    """
    cells = cells.reset_index(drop=True)
    people = pd.Series(np.arange(len(cells)) if person is None else person)
    if not pd.api.types.is_numeric_dtype(cells):
        named = _common(cells.astype("str"), people, most)
    elif cells.nunique() <= most:
        named = _common(cells.astype(float), people, most)
    else:
        named = _ranges(cells.astype(float), people, bins)
    order = list(dict.fromkeys([*named.categories, OTHER, MISSING]))
    level = pd.Series(named.astype(object)).fillna(OTHER).mask(cells.isna(), MISSING)
    while len(sizes := people.groupby(level).nunique()) > 1 and sizes.min() < SMALLEST_GROUP:
        # Only the unnamed levels can be small. One joins the other, or else the smallest that has a name.
        small = sizes.idxmin()
        unnamed = [name for name in sizes.index.drop(small) if name in (OTHER, MISSING)]
        host = unnamed[0] if unnamed else sizes.drop(small).idxmin()
        joint = OTHER if unnamed else f"{host} or {small}"
        order.insert(order.index(host), joint)
        level = level.mask(level.isin([small, host]), joint)
    return pd.Categorical(level, list(dict.fromkeys(order))).remove_unused_categories()


def is_identifier(cells: pd.Series) -> bool:
    """Whether nearly every row has a word of its own, so that levels would say nothing."""
    return not pd.api.types.is_numeric_dtype(cells) and cells.nunique() > max(cells.count() / 2, MOST_LEVELS)


def _common(cells: pd.Series, people: pd.Series, most: int) -> pd.Categorical:
    """The values that enough people hold. The rest are left empty."""
    sizes = people.groupby(cells).nunique().sort_values(ascending=False, kind="stable")
    common = sizes.index[sizes >= SMALLEST_GROUP][:most].sort_values()
    names = [value if isinstance(value, str) else _text(value) for value in common]
    if len(set(names)) < len(names):
        names = [_exact(value) for value in common]
    return pd.Categorical.from_codes(common.get_indexer(cells), names)


def _ranges(cells: pd.Series, people: pd.Series, bins: int) -> pd.Categorical:
    """Cut at round numbers near the quantiles, and open at both ends: an extreme is one person's value."""
    distinct = cells.dropna().drop_duplicates()
    digits = -int(np.floor(np.log10((distinct.quantile(0.75) - distinct.quantile(0.25)) / 4)))
    cuts = [-np.inf]
    for cut in np.unique(cells.quantile(np.arange(1, bins) / bins).round(digits)):
        sides = cells.between(cuts[-1], cut, inclusive="right"), cells > cut
        if all(people[side].nunique() >= SMALLEST_GROUP for side in sides):
            cuts.append(cut)
    ends = [_exact(cut) for cut in cuts[1:]]
    if not ends:
        return pd.Categorical([None] * len(cells), categories=[])
    between = [f"over {low}, up to {high}" for low, high in pairwise(ends)]
    return pd.cut(cells, [*cuts, np.inf], labels=[f"up to {ends[0]}", *between, f"over {ends[-1]}"]).array


def _exact(number: float) -> str:
    return np.format_float_positional(number + 0.0, trim="-")  # adding 0 drops the sign of -0


def _binned(cells: pd.Series, bins: int) -> pd.Categorical:
    group = cells if cells.nunique() <= MOST_LEVELS else pd.qcut(cells, bins, labels=False, duplicates="drop")
    ends = cells.groupby(group).agg(["min", "max"])
    names = [_text(low) if low == high else f"{_text(low)} to {_text(high)}" for low, high in ends.to_numpy()]
    return pd.Categorical(group.map(dict(zip(ends.index, names, strict=True))), list(dict.fromkeys(names)))


def _text(number: float) -> str:
    return (
        f"{number:.0f}" if abs(number) >= 1000 else np.format_float_positional(number, 3, False, False, "-")
    )
