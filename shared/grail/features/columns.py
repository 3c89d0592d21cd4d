"""Attribute columns as numbers, with an encoding that is fitted once and stored as JSON."""

from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from grail.core.errors import InputError
from grail.core.settings import Settings

MOST_CATEGORIES = 20
FEWEST_CASES = 3  # of a category, for it to get a column
SKEWED = 2.0
FURTHEST = 5.0  # standard deviations


class Numbers(Settings):
    """Standardised. A missing value is the mean."""

    name: str
    mean: float
    spread: float
    log: bool = False

    @classmethod
    def fit(cls, cells: pd.Series, log: bool = False) -> Self:
        values = np.log1p(cells) if log else cells
        return cls(name=str(cells.name), mean=values.mean(), spread=values.std(ddof=0), log=log)

    def encode(self, cells: pd.Series) -> np.ndarray:
        numbers = pd.to_numeric(cells, errors="coerce")
        if (words := cells[numbers.isna() & cells.notna()]).size:
            raise InputError(
                f"The column '{self.name}' held numbers when the model was fitted, and now holds "
                f"'{words.iloc[0][:60]}'. Write it as it was then."
            )
        values = np.log1p(numbers.clip(lower=0)) if self.log else numbers
        return ((values - self.mean) / self.spread).fillna(0).clip(-FURTHEST, FURTHEST).to_numpy()


class Columns(Settings):
    """The encoded columns are the numbers, then the categories, then flags for missing numbers."""

    numbers: tuple[Numbers, ...] = ()
    categories: dict[str, tuple[str, ...]] = {}  # noqa: RUF012
    sometimes_missing: tuple[str, ...] = ()

    @classmethod
    def fit(cls, table: pd.DataFrame) -> Self:
        """Leaves out what never varies. A long tail gets a logarithmic column beside its plain one."""
        numbers, categories, sometimes_missing = [], {}, []
        for name, cells in table.items():
            if cells.nunique(dropna=False) < 2:
                continue
            if not pd.api.types.is_float_dtype(cells):
                counts = cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
                if common := tuple(counts.index[counts >= FEWEST_CASES][:MOST_CATEGORIES]):
                    categories[name] = common
                continue
            if cells.hasnans:
                sometimes_missing.append(name)
            if cells.nunique() > 1:
                numbers.append(Numbers.fit(cells))
            if cells.nunique() > 10 and cells.min() >= 0 and stats.skew(cells.dropna()) > SKEWED:
                numbers.append(Numbers.fit(cells, log=True))
        return cls(numbers=tuple(numbers), categories=categories, sometimes_missing=tuple(sometimes_missing))

    @property
    def names(self) -> list[str]:
        """The table's columns that are used."""
        used = [*(number.name for number in self.numbers), *self.categories, *self.sometimes_missing]
        return list(dict.fromkeys(used))

    @property
    def width(self) -> int:
        return len(self.numbers) + sum(map(len, self.categories.values())) + len(self.sometimes_missing)

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """[N, width]. An absent column counts as missing, and an unseen category as none of the known."""
        table = table.reindex(columns=self.names)
        encoded = [number.encode(table[number.name]) for number in self.numbers]
        for name, values in self.categories.items():
            cells = as_text(table[name])
            encoded += [(cells == value).to_numpy() for value in values]
        encoded += [table[name].isna().to_numpy() for name in self.sometimes_missing]
        return np.array(encoded, dtype=np.float32).reshape(self.width, len(table)).T.copy()


def as_text(cells: pd.Series) -> pd.Series:
    """A column of words in one log may hold only digits in the next, and so be read as numbers."""
    text = cells.astype("str")
    return text.str.removesuffix(".0") if pd.api.types.is_float_dtype(cells) else text
