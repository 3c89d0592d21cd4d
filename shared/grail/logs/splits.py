"""Which part of a log is fitted to, and which is tested."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from grail.core.errors import InputError
from grail.core.splits import assign_folds
from grail.logs.dataset import Dataset

UNTESTED = -1  # in place of a fold
DEFAULT_FOLDS = 5


class Split(Protocol):
    """Each of its `count` folds is tested on what was fitted to that fold's `training`."""

    @property
    def count(self) -> int: ...

    @property
    def tested_on(self) -> str:
        """Completes "On …, the policy scored"."""
        ...

    def training(self, dataset: Dataset, fold: int) -> Dataset: ...

    def of_actions(self, dataset: Dataset) -> np.ndarray:
        """The fold that tests each action."""
        ...

    def of_people(self, dataset: Dataset) -> np.ndarray:
        """The fold that tests the outcome of each row of `dataset.people`."""
        ...

    def placed(self, dataset: Dataset) -> Dataset:
        """The people whose outcomes can be used. Each trains every fold but their own."""
        ...

    def describe(self, dataset: Dataset) -> dict[str, Any]:
        """`by`, a `description` for readers, and the split's own figures."""
        ...


@dataclass(frozen=True)
class ByPeople:
    count: int
    seed: int
    tested_on = "people it was not trained on"

    def training(self, dataset: Dataset, fold: int) -> Dataset:
        return split(dataset, fold, self.count, self.seed)[0]

    def of_actions(self, dataset: Dataset) -> np.ndarray:
        return self.of_people(dataset)[dataset.actions["person"].to_numpy()]

    def of_people(self, dataset: Dataset) -> np.ndarray:
        return person_folds(dataset, self.count, self.seed)

    def placed(self, dataset: Dataset) -> Dataset:
        return dataset

    def describe(self, dataset: Dataset) -> dict[str, Any]:
        description = (
            f"People were split into {self.count} folds, and each fold was scored by models fitted to the "
            "others."
        )
        return {"by": "people", "description": description, "folds": self.count}


def as_split(folds: int | Split, seed: int) -> Split:
    return ByPeople(folds, seed) if isinstance(folds, int) else folds


def person_folds(dataset: Dataset, folds: int, seed: int) -> np.ndarray:
    """The fold of each row of `dataset.people`, stratified by study. People outside this part have none."""
    if not 2 <= folds <= len(dataset.members):
        raise InputError(
            f"Cannot split {len(dataset.members):,} people into {folds} folds. Give --folds a number from 2 "
            "up to the number of people."
        )
    # People with slates are dealt first and in turn, so that no fold is left with nothing to score.
    strata = dataset.people.iloc[dataset.members].filter(["study"])
    strata.insert(0, "no_slates", ~np.isin(dataset.members, dataset.actions["person"].iloc[dataset.scored]))
    assigned = np.full(len(dataset.people), UNTESTED)
    assigned[dataset.members] = assign_folds(dataset.person_ids, folds, seed, strata)
    return assigned


def split(dataset: Dataset, fold: int, folds: int, seed: int) -> tuple[Dataset, Dataset]:
    """Everyone outside a fold, and the people in it."""
    inside = person_folds(dataset, folds, seed)[dataset.members] == fold
    return dataset.subset(dataset.members[~inside]), dataset.subset(dataset.members[inside])
