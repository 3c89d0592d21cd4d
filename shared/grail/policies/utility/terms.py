"""The terms of a utility, and their values for a batch of options."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Self
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.records import ABSENT, Slates, Tables
from grail.features.columns import FURTHEST, as_numbers, as_words
from grail.policies.utility.settings import DECLINING

ID = "item_id"
NOTHING = -2  # as a row of a table: that of declining, where every attribute is zero
CELLS_AT_ONCE = 2**20
FEW_OPTIONS = 500
MOST_DENSE_FLAGS = 2**15  # cells. Up to here, making a sparse array costs more than it saves.

Kind = Literal["constant", "attribute", "level", "missing", "trait", "position", "control", "interaction"]
Source = Literal["items", "offers", "people", "positions"]

log = logging.getLogger(__name__)
_columns: WeakKeyDictionary[Tables, dict[tuple[str, str, bool], Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class Term:
    """One thing that a coefficient multiplies: a number, or a flag for one `level`."""

    kind: Kind
    source: Source
    attribute: str = ""  # none for the constant of declining
    level: str | None = None
    base: str | None = None  # the level that it is compared with
    item: str | None = None  # if it counts for this item alone
    declining: bool = False  # if it counts for declining alone
    besides: tuple[str, ...] = ()  # items that have a coefficient of their own instead
    owner: str | None = None  # of a term with `besides`, the one item of the log that it then counts for
    log: bool = False
    mean: float = 0  # stands in for a missing number
    centre: float = 0
    scale: float = 1  # two standard deviations, so that a number varies about as much as a flag
    clipped: bool = False
    sign: int = 0
    group: str = ""  # of terms that are shrunk together, by a penalty that the data choose
    penalty: float = 0
    by: "Modifier | None" = None  # of an interaction

    @property
    def unit(self) -> float:
        """What the number is divided by. It holds the sign, so a signed term's parameter is at least 0."""
        return self.scale * (self.sign or 1)

    @property
    def taste(self) -> tuple[Source, str, str | None]:
        """What it measures, for whichever items or people."""
        return self.source, self.attribute, self.level

    @property
    def name(self) -> str:
        if self.kind == "constant":
            return f"constant of {DECLINING if self.declining else self.level}"
        name = f"log {self.attribute}" if self.log else self.attribute
        name += " missing" if self.kind == "missing" else "" if self.level is None else f" = {self.level}"
        if self.by:
            return f"{name} × {self.by.trait.name}"
        place = DECLINING if self.declining else self.owner or "the rest" if self.besides else self.item
        return name if place is None else f"{name} on {place}"

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        if self.kind == "missing":
            return np.isnan(numbers)
        values = np.sign(numbers) * np.log1p(abs(numbers)) if self.log else numbers
        values = (np.where(np.isnan(values), self.mean, values) - self.centre) / self.unit
        return values.clip(-FURTHEST / 2, FURTHEST / 2) if self.clipped else values


@dataclass(frozen=True)
class Modifier:
    """How much of an interaction counts for a person, from 0 to 1. So it can only add to a signed taste."""

    trait: Term  # a flag, or a number that runs from 0 to 1 over most people
    falling: bool = False
    mean: float = 0  # over people

    def values(self, options: "Options") -> np.ndarray:
        trait, (row, rows) = self.trait, options.distinct(self.trait.source)
        if trait.level is None:
            values = trait.encode(options.numbers(trait.source, trait.attribute, rows)).clip(0, 1)
        else:
            values = options.levels(trait.source, trait.attribute, [trait.level], rows) != ABSENT
        values = np.where(rows == NOTHING, 0.0, values)[row]
        return 1 - values if self.falling else values


class Options:
    """A batch's open choices laid end to end, slate by slate, with declining last in each."""

    def __init__(self, tables: Tables, person: np.ndarray, slates: Slates, can_decline: bool) -> None:
        self.tables, self.allowed = tables, slates.allowed(can_decline)
        self.slate, self.column = self.allowed.nonzero()
        self.declining = self.column == slates.item.shape[1]
        cells = self.slate * slates.item.shape[1] + np.where(self.declining, 0, self.column)
        self.rows: dict[Source, np.ndarray] = {
            "items": np.where(self.declining, NOTHING, slates.item.take(cells)),
            "offers": np.where(self.declining, NOTHING, slates.offer.take(cells)),
            "positions": np.where(self.declining, NOTHING, slates.position.take(cells)),
            "people": person[self.slate],
        }
        self.count = len(person)
        self.starts = np.searchsorted(self.slate, np.arange(self.count + 1))
        self._distinct: dict[Source, tuple[np.ndarray, np.ndarray]] = {}

    def __len__(self) -> int:
        return len(self.slate)

    def among(self, ids: Sequence[str]) -> np.ndarray:
        """Each option's place from 1 among these items, or 0."""
        return self.levels("items", ID, ids, self.rows["items"]) + 1

    def distinct(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """Each option's place among the rows of a table that are in use, and those rows.

        A few options keep a row each, since finding those that they share would take longer than it saves.
        """
        if source not in self._distinct:
            rows = self.rows[source]
            self._distinct[source] = (
                pd.factorize(rows) if len(rows) > FEW_OPTIONS else (np.arange(len(rows)), rows)
            )
        return self._distinct[source]

    def levels(
        self, source: Source, attribute: str, levels: Sequence[str], rows: np.ndarray, first: int = 0
    ) -> np.ndarray:
        """Which of the levels each of these rows of a table has, counted from `first`, or ABSENT."""
        if source == "positions":  # a level such as 6+ covers every later position too
            starts = np.array([int(level.removesuffix("+")) for level in levels])
            ends = np.where([level.endswith("+") for level in levels], np.inf, starts)
            matches = (rows[:, None] >= starts) & (rows[:, None] <= ends)
            return np.where(matches.any(axis=1), first + matches.argmax(axis=1), ABSENT)
        codes, code_of = _column(self.tables, source, attribute, as_text=True)
        places = np.full(len(code_of) + 1, ABSENT)
        places[[code_of.get(level, ABSENT) for level in levels]] = np.arange(first, first + len(levels))
        places[ABSENT] = ABSENT
        return np.asarray(places[_taken(codes, rows, ABSENT)])

    def numbers(self, source: Source, attribute: str, rows: np.ndarray | None = None) -> np.ndarray:
        """An attribute of each option, or of these rows of its table. NaN where it is missing."""
        rows = self.rows[source] if rows is None else rows
        if source == "positions" or not attribute:
            return rows.astype(float) if attribute else np.ones(len(rows))
        return _taken(_column(self.tables, source, attribute, as_text=False), rows, np.nan).astype(float)

    def padded(self, values: np.ndarray, padding: float = 0) -> np.ndarray:
        """[B, M + 1, …]"""
        whole = np.full((*self.allowed.shape, *values.shape[1:]), padding, dtype=values.dtype)
        whole[self.slate, self.column] = values
        return whole

    def runs(self, width: int) -> Iterator[tuple[slice, slice]]:
        """Slates and their options, in runs that hold few cells if each option has `width` of them."""
        firsts = np.unique(self.starts[:-1] // max(CELLS_AT_ONCE // max(width, 1), 1), return_index=True)[1]
        for first, last in zip(firsts, [*firsts[1:], self.count], strict=True):
            yield slice(first, last), slice(self.starts[first], self.starts[last])


class TermGroup:
    """Terms that are read from one table in one way. It holds all that is the same for any options."""

    def __init__(self, terms: Sequence[Term], places: Sequence[int]) -> None:
        """`places` are those of the group's own among the `terms`."""
        terms = [terms[place] for place in places]
        self.places, self.source, self.by = np.array(places), terms[0].source, terms[0].by
        self._numbers: list[Term] = []
        self._levels: dict[str, list[str]] = {}
        keys: list[tuple[Any, ...]]
        if terms[0].level is None:
            keys = [(term.kind, term.attribute, term.log, term.centre, term.unit) for term in terms]
            distinct = dict(zip(keys, terms, strict=True))
            order, self._numbers = list(distinct), list(distinct.values())
        else:
            keys = [(term.attribute, term.level) for term in terms]
            for attribute, level in dict.fromkeys(keys):
                self._levels.setdefault(attribute, []).append(level)
            order = [(attribute, level) for attribute, own in self._levels.items() for level in own]
        column = {key: number for number, key in enumerate(order)}
        self.columns = np.array([column[key] for key in keys])  # of each term
        named = [item for term in terms for item in (term.item, *term.besides) if item is not None]
        self._items = list(dict.fromkeys(named))
        self.counts_for = np.ones((len(terms), 1))  # [terms, kinds of option]
        if self._items or terms[0].declining:
            self.counts_for = np.array([self._kinds(term) for term in terms], float)

    @classmethod
    def all_of(cls, terms: Sequence[Term]) -> list[Self]:
        alike = defaultdict(list)
        for place, term in enumerate(terms):
            is_specific = term.item is not None or term.declining or bool(term.besides)
            alike[term.source, term.level is not None, is_specific, term.by].append(place)
        return [cls(terms, places) for places in alike.values()]

    def read(self, options: Options) -> "_Part":
        (row, rows), kinds = options.distinct(self.source), self.counts_for.shape[1]
        values = self._read_flags(options, rows) if self._levels else self._read_numbers(options, rows)
        cell, weight = row, self.by.values(options) if self.by else None
        if kinds > 1:
            cell = row * kinds + np.where(options.declining, kinds - 1, options.among(self._items))
        return _Part(self.places, values, self.columns, row, self.counts_for, cell, weight)

    def _kinds(self, term: Term) -> list[bool]:
        """Whether it counts for an item that no term names, for each that one does, and for declining."""
        named = (item == term.item or bool(term.besides and item not in term.besides) for item in self._items)
        return [bool(term.besides), *named, term.declining]

    def _read_numbers(self, options: Options, rows: np.ndarray) -> np.ndarray:
        values = np.empty((len(self._numbers), len(rows)))
        for column, term in zip(values, self._numbers, strict=True):
            column[:] = term.encode(options.numbers(self.source, term.attribute, rows))
        values[:, rows == NOTHING] = 0
        return np.ascontiguousarray(values.T)

    def _read_flags(self, options: Options, rows: np.ndarray) -> Any:
        columns, width = [], 0
        for attribute, levels in self._levels.items():
            columns.append(options.levels(self.source, attribute, levels, rows, first=width))
            width += len(levels)
        return _flags(columns, width)


@dataclass(frozen=True)
class _Part:
    """A group's values for some options. A row that many options share is held once."""

    terms: np.ndarray  # their places in the design
    values: Any  # [table rows, columns], sparse for many flags
    columns: np.ndarray  # of each term
    row: np.ndarray  # of each option
    counts_for: np.ndarray  # [terms, kinds of option]
    cell: np.ndarray  # each option's row and kind, as one number
    weight: np.ndarray | None  # of each option, for an interaction


class Design:
    """The matrix of options by terms. It is kept as factors, so that products cost no more than the data."""

    def __init__(self, terms: Sequence[Term], options: Options, groups: Sequence[TermGroup] = ()) -> None:
        """A caller that uses the same terms again and again keeps their `groups`."""
        self.width, self.options = len(terms), options
        self._parts = [group.read(options) for group in groups or TermGroup.all_of(terms)]

    def times(self, coefficients: np.ndarray) -> np.ndarray:
        """Each option's utility."""
        utilities = np.zeros(len(self.options))
        for part in self._parts:
            weights = np.zeros((part.values.shape[1], part.counts_for.shape[1]))
            np.add.at(weights, part.columns, coefficients[part.terms, None] * part.counts_for)
            own = (part.values @ weights).take(part.cell)
            utilities += own if part.weight is None else own * part.weight
        return utilities

    def total(self, weights: np.ndarray, *, squared: bool = False) -> np.ndarray:
        """Each term's weighted sum over the options."""
        totals = np.zeros(self.width)
        for part in self._parts:
            rows, kinds = part.values.shape[0], part.counts_for.shape[1]
            own = weights if part.weight is None else weights * part.weight ** (1 + squared)
            summed = np.bincount(part.cell, own, rows * kinds).reshape(rows, kinds)
            values = part.values**2 if squared else part.values
            totals[part.terms] = ((values.T @ summed)[part.columns] * part.counts_for).sum(axis=1)
        return totals

    def dense(self, count: int, rows: slice = slice(None)) -> np.ndarray:
        """[options, count] the first terms."""
        matrix = np.zeros((count, len(self.options.slate[rows])))
        for part in self._parts:
            if (wanted := part.terms < count).any():
                row, columns, kinds = part.row[rows], part.columns[wanted], part.counts_for.shape[1]
                table, is_sparse = part.values, sparse.issparse(part.values)
                if is_long := table.shape[0] > len(row):  # so that the work is that of the shorter
                    table = table[row] if is_sparse else table[row, : columns.max() + 1]
                table = table[:, columns].toarray(order="F") if is_sparse else table[:, columns]
                values = table.T if is_long else table.T.take(row, axis=1)
                if kinds > 1:
                    values *= part.counts_for[wanted].take(part.cell[rows] % kinds, axis=1)
                matrix[part.terms[wanted]] = values if part.weight is None else values * part.weight[rows]
        return matrix.T

    def totals_by(self, groups: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
        """[groups, count] as `total`, for the first terms and for each group of options."""
        totals = np.zeros((groups.max() + 1, count))
        for _, rows in self.options.runs(count):
            present, group = np.unique(groups[rows], return_inverse=True)
            totals[present] += summing(group, weights[rows]) @ self.dense(count, rows)
        return totals


def summing(groups: np.ndarray, weights: np.ndarray | None = None) -> sparse.csc_array:
    """The matrix that adds up rows by group."""
    weights = np.ones(len(groups)) if weights is None else weights
    return sparse.csc_array((weights, groups, np.arange(len(groups) + 1)), (groups.max() + 1, len(groups)))


def log_sum_exp(values: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """By group. That of an empty group is far below any other, and finite."""
    highest = np.full(count, -1e30)
    np.maximum.at(highest, groups, values)
    return highest + np.log(np.bincount(groups, np.exp(values - highest[groups]), count).clip(min=1))


def _column(tables: Tables, source: str, attribute: str, *, as_text: bool) -> Any:
    """Numbers, or else codes with the code of each word."""
    known, key = _columns.setdefault(tables, {}), (source, attribute, as_text)
    if key not in known:
        table = getattr(tables, source)
        if source == "items" and attribute == ID:
            cells = table.index.to_series()
        elif attribute in table:
            cells = table[attribute]
        else:
            name = "events" if source == "offers" else source
            log.warning("Warning: the %s lack %s, which the model uses.", name, attribute)
            cells = pd.Series(np.nan, table.index)
        if as_text:
            codes, words = as_words(cells)
            known[key] = codes, dict(zip(words, range(len(words)), strict=True))
        else:
            known[key] = as_numbers(cells).to_numpy()
    return known[key]


def _taken(values: np.ndarray, rows: np.ndarray, missing: float) -> np.ndarray:
    if not len(values):
        return np.full(len(rows), missing)
    return np.where(rows < 0, missing, values.take(rows, mode="clip"))


def _flags(columns: list[np.ndarray], width: int) -> Any:
    """[rows, width] from each attribute's column in each row, or ABSENT. Sparse unless it is small."""
    wanted = np.array(columns)
    attribute, row = (wanted >= 0).nonzero()
    cells, shape = (row, wanted[attribute, row]), (wanted.shape[1], width)
    if shape[0] * width > MOST_DENSE_FLAGS:
        return sparse.csr_array((np.ones(len(row)), cells), shape)
    flags = np.zeros(shape)
    flags[cells] = 1
    return flags
