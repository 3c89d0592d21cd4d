"""Differences, factorial effects and regressions over a table of decisions, as contrasts of cell means."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from grail.evaluation.game_cells import CellMeans, Estimate
from grail.evaluation.game_findings import adjust

Weights = Mapping[str, Mapping[Any, float]]  # for each column, a weight for each of its levels


def average(levels: Sequence[Any]) -> dict[Any, float]:
    return dict.fromkeys(levels, 1 / len(levels))


def difference(level: Any, reference: Any) -> dict[Any, float]:
    return {level: 1, reference: -1}


def cell_means(rows: pd.DataFrame, levels: Mapping[str, Iterable[Any]], outcome: str) -> CellMeans:
    """A cell for each combination of the columns' levels. The last column changes fastest."""
    cell, count, listed = np.zeros(len(rows), dtype=int), 1, np.ones(len(rows), dtype=bool)
    for column, names in levels.items():
        index = pd.Index(list(names), dtype=object)
        level = index.get_indexer(rows[column].astype(object))
        cell, count, listed = cell * len(index) + level, count * len(index), listed & (level >= 0)
    return CellMeans(rows, np.where(listed, cell, -1), count, outcome)


def contrast(rows: pd.DataFrame, weights: Weights, outcome: str = "mean") -> Estimate:
    """A weighted sum of cell means, with a 95% interval. A cell's weight is the product of its levels'."""
    coefficients = _product(list(levels.values()) for levels in weights.values())
    return cell_means(rows, weights, outcome).contrast(coefficients.ravel())


def factorial_effects(
    rows: pd.DataFrame,
    factors: Mapping[str, Sequence[Any]],
    within: Weights | None = None,
    outcome: str = "mean",
) -> list[Estimate]:
    """Main effects and interactions of the factors on the contrast `within`, or else on the mean.

    Each level is set against its factor's first, averaged over the combinations of the other factors. Those
    that lack the people for it are `left_out`. An interaction is a difference of such differences. Holm's
    adjustment is among these effects, until a caller makes them part of a larger family.
    """
    within = within or {}
    cells, effects = cell_means(rows, {**factors, **within}, outcome), []
    for steps in _steps(factors):
        signs = [
            [difference(steps[name], listed[0]).get(level, 0) if name in steps else 1 for level in listed]
            for name, listed in factors.items()
        ]
        coefficients = _product([*signs, *(list(levels.values()) for levels in within.values())])
        axes = tuple(axis for axis, name in enumerate([*factors, *within]) if name in steps or name in within)
        people = np.where(coefficients != 0, cells.people.reshape(coefficients.shape), np.inf)
        fewest = people.min(axis=axes, keepdims=True)
        kept = fewest >= min(fewest.max(), 2)  # two people give an interval, and one gives a value
        others = itertools.product(*(listed for name, listed in factors.items() if name not in steps))
        effects.append(
            {
                "effect": " × ".join(steps),
                "change": "; ".join(f"{factors[name][0]} → {level}" for name, level in steps.items()),
                **cells.contrast((coefficients * kept / kept.sum()).ravel()),
                "left_out": [
                    " / ".join(map(str, levels)) for levels in itertools.compress(others, ~kept.ravel())
                ],
            }
        )
    adjust([[effect] for effect in effects])
    return effects


def regression(rows: pd.DataFrame, indicators: Mapping[str, pd.Series]) -> list[Estimate]:
    """Weighted least squares on 0/1 indicators, and on the first one's interaction with each of the others.

    Holm's adjustment is among the terms after the intercept.
    """
    first, *others = indicators
    patterns, cell = np.unique(pd.DataFrame(indicators).to_numpy(float), axis=0, return_inverse=True)
    cells = CellMeans(rows, cell, len(patterns), "mean")
    names = ["Intercept", first, *others, *(f"{first} × {other}" for other in others)]
    terms = np.column_stack([np.ones(len(patterns)), patterns, patterns[:, :1] * patterns[:, 1:]])
    if np.linalg.matrix_rank(terms * (cells.people > 0)[:, None]) < len(names):
        return []
    weighted = terms.T * cells.weights
    coefficients = np.linalg.solve(weighted @ terms, weighted)  # each term, as a contrast of the cells
    coefficients[abs(coefficients) < 1e-12] = 0
    fit = [
        {"term": name, **cells.contrast(row), "p_holm": None}
        for name, row in zip(names, coefficients, strict=True)
    ]
    adjust([[term] for term in fit[1:]])
    return fit


def _steps(factors: Mapping[str, Sequence[Any]]) -> Iterable[dict[str, Any]]:
    """For each effect of up to three factors, the level of each that is set against its first."""
    for order in range(1, 4):
        for names in itertools.combinations(factors, order):
            for levels in itertools.product(*(factors[name][1:] for name in names)):
                yield dict(zip(names, levels, strict=True))


def _product(vectors: Iterable[Sequence[float]]) -> np.ndarray:
    """An array with an axis for each vector."""
    return reduce(np.multiply.outer, map(np.asarray, vectors), np.ones(()))
