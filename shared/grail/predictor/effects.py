"""What a log's arms show, with the checks that say whether to believe it."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.logs.clusters import undeclared_message
from grail.logs.dataset import Dataset
from grail.predictor.attrition import ALARM, attrition_bounds
from grail.predictor.balance import balance
from grail.predictor.contrasts import NO_SHARED_STRATUM, UNEQUAL_DROPOUT, arm_contrasts
from grail.predictor.trial import Trial, effects_obstacle, read_trial


def arm_effects(
    dataset: Dataset,
    by: str | None = None,
    reference: str | None = None,
    seed: int = 0,
    smallest_group: int = SMALLEST_GROUP,
) -> dict[str, Any]:
    """Ready for JSON, with no arm of fewer than `smallest_group`. `warnings` says what the checks found."""
    if obstacle := effects_obstacle(dataset):
        raise InputError(obstacle)
    trial = read_trial(dataset, by)
    contrasts = arm_contrasts(trial, reference)
    too_small = contrasts[["n_treatment", "n_reference"]].min(axis="columns") < smallest_group
    shown = contrasts[~too_small]
    shown = shown.join(attrition_bounds(trial, shown))
    results = {
        "outcome": dataset.tables.scale.model_dump(),
        "by": trial.by,
        "randomised_within": trial.strata,
        "cluster": trial.cluster,
        "clusters": trial.analysed["cluster"].nunique() if trial.cluster else None,
        "adjusted": bool(trial.analysed["before"].notna().any()),
        "weighted": trial.weighted,
        "people": len(trial.analysed),
        "left_out": trial.left_out,
        "contrasts": shown.astype(object).where(shown.notna(), None).to_dict("records"),
        "balance": balance(trial, dataset.tables.people, seed),
        "attrition": _attrition(trial, float(contrasts["attrition_p"].min()), smallest_group),
    }
    warnings = [
        *_left_out(dataset, trial, shown),
        *cluster_notes(dataset, trial),
        *_doubts(trial, shown, results),
    ]
    if too_small.any():
        warnings.append(
            f"Contrasts with fewer than {smallest_group} people on a side are not shown: "
            f"{too_small.sum():,}. `grail effects` gives them."
        )
    return results | {"warnings": warnings}


def cluster_notes(dataset: Dataset, trial: Trial) -> Iterator[str]:
    if trial.cluster is None:
        return
    cells = dataset.people.loc[trial.analysed.index, trial.cluster]
    if dataset.description.design.cluster is None:
        yield undeclared_message(trial.cluster)
    elif mixed := int((trial.analysed["arm"].groupby(cells).nunique() > 1).sum()):
        yield (
            f"{mixed:,} of the {cells.nunique():,} clusters in '{trial.cluster}' hold more than one arm, so "
            "they were not assigned whole. The errors still allow for them."
        )
    if blank := int(cells.isna().sum()):
        yield f"'{trial.cluster}' is blank for {blank:,} people. In each arm, they count as one cluster."


def _attrition(trial: Trial, p: float, smallest_group: int) -> dict[str, Any]:
    lost = trial.assigned["lost"]
    arms = lost.groupby(trial.assigned["arm"]).agg(people="size", lost="sum", share="mean").reset_index()
    shown = arms[arms["people"] >= smallest_group]
    return {"arms": shown.to_dict("records"), "lost": int(lost.sum()), "p": p, "uneven": p < ALARM}


def _left_out(dataset: Dataset, trial: Trial, contrasts: pd.DataFrame) -> Iterator[str]:
    for what, count in trial.left_out.items():
        yield f"Left out, with no {what}: {count:,} of the people."
    if "outcome_pre" in dataset.people and "outcome_pre" not in dataset.tables.people:
        yield "outcome_pre was measured after the treatment, so nothing is adjusted for it."
    sizes = trial.analysed.groupby(["group", "arm"], observed=True).size()
    if any(
        row.n < sizes[row.group, row.treatment] + sizes[row.group, row.reference]
        for row in contrasts.itertuples()
    ):
        yield "Some strata lack an arm. A contrast speaks only for the strata that hold both of its arms."


def _doubts(trial: Trial, contrasts: pd.DataFrame, results: dict[str, Any]) -> Iterator[str]:
    caveats = set(contrasts["caveat"])
    if trial.strata is None:
        yield (
            "The contrasts are descriptive: dataset.toml does not say, under [design], that arms were drawn "
            "at random."
        )
    elif trial.measured_after:
        yield f"The contrasts are descriptive: '{trial.measured_after[0]}' was measured after the treatment."
    if NO_SHARED_STRATUM in caveats:
        yield "Some contrasts are descriptive: their two arms were never drawn in the same stratum."
    if contrasts["se"].isna().any():
        too_few = "clusters" if trial.cluster else "people"
        yield f"Some contrasts have no interval: they rest on too few {too_few}, or on equal outcomes."
    if uneven := results["balance"]["uneven"]:
        yield f"The arms differed beforehand by more than chance in: {', '.join(uneven)}."
    clear = contrasts[(contrasts["basis"] == "randomised") & (contrasts["p_holm"] < ALARM)]
    if fragile := int(((clear["bound_ci_low"] < 0) & (clear["bound_ci_high"] > 0)).sum()):
        yield (
            f"Dropout could account for {fragile:,} of the clear contrasts: the interval around the bounds "
            "holds zero."
        )
    if UNEQUAL_DROPOUT in caveats:
        yield (
            "Arms lost different shares of their people, so those who stayed are no longer alike by design. "
            "Their contrasts are associations, marked descriptive. Read the bounds for the effect."
        )
    elif results["attrition"]["uneven"]:
        yield "The arms lost different shares of their people, which can bias any contrast."
