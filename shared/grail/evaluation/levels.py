"""Sorting a column's values into a few named levels."""

import numpy as np
import pandas as pd

MOST_LEVELS = 8
MISSING, OTHER = "(missing)", "(other)"


def levels(cells: pd.Series, bins: int = 4) -> pd.Categorical:
    """Numbers go into quantile bins, and rare words are pooled."""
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


def is_identifier(cells: pd.Series) -> bool:
    """Whether nearly every row has a word of its own, so that levels would say nothing."""
    return not pd.api.types.is_numeric_dtype(cells) and cells.nunique() > max(cells.count() / 2, MOST_LEVELS)


def _binned(cells: pd.Series, bins: int) -> pd.Categorical:
    group = cells if cells.nunique() <= MOST_LEVELS else pd.qcut(cells, bins, labels=False, duplicates="drop")
    ends = cells.groupby(group).agg(["min", "max"])
    names = [_text(low) if low == high else f"{_text(low)} to {_text(high)}" for low, high in ends.to_numpy()]
    return pd.Categorical(group.map(dict(zip(ends.index, names, strict=True))), list(dict.fromkeys(names)))


def _text(number: float) -> str:
    return (
        f"{number:.0f}" if abs(number) >= 1000 else np.format_float_positional(number, 3, False, False, "-")
    )
