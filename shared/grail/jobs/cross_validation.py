"""Policies cross-validated on the same folds. A unit is one policy on one fold."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.randomness import derive_seed
from grail.core.store import Store
from grail.evaluation.choices import compare_choices
from grail.evaluation.scoring import score
from grail.jobs.scenarios import training_environment
from grail.logs.dataset import Dataset
from grail.logs.splits import person_folds
from grail.training.recipes import Recipe, fit_policy


class CrossValidation:
    description = "Cross-validating policies"

    def __init__(
        self, dataset: Dataset, recipes: Mapping[str, Recipe], main: str, folds: int, seed: int
    ) -> None:
        self._dataset, self._recipes, self._main, self._seed = dataset, recipes, main, seed
        self._choices = dataset.choices()
        self._folds = folds
        self._fold = person_folds(dataset, folds, seed)[self._choices.states.person]
        if (people := len(set(self._choices.states.person))) < folds:
            raise InputError(f"Only {people} people have slates, too few for {folds} folds. Lower --folds.")
        self._units = {
            f"policy{index}-fold{fold}": (name, fold)
            for index, name in enumerate(recipes)
            for fold in range(folds)
        }

    def plan(self) -> list[str]:
        return list(self._units)

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        name, fold = self._units[unit]
        inside, seed, began = self._fold == fold, derive_seed(self._seed, "fold", fold), time.monotonic()
        recipe, training = self._recipes[name], self._choices[~inside]
        environment = training_environment(
            recipe, self._dataset.subset(np.unique(training.states.person)), seed
        )
        fitted = fit_policy(recipe, training, seed, scratch, environment)
        part = score(fitted.policy, self._choices[inside], seed).set_axis(inside.nonzero()[0])
        seconds = time.monotonic() - began
        part.attrs = {"training": fitted.training, "warnings": fitted.warnings, "seconds": seconds}
        return part

    def finish(self, parts: Iterable[pd.DataFrame]) -> dict[str, Any]:
        tables: dict[str, list[pd.DataFrame]] = {name: [] for name in self._recipes}
        for (name, _), part in zip(self._units.values(), parts, strict=True):
            tables[name].append(part)
        scores = {name: pd.concat(parts).sort_index() for name, parts in tables.items()}
        results = compare_choices(self._choices, self._dataset.people, scores, self._main, self._seed)
        for name, recipe in self._recipes.items():
            fits = [part.attrs for part in tables[name]]
            results["policies"][name] |= {
                "policy": recipe.policy,
                "backbone": recipe.model,
                "training": [fit["training"] for fit in fits if fit["training"]],
                "warnings": [
                    f"Fold {n}: {text}" for n, fit in enumerate(fits, 1) for text in fit["warnings"]
                ],
                "seconds": sum(fit["seconds"] for fit in fits),
            }
        return {"folds": self._folds, **results}
