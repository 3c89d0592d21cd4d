"""Who is simulated, where each of them starts, and what they really did from there."""

import numpy as np

from grail.core.randomness import id_keys, uniform
from grail.core.records import ABSENT, HISTORY_WINDOW, History, States
from grail.core.rollouts import Trajectories
from grail.logs.dataset import Dataset


class Population:
    """The log's people in a random order, over and over. Any first N of them are a fair sample."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._dataset = dataset
        self._order = dataset.members[uniform(seed, "population", id_keys(dataset.person_ids)).argsort()]
        actions = dataset.actions
        slates = actions[(actions["size"] > 0) & (actions["repeat"] == 0)]
        first_session = slates.groupby("person")["session_number"].transform("first")
        self._slates = slates[slates["session_number"] == first_session]
        # The action that each person starts before, or -1 for one who has none.
        self._start = np.full(len(dataset.people), -1)
        openers, firsts = actions.drop_duplicates("person"), self._slates.drop_duplicates("person")
        self._start[openers["person"]] = openers.index + 1
        self._start[firsts["person"]] = firsts.index
        self._opener = np.full(len(dataset.people), -1)
        self._opener[openers["person"]] = openers.index
        self._session = np.full(len(dataset.people), -1)
        for first in (openers, firsts):
            self._session[first["person"]] = first["session_number"]

    def __len__(self) -> int:
        return len(self._order)

    def take(self, numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The row of `people`, and the replicate, of each of these simulated people."""
        return self._order[numbers % len(self)], numbers // len(self)

    @property
    def with_slates(self) -> np.ndarray:
        return self._order[np.isin(self._order, self._slates["person"])]

    @property
    def longest_first_session(self) -> int:
        return int(self._slates["person"].value_counts().to_numpy().max(initial=0))

    def starts(self, person: np.ndarray) -> States:
        """Just before their first recorded slate or, if they have none, just after their first action."""
        ends = self._start[person]
        history = self._dataset.history(
            ends, ends - self._opener[person], self._session[person], HISTORY_WINDOW
        )
        return States(self._dataset.tables, person, history)

    def real(self, person: np.ndarray, steps: int) -> Trajectories:
        """What these distinct people chose from the slates of their first session that has any."""
        row_of = np.full(len(self._start), ABSENT)
        row_of[person] = np.arange(len(person))
        step = self._slates.groupby("person").cumcount().to_numpy()
        row = row_of[self._slates["person"]]
        kept = (row != ABSENT) & (step < steps)
        after = self._slates.index.to_numpy()[kept] + 1
        sessions = self._slates["session_number"].to_numpy()[kept]
        chosen = self._dataset.history(after, np.ones_like(after), sessions, window=1)
        actions = History.empty(len(person), steps)
        actions.put((row[kept], step[kept]), chosen[:, 0])
        return Trajectories(self.starts(person), actions)
