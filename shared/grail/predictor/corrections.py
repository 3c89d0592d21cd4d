"""KNN and XGBoost. Each learns what the linear model leaves, because alone they flatten weak effects.

As in `Linear`, R fits differ in their weights: residuals and weights are [R, N], and predictions [R, B].
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import xgboost
from sklearn.neighbors import NearestNeighbors

from grail.core.boosters import read_booster, write_booster
from grail.core.progress import track
from grail.core.store import Store

TREES = 150
GRID = 16  # places for a split, in each standard deviation
TREE_SETTINGS = {"max_depth": 2, "eta": 0.05, "min_child_weight": 10, "base_score": 0}


@dataclass(frozen=True, eq=False)
class Neighbours:
    inputs: np.ndarray
    residuals: np.ndarray
    weights: np.ndarray

    @classmethod
    def fit(cls, inputs: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> Self:
        return cls(inputs, residuals, weights)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        near = self._index.kneighbors(_widened(inputs), return_distance=False)
        totals = np.array([each[near].sum(axis=1) for each in self.residuals * self.weights])
        # One more neighbour, with no residual, serves where a bootstrap sample holds none of the others.
        return totals / (1 + np.array([each[near].sum(axis=1) for each in self.weights]))

    def save(self, store: Store) -> None:
        arrays = {"inputs": self.inputs, "residuals": self.residuals, "weights": self.weights}
        store.write_arrays("neighbours.safetensors", arrays)

    @classmethod
    def load(cls, store: Store, fits: int) -> Self:
        return cls(**store.read_arrays("neighbours.safetensors"))

    @cached_property
    def _index(self) -> NearestNeighbors:
        count = round(len(self.inputs) ** 0.5)
        return NearestNeighbors(n_neighbors=count).fit(_widened(self.inputs))


@dataclass(frozen=True, eq=False)
class Trees:
    boosters: list[xgboost.Booster]

    @classmethod
    def fit(cls, inputs: np.ndarray, residuals: np.ndarray, weights: np.ndarray) -> Self:
        fits = track(zip(residuals, weights, strict=True), "Fitting outcome trees", len(weights))
        coarse = np.floor(_widened(inputs) * GRID) / GRID  # or a split would be some person's own value
        samples = (xgboost.DMatrix(coarse, left, weight=weight) for left, weight in fits)
        return cls([xgboost.train(TREE_SETTINGS, sample, TREES) for sample in samples])

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        widened = _widened(inputs)
        return np.array([booster.inplace_predict(widened) for booster in self.boosters])

    def save(self, store: Store) -> None:
        for number, booster in enumerate(self.boosters):
            write_booster(store, f"trees-{number}.json", booster)

    @classmethod
    def load(cls, store: Store, fits: int) -> Self:
        return cls([read_booster(store, f"trees-{number}.json") for number in range(fits)])


CORRECTIONS: dict[str, type[Neighbours] | type[Trees]] = {"knn": Neighbours, "xgboost": Trees}


def _widened(inputs: np.ndarray) -> np.ndarray:
    """Neither library takes a table with no columns, which a log with only outcomes gives."""
    return inputs if inputs.shape[1] else np.zeros((len(inputs), 1))
