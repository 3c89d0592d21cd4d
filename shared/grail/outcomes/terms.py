"""The terms that a regression adds to its inputs: amounts, curves, and effects that differ between people."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Literal, Self

import numpy as np
import pandas as pd

from grail.core.limits import SMALLEST_GROUP
from grail.core.records import ABSENT, States, row_counts
from grail.core.settings import Settings
from grail.logs.dataset import Dataset
from grail.outcomes.inputs import Inputs, Pairs, final_batches, sources

# A model specification: whether the outcome follows the mix of what was chosen, or its amount.
Form = Literal["share", "total"]
FORMS: tuple[Form, ...] = ("share", "total")
KNOTS = (0.1, 0.25, 0.4, 0.6, 0.75, 0.9)  # quantiles
MOST_FLEXIBLE = 24  # columns of the exposure
WIDE = 20  # categories
MOST_INTERACTIONS = 300
PEOPLE_PER_INTERACTION = 4
MOST_PRODUCTS, PEOPLE_PER_PRODUCT = 40, 20  # pairs of columns


Label = tuple[str, str, Form | None, bool]  # of a column: its block's kind, name and form, and if it is free


@dataclass(frozen=True, eq=False)
class Block:
    """Columns whose coefficients are shrunk together."""

    kind: Literal["person", "exposure", "session", "curve", "interaction", "product"]
    columns: np.ndarray
    form: Form | None = None  # the only one that it belongs to
    free: bool = False  # not shrunk


@dataclass(frozen=True, eq=False)
class Amounts:
    """What the means in `Inputs` leave out of B trajectories."""

    lengths: np.ndarray  # [B, 2] the numbers of choices and of declines
    latest: np.ndarray  # [B, E] the exposure of the latest session alone, summed over its choices
    together: np.ndarray  # [B, pairs] how far the same chosen items have both of two attributes

    @classmethod
    def of(cls, inputs: Inputs, states: States, pairs: Pairs = ()) -> Self:
        history = states.history
        item, offer = (np.where(history.same_session, rows, ABSENT) for rows in (history.item, history.offer))
        means = inputs.encode_exposure(replace(states, history=replace(history, item=item, offer=offer)))
        latest = means * row_counts(item != ABSENT)[:, None]
        return cls(lengths(states), latest, inputs.encode_together(states, pairs))

    @classmethod
    def of_log(cls, inputs: Inputs, dataset: Dataset, pairs: Pairs = ()) -> Self:
        parts = [vars(cls.of(inputs, states, pairs)).values() for states, _ in final_batches(dataset)]
        return cls(*map(np.vstack, zip(*parts, strict=True)))


class Terms(Settings):
    """The columns after the inputs: lengths, totals, the latest session, curves, interactions, products."""

    usual_lengths: tuple[float, float]
    length_range: tuple[int, int]  # of choices, in all but the rarest trajectories
    sessions: bool  # whether people have more than one
    curves: dict[int, tuple[float, ...]] = {}  # noqa: RUF012  # the knots of each column of `_curved`
    moderators: tuple[int, ...] = ()  # columns of the person
    moderated: tuple[int, ...] = ()  # columns of the exposure
    products: Pairs = ()  # of two attributes that may act only together

    @classmethod
    def fit(cls, inputs: Inputs, rows: np.ndarray, amounts: Amounts) -> Self:
        """`rows` are the encoded inputs of the same people as `amounts`."""
        chosen, shares = amounts.lengths[:, :1], rows[:, inputs.exposure]
        several = np.any(~np.isclose(amounts.latest, shares * chosen), axis=1).sum() >= SMALLEST_GROUP
        usual = amounts.lengths.mean(axis=0).tolist()
        plain = cls(usual_lengths=usual, length_range=_ends(chosen[:, 0]), sessions=bool(several))
        spared = np.array(inputs.free[inputs.exposure], dtype=bool)
        flexible = _narrowest(np.array(inputs.exposure_sources), spared, MOST_FLEXIBLE)
        curved, width = plain._curved(inputs, rows, amounts), shares.shape[1]
        candidates = [*flexible, *(flexible + width), 2 * width, 2 * width + 1]
        moderated = _distinct(shares, flexible)
        room = min(MOST_INTERACTIONS, len(rows) // PEOPLE_PER_INTERACTION) // (len(moderated) + 1)
        names = np.array(_trait_sources(inputs), dtype=str)
        varies = np.ptp(_traits(inputs, rows), axis=0) > 0
        return plain.model_copy(
            update={
                "curves": {int(one): knots for one in candidates if (knots := _knots(curved[:, one]))},
                "moderators": tuple(_narrowest(names, varies, room).tolist()),
                "moderated": tuple(moderated),
                "products": _products(inputs.exposure_sources, moderated, len(rows)),
            }
        )

    def encode(self, inputs: Inputs, rows: np.ndarray, amounts: Amounts) -> np.ndarray:
        """[B, K] the design matrix."""
        return np.hstack([rows, *(columns for columns, _ in self._parts(inputs, rows, amounts))])

    def labels(self, inputs: Inputs) -> list[Label]:
        """A label for each column after the inputs."""
        row = np.zeros((1, len(inputs.centre)))
        together = np.zeros((1, len(self.item_products(inputs))))
        parts = self._parts(inputs, row, Amounts(np.zeros((1, 2)), row[:, inputs.exposure], together))
        return [label for _, labels in parts for label in labels]

    def _parts(
        self, inputs: Inputs, rows: np.ndarray, amounts: Amounts
    ) -> Iterator[tuple[np.ndarray, list[Label]]]:
        """Each run of columns, with their labels. Stored coefficients rely on this order."""
        names, free = inputs.exposure_sources, inputs.free[inputs.exposure]
        shares, scaled = rows[:, inputs.exposure], amounts.lengths / self._unit
        totals, lengths = shares * scaled[:, :1], scaled - np.array(self.usual_lengths) / self._unit
        yield lengths, [("exposure", "choices", None, True), ("exposure", "declines", None, True)]
        yield totals, [("exposure", name, "total", spared) for name, spared in zip(names, free, strict=True)]
        if self.sessions:
            yield amounts.latest / self._unit, [("session", name, None, False) for name in names]
        named: list[tuple[str, Form | None]] = [(name, form) for form in FORMS for name in names]
        named += [("choices", None), ("declines", None)]
        curved = self._curved(inputs, rows, amounts)
        for column, knots in self.curves.items():
            yield _hinges(curved[:, column], knots), [("curve", *named[column], False)] * len(knots)
        which = [*self.moderated, *(len(names) + one for one in self.moderated), 2 * len(names)]
        moderated = np.hstack([shares, totals, lengths])[:, which]
        traits, trait_names = _traits(inputs, rows), _trait_sources(inputs)
        for trait in self.moderators:
            pairs = [(f"{trait_names[trait]} × {named[one][0]}", named[one][1]) for one in which]
            yield traits[:, trait, None] * moderated, [("interaction", *pair, False) for pair in pairs]
        # Two attributes may act together through the same items, or through the mix of a whole trajectory.
        together = amounts.together / np.sqrt(self._unit)
        cases: list[tuple[np.ndarray, Pairs, str, Form | None]] = [
            (together, self.item_products(inputs), "and", "share"),
            (together * scaled[:, :1], self.item_products(inputs), "and", "total"),
            (shares[:, np.array(self.products, int).reshape(-1, 2)].prod(axis=2), self.products, "×", None),
        ]
        for columns, products, sign, form in cases:
            yield columns, [("product", f"{names[a]} {sign} {names[b]}", form, False) for a, b in products]

    def item_products(self, inputs: Inputs) -> Pairs:
        """The products in which both attributes are the item's own, and not its offer's."""
        return tuple(pair for pair in self.products if max(pair) < inputs.items.width)

    def moderator_names(self, inputs: Inputs) -> list[str]:
        return list(dict.fromkeys(_trait_sources(inputs)[column] for column in self.moderators))

    def flexible_names(self, inputs: Inputs) -> list[str]:
        """The exposures whose effect may curve, and differ between people."""
        return list(dict.fromkeys(inputs.exposure_sources[column] for column in self.moderated))

    @property
    def _unit(self) -> float:
        return max(self.usual_lengths[0], 1.0)

    def _curved(self, inputs: Inputs, rows: np.ndarray, amounts: Amounts) -> np.ndarray:
        """Shares, counts and lengths. Counts start from zero, since it is a count that saturates."""
        shares, scaled = rows[:, inputs.exposure], amounts.lengths / self._unit
        offset = np.divide(inputs.centre[inputs.exposure], inputs.spread[inputs.exposure])
        return np.hstack([shares, (shares + offset) * scaled[:, :1], scaled])


def lengths(states: States) -> np.ndarray:
    """[B, 2] the numbers of choices and of declines."""
    return np.column_stack([row_counts(states.history.item != ABSENT), row_counts(states.history.declined)])


def plain_width(inputs: Inputs, terms: Terms | None) -> int:
    """The number of columns that are inputs or lengths."""
    return len(inputs.centre) + (len(terms.usual_lengths) if terms else 0)


def blocks(inputs: Inputs, terms: Terms | None) -> list[Block]:
    # A person's attributes share a block, but for those whose many categories would swamp the rest.
    apart = ["outcome_pre", *(name for name, kinds in inputs.people.categories.items() if len(kinds) > WIDE)]
    named: list[tuple] = [("person", name if name in apart else "", None) for name in sources(inputs.people)]
    named += [("exposure", name, "share" if terms else None) for name in inputs.exposure_sources]
    labels = [(*one, free) for one, free in zip(named, inputs.free, strict=True)]
    columns: dict[tuple, list[int]] = {}
    for column, label in enumerate([*labels, *(terms.labels(inputs) if terms else ())]):
        columns.setdefault(label, []).append(column)
    return [Block(kind, np.array(found), form, free) for (kind, _, form, free), found in columns.items()]


def _traits(inputs: Inputs, rows: np.ndarray) -> np.ndarray:
    """The person's columns, then each number's distance from its mean, in case both ends are alike."""
    people = rows[:, : inputs.people.width]
    return np.hstack([people, np.abs(people[:, : len(inputs.people.numbers)]) - np.sqrt(2 / np.pi)])


def _trait_sources(inputs: Inputs) -> list[str]:
    return [*sources(inputs.people), *(number.name for number in inputs.people.numbers)]


def _narrowest(names: np.ndarray, allowed: np.ndarray, room: int) -> np.ndarray:
    """The columns of as many whole attributes as there is room for: outcome_pre, then the narrowest."""
    widths = pd.Series(names[allowed]).value_counts(sort=False).sort_values(kind="stable")
    widths = widths.iloc[np.argsort(widths.index != "outcome_pre", kind="stable")]
    return np.flatnonzero(allowed & np.isin(names, widths.index[widths.cumsum() <= room]))


def _products(names: list[str], columns: list[int], people: int) -> Pairs:
    """Pairs of these columns from different attributes, for as many attributes as there is room for."""
    pairs = [(one, two) for one, two in combinations(columns, 2) if names[one] != names[two]]
    joint = np.array([f"{names[one]} × {names[two]}" for one, two in pairs], dtype=str)
    room = min(MOST_PRODUCTS, people // PEOPLE_PER_PRODUCT)
    return tuple(pairs[place] for place in _narrowest(joint, np.ones(len(pairs), dtype=bool), room))


def _distinct(values: np.ndarray, columns: np.ndarray) -> list[int]:
    """The columns, without those that never vary or repeat another, as the second of two shares does."""
    columns = columns[np.ptp(values[:, columns], axis=0) > 0]
    if len(columns) < 2:
        return columns.tolist()
    repeats = np.tril(np.abs(np.corrcoef(values[:, columns].T)) > 0.9999, -1).any(axis=1)
    return columns[~repeats].tolist()


def _ends(values: np.ndarray) -> tuple[int, int]:
    """The least and greatest values, leaving out the few that would identify someone."""
    ordered = np.sort(values)
    return ordered[SMALLEST_GROUP - 1].item(), ordered[-SMALLEST_GROUP].item()


def _knots(values: np.ndarray) -> tuple[float, ...]:
    """A curve's knots. Nothing is known past the outer two, and their terms carry that into the intervals."""
    low, high = _ends(values)
    inner = np.quantile(values, KNOTS, method="nearest").clip(low, high)
    knots = np.unique(np.round([low, *inner, high], 6))
    return tuple(knots.tolist()) if len(knots) > 1 else ()


def _hinges(values: np.ndarray, knots: tuple[float, ...]) -> np.ndarray:
    """A hinge function for each knot, which changes the slope from there outwards."""
    outwards = np.where(np.arange(len(knots)) < len(knots) / 2, -1, 1)
    return np.maximum(outwards * (values[:, None] - knots), 0)
