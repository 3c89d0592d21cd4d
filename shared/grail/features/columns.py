"""Attribute columns and items as numbers, with encodings that are fitted once and stored as JSON."""

from collections.abc import Collection
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.records import ABSENT, Slates, batches
from grail.core.settings import Settings
from grail.features.embeddings import embed, titles

FEWEST_CASES = 2  # of a category that describes no person
FLAGS = 20  # for each column, however large the table
MOST_FLAG_CELLS = 2**25  # rows times flags, past which a column's rarer categories go to the tail
POOL = "(other)"
SKEWED = 2.0
FURTHEST = 5.0  # standard deviations
OUTLYING = 15.0  # standard deviations of the other values
TITLE_DIMENSIONS = 16
STAPLE_SHARE = 0.15  # of the slates
FEWEST_SHOWINGS = 5
MOST_KEPT_TITLES = 3000


class Numbers(Settings):
    """A numeric column's encoding: standardised, with the mean for a missing value."""

    name: str
    mean: float
    spread: float
    log: bool = False

    @classmethod
    def fit(cls, name: str, numbers: np.ndarray, log: bool = False) -> Self:
        values = np.log1p(numbers) if log else numbers
        return cls(name=name, mean=values.mean(), spread=values.std(), log=log)

    def encode(self, cells: pd.Series) -> np.ndarray:
        numbers = as_numbers(cells).to_numpy(float, na_value=np.nan)
        values = ((np.log1p(numbers.clip(min=0)) if self.log else numbers) - self.mean) / self.spread
        return np.where(np.isnan(values), 0, values.clip(-FURTHEST, FURTHEST))


class Columns(Settings):
    """A table's encoding: the numbers, then a flag for each category, then flags for missing numbers.

    In a column that is `pooled`, the last flag stands for every value without one of its own. Categories that
    are too many for flags make up the `tail`, which is encoded apart, and sparsely.
    """

    numbers: tuple[Numbers, ...] = ()
    categories: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    sometimes_missing: tuple[str, ...] = ()
    pooled: tuple[str, ...] = ()
    tail: dict[str, tuple[str, ...]] = {}  # noqa: RUF012

    @classmethod
    def fit(
        cls,
        table: pd.DataFrame,
        person: np.ndarray | None = None,
        *,
        public: Collection[str] = (),
        flags: int | None = None,
    ) -> Self:
        """Leaves out what never varies. A skewed number gets a logarithmic column beside its plain one.

        `person` says whom each row is about, and by default each is about someone else. Nothing that is kept
        rests on fewer than SMALLEST_GROUP people, except in the `public` columns, such as those of items.
        `flags` is the most categories of one column that get a flag, by default as many as memory allows.
        """
        person = np.arange(len(table)) if person is None else pd.factorize(person)[0]
        words = [name for name, cells in table.items() if not pd.api.types.is_float_dtype(cells)]
        common = {name: _common(table[name], None if name in public else person) for name in words}
        flags = flags or _room([len(values) for values in common.values()], len(table))
        numbers, categories, sometimes_missing, pooled, tail = [], {}, [], [], {}
        for name, cells in table.items():
            fewest, given = 1 if name in public else SMALLEST_GROUP, cells.notna().to_numpy()
            if name not in common:
                own = cells.to_numpy(float)[given]
                numbers += _numbers(str(name), own if name in public else _shared(own, person[given]))
                if not given.all() and min(_people(person[~given]), _people(person[given])) >= fewest:
                    sometimes_missing.append(name)
            elif (values := common[name]) and cells.nunique(dropna=False) > 1:
                categories[name] = values[:flags]
                if _people(person[given & ~cells.isin(values[:flags])]) >= max(fewest, FEWEST_CASES):
                    categories[name] += (POOL,)
                    pooled.append(name)
                if values[flags:]:
                    tail[name] = values[flags:]
        return cls(
            numbers=tuple(numbers),
            categories=categories,
            sometimes_missing=tuple(sometimes_missing),
            pooled=tuple(pooled),
            tail=tail,
        )

    @property
    def names(self) -> list[str]:
        """The table's columns that are used."""
        used = [*(number.name for number in self.numbers), *self.categories, *self.sometimes_missing]
        return list(dict.fromkeys(used))

    def without(self, names: Collection[str]) -> Self:
        """The encoding less these numeric columns."""
        numbers = tuple(number for number in self.numbers if number.name not in names)
        missing = tuple(name for name in self.sometimes_missing if name not in names)
        return self.model_copy(update={"numbers": numbers, "sometimes_missing": missing})

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(map(len, self.categories.values())) + len(self.sometimes_missing)

    @property
    def tail_widths(self) -> list[int]:
        return [len(values) for values in self.tail.values()]

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """[N, width]. An absent column counts as missing, and an unseen category as a rare one."""
        # By column, since filling one column of a wide array touches all of its memory.
        encoded, start = np.zeros((len(table), self.width), np.float32, order="F"), len(self.numbers)
        for column, number in enumerate(self.numbers):
            encoded[:, column] = number.encode(_cells(table, number.name))
        for name, values in self.categories.items():
            flagged, other = (values[:-1], len(values) - 1) if name in self.pooled else (values, ABSENT)
            place = _places(_cells(table, name), flagged, other)
            rows = np.flatnonzero(place >= 0)
            encoded[rows, start + place[rows]] = 1
            start += len(values)
        for column, name in enumerate(self.sometimes_missing, start):
            encoded[:, column] = pd.isna(_cells(table, name).array)
        return np.ascontiguousarray(encoded)

    def tail_codes(self, table: pd.DataFrame) -> np.ndarray:
        """[N, columns with a tail] each value's number, counted from 1 through all the tails, or 0."""
        codes, start = np.zeros((len(table), len(self.tail)), dtype=np.int64), 1
        for column, (name, values) in enumerate(self.tail.items()):
            place = _places(_cells(table, name), values)
            codes[:, column] = np.where(place < 0, 0, start + place)
            start += len(values)
        return codes

    def encode_tail(self, table: pd.DataFrame) -> sparse.csr_array:
        """[N, sum(tail_widths)] a flag for each category of the tail."""
        codes = self.tail_codes(table)
        row, column = codes.nonzero()
        shape = len(table), sum(self.tail_widths)
        return sparse.csr_array((np.ones(len(row)), (row, codes[row, column] - 1)), shape=shape)


class Titles(Settings):
    """The main directions in which the embeddings of the titles differ."""

    model: str
    mean: tuple[float, ...]
    directions: tuple[tuple[float, ...], ...]
    kept: dict[str, tuple[float, ...]] = {}  # noqa: RUF012

    @classmethod
    def fit(cls, texts: pd.Series, model: str) -> Self:
        vectors = embed(list(texts), model)
        _, lengths, directions = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
        kept = min(TITLE_DIMENSIONS, len(texts) - 1)
        spread = np.sqrt((lengths[:kept] ** 2).sum() / len(texts)) + 1e-6
        directions = directions[:kept] / spread
        return cls(model=model, mean=vectors.mean(axis=0).tolist(), directions=directions.tolist())

    def keeping(self, texts: pd.Series) -> Self:
        """Stores a small catalogue's titles encoded, since the embedding model takes seconds to load."""
        texts = texts.dropna().drop_duplicates()
        if len(texts) > MOST_KEPT_TITLES:
            return self
        encoded = self.encode(texts).astype(np.float32).tolist()
        return self.model_copy(update={"kept": dict(zip(texts, map(tuple, encoded), strict=True))})

    def encode(self, texts: pd.Series) -> np.ndarray:
        codes, words = as_words(texts)
        encoded = np.zeros((len(words) + 1, len(self.directions)))  # the last row is for no title
        if known := [code for code, word in enumerate(words) if word in self.kept]:
            encoded[known] = [self.kept[words[code]] for code in known]
        if new := [code for code, word in enumerate(words) if word not in self.kept]:
            vectors = embed([words[code] for code in new], self.model)
            for rows in batches(len(new), 10_000):
                encoded[new[rows]] = (vectors[rows] - self.mean) @ np.array(self.directions).T
        return np.asarray(encoded[codes])


class ItemEncoding(Settings):
    """What the logit and the compact networks know of an item: attributes, title and identity."""

    columns: Columns
    titles: Titles | None
    known: tuple[str, ...]  # ids that were shown often enough to get a bias, most shown first
    staples: int  # how many of them are in so many slates that they act as labels, such as "train"
    more_staples: int = 0  # that are too many for flags, and so are in the tail

    @classmethod
    def fit(cls, items: pd.DataFrame, slates: Slates, embedding_model: str, *, by_id: bool = True) -> Self:
        """Without `by_id`, no item gets a bias of its own."""
        showings = np.bincount(slates.item[slates.shown], minlength=len(items))
        # Without positions the order of the ids must decide nothing, not even a tie.
        rows = np.flatnonzero(showings) if slates.has_positions else pd.unique(slates.item[slates.shown])
        attributes = items.iloc[rows].drop(columns="title", errors="ignore")
        texts = titles(items.iloc[rows]).dropna().drop_duplicates()
        known = rows[np.argsort(-showings[rows], kind="stable")][
            : (showings >= FEWEST_SHOWINGS).sum() * by_id
        ]
        staples = int((showings[known] >= STAPLE_SHARE * len(slates.item)).sum())
        return cls(
            columns=Columns.fit(attributes, public=attributes.columns, flags=FLAGS),
            titles=Titles.fit(texts, embedding_model).keeping(titles(items)) if len(texts) > 1 else None,
            known=tuple(items.index[known]),
            staples=min(staples, FLAGS),
            more_staples=max(staples - FLAGS, 0),
        )

    @property
    def tail_widths(self) -> list[int]:
        return [*self.columns.tail_widths, *filter(None, [self.more_staples])]

    def tail_codes(self, items: pd.DataFrame) -> np.ndarray:
        """As `Columns.tail_codes`, with the further staples as one more column."""
        codes = self.columns.tail_codes(items)
        if not self.more_staples:
            return codes
        place = self._slots(items) - self.staples
        is_staple = (place > 0) & (place <= self.more_staples)
        return np.column_stack([codes, np.where(is_staple, sum(self.columns.tail_widths) + place, 0)])

    @property
    def widths(self) -> tuple[int, int, int]:
        """Of the attributes, the title and the flags for staples."""
        return self.columns.width, len(self.titles.directions) if self.titles else 0, self.staples

    def encode(self, items: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each item's vector, and its place from 1 among the known ids. A last row of zeros is for ABSENT."""
        attributes = self.columns.encode(items)
        # Halved, a number varies about as much as a flag, and the penalty treats both alike.
        attributes[:, : len(self.columns.numbers)] /= 2
        slot = self._slots(items)
        title = self.titles.encode(titles(items)) if self.titles else np.zeros((len(items), 0))
        staple = slot[:, None] == np.arange(1, self.staples + 1)
        return with_absent(np.hstack([attributes, title, staple], dtype=np.float32)), np.append(slot, 0)

    def _slots(self, items: pd.DataFrame) -> np.ndarray:
        places = self._known_places
        return np.array([places.get(one, ABSENT) for one in np.asarray(items.index)], dtype=np.int64) + 1

    @cached_property
    def _known_places(self) -> dict[str, int]:
        return _numbered(self.known)


def with_absent(vectors: np.ndarray) -> np.ndarray:
    return np.concatenate([vectors, np.zeros((1, vectors.shape[1]))], dtype=np.float32)


def as_numbers(cells: pd.Series) -> pd.Series:
    """The cells of a column that held numbers when a model was fitted."""
    if pd.api.types.is_float_dtype(cells):
        return cells
    numbers = pd.to_numeric(cells, errors="coerce")
    if (words := cells[numbers.isna() & cells.notna()]).size:
        raise InputError(
            f"The column '{cells.name}' held numbers when the model was fitted, and now holds "
            f"'{words.iloc[0][:60]}'. Write it as it was then."
        )
    return numbers


def as_text(cells: pd.Series) -> pd.Series:
    """Cells as text, since a column of words in one log may be read as numbers in the next."""
    text = cells.astype("str")
    return text.str.removesuffix(".0") if pd.api.types.is_float_dtype(cells) else text


def as_words(cells: pd.Series) -> tuple[np.ndarray, list[str]]:
    """A code for each cell, or ABSENT for a missing one, and each code's word as `as_text` spells it."""
    codes, distinct = cells.array.factorize()
    if cells.dtype == "str":
        return codes, np.asarray(distinct).tolist()
    merged, words = pd.factorize(as_text(pd.Series(distinct)))  # 1 and "1" are one word
    return np.append(merged, ABSENT)[codes], np.asarray(words).tolist()


def _cells(table: pd.DataFrame, name: str) -> pd.Series:
    return table[name] if name in table else pd.Series(np.nan, table.index)


def _numbered(values: tuple[str, ...]) -> dict[str, int]:
    return {value: place for place, value in enumerate(values)}


def _places(cells: pd.Series, values: tuple[str, ...], other: int = ABSENT) -> np.ndarray:
    """Each cell's place among the values: `other` for any other word, and ABSENT for a missing cell."""
    (codes, words), places = as_words(cells), _numbered(values)
    return np.asarray(np.array([*(places.get(word, other) for word in words), ABSENT])[codes])


def _people(person: np.ndarray) -> int:
    return int(np.count_nonzero(np.bincount(person)))


def _common(cells: pd.Series, person: np.ndarray | None) -> tuple[str, ...]:
    """The categories that may be used, commonest first. Without `person`, they describe nobody."""
    codes, distinct = pd.factorize(cells, sort=True)
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct))
    usable = counts >= FEWEST_CASES
    if person is not None and len(distinct):
        pairs = pd.unique((person.astype(np.int64) * len(distinct) + codes)[codes >= 0])
        usable = np.bincount(pairs % len(distinct), minlength=len(distinct)) >= SMALLEST_GROUP
    order = np.argsort(-counts, kind="stable")
    return tuple(distinct[order[usable[order]]])


def _room(widths: list[int], rows: int) -> int:
    """The most flags for any one column, if all of them are to fit in MOST_FLAG_CELLS."""
    limits = np.arange(FLAGS, max([FLAGS, *widths]) + 1)
    cells = rows * np.minimum.outer(limits, widths).sum(axis=1)
    return int(limits[cells <= MOST_FLAG_CELLS].max(initial=FLAGS))


def _numbers(name: str, values: np.ndarray) -> list[Numbers]:
    if not len(values) or not np.ptp(values):
        return []
    plain = Numbers.fit(name, values)
    standard = (values - plain.mean) / plain.spread
    is_skewed = values.min() >= 0 and np.mean(standard**2 * standard) > SKEWED and len(pd.unique(values)) > 10
    return [plain, Numbers.fit(name, values, log=True)] if is_skewed else [plain]


def _shared(values: np.ndarray, person: np.ndarray) -> np.ndarray:
    """The values whose mean and spread may be stored.

    The two would give away a few people's values if those dwarfed the rest, or if all the rest were equal.
    """
    if not len(values):
        return values
    distance, furthest = np.abs(values - np.median(values)), np.full(person.max() + 1, -1.0)
    np.maximum.at(furthest, person, distance)
    others = ~np.isin(person, np.argsort(-furthest, kind="stable")[: SMALLEST_GROUP - 1])
    if _people(person[others]) >= SMALLEST_GROUP:
        kept = distance <= max(OUTLYING * values[others].std(), 2 * distance[others].max())
        values, person = values[kept], person[kept]
    distinct, counts = np.unique(values, return_counts=True)
    return values if _people(person[values != distinct[counts.argmax()]]) >= SMALLEST_GROUP else values[:0]
