"""What a predictor takes and gives."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from grail.core.records import States

COVERAGE = 0.9  # of a prediction's interval
DIRECTIONS = ("down", "same", "up")
MAGNITUDES = ("none", "small", "medium", "large")


@dataclass(frozen=True, eq=False)
class Outcomes:
    """A change needs a starting point, so its probabilities are NaN for a person with no `outcome_pre`."""

    prediction: np.ndarray  # [B]
    low: np.ndarray  # [B]
    high: np.ndarray  # [B]
    direction: np.ndarray  # [B, 3] the chance of each of DIRECTIONS
    magnitude: np.ndarray  # [B, 4] the chance of each of MAGNITUDES


class Predictor(Protocol):
    """The states are those at the end of a trajectory, each with its whole history."""

    def predict(self, states: States, arms: np.ndarray | None = None) -> Outcomes:
        """`arms` [B] holds names. Only a model of a log that has no trajectories reads them."""
        ...

    def expected(self, states: States) -> np.ndarray:
        """[1 + refits, B] the expected outcome under the main fit, then under each bootstrap refit."""
        ...
