"""Policies cross-validated on the same folds. A unit is one policy on one fold."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.protocols import StoredPolicy
from grail.core.randomness import derive_seed
from grail.core.store import Store
from grail.evaluation.choices import compare_choices
from grail.evaluation.measures import score
from grail.evaluation.verdict import POSITION, baseline_name, standing, with_baseline
from grail.jobs.config import Config
from grail.jobs.scenarios import training_environment
from grail.lm.settings import Budget
from grail.logs.dataset import Dataset
from grail.logs.splits import DEFAULT_FOLDS, UNTESTED, ByPeople, ByTime, Moment, Split
from grail.policies.notes import note_warnings, notes_of, pooled
from grail.policies.settings import TreeSettings
from grail.training.fitting import fit_policy
from grail.training.recipes import Recipe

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
