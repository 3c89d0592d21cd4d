"""The one cross-validator, for policies, opinion change, retrievers, outcomes and answers."""

import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.randomness import derive_seed
from grail.core.store import Store
from grail.logs.dataset import Dataset
from grail.logs.splits import DEFAULT_FOLDS, UNTESTED, ByPeople, ByTime, Moment, Split

SplitName = Literal["people", "time"]


@dataclass(frozen=True, eq=False)
class Fold:
    number: int
    rows: np.ndarray  # the cases to predict
    seed: int
    scratch: Store | None  # for checkpoints. It survives an interruption.


# Fits without a fold, and returns a row for each of `Fold.rows`. Facts about the fit go in `attrs`.
Method = Callable[[Fold], pd.DataFrame]


class CrossValidator:
    """Runs methods on the same folds. It is a job that resumes, and a unit is one method on one fold."""

    def __init__(self, fold_of_case: np.ndarray, seed: int, description: str) -> None:
        self._fold_of_case, self._seed, self.description = fold_of_case, seed, description
        self._units: dict[str, tuple[str, Method, int, np.ndarray]] = {}

    def add(self, name: str, method: Method, key: str, asked: np.ndarray | bool = True) -> None:
        """`key` names the method's stored parts. It predicts only the cases in the mask `asked`."""
        folds = np.where(asked, self._fold_of_case, UNTESTED)
        for fold in np.setdiff1d(folds, UNTESTED).tolist():
            self._units[f"{key}-fold{fold}"] = name, method, fold, np.flatnonzero(folds == fold)

    def plan(self) -> list[str]:
        return list(self._units)

    def run(self, unit: str, scratch: Store | None = None) -> pd.DataFrame:
        (_, method, fold, rows), began = self._units[unit], time.monotonic()
        part = method(Fold(fold, rows, derive_seed(self._seed, "fold", fold), scratch)).set_axis(rows)
        part.attrs["seconds"] = time.monotonic() - began
        return part

    def finish(self, parts: Iterable[pd.DataFrame]) -> dict[str, list[pd.DataFrame]]:
        """Each method's tables, one for each fold, indexed by case."""
        tables: dict[str, list[pd.DataFrame]] = {}
        for (name, *_), part in zip(self._units.values(), parts, strict=True):
            tables.setdefault(name, []).append(part)
        return tables


def cross_validate(method: Method, fold_of_case: np.ndarray, seed: int, description: str) -> pd.DataFrame:
    """One quick method's predictions, fold after fold, with nothing stored."""
    validator = CrossValidator(fold_of_case, seed, description)
    validator.add(description, method, "only")
    return pd.concat(map(validator.run, track(validator.plan(), description)))


def check_split(name: str, test_from: Moment | None) -> None:
    if name not in get_args(SplitName):
        raise InputError(f"--split is '{name}'. Use: {', '.join(get_args(SplitName))}.")
    if name == "people" and test_from is not None:
        raise InputError("--test-from belongs to a split by time. Add --split time, or remove it.")


def choose_split(
    dataset: Dataset, name: str, folds: int | None, test_from: Moment | None, seed: int
) -> Split:
    """The split that the flags ask for. None stands for a flag that was not given."""
    check_split(name, test_from)
    if name == "people":
        return ByPeople(DEFAULT_FOLDS if folds is None else folds, seed)
    if folds is not None:
        raise InputError("--split time makes one cut, at --test-from, and has no folds. Remove --folds.")
    return ByTime.of(dataset, test_from)
