"""Training examples of answers, and the base of the families that learn from them.

A model has to answer from any subset of a person's answers, from none to all, and with any trait unknown.
So examples hide those at random. E stands for the number of examples, and N for the answers to predict.
"""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse, special

from grail.core.answers import UNKNOWN, Answers, Unknown
from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.randomness import assign_folds, generator
from grail.core.records import batches
from grail.core.store import Store
from grail.respondents.family import RespondentFamily
from grail.respondents.inputs import Inputs

BATCH = 4096  # rows that are encoded at once
HIDDEN = 0.02  # the chance that an example lacks one trait or condition, and again that it lacks all traits
FORGOTTEN = 0.04  # the share of people some of whose earlier answers are hidden
BLIND = 0.3  # the share of later answers that are also learnt with all of them hidden
INNER_FOLDS, MOST_FITTED = 5, 3
FEWEST_PEOPLE = 2 * SMALLEST_GROUP
ENOUGH_HELD_OUT = 4000  # answers, at which no further inner fold is fitted
SAMPLE = 4000  # examples that a fixed sample of a survey has, if its people are fewer
MOST_COPIES = 8
MOST_TUNED = 150_000  # answers, shared among the questions, past which the inner folds hold a sample
FEWEST_TUNED, FEWEST_TUNED_GROUPS = 20_000, 100  # answers to each question, and people or groups, in it


@dataclass(frozen=True, eq=False)
class Batch:
    """Inputs, and the answers to predict from them. In a survey, one example serves many answers."""

    inputs: np.ndarray  # [E, D]
    example: np.ndarray  # [N]
    question: np.ndarray
    option: np.ndarray
    row: np.ndarray  # in the `Answers`
    repeats: float = 1.0  # how often it holds each answer, on average


@dataclass(frozen=True, eq=False)
class Examples:
    """Every known answer of a data set, encoded once."""

    inputs: Inputs
    answers: Answers
    encoded: (
        np.ndarray
    )  # [E, D]. In a survey it holds all of the person's answers, of which `batch` hides some.
    targets: sparse.csr_array  # [E, rows] the rows that each example is for
    person: np.ndarray  # [E]
    chosen: np.ndarray  # the examples that belong to this part

    @classmethod
    def of(cls, answers: Answers, seed: int, inputs: Inputs | None = None) -> Self:
        inputs, rows = inputs or Inputs.fit(answers), answers.known
        if inputs.survey:
            keys = answers.conditions.iloc[rows].set_axis(range(answers.conditions.shape[1]), axis=1)
            keys = keys.assign(person=answers.person[rows])
            example = keys.groupby(list(keys), dropna=False, sort=False).ngroup().to_numpy()
            first = rows[np.unique(example, return_index=True)[1]]
            encoded = _encoded(inputs, answers.blanked(), first)
            option = inputs.starts[answers.question[rows]] + answers.option[rows]
            shape = len(answers.people), inputs.block.shape[0]
            times = answers.rows.iloc[rows].groupby(["person", "question"])["option"].transform("size")
            weight = 1 / times.to_numpy(np.float32)
            given = sparse.csr_array((weight, (answers.person[rows], option)), shape=shape)
            encoded[:, inputs.answers.start :] = (given @ inputs.block)[answers.person[first]].toarray()
        else:
            blind = _learnt_twice(answers, seed)
            encoded = np.vstack(
                [
                    _encoded(inputs, _forgetful(answers, seed), rows),
                    _encoded(inputs, answers.blanked(), blind),
                ]
            )
            first = rows = np.r_[rows, blind]
            example = np.arange(len(rows))
        targets = sparse.csr_array(
            (np.ones(len(rows), bool), (example, rows)), shape=(len(first), len(answers))
        )
        return cls(inputs, answers, encoded, targets, answers.person[first], np.arange(len(first)))

    def __len__(self) -> int:
        return len(self.chosen)

    def inner_folds(self, seed: int) -> list[tuple[Self, Self]]:
        """Parts to fit to and to hold out, with people and groups whole. Large data needs only one pair.

        Where changing partners link everybody into a few sessions, only people stay whole. These folds choose
        how closely to fit, and no score is reported from them. Of very large data they hold a sample, since
        the search would otherwise grow longer with the data, as well as slower at each step.
        """
        clusters, cluster = np.unique(self.answers.clusters[self.person], return_inverse=True)
        if len(clusters) < FEWEST_PEOPLE:
            clusters, cluster = np.unique(self.person, return_inverse=True)
        if len(clusters) < FEWEST_PEOPLE:
            raise InputError(
                f"This model needs answers from at least {FEWEST_PEOPLE} people, and has {len(clusters)} to "
                "be fitted to, not counting any who are held out. --respondent shares needs fewer."
            )
        turn = assign_folds(self.answers.people.index[clusters], len(clusters), seed)[cluster]
        tuned = np.flatnonzero(self._among_first(turn))
        fold = turn[tuned] % INNER_FOLDS
        needed = min(-(-ENOUGH_HELD_OUT * INNER_FOLDS // self.targets.nnz), MOST_FITTED)
        parts = [(tuned[fold != held], tuned[fold == held]) for held in range(needed)]
        return [(replace(self, chosen=kept), replace(self, chosen=held)) for kept, held in parts]

    def _among_first(self, turn: np.ndarray) -> np.ndarray:
        """[E] whether an example's turn comes before one of its group's questions has answers enough."""
        if self.targets.nnz <= MOST_TUNED:
            return np.ones(len(turn), bool)
        example, row = self.targets.nonzero()
        turns = pd.Series(turn[example])
        place = turns.groupby(self.answers.question[row]).rank(method="min")
        enough = max(MOST_TUNED // len(self.inputs.sizes), FEWEST_TUNED)
        return np.asarray(np.isin(turn, turns[place <= enough]) | (turn < FEWEST_TUNED_GROUPS))

    def batch(self, examples: np.ndarray, random: np.random.Generator) -> Batch:
        """These of `chosen`, each with a new draw of what is hidden."""
        inputs, encoded = self.inputs, self.encoded[examples]
        sources = inputs.circumstances.sources
        shown = random.random((len(examples), sources.max(initial=0) + 1), dtype=np.float32) > HIDDEN
        encoded[:, : len(sources)] *= shown[:, sources]
        encoded[random.random(len(examples)) < HIDDEN, inputs.traits] = 0
        example, row = self.targets[examples].nonzero()
        question = self.answers.question[row]
        if inputs.survey:
            share = np.clip(random.uniform(-0.03, 1, (len(examples), 1)), 0, 1)
            shown = random.random((len(examples), len(inputs.sizes)), dtype=np.float32) < share
            encoded[:, inputs.answers] *= shown[:, inputs.score_question]
            encoded[:, inputs.flags] *= shown
            example, row, question = (part[~shown[example, question]] for part in (example, row, question))
        return Batch(encoded, example, question, self.answers.option[row], row)

    def sample(self, seed: int) -> Batch:
        """All of them, for a model that takes its examples at once. A small survey is drawn several times."""
        copies = int(np.clip(SAMPLE // len(self), 1, MOST_COPIES)) if self.inputs.survey else 1
        batch = self.batch(np.tile(self.chosen, copies), generator(seed, "sample"))
        return replace(batch, repeats=max(len(batch.row) / self.targets[self.chosen].nnz, 1))

    def blind(self) -> Batch:
        """Every answer of the data set once, with no other seen."""
        answers, rows = self.answers, self.answers.known
        if self.inputs.survey:
            (example, rows), encoded = self.targets.nonzero(), self.encoded.copy()
            encoded[:, self.inputs.answers.start :] = 0
        else:
            example, encoded = np.arange(len(rows)), _encoded(self.inputs, answers.blanked(), rows)
        return Batch(encoded, example, answers.question[rows], answers.option[rows], rows)


class Supervised(RespondentFamily):
    """A family that reads `Inputs`, and chooses how closely to fit on people whom it holds out."""

    inputs: Inputs

    @classmethod
    @abstractmethod
    def tune(cls, examples: Examples, held_out: Batch, settings: Any, seed: int) -> Self:
        """Fitted to `examples`, as closely as suits `held_out`."""

    @classmethod
    @abstractmethod
    def refit(cls, examples: Examples, tuned: list[Self], settings: Any, seed: int) -> Self:
        """Fitted to `examples`, as closely as the tuned ones were."""

    @abstractmethod
    def logits(self, encoded: np.ndarray, example: np.ndarray, question: np.ndarray) -> np.ndarray:
        """[N, K] from [E, D] inputs, and each answer's example and question. Minus infinity on padding."""

    @abstractmethod
    def write(self, store: Store) -> None:
        """All but `inputs`, which the members of a pool share."""

    @classmethod
    @abstractmethod
    def read(cls, store: Store, inputs: Inputs) -> Self: ...

    @classmethod
    def fit(cls, answers: Answers, settings: Any, seed: int, work: Store | None = None) -> Self:
        examples = Examples.of(answers, seed)
        tuned = [
            cls.tune(kept, held.sample(seed), settings, seed) for kept, held in examples.inner_folds(seed)
        ]
        return cls.refit(examples, tuned, settings, seed)

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        chances = np.zeros((len(rows), self.inputs.sizes.max()))
        for part in batches(len(rows), BATCH):
            encoded = self.inputs.encode(answers, rows[part])
            logits = self.logits(encoded, np.arange(len(encoded)), answers.question[rows[part]])
            chances[part] = special.softmax(logits.astype(float), axis=1)
        return chances

    def unknown(self, answers: Answers) -> list[Unknown]:
        return self.inputs.unknown(answers)

    @property
    def window(self) -> int | None:
        return self.inputs.window

    def save(self, store: Store) -> None:
        write_inputs(store, self.inputs)
        self.write(store)

    @classmethod
    def load(cls, store: Store) -> Self:
        return cls.read(store, read_inputs(store))


def write_inputs(store: Store, inputs: Inputs) -> None:
    store.write_json("inputs.json", inputs.model_dump(mode="json"))


def read_inputs(store: Store) -> Inputs:
    with store.decoding("inputs.json"):
        return Inputs.model_validate(store.read_json("inputs.json"))


def log_losses(logits: np.ndarray, option: np.ndarray) -> np.ndarray:
    return special.logsumexp(logits, axis=1) - logits[np.arange(len(option)), option]


def _encoded(inputs: Inputs, answers: Answers, rows: np.ndarray) -> np.ndarray:
    encoded = np.empty((len(rows), inputs.encode(answers, np.zeros(1, int)).shape[1]), dtype=np.float32)
    for part in batches(len(rows), BATCH):
        encoded[part] = inputs.encode(answers, rows[part])
    return encoded


def _learnt_twice(answers: Answers, seed: int) -> np.ndarray:
    """Later rows to learn a second time, with no answer seen. Otherwise only first steps would teach that."""
    start, end = (edge[answers.known] for edge in answers.spans)
    drawn = generator(seed, "blind").random(len(start)) < BLIND
    return answers.known[drawn & (end > start) & answers.ordered]


def _forgetful(answers: Answers, seed: int) -> Answers:
    """With some answers hidden from the rows that follow. With no order, everybody's are, to any degree."""
    random, units = generator(seed, "forgotten"), answers.unit.max() + 1
    if answers.ordered:
        share = np.where(random.random(units) < FORGOTTEN, random.random(units), 0)
    else:
        share = random.uniform(-0.3, 1, units)
    hidden = (random.random(len(answers)) < share[answers.unit]) & (answers.option != UNKNOWN)
    return answers.blanked(np.flatnonzero(hidden))
