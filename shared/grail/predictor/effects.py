"""What a log's arms show, with the checks that say whether to believe it."""

from typing import Any

from grail.core.errors import InputError
from grail.logs.dataset import Dataset
from grail.predictor.balance import attrition, balance
from grail.predictor.contrasts import arm_contrasts
from grail.predictor.trial import effects_obstacle, read_trial


def arm_effects(
    dataset: Dataset, by: str | None = None, reference: str | None = None, seed: int = 0
) -> dict[str, Any]:
    """Ready for JSON. `warnings` says in words what the checks found."""
    if obstacle := effects_obstacle(dataset):
        raise InputError(obstacle)
    trial = read_trial(dataset, by)
    contrasts = arm_contrasts(trial, reference)
    results = {
        "outcome": dataset.tables.scale.model_dump(),
        "by": trial.by,
        "randomised_within": trial.strata,
        "adjusted": bool(trial.analysed["before"].notna().any()),
        "weighted": trial.weighted,
        "people": len(trial.analysed),
        "left_out": trial.left_out,
        "contrasts": contrasts.astype(object).where(contrasts.notna(), None).to_dict("records"),
        "balance": balance(trial, dataset.tables.people, seed),
        "attrition": attrition(trial, seed),
    }
    return results | {"warnings": _warnings(results, trial.groups_precede_arms)}


def _warnings(results: dict[str, Any], groups_precede_arms: bool) -> list[str]:
    found = [
        f"Left out, with no {what}: {count:,} of the people." for what, count in results["left_out"].items()
    ]
    if results["randomised_within"] is None:
        found.append(
            "The contrasts are descriptive: dataset.toml does not say, under [design], that arms were drawn "
            "at random."
        )
    elif not groups_precede_arms:
        found.append(f"The contrasts are descriptive: '{results['by']}' was measured after the treatment.")
    elif any(row["basis"] == "descriptive" for row in results["contrasts"]):
        found.append("Some contrasts are descriptive: their two arms were never drawn in the same stratum.")
    if any(row["se"] is None for row in results["contrasts"]):
        found.append("Some contrasts have no interval: they rest on too few people, or on equal outcomes.")
    if uneven := results["balance"]["uneven"]:
        found.append(f"The arms differed beforehand by more than chance in: {', '.join(uneven)}.")
    if results["attrition"]["uneven"]:
        found.append("The arms lost different shares of their people, which can bias any contrast.")
    return found
