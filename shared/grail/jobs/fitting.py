"""Fitting every stage that a log supports, into a model folder."""

import logging
import uuid
from typing import Any

import numpy as np

from grail.core.errors import InputError
from grail.core.metrics import log_losses, predict
from grail.core.privacy import TrainingPeople
from grail.core.protocols import Environment
from grail.core.records import Choices
from grail.core.store import Store
from grail.discriminator.storage import save_discriminator
from grail.evaluation.intervals import Bootstrap, Estimate
from grail.jobs import model
from grail.jobs.config import Config
from grail.jobs.scenarios import training_environment
from grail.jobs.unseen import save_seen
from grail.logs.dataset import Dataset
from grail.logs.splits import last_time
from grail.outcomes.fitting import fit_predictor, supports_outcomes
from grail.policies.registry import save_policy
from grail.report.page import versions
from grail.retrieval.fitting import fit_retriever, supports_retrieval
from grail.simulation.scenario import Scenario
from grail.training.fitting import fit_policy
from grail.training.networks import Fitted
from grail.training.pipeline import OpenRelay
from grail.training.recipes import Recipe
from grail.training.refits import refit

KEEPS_ROWS = (
    "The {part} is knn, which keeps {rows}. People could be recognised from this model's folder, so protect "
    "it as you would the log."
)

log = logging.getLogger(__name__)


def supported_stages(dataset: Dataset) -> list[str]:
    supported = {
        "policy": len(dataset.scored) > 0,
        "retriever": supports_retrieval(dataset),
        "predictor": supports_outcomes(dataset),
    }
    if not any(supported.values()):
        raise InputError(
            f"Nothing can be fitted to {dataset.name}. It needs {', or '.join(model.NEEDS.values())}."
        )
    return [stage for stage in supported if supported[stage]]


def fit_model(
    dataset: Dataset,
    config: Config,
    seed: int,
    audit: dict[str, Any],
    out: Store,
    work: Store,
    minus_position: Estimate | None = None,
    *,
    scenario: Scenario | None = None,
    open_relay: OpenRelay | None = None,
    kept: dict[str, str] | None = None,
) -> dict[str, Any]:
    """Returns the manifest. Training resumes from a checkpoint in `work`.

    `minus_position` is the policy's cross-validated lead. Without it, the people left out of refits give one.
    `scenario` is the one that `config.rollouts` names, if that has been read already.
    `kept` says why `config` names another policy than the default.
    """
    stages, draft = supported_stages(dataset), work / f"draft-{uuid.uuid4().hex}"
    people = TrainingPeople.of(dataset.person_ids, dataset.fingerprint)  # first, as a bad key is refused
    manifest: dict[str, Any] = {
        "format_version": model.FORMAT_VERSION,
        "stages": stages,
        "data": describe(dataset),
        "trained_until": last_time(dataset),
        "audit": audit,
        "config": config.given(),
        "seed": seed,
        "versions": versions(),
        "refits": 0,
        "personal_data": [],
    }
    if "policy" in stages:
        log.info("Fitting %s to all %s slates", config.policy, f"{len(dataset.scored):,}")
        refits = 0 if config.model else config.refits  # a language model's would cost too much
        choices, environment = dataset.choices(), training_environment(config, dataset, seed, scenario)
        fitted = fit_policy(config, choices, seed, work / "policy", environment, open_relay=open_relay)
        manifest |= _complete(fitted, choices, environment, config, refits, seed, draft)
        manifest["minus_position"] = minus_position or manifest["minus_position"]
        manifest["kept"] = kept
        if fitted.policy.kind == "knn":
            rows = "every training choice, with its person's attributes and earlier steps"
            manifest["personal_data"].append(KEEPS_ROWS.format(part="policy", rows=rows))
    if "retriever" in stages:
        log.info("Fitting the retriever")
        fit_retriever(dataset, config.retrieval, seed).save(draft / "retriever")
    if "predictor" in stages:
        log.info("Fitting the outcome predictor")
        predictor = fit_predictor(dataset, config.predictor, seed)
        predictor.save(draft / "predictor")
        if predictor.manifest.model == "knn":
            rows = "a row of each person's attributes, exposure and outcome"
            manifest["personal_data"].append(KEEPS_ROWS.format(part="outcome model", rows=rows))
    people.save(draft)
    save_seen(dataset, draft)
    draft.write_json(model.MANIFEST, manifest)
    out.take(draft, model.MANIFEST, stale=model.PARTS)
    for notice in manifest["personal_data"]:
        log.warning("Warning: %s", notice)
    return manifest


def describe(dataset: Dataset) -> dict[str, Any]:
    return {
        "name": dataset.name,
        "synthetic": dataset.description.synthetic,
        "fingerprint": dataset.fingerprint,
    }


def _complete(
    fitted: Fitted,
    choices: Choices,
    environment: Environment | None,
    config: Config,
    refits: int,
    seed: int,
    draft: Store,
) -> dict[str, Any]:
    """Saves the policy with its discriminator, and fits the baselines and refits that go with it."""
    for warning in fitted.warnings:
        log.warning("Warning: %s", warning)
    save_policy(fitted.policy, draft / "policy")
    if fitted.discriminator:
        save_discriminator(fitted.discriminator, draft / "discriminator")
    for name in model.BASELINES:
        baseline = Recipe.parse({"policy": name, "embedding_model": config.embedding_model}, name)
        save_policy(fit_policy(baseline, choices).policy, draft / f"baselines/{name}")
    people, gaps = [], []
    refitted = refit(config, fitted.training, choices, refits, seed, environment)
    for index, (policy, inside, outside) in enumerate(refitted):
        save_policy(policy, draft / f"refits/{index}")
        if len(outside):
            simplest = fit_policy(Recipe(policy="position"), inside).policy
            ours, position = predict(policy, outside), predict(simplest, outside)
            people.append(outside.states.person)
            gaps.append(log_losses(ours, outside.chosen) - log_losses(position, outside.chosen))
    minus_position: Estimate | None = None
    if people:
        minus_position = Bootstrap(np.concatenate(people), seed).mean(np.concatenate(gaps))
    return {
        "policy": config.policy,
        "backbone": config.model,
        "can_decline": choices.can_decline,
        "has_positions": choices.ordered,
        "training": fitted.training,
        "warnings": fitted.warnings,
        "refits": refits,
        "minus_position": minus_position,
    }
