"""A measure: one thing about a question's answers that is summarised and tested, such as a row's mean."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypedDict

import numpy as np
import pandas as pd

# Columns of a table of decisions that users do not see under these names.
ANSWER, STEP = "_answer", "_step"  # the drawn answer, and its place in a person's order where there is one
ON_SCALE = "_on_scale"  # the chance of an answer that has a number, where some have none
DRAWN = "_drawn "  # before an outcome, names the column that holds it as it was drawn
UNIT = "_unit"  # the least by which two answers can differ, where that is not 1
CHANCES = "p_by_number"  # an open number's distribution, as JSON

Outcomes = dict[str | None, str]  # the columns that are tested: `mean` under None, or an option's share
MEAN: Outcomes = {None: "mean"}


class Details(TypedDict, total=False):
    """What some types say of a cell, besides its estimates."""

    quartiles: list[float]
    examples: list[str]


@dataclass(frozen=True, eq=False)
class Measure:
    """`rows` has a row for each answer, with the columns of `outcomes`."""

    name: str
    rows: pd.DataFrame
    values: Sequence[str]
    chances: np.ndarray  # [rows, values], with NaN where there was no valid answer
    outcomes: Outcomes
    span: float = 0  # from the lowest answer to the highest, where those are known beforehand
    label: str = ""  # among its question's other measures
    mean: str = "mean answer"  # what its mean is called
    note: str = ""  # what a reader needs to know of it
    typical: Mapping[str, str] = field(default_factory=dict)  # a reply that stands for each value
    details: Callable[[np.ndarray, np.ndarray], Details] | None = None  # of some rows, given their weights
    ends: tuple[float, float] = (-np.inf, np.inf)  # between which a mean must lie

    @classmethod
    def of_categories(
        cls, name: str, rows: pd.DataFrame, values: Sequence[str], place: np.ndarray
    ) -> "Measure":
        """Answers that each fall in one of `values` for certain, or at the place -1 in none."""
        chances = np.vstack([np.eye(len(values)), np.full(len(values), np.nan)])[place]
        outcomes: Outcomes = {value: f"p_{value}" for value in values}
        shares = dict(zip(outcomes.values(), chances.T, strict=True))
        return cls(name, joined(rows, shares, drawn=shares), values, chances, outcomes)


def joined(
    rows: pd.DataFrame, columns: Mapping[str, object], drawn: Mapping[str, object] | None = None
) -> pd.DataFrame:
    """The rows with these columns. If they were drawn in order, also with each outcome as it was `drawn`."""
    added = dict(columns) | {DRAWN + name: own for name, own in (drawn or {}).items() if STEP in rows}
    kept = rows.drop(columns=list(added), errors="ignore")
    return pd.concat([kept, pd.DataFrame(added, index=rows.index)], axis="columns")
