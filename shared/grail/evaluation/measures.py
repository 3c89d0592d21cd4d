"""How well one policy's probabilities describe what people chose."""

from typing import Any

import numpy as np

from grail.core.metrics import log_losses
from grail.core.records import Choices
from grail.evaluation.intervals import Bootstrap
from grail.evaluation.shares import by_level

BINS = 10
TIE = 1e-9


def slate_measures(probabilities: np.ndarray, chosen: np.ndarray) -> dict[str, np.ndarray]:
    """Each is [N], and is reported as its mean."""
    return {
        "log_loss": log_losses(probabilities, chosen),
        "top_1": top(probabilities, chosen, 1),
        "top_2": top(probabilities, chosen, 2),
        "consistency_4": (probabilities**4).sum(axis=1),  # the chance that four draws all agree
    }


def top(probabilities: np.ndarray, chosen: np.ndarray, count: int) -> np.ndarray:
    """The chance that the real choice is among the likeliest, when ties are broken at random."""
    own = probabilities[np.arange(len(chosen)), chosen][:, None]
    above = (probabilities > own + TIE).sum(axis=1)
    level = (np.abs(probabilities - own) <= TIE).sum(axis=1)
    return np.clip((count - above) / level, 0, 1)


def calibration(probabilities: np.ndarray, choices: Choices, bootstrap: Bootstrap) -> dict[str, Any]:
    """Each option's stated probability against how often such options were chosen, in equal bins."""
    bins = (probabilities * BINS).astype(int).clip(max=BINS - 1)
    options, stated, happened = (
        by_level(values, bins, BINS) for values in (choices.allowed, probabilities, choices.one_hot)
    )
    counts = options.sum(axis=0)
    curve = [
        {"options": int(count), "stated": float(said / count), "observed": float(seen / count)}
        for count, said, seen in zip(counts, stated.sum(axis=0), happened.sum(axis=0), strict=True)
        if count
    ]
    return {"error": bootstrap.distance((stated - happened) / options.sum(axis=1).mean()), "curve": curve}
