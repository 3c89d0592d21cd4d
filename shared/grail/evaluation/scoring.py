"""One policy's answers on a set of slates, as a table that can be stored and joined across folds."""

from dataclasses import replace

import numpy as np
import pandas as pd

from grail.core.metrics import batch_size, predict
from grail.core.protocols import Policy
from grail.core.randomness import generator
from grail.core.records import Choices, Slates

REORDERED_BATCHES = 2  # a sample will do, and a language model is slow


def score(policy: Policy, choices: Choices, seed: int, *, reorder: bool = True) -> pd.DataFrame:
    """A column of probabilities for each choice, and `order_shift` for the slates that were reordered."""
    probabilities = predict(policy, choices)
    if not reorder:
        return pd.DataFrame(probabilities).add_prefix("p").assign(order_shift=np.nan)
    draws = generator(seed, "reorder")
    rows = draws.permutation(len(choices))[: REORDERED_BATCHES * batch_size(policy, choices)]
    slates, order = _reordered(choices.slates[rows], draws)
    moved = predict(policy, replace(choices[rows], slates=slates))
    before = np.take_along_axis(probabilities[rows], order, axis=1)
    shift = np.full(len(choices), np.nan)
    shift[rows] = np.abs(moved - before).sum(axis=1) / 2
    return pd.DataFrame(probabilities).add_prefix("p").assign(order_shift=shift)


def probabilities_of(scores: pd.DataFrame) -> np.ndarray:
    return scores.drop(columns="order_shift").to_numpy()


def _reordered(slates: Slates, draws: np.random.Generator) -> tuple[Slates, np.ndarray]:
    """The same options dealt to the same positions at random, and [B, M + 1] where each came from."""
    keys = np.where(slates.shown, draws.random(slates.item.shape), 2)
    order = np.pad(keys, ((0, 0), (0, 1)), constant_values=3).argsort(axis=1, kind="stable")
    item, offer = (
        np.take_along_axis(values, order[:, :-1], axis=1) for values in (slates.item, slates.offer)
    )
    return Slates(item, offer, slates.position), order
