"""The doubly robust estimate for a sequence of slates, after Jiang and Li.

For each step, last to first, a regression learns the outcome to expect from the state and the slate, if the
scenario takes over afterwards. The weights then correct its errors. People are valued by other folds' fits.
"""

from dataclasses import dataclass

import numpy as np

from grail.core.progress import track
from grail.predictor.linear import Linear

FEWEST_TO_FIT = 10


@dataclass(frozen=True, eq=False)
class Steps:
    """A row for each logged slate, by person and then by turn."""

    person: np.ndarray  # from 0
    turn: np.ndarray  # from 0
    weight: np.ndarray  # the importance weight of the trajectory up to and including this slate
    logged: np.ndarray  # [S, K] the state, and the slate that was shown
    proposed: np.ndarray  # [S, K] the state, and the mean of the scenario's slates
    free: np.ndarray  # [K] the columns that are not shrunk


def doubly_robust_terms(steps: Steps, outcomes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """A value for each person. Their mean is the estimate."""
    terms = np.empty(len(outcomes))
    for fold in track(np.unique(folds), "Fitting outcomes by step"):
        terms[folds == fold] = _terms(steps, outcomes, folds != fold)[folds == fold]
    return terms


def _terms(steps: Steps, outcomes: np.ndarray, training: np.ndarray) -> np.ndarray:
    value, correction = outcomes.copy(), np.zeros(len(outcomes))
    for turn in range(steps.turn.max(), -1, -1):
        rows = np.flatnonzero(steps.turn == turn)
        people = steps.person[rows]
        known = training[people]
        if known.sum() >= FEWEST_TO_FIT:
            alike = np.ones((1, known.sum()))
            model = Linear.fit(steps.logged[rows[known]], value[people[known]], alike, steps.free)
            logged, proposed = model.predict(steps.logged[rows])[0], model.predict(steps.proposed[rows])[0]
        else:
            logged = proposed = outcomes[training].mean()
        correction[people] += steps.weight[rows] * (value[people] - logged)
        value[people] = proposed
    return value + correction
