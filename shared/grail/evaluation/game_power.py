"""How many people a real study needs, from the spread of simulated answers."""

import math
from typing import Any

import pandas as pd
from statsmodels.stats.power import TTestIndPower, TTestPower

from grail.core.errors import InputError
from grail.core.study import Study

CAUTION = (
    "Simulated effects are no guide to real ones until they have been checked against people, so the effect "
    "here is the one you gave. A simulated spread can be off too: check it in a pilot, and pass that as --sd."
)


def spread(rows: pd.DataFrame, study: Study, outcome: str) -> dict[str, float] | None:
    """The SD of single answers within a condition, and of the difference between two answers of one person.

    A person gives one draw from their distribution, so its variance adds to that between people.
    """
    rows = rows.dropna(subset=outcome)
    if rows.empty:
        return None
    own = (rows["variance"] if outcome == "mean" else rows[outcome] * (1 - rows[outcome])).mean()
    condition = ["question", *study.factors, *([study.gap.trait] if study.gap else [])]
    cells = rows.groupby(condition)[outcome]
    residuals = rows[outcome] - cells.transform("mean")
    between = (residuals**2).sum() / max(len(rows) - cells.ngroups, 1)
    # With one condition a person, how far a person's answers agree is unknown, and taken to be not at all.
    unshared = residuals.groupby(rows["person_id"]).var().mean()
    unshared = between if math.isnan(unshared) else unshared
    return {"sd": math.sqrt(own + between), "sd_difference": math.sqrt(2 * (own + unshared))}


def people_needed(
    effect: float, sd: float, sd_difference: float, power: float, alpha: float
) -> dict[str, Any]:
    """For two-sided t tests: of two groups, and of two answers from each person."""
    if not (math.isfinite(effect) and effect):
        raise InputError(
            f"--effect is {effect}. Give the smallest difference that matters, in the answer's units."
        )
    if not 0 < alpha < power < 1:
        raise InputError(
            "Give --alpha and --power between 0 and 1, with --alpha the smaller, as in 0.05 and 0.8."
        )
    if not 0 < sd < math.inf:
        raise InputError(
            f"The spread of answers is {sd:g}, so power cannot be worked out. Give --sd above 0."
        )
    per_group = _smallest(TTestIndPower(), abs(effect) / sd, power, alpha)
    return {
        "effect": effect,
        "power": power,
        "alpha": alpha,
        "sd": sd,
        "sd_difference": sd_difference,
        "per_group": per_group,
        "between": 2 * per_group,
        "within": _smallest(TTestPower(), abs(effect) / sd_difference, power, alpha) if sd_difference else 2,
        "warning": CAUTION,
    }


def _smallest(test: Any, size: float, power: float, alpha: float) -> int:
    if size > 30 or test.power(size, 2, alpha) >= power:  # the solver has no root to find
        return 2
    return math.ceil(test.solve_power(effect_size=size, alpha=alpha, power=power))
