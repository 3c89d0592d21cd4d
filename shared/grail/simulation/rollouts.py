"""Rollouts (the GRAIL paper's Algorithm 1): who is simulated, and their sessions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Self

import numpy as np
import safetensors.numpy

from grail.core.errors import InputError
from grail.core.protocols import Policy, Predictor, Step, Trajectories
from grail.core.randomness import id_keys, uniform
from grail.core.records import ABSENT, DECLINED, HISTORY_WINDOW, Choices, History, Slates, States, batches
from grail.logs.dataset import Dataset
from grail.simulation.keys import Keys
from grail.simulation.recommender import Recommender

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
        """The states just before each person's first slate or, with none, just after their first action."""
        ends = self._start[person]
        history = self._dataset.history(
            ends, ends - self._opener[person], self._session[person], HISTORY_WINDOW
        )
        return States(self._dataset.tables, person, history)

    def final_states(self, trajectories: Trajectories) -> Iterator[States]:
        """Each person when their outcome is measured, a bounded number at a time.

        The simulated session stands in for their first. Their other sessions stay as they were logged.
        """
        person = trajectories.start.person
        earlier = self._start[person] - self._opener[person]
        width = earlier.max() + trajectories.actions.item.shape[1] + self._later[person].max()
        for rows in batches(len(person), MOST_CELLS // width + 1):
            yield self._whole(person[rows], trajectories.actions[rows])

    def afterwards(self, measure: Callable[[States], np.ndarray], trajectories: Trajectories) -> np.ndarray:
        """A row for each person, from their final state."""
        return np.concatenate([measure(states) for states in self.final_states(trajectories)])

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


@dataclass(frozen=True)
class SlateEnvironment:
    """Algorithm 1: retrieve a slate, choose from it, and go on from there. Satisfies `Environment`."""

    recommender: Recommender
    can_decline: bool
    seed: int

    def steps(self, policy: Policy, states: States, replicate: np.ndarray) -> Iterator[Step]:
        """Yields each step of a session from every state, until the horizon or until all have ended."""
        scenario, rows = self.recommender.scenario, np.arange(len(states))
        keys = Keys.of(states, self.seed, replicate, 0)
        for _ in range(scenario.horizon):
            if not len(rows):
                return
            slates = self.recommender.slates(states, keys)
            if not (going := slates.sizes > 0).all():
                if not going.any():
                    return
                rows, states, slates, keys = rows[going], states[going], slates[going], keys[going]
            probabilities = policy.probabilities(states, slates)
            chosen = self._choose(probabilities, slates, keys)
            yield Step(rows, Choices(states, slates, chosen, self.can_decline), probabilities)
            states, keys = states.after(slates, chosen), replace(keys, step=keys.step + 1)
            if scenario.decline_ends_session:
                going = chosen != DECLINED
                rows, states, keys = rows[going], states[going], keys[going]

    def _choose(self, probabilities: np.ndarray, slates: Slates, keys: Keys) -> np.ndarray:
        """Samples by Gumbel-max. The noise is keyed by item, so scenarios have common random numbers."""
        items = np.ascontiguousarray(slates.item.T)
        options = np.zeros((len(items) + 1, len(slates.item)), dtype=np.uint64)
        options[:-1] = self.recommender.item_keys[items]
        for gap in range(1, len(items)):  # each copy of an item on a slate gets noise of its own
            options[gap:-1] += items[gap:] == items[:-gap]
        first = (probabilities / -np.log(keys.uniform("choice", options.T))).argmax(axis=1)
        return np.where(first == len(items), DECLINED, first)


@dataclass(frozen=True, eq=False)
class Rollouts:
    """A batch of finished sessions."""

    trajectories: Trajectories
    replicate: np.ndarray  # [B]
    slates: np.ndarray  # [B, T, M] rows of Tables.items
    probability: np.ndarray  # [B, T] of what was chosen
    outcome: np.ndarray  # [B, 1 + refits], or [B, 0] with no predictor

    @classmethod
    def of(cls, environment: SlateEnvironment, policy: Policy, start: States, replicate: np.ndarray) -> Self:
        """Runs a session from each state, and records it."""
        shape = len(start), environment.recommender.scenario.horizon
        actions, probability, shown = History.empty(*shape), np.zeros(shape), []
        # A step holds whole histories, so each is let go before the next.
        for number, step in enumerate(environment.steps(policy, start, replicate)):
            made, rows = step.choices, slice(None) if len(step.rows) == len(start) else step.rows
            actions.put((rows, number), History.of_choice(made.slates, made.chosen)[:, 0])
            probability[rows, number] = step.probabilities[np.arange(len(made)), made.chosen]
            shown.append((rows, made.slates.item))
        width = max((items.shape[1] for _, items in shown), default=1)
        slates = np.full((*shape, width), ABSENT, dtype=np.int32)
        for number, (rows, items) in enumerate(shown):
            slates[rows, number, : items.shape[1]] = items
        return cls(Trajectories(start, actions), replicate, slates, probability, np.zeros((len(start), 0)))

    def with_outcomes(self, predictor: Predictor, population: Population) -> Self:
        """With the predictor's outcome after each session: the last line of Algorithm 1."""
        outcome = population.afterwards(lambda states: predictor.expected(states).T, self.trajectories)
        return replace(self, outcome=outcome)

    def to_bytes(self) -> bytes:
        """The stored form. It points into the log's tables, and means nothing without them."""
        own = {name: value for name, value in vars(self).items() if name != "trajectories"}
        arrays = vars(self.trajectories.actions) | own | {"person": self.trajectories.start.person}
        return safetensors.numpy.save({name: np.ascontiguousarray(array) for name, array in arrays.items()})

    @classmethod
    def from_bytes(cls, parts: Iterable[bytes], population: Population) -> Self:
        """The sessions of all these parts, in their order."""
        loaded = [safetensors.numpy.load(part) for part in parts]
        arrays = {name: np.concatenate([part[name] for part in loaded]) for name in loaded[0]}
        actions = History(*(arrays.pop(field.name) for field in fields(History)))
        return cls(Trajectories(population.starts(arrays.pop("person")), actions), **arrays)
