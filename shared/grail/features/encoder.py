"""States and slates as the numbers that the logit and the compact networks read."""

import json
import logging
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import compress, groupby
from typing import Any, Self
from weakref import WeakKeyDictionary, WeakValueDictionary

import numpy as np
import pandas as pd

from grail.core import metrics
from grail.core.records import ABSENT, RUNNING_COUNTS, Choices, History, Slates, States, Tables, row_counts
from grail.core.settings import Settings
from grail.features.columns import FLAGS, Columns, ItemEncoding, with_absent
from grail.features.earlier import Earlier, likenesses, whole_likenesses
from grail.features.tails import TailCodes, Tails

MOST_PLACES = 100  # later positions share the last bias
FLAGGED_PLACES = 5  # positions whose pull may depend on the person
SEQUENCE_LENGTH = 8
PRIOR_CHOICES = 5
WIDE = 64  # attributes of options
# Each way of acting: flags for the position, for declining and for being in this session.
MANNERS = with_absent(
    np.array(
        [
            [*(place == np.arange(1, FLAGGED_PLACES + 1)), declined, same_session]
            for place, declined, same_session in np.ndindex(FLAGGED_PLACES + 2, 2, 2)
        ]
    )
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Features:
    """A batch, encoded."""

    options: np.ndarray  # [B, M, ·]
    context: np.ndarray  # [B, ·] the person, their earlier choices and the slate as a whole
    tails: Tails
    place: np.ndarray  # [B, M] from 1, or 0 where the model knows no positions
    slot: np.ndarray  # [B, M] from 1 for a known item
    shown: np.ndarray  # [B, M]
    option_kinds: tuple[int, ...]  # the width of each run of like columns in `options`
    make_sequence: Callable[[], np.ndarray]

    @cached_property
    def sequence(self) -> np.ndarray:
        """[B, ·, ·] the latest actions, zeros before the first. Only a discriminator asks for them."""
        return self.make_sequence()


class Encoding(Settings):
    """All that is learned of the attributes. It never looks at what was chosen."""

    people: Columns
    items: ItemEncoding
    offers: Columns
    offer_scales: tuple[float, ...]
    places: int  # 0 for a log with no positions, and then the order of options changes nothing
    is_wide: bool = (
        False  # if so, earlier choices are compared with an option as wholes, and not by attribute
    )

    # If so, running counts say how good an item is. A bias would take their place, and a new item has none.
    items_turn_over: bool = False

    @classmethod
    def fit(
        cls, states: States, slates: Slates, embedding_model: str, *, items_turn_over: bool = False
    ) -> Self:
        tables = states.tables
        slate, column = (slates.shown & (slates.offer != ABSENT)).nonzero()
        shown = tables.offers.iloc[slates.offer[slate, column]]
        public = {
            *_of_options(shown.drop(columns=list(RUNNING_COUNTS), errors="ignore"), slate),
            *RUNNING_COUNTS,
        }
        offers = Columns.fit(shown, states.person[slate], public=public, flags=FLAGS)
        sizes, items = (
            slates.sizes,
            ItemEncoding.fit(tables.items, slates, embedding_model, by_id=not items_turn_over),
        )
        # A price matters by how it differs from the others in its slate, however much journeys differ.
        within = np.array([_spread(one.encode(shown[one.name]), slate, sizes) for one in offers.numbers])
        return cls(
            people=Columns.fit(tables.people.iloc[np.unique(states.person)], flags=FLAGS),
            items=items,
            offers=offers,
            offer_scales=(1 / within.clip(min=0.05)).tolist(),
            places=min(int(slates.position.max()), MOST_PLACES),
            is_wide=len({*items.columns.names, *offers.names} - set(RUNNING_COUNTS)) > WIDE,
            items_turn_over=items_turn_over,
        )

    @property
    def tail_kinds(self) -> tuple[list[int], list[int]]:
        """The number of categories of each kind in `Tails.options`, and in `Tails.context`."""
        items, offers = self.items.tail_widths, self.offers.tail_widths
        return [*items, *offers], [*self.people.tail_widths, *offers, *items, *items]

    def lacking(self, tables: Tables) -> list[str]:
        """A warning for each table that is short of columns."""
        needs = {
            "people": (self.people, tables.people),
            "items": (self.items.columns, tables.items),
            "events": (self.offers, tables.offers),
        }
        absent = {
            kind: [name for name in used.names if name not in table] for kind, (used, table) in needs.items()
        }
        return [
            f"the {kind} lack {', '.join(names)}, which the model uses."
            for kind, names in absent.items()
            if names
        ]


@dataclass(frozen=True)
class TableVectors:
    """Each row of the three tables, encoded. Items and offers have a last row of zeros for ABSENT."""

    people: np.ndarray
    items: np.ndarray
    slots: np.ndarray
    offers: np.ndarray
    counts: np.ndarray
    tails: TailCodes


class Encoder:
    """Turns a batch into `Features`, and keeps them for as long as its tables or slates are in use."""

    def __init__(self, encoding: Encoding) -> None:
        self.encoding = encoding
        # Running counts describe the options alone. A service is not told what they were at earlier choices.
        numbers, scales = encoding.offers.numbers, np.array(encoding.offer_scales)
        is_count = np.array([number.name in RUNNING_COUNTS for number in numbers], dtype=bool)
        self._offers, self._offer_scales = encoding.offers.without(RUNNING_COUNTS), scales[~is_count]
        self._counts, self._count_scales = (
            Columns(numbers=tuple(compress(numbers, is_count))),
            scales[is_count],
        )
        kinds = (number.name.rstrip("0123456789") for number in self._counts.numbers)
        self._count_kinds = [len(list(alike)) for _, alike in groupby(kinds)]
        self._vectors: WeakKeyDictionary[Tables, TableVectors] = WeakKeyDictionary()
        self._features: WeakKeyDictionary[Slates, tuple[States, Features]] = WeakKeyDictionary()

    def __call__(self, states: States, slates: Slates) -> Features:
        if slates not in self._features or self._features[slates][0] is not states:
            self._features[slates] = states, self._encode(self.vectors(states.tables), states, slates)
        return self._features[slates][1]

    def vectors(self, tables: Tables) -> TableVectors:
        if tables not in self._vectors:
            self._vectors[tables] = self._encode_tables(tables)
        return self._vectors[tables]

    def _encode_tables(self, tables: Tables) -> TableVectors:
        encoding = self.encoding
        for warning in encoding.lacking(tables):
            log.warning("Warning: %s", warning)
        people = encoding.people.encode(tables.people)
        people[:, : len(encoding.people.numbers)] /= 2
        offers, counts = (with_absent(part.encode(tables.offers)) for part in (self._offers, self._counts))
        tails = TailCodes.of(tables, encoding.people, encoding.items, encoding.offers)
        return TableVectors(people, *encoding.items.encode(tables.items), offers, counts, tails)

    def _encode(self, vectors: TableVectors, states: States, slates: Slates) -> Features:
        if not self.encoding.places:
            states, slates = states.without_positions(), replace(slates, position=0 * slates.position)
        history, sizes = states.history.recent(), slates.sizes
        items, offers = vectors.items.take(slates.item, axis=0), vectors.offers.take(slates.offer, axis=0)
        counts = vectors.counts.take(slates.offer, axis=0)
        offer_means = _centre(offers, sizes, self._offer_scales)
        count_means = _centre(counts, sizes, self._count_scales)
        chosen = Earlier(history.item != ABSENT)
        taken = Earlier(history.taken) if history.declined.any() else chosen
        earlier = _earlier(vectors, history, chosen)
        last_item, item_share = chosen.matches(slates.item, history.item)
        columns, title = self.encoding.items.columns, slice(*np.cumsum(self.encoding.items.widths[:2]))
        if self.encoding.is_wide:
            alike = whole_likenesses(items, earlier[0]), whole_likenesses(offers, earlier[1])
        else:
            item_codes = vectors.tails.items[slates.item], vectors.tails.items[history.item]
            offer_codes = vectors.tails.offers[slates.offer], vectors.tails.offers[history.offer]
            alike = (
                likenesses(items, earlier[0], item_codes, chosen, columns),
                likenesses(offers, earlier[1], offer_codes, chosen, self._offers),
            )
        habits: list[Any] = [
            Earlier(history.position > 0).matches(slates.position, history.position),
            [last_item, item_share, item_share > 0],
            alike[0],
            [row / 2 for row in alike[1]],
            (items[..., title] @ np.stack(earlier[0], axis=1)[..., title].transpose(0, 2, 1)).T,
        ]
        if self.encoding.items_turn_over:
            # Readers' histories differ much in length, and the mean of a short one says little.
            to_mean, weight = alike[0][len(alike[0]) // 2 :], chosen.count / (chosen.count + PRIOR_CHOICES)
            habits.append([row * weight for row in (*to_mean, habits[-1][1])])
        places = _places(slates, sizes)
        compared = np.array([column for kind in habits for column in kind], dtype=np.float32)
        kinds = places, offers, items, compared.T, counts
        options = np.empty((*slates.item.shape, sum(kind.shape[2] for kind in kinds)), dtype=np.float32)
        if taken is not chosen:
            earlier = _earlier(vectors, history, taken)
        if self.encoding.is_wide:
            earlier = [(last[:, :0], mean[:, :0]) for last, mean in earlier]
        actions = zip(*earlier, taken.rows(MANNERS, _manners(history)), strict=True)
        context = [
            vectors.people.take(states.person, axis=0),
            *(part for item, offer, manner in actions for part in (item / 2, offer / 4, manner / 2)),
            offer_means / 2,
            count_means / 2,
            np.log1p(np.column_stack([taken.count, row_counts(history.same_session)])) / 2,
            np.log(sizes[:, None].clip(min=1) / max(self.encoding.places, 1)),
        ]
        return Features(
            options=np.concatenate(kinds, axis=2, out=options),
            context=np.concatenate(context, axis=1, dtype=np.float32),
            tails=vectors.tails.encode(states.person, history, slates),
            place=slates.position.clip(max=self.encoding.places).astype(np.int64),
            slot=vectors.slots[slates.item],
            shown=slates.shown,
            option_kinds=(
                places.shape[2],
                offers.shape[2],
                *self.encoding.items.widths,
                *map(len, habits),
                *self._count_kinds,
            ),
            make_sequence=partial(_actions, vectors, history),
        )


_encoders: WeakValueDictionary[str, Encoder] = WeakValueDictionary()
_fitted: WeakKeyDictionary[Choices, dict[str, Encoder]] = WeakKeyDictionary()


def shared_encoder(stored: Mapping[str, Any], source: str) -> Encoder:
    """One encoder for a policy and all its refits, so that they parse it, and encode a table, only once."""
    key = json.dumps(stored)
    return _encoders.get(key) or _encoders.setdefault(key, Encoder(Encoding.parse(stored, source)))


def fitted_encoder(choices: Choices, embedding_model: str) -> Encoder:
    """It is kept for as long as `choices` are, so that the members of a pool fit it only once."""
    known = _fitted.setdefault(choices, {})
    if embedding_model not in known:
        is_news = choices.states.tables.has_running_counts and metrics.items_turn_over(choices)
        encoding = Encoding.fit(choices.states, choices.slates, embedding_model, items_turn_over=is_news)
        known[embedding_model] = shared_encoder(encoding.model_dump(), "The encoding")
    return known[embedding_model]


def _of_options(offers: pd.DataFrame, slate: np.ndarray) -> list[str]:
    """The numbers that differ within a slate. They describe options, as a price does, and not people."""
    within, numbers = np.diff(slate) == 0, offers.select_dtypes("float")
    return [str(name) for name, cells in numbers.items() if (np.abs(np.diff(cells))[within] > 0).any()]


def _spread(values: np.ndarray, slate: np.ndarray, sizes: np.ndarray) -> float:
    """The standard deviation within slates. An option that has no value counts as zero."""
    means = np.bincount(slate, values, len(sizes)) / sizes.clip(min=1)
    return float(max(values @ values - sizes @ means**2, 0) / sizes.sum()) ** 0.5


def _earlier(vectors: TableVectors, history: History, which: Earlier) -> list[tuple[np.ndarray, np.ndarray]]:
    return [which.rows(vectors.items, history.item), which.rows(vectors.offers, history.offer)]


def _actions(vectors: TableVectors, history: History) -> np.ndarray:
    """[B, H, ·] zeros on padding."""
    history = history.recent(SEQUENCE_LENGTH)
    parts = vectors.items[history.item], vectors.offers[history.offer] / 2, MANNERS[_manners(history)]
    return np.concatenate(parts, axis=2)


def _manners(history: History) -> np.ndarray:
    """[B, H] rows of MANNERS."""
    return 4 * np.minimum(history.position, FLAGGED_PLACES + 1) + 2 * history.declined + history.same_session


def _places(slates: Slates, sizes: np.ndarray) -> np.ndarray:
    position = np.ascontiguousarray(slates.position.T)
    flags = position == np.arange(1, FLAGGED_PLACES + 1)[:, None, None]
    is_last = (np.arange(len(position))[:, None] == sizes - 1) & (position > 0)
    return np.array([*flags, is_last, np.log(position.clip(min=1))], dtype=np.float32).T


def _centre(values: np.ndarray, sizes: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """Takes each slate's means from `values` [B, M, ·], scales the first columns, and returns the means."""
    means = _slate_means(values, sizes)
    values -= means[:, None]
    values[..., : len(scales)] *= scales
    return means


def _slate_means(values: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    return values.sum(axis=1) / sizes[:, None].clip(min=1).astype(np.float32)
