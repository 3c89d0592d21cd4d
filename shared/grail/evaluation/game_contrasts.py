"""Means, differences and regressions over a table of decisions, with errors clustered by person."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import statsmodels.api as sm
from scipy import sparse, stats

Weights = Mapping[str, Mapping[Any, float]]  # for each column, a weight for each of its levels
Estimate = dict[str, Any]  # value, se, low, high, p and people; None for what cannot be estimated


def average(levels: Sequence[Any]) -> dict[Any, float]:
    return dict.fromkeys(levels, 1 / len(levels))


def difference(level: Any, reference: Any) -> dict[Any, float]:
    return {level: 1, reference: -1}


def contrast(rows: pd.DataFrame, weights: Weights, outcome: str = "mean") -> Estimate:
    """A weighted sum of cell means, with a 95% interval. A cell's weight is the product of its levels'."""
    cell, combination = np.zeros(len(rows), dtype=int), np.ones(1)
    used = rows[outcome].notna().to_numpy()
    for column, levels in weights.items():
        level = pd.Index(list(levels), dtype=object).get_indexer(rows[column].astype(object))
        cell, used = cell * len(levels) + level, used & (level >= 0)
        combination = np.outer(combination, list(levels.values())).ravel()
    rows, cell = rows.loc[used, ["source_id", outcome]], cell[used]
    person, answers = pd.factorize(rows["source_id"])[0], rows[outcome].to_numpy(float)
    # A regression on indicators of the cells gives the same, with a column in memory for each of them.
    counts = np.bincount(cell, minlength=len(combination))
    if not counts.all():
        return _estimate(None, rows)
    means = np.bincount(cell, answers) / counts
    pulls = sparse.csr_array(((answers - means[cell]) / counts[cell], (person, cell)))  # on each cell's mean
    if np.bincount(pulls.indices).min() < 2:
        return _estimate(float(combination @ means), rows)
    people = pulls.shape[0]
    correction = people / (people - 1) * (len(rows) - 1) / (len(rows) - len(means))
    variance = correction * ((pulls @ combination) ** 2).sum()
    return _tested(float(combination @ means), variance, correction * (pulls**2).sum(axis=0).max(), rows)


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
    clusters = {"groups": pd.factorize(rows["source_id"])[0]}
    fit = sm.OLS(rows["mean"].to_numpy(float), terms.to_numpy()).fit(cov_type="cluster", cov_kwds=clusters)
    variances = fit.cov_params().diagonal()
    return [
        {"term": term, **_tested(value, variance, variances.max(), rows)}
        for term, value, variance in zip(terms, fit.params, variances, strict=True)
    ]


def _tested(value: float, variance: float, largest_variance: float, rows: pd.DataFrame) -> Estimate:
    """By Student's t, with one degree of freedom fewer than there are people."""
    estimate = _estimate(value, rows)
    if not variance > 1e-20 + 1e-12 * largest_variance:  # only rounding: it is the same for everyone
        return estimate
    se, freedom = math.sqrt(variance), estimate["people"] - 1
    margin, p = stats.t.ppf(0.975, freedom) * se, 2 * stats.t.sf(abs(value) / se, freedom)
    return estimate | {"se": se, "low": float(value - margin), "high": float(value + margin), "p": float(p)}


def _estimate(value: float | None, rows: pd.DataFrame) -> Estimate:
    known = {"value": None if value is None else float(value), "people": int(rows["source_id"].nunique())}
    return dict.fromkeys(["value", "se", "low", "high", "p"]) | known
