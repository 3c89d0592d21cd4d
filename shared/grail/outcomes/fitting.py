"""Choosing a model of the outcome, fitting it, and calibrating it on people whom it did not see."""

import logging
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.protocols import DIRECTIONS, MAGNITUDES
from grail.core.randomness import assign_folds, derive_seed, generator
from grail.features.columns import Columns
from grail.logs.dataset import Dataset
from grail.logs.propensities import people_with_blanks, require_complete
from grail.outcomes.inputs import Inputs, answered, assigned_together, numbers
from grail.outcomes.predictor import (
    Baselines,
    ChangeClassifier,
    ConformalMargins,
    Manifest,
    OutcomeModel,
    Start,
    default_thresholds,
    grades,
    limits,
)
from grail.outcomes.regression import AUTO, Model, Regression, choose_model, fit_forms
from grail.outcomes.settings import PredictorSettings
from grail.outcomes.terms import Amounts, Block, Terms, blocks, plain_width

HEAVIEST = 10.0  # times the median weight
MOST_FLAGS = 20
FEWEST_PEOPLE = 30
FEWEST_WITH_PRE = 10  # fewer errors cannot bound a 90% interval
INNER_FOLDS = 5

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Sample:
    """The people who answered, as the regression takes them."""

    design: np.ndarray
    design_without_pre: np.ndarray
    change: np.ndarray
    weights: np.ndarray
    blocks: list[Block]
    plain: int


def outcome_obstacle(dataset: Dataset) -> str | None:
    """Why no predictor can be fitted to this log, or None."""
    outcomes = numbers(dataset, "outcome_post")
    outcomes = outcomes[~np.isnan(outcomes)]
    if not len(outcomes):
        return "No person has an outcome_post, so there is no outcome to predict."
    if len(outcomes) < FEWEST_PEOPLE:
        return f"A predictor needs {FEWEST_PEOPLE} people with an outcome_post, and has {len(outcomes)}."
    if np.ptp(outcomes) == 0:
        return "Everyone has the same outcome_post, so there is nothing to predict."
    return None


def supports_outcomes(dataset: Dataset) -> bool:
    return outcome_obstacle(dataset) is None


def fit_predictor(dataset: Dataset, settings: PredictorSettings | None = None, seed: int = 0) -> OutcomeModel:
    """Fits the predictor to the people who have an outcome, with refits on bootstrap samples."""
    if obstacle := outcome_obstacle(dataset):
        raise InputError(obstacle)
    dataset, settings = answered(dataset), settings or PredictorSettings()
    if "weight" in dataset.people and (blank := np.isnan(numbers(dataset, "weight")).sum()):
        log.warning("Warning: %s people have no weight. The predictor gives them the mean.", f"{blank:,}")
    fitted = fit_part(dataset, settings, seed)
    for name, count in fitted.manifest.inputs.pooled_for_room.items():
        log.warning("Warning: the predictor pools the %s rarest categories of '%s'.", f"{count:,}", name)
    return fitted


def fit_part(dataset: Dataset, settings: PredictorSettings, seed: int) -> OutcomeModel:
    """Fits to one training fold: people who all have an outcome, at least half of the log's."""
    dataset, start = _with_start(dataset)
    people, after = dataset.tables.people.iloc[dataset.members], numbers(dataset, "outcome_post")
    inputs, scale = Inputs.fit(dataset), dataset.tables.scale
    weights, propensities = (
        inverse_propensity_weights(dataset) if settings.inverse_propensity else (np.ones(len(after)), None)
    )
    weights = weights * _survey_weights(dataset)
    weights /= weights.mean()
    terms, designs = _designs(inputs, dataset)
    sample = Sample(
        *designs, after - start.of(people), weights, blocks(inputs, terms), plain_width(inputs, terms)
    )

    folds = assign_folds(dataset.person_ids, INNER_FOLDS, derive_seed(seed, "predictor"))
    starts = np.array([start.of(people), np.full(len(after), start.mean)])
    tried = _held_out(sample, AUTO if settings.model == "auto" else (settings.model,), folds)
    held_out = {model: np.clip(starts + change, *limits(scale)) for model, change in tried.items()}
    losses = {model: weights * (after - both[0]) ** 2 for model, both in held_out.items()}
    model = choose_model(losses)

    predicted, predicted_without_pre = held_out[model]
    before = start.before(people)
    known = ~np.isnan(before) | (not start.uses_pre)
    thresholds = settings.thresholds or default_thresholds(scale, np.append(before, after))
    changes = None
    if start.uses_pre:
        changes = ChangeClassifier.fit(before[known], predicted[known], after[known], thresholds)
    manifest = Manifest(
        model=model,
        people=len(after),
        candidates={name: loss.mean() ** 0.5 for name, loss in losses.items()},
        propensities=propensities,
        scale=scale,
        start=start,
        inputs=inputs,
        terms=terms,
        margins=ConformalMargins.fit(predicted[known], after[known]),
        margins_without_pre=ConformalMargins.fit(predicted_without_pre, after),
        changes=changes,
        baselines=_baselines(before[known], after[known], after.mean(), changes),
    )
    return OutcomeModel(manifest, _with_refits(sample, model, _clusters(dataset), settings.refits, seed))


def _with_start(dataset: Dataset) -> tuple[Dataset, Start]:
    before = numbers(dataset, "outcome_pre")
    if np.count_nonzero(~np.isnan(before)) >= FEWEST_WITH_PRE:
        return dataset, Start(uses_pre=True, mean=np.nanmean(before))
    return _without_pre(dataset), Start(uses_pre=False, mean=numbers(dataset, "outcome_post").mean())


def _without_pre(dataset: Dataset) -> Dataset:
    people = dataset.tables.people.drop(columns="outcome_pre", errors="ignore")
    return replace(dataset, tables=replace(dataset.tables, people=people))


def _survey_weights(dataset: Dataset) -> np.ndarray:
    weights = numbers(dataset, "weight")
    if np.isnan(weights).all():
        return np.ones(len(weights))
    weights = np.nan_to_num(weights, nan=np.nanmean(weights))
    if np.count_nonzero(weights) < FEWEST_PEOPLE / 2:
        raise InputError(
            f"Too few people with an outcome_post have a weight above 0: {np.count_nonzero(weights)}. "
            "Correct that column, or remove it."
        )
    return weights


def _clusters(dataset: Dataset) -> np.ndarray:
    """A cluster number for each member. People who were assigned together are resampled together."""
    if (column := assigned_together(dataset)) is None:
        return np.arange(len(dataset.members))
    return pd.factorize(dataset.people[column].iloc[dataset.members], use_na_sentinel=False)[0]


def _designs(inputs: Inputs, dataset: Dataset) -> tuple[Terms | None, tuple[np.ndarray, np.ndarray]]:
    """The regression's columns, with `outcome_pre` and without."""
    rows, without_pre = inputs.encode_log(dataset), inputs.encode_log(_without_pre(dataset))
    if not inputs.uses_trajectory:
        return None, (rows, without_pre)
    terms = Terms.fit(inputs, rows, Amounts.of_log(inputs, dataset))
    amounts = Amounts.of_log(inputs, dataset, terms.item_products(inputs))
    return terms, (terms.encode(inputs, rows, amounts), terms.encode(inputs, without_pre, amounts))


def _held_out(sample: Sample, models: tuple[Model, ...], folds: np.ndarray) -> dict[Model, np.ndarray]:
    """[2, N] for each model: the change that the other folds predict, with `outcome_pre` and without."""
    changes = {model: np.empty((2, len(folds))) for model in models}
    for fold in track(range(INNER_FOLDS), "Choosing an outcome model"):
        held = folds == fold
        training = sample.design[~held], sample.change[~held], sample.weights[None, ~held]
        linear = fit_forms(*training, sample.blocks)
        for model in models:
            regression = Regression.extend(linear, model, sample.plain, *training)
            both = np.vstack([sample.design[held], sample.design_without_pre[held]])
            changes[model][:, held] = regression.predict(both).reshape(2, -1)
    return changes


def _with_refits(sample: Sample, model: Model, clusters: np.ndarray, refits: int, seed: int) -> Regression:
    drawn = np.unique(clusters[sample.weights > 0])
    times = np.zeros((1 + refits, clusters.max() + 1))
    times[0], chances = 1, np.full(len(drawn), 1 / len(drawn))
    times[1:, drawn] = generator(seed, "predictor refits").multinomial(len(drawn), chances, refits)
    weights = sample.weights * times[:, clusters]
    training = sample.design, sample.change, weights
    return Regression.extend(fit_forms(*training, sample.blocks, seed), model, sample.plain, *training)


def _baselines(
    before: np.ndarray, after: np.ndarray, mean: float, changes: ChangeClassifier | None
) -> Baselines:
    if changes is None:
        return Baselines(mean=mean, direction=None, magnitude=None)
    graded = grades(after - before, changes.thresholds)
    direction, magnitude = (np.bincount(one).argmax() for one in (np.sign(graded) + 1, np.abs(graded)))
    return Baselines(mean=mean, direction=DIRECTIONS[direction], magnitude=MAGNITUDES[magnitude])


def inverse_propensity_weights(dataset: Dataset) -> tuple[np.ndarray, Literal["logged", "estimated"]]:
    """A weight for each member, with mean 1, and whether the propensities were `logged` or `estimated`.

    A person with a blank among logged propensities gets no weight.
    """
    slates = dataset.actions.iloc[dataset.scored].drop_duplicates("start")
    if slates["propensity"].isna().all():
        return _capped(_from_arms(dataset)), "estimated"
    blank = people_with_blanks(dataset)
    slates, complete = slates[~slates["person"].isin(blank)], ~np.isin(dataset.members, blank)
    require_complete(slates["person"].nunique(), len(blank))
    if len(blank):
        log.warning("Left out of the predictor, with a blank propensity: %d of the people.", len(blank))
    weights = np.zeros(len(complete))
    log_weights = _from_slates(slates).reindex(dataset.members[complete], fill_value=0)
    weights[complete] = _capped(log_weights.to_numpy())
    return weights / weights.mean(), "logged"


def _capped(log_weights: np.ndarray) -> np.ndarray:
    weights = np.exp(np.minimum(log_weights - np.median(log_weights), np.log(HEAVIEST)))
    return weights / weights.mean()


def _from_slates(slates: pd.DataFrame) -> pd.Series:
    """Log weights towards a platform that shows all of its slates equally often."""
    inverse = 1 / slates["propensity"]
    # The mean of the inverse counts the slates that could have been shown.
    return np.log(inverse / inverse.groupby(slates["size"]).transform("mean")).groupby(slates["person"]).sum()


def _from_arms(dataset: Dataset) -> np.ndarray:
    """Log weights towards arms that hold the same kinds of people. Having no arm counts as one more arm."""
    people = dataset.people.iloc[dataset.members]
    if "arm" not in people or people["arm"].nunique() < 2:
        raise InputError(
            "Inverse-propensity weights need a propensity for every slate, or an arm column with two arms or "
            "more. Add one, or leave inverse_propensity off."
        )
    arm = pd.factorize(people["arm"], use_na_sentinel=False)[0]
    attributes = dataset.tables.people.iloc[dataset.members]
    encoded = Columns.fit(attributes, flags=MOST_FLAGS).encode(attributes)
    inputs = np.column_stack([np.ones(len(arm)), encoded])
    chances = LogisticRegression(max_iter=1000).fit(inputs, arm).predict_proba(inputs)
    return np.log(np.bincount(arm)[arm] / len(arm) / chances[np.arange(len(arm)), arm])
