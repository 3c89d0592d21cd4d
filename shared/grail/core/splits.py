"""Splits that keep each person whole."""

import numpy as np
import pandas as pd

from grail.core.randomness import id_keys, uniform


def assign_folds(ids: pd.Index, folds: int, seed: int, strata: pd.DataFrame | None = None) -> np.ndarray:
    """A fold for each person, dealt round in a random order so that every stratum is spread evenly."""
    keys = [] if strata is None else [pd.factorize(cells, sort=True)[0] for _, cells in strata.items()]
    order = np.lexsort([uniform(seed, "folds", id_keys(ids)), *reversed(keys)])
    return np.argsort(order) % folds
