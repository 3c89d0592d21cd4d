"""Tests of an attribute's values, by which a scenario picks items, options or people."""

import difflib
from collections.abc import Mapping
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import pydantic

from grail.core.errors import InputError
from grail.core.settings import Settings, with_decimal_point
from grail.core.text import as_spelt_in, column_name, first_few

Value = Annotated[str, pydantic.StringConstraints(strip_whitespace=True)]
Values = Annotated[tuple[Value, ...], pydantic.AfterValidator(lambda values: tuple(dict.fromkeys(values)))]
Column = Annotated[str, pydantic.AfterValidator(column_name)]
MOST_LISTED = 12


class Criterion(Settings):
    """A test of values. A missing one passes `drop`, and fails the others. Bare values stand for `keep`."""

    keep: Values = ()
    drop: Values = ()
    min: float | None = None
    max: float | None = None

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_values(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Criterion) else {"keep": given}

    @pydantic.model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.keep and not self.drop and self.min is None and self.max is None:
            raise ValueError("a filter needs keep, drop, min or max.")
        return self

    def __str__(self) -> str:
        parts = [" or ".join(self.keep), " and ".join(f"not {value}" for value in self.drop)]
        ends = {"at least": self.min, "at most": self.max}
        parts += [f"{bound} {words(end)}" for bound, end in ends.items() if end is not None]
        return " and ".join(filter(None, parts))

    def passes(self, cells: pd.Series, attribute: str, holder: str = "item") -> np.ndarray:
        passes = np.full(len(cells), not self.keep)
        for value in self.keep:
            passes |= matches(cells, attribute, value, holder)
        for value in self.drop:
            passes &= ~matches(cells, attribute, value, holder)
        if self.min is None and self.max is None:
            return passes
        if not pd.api.types.is_float_dtype(cells):
            raise InputError(f"'{attribute}' holds text, which has no min or max. Use keep or drop.")
        low, high = -np.inf if self.min is None else self.min, np.inf if self.max is None else self.max
        return passes & cells.between(low, high).to_numpy()


class Filter(Criterion):
    """Which items may be shown."""

    attribute: Column


def matches(cells: pd.Series, attribute: str, value: str, holder: str = "item") -> np.ndarray:
    """Which cells hold a value, however it was typed. One that none holds is refused."""
    if pd.api.types.is_float_dtype(cells):
        found = (cells == as_number(value)).to_numpy()
    elif not (found := (cells == value).to_numpy()).any():
        found = (cells == as_spelt_in(set(cells.dropna()), value)).to_numpy()
    if not found.any():
        known = [words(cell) for cell in cells.value_counts().index]
        raise InputError(f"no {holder} has the {attribute} '{value}'. {hint(value, known)}")
    return found


def as_number(value: str) -> float:
    """NaN if it is none. A column of ones and zeros may be asked for true or false."""
    typed = with_decimal_point(value)
    return float(pd.to_numeric({"true": "1", "false": "0"}.get(typed, typed), errors="coerce"))


def words(cell: object) -> str:
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def hint(written: str, known: list[str]) -> str:
    lowered = {name.lower(): name for name in known}
    if close := difflib.get_close_matches(written.lower(), lowered, n=1):
        return f"Did you mean '{lowered[close[0]]}'?"
    return f"Use: {first_few(known, MOST_LISTED)}."
