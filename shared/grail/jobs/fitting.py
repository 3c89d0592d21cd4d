"""The work of `run` and `train`: cross-validating every stage that a log supports, and fitting a model."""

import logging
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from grail.causal.effects import arm_effects
from grail.causal.trial import supports_effects
from grail.core.errors import InputError
from grail.core.install import has_pytorch
from grail.core.metrics import items_turn_over, log_losses, predict
from grail.core.privacy import TrainingPeople
from grail.core.protocols import Environment, StoredPolicy
from grail.core.records import Choices
from grail.core.store import Store
from grail.evaluation.choices import ChoiceScores, Fits, compare_choices, score
from grail.evaluation.cross_validation import CrossValidator, Fold
from grail.evaluation.measures import Bootstrap, Estimate
from grail.evaluation.outcomes import cross_validate_outcomes, split_obstacle
from grail.evaluation.recall import cross_validate_retrieval, recall_obstacle
from grail.evaluation.verdict import POSITION, baseline_name, renamed, standing
from grail.jobs import job, model
from grail.jobs.answers import RespondentFolds, held_out_summary
from grail.jobs.config import Config
from grail.jobs.explaining import explanation_for_run
from grail.jobs.respondents import RespondentRecipe, check_can_be_saved, save_respondent
from grail.jobs.scenarios import training_environment
from grail.lm.settings import Budget
from grail.logs.audit import AuditRecord
from grail.logs.dataset import Dataset
from grail.logs.running_counts import CountLedger
from grail.logs.splits import UNTESTED, ByTime, Split, SplitRecord, last_time
from grail.outcomes.fitting import fit_predictor, supports_outcomes
from grail.policies.auto import AutoPolicy
from grail.policies.notes import note_warnings, notes_of, pooled
from grail.policies.registry import Fitted, save_policy
from grail.policies.text_trees import TreeSettings
from grail.report.page import versions
from grail.report.results import DataRecord, Header, ScoresRecord
from grail.retrieval.fitting import fit_retriever, supports_retrieval
from grail.simulation.scenario import Scenario
from grail.training.recipes import Recipe, fit_policy, refit

if TYPE_CHECKING:
    from grail.training.pipeline import OpenTransport

# `run` may save these. knn keeps people's rows, and position-by-size wins only where the log leaks.
BASELINES = ("uniform", "position", "most-frequent", "logit", "xgboost")
NAMING = ("policy", "model", "rollouts")  # settings by which a user asks for one policy
KEEPS_ROWS = (
    "The {part} is {name}, which keeps {rows}. People could be recognised from this model's folder, so "
    "protect it as you would the log."
)

log = logging.getLogger(__name__)


class RunRecord(ScoresRecord, total=False):
    model: model.Manifest


def run_stages(
    dataset: Dataset,
    config: Config,
    split: Split | None,
    audit: AuditRecord,
    seed: int,
    out: Store,
    work: Store,
) -> RunRecord:
    """Scores each stage on held-out folds, and then fits a model to everyone, into `out`.

    `split` is that of the log, and is None for answers alone.
    """
    stages, respondent, held_out = supported_stages(dataset), RespondentRecipe.chosen(config, dataset), None
    folds = None
    if "respondent" in stages and respondent and dataset.answers:
        baselines = [
            RespondentRecipe.of(name, config.respondents.get(name)) for name in ("shares", *config.baselines)
        ]
        recipes = {respondent.name: respondent} | {
            one.name: one for one in baselines if one.name != respondent.name
        }
        count = config.given().get("folds")
        folds = RespondentFolds(dataset.answers, recipes, config.hold_out, count, config.scored_people, seed)
    described = split.describe(dataset) if split else folds and folds.split
    assert described
    results: RunRecord = {**result_header("run", dataset, audit, described, seed), "config": config.given()}
    saved, kept, minus_position = (
        _score_log(dataset, config, split, results, work) if split else (config, None, None)
    )
    if folds and respondent:
        results["answers"] = answers = folds.score(work / "answers", draw=True)
        if not respondent.can_be_saved:
            answers["notes"].append(
                f"The model holds auto, and not {respondent.name}, as a model holds no code."
            )
            respondent = RespondentRecipe.of("auto", config.respondents.get("auto"))
        if answers["main"] == respondent.name:
            held_out = held_out_summary(answers)
    results["model"] = fit_model(
        dataset,
        saved,
        seed,
        audit,
        out,
        work,
        minus_position,
        kept=kept,
        respondent=respondent,
        held_out=held_out,
        forward=isinstance(split, ByTime),
    )
    if "policy" in stages and (explanation := explanation_for_run(out, dataset, seed)):
        results["explanation"] = explanation
    return results


def _score_log(
    dataset: Dataset, config: Config, split: Split, results: RunRecord, work: Store
) -> tuple[Config, dict[str, str] | None, Estimate | None]:
    """Adds the log's sections to `results`. Gives the settings to save, why they changed, and their lead."""
    stages, seed = supported_stages(dataset), results["seed"]
    obstacles = {
        "retriever": recall_obstacle(dataset, split) if "retriever" in stages else None,
        "predictor": split_obstacle(dataset, split) if "predictor" in stages else None,
    }
    tested = [stage for stage in stages if not obstacles.get(stage)]
    results["split"]["description"] += "".join(f" {text}" for text in obstacles.values() if text)
    saved, kept, minus_position = config, None, None
    if "policy" in tested:
        results["choices"] = choices = _cross_validate_policies(
            dataset, config, split, results, work / "folds"
        )
        saved, kept = select_policy(config, choices)
        choices["verdict"]["reasons"] += [kept["reason"]] if kept else []
        minus_position = choices["policies"][saved.policy]["minus"].get(POSITION, {}).get("log_loss")
    if "retriever" in tested:
        results["retrieval"] = cross_validate_retrieval(dataset, config.retrieval, split, seed)
    if "predictor" in tested:
        results["outcomes"] = cross_validate_outcomes(dataset, config.predictor, split, seed)
    if supports_effects(dataset):
        results["effects"] = arm_effects(dataset, seed=seed)
    return saved, kept, minus_position


def _cross_validate_policies(
    dataset: Dataset, config: Config, split: Split, header: Header, work: Store
) -> ChoiceScores:
    folds, recipes, seed = PolicyFolds(dataset, split), config.recipes(), header["seed"]
    log.info(
        "Comparing %s in a split by %s", ", ".join(renamed(recipes, folds.baseline)), header["split"]["by"]
    )
    if not has_pytorch():
        log.info("The neural networks are left out, since the small install has no PyTorch.")
    validator = CrossValidator(folds.of_slate, seed, "Cross-validating policies")
    for index, (name, recipe) in enumerate(recipes.items()):
        validator.add(name, partial(folds.score, recipe), f"policy{index}{recipe.own_revision()}")
    parts = job.run_job(validator, work)
    scores = {name: pd.concat(own).sort_index() for name, own in parts.items()}
    fits = {name: describe_fits(name, recipes[name], own) for name, own in parts.items()}
    return compare_choices(
        folds.choices,
        dataset.people,
        scores,
        config.policy,
        seed,
        split.tested_on,
        folds.baseline,
        fits,
        split.count,
    )


class PolicyFolds:
    """Fits and scores policies on a log's folds. `choices` holds the slates that some fold tests."""

    def __init__(self, dataset: Dataset, split: Split, *, reorder: bool = True) -> None:
        self._dataset, self._split, self._reorder = dataset, split, reorder
        folds = split.of_actions(dataset)[dataset.scored]
        self.choices, self.of_slate = dataset.choices()[folds != UNTESTED], folds[folds != UNTESTED]
        self._fits: list[tuple[int, Recipe, Fitted]] = []  # by fold, of the families that a pool takes
        self.baseline = baseline_name(self.choices.ordered)
        if (people := len(set(self.choices.states.person))) < split.count:
            raise InputError(
                f"Only {people} people have slates, too few for {split.count} folds. Lower --folds."
            )

    def score(self, recipe: Recipe, fold: Fold) -> pd.DataFrame:
        return self.fit_and_score(recipe, fold)[1]

    def fit_and_score(
        self, recipe: Recipe, fold: Fold, budget: Budget | None = None
    ) -> tuple[StoredPolicy, pd.DataFrame]:
        known = self._split.training(self._dataset, fold.number)
        training = replace(known.choices(), can_decline=self.choices.can_decline)
        environment = training_environment(recipe, known.subset(np.unique(training.states.person)), fold.seed)
        forward = isinstance(self._split, ByTime)
        done = {
            other.policy: fit
            for number, other, fit in self._fits
            if number == fold.number and recipe.fits_alike(other)
        }
        fitted = fit_policy(
            recipe,
            training,
            fold.seed,
            fold.scratch,
            environment,
            budget,
            forward=forward,
            done=done,
            errors=False,
        )
        if recipe.family.pooled and not recipe.model:
            self._fits.append((fold.number, recipe, fitted))
        part = score(fitted.policy, self.choices[fold.rows], fold.seed, reorder=self._reorder)
        place = f"Fold {fold.number + 1}: " if self._split.count > 1 else ""
        part.attrs = {
            "training": fitted.training,
            "warnings": [place + text for text in fitted.warnings],
            "notes": notes_of(fitted.policy, self.choices if fold.number == 0 else None),
        }
        return fitted.policy, part


def describe_fits(name: str, recipe: Recipe, parts: Sequence[pd.DataFrame]) -> Fits:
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


def select_policy(config: Config, choices: ChoiceScores) -> tuple[Config, dict[str, str] | None]:
    """The settings to fit, and a record of the change if they name another policy than `config` does.

    The default policy gives way to the best baseline if it is clearly worse than any. A tie changes nothing.
    """
    if config.own is not None:
        return _in_place_of_own(config, choices)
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


def _in_place_of_own(config: Config, choices: ChoiceScores) -> tuple[Config, dict[str, str]]:
    """A user's own object cannot be saved, so the best of GRAIL's policies is, as it was compared."""
    rivals = {
        name: one
        for name, one in config.recipes().items()
        if name in (*BASELINES, "auto") or one.trains_network
    }
    best = min(rivals, key=lambda name: choices["policies"][name]["log_loss"]["value"])
    stages = {name: value for name, value in config.given().items() if name not in Recipe.model_fields}
    reason = (
        f"The model holds {best}, the best of GRAIL's own policies here, and not {config.policy}: a model "
        "folder never holds code. Whatever is predicted or simulated from it comes from that policy."
    )
    saved = Config.parse(stages | rivals[best].identity(), best)
    return saved, {"policy": best, "in_place_of": config.policy, "reason": reason}


def supported_stages(dataset: Dataset) -> list[str]:
    supported = {
        "policy": len(dataset.scored) > 0,
        "retriever": supports_retrieval(dataset),
        "predictor": supports_outcomes(dataset),
        "respondent": dataset.answers is not None and len(dataset.answers.known) > 0,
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
    audit: AuditRecord,
    out: Store,
    work: Store,
    minus_position: Estimate | None = None,
    *,
    scenario: Scenario | None = None,
    open_transport: "OpenTransport | None" = None,
    kept: dict[str, str] | None = None,
    respondent: RespondentRecipe | None = None,
    held_out: model.HeldOut | None = None,
    forward: bool = False,
) -> model.Manifest:
    """Fits every supported stage into the folder `out`. Training resumes from a checkpoint in `work`.

    `minus_position` is the policy's cross-validated lead. Without it, the people left out of refits give one.
    `scenario` is the one that `config.rollouts` names, if that has been read already.
    `kept` says why `config` names another policy than the default.
    `respondent` takes the place of the one in `config`, and `held_out` is how it scored.
    With `forward`, and wherever items are short-lived, a pool is weighted on the latest slates.
    """
    if respondent := respondent or RespondentRecipe.chosen(config, dataset):
        check_can_be_saved(respondent)
    stages, draft = supported_stages(dataset), work / f"draft-{uuid.uuid4().hex}"
    people = TrainingPeople.of(dataset.person_ids, dataset.fingerprint)  # first, as a bad key is refused
    manifest: model.Manifest = {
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
        forward = forward or items_turn_over(choices)
        fitted = fit_policy(
            config,
            choices,
            seed,
            work / "policy",
            environment,
            open_transport=open_transport,
            forward=forward,
        )
        manifest = {**manifest, **_complete(fitted, choices, environment, config, refits, seed, draft)}
        manifest["refits"] = refits
        manifest["minus_position"] = minus_position or manifest["minus_position"]
        manifest["kept"] = kept
        if rows := config.family.personal_data:
            manifest["personal_data"].append(KEEPS_ROWS.format(part="policy", name=config.policy, rows=rows))
        if dataset.tables.has_running_counts:
            CountLedger.of(dataset).save(draft / model.COUNTS)
    if "retriever" in stages:
        log.info("Fitting the retriever")
        fit_retriever(dataset, config.retrieval, seed).save(draft / "retriever")
    if "predictor" in stages:
        log.info("Fitting the outcome predictor")
        predictor = fit_predictor(dataset, config.predictor, seed)
        predictor.save(draft / "predictor")
        if predictor.manifest.model == "knn":
            rows = "a row of each person's attributes, exposure and outcome"
            manifest["personal_data"].append(KEEPS_ROWS.format(part="outcome model", name="knn", rows=rows))
    if "respondent" in stages and respondent and dataset.answers:
        manifest["respondent"] = save_respondent(
            dataset.answers, respondent, seed, draft, work / "respondent", held_out
        )
    people.save(draft)
    model.save_seen(dataset, draft)
    draft.write_json(model.MANIFEST, manifest)
    out.take(draft, model.MANIFEST, stale=model.PARTS)
    for notice in manifest["personal_data"]:
        log.warning("Warning: %s", notice)
    return manifest


def describe(dataset: Dataset) -> DataRecord:
    return {
        "name": dataset.name,
        "synthetic": dataset.description.synthetic,
        "fingerprint": dataset.fingerprint,
    }


def result_header(
    command: str, dataset: Dataset, audit: AuditRecord, split: SplitRecord, seed: int
) -> Header:
    about = describe(dataset)
    return Header(command=command, data=about, audit=audit, split=split, seed=seed, versions=versions())


def _complete(
    fitted: Fitted,
    choices: Choices,
    environment: Environment | None,
    config: Config,
    refits: int,
    seed: int,
    draft: Store,
) -> model.PolicyEntries:
    """Saves the policy with its discriminator, and fits the baselines and refits that go with it."""
    for warning in fitted.warnings:
        log.warning("Warning: %s", warning)
    save_policy(fitted.policy, draft / "policy")
    if fitted.discriminator:
        from grail.discriminator.storage import save_discriminator  # imports PyTorch

        save_discriminator(fitted.discriminator, draft / "discriminator")
    members = fitted.policy.members if isinstance(fitted.policy, AutoPolicy) else {}
    for name in model.BASELINES:
        baseline = Recipe.parse({"policy": name, "embedding_model": config.embedding_model}, name)
        save_policy(members.get(name) or fit_policy(baseline, choices).policy, draft / f"baselines/{name}")
    people, gaps = [], []
    refitted = refit(config, fitted, choices, refits, seed, environment)
    for index, (policy, inside, outside) in enumerate(refitted):
        save_policy(policy, draft / f"refits/{index}")
        if len(outside):
            simplest = fit_policy(Recipe(policy="position"), inside).policy
            ours, position = predict(policy, outside), predict(simplest, outside)
            people.append(outside.states.person)
            gaps.append(log_losses(ours, outside.chosen) - log_losses(position, outside.chosen))
    minus_position = Bootstrap(np.concatenate(people), seed).mean(np.concatenate(gaps)) if people else None
    return {
        "policy": config.policy,
        "backbone": config.model,
        "can_decline": choices.can_decline,
        "has_positions": choices.ordered,
        "training": fitted.training,
        "weighting": notes_of(fitted.policy).get("weighting"),
        "warnings": fitted.warnings,
        "minus_position": minus_position,
    }
