"""Holm's correction for many tests. statsmodels runs the garbage collector for it, which is slow."""

import numpy as np
import pandas as pd


def holm(p: pd.Series) -> pd.Series:
    """A missing p-value stays missing, and does not count as a test."""
    rising = p.dropna().sort_values()
    return (rising * np.arange(len(rising), 0, -1)).cummax().clip(upper=1).reindex(p.index)
