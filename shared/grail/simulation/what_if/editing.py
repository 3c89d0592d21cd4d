"""Making a scenario's edits to a log's slates, and measuring how far they leave the range of the data."""

from dataclasses import dataclass, field, replace
from typing import TypedDict

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.text import as_spelt_in
from grail.logs.dataset import Dataset
from grail.simulation.filters import as_number, matches
from grail.simulation.recommender import typical_offers
from grail.simulation.scenario import Scenario
from grail.simulation.what_if.edits import Add, Change, Drop, Selection
from grail.simulation.what_if.options import ITEM, Options

FEW_LEVELS = 30  # of an attribute whose absence beside a level means something
OWN_RANGE = 30  # showings of an item, from which it has a range of its own


class Reach(TypedDict):
    """The shares of an edit's new values that lie outside the log's. The ends could be one person's."""

    attribute: str
    beyond_log: float
    beyond_item: float  # what the same item had


@dataclass(frozen=True)
class Alteration:
    """An attribute that was given other values, which a model must know the effect of."""

    attribute: str
    items: frozenset[str]  # as a model knows them
    levels: frozenset[str]  # the one that was given, or none for a number


@dataclass
class Edited:
    """A log's options under a scenario."""

    dataset: Dataset
    logged: Options
    options: Options
    touched: np.ndarray = field(default_factory=lambda: np.zeros(0, dtype=int))  # slates
    named: list[str] = field(default_factory=list)  # the items that the edits name
    copies: dict[str, str] = field(default_factory=dict)  # each new item, and the one that it is like
    alterations: list[Alteration] = field(default_factory=list)
    reach: list[Reach] = field(default_factory=list)

    @classmethod
    def by(cls, scenario: Scenario, dataset: Dataset, logged: Options) -> "Edited":
        edited = cls(dataset, logged, logged)
        for addition in scenario.add:
            edited._add(addition)
        for change in scenario.change:
            edited._change(change)
        for drop in scenario.drop:
            edited._drop(drop)
        return edited

    @property
    def odd_sizes(self) -> float:
        """The share of the touched slates that are now larger or smaller than any in the log."""
        logged = np.bincount(self.logged.array("slate"))
        sizes = np.bincount(self.options.array("slate"), minlength=len(logged))[self.touched]
        outside = (sizes < logged[logged > 0].min()) | (sizes > logged.max())
        return float(outside.mean()) if len(sizes) else 0.0

    def below_zero(self) -> dict[str, float]:
        """For each changed number that the log never has below zero, the share of options that now do."""
        numbers = {one.attribute for one in self.alterations if not one.levels}
        shares = {
            name: float((self.options.column(name) < 0).mean())
            for name in sorted(numbers)
            if self.logged.column(name).min() >= 0
        }
        return {name: share for name, share in shares.items() if share}

    def odd_pairs(self) -> dict[str, float]:
        """For each level that was set, the share of its options that have a level it never went with."""
        logged, shares = self.logged, dict[str, float]()
        for name, level in ((one.attribute, level) for one in self.alterations for level in one.levels):
            edited = self.options.on(self.touched)
            edited, had = edited[(edited.column(name) == level).to_numpy()], logged.column(name) == level
            is_odd = np.zeros(len(edited), dtype=bool)
            for other in (one for one in logged.attributes if not logged.is_trait(one) and one != name):
                if not logged.is_number(other) and (cells := logged.column(other)).nunique() <= FEW_LEVELS:
                    is_odd |= ~edited.column(other).isin(cells[had].unique()).to_numpy()
            shares[f"{name} {level}"] = float(is_odd.mean()) if len(edited) else 0.0
        return shares

    def _change(self, change: Change) -> None:
        options, name = self.options, change.attribute
        if options.home(name) == "people" and (change.items or not all(map(options.is_trait, change.where))):
            raise InputError(
                f"'{name}' describes people. Choose whose to change by people's attributes alone."
            )
        marked = self._select(change, f"the change of {name}")
        if change.to is not None:
            self._set(marked, name, self._as_held(name, change.to))
        elif options.is_number(name):
            values = options.column(name).to_numpy()[marked]
            self._set(marked, name, values + change.plus if change.times is None else values * change.times)
        else:
            raise InputError(f"'{name}' holds text, which cannot be added to or multiplied. Use to.")

    def _drop(self, drop: Drop) -> None:
        marked = self._select(drop, "the drop")
        if marked.all():
            raise InputError("it drops every option. Leave some to choose from.")
        self.options = self.options[~marked]

    def _add(self, addition: Add) -> None:
        options, names = self.options, self.options.rows["name"]
        name = as_spelt_in(set(names.cat.categories), addition.item)
        is_new = not (names == name).any()
        if is_new and addition.like is None:
            raise InputError(
                f"no logged slate has '{name}', so nothing shows its appeal. Say which item it is most like, "
                'as in like = "a".'
            )
        if trait := next(filter(options.is_trait, addition.attributes), None):
            raise InputError(f"'{trait}' describes people, so an added option cannot have it. Remove it.")
        rows = self._copied(addition, name)
        rows["name"], rows["chosen"] = name, False
        if not is_new:
            rows["item"] = options.array("item")[names == name][0]
        categories = names.cat.categories.union([name], sort=False)
        joined = pd.concat([options.rows.assign(is_added=False), rows.assign(is_added=True)])
        joined = joined.sort_values("slate", kind="stable", ignore_index=True)
        marked = joined.pop("is_added").to_numpy()
        self.options = replace(options, rows=joined.astype({"name": pd.CategoricalDtype(categories)}))
        self.options.check_enough(marked, f"the addition of '{name}'")
        self.touched = np.union1d(self.touched, rows["slate"])
        self.named.append(name)
        listed: dict[str, float | str] = {}
        if is_new:
            self.copies[name] = str(self.options.sources[marked][0])
            items = self.logged.tables.items.drop(columns="title", errors="ignore")
            listed = items.loc[name].dropna().to_dict() if name in items.index else {}
        given = {key: self._as_held(key, value) for key, value in addition.attributes.items()}
        for attribute, value in (listed | given).items():
            if (self.options.column(attribute)[marked] != value).any():
                self._set(marked, attribute, value)

    def _copied(self, addition: Add, name: str) -> pd.DataFrame:
        """A row for each slate that gets the item: its like's there, or else a typical one."""
        options, rows = self.options, self.options.rows
        is_like = matches(options.column(ITEM), ITEM, addition.like or name, "option")
        wanted = rows["slate"][options.select(Selection(where=addition.where))]
        wanted = np.setdiff1d(wanted, rows["slate"][rows["name"] == name])
        copies = rows[is_like & rows["slate"].isin(wanted)].drop_duplicates("slate")
        if addition.everywhere or addition.like is None:
            item = self.dataset.tables.items.index.get_loc(options.sources[is_like][0])
            others = rows[rows["slate"].isin(np.setdiff1d(wanted, copies["slate"]))].drop_duplicates("slate")
            copies = pd.concat([copies, others.assign(item=item, offer=typical_offers(self.dataset)[item])])
        if copies.empty:
            raise InputError(f"'{name}' is already on every slate that it would be added to.")
        # It comes last, and no lower than the log goes.
        last = rows.groupby("slate")["position"].max()[copies["slate"]].to_numpy()
        return copies.assign(position=np.minimum(last + 1, rows["position"].max()))

    def _select(self, selection: Selection, what: str) -> np.ndarray:
        marked = self.options.select(selection)
        self.options.check_enough(marked, what)
        self.touched = np.union1d(self.touched, self.options.array("slate")[marked])
        if selection.items:
            self.named += list(self.options.rows["name"][marked].unique())
        return marked

    def _as_held(self, attribute: str, typed: str) -> float | str:
        if not self.options.is_number(attribute):
            cells = self.logged.column(attribute)
            holder = "person" if self.logged.is_trait(attribute) else "option"
            return str(cells[matches(cells, attribute, typed, holder)].iloc[0])
        if not np.isfinite(number := as_number(typed)):
            raise InputError(f"'{attribute}' holds numbers, and '{typed[:60]}' is none.")
        return number

    def _set(self, marked: np.ndarray, attribute: str, values: np.ndarray | float | str) -> None:
        sources = self.options.sources[marked]
        self.options = self.options.with_values(marked, attribute, values)
        levels = frozenset([values] if isinstance(values, str) else [])
        self.alterations.append(Alteration(attribute, frozenset(sources), levels))
        if not isinstance(values, str):
            self.reach.append(self._reach(attribute, np.broadcast_to(values, len(sources)), sources))

    def _reach(self, attribute: str, values: np.ndarray, sources: np.ndarray) -> Reach:
        cells = self.logged.column(attribute)
        beyond_item = beyond_log = (values < cells.min()) | (values > cells.max())
        if self.logged.home(attribute) == "offers":
            ends = cells.groupby(self.logged.sources).agg(["min", "max", "count"])
            low, high, _ = ends[ends["count"] >= OWN_RANGE].reindex(sources).to_numpy().T
            beyond_item = beyond_log | (values < low) | (values > high)
        return Reach(attribute=attribute, beyond_log=beyond_log.mean(), beyond_item=beyond_item.mean())
