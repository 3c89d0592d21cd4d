"""Conformal intervals, from the errors of predictions for people who were held out."""

import math
from typing import Self

import numpy as np

from grail.core.outcomes import COVERAGE
from grail.core.settings import Settings

MOST_BANDS = 5
PEOPLE_PER_BAND = 200


class Margins(Settings):
    """Half an interval's width, for each band of predictions: errors are seldom alike along a scale."""

    edges: tuple[float, ...]
    widths: tuple[float, ...]

    @classmethod
    def fit(cls, predicted: np.ndarray, actual: np.ndarray) -> Self:
        bands = int(np.clip(len(actual) // PEOPLE_PER_BAND, 1, MOST_BANDS))
        edges = np.quantile(predicted, np.arange(1, bands) / bands)
        band = np.searchsorted(edges, predicted)
        errors = np.abs(actual - predicted)
        if np.bincount(band, minlength=bands).min() < PEOPLE_PER_BAND / 2:  # many predictions are tied
            return cls(edges=(), widths=(_conformal_quantile(errors),))
        return cls(
            edges=edges, widths=tuple(_conformal_quantile(errors[band == each]) for each in range(bands))
        )

    def around(self, predicted: np.ndarray) -> np.ndarray:
        return np.array(self.widths)[np.searchsorted(self.edges, predicted)]


def _conformal_quantile(errors: np.ndarray) -> float:
    return float(np.sort(errors)[math.ceil(COVERAGE * (len(errors) + 1)) - 1])
