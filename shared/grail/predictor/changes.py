"""The chance of each direction and magnitude of change.

A change has a grade from -3 (large, down) through 0 (none) to 3 (large, up). The chances are fitted to the
grades themselves, so they suit a scale with a few steps, where many people do not move at all.
"""

from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from grail.core.records import Scale
from grail.core.settings import Settings

GRADES = np.arange(-3, 4)
SHARES_OF_SCALE = np.array([0.05, 0.1, 0.2])
ROUNDING = 1e-9  # 0.35 - 0.3 is a little under 0.05


class Changes(Settings):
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
        return cls(
            thresholds=thresholds,
            centre=centre,
            spread=spread,
            coefficients=model.coef_,
            intercepts=model.intercept_,
        )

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


def default_thresholds(scale: Scale, outcomes: np.ndarray) -> tuple[float, ...]:
    """Where an end of the scale is not given, the furthest outcome stands for it."""
    low = np.nanmin(outcomes) if scale.min is None else scale.min
    high = np.nanmax(outcomes) if scale.max is None else scale.max
    # Rounded, where it would otherwise give away two people's answers.
    width = high - low if None not in (scale.min, scale.max) else float(f"{high - low:.2g}")
    return tuple(float(f"{each:.6g}") for each in SHARES_OF_SCALE * width)


def limits(scale: Scale) -> tuple[float, float]:
    return -np.inf if scale.min is None else scale.min, np.inf if scale.max is None else scale.max


def _with_squares(columns: np.ndarray) -> np.ndarray:
    return np.hstack([columns, columns**2])
