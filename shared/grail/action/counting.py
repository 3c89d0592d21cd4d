"""Two rules that only count: the most chosen item, and the usual position in a slate of each size."""

from typing import Any, Self

import numpy as np
import pandas as pd

from grail.action.calibration import Calibration
from grail.core.records import DECLINED, Choices, Slates, States
from grail.core.store import Store

SMOOTHING = 0.5  # choices added to each position


class MostFrequentPolicy:
    """Favours the option that was chosen most often in training."""

    kind = "most-frequent"

    def __init__(self, counts: dict[str, int], calibration: Calibration, can_decline: bool) -> None:
        self.counts, self.calibration, self.can_decline = counts, calibration, can_decline
        self._counts = pd.Series(counts, dtype=float)

    @classmethod
    def fit(cls, choices: Choices) -> Self:
        items, person = choices.slates.item, choices.states.person
        slate, column = choices.one_hot[:, :-1].nonzero()
        picks = pd.DataFrame({"person": person[slate], "item": items[slate, column]})
        ids = choices.states.tables.items.index
        counts = np.bincount(picks["item"], minlength=len(ids))
        # Without the person's own picks, the counts are those that a new person would meet.
        asked = pd.MultiIndex.from_arrays([person.repeat(items.shape[1]), items.ravel()])
        own = picks.value_counts().reindex(asked, fill_value=0).to_numpy().reshape(items.shape)
        calibration = Calibration.fit(_scores(counts[items] - own), choices.allowed, choices.one_hot)
        chosen = dict(zip(ids[counts > 0], counts[counts > 0].tolist(), strict=True))
        return cls(chosen, calibration, choices.can_decline)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        ids = states.tables.items.index[slates.item.ravel()]
        counts = self._counts.reindex(ids, fill_value=0).to_numpy().reshape(slates.item.shape)
        return self.calibration.probabilities(_scores(counts), slates.allowed(self.can_decline))

    def save(self, store: Store) -> None:
        stored = {"counts": self.counts, "calibration": self.calibration.model_dump()}
        store.write_json("counts.json", {**stored, "can_decline": self.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored = store.read_json("counts.json")
        return cls(calibration=Calibration.parse(stored.pop("calibration"), store.location), **stored)


class PositionBySizePolicy:
    """Scores far above `position` only where the size of a slate gives the choice away."""

    kind = "position-by-size"

    def __init__(self, counts: list[list[int]], can_decline: bool) -> None:
        self.counts = np.array(counts)  # by size, then by place in the slate, with declining last
        self.can_decline = can_decline

    @classmethod
    def fit(cls, choices: Choices) -> Self:
        counts = np.zeros((choices.slates.item.shape[1] + 1,) * 2, dtype=int)
        np.add.at(counts, (choices.slates.sizes, choices.chosen), 1)
        return cls(counts.tolist(), choices.can_decline)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        width = slates.item.shape[1]
        places = np.pad(self.counts[:, :-1], ((0, width), (0, width)))[slates.sizes, :width]
        declines = np.pad(self.counts[:, DECLINED], (0, width))[slates.sizes]
        counts = (np.column_stack([places, declines]) + SMOOTHING) * slates.allowed(self.can_decline)
        return counts / counts.sum(axis=1, keepdims=True)

    def save(self, store: Store) -> None:
        store.write_json("counts.json", {"counts": self.counts.tolist(), "can_decline": self.can_decline})

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        return cls(**store.read_json("counts.json"))


def _scores(counts: np.ndarray) -> np.ndarray:
    return np.pad(np.log1p(counts), ((0, 0), (0, 1)))
