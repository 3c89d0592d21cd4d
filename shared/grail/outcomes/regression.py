"""The three models of an outcome behind one face, and the choice between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, Self

import numpy as np
import xgboost
from scipy import stats
from sklearn.neighbors import NearestNeighbors
from statsmodels.regression.linear_model import WLS

from grail.core.boosters import read_booster, write_booster
from grail.core.progress import track
from grail.core.store import Store

# MERGED: Linear regression that shrinks some coefficients and leaves the others alone.
PENALTIES = (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 10_000.0)
FREE_PENALTY = 1.0  # the pull of one person, which settles shares that add up to 1


@dataclass(frozen=True, eq=False)
class Linear:
    """R fits to the same people under different weights. K columns follow the intercept."""

    coefficients: np.ndarray  # [R, 1 + K]
    covariance: np.ndarray  # of the first fit's last coefficients, were its errors all alike
    freedom: np.ndarray  # [] the first fit's residual degrees of freedom

    @classmethod
    def fit(cls, inputs: np.ndarray, target: np.ndarray, weights: np.ndarray, free: np.ndarray) -> Self:
        """`weights` [R, N] average 1. The first fit chooses the penalty for all."""
        design = _with_intercept(inputs)
        candidates = [np.append(0, np.where(free, FREE_PENALTY, penalty)) for penalty in PENALTIES]
        penalty = min(candidates, key=lambda each: _left_out_error(design, target, weights[0], each))
        # A ridge penalty is a made-up observation of zero for each coefficient.
        rows, targets = np.vstack([design, np.diag(np.sqrt(penalty))]), np.append(target, 0 * penalty)
        fits = (
            WLS(targets, rows, np.append(each, np.ones_like(penalty)), hasconst=False) for each in weights
        )
        coefficients = np.array([model.fit().params for model in fits])
        influence = _influence(design, weights[0], penalty)
        freedom = len(target) - np.sum(influence.T * design)
        noise = np.sum((target - design @ coefficients[0]) ** 2) / freedom
        return cls(coefficients, noise * influence @ influence.T, np.array(freedom))

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """[R, B]. Summed row by row: a matrix product's last digits depend on the batch's size."""
        return np.einsum("rk,bk->rb", self.coefficients, _with_intercept(inputs))


def _with_intercept(inputs: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(np.column_stack([np.ones(len(inputs)), inputs]))


def _influence(design: np.ndarray, weights: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    """[1 + K, N] what turns the target into coefficients."""
    weighted = design.T * weights
    return np.linalg.inv(weighted @ design + np.diag(penalty)) @ weighted


def _left_out_error(
    design: np.ndarray, target: np.ndarray, weights: np.ndarray, penalty: np.ndarray
) -> float:
    influence = _influence(design, weights, penalty)
    leverage = np.sum(influence.T * design, axis=1)
    return float(weights @ ((target - design @ (influence @ target)) / (1 - leverage)) ** 2)


# MERGED: KNN and XGBoost. Each learns what the linear model leaves, because alone they flatten weak effects.
# MERGED: As in `Linear`, R fits differ in their weights: residuals and weights are [R, N], and predictions [R, B].  # noqa: E501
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


Model = Literal["linear", "knn", "xgboost"]
AUTO: tuple[Model, ...] = ("linear", "xgboost")  # not knn, which stores a row for each person
BEYOND_CHANCE = stats.norm.ppf(0.95)  # standard errors


@dataclass(frozen=True, eq=False)
class Regression:
    linear: Linear
    correction: Neighbours | Trees | None
    plain: int  # how many of the first columns the correction reads

    @classmethod
    def extend(
        cls,
        linear: Linear,
        model: Model,
        plain: int,
        design: np.ndarray,
        target: np.ndarray,
        weights: np.ndarray,
    ) -> Self:
        """The named model, from the linear fit to the same people."""
        if model == "linear":
            return cls(linear, None, plain)
        residuals = target - linear.predict(design)
        return cls(linear, CORRECTIONS[model].fit(design[:, :plain], residuals, weights), plain)

    def predict(self, design: np.ndarray) -> np.ndarray:
        """[R, B]"""
        corrected = self.correction.predict(design[:, : self.plain]) if self.correction else 0
        return self.linear.predict(design) + corrected

    def save(self, store: Store) -> None:
        store.write_arrays("linear.safetensors", vars(self.linear))
        if self.correction:
            self.correction.save(store)

    @classmethod
    def load(cls, store: Store, model: Model, plain: int) -> Self:
        linear = Linear(**store.read_arrays("linear.safetensors"))
        fits = len(linear.coefficients)
        return cls(linear, None if model == "linear" else CORRECTIONS[model].load(store, fits), plain)


def choose_model(losses: Mapping[Model, np.ndarray]) -> Model:
    """From each person's held-out loss: the linear model, unless another beats it by more than chance."""
    best = min(losses, key=lambda model: losses[model].mean())
    if "linear" not in losses:
        return best
    gain = losses["linear"] - losses[best]
    return best if gain.mean() > BEYOND_CHANCE * stats.sem(gain) else "linear"
