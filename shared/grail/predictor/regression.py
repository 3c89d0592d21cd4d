"""The three models of an outcome behind one face, and the choice between them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import stats

from grail.core.store import Store
from grail.predictor.corrections import CORRECTIONS, Neighbours, Trees
from grail.predictor.linear import Linear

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
