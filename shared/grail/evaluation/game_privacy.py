"""Keeping small groups of a pool out of a study's results. The answers are simulated; the people are real."""

from typing import Any

import pandas as pd

from grail.core.limits import SMALLEST_GROUP
from grail.core.study import Study

SHARES = ["pool", "matched", "bank"]
POOLED = "smaller categories together"


def without_small_counts(results: dict[str, Any], decisions: pd.DataFrame, study: Study) -> dict[str, Any]:
    """The results, with `people` None wherever it is small.

    Where one of the study's groups is small, no group has a count, since the others' would give it away.
    """
    groups = [name for name, listed in study.traits.items() if listed]
    sizes = decisions.groupby(["pool", *groups])["source_id"].nunique()
    has_small_group = bool(groups) and sizes.min() < SMALLEST_GROUP

    def withheld(found: Any) -> Any:
        if isinstance(found, list):
            return [withheld(each) for each in found]
        if not isinstance(found, dict):
            return found
        if "se" not in found or not isinstance(found.get("people"), int):
            return {key: withheld(value) for key, value in found.items()}
        is_of_group = "cell" in found or "term" in found or found.get("group", "Average") != "Average"
        if not (0 < found["people"] < SMALLEST_GROUP or (has_small_group and is_of_group)):
            return found
        shares = (
            {"shares": [share | {"people": None} for share in found["shares"]]} if "cell" in found else {}
        )
        return found | shares | {"people": None}

    return withheld(results)


def pooled_balance(balance: pd.DataFrame) -> list[dict[str, Any]]:
    """A matching's balance, with each trait's rare categories joined in one row that is large enough."""
    rows = []
    for (pool, trait), table in balance.groupby(["pool_name", "trait"], sort=False):
        counts = table["people"][table["people"] > 0].sort_values(kind="stable").round(6)
        if counts.sum() < SMALLEST_GROUP - 1e-3:
            continue
        is_rare = counts < SMALLEST_GROUP
        # The next smallest joins the rare ones while they are still too few.
        joined = counts.index[is_rare | (is_rare.any() & (counts.cumsum() - counts < SMALLEST_GROUP))]
        rows += table.drop(index=joined, columns="people").to_dict("records")
        if len(joined):
            shares = table.loc[joined, SHARES].sum().to_dict()
            rows.append({"pool_name": pool, "trait": trait, "category": POOLED, **shares})
    return rows
