"""Policies cross-validated on the same folds. A unit is one policy on one fold."""

import time
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from grail.action.notes import note_warnings, notes_of, pooled
from grail.core.errors import InputError
from grail.core.protocols import StoredPolicy
from grail.core.randomness import derive_seed
from grail.core.store import Store
from grail.evaluation.choices import compare_choices
from grail.evaluation.scoring import score
from grail.jobs.scenarios import training_environment
from grail.lm.spending import Budget
from grail.logs.dataset import Dataset
from grail.logs.splits import person_folds
from grail.training.recipes import Recipe, fit_policy


class Folds:
    def __init__(self, dataset: Dataset, count: int, seed: int, *, reorder: bool = True) -> None:
        self._dataset, self.count, self._seed, self._reorder = dataset, count, seed, reorder
        self.choices = dataset.choices()
        self.of_person = person_folds(dataset, count, seed)
        self.of_slate = self.of_person[self.choices.states.person]
        if (people := len(set(self.choices.states.person))) < count:
            raise InputError(f"Only {people} people have slates, too few for {count} folds. Lower --folds.")

    def fit_and_score(
        self,
        recipe: Recipe,
        fold: int,
        scratch: Store,
        asked: np.ndarray | bool = True,
        budget: Budget | None = None,
    ) -> tuple[StoredPolicy, pd.DataFrame]:
        """Fits to the other folds, and scores those of this fold's slates that are in the mask `asked`."""
        inside, seed, began = self.of_slate == fold, derive_seed(self._seed, "fold", fold), time.monotonic()
        training, rows = self.choices[~inside], np.flatnonzero(inside & asked)
        environment = training_environment(
            recipe, self._dataset.subset(np.unique(training.states.person)), seed
        )
        fitted = fit_policy(recipe, training, seed, scratch, environment, budget)
        part = score(fitted.policy, self.choices[rows], seed, reorder=self._reorder).set_axis(rows)
        part.attrs = {
            "training": fitted.training,
            "warnings": [f"Fold {fold + 1}: {text}" for text in fitted.warnings],
            "notes": notes_of(fitted.policy),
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
        self, dataset: Dataset, recipes: Mapping[str, Recipe], main: str, folds: int, seed: int
    ) -> None:
        self._dataset, self._recipes, self._main, self._seed = dataset, recipes, main, seed
        self._folds = Folds(dataset, folds, seed)
        self._units = {
            f"policy{index}-fold{fold}": (name, fold)
            for index, name in enumerate(recipes)
            for fold in range(folds)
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
        results = compare_choices(self._folds.choices, self._dataset.people, scores, self._main, self._seed)
        for name, recipe in self._recipes.items():
            results["policies"][name] |= describe_fits(name, recipe, tables[name])
        return {"folds": self._folds.count, **results}
