"""Inverse-propensity weights for fitting a predictor."""

import logging
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from grail.core.errors import InputError
from grail.features.columns import Columns
from grail.logs.dataset import Dataset
from grail.predictor.propensities import people_with_blanks, require_complete

HEAVIEST = 10.0  # times the median weight
MOST_FLAGS = 20

log = logging.getLogger(__name__)


def inverse_propensity_weights(dataset: Dataset) -> tuple[np.ndarray, Literal["logged", "estimated"]]:
    """A weight for each member, with mean 1, and whether the propensities were `logged` or `estimated`.

    A person with a blank among logged propensities gets no weight.
    """
    slates = dataset.actions.iloc[dataset.scored].drop_duplicates("start")
    if slates["propensity"].isna().all():
        return _capped(_from_arms(dataset)), "estimated"
    blank = people_with_blanks(dataset)
    slates, complete = slates[~slates["person"].isin(blank)], ~np.isin(dataset.members, blank)
    require_complete(slates["person"].nunique(), len(blank))
    if len(blank):
        log.warning("Left out of the predictor, with a blank propensity: %d of the people.", len(blank))
    weights = np.zeros(len(complete))
    weights[complete] = _capped(
        _from_slates(slates).reindex(dataset.members[complete], fill_value=0).to_numpy()
    )
    return weights / weights.mean(), "logged"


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
    inputs = np.column_stack(
        [np.ones(len(arm)), Columns.fit(attributes, flags=MOST_FLAGS).encode(attributes)]
    )
    chances = LogisticRegression(max_iter=1000).fit(inputs, arm).predict_proba(inputs)
    return np.log(np.bincount(arm)[arm] / len(arm) / chances[np.arange(len(arm)), arm])
