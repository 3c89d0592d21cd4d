"""Fitted models on other people."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from grail.action.notes import note_warnings, notes_of, pooled
from grail.action.position import UniformPolicy
from grail.core.errors import InputError
from grail.core.protocols import Policy
from grail.core.store import Store
from grail.evaluation.choices import compare_choices
from grail.evaluation.outcomes import score_outcomes
from grail.evaluation.scoring import score
from grail.jobs import job
from grail.jobs.fitting import describe
from grail.jobs.model import BASELINES, Model
from grail.logs.audit import audit
from grail.logs.dataset import Dataset
from grail.logs.reading import Data, load
from grail.report.page import versions
from grail.report.run import run_report

ModelSource = str | Path | Model


def evaluate(
    models: ModelSource | Sequence[ModelSource],
    data: Data,
    out: str | Path,
    *,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Compares fitted models. The verdict, the simple baselines and the outcome scores are the first's."""
    named = _named([models] if isinstance(models, ModelSource) else models)
    dataset, folder = load(data), Store(out)
    first = next(iter(named.values()))
    trained_on = {model.store.location: model.trained_on for model in named.values()}
    findings = audit(dataset, trained_on).enforce(override_audit)
    job.claim(folder, {}, overwrite=overwrite)
    results: dict[str, Any] = {"command": "evaluate", "data": describe(dataset), "audit": findings}
    has_outcomes = "outcome_post" in dataset.people and dataset.people["outcome_post"].notna().any()
    if has_outcomes and first.has("predictor"):
        results["outcomes"] = score_outcomes(first.predictor, dataset, seed)
    if "outcomes" not in results or (first.has("policy") and len(dataset.scored)):
        results["choices"] = _compare(named, dataset, seed)
    fitted = {name: model.manifest | {"folder": model.store.location} for name, model in named.items()}
    results |= {"models": fitted, "seed": seed, "versions": versions()}
    return job.publish(folder, results, run_report(results))


def _named(sources: Sequence[ModelSource]) -> dict[str, Model]:
    """By policy, and numbered where that would not tell them apart."""
    if not sources:
        raise InputError("Give at least one model to evaluate.")
    models = [source if isinstance(source, Model) else Model(source) for source in sources]
    kinds = [model.manifest.get("policy", "model") for model in models]
    clashes = [kinds.count(kind) > 1 or (index and kind in BASELINES) for index, kind in enumerate(kinds)]
    names = [f"{kind} {index + 1}" if clashes[index] else kind for index, kind in enumerate(kinds)]
    return dict(zip(names, models, strict=True))


def _compare(models: dict[str, Model], dataset: Dataset, seed: int) -> dict[str, Any]:
    if not len(dataset.scored):
        raise InputError(f"{dataset.name} has no recorded slates to evaluate on. Give a log that has them.")
    main, first = next(iter(models.items()))
    own = {name: model.policy for name, model in models.items()}
    for model in models.values():
        if dataset.can_decline and not model.manifest["can_decline"]:
            raise InputError(
                f"People decline slates in {dataset.name}, and {model.store.location} was trained on a log "
                "where nobody did. Train on a log that has declines, or remove them here."
            )
    can_decline = any(model.manifest["can_decline"] for model in models.values())
    choices = replace(dataset.choices(), can_decline=can_decline)
    policies: dict[str, Policy] = {"uniform": UniformPolicy(can_decline)}
    policies |= {name: first.baseline(name) for name in BASELINES} | own
    scores = {name: score(policy, choices, seed) for name, policy in policies.items()}
    results = compare_choices(choices, dataset.people, scores, main, seed)
    for name, described in results["policies"].items():
        manifest = models[name].manifest if name in models else {}
        notes = pooled([notes_of(policies[name])])
        described |= {
            "policy": manifest.get("policy", name),
            "backbone": manifest.get("backbone"),
            "training": [manifest["training"]] if manifest.get("training") else [],
            "warnings": [*note_warnings(name, notes), *manifest.get("warnings", [])],
            "notes": notes,
        }
    return {"folds": None, **results}
