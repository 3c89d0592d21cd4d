"""The direction of opinion change as a choice among three, and the answers that need no language model."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from grail.core.outcomes import DIRECTIONS
from grail.core.records import ABSENT, Choices, Slates
from grail.evaluation.outcomes import split_obstacle
from grail.logs.dataset import Dataset
from grail.logs.splits import Split
from grail.predictor.changes import default_thresholds, grades
from grail.predictor.fitting import FEWEST_PEOPLE, fit_part, outcome_obstacle
from grail.predictor.model import predicted_outcomes
from grail.predictor.settings import PredictorSettings
from grail.predictor.trajectories import final_states, numbers

NO_CHANGE, MOST_COMMON = "no change", "most common"
PREDICTORS = {f"{model} predictor": model for model in ("linear", "knn", "xgboost")}
ANSWERERS = (NO_CHANGE, MOST_COMMON, *PREDICTORS)
SMOOTHING = 0.5  # people added to each direction


def direction_obstacle(dataset: Dataset, split: Split) -> str | None:
    both = _with_both(dataset)
    if len(both.members) < FEWEST_PEOPLE:
        return (
            f"Opinion change was not scored. That takes {FEWEST_PEOPLE} people with an outcome_pre and an "
            f"outcome_post, and the log has {len(both.members)}."
        )
    return outcome_obstacle(both) or split_obstacle(both, split)


@dataclass(frozen=True, eq=False)
class Directions:
    dataset: Dataset  # the people who answered twice
    thresholds: tuple[float, ...]
    choices: Choices  # a row for each of them, with DIRECTIONS as the options

    @classmethod
    def of(cls, dataset: Dataset, same_within: float | None) -> Self:
        dataset = _with_both(dataset)
        before, after = numbers(dataset, "outcome_pre"), numbers(dataset, "outcome_post")
        thresholds = default_thresholds(dataset.tables.scale, np.append(before, after))
        if same_within:
            thresholds = (same_within, *(max(thresholds[size], same_within * 2**size) for size in (1, 2)))
        places = np.tile(np.arange(len(DIRECTIONS)), (len(before), 1))
        slates = Slates(places, np.full_like(places, ABSENT), places + 1)
        moved = np.sign(grades(after - before, thresholds)) + 1
        return cls(dataset, thresholds, Choices(final_states(dataset), slates, moved, can_decline=False))

    def answer(self, name: str, held: np.ndarray, seed: int) -> np.ndarray:
        """[B, 3] for the people in the mask `held`, from the others."""
        if name == NO_CHANGE:
            return np.tile(np.array(DIRECTIONS) == "same", (held.sum(), 1)).astype(float)
        if name == MOST_COMMON:
            counts = np.bincount(self.choices.chosen[~held], minlength=len(DIRECTIONS)) + SMOOTHING
            return np.tile(counts / counts.sum(), (held.sum(), 1))
        values = {"model": PREDICTORS[name], "refits": 0, "thresholds": self.thresholds}
        inside, outside = (self.dataset.subset(self.dataset.members[rows]) for rows in (~held, held))
        predicted: pd.DataFrame = predicted_outcomes(
            fit_part(inside, PredictorSettings.parse(values, name), seed), outside
        )
        return np.asarray(predicted[[f"p_{direction}" for direction in DIRECTIONS]])


def _with_both(dataset: Dataset) -> Dataset:
    change = numbers(dataset, "outcome_post") - numbers(dataset, "outcome_pre")
    return dataset.subset(dataset.members[~np.isnan(change)])
