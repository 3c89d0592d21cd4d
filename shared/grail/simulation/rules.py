"""A scenario's filters, quota, boosts and order, worked out for one catalogue."""

import difflib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.records import ABSENT, Tables
from grail.core.settings import with_decimal_point
from grail.core.text import as_spelt_in
from grail.simulation.scenario import Filter, Quota, Scenario

MOST_LISTED = 12


@dataclass(frozen=True, eq=False)
class Group:
    """Items from which a slate takes an exact number. The groups of a slate share no item."""

    allowed: np.ndarray  # [N]
    places: int
    words: str  # follow "items" in a message


class Rules:
    """Arrays by item have a last entry for ABSENT. An anchor is the code of a current item's value."""

    def __init__(self, scenario: Scenario, tables: Tables) -> None:
        self.scenario, self.tables = scenario, tables
        self.allowed = np.ones(len(tables.items), dtype=bool)
        for rule in scenario.filter:
            self.allowed &= self._passes(rule)
        self.boosts = np.ones(len(tables.items) + 1)
        for boost in scenario.boost:
            self.boosts[:-1][self._matches(boost.attribute, boost.value)] *= boost.factor
        self.sort_ranks = self._sort_ranks()
        self.anchors = np.full(len(tables.items) + 1, ABSENT)
        self._fixed_groups = [Group(self.allowed, scenario.size, "")]
        if scenario.quota and scenario.quota.counts:
            self._fixed_groups = self._absolute_groups(scenario.quota)
        elif scenario.quota:
            self.anchors[:-1], self._values = pd.factorize(self._column(scenario.quota.attribute))

    def groups(self, anchor: int) -> list[Group]:
        """With no anchor, a relative quota has nothing to be relative to, and the slate has one group."""
        quota, groups = self.scenario.quota, self._fixed_groups
        if quota and anchor != ABSENT:
            codes, value = self.anchors[:-1], f"{quota.attribute} '{_words(self._values[anchor])}'"
            others = self.allowed & (codes != anchor) & (codes != ABSENT)
            groups = [
                Group(self.allowed & (codes == anchor), quota.places, f" that share the {value}"),
                Group(others, self.scenario.size - quota.places, f" with other than the {value}"),
            ]
        return [group for group in groups if group.places]

    def check_supply(self, openers: np.ndarray, used_up: int) -> None:
        """Refuses rules that a session could not meet after choosing `used_up` items that cannot return.

        `openers` are items that may be current without having been on one of the scenario's slates.
        """
        anchors = np.union1d(self.anchors[:-1][self.allowed], self.anchors[np.append(openers, ABSENT)])
        for group in (group for anchor in anchors for group in self.groups(anchor)):
            supply = int(group.allowed.sum())
            if supply < group.places:
                raise self.shortage(group, supply, "Loosen the quota or the filters, or lower size.")
            if supply < group.places + used_up:
                raise self.shortage(
                    group,
                    supply,
                    f"A session can use up {used_up} of them, since chosen items are not shown again. Lower "
                    "horizon or size, loosen the rules, or set repeats = true.",
                )

    def shortage(self, group: Group, supply: int, advice: str) -> InputError:
        source = "the filters leave" if self.scenario.filter else "the catalogue has"
        return self.refusal(
            f"each slate needs {group.places} of the items{group.words}, and {source} {supply:,}. {advice}"
        )

    def refusal(self, problem: str) -> InputError:
        return InputError(f"Scenario '{self.scenario.name}': {problem}")

    def _absolute_groups(self, quota: Quota) -> list[Group]:
        groups, rest = [], self.allowed.copy()
        for value, places in quota.counts.items():
            members = self.allowed & self._matches(quota.attribute, value)
            if (members & ~rest).any():
                raise self.refusal(f"the quota names the {quota.attribute} '{value}' twice. Keep one.")
            groups.append(Group(members, places, f" with the {quota.attribute} '{value}'"))
            rest &= ~members
        words = f" whose {quota.attribute} the quota does not name"
        return [*groups, Group(rest, self.scenario.size - quota.places, words)]

    def _passes(self, rule: Filter) -> np.ndarray:
        cells = self._column(rule.attribute)
        passes = np.full(len(cells), not rule.keep)
        for value in rule.keep:
            passes |= self._matches(rule.attribute, value)
        for value in rule.drop:
            passes &= ~self._matches(rule.attribute, value)
        if rule.min is None and rule.max is None:
            return passes
        if not pd.api.types.is_float_dtype(cells):
            raise self.refusal(f"'{rule.attribute}' holds text, which has no min or max. Use keep or drop.")
        low, high = -np.inf if rule.min is None else rule.min, np.inf if rule.max is None else rule.max
        return passes & cells.between(low, high).to_numpy()

    def _sort_ranks(self) -> np.ndarray | None:
        """Ties go by item id, and missing values come last."""
        if self.scenario.sort_by is None:
            return None
        ascending = self.scenario.order == "ascending"
        ranks = self._column(self.scenario.sort_by).rank(
            method="first", ascending=ascending, na_option="bottom"
        )
        return np.append(ranks, np.inf)

    def _matches(self, attribute: str, value: str) -> np.ndarray:
        cells = self._column(attribute)
        if pd.api.types.is_float_dtype(cells):
            matches = (cells == pd.to_numeric(with_decimal_point(value), errors="coerce")).to_numpy()
        elif not (matches := (cells == value).to_numpy()).any():
            matches = (cells == as_spelt_in(set(cells.dropna()), value)).to_numpy()
        if not matches.any():
            known = [_words(cell) for cell in cells.value_counts().index]
            raise self.refusal(f"no item has the {attribute} '{value}'. {_hint(value, known)}")
        return matches

    def _column(self, attribute: str) -> pd.Series:
        items = self.tables.items
        if attribute == "item_id":
            return items.index.to_series()
        if attribute in items and items[attribute].notna().any():
            return items[attribute]
        if attribute in items:
            raise self.refusal(
                f"'{attribute}' is empty for every item. Fill it in, or use another attribute."
            )
        if attribute in self.tables.offers:
            raise self.refusal(
                f"'{attribute}' is a column of the events. Rules act on columns of the items table."
            )
        raise self.refusal(
            f"the items have no attribute '{attribute}'. {_hint(attribute, ['item_id', *items])}"
        )


def _words(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _hint(written: str, known: list[str]) -> str:
    lowered = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(written.lower(), lowered, n=1):
        return f"Did you mean '{lowered[close[0]]}'?"
    return f"Use: {', '.join(known[:MOST_LISTED])}{', …' if len(known) > MOST_LISTED else '.'}"
