"""Who is simulated, where each of them starts, and what they really did from there."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from grail.core.errors import InputError
from grail.core.protocols import Trajectories
from grail.core.randomness import id_keys, uniform
from grail.core.records import ABSENT, HISTORY_WINDOW, History, States, batches
from grail.logs.dataset import Dataset

MOST_CELLS = 2_000_000  # people times the steps of their histories, at once


class Population:
    """The log's people in a random order, over and over. Any first N of them are a fair sample."""

    def __init__(self, dataset: Dataset, seed: int) -> None:
        self._dataset = dataset
        self.weights = _survey_weights(dataset)  # for each row of `people`
        order = dataset.members[uniform(seed, "population", id_keys(dataset.person_ids)).argsort()]
        self._order = order[self.weights[order] > 0]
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
        # The actions of a person's later sessions end at `_end`, and there are `_later` of them.
        person, session = actions["person"].to_numpy(), actions["session_number"].to_numpy()
        self._end = np.searchsorted(person, np.arange(len(dataset.people)), side="right")
        self._last_session = np.append(-1, session)[self._end]
        self._later = np.bincount(person[session > self._session[person]], minlength=len(dataset.people))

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

    def afterwards(self, measure: Callable[[States], np.ndarray], trajectories: Trajectories) -> np.ndarray:
        """A row for each person when their outcome is measured.

        The simulated session stands in for their first. Their other sessions stay as they were logged.
        """
        person = trajectories.start.person
        earlier = self._start[person] - self._opener[person]
        width = earlier.max() + trajectories.actions.item.shape[1] + self._later[person].max()
        parts = batches(len(person), MOST_CELLS // width + 1)
        return np.concatenate(
            [measure(self._whole(person[rows], trajectories.actions[rows])) for rows in parts]
        )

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

    def _whole(self, person: np.ndarray, actions: History) -> States:
        dataset, start, later = self._dataset, self._start[person], self._later[person]
        earlier, last = start - self._opener[person], self._last_session[person]
        history = dataset.history(start, earlier, last, earlier.max(initial=1))
        if later.any():
            actions = replace(actions, same_session=actions.same_session & (later == 0)[:, None])
            actions = actions.then(dataset.history(self._end[person], later, last, later.max()))
        return Trajectories(States(dataset.tables, person, history), actions).final()


def _survey_weights(dataset: Dataset) -> np.ndarray:
    weights = dataset.people.reindex(columns=["weight"], fill_value=1.0)["weight"].to_numpy(float)
    if blank := np.isnan(weights[dataset.members]).sum():
        raise InputError(
            f"{blank:,} of the {len(dataset.members):,} people in {dataset.name} have no weight. Fill it in, "
            "with 0 for those to leave out, or remove the column."
        )
    if not weights[dataset.members].any():
        raise InputError(f"Nobody in {dataset.name} has a weight above 0. Fill that column in, or remove it.")
    return weights
