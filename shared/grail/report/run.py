"""The report of `run` and of `evaluate`."""

from collections.abc import Mapping
from typing import Any

import tomli_w

from grail.evaluation.baseline import POSITION, as_shown
from grail.report import choice_figures
from grail.report.page import render

MEANINGS = {
    "uniform": "every option alike",
    "position": "position alone",
    "logit": "position, attributes and habit",
    "most-frequent": "the most chosen item",
    "position-by-size": "position and slate size",
    "knn": "nearest neighbours",
    "xgboost": "boosted trees",
    "silicon": "untrained language model",
    "reasoning": "thinks, then answers",
    "supervised": "cross-entropy",
    "grpo": "accuracy reward",
    "grail": "discriminator reward",
}
WITHOUT_POSITIONS = {
    "position": "a constant for each item",
    "position-by-size": "a constant for each item",
    "logit": "item, attributes and habit",
}


def meanings(baseline: str) -> dict[str, str]:
    return MEANINGS if baseline == POSITION else MEANINGS | WITHOUT_POSITIONS


def run_report(results: Mapping[str, Any]) -> str:
    config = tomli_w.dumps(_without_none(results.get("config", {})))
    if "choices" in results:
        results = {**results, "choices": as_shown(results["choices"])}
    named = meanings(results.get("choices", {}).get("baseline", POSITION))
    return render("run.html", results=results, plots=choice_figures, meanings=named, config=config)


def _without_none(values: Mapping[str, Any]) -> dict[str, Any]:
    """TOML has no way to write it."""
    given = {key: value for key, value in values.items() if value is not None}
    return {
        key: _without_none(value) if isinstance(value, Mapping) else value for key, value in given.items()
    }
