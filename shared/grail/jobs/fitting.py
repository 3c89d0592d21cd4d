"""Fitting every stage that a log supports, into a model folder."""

import logging
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.metrics import log_losses, predict
from grail.core.privacy import TrainingPeople
from grail.core.protocols import Environment, StoredPolicy
from grail.core.randomness import derive_seed
from grail.core.records import Choices
from grail.core.store import Store
from grail.discriminator.storage import save_discriminator
from grail.evaluation.choices import compare_choices
from grail.evaluation.measures import Bootstrap, Estimate, score
from grail.evaluation.verdict import POSITION, baseline_name, standing, with_baseline
from grail.jobs import model
from grail.jobs.config import Config
from grail.jobs.model import save_seen
from grail.jobs.scenarios import training_environment
from grail.lm.settings import Budget
from grail.logs.dataset import Dataset
from grail.logs.splits import DEFAULT_FOLDS, UNTESTED, ByPeople, ByTime, Moment, Split, last_time
from grail.outcomes.fitting import fit_predictor, supports_outcomes
from grail.policies.notes import note_warnings, notes_of, pooled
from grail.policies.registry import save_policy
from grail.policies.settings import TreeSettings
from grail.report.page import versions
from grail.retrieval.fitting import fit_retriever, supports_retrieval
from grail.simulation.scenario import Scenario
from grail.training.fitting import fit_policy
from grail.training.networks import Fitted
from grail.training.pipeline import OpenTransport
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
    open_transport: OpenTransport | None = None,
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
        fitted = fit_policy(
            config, choices, seed, work / "policy", environment, open_transport=open_transport
        )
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


# MERGED: Policies cross-validated on the same folds. A unit is one policy on one fold.
SplitName = Literal["people", "time"]


def check_split(name: str, test_from: Moment | None) -> None:
    if name not in get_args(SplitName):
        raise InputError(f"--split is '{name}'. Use: {', '.join(get_args(SplitName))}.")
    if name == "people" and test_from is not None:
        raise InputError("--test-from belongs to a split by time. Add --split time, or remove it.")


def choose_split(
    dataset: Dataset, name: str, folds: int | None, test_from: Moment | None, seed: int
) -> Split:
    """None stands for what the user did not give."""
    check_split(name, test_from)
    if name == "people":
        return ByPeople(DEFAULT_FOLDS if folds is None else folds, seed)
    if folds is not None:
        raise InputError("--split time makes one cut, at --test-from, and has no folds. Remove --folds.")
    return ByTime.of(dataset, test_from)


class Folds:
    """`choices` holds the slates that some fold tests."""

    def __init__(self, dataset: Dataset, split: Split, seed: int, *, reorder: bool = True) -> None:
        self._dataset, self._split, self._seed, self._reorder = dataset, split, seed, reorder
        self.count, folds = split.count, split.of_actions(dataset)[dataset.scored]
        self.choices, self.of_slate = dataset.choices()[folds != UNTESTED], folds[folds != UNTESTED]
        if (people := len(set(self.choices.states.person))) < self.count:
            raise InputError(
                f"Only {people} people have slates, too few for {self.count} folds. Lower --folds."
            )

    def fit_and_score(
        self,
        recipe: Recipe,
        fold: int,
        scratch: Store,
        asked: np.ndarray | bool = True,
        budget: Budget | None = None,
    ) -> tuple[StoredPolicy, pd.DataFrame]:
        """Fits for this fold, and scores those of its slates that are in the mask `asked`."""
        inside, seed, began = self.of_slate == fold, derive_seed(self._seed, "fold", fold), time.monotonic()
        known, rows = self._split.training(self._dataset, fold), np.flatnonzero(inside & asked)
        training = replace(known.choices(), can_decline=self.choices.can_decline)
        environment = training_environment(recipe, known.subset(np.unique(training.states.person)), seed)
        fitted = fit_policy(recipe, training, seed, scratch, environment, budget)
        part = score(fitted.policy, self.choices[rows], seed, reorder=self._reorder).set_axis(rows)
        part.attrs = {
            "training": fitted.training,
            "warnings": [f"Fold {fold + 1}: {text}" if self.count > 1 else text for text in fitted.warnings],
            "notes": notes_of(fitted.policy, self.choices if fold == 0 else None),
            "seconds": time.monotonic() - began,
        }
        return fitted.policy, part


def describe_fits(name: str, recipe: Recipe, parts: Sequence[pd.DataFrame]) -> dict[str, Any]:
    fits = [part.attrs for part in parts]
    notes = pooled(fit["notes"] for fit in fits)
    return {
        "policy": recipe.policy,
        "backbone": recipe.model,
        "training": [fit["training"] for fit in fits if fit["training"]],
        "warnings": [*note_warnings(name, notes), *(text for fit in fits for text in fit["warnings"])],
        "notes": notes,
        "seconds": sum(fit["seconds"] for fit in fits),
    }


class CrossValidation:
    description = "Cross-validating policies"

    def __init__(
        self, dataset: Dataset, recipes: Mapping[str, Recipe], main: str, split: Split, seed: int
    ) -> None:
        self._dataset, self._recipes, self._main, self._seed = dataset, recipes, main, seed
        self._split, self._folds = split, Folds(dataset, split, seed)
        self._units = {
            f"policy{index}-fold{fold}": (name, fold)
            for index, name in enumerate(recipes)
            for fold in range(split.count)
        }

    def plan(self) -> list[str]:
        return list(self._units)

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        name, fold = self._units[unit]
        return self._folds.fit_and_score(self._recipes[name], fold, scratch)[1]

    def finish(self, parts: Iterable[pd.DataFrame]) -> dict[str, Any]:
        tables: dict[str, list[pd.DataFrame]] = {name: [] for name in self._recipes}
        for (name, _), part in zip(self._units.values(), parts, strict=True):
            tables[name].append(part)
        scores = {name: pd.concat(parts).sort_index() for name, parts in tables.items()}
        choices, tested_on = self._folds.choices, self._split.tested_on
        results = compare_choices(choices, self._dataset.people, scores, self._main, self._seed, tested_on)
        results = with_baseline(results, baseline_name(choices.ordered), tested_on)
        for name, recipe in self._recipes.items():
            results["policies"][name] |= describe_fits(name, recipe, tables[name])
        return {"folds": self._folds.count, **results}


# MERGED: Which policy `run` saves, once it has compared them.
# Not knn, which keeps people's rows, or position-by-size, which wins only where the log leaks.
BASELINES = ("uniform", "position", "most-frequent", "logit", "xgboost")
NAMING = ("policy", "model", "rollouts")  # settings by which a user asks for one policy


def select_policy(config: Config, choices: Mapping[str, Any]) -> tuple[Config, dict[str, str] | None]:
    """The settings to fit, and a record of the change if they name another policy than `config` does.

    The default policy gives way to the best baseline if it is clearly worse than any. A tie changes nothing.
    """
    policies, given = choices["policies"], config.given()
    rivals = [name for name in BASELINES if name in policies and name != config.policy]
    gaps = policies[config.policy]["minus"]
    if any(map(given.get, NAMING)) or all(standing(gaps[name]["log_loss"]) != "worse" for name in rivals):
        return config, None
    best = min(rivals, key=lambda name: policies[name]["log_loss"]["value"])
    shown = f"the baseline of {choices['baseline']} alone" if best == POSITION else best
    losses = [policies[name]["log_loss"]["value"] for name in (best, config.policy)]
    reason = (
        f"The model holds {shown} in place of {config.policy}, because it did better in testing: a log-loss "
        f"of {losses[0]:.3f} against {losses[1]:.3f}. To keep {config.policy}, run with "
        f"--policy {config.policy}."
    )
    # The rivals were compared with their defaults.
    update = {"policy": best} | ({"xgboost": TreeSettings()} if best == "xgboost" else {})
    return config.model_copy(update=update), {"policy": best, "in_place_of": config.policy, "reason": reason}
