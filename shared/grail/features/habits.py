"""How each option compares with what the person chose before."""

import numpy as np

from grail.core.records import ABSENT, History, Slates
from grail.features.columns import Columns


def last_and_mean(eligible: np.ndarray) -> np.ndarray:
    """[B, 2, H] weights that pick the last of the eligible actions, and that average them."""
    from_the_end = eligible[:, ::-1].cumsum(axis=1)[:, ::-1]
    last = eligible & (from_the_end == 1)
    return np.stack([last, eligible / from_the_end[:, :1].clip(min=1)], axis=1).astype(np.float32)


def same_place(history: History, slates: Slates) -> np.ndarray:
    """[B, M, 2] whether the last choice was at this position, and the share that were."""
    same = slates.position[:, :, None] == history.position[:, None, :]
    return same.astype(np.float32) @ last_and_mean(history.position > 0).transpose(0, 2, 1)


def same_item(history: History, slates: Slates) -> np.ndarray:
    """[B, M, 3] whether this item was the last choice, the share of choices that it was, and whether any."""
    same = slates.item[:, :, None] == history.item[:, None, :]
    shares = same.astype(np.float32) @ last_and_mean(history.item != ABSENT).transpose(0, 2, 1)
    return np.concatenate([shares, shares[..., 1:] > 0], axis=2)


def likeness(options: np.ndarray, earlier: np.ndarray, columns: Columns) -> np.ndarray:
    """[B, M, ·] for each attribute, how far each option agrees with the last and with the mean choice."""
    widths = [1] * len(columns.numbers) + [len(values) for values in columns.categories.values()]
    attribute_of_column = np.eye(len(widths), dtype=np.float32).repeat(widths, axis=0)
    used = len(attribute_of_column)
    agreement = [(options[..., :used] * earlier[:, [kind], :used]) @ attribute_of_column for kind in (0, 1)]
    return np.concatenate(agreement, axis=2)
