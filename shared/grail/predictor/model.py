"""A fitted predictor, and how it is stored."""

import logging
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from grail.core.outcomes import DIRECTIONS, MAGNITUDES, Outcomes, Predictor
from grail.core.records import Scale, States
from grail.core.settings import Settings
from grail.core.store import Store
from grail.logs.dataset import Dataset
from grail.predictor.changes import Changes, limits
from grail.predictor.inputs import Inputs
from grail.predictor.intervals import Margins
from grail.predictor.regression import Model, Regression
from grail.predictor.terms import Amounts, Terms, lengths, plain_width
from grail.predictor.trajectories import final_batches

FORMAT_VERSION = 2
MANIFEST = "predictor.json"

log = logging.getLogger(__name__)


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
    margins: Margins
    margins_without_pre: Margins
    changes: Changes | None
    baselines: Baselines


@dataclass(frozen=True, eq=False)
class OutcomeModel:
    """Satisfies `Predictor`."""

    manifest: Manifest
    regression: Regression

    @property
    def uses_trajectory(self) -> bool:
        """If not, every scenario gets the same outcomes."""
        return self.manifest.inputs.uses_trajectory

    def predict(self, states: States, arms: np.ndarray | None = None) -> Outcomes:
        fitted = self.manifest
        prediction = self._expected(states, arms)[0]
        before = fitted.start.before(states.tables.people)[states.person]
        known = ~np.isnan(before)
        margin = np.where(
            known, fitted.margins.around(prediction), fitted.margins_without_pre.around(prediction)
        )
        direction, magnitude = (
            np.full((len(states), len(each)), np.nan) for each in (DIRECTIONS, MAGNITUDES)
        )
        if fitted.changes and known.any():
            chances = fitted.changes.chances(before[known], prediction[known], fitted.scale)
            direction[known], magnitude[known] = chances
        low, high = np.clip([prediction - margin, prediction + margin], *limits(fitted.scale))
        return Outcomes(prediction, low, high, direction, magnitude)

    def expected(self, states: States) -> np.ndarray:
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
        return terms.encode(inputs, rows, Amounts.of(inputs, states)) if terms else rows

    def summary(self) -> dict[str, Any]:
        fitted, terms = self.manifest, self.manifest.terms
        return fitted.model_dump(mode="json", include={"model", "people", "candidates", "propensities"}) | {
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


def predicted_outcomes(predictor: Predictor, dataset: Dataset) -> pd.DataFrame:
    """A row for each person. `low` to `high` is a 90% interval."""
    if isinstance(predictor, OutcomeModel) and (
        absent := _absent_columns(predictor.manifest.inputs, dataset)
    ):
        log.warning(
            "The model was fitted with %s, which this log lacks. Predictions will be less exact, and "
            "intervals may be too narrow.",
            ", ".join(absent),
        )
    parts = [predictor.predict(*batch) for batch in final_batches(dataset)]
    rows = [
        np.column_stack([one.prediction, one.low, one.high, one.direction, one.magnitude]) for one in parts
    ]
    columns = ["prediction", "low", "high", *(f"p_{name}" for name in (*DIRECTIONS, *MAGNITUDES))]
    return pd.DataFrame(np.vstack(rows), dataset.person_ids.rename("person_id"), columns).reset_index()


def _absent_columns(inputs: Inputs, dataset: Dataset) -> list[str]:
    arm = [name for name in inputs.arms.names if name not in dataset.people]
    return [*filter(None, dict.fromkeys(inputs.absent(dataset.tables))), *arm]
