"""The work of `compare`: any policies on the same folds, for choices and for opinion change."""

import hashlib
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.protocols import Policy
from grail.core.randomness import id_keys, uniform
from grail.core.store import Store
from grail.evaluation.choices import Fits, leaderboards, probabilities_of
from grail.evaluation.cross_validation import CrossValidator, Fold
from grail.evaluation.outcomes import DIRECTION_METHODS, NO_CHANGE, Directions, direction_obstacle
from grail.evaluation.verdict import renamed
from grail.jobs import job
from grail.jobs.fitting import PolicyFolds, describe_fits
from grail.lm.settings import SERVERS, Budget
from grail.logs.dataset import Dataset
from grail.logs.splits import UNTESTED, Split
from grail.policies import silicon
from grail.policies.notes import notes_of
from grail.policies.registry import POLICIES
from grail.report.results import ComparisonRecord, Header, OpinionScores
from grail.training.recipes import PROMPTED, Recipe

Policies = str | Policy | Sequence[str | Policy] | Mapping[str, Mapping[str, Any] | Policy]
ALWAYS = ("uniform", "most-frequent", "position", "position-by-size")
SPENT = "spent.json"

log = logging.getLogger(__name__)


def parse_policies(policies: Policies, model: str | None) -> dict[str, Recipe]:
    """Recipes by name, from `P`, `P:MODEL`, files of settings, `all` or objects, or from a mapping."""
    if isinstance(policies, Mapping):
        given = [(name, dict(values), "") for name, values in policies.items() if isinstance(values, Mapping)]
        objects = [
            Recipe().with_own(one, name) for name, one in policies.items() if not isinstance(one, Mapping)
        ]
    else:
        listed = (
            [policies] if isinstance(policies, str) or not isinstance(policies, Iterable) else list(policies)
        )
        objects = [Recipe().with_own(one) for one in listed if not isinstance(one, str)]
        typed = [one for one in listed if isinstance(one, str)]
        expanded = [name for one in typed for name in (POLICIES if one == "all" else [one])]
        given = [_read(one) for one in dict.fromkeys(expanded)]
    recipes = {name: Recipe.parse({"policy": name}, name) for name in ALWAYS}
    takers = [values for _, values, own in given if values.get("policy") in PROMPTED and not own]
    if model and not takers:
        raise InputError(
            "--model serves silicon and reasoning, and neither takes it here. To put another policy on a "
            f"language model, write --policy grail:{model}"
        )
    for values in takers if model else ():
        values["model"] = model
    for name, values, own in given:
        recipe = Recipe.parse(values | ({"model": own} if own else {}), name)
        if recipes.setdefault(name, recipe) != recipe:
            raise InputError(f"Two policies would be called '{name}'. Give one in a file with another name.")
    for recipe in objects:
        if recipes.setdefault(recipe.policy, recipe) is not recipe:
            raise InputError(f"Two policies would be called '{recipe.policy}'. Name them in a dictionary.")
    return recipes


def _read(typed: str) -> tuple[str, dict[str, Any], str]:
    """A name, settings, and the model after the colon."""
    head, _, model = typed.partition(":")
    suffix = f":{Path(model).name.removesuffix('.toml')}" if model else ""
    if head.lower().endswith(".toml"):
        return Path(head).stem + suffix, Recipe.read_layer(head), model
    if head not in POLICIES:
        raise InputError(f"'{head}' is not a policy. Use {', '.join(POLICIES)}, all, or a TOML file.")
    return head + suffix, {"policy": head}, model


class Comparison:
    """Policies on the same folds. A language model is also asked which way each person's opinion moved."""

    def __init__(
        self,
        dataset: Dataset,
        recipes: Mapping[str, Recipe],
        subsamples: Mapping[str, int],
        split: Split,
        seed: int,
        same_within: float | None,
        budget: Budget,
        revisions: Mapping[str, Any],
    ) -> None:
        self._dataset, self._recipes, self._seed, self._budget = dataset, recipes, seed, budget
        self._split, self._folds = split, PolicyFolds(dataset, split, reorder=False)
        self._choices, self._person_fold = self._folds.choices, split.of_people(dataset)
        self._asked = {name: self._subsample(name, subsamples.get(name)) for name in [*recipes, *subsamples]}
        self._obstacle = direction_obstacle(dataset, split)
        self._directions = None if self._obstacle else Directions.of(split.placed(dataset), same_within)
        self._opinion_fold = self._person_fold[self._directions.dataset.members if self._directions else []]
        if self._directions and any(recipe.model for recipe in recipes.values()):
            self._obstacle = silicon.scale_obstacle(dataset.tables.scale)
        self._validator = CrossValidator(self._folds.of_slate, seed, "Comparing policies")
        for name, recipe in recipes.items():
            # A key follows from the policy's own settings, so a repeated command may add or drop others.
            key = (
                _digest(name, _identity(recipe), revisions[name], subsamples.get(name))
                + recipe.own_revision()
            )
            slates = self._asked[name][self._choices.states.person]
            self._validator.add(name, partial(self._run_policy, name), key, slates)

    def run(self, header: Header, work: Store) -> ComparisonRecord:
        names = ", ".join(renamed(self._recipes, self._folds.baseline))
        log.info("Comparing %s in a split by %s", names, header["split"]["by"])
        parts, rows = job.run_job(self._validator, work), range(len(self._choices))
        chances = {name: probabilities_of(pd.concat(own).reindex(rows)) for name, own in parts.items()}
        return {
            **header,
            "folds": self._split.count,
            "baseline": self._folds.baseline,
            "policies": {name: self._described(name, own) for name, own in parts.items()},
            "choices": leaderboards(self._choices, chances, self._dataset.people, self._seed),
            "opinions": self._opinions(self._directions, parts, work) if self._directions else None,
            "opinion_obstacle": self._obstacle,
        }

    def _subsample(self, name: str, count: int | None) -> np.ndarray:
        """Which rows of `people` a policy answers for. A smaller subsample lies within a larger."""
        people = np.unique(self._choices.states.person)
        if count is None:
            return np.ones(len(self._person_fold), dtype=bool)
        if name not in self._recipes or name in ALWAYS:
            others = [one for one in self._recipes if one not in ALWAYS] or ["none"]
            raise InputError(f"--subsample cannot name '{name}'. It can name: {', '.join(others)}.")
        if not 2 <= count <= len(people):
            raise InputError(f"A subsample takes 2 to {len(people):,} people here, and was given {count:,}.")
        draws = pd.Series(uniform(self._seed, "subsample", id_keys(self._dataset.people.index[people])))
        turn = draws.groupby(self._person_fold[people]).rank()  # deals evenly from the folds
        return np.isin(np.arange(len(self._person_fold)), people[np.argsort(turn + draws)[:count]])

    def _run_policy(self, name: str, fold: Fold) -> pd.DataFrame:
        """One policy's scores on a fold, with their cost. That includes any attempt that was cut short."""
        assert fold.scratch
        earlier = fold.scratch.read_json(SPENT) if fold.scratch.exists(SPENT) else 0.0
        before = self._budget.spent
        try:
            part = self._answer(name, fold)
        finally:
            if cost := earlier + self._budget.spent - before:
                fold.scratch.write_json(SPENT, cost)
        part.attrs["cost"] = cost
        return part

    def _answer(self, name: str, fold: Fold) -> pd.DataFrame:
        recipe, asked = self._recipes[name], self._asked[name]
        if recipe.model:
            log.info("%s: fold %d of %d", name, fold.number + 1, self._split.count)
        policy, part = self._folds.fit_and_score(recipe, fold, self._budget)
        if recipe.model and self._directions and not self._obstacle:
            states = self._directions.choices.states
            states = states if self._choices.ordered else states.without_positions()
            rows = np.flatnonzero((self._opinion_fold == fold.number) & asked[states.person])
            chances = silicon.directions(policy, states[rows])
            part.attrs |= {
                "opinion_rows": rows.tolist(),
                "opinions": chances.tolist(),
                "notes": notes_of(policy) | {"traces": part.attrs["notes"]["traces"]},
            }
        return part

    def _described(self, name: str, parts: list[pd.DataFrame]) -> Fits:
        recipe, person = self._recipes[name], self._choices.states.person
        billed = recipe.policy == "silicon" and recipe.model_settings().backend in SERVERS
        unknown = billed and recipe.model_settings().cost(0, 0) is None
        return describe_fits(name, recipe, parts) | {
            "settings": recipe.model_dump(mode="json", exclude_unset=True),
            "people": len(set(person[self._asked[name][person]])),
            "cost": None if unknown else sum(part.attrs["cost"] for part in parts),
        }

    def _opinions(
        self, directions: Directions, fits: Mapping[str, list[pd.DataFrame]], work: Store
    ) -> OpinionScores:
        validator = CrossValidator(self._opinion_fold, self._seed, "Comparing predictors of opinion")
        for name in DIRECTION_METHODS:
            validator.add(name, partial(directions.predict, name), f"opinion-{_digest(name)}")
        choices = directions.choices
        chances = {name: np.full(choices.allowed.shape, np.nan) for name in [*DIRECTION_METHODS, *fits]}
        answers = [
            (name, one.index, one) for name, own in job.run_job(validator, work).items() for one in own
        ]
        answers += [
            (name, part.attrs["opinion_rows"], part.attrs["opinions"])
            for name, parts in fits.items()
            for part in parts
            if part.attrs.get("opinions")
        ]
        for name, rows, values in answers:
            chances[name][rows] = np.pad(values, ((0, 0), (0, 1)))
        tested = self._opinion_fold != UNTESTED
        choices, chances = choices[tested], {name: values[tested] for name, values in chances.items()}
        return {
            "scale": self._dataset.tables.scale.model_dump(),
            "same_within": directions.thresholds[0],
            "shares": choices.one_hot.mean(axis=0)[:-1].tolist(),
            "tables": leaderboards(choices, chances, self._dataset.people, self._seed, certain=[NO_CHANGE]),
        }


def _identity(recipe: Recipe) -> Any:
    """What decides a policy's scores. A model's file of settings counts by its content."""
    given = recipe.model_dump(mode="json", exclude_unset=True)
    return given | ({"model": recipe.model_settings().identity} if recipe.policy == "silicon" else {})


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
