"""Estimates in worlds whose truth is known, and how often their intervals cover it."""

from dataclasses import asdict, dataclass

import pandas as pd


@dataclass(frozen=True)
class Scored:
    """One 95% interval from one world. `checked` is None where that label does not apply."""

    estimand: str
    truth: float
    value: float
    low: float
    high: float
    checked: bool | None = None


def coverage(design, seeds):
    """A row for each estimand. `design` turns a seed into a list of `Scored`."""
    rows = pd.DataFrame([asdict(scored) for seed in seeds for scored in design(seed)])
    rows["covered"] = (rows["low"] <= rows["truth"]) & (rows["truth"] <= rows["high"])
    rows["width"] = rows["high"] - rows["low"]
    rows["checked"] = rows["checked"].astype(float)
    rows["wrongly_checked"] = rows["checked"] * ~rows["covered"]
    by_estimand = rows.groupby("estimand", sort=False)
    means = by_estimand[["truth", "value", "width", "covered", "checked", "wrongly_checked"]].mean()
    return means.assign(worlds=by_estimand.size())
