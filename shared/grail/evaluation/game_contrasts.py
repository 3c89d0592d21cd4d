"""Means, differences and regressions over a table of decisions, with errors clustered by person."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm

Weights = Mapping[str, Mapping[Any, float]]  # for each column, a weight for each of its levels
Estimate = dict[str, Any]  # value, se, low, high, p and people; None for what cannot be estimated


def average(levels: Sequence[Any]) -> dict[Any, float]:
    return dict.fromkeys(levels, 1 / len(levels))


def difference(level: Any, reference: Any) -> dict[Any, float]:
    return {level: 1, reference: -1}


def contrast(rows: pd.DataFrame, weights: Weights, outcome: str = "mean") -> Estimate:
    """A weighted sum of cell means, with a 95% interval. A cell's weight is the product of its levels'."""
    cells = list(itertools.product(*weights.values()))
    place = {cell: index for index, cell in enumerate(cells)}
    codes = np.array([place.get(tuple(key), -1) for key in rows[list(weights)].to_numpy(object)], dtype=int)
    used = (codes >= 0) & rows[outcome].notna().to_numpy()
    rows, codes = rows[used], codes[used]
    fewest = rows["source_id"].groupby(codes).nunique().reindex(range(len(cells)), fill_value=0).min()
    if not fewest:
        return _estimate(None, rows)
    combination = np.array(
        [math.prod(w[level] for w, level in zip(weights.values(), cell, strict=True)) for cell in cells]
    )
    if fewest < 2:
        return _estimate(combination @ rows[outcome].groupby(codes).mean(), rows)
    return _tested(_fit(rows, np.eye(len(cells))[codes], outcome), combination, rows)


def factorial_effects(
    rows: pd.DataFrame,
    factors: Mapping[str, Sequence[Any]],
    within: Weights | None = None,
    outcome: str = "mean",
) -> list[Estimate]:
    """Main effects and interactions of the factors on the contrast `within`, or else on the mean.

    Each level is set against its factor's first, averaged over the other factors. An interaction is a
    difference of such differences.
    """
    effects = []
    for order in range(1, min(len(factors), 3) + 1):
        for names in itertools.combinations(factors, order):
            for levels in itertools.product(*(factors[name][1:] for name in names)):
                weights = {name: average(listed) for name, listed in factors.items()}
                steps = dict(zip(names, levels, strict=True))
                weights |= {name: difference(level, factors[name][0]) for name, level in steps.items()}
                effects.append(
                    {
                        "effect": " × ".join(names),
                        "change": "; ".join(f"{factors[name][0]} → {level}" for name, level in steps.items()),
                        **contrast(rows, weights | dict(within or {}), outcome),
                    }
                )
    return effects


def regression(
    rows: pd.DataFrame, indicators: Mapping[str, pd.Series], *, intervals: bool = True
) -> list[Estimate]:
    """Least squares on 0/1 indicators, and on the first one's interaction with each of the others."""
    first, *others = indicators
    terms = sm.add_constant(pd.DataFrame(indicators).astype(float), has_constant="add").rename(
        columns={"const": "Intercept"}
    )
    for other in others:
        terms[f"{first} × {other}"] = terms[first] * terms[other]
    answered = rows["mean"].notna()
    rows, terms = rows[answered], terms[answered]
    if rows.empty or np.linalg.matrix_rank(terms) < terms.shape[1]:
        return []
    if not intervals:
        return [
            {"term": term, **_estimate(value, rows)}
            for term, value in sm.OLS(rows["mean"], terms).fit().params.items()
        ]
    fit = _fit(rows, terms.to_numpy(), "mean")
    return [
        {"term": term, **_tested(fit, unit, rows)}
        for term, unit in zip(terms, np.eye(terms.shape[1]), strict=True)
    ]


def _fit(rows: pd.DataFrame, terms: np.ndarray, outcome: str) -> Any:
    clusters = {"groups": pd.factorize(rows["source_id"])[0]}
    return sm.OLS(rows[outcome].to_numpy(float), terms).fit(cov_type="cluster", cov_kwds=clusters, use_t=True)


def _tested(fit: Any, combination: np.ndarray, rows: pd.DataFrame) -> Estimate:
    value = combination @ fit.params
    rounding = 1e-20 + 1e-12 * fit.cov_params().max()
    if not combination @ fit.cov_params() @ combination > rounding:  # it is the same for everyone
        return _estimate(value, rows)
    test = fit.t_test(combination)
    low, high = test.conf_int()[0].tolist()
    return _estimate(value, rows) | {"se": test.sd.item(), "low": low, "high": high, "p": test.pvalue.item()}


def _estimate(value: float | None, rows: pd.DataFrame) -> Estimate:
    known = {"value": None if value is None else float(value), "people": int(rows["source_id"].nunique())}
    return dict.fromkeys(["value", "se", "low", "high", "p"]) | known
