"""A log's randomised arms, beside what the simulator makes of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from grail.core.names import as_spelt_in
from grail.logs.dataset import Dataset
from grail.predictor.contrasts import arm_contrasts
from grail.predictor.trial import Trial, read_trial, supports_effects
from grail.simulation.scenario import Scenario


def randomised_arms(dataset: Dataset, replayed: pd.Series) -> list[dict[str, Any]]:
    """`replayed` is the simulated outcome of people who were shown their own logged slates again."""
    if not supports_effects(dataset):
        return []
    trial = read_trial(dataset)
    real = _randomised(trial)
    after = trial.people["after"]
    simulated = replayed.reindex(after.index).where(after.notna())
    predicted, gaps = (
        _randomised(replace(trial, people=trial.people.assign(after=outcome)))
        for outcome in (simulated, after - simulated)
    )
    return [
        contrast
        | {
            "simulated": predicted.get(pair, {}).get("estimate"),
            "contradicts": pair in gaps and gaps[pair]["p_holm"] is not None and gaps[pair]["p_holm"] < 0.05,
        }
        for pair, contrast in real.items()
    ]


def randomised_difference(dataset: Dataset, scenario: Scenario, reference: Scenario) -> dict[str, Any] | None:
    """Between the arms that two scenarios say they imitate."""
    if not supports_effects(dataset):
        return None
    trial = read_trial(dataset)
    known = set(trial.people["arm"].dropna())
    names = {as_spelt_in(known, arm): each.name for each in (scenario, reference) for arm in each.arms}
    pooled = trial.people.assign(arm=trial.people["arm"].map(names)).dropna(subset="arm")
    return _randomised(replace(trial, people=pooled), reference.name).get((scenario.name, reference.name))


def unknown_arms(dataset: Dataset, scenarios: Sequence[Scenario]) -> list[str]:
    known = set(dataset.people["arm"].dropna()) if "arm" in dataset.people else set()
    return [arm for scenario in scenarios for arm in scenario.arms if as_spelt_in(known, arm) not in known]


def _randomised(trial: Trial, reference: str | None = None) -> dict[tuple[str, str], dict[str, Any]]:
    if not trial.randomised or trial.analysed["arm"].nunique() < 2:
        return {}
    table = arm_contrasts(trial, reference).query("basis == 'randomised'").dropna(subset="estimate")
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return {(row["treatment"], row["reference"]): row for row in rows}
