"""What a log says of another recommender, with no model of how people choose.

A person's weight is the product, over their slates, of the scenario's chance of showing the slate divided
by the platform's. The chances of their choices are the same above and below, and cancel.
"""

import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from grail.causal.contrasts import UNEQUAL_DROPOUT, Pair, unequal_losses
from grail.causal.effects import cluster_notes
from grail.causal.estimators import Estimators, Steps, doubly_robust_terms, personalised_by
from grail.causal.trial import EVERYONE, read_trial
from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.randomness import assign_folds, derive_seed
from grail.core.records import Slates, States, batches
from grail.features.columns import Columns
from grail.logs.dataset import Dataset
from grail.logs.propensities import (
    arm_factors,
    astray,
    check_overlap,
    effective_size,
    people_with_blanks,
    require_complete,
    slate_propensities,
)
from grail.outcomes.inputs import Inputs, mean_encoding

BATCH = 4096
FOLDS = 5
BEYOND_CHANCE = 2.5  # standard errors
ROUNDING = 0.01  # how far rounded propensities can move the mean weight
INCOMPLETE_OVERLAP = "incomplete overlap"
DRAWS = 4  # of the scenario's slates for each state. More would only narrow the interval a little.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Target:
    """The recommender to be judged."""

    name: str
    probabilities: Callable[[States, Slates], np.ndarray]  # [B] of showing each slate, in its order
    draw: Callable[[States, int], Slates]  # the number tells one draw for a state from another


class OffPolicy:
    """A log made ready to judge any number of scenarios. `notes` says what a reader should know of it."""

    def __init__(self, dataset: Dataset, by: str | None = None, seed: int = 0) -> None:
        self._trial, self._seed = read_trial(dataset, by, needs_arm=False), seed
        if self._trial.by in self._trial.measured_after:
            raise InputError(
                f"'{by}' was measured afterwards, so a scenario could change it. Choose another --by."
            )
        self._trial.require_weights()
        shown = dataset.people.index[dataset.actions["person"].iloc[dataset.scored].unique()]
        self._eligible = self._trial.analysed[lambda people: people.index.isin(shown)]
        if self._eligible.empty:
            raise InputError(
                "Off-policy estimates need people who have both recorded slates and an outcome_post, and "
                f"{dataset.name} has none. Leave out --scenario to compare arms."
            )
        self._blank = self._eligible.index.isin(dataset.people.index[people_with_blanks(dataset)])
        self._people = self._eligible[~self._blank]
        require_complete(len(self._people), self._blank.sum())
        self._dataset = dataset.subset(dataset.people.index.get_indexer(self._people.index))
        self._rows = np.flatnonzero(
            (self._dataset.actions["size"] > 0) & (self._dataset.actions["repeat"] == 0)
        )
        self._person = np.searchsorted(
            self._dataset.members, self._dataset.actions["person"].iloc[self._rows]
        )
        self._propensities, self.source, how = slate_propensities(self._dataset, self._rows)
        self.notes = [how, *self._limits(len(dataset.members)), *cluster_notes(dataset, self._trial)]

    def estimate(self, target: Target) -> pd.DataFrame:
        """A row for each group and estimator. Refuses a scenario that the log does not overlap."""
        chances = np.concatenate([target.probabilities(*batch) for batch in self._batches("Weighing slates")])
        ratios = pd.Series(chances / self._propensities)
        so_far = self._with_arms_that_cover(self._weights_so_far(ratios, target), target.name)
        people = self._people.assign(importance=so_far.groupby(self._person).last().to_numpy())
        for group, members in people.groupby("group", observed=True):
            where = f", where {self._trial.by} is {group}," if self._trial.by else ""
            weights = members["importance"].to_numpy(), members["weight"].to_numpy()
            check_overlap(*weights, f"Scenario '{target.name}'{where}", self.source)
        if self.source == "estimated":
            self._refuse_if_personalised(ratios.to_numpy(), target.name)
        steps = self._steps(target, so_far.to_numpy())
        people["robust"] = doubly_robust_terms(steps, people["after"].to_numpy(), self._folds)
        groups = people.groupby("group", observed=True)
        return pd.concat(self._table(str(group), members, target.name) for group, members in groups)

    def _table(self, group: str, people: pd.DataFrame, scenario: str) -> pd.DataFrame:
        weights, outcomes, robust, survey, clusters = (
            people[name].to_numpy() for name in ("importance", "after", "robust", "weight", "cluster")
        )
        table = pd.DataFrame(Estimators(weights, outcomes, robust, survey, clusters, self._ends).rows())
        in_group = (self._eligible["group"] == group).to_numpy()
        shift = _shift(self._eligible[in_group], self._blank[in_group])
        if shift:
            log.warning(
                "People with a blank propensity have other outcomes than the rest. The estimates are for the "
                "rest. `low` and `high` are widened to hold everyone's mean, were the difference the same."
            )
        caveat = None
        if astray(weights, survey, ROUNDING):
            caveat, table = INCOMPLETE_OVERLAP, _as_wide_as_clipped(table)
            log.warning(
                "The weights of '%s' do not quite average 1, so the log lacks some of what it would show. "
                "Every interval allows that part any outcome.",
                scenario,
            )
        if self._arms_lost_unequally:
            caveat = UNEQUAL_DROPOUT
        table = table.assign(
            low=table["low"] + min(shift, 0),
            high=table["high"] + max(shift, 0),
            n=len(people),
            ess=effective_size(weights * survey),
            mean_weight=np.average(weights, weights=survey),
            propensities=self.source,
            blank_propensity=self._blank[in_group].sum(),
            caveat=pd.Series(caveat, table.index, "str"),
        )
        return pd.DataFrame({"group": group, "scenario": scenario}, table.index).join(table)

    @cached_property
    def _arms_lost_unequally(self) -> bool:
        arms = itertools.combinations(self._trial.assigned["arm"].unique(), 2)
        pairs = [Pair(EVERYONE, *pair) for pair in arms if all(pair)]
        whole = replace(self._trial, by=None, people=self._trial.people.assign(group=EVERYONE))
        return bool(pairs and unequal_losses(whole, pairs)["unequal"].any())

    @cached_property
    def _folds(self) -> np.ndarray:
        """Of whole clusters, or a fit would learn a cluster's own level and hide it from the error."""
        cluster = pd.factorize(self._people["cluster"])[0]
        firsts = self._people.index[~self._people["cluster"].duplicated()]
        if len(firsts) < 2:
            raise InputError(
                f"Everyone has the same '{self._trial.cluster}'. An error needs several clusters."
            )
        return assign_folds(firsts, FOLDS, derive_seed(self._seed, "off-policy"))[cluster]

    def _refuse_if_personalised(self, ratios: np.ndarray, name: str) -> None:
        traits = self._dataset.tables.people.loc[self._people.index]
        if cause := personalised_by(ratios, self._person, traits, self._people["arm"]):
            raise InputError(
                f"Scenario '{name}' cannot be judged from this log: what people were shown depends on "
                f"{cause}, which estimated propensities do not allow for. Add the platform's own, as a "
                "propensity column of the events, or use `grail simulate`."
            )

    def _weights_so_far(self, ratios: pd.Series, target: Target) -> pd.Series:
        so_far = ratios.groupby(self._person).cumprod()
        if not np.isfinite(so_far**2).all():
            raise InputError(
                f"Scenario '{target.name}' does not overlap the log: the weights are too large to compute. "
                "Check that each propensity is the chance of a whole slate."
            )
        return so_far

    def _with_arms_that_cover(self, so_far: pd.Series, name: str) -> pd.Series:
        if not self._trial.randomised or (self._people["arm"] == "").any():
            return so_far
        weights = so_far.groupby(self._person).last().set_axis(self._people.index)
        factors = arm_factors(weights, self._people["arm"], self._people["stratum"])
        if dropped := sorted(self._people["arm"][factors == 0].unique()):
            log.warning(
                "Arms that do not cover the scenario '%s' get no weight: %s.", name, ", ".join(dropped)
            )
        return so_far * factors.to_numpy()[self._person]

    def _steps(self, target: Target, weights: np.ndarray) -> Steps:
        inputs = Inputs.fit(self._dataset)
        logged, proposed = [], []
        for states, slates in self._batches("Drawing the scenario's slates"):
            state = inputs.encode(states)
            drawn = [_slate_columns(inputs.items, states, target.draw(states, draw)) for draw in range(DRAWS)]
            logged.append(np.hstack([state, _slate_columns(inputs.items, states, slates)]))
            proposed.append(np.hstack([state, np.mean(drawn, axis=0)]))
        free = np.array(inputs.free, dtype=bool)
        free_items = free[inputs.exposure][: inputs.items.width]
        return Steps(
            person=self._person,
            turn=pd.Series(self._person).groupby(self._person).cumcount().to_numpy(),
            weight=weights,
            logged=np.vstack(logged),
            proposed=np.vstack(proposed),
            free=np.concatenate([free, free_items, np.zeros_like(free_items)]),
        )

    def _batches(self, description: str) -> Iterator[tuple[States, Slates]]:
        longest = max(int(self._dataset.actions["earlier"].max()), 1)
        for batch in track(batches(len(self._rows), BATCH), description):
            yield self._dataset.states(self._rows[batch], longest), self._dataset.slates(self._rows[batch])

    @cached_property
    def _ends(self) -> tuple[float, float]:
        scale, outcomes = self._dataset.tables.scale, self._people["after"]
        return (
            outcomes.min() if scale.min is None else scale.min,
            outcomes.max() if scale.max is None else scale.max,
        )

    def _limits(self, everyone: int) -> Iterator[str]:
        actions, scale = self._dataset.actions, self._dataset.tables.scale
        yield (
            f"Each person keeps their logged number of slates, {len(self._rows) / len(self._people):.1f} on "
            "average, whatever a scenario's horizon."
        )
        if left_out := everyone - len(self._eligible):
            yield f"Left out, with no slates, outcome_post or group, or a weight of 0: {left_out:,} people."
        if blank := self._blank.sum():
            yield f"Left out, with a blank propensity: {blank:,} of the people."
        if self._arms_lost_unequally:
            yield "The arms lost different shares of their people, so the estimates are only associations."
        if unrecorded := int(((actions["size"] == 0) & actions["session_number"].duplicated()).sum()):
            yield f"Steps within a session that have no recorded slate are left as they were: {unrecorded:,}."
        if scale.min is None or scale.max is None:
            yield "The clipped bounds take the furthest outcomes for the ends that [outcome] does not give."


def _as_wide_as_clipped(table: pd.DataFrame) -> pd.DataFrame:
    clipped = table.set_index("estimator").loc["clipped"]
    lows = {end: table[end].clip(upper=clipped[end]) for end in ("low", "difference_low")}
    highs = {end: table[end].clip(lower=clipped[end]) for end in ("high", "difference_high")}
    return table.assign(**lows, **highs)


def _shift(people: pd.DataFrame, blank: np.ndarray) -> float:
    """How far everyone's logged mean is from that of the people with no blank, if that is beyond chance."""
    if not blank.any():
        return 0.0
    outcomes, survey = people["after"].to_numpy(), people["weight"].to_numpy()
    influence = survey / survey.sum() - survey * ~blank / survey[~blank].sum()
    shift, by_chance = influence @ outcomes, outcomes.std() * np.linalg.norm(influence)
    return float(shift) if abs(shift) > BEYOND_CHANCE * by_chance else 0.0


def _slate_columns(columns: Columns, states: States, slates: Slates) -> np.ndarray:
    """The mean of a slate's items, and its first item."""
    items = states.tables.items
    return np.hstack([mean_encoding(columns, items, rows) for rows in (slates.item, slates.item[:, :1])])
