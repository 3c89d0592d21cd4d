"""The fitted predictor: its expected outcomes, intervals, chances of change, storage and sensitivity."""

import logging
import math
from dataclasses import dataclass
from typing import Literal, Self, TypedDict

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from grail.core.protocols import COVERAGE, DIRECTIONS, MAGNITUDES, Outcomes
from grail.core.records import Scale, States
from grail.core.settings import Settings
from grail.core.store import Store
from grail.logs.dataset import Dataset
from grail.outcomes.inputs import Inputs, final_batches
from grail.outcomes.regression import Model, Regression
from grail.outcomes.terms import Amounts, Terms, lengths, plain_width

GRADES = np.arange(-3, 4)
SHARES_OF_SCALE = np.array([0.05, 0.1, 0.2])
ROUNDING = 1e-9  # 0.35 - 0.3 is a little under 0.05
MOST_BANDS = 5
PEOPLE_PER_BAND = 200
FORMAT_VERSION = 2
MANIFEST = "predictor.json"

log = logging.getLogger(__name__)


class ChangeClassifier(Settings):
    """A multinomial logit for the grade of a change, from -3 (large, down) to 3 (large, up).

    It is fitted to the grades themselves, so it suits a short scale on which many people do not move.
    """

    thresholds: tuple[float, ...]
    centre: tuple[float, ...]
    spread: tuple[float, ...]
    coefficients: tuple[tuple[float, ...], ...]
    intercepts: tuple[float, ...]

    @classmethod
    def fit(
        cls, before: np.ndarray, predicted: np.ndarray, actual: np.ndarray, thresholds: tuple[float, ...]
    ) -> Self:
        """`predicted` must come from fits that did not see these people."""
        plain = np.column_stack([predicted - before, before])
        centre, spread = plain.mean(axis=0), np.maximum(plain.std(axis=0), thresholds[0])
        # An average person of each grade keeps a grade that nobody had from being impossible.
        rows = _with_squares(np.vstack([(plain - centre) / spread, np.zeros((len(GRADES), 2))]))
        labels = np.append(grades(actual - before, thresholds), GRADES)
        weights = np.append(np.ones(len(before)), np.full(len(GRADES), 0.5))
        model = LogisticRegression(max_iter=1000).fit(rows, labels, sample_weight=weights)
        fitted = {"coefficients": model.coef_, "intercepts": model.intercept_}
        return cls(thresholds=thresholds, centre=centre, spread=spread, **fitted)

    def chances(
        self, before: np.ndarray, predicted: np.ndarray, scale: Scale
    ) -> tuple[np.ndarray, np.ndarray]:
        """[B, 3] of each direction and [B, 4] of each magnitude. No change leaves the scale."""
        rows = _with_squares((np.column_stack([predicted - before, before]) - self.centre) / self.spread)
        furthest_down, furthest_up = (grades(end - before, self.thresholds)[:, None] for end in limits(scale))
        possible = (np.minimum(furthest_down, 0) <= GRADES) & (np.maximum(furthest_up, 0) >= GRADES)
        logits = rows @ np.array(self.coefficients).T + self.intercepts
        chances = softmax(np.where(possible, logits, -np.inf), axis=1)
        return chances @ np.eye(3)[np.sign(GRADES) + 1], chances @ np.eye(4)[np.abs(GRADES)]


def grades(change: np.ndarray, thresholds: tuple[float, ...]) -> np.ndarray:
    size = np.searchsorted(thresholds, np.abs(change) * (1 + ROUNDING))
    return np.where(change < 0, -size, size)


def scale_ends(scale: Scale, outcomes: np.ndarray) -> tuple[float, float]:
    """Where an end of the scale is not given, the furthest outcome stands for it."""
    low = np.nanmin(outcomes) if scale.min is None else scale.min
    return low, np.nanmax(outcomes) if scale.max is None else scale.max


def default_thresholds(scale: Scale, outcomes: np.ndarray) -> tuple[float, ...]:
    low, high = scale_ends(scale, outcomes)
    # Rounded, where it would otherwise give away two people's answers.
    width = high - low if None not in (scale.min, scale.max) else float(f"{high - low:.2g}")
    return tuple(float(f"{each:.6g}") for each in SHARES_OF_SCALE * width)


def limits(scale: Scale) -> tuple[float, float]:
    return -np.inf if scale.min is None else scale.min, np.inf if scale.max is None else scale.max


def _with_squares(columns: np.ndarray) -> np.ndarray:
    return np.hstack([columns, columns**2])


class ConformalMargins(Settings):
    """Conformal intervals' half-widths, by band of the prediction: errors are seldom alike along a scale."""

    edges: tuple[float, ...]
    widths: tuple[float, ...]

    @classmethod
    def fit(cls, predicted: np.ndarray, actual: np.ndarray) -> Self:
        bands = int(np.clip(len(actual) // PEOPLE_PER_BAND, 1, MOST_BANDS))
        edges = np.quantile(predicted, np.arange(1, bands) / bands)
        band = np.searchsorted(edges, predicted)
        errors = np.abs(actual - predicted)
        if np.bincount(band, minlength=bands).min() < PEOPLE_PER_BAND / 2:  # many predictions are tied
            return cls(edges=(), widths=(_conformal_quantile(errors),))
        widths = tuple(_conformal_quantile(errors[band == each]) for each in range(bands))
        return cls(edges=edges, widths=widths)

    def around(self, predicted: np.ndarray) -> np.ndarray:
        return np.array(self.widths)[np.searchsorted(self.edges, predicted)]


def _conformal_quantile(errors: np.ndarray) -> float:
    return float(np.sort(errors)[math.ceil(COVERAGE * (len(errors) + 1)) - 1])


class Start(Settings):
    """What the regression's change is added to: `outcome_pre`, or where there is none, the mean."""

    uses_pre: bool
    mean: float

    def before(self, people: pd.DataFrame) -> np.ndarray:
        """`outcome_pre`, or NaN."""
        if not self.uses_pre or "outcome_pre" not in people:
            return np.broadcast_to(np.nan, len(people))
        return np.asarray(people["outcome_pre"], dtype=float)

    def of(self, people: pd.DataFrame) -> np.ndarray:
        return np.nan_to_num(self.before(people), nan=self.mean)


class Baselines(Settings):
    """The simplest answers, from the people whom the model was fitted to."""

    mean: float
    direction: str | None
    magnitude: str | None


class Manifest(Settings):
    format_version: int = FORMAT_VERSION
    model: Model
    people: int
    candidates: dict[str, float]  # the cross-validated RMSE of each model that was tried
    propensities: Literal["logged", "estimated"] | None  # behind the weights, if there were any
    scale: Scale
    start: Start
    inputs: Inputs
    terms: Terms | None = None  # none in a log with no trajectories, or in format 1
    margins: ConformalMargins
    margins_without_pre: ConformalMargins
    changes: ChangeClassifier | None
    baselines: Baselines


class PredictorSummary(TypedDict):
    model: Model
    people: int
    candidates: dict[str, float]
    propensities: str | None
    refits: int
    thresholds: list[float] | None
    exposures: list[str]
    shrunk_exposures: list[str]
    flexible_exposures: list[str]
    moderators: list[str]
    choices_per_person: list[int] | None


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """The paper's predictor, from a person and their trajectory to an outcome. Satisfies `Predictor`."""

    manifest: Manifest
    regression: Regression

    @property
    def uses_trajectory(self) -> bool:
        """Whether it reads what was chosen. If not, every scenario gets the same outcomes."""
        return self.manifest.inputs.uses_trajectory

    def predict(self, states: States, arms: np.ndarray | None = None) -> Outcomes:
        fitted = self.manifest
        prediction = self._expected(states, arms)[0]
        before = fitted.start.before(states.tables.people)[states.person]
        known = ~np.isnan(before)
        margin = np.where(
            known, fitted.margins.around(prediction), fitted.margins_without_pre.around(prediction)
        )
        direction, magnitude = (np.full((len(states), len(one)), np.nan) for one in (DIRECTIONS, MAGNITUDES))
        if fitted.changes and known.any():
            chances = fitted.changes.chances(before[known], prediction[known], fitted.scale)
            direction[known], magnitude[known] = chances
        low, high = np.clip([prediction - margin, prediction + margin], *limits(fitted.scale))
        return Outcomes(prediction, low, high, direction, magnitude)

    def expected(self, states: States) -> np.ndarray:
        """[1 + refits, B] the expected outcome under the main fit, then under each refit."""
        return self._expected(states, None)

    def exposure(self, states: States) -> np.ndarray:
        """[B, E + 2] the mix of what was chosen, then the numbers of choices and declines, in like units."""
        terms = self.manifest.terms
        unit = np.sqrt(max(terms.usual_lengths[0], 1) if terms else 1)  # a count's standard deviation
        return np.hstack([self.manifest.inputs.encode_exposure(states), lengths(states) / unit])

    def odd_amount(self, states: States) -> np.ndarray:
        """[B] who made more or fewer choices than all but a few of the people it was fitted to."""
        fewest, most = self.manifest.terms.length_range if self.manifest.terms else (0, np.inf)
        chosen = lengths(states)[:, 0]
        return (chosen < fewest) | (chosen > most)

    def design(self, states: States, arms: np.ndarray | None = None) -> np.ndarray:
        """[B, K] the regression's columns."""
        inputs, terms = self.manifest.inputs, self.manifest.terms
        rows = inputs.encode(states, arms)
        if terms is None:
            return rows
        return terms.encode(inputs, rows, Amounts.of(inputs, states, terms.item_products(inputs)))

    def summary(self) -> PredictorSummary:
        fitted, terms = self.manifest, self.manifest.terms
        return {
            "model": fitted.model,
            "people": fitted.people,
            "candidates": fitted.candidates,
            "propensities": fitted.propensities,
            "refits": len(self.regression.linear.coefficients) - 1,
            "thresholds": list(fitted.changes.thresholds) if fitted.changes else None,
            "exposures": list(dict.fromkeys(fitted.inputs.exposure_sources)),
            "shrunk_exposures": fitted.inputs.shrunk_exposures,
            "flexible_exposures": terms.flexible_names(fitted.inputs) if terms else [],
            "moderators": terms.moderator_names(fitted.inputs) if terms else [],
            "choices_per_person": list(terms.length_range) if terms else None,
        }

    def save(self, store: Store) -> None:
        store.remove(MANIFEST)
        self.regression.save(store)
        store.write_json(MANIFEST, self.manifest.model_dump(mode="json"))

    def _expected(self, states: States, arms: np.ndarray | None) -> np.ndarray:
        fitted = self.manifest
        change = self.regression.predict(self.design(states, arms))
        start = fitted.start.before(states.tables.people)[states.person]
        return np.clip(np.nan_to_num(start, nan=fitted.start.mean) + change, *limits(fitted.scale))


def load_predictor(store: Store) -> OutcomeModel:
    manifest = Manifest.parse(store.read_manifest(MANIFEST, FORMAT_VERSION), f"{store.location}/{MANIFEST}")
    plain = plain_width(manifest.inputs, manifest.terms)
    return OutcomeModel(manifest, Regression.load(store, manifest.model, plain))


def predicted_outcomes(predictor: OutcomeModel, dataset: Dataset) -> pd.DataFrame:
    """A row for each person. `low` to `high` is a 90% interval."""
    if absent := _absent_columns(predictor.manifest.inputs, dataset):
        log.warning(
            "The model was fitted with %s, which this log lacks. Predictions will be less exact, and "
            "intervals may be too narrow.",
            ", ".join(absent),
        )
    parts = [predictor.predict(*batch) for batch in final_batches(dataset)]
    rows = [np.column_stack(list(vars(one).values())) for one in parts]
    columns = ["prediction", "low", "high", *(f"p_{name}" for name in (*DIRECTIONS, *MAGNITUDES))]
    return pd.DataFrame(np.vstack(rows), dataset.person_ids.rename("person_id"), columns).reset_index()


def _absent_columns(inputs: Inputs, dataset: Dataset) -> list[str]:
    arm = [name for name in inputs.arms.names if name not in dataset.people]
    return [*filter(None, dict.fromkeys(inputs.absent(dataset.tables))), *arm]


def sensitivity_bound(predictor: OutcomeModel, shift: np.ndarray) -> dict[str, float]:
    """How strong a hidden cause must be to explain away the linear part of a simulated difference.

    `shift` is the mean of `predictor.design` over one set of trajectories, less its mean over the other. A
    cause of strength `bound` could bring zero inside the 95% interval, and one of `to_zero` could erase it.
    """
    linear = predictor.regression.linear
    contrast = shift[predictor.manifest.inputs.exposure]
    own = slice(-len(contrast), None)
    variance = contrast @ linear.covariance[own, own] @ contrast
    t = contrast @ linear.coefficients[0, own] / np.sqrt(variance) if variance > 0 else 0.0
    freedom = float(linear.freedom)
    return {"bound": robustness_value(t, freedom, alpha=0.05), "to_zero": robustness_value(t, freedom)}


def robustness_value(t: float, freedom: float, alpha: float = 1.0) -> float:
    """Cinelli and Hazlett's robustness value, for a coefficient with this t statistic.

    It is the least share of the unexplained variance, both of the exposure and of the outcome, that a hidden
    cause must account for to leave a p-value of `alpha`.
    """
    partial = abs(t) / np.sqrt(freedom)
    critical = stats.t.ppf(1 - alpha / 2, freedom - 1) / np.sqrt(freedom - 1)
    if partial <= critical:
        return 0.0
    if partial * critical > 1:  # here a cause that explains less of the outcome does more harm
        return float((partial**2 - critical**2) / (1 + partial**2))
    excess = partial - critical
    return float((np.sqrt(excess**4 + 4 * excess**2) - excess**2) / 2)
