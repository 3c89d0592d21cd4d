"""How watching moves opinion in the example world."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.stats import norm

from grail.core.records import ABSENT, States

PERSISTENCE = 0.7  # of an opinion's distance from the middle of the scale
EFFECT = 0.2  # of watching only items "for", against watching only items "against"
NOISE = 0.06
HIDDEN_PUSH = 0.045  # of one standard deviation of the hidden cause, on the outcome


@dataclass(frozen=True)
class Confounding:
    """The share of otherwise unexplained variance that the hidden cause explains (partial R²)."""

    watching: float  # of the share of items "for", given outcome_pre
    outcome: float  # of outcome_post, given outcome_pre and that share

    @property
    def strength(self) -> float:
        """A cause this strong on both sides is at least as strong as the planted one."""
        return max(self.watching, self.outcome)


def share_for(states: States) -> np.ndarray:
    """[B] the share of the items watched that are "for". A half for a person who watched nothing."""
    watched = states.history.item != ABSENT
    sides = np.where(states.tables.items["stance"].to_numpy() == "for", 0.5, -0.5)
    return 0.5 + (sides[states.history.item] * watched).sum(axis=1) / np.maximum(watched.sum(axis=1), 1)


def true_outcome(states: States, effect: float = EFFECT) -> np.ndarray:
    """[B] the expected `outcome_post` after these trajectories, in a world with no hidden cause."""
    centre = _centre(states, effect)
    return _mean_excess(centre) - _mean_excess(centre - 1)


def draw_outcome(states: States, effect: float, hidden: np.ndarray, draws: np.random.Generator) -> np.ndarray:
    unclipped = _centre(states, effect) + HIDDEN_PUSH * hidden + draws.normal(0, NOISE, len(states))
    return unclipped.clip(0, 1).round(3)


def measure_confounding(states: States, outcome: np.ndarray, hidden: np.ndarray) -> Confounding:
    columns = {"hidden": hidden, "pre": _before(states), "share": share_for(states), "post": outcome}
    table = pd.DataFrame(columns)
    return Confounding(_partial_r2(table.drop(columns="post")), _partial_r2(table))


def _before(states: States) -> np.ndarray:
    return np.asarray(states.tables.people["outcome_pre"])[states.person]


def _centre(states: States, effect: float) -> np.ndarray:
    return 0.5 + PERSISTENCE * (_before(states) - 0.5) + effect * (share_for(states) - 0.5)


def _mean_excess(centre: np.ndarray) -> np.ndarray:
    """The mean of max(0, centre + noise)."""
    return centre * norm.cdf(centre / NOISE) + NOISE * norm.pdf(centre / NOISE)


def _partial_r2(table: pd.DataFrame) -> float:
    """Between the first column and the last, given the others."""
    precision = np.linalg.pinv(table.cov().fillna(0).to_numpy())
    return float(precision[0, -1] ** 2 / (precision[0, 0] * precision[-1, -1]))
