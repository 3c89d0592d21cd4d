"""Policies on the same folds, for choices and for opinion change. A unit is one policy on one fold."""

import hashlib
import json
import logging
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.randomness import derive_seed, id_keys, uniform
from grail.core.store import Store
from grail.evaluation.choices import leaderboards
from grail.evaluation.measures import probabilities_of
from grail.evaluation.outcomes import ANSWERERS, NO_CHANGE, Directions, direction_obstacle
from grail.evaluation.verdict import baseline_name
from grail.jobs.fitting import Folds, describe_fits
from grail.lm.settings import SERVERS, Budget
from grail.logs.dataset import Dataset
from grail.logs.splits import UNTESTED, Split
from grail.policies import silicon
from grail.policies.notes import notes_of
from grail.training.recipes import POLICIES, PROMPTED, Recipe

# MERGED: Which policies a comparison runs, from what the user typed.
Policies = str | Sequence[str] | Mapping[str, Mapping[str, Any]]
ALWAYS = ("uniform", "most-frequent", "position", "position-by-size")


def parse_policies(policies: Policies, model: str | None) -> dict[str, Recipe]:
    """Each is `P`, `P:MODEL`, a file of settings or `all`. A mapping gives names their settings."""
    if isinstance(policies, Mapping):
        given = [(name, dict(values), "") for name, values in policies.items()]
    else:
        typed = [policies] if isinstance(policies, str) else policies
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


SPENT = "spent.json"

log = logging.getLogger(__name__)


class Comparison:
    description = "Comparing policies"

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
        self._folds = Folds(dataset, split, seed, reorder=False)
        self._choices, self._person_fold = self._folds.choices, split.of_people(dataset)
        self._asked = {name: self._subsample(name, subsamples.get(name)) for name in [*recipes, *subsamples]}
        self._obstacle = direction_obstacle(dataset, split)
        self._directions = None if self._obstacle else Directions.of(split.placed(dataset), same_within)
        if self._directions and any(recipe.model for recipe in recipes.values()):
            self._obstacle = silicon.scale_obstacle(dataset.tables.scale)
        # An id follows from the policy's own settings, so a repeated command may add or drop others.
        ids = {
            name: _digest(name, _identity(recipe), revisions[name], subsamples.get(name))
            for name, recipe in recipes.items()
        }
        self._units = {
            f"{ids[name]}-fold{fold}": (name, fold)
            for name in recipes
            for fold in np.unique(
                self._folds.of_slate[self._asked[name][self._choices.states.person]]
            ).tolist()
        }
        self._opinion_units = {
            f"opinion-{_digest(name)}-fold{fold}": (name, fold)
            for name in (ANSWERERS if self._directions else ())
            for fold in np.setdiff1d(self._opinion_fold, UNTESTED).tolist()
        }

    def plan(self) -> list[str]:
        return [*self._opinion_units, *self._units]

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        if unit in self._units:
            return self._run_policy(*self._units[unit], scratch)
        assert self._directions
        name, fold = self._opinion_units[unit]
        held, began = self._opinion_fold == fold, time.monotonic()
        chances = self._directions.answer(name, held, derive_seed(self._seed, "fold", fold))
        part = pd.DataFrame(chances, held.nonzero()[0]).add_prefix("p")
        part.attrs = {"seconds": time.monotonic() - began}
        return part

    def finish(self, parts: Iterable[pd.DataFrame]) -> dict[str, Any]:
        done = dict(zip(self.plan(), parts, strict=True))
        fits = {name: [done[u] for u, (n, _) in self._units.items() if n == name] for name in self._recipes}
        rows, people = range(len(self._choices)), self._dataset.people
        chances = {name: probabilities_of(pd.concat(own).reindex(rows)) for name, own in fits.items()}
        return {
            "folds": self._folds.count,
            "baseline": baseline_name(self._choices.ordered),
            "policies": {name: self._described(name, own) for name, own in fits.items()},
            "choices": leaderboards(self._choices, chances, people, self._seed),
            "opinions": self._opinions(done, fits),
            "opinion_obstacle": self._obstacle,
        }

    @property
    def _opinion_fold(self) -> np.ndarray:
        assert self._directions
        return self._person_fold[self._directions.dataset.members]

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

    def _run_policy(self, name: str, fold: int, scratch: Store) -> pd.DataFrame:
        """An attempt that was cut short has been paid for too."""
        earlier = scratch.read_json(SPENT) if scratch.exists(SPENT) else 0.0
        before = self._budget.spent
        try:
            part = self._answer(name, fold, scratch)
        finally:
            if cost := earlier + self._budget.spent - before:
                scratch.write_json(SPENT, cost)
        part.attrs["cost"] = cost
        return part

    def _answer(self, name: str, fold: int, scratch: Store) -> pd.DataFrame:
        recipe, asked = self._recipes[name], self._asked[name]
        if recipe.model:
            log.info("%s: fold %d of %d", name, fold + 1, self._folds.count)
        slates = asked[self._choices.states.person]
        policy, part = self._folds.fit_and_score(recipe, fold, scratch, slates, self._budget)
        if recipe.model and self._directions and not self._obstacle:
            states, began = self._directions.choices.states, time.monotonic()
            states = states if self._choices.ordered else states.without_positions()
            rows = np.flatnonzero((self._opinion_fold == fold) & asked[states.person])
            chances = silicon.directions(policy, states[rows])
            part.attrs |= {
                "opinion_rows": rows.tolist(),
                "opinions": chances.tolist(),
                "notes": notes_of(policy) | {"traces": part.attrs["notes"]["traces"]},
            }
            part.attrs["seconds"] += time.monotonic() - began
        return part

    def _described(self, name: str, parts: list[pd.DataFrame]) -> dict[str, Any]:
        recipe, person = self._recipes[name], self._choices.states.person
        billed = recipe.policy == "silicon" and recipe.model_settings().backend in SERVERS
        unknown = billed and recipe.model_settings().cost(0, 0) is None
        return describe_fits(name, recipe, parts) | {
            "settings": recipe.model_dump(mode="json", exclude_unset=True),
            "people": len(set(person[self._asked[name][person]])),
            "cost": None if unknown else sum(part.attrs["cost"] for part in parts),
        }

    def _opinions(
        self, done: Mapping[str, pd.DataFrame], fits: Mapping[str, list[pd.DataFrame]]
    ) -> dict[str, Any] | None:
        if not self._directions:
            return None
        choices = self._directions.choices
        chances = {name: np.full(choices.allowed.shape, np.nan) for name in [*ANSWERERS, *fits]}
        answers = [(name, done[unit].index, done[unit]) for unit, (name, _) in self._opinion_units.items()]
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
            "same_within": self._directions.thresholds[0],
            "shares": choices.one_hot.mean(axis=0)[:-1].tolist(),
            "tables": leaderboards(choices, chances, self._dataset.people, self._seed, certain=[NO_CHANGE]),
        }


def _identity(recipe: Recipe) -> Any:
    """A model's file of settings counts by what it says."""
    given = recipe.model_dump(mode="json", exclude_unset=True)
    return given | ({"model": recipe.model_settings().identity} if recipe.policy == "silicon" else {})


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]
