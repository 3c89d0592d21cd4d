"""Comparing scenarios, a batch of rollouts at a time."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from scipy.stats import entropy

from grail.core.records import ABSENT
from grail.evaluation.levels import MISSING, is_identifier, people_levels
from grail.evaluation.measures import Estimate
from grail.logs.dataset import Dataset
from grail.outcomes.predictor import OutcomeModel, sensitivity_bound
from grail.simulation.exposure import (
    Attribute,
    Measure,
    Name,
    Ratio,
    Support,
    item_attributes,
    measures,
    share,
)
from grail.simulation.recommender import Recommender
from grail.simulation.rollouts import Population, Rollouts


# MERGED: Ratios over any number of rollouts, in bounded memory, with intervals that allow for the fitted models.  # noqa: E501
class Tally:
    """For K measures in G groups. A measure is a ratio of sums, such as choices of one kind to all choices.

    Each rollout gives a part and a whole. A difference between scenarios gives two of each, and is the first
    ratio less the second. So a person who chooses nothing under one scenario still counts under the other.
    """

    def __init__(self) -> None:
        self._sums, self._products = np.zeros(()), np.zeros(())
        self._refitted: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(()))

    def add(self, values: np.ndarray, weights: np.ndarray, refitted: Mapping[str, np.ndarray]) -> None:
        """`values` is [2 or 4, K, B], and `weights` [B, G] is zero outside a group.

        For each model, `refitted` holds [refits, 2 or 4, K, b]: the first b rows again, on the same draws.
        """
        self._sums = self._sums + values @ weights
        squared = weights**2
        self._products = self._products + np.array(
            [[(one * two) @ squared for two in values] for one in values]
        )
        for model, again in refitted.items():
            rows = again.shape[-1]
            sums = np.concatenate([[values[..., :rows] @ weights[:rows]], again @ weights[:rows]])
            self._refitted[model] = self._refitted[model] + sums

    def estimate(self, group: int, measure: int) -> Estimate:
        """The variances of the draws and of each model's refits add up. `from_…` gives their roots."""
        sums, products = self._sums[:, measure, group], self._products[:, :, measure, group]
        wholes, signs = sums[1::2], np.array([1, -1])[: len(sums) // 2]
        if not wholes.all():
            return {"value": None, "low": None, "high": None}
        ratios = sums[::2] / wholes
        mean, freedom = ratios @ signs, np.min(wholes**2 / products.diagonal()[1::2]) - 1
        if freedom < 0.5:
            return {"value": float(mean), "low": None, "high": None}
        gradient = np.column_stack([signs / wholes, -signs * ratios / wholes]).ravel()  # the delta method
        parts: dict[str, tuple[float, float]] = {
            "draws": (max(gradient @ products @ gradient, 0) * (freedom + 1) / freedom, freedom)
        }
        for model, refitted in self._refitted.items():
            fits = refitted[:, :, measure, group]
            known = np.asarray(fits[:, 1::2].all(axis=1))
            if known[0] and known.sum() > 2:
                main, *refits = fits[known, ::2] / fits[known, 1::2] @ signs
                # About the main fit, and not their own mean: refits of another form lie to one side of it.
                parts[model] = np.mean((np.array(refits) - main) ** 2), len(refits)
        variances, freedoms = np.array(list(parts.values())).T
        margin = 0.0
        if variance := variances.sum():
            # Satterthwaite's approximation: a variance from a few refits is itself uncertain.
            margin = stdtrit(1 / np.sum((variances / variance) ** 2 / freedoms), 0.975) * np.sqrt(variance)
        sources = {f"from_{name}": float(np.sqrt(part[0])) for name, part in parts.items()}
        return {"value": float(mean), "low": float(mean - margin), "high": float(mean + margin), **sources}


Values = dict[Name, Ratio]


class ScenarioComparison:
    """Every scenario is compared with the first, on the same `people` and the same draws."""

    def __init__(
        self,
        dataset: Dataset,
        population: Population,
        people: int,
        recommenders: Sequence[Recommender],
        predictor: OutcomeModel | None,
    ) -> None:
        self._population, self._recommenders, self._predictor = population, recommenders, predictor
        acted_on = [name for recommender in recommenders for name in recommender.scenario.attributes]
        self.attributes = item_attributes(dataset.tables, acted_on)
        steered = [attribute for attribute in self.attributes if attribute.name in acted_on]
        self._support = Support(dataset, population, steered, predictor) if len(dataset.scored) else None
        traits = _moderators(predictor, acted_on) if predictor else []
        self._groupings = dict(
            _groupings(dataset, population, people, steered or self.attributes[:1], traits)
        )
        self._tallies: dict[tuple[int, str], Tally] = defaultdict(Tally)
        self._names: dict[tuple[int, str], list[Name]] = {}
        self._times_chosen = np.zeros((len(recommenders), len(dataset.tables.items)))
        self._designs = [np.zeros(())] * len(recommenders)
        self._total_weight = 0.0

    def add(self, rollouts: Sequence[Sequence[Rollouts]]) -> None:
        """By scenario, the policy's rollouts and then its refits'. These hold only the first of the rows."""
        person = rollouts[0][0].trajectories.start.person
        weights = self._population.weights[person, None]
        member = [
            level.codes[person, None] == np.arange(len(level.categories))
            for level in self._groupings.values()
        ]
        groups = np.hstack([weights, *(weights * marks for marks in member)])
        self._total_weight += weights.sum()
        for index, fits in enumerate(rollouts):
            main = fits[0].trajectories
            sessions, steps = zip(*(measures(fit, self.attributes) for fit in fits), strict=True)
            self._count((index, "sessions"), sessions, weights)
            self._count((index, "steps"), steps, weights)
            self._count((index, "support"), [dict(self._beyond(index, fits[0]))], weights)
            chosen = main.actions.item != ABSENT
            np.add.at(self._times_chosen[index], main.actions.item[chosen], (weights * chosen)[chosen])
            if not index:
                reference = sessions
            else:
                self._count((index, "differences"), sessions, weights, reference)
            if self._predictor:
                design = self._population.afterwards(self._predictor.design, main)
                self._designs[index] = self._designs[index] + weights[:, 0] @ design
                outcomes = [fit.outcome for fit in fits]
                self._count_outcomes((index, "outcome"), outcomes, groups)
                if index:
                    shifts = [
                        ours - theirs.outcome for ours, theirs in zip(outcomes, rollouts[0], strict=True)
                    ]
                    self._count_outcomes((index, "outcome difference"), shifts, groups)

    def results(self) -> dict[str, Any]:
        scenarios = [recommender.scenario for recommender in self._recommenders]
        return {
            "scenarios": [
                {"name": scenario.name, "settings": scenario.model_dump(mode="json"), **self._scenario(index)}
                for index, scenario in enumerate(scenarios)
            ],
            "differences": [
                {"scenario": scenario.name, "reference": scenarios[0].name, **self._difference(index)}
                for index, scenario in enumerate(scenarios)
                if index
            ],
            "expected_beyond_support": self._support.expected if self._support else None,
        }

    def _beyond(self, index: int, rollouts: Rollouts) -> Iterator[Measure]:
        free = self._recommenders[index].unanchored(rollouts.trajectories.items_before())
        yield ("session", "without_quota"), share(free, rollouts.trajectories.actions.taken)
        yield from self._support.measures(rollouts) if self._support else ()

    def _count(
        self, key: tuple[int, str], fits: Sequence[Values], weights: np.ndarray, less: Sequence[Values] = ()
    ) -> None:
        self._names[key] = list(fits[0])
        if not fits[0]:  # items with no attributes have no mix to follow
            return
        main, *refits = (
            np.array([side for values in sides for side in zip(*values.values(), strict=True)], dtype=float)
            for sides in (zip(fits, less, strict=True) if less else zip(fits))
        )
        self._tallies[key].add(main, weights, {"policy": np.array(refits)} if refits else {})

    def _count_outcomes(self, key: tuple[int, str], fits: Sequence[np.ndarray], groups: np.ndarray) -> None:
        # [1 + the predictor's refits, 2, 1, B] for each fit of the policy
        main, *refits = (np.stack([one.T, np.ones_like(one.T)], axis=1)[:, :, None] for one in fits)
        refitted = {"predictor": main[1:]} | ({"policy": np.array(refits)[:, 0]} if refits else {})
        self._tallies[key].add(main[0], groups, refitted)

    def _scenario(self, index: int) -> dict[str, Any]:
        times = self._times_chosen[index]
        return {
            **self._nested(index, "sessions", "steps", "support"),
            "items_chosen": int(np.count_nonzero(times)),
            "effective_items": float(np.exp(entropy(times))) if times.any() else None,
            "outcome": self._tallies[index, "outcome"].estimate(0, 0) if self._predictor else None,
        }

    def _difference(self, index: int) -> dict[str, Any]:
        results = self._nested(index, "differences")
        if not self._predictor:
            return results | {"outcome": None, "subgroups": [], "sensitivity": None}
        tally, groups = self._tallies[index, "outcome difference"], itertools.count(1)
        shift = (self._designs[index] - self._designs[0]) / self._total_weight
        subgroups = [
            {"by": name, "level": label, "people": int(people), **tally.estimate(next(groups), 0)}
            for name, level in self._groupings.items()
            for label, people in level.value_counts().items()
        ]
        outcome, sensitivity = tally.estimate(0, 0), sensitivity_bound(self._predictor, shift)
        if outcome["low"] is None or outcome["high"] is None or outcome["low"] <= 0 <= outcome["high"]:
            sensitivity["bound"] = 0.0  # zero is inside the interval already
        return results | {
            "outcome": outcome,
            "subgroups": [group for group in subgroups if group["value"] is not None],
            "sensitivity": sensitivity,
        }

    def _nested(self, index: int, *kinds: str) -> dict[str, Any]:
        results: dict[str, Any] = {}
        for kind in kinds:
            for column, (*path, last) in enumerate(self._names[index, kind]):
                branch = results
                for name in path:
                    branch = branch.setdefault(str(name), {})
                branch[str(last)] = self._tallies[index, kind].estimate(0, column)
        return results


def _moderators(predictor: OutcomeModel, acted_on: Sequence[str]) -> list[str]:
    """The attributes by which the predictor lets these scenarios' effects differ. It knows of no others."""
    summary = predictor.summary()
    rigid = set(acted_on) & set(summary["exposures"]) - set(summary["flexible_exposures"])
    return [] if rigid else summary["moderators"]


def _groupings(
    dataset: Dataset, population: Population, people: int, attributes: Sequence[Attribute], traits: list[str]
) -> Iterator[tuple[str, pd.Categorical]]:
    """A level for each row of `people` that is simulated, from what was known before the session."""
    person = population.take(np.arange(min(people, len(population))))[0]
    current = population.starts(person).history.current_item
    columns = {
        f"starting {attribute.name}": pd.Series(
            np.array([*attribute.levels, MISSING])[attribute.codes[current]]
        )
        for attribute in attributes
    }
    for name, cells in (*columns.items(), *dataset.tables.people.iloc[person].filter(traits).items()):
        if not is_identifier(cells) and len((level := people_levels(cells, bins=3)).categories) > 1:
            codes = np.full(len(dataset.people), ABSENT)
            codes[person] = level.codes
            yield name, pd.Categorical.from_codes(codes, level.categories)
