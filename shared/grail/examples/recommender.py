"""The recommender that fills the example world's log."""

import numpy as np

from grail.core.records import ABSENT, Slates, States

SLATE_SIZE = 4
ARM_FACTORS = {"balanced": 1.0, "leans_for": 1.5, "leans_against": 1 / 1.5}


class TiltedRecommender:
    """Draws items without replacement, and shows them in the order drawn.

    An item "for" has `factor` times the weight of any other. The factor is one number, or one for each state.
    """

    def __init__(self, factor: float | np.ndarray = 1.0) -> None:
        self.factor = factor

    def draw(self, states: States, draws: np.random.Generator) -> Slates:
        weights = self._weights(states)
        # Exponential clocks ring in the order of weighted draws without replacement.
        item = (draws.exponential(size=weights.shape) / weights).argsort(axis=1)[:, :SLATE_SIZE]
        position = np.broadcast_to(np.arange(1, SLATE_SIZE + 1), item.shape)
        return Slates(item, np.full_like(item, ABSENT), position)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        """[B] the chance of showing each slate, in its order."""
        weights = self._weights(states)
        drawn = np.take_along_axis(weights, slates.item, axis=1)
        left = weights.sum(axis=1, keepdims=True) - drawn.cumsum(axis=1) + drawn
        return (drawn / left).prod(axis=1)

    def _weights(self, states: States) -> np.ndarray:
        stance = states.tables.items["stance"]
        return np.where(stance.to_numpy() == "for", np.broadcast_to(self.factor, len(states))[:, None], 1.0)
