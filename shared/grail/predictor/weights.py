"""Inverse-propensity weights for fitting a predictor."""

from typing import Literal

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from grail.core.errors import InputError
from grail.features.columns import Columns
from grail.logs.dataset import Dataset

HEAVIEST = 10.0  # times the median weight


def inverse_propensity_weights(dataset: Dataset) -> tuple[np.ndarray, Literal["logged", "estimated"]]:
    """A weight for each member, with mean 1, and whether the propensities were `logged` or `estimated`."""
    slates = dataset.actions.iloc[dataset.scored].drop_duplicates("start")
    if len(slates) and slates["propensity"].notna().all():
        return _capped(_from_slates(slates).reindex(dataset.members, fill_value=0).to_numpy()), "logged"
    return _capped(_from_arms(dataset)), "estimated"


def _capped(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(np.minimum(log_weights - np.median(log_weights), np.log(HEAVIEST)))
    return weights / weights.mean()


def _from_slates(slates: pd.DataFrame) -> pd.Series:
    """Towards a platform that shows all of its slates equally often."""
    inverse = 1 / slates["propensity"]
    # The mean of the inverse counts the slates that could have been shown.
    return np.log(inverse / inverse.groupby(slates["size"]).transform("mean")).groupby(slates["person"]).sum()


def _from_arms(dataset: Dataset) -> np.ndarray:
    """Towards arms that hold the same kinds of people. Having no arm counts as one more arm."""
    people = dataset.people.iloc[dataset.members]
    if "arm" not in people or people["arm"].nunique() < 2:
        raise InputError(
            "Inverse-propensity weights need a propensity for every slate, or an arm column with two arms or "
            "more. Add one, or leave inverse_propensity off."
        )
    arm = pd.factorize(people["arm"], use_na_sentinel=False)[0]
    attributes = dataset.tables.people.iloc[dataset.members]
    inputs = np.column_stack([np.ones(len(arm)), Columns.fit(attributes).encode(attributes)])
    chances = LogisticRegression(max_iter=1000).fit(inputs, arm).predict_proba(inputs)
    return np.log(np.bincount(arm)[arm] / len(arm) / chances[np.arange(len(arm)), arm])
