"""AMCEs of the options' attributes on being chosen. They come from the log alone, with no model."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from scipy import stats

from grail.causal.conjoint import MOST_TERMS, Conjoint, LevelEffect, Restriction
from grail.core.limits import SMALLEST_GROUP
from grail.report.explanation import Effect, effect
from grail.simulation.filters import words
from grail.simulation.what_if.options import ITEM, Options

MOST_LEVELS = 200  # of an attribute. The rest are adjusted for together.
MOST_NUMBERS = 12  # distinct values of a random number, up to which each is a level
ATTRIBUTES_AT_ONCE = 40
MOST_LISTED = 30  # pairs of levels of one restriction
FEW_ITEMS = 20  # up to which each gets AMCEs of its own, where it has levels of its own
BY_CHANCE = 0.001  # that an attribute which was drawn alike for all items seems not to be


def amces(
    logged: Options, weights: np.ndarray, random: Collection[str]
) -> tuple[list[Effect], list[Restriction]]:
    """For each categorical attribute, and the restrictions that were found. `weights` is for each person.

    A random attribute that was drawn differently for each item is compared only within items. Otherwise a
    short journey would get the credit for being by air.
    """
    columns, items = dict(_levels(logged, random)), _common(logged, ITEM)
    counts = {name: pd.crosstab(items, cells) for name, cells in columns.items() if name in random}
    tied = [name for name, table in counts.items() if _follows_item(table)]
    own = [name for name in tied if len(counts[name]) <= FEW_ITEMS and (counts[name] == 0).any(axis=None)]
    rows, restrictions = _regressions(logged, columns, weights, columns.keys() - set(tied))
    if adjusted := set(tied) - set(own):
        known = logged[items.notna().to_numpy()]
        found, limits = _regressions(known, dict(_levels(known, random)), weights, adjusted, by_item=True)
        rows += [{**row, "note": f"Within items. {row['note']}".strip()} for row in found]
        restrictions += [one for one in limits if one not in restrictions]
    for item in sorted({item for name in own for item in counts[name].index}):
        alone = logged[(items == item).to_numpy()]
        found, _ = _regressions(alone, dict(_levels(alone, random)), weights, own)
        rows += [{**row, "item": item} for row in found]
    for row in rows:
        row["causal"] = row["attribute"] in random
    return sorted(rows, key=lambda row: list(columns).index(row["attribute"])), restrictions


def _follows_item(counts: pd.DataFrame) -> bool:
    """Whether an attribute varies within items, and differently for some. `counts` is [items, levels]."""
    varies = ((counts > 0).sum(axis="columns") > 1).any()
    return bool(varies and stats.chi2_contingency(counts).pvalue < BY_CHANCE)


def _regressions(
    logged: Options,
    columns: dict[str, pd.Series],
    weights: np.ndarray,
    wanted: Collection[str],
    *,
    by_item: bool = False,
) -> tuple[list[Effect], list[Restriction]]:
    """The AMCEs and restrictions of the `wanted` attributes, from a regression on all the `columns`."""
    rows, restrictions = list[Effect](), list[Restriction]()
    for profiles in _groups(columns):
        if profiles.columns.intersection(list(wanted)).empty:
            continue
        is_profile = profiles.notna().any(axis="columns").to_numpy()  # which "none of these" is not
        if by_item:
            profiles[ITEM] = logged.column(ITEM)
        profiles, person = profiles[is_profile], logged.array("person")[is_profile]
        conjoint = Conjoint(profiles, person, weights=weights[person])
        if conjoint.terms > MOST_TERMS:  # no design, but a catalogue in which most pairs happen to be absent
            conjoint = Conjoint(profiles, person, weights=weights[person], restricted=[])
        restrictions += [
            {**one, "never": one["never"][:MOST_LISTED]}
            for one in conjoint.restrictions
            if any(name in wanted for name in one["attributes"])
        ]
        found = conjoint.amces(logged.array("chosen")[is_profile])
        rows += [_row(one, logged) for one in found if one["attribute"] in wanted]
    return rows, restrictions


def _row(found: LevelEffect, logged: Options) -> Effect:
    name = found["attribute"]
    level, reference = (
        words(float(text)) if logged.is_number(name) else text
        for text in (found["level"], found["reference"] or "")
    )
    ends = found["estimate"], found["low"], found["high"]
    return effect("amce", name, *ends, level=level, reference=reference, se=found["se"], note=found["note"])


def _levels(logged: Options, random: Collection[str]) -> Iterator[tuple[str, pd.Series]]:
    """Each attribute's cells, blank where too few people saw the level."""
    for name, home in logged.attributes.items():
        if home == "people" or (logged.is_number(name) and name not in random):
            continue
        if logged.is_number(name) and logged.column(name).nunique() > MOST_NUMBERS:
            continue
        if (cells := _common(logged, name)).nunique() > 1:
            yield name, cells


def _common(logged: Options, name: str) -> pd.Series:
    cells = logged.column(name)
    people = logged.rows["person"].groupby(cells).nunique()
    return cells.where(cells.isin(people[people >= SMALLEST_GROUP].nlargest(MOST_LEVELS).index))


def _groups(columns: dict[str, pd.Series]) -> Iterator[pd.DataFrame]:
    """The attributes of each regression. All are in one, unless they are very many."""
    group, terms = dict[str, pd.Series](), 0
    for name, cells in columns.items():
        if len(group) == ATTRIBUTES_AT_ONCE or terms + 2 * MOST_LEVELS >= MOST_TERMS:
            yield pd.DataFrame(group)
            group, terms = {}, 0
        group[name], terms = cells, terms + cells.nunique() + 1
    if group:
        yield pd.DataFrame(group)
