"""What a log says of another recommender, with no model of how people choose.

A person's weight is the product, over their slates, of the scenario's chance of showing the slate divided
by the platform's. The chances of their choices are the same above and below, and cancel.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.randomness import derive_seed
from grail.core.records import Slates, States, batches
from grail.core.splits import assign_folds
from grail.features.columns import Columns
from grail.logs.dataset import Dataset
from grail.predictor.doubly_robust import Steps, doubly_robust_terms
from grail.predictor.estimators import estimates
from grail.predictor.inputs import Inputs, mean_encoding
from grail.predictor.overlap import arm_factors, check_overlap, effective_size
from grail.predictor.propensities import slate_propensities
from grail.predictor.trial import read_trial

BATCH = 4096
FOLDS = 5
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
        shown = dataset.people.index[dataset.actions["person"].iloc[dataset.scored].unique()]
        self._people = self._trial.analysed[lambda people: people.index.isin(shown)]
        if self._people.empty:
            raise InputError(
                "Off-policy estimates need people who have both recorded slates and an outcome_post, and "
                f"{dataset.name} has none. Leave out --scenario to compare arms."
            )
        self._dataset = dataset.subset(dataset.people.index.get_indexer(self._people.index))
        self._rows = np.flatnonzero(
            (self._dataset.actions["size"] > 0) & (self._dataset.actions["repeat"] == 0)
        )
        self._person = np.searchsorted(
            self._dataset.members, self._dataset.actions["person"].iloc[self._rows]
        )
        self._propensities, self.source, how = slate_propensities(self._dataset, self._rows)
        self.notes = [how, *self._limits(len(dataset.members))]

    def estimate(self, target: Target) -> pd.DataFrame:
        """A row for each group and estimator. Refuses a scenario that the log does not overlap."""
        so_far = self._with_arms_that_cover(self._weights_so_far(target), target.name)
        weights = so_far.groupby(self._person).last().to_numpy()
        outcomes, survey = self._people["after"].to_numpy(), self._people["weight"].to_numpy()
        groups = self._people.groupby("group", observed=True).indices
        for group, rows in groups.items():
            where = f", where {self._trial.by} is {group}," if self._trial.by else ""
            check_overlap(weights[rows], f"Scenario '{target.name}'{where}", self.source)
        folds = assign_folds(self._people.index, FOLDS, derive_seed(self._seed, "off-policy"))
        robust = doubly_robust_terms(self._steps(target, so_far.to_numpy()), outcomes, folds)
        return pd.DataFrame(
            {"group": group, "scenario": target.name, **row, "n": len(rows)}
            | {"ess": effective_size((weights * survey)[rows]), "mean_weight": weights[rows].mean()}
            | {"propensities": self.source}
            for group, rows in groups.items()
            for row in estimates(weights[rows], outcomes[rows], robust[rows], survey[rows], self._ends)
        )

    def _weights_so_far(self, target: Target) -> pd.Series:
        chances = np.concatenate([target.probabilities(*batch) for batch in self._batches("Weighing slates")])
        ratios = pd.Series(chances / self._propensities)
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
        if left_out := everyone - len(self._people):
            yield f"Left out, with no slates, outcome_post, group or weight: {left_out:,} of the people."
        if unrecorded := int(((actions["size"] == 0) & actions["session_number"].duplicated()).sum()):
            yield f"Steps within a session that have no recorded slate are left as they were: {unrecorded:,}."
        if scale.min is None or scale.max is None:
            yield "The clipped bounds take the furthest outcomes for the ends that [outcome] does not give."


def _slate_columns(columns: Columns, states: States, slates: Slates) -> np.ndarray:
    """The mean of a slate's items, and its first item."""
    items = states.tables.items
    return np.hstack([mean_encoding(columns, items, rows) for rows in (slates.item, slates.item[:, :1])])
