"""Off-policy estimates: what a log says of another recommender, with no model of how people choose.

A person's weight is the product, over their slates, of the scenario's chance of showing the slate divided by
the platform's. The chances of their choices are the same above and below, and cancel.
"""

import itertools
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy import stats

from grail.causal.contrasts import UNEQUAL_DROPOUT, Pair, unequal_losses
from grail.causal.effects import MOST_FLAGS, cluster_notes
from grail.causal.robust_errors import LinearEstimator, RobustEstimate, weighted_mean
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
from grail.outcomes.inputs import Inputs, mean_encoding, sources
from grail.outcomes.predictor import scale_ends
from grail.outcomes.regression import FREE_PENALTY

CLIPPED = 4  # how many of the largest weights are dropped
FEWEST_TO_FIT = 10
FALSE_ALARMS = 0.001
PENALTIES = (3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 10_000.0)  # that a ridge regression chooses among
BATCH = 4096
FOLDS = 5
BEYOND_CHANCE = 2.5  # standard errors
ROUNDING = 0.01  # how far rounded propensities can move the mean weight
INCOMPLETE_OVERLAP = "incomplete overlap"
DRAWS = 4  # of the scenario's slates for each state. More would only narrow the interval a little.

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TargetPolicy:
    """The recommender to evaluate."""

    name: str
    probabilities: Callable[[States, Slates], np.ndarray]  # [B] of showing each slate, in its order
    draw: Callable[[States, int], Slates]  # the number tells one draw for a state from another


class OffPolicy:
    """A log made ready to evaluate any number of scenarios. `notes` holds cautions for the reader."""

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
        actions = self._dataset.actions
        self._rows = np.flatnonzero((actions["size"] > 0) & (actions["repeat"] == 0))
        self._person = np.searchsorted(self._dataset.members, actions["person"].iloc[self._rows])
        self._propensities, self.source, how = slate_propensities(self._dataset, self._rows)
        self.notes = [how, *self._limits(len(dataset.members)), *cluster_notes(dataset, self._trial)]

    def estimate(self, target: TargetPolicy) -> pd.DataFrame:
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
        ends = scale_ends(self._dataset.tables.scale, self._people["after"].to_numpy())
        table = Estimators(weights, outcomes, robust, survey, clusters, ends).table()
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
        """Folds of whole clusters, or a fit would learn a cluster's own level and hide it from the error."""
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

    def _weights_so_far(self, ratios: pd.Series, target: TargetPolicy) -> pd.Series:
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

    def _steps(self, target: TargetPolicy, weights: np.ndarray) -> "LoggedSteps":
        inputs = Inputs.fit(self._dataset)
        logged, proposed = [], []
        for states, slates in self._batches("Drawing the scenario's slates"):
            state = inputs.encode(states)
            drawn = [_slate_columns(inputs.items, states, target.draw(states, draw)) for draw in range(DRAWS)]
            logged.append(np.hstack([state, _slate_columns(inputs.items, states, slates)]))
            proposed.append(np.hstack([state, np.mean(drawn, axis=0)]))
        free = np.array(inputs.free, dtype=bool)
        free_items = free[inputs.exposure][: inputs.items.width]
        return LoggedSteps(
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


@dataclass(frozen=True, eq=False)
class Estimators:
    """Four estimates of a scenario's mean outcome, after Bottou et al. Each is a mean over people."""

    weights: np.ndarray  # importance weights
    outcomes: np.ndarray
    robust: np.ndarray  # the doubly robust terms
    survey: np.ndarray  # survey weights
    clusters: np.ndarray
    ends: tuple[float, float]  # of the outcome's scale

    def table(self) -> pd.DataFrame:
        weights, outcomes = self.weights, self.outcomes
        normalised = np.average(outcomes, weights=self.survey * weights)
        linearised = normalised + weights * (outcomes - normalised) / np.average(weights, weights=self.survey)
        # What the kept weights do not cover could have any outcome, from one end of the scale to the other.
        kept = np.where(weights <= np.sort(weights)[-CLIPPED - 1], weights, 0)
        cases = {
            "ips": [weights * outcomes],
            "clipped": [end + kept * (outcomes - end) for end in self.ends],
            "self_normalised": [linearised],
            "doubly_robust": [self.robust],
        }
        return pd.DataFrame({"estimator": name, **self._row(*terms)} for name, terms in cases.items())

    def _row(self, *cases: np.ndarray) -> dict[str, float]:
        """One estimator's row, from each person's term.

        The clipped estimator has two sets of terms, one for each end of the scale. Its estimate comes from
        the first, and its interval holds both.
        """
        found, logged = self._mean(cases[0]), self._mean(self.outcomes).value
        return {
            "estimate": found.value,
            "se": found.se,
            **self._interval("", *cases),
            "logged_mean": logged,
            "difference": found.value - logged,
            **self._interval("difference_", *(terms - self.outcomes for terms in cases)),
        }

    def _interval(self, prefix: str, *cases: np.ndarray) -> dict[str, float]:
        values, margins = np.array([(mean.value, mean.margin) for mean in map(self._mean, cases)]).T
        return {f"{prefix}low": np.min(values - margins), f"{prefix}high": np.max(values + margins)}

    def _mean(self, terms: np.ndarray) -> RobustEstimate:
        if np.allclose(terms, terms[0], atol=1e-9 * np.abs(self.outcomes).max(), rtol=0):
            return RobustEstimate(
                float(terms[0]), 0, self._df
            )  # as when the scenario is the log's own recommender
        return replace(self._estimator.estimate(terms), df=self._df)

    @cached_property
    def _estimator(self) -> LinearEstimator:
        return weighted_mean(self.survey, pd.factorize(self.clusters)[0])

    @cached_property
    def _df(self) -> float:
        """Degrees of freedom, from the clusters that saw something that the scenario could show."""
        counted = self.weights > 0
        return weighted_mean(self.survey[counted], pd.factorize(self.clusters[counted])[0]).df


@dataclass(frozen=True, eq=False)
class LoggedSteps:
    """A row for each logged slate, by person and then by turn."""

    person: np.ndarray  # from 0
    turn: np.ndarray  # from 0
    weight: np.ndarray  # the importance weight of the trajectory up to and including this slate
    logged: np.ndarray  # [S, K] the state, and the slate that was shown
    proposed: np.ndarray  # [S, K] the state, and the mean of the scenario's slates
    free: np.ndarray  # [K] the columns that are not shrunk


def doubly_robust_terms(steps: LoggedSteps, outcomes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Jiang and Li's doubly robust estimate for sequences, as a term for each person.

    For each step, last to first, a regression on the other folds learns the outcome to expect from the state
    and the slate, if the scenario takes over afterwards. The weights then correct its errors.
    """
    terms = np.empty(len(outcomes))
    for fold in track(np.unique(folds), "Fitting outcomes by step"):
        terms[folds == fold] = _terms(steps, outcomes, folds != fold)[folds == fold]
    return terms


def _terms(steps: LoggedSteps, outcomes: np.ndarray, training: np.ndarray) -> np.ndarray:
    value, correction = outcomes.copy(), np.zeros(len(outcomes))
    for turn in range(steps.turn.max(), -1, -1):
        rows = np.flatnonzero(steps.turn == turn)
        people = steps.person[rows]
        known = training[people]
        if known.sum() >= FEWEST_TO_FIT:
            slopes = _ridge(steps.logged[rows[known]], value[people[known]], steps.free)
            logged, proposed = (slopes[0] + one[rows] @ slopes[1:] for one in (steps.logged, steps.proposed))
        else:
            logged = proposed = outcomes[training].mean()
        correction[people] += steps.weight[rows] * (value[people] - logged)
        value[people] = proposed
    return value + correction


def _ridge(inputs: np.ndarray, target: np.ndarray, free: np.ndarray) -> np.ndarray:
    """[1 + K] the intercept and slopes, under the penalty with the least leave-one-out error."""
    design, fits = np.column_stack([np.ones(len(inputs)), inputs]), []
    for penalty in PENALTIES:
        ridge = np.diag(np.append(0, np.where(free, FREE_PENALTY, penalty)))
        influence = np.linalg.solve(design.T @ design + ridge, design.T)
        errors = (target - design @ (influence @ target)) / (1 - np.sum(influence.T * design, axis=1))
        fits.append((errors @ errors, influence @ target))
    return min(fits, key=lambda fit: fit[0])[1]


def personalised_by(
    ratios: np.ndarray, person: np.ndarray, people: pd.DataFrame, arms: pd.Series
) -> str | None:
    """What the platform chose slates by, in words, or None. Estimated propensities do not allow for it.

    With the right propensities, an importance ratio averages 1 whatever came before it. `person` gives each
    slate's row of `people` and `arms`, with a person's slates in order.
    """
    arm = arms.to_numpy()
    turn = pd.Series(person).groupby(person).cumcount().to_numpy()
    surprise = ratios - pd.Series(ratios).groupby([arm[person], turn]).transform("mean").to_numpy()
    surprise[np.abs(surprise) < 1e-9] = 0
    earlier = pd.Series(surprise).groupby(person).cumsum().to_numpy() - surprise
    columns = Columns.fit(people, flags=MOST_FLAGS)
    traits = pd.DataFrame(columns.encode(people), dtype=float)
    traits -= traits.groupby(arm).transform("mean")
    scores = np.column_stack(
        [np.bincount(person, surprise * earlier), np.bincount(person, surprise)[:, None] * traits]
    )
    evidence = np.abs(scores.sum(axis=0)) / np.linalg.norm(scores, axis=0).clip(min=1e-12)
    if evidence.max() < stats.norm.isf(FALSE_ALARMS / 2 / len(evidence)):
        return None
    return ["their earlier slates", *(f"their '{name}'" for name in sources(columns))][evidence.argmax()]
