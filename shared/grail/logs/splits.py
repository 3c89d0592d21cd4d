"""Cross-validation folds of a log."""

import numpy as np

from grail.core.errors import InputError
from grail.core.splits import assign_folds
from grail.logs.dataset import Dataset


def person_folds(dataset: Dataset, folds: int, seed: int) -> np.ndarray:
    """The fold of each row of `dataset.people`, stratified by study; -1 for people outside this part."""
    if not 2 <= folds <= len(dataset.members):
        raise InputError(
            f"Cannot split {len(dataset.members):,} people into {folds} folds. Give --folds a number from 2 "
            "up to the number of people."
        )
    # People with slates are dealt first and in turn, so that no fold is left with nothing to score.
    strata = dataset.people.iloc[dataset.members].filter(["study"])
    strata.insert(0, "no_slates", ~np.isin(dataset.members, dataset.actions["person"].iloc[dataset.scored]))
    assigned = np.full(len(dataset.people), -1)
    assigned[dataset.members] = assign_folds(dataset.person_ids, folds, seed, strata)
    return assigned


def split(dataset: Dataset, fold: int, folds: int, seed: int) -> tuple[Dataset, Dataset]:
    """Everyone outside a fold, and the people in it."""
    inside = person_folds(dataset, folds, seed)[dataset.members] == fold
    return dataset.subset(dataset.members[~inside]), dataset.subset(dataset.members[inside])
