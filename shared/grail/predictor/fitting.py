"""Choosing a model of the outcome, fitting it, and calibrating it on people whom it did not see."""

from dataclasses import dataclass, replace

import numpy as np

from grail.core.errors import InputError
from grail.core.outcomes import DIRECTIONS, MAGNITUDES
from grail.core.progress import track
from grail.core.randomness import derive_seed, generator
from grail.core.splits import assign_folds
from grail.logs.dataset import Dataset
from grail.predictor.changes import Changes, default_thresholds, grades, limits
from grail.predictor.inputs import Inputs
from grail.predictor.intervals import Margins
from grail.predictor.linear import Linear
from grail.predictor.model import Baselines, Manifest, OutcomeModel, Start
from grail.predictor.regression import MODELS, Model, Regression, choose_model
from grail.predictor.settings import PredictorSettings
from grail.predictor.trajectories import answered, numbers
from grail.predictor.weights import inverse_propensity_weights

FEWEST_PEOPLE = 30
FEWEST_WITH_PRE = 10  # fewer errors cannot bound a 90% interval
INNER_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Sample:
    """The people who answered, as the regression takes them."""

    inputs: np.ndarray
    inputs_without_pre: np.ndarray
    change: np.ndarray
    weights: np.ndarray
    free: np.ndarray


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
    if obstacle := outcome_obstacle(dataset):
        raise InputError(obstacle)
    return fit_part(answered(dataset), settings or PredictorSettings(), seed)


def fit_part(dataset: Dataset, settings: PredictorSettings, seed: int) -> OutcomeModel:
    """Fits to people who all have an outcome: at least half of those in a log that `supports_outcomes`."""
    dataset, start = _with_start(dataset)
    people, after = dataset.tables.people.iloc[dataset.members], numbers(dataset, "outcome_post")
    inputs, scale = Inputs.fit(dataset), dataset.tables.scale
    weights, propensities = (
        inverse_propensity_weights(dataset) if settings.inverse_propensity else (np.ones(len(after)), None)
    )
    encoded = inputs.encode_log(dataset), inputs.encode_log(_without_pre(dataset))
    sample = Sample(*encoded, after - start.of(people), weights, np.array(inputs.free, dtype=bool))

    folds = assign_folds(dataset.person_ids, INNER_FOLDS, derive_seed(seed, "predictor"))
    starts = np.array([start.of(people), np.full(len(after), start.mean)])
    held_out = {
        model: np.clip(starts + change, *limits(scale))
        for model, change in _held_out(
            sample, MODELS if settings.model == "auto" else (settings.model,), folds
        ).items()
    }
    losses = {model: weights * (after - both[0]) ** 2 for model, both in held_out.items()}
    model = choose_model(losses)

    predicted, predicted_without_pre = held_out[model]
    before = start.before(people)
    known = ~np.isnan(before) | (not start.uses_pre)
    thresholds = settings.thresholds or default_thresholds(scale, np.append(before, after))
    changes = (
        Changes.fit(before[known], predicted[known], after[known], thresholds) if start.uses_pre else None
    )
    manifest = Manifest(
        model=model,
        people=len(after),
        candidates={name: loss.mean() ** 0.5 for name, loss in losses.items()},
        propensities=propensities,
        scale=scale,
        start=start,
        inputs=inputs,
        margins=Margins.fit(predicted[known], after[known]),
        margins_without_pre=Margins.fit(predicted_without_pre, after),
        changes=changes,
        baselines=_baselines(before[known], after[known], after.mean(), changes),
    )
    return OutcomeModel(manifest, _with_refits(sample, model, settings.refits, seed))


def _with_start(dataset: Dataset) -> tuple[Dataset, Start]:
    before = numbers(dataset, "outcome_pre")
    if np.count_nonzero(~np.isnan(before)) >= FEWEST_WITH_PRE:
        return dataset, Start(uses_pre=True, mean=np.nanmean(before))
    return _without_pre(dataset), Start(uses_pre=False, mean=numbers(dataset, "outcome_post").mean())


def _without_pre(dataset: Dataset) -> Dataset:
    people = dataset.tables.people.drop(columns="outcome_pre", errors="ignore")
    return replace(dataset, tables=replace(dataset.tables, people=people))


def _held_out(sample: Sample, models: tuple[Model, ...], folds: np.ndarray) -> dict[Model, np.ndarray]:
    """[2, N] for each model: the change that the other folds predict, with `outcome_pre` and without."""
    changes = {model: np.empty((2, len(folds))) for model in models}
    for fold in track(range(INNER_FOLDS), "Choosing an outcome model"):
        held = folds == fold
        training = sample.inputs[~held], sample.change[~held], sample.weights[None, ~held]
        linear = Linear.fit(*training, sample.free)
        for model in models:
            regression = Regression.extend(linear, model, *training)
            both = np.vstack([sample.inputs[held], sample.inputs_without_pre[held]])
            changes[model][:, held] = regression.predict(both).reshape(2, -1)
    return changes


def _with_refits(sample: Sample, model: Model, refits: int, seed: int) -> Regression:
    count = len(sample.change)
    times_drawn = generator(seed, "predictor refits").multinomial(count, np.full(count, 1 / count), refits)
    training = sample.inputs, sample.change, sample.weights * np.vstack([np.ones(count), times_drawn])
    return Regression.extend(Linear.fit(*training, sample.free), model, *training)


def _baselines(before: np.ndarray, after: np.ndarray, mean: float, changes: Changes | None) -> Baselines:
    if changes is None:
        return Baselines(mean=mean, direction=None, magnitude=None)
    graded = grades(after - before, changes.thresholds)
    return Baselines(
        mean=mean,
        direction=DIRECTIONS[np.bincount(np.sign(graded) + 1).argmax()],
        magnitude=MAGNITUDES[np.bincount(np.abs(graded)).argmax()],
    )
