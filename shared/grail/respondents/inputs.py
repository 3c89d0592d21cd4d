"""A row of answers, and all that it may see, as the numbers that the logit, trees and network read.

Axes: B rows, Q questions, T options of all questions, S scores, D inputs. A question's scores are a few
numbers that describe each of its options, such as its place on the scale. An answer goes in as its
option's scores, and a model gives scores back, so an ordered scale is learnt as one.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.answers import Answers, Question, Unknown
from grail.core.settings import Settings
from grail.respondents.circumstances import Circumstances

FEW_QUESTIONS = 20  # up to which the order of answers is modelled, even if no question is repeated
FEW_REPEATS = 0.1  # of the rows, up to which many questions still make a survey
FEW_OPTIONS = 600  # in all, up to which each option of an ordered scale gets a score of its own
WINDOW = 100  # earlier answers, and as many more as there are questions
LAST = 4  # the columns that sum up the latest answers to the same question


class Inputs(Settings):
    """The encoding. Its columns are the traits, the conditions, and then the answers that may be seen.

    In a `survey`, (nearly) each question is asked once, and answers are one block of S scores and Q flags.
    Otherwise there are blocks for the person's latest answer to each question, the one before and their mean,
    likewise for the others in their group, and then the conditions under which they were given.
    """

    circumstances: Circumstances
    shares: tuple[tuple[float, ...], ...]  # of each question's options, smoothed
    values: tuple[tuple[float | None, ...], ...]
    survey: bool
    groups: bool

    @classmethod
    def fit(cls, answers: Answers) -> Self:
        # A sequence has an example for each answer, and so needs Q times the memory of a survey.
        allowed = FEW_REPEATS if len(answers.questions) > FEW_QUESTIONS else 0
        repeats = answers.rows.duplicated(["person", "question"]).mean() > allowed
        timed = "round" in answers.rows or (answers.ordered and len(answers.questions) <= FEW_QUESTIONS)
        survey = not (repeats or timed)
        return cls(
            circumstances=Circumstances.fit(answers, timed=not survey),
            shares=tuple(tuple(shares.tolist()) for shares in smoothed_shares(answers)),
            values=tuple(_values(question) for question in answers.questions),
            survey=survey,
            groups="round" in answers.rows and "group" in answers.rows,
        )

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.array([len(shares) for shares in self.shares])

    @cached_property
    def starts(self) -> np.ndarray:
        """[Q] where each question's options begin among the T."""
        return self.sizes.cumsum() - self.sizes

    @cached_property
    def log_shares(self) -> np.ndarray:
        return np.log(np.concatenate(self.shares)).astype(np.float32)

    @cached_property
    def scores(self) -> sparse.csr_array:
        """[T, S] each option's scores. Their mean over people is zero."""
        return sparse.csr_array(sparse.block_diag(self._scores), dtype=np.float32)

    @cached_property
    def score_question(self) -> np.ndarray:
        """[S] the question of each score."""
        return np.repeat(np.arange(len(self.sizes)), [scores.shape[1] for scores in self._scores])

    @cached_property
    def places(self) -> np.ndarray:
        """[T] each option's standard score on its scale, or zero where there is no scale."""
        return np.concatenate([_places(*scale) for scale in zip(self.shares, self.values, strict=True)])

    @cached_property
    def traits(self) -> slice:
        return slice(0, len(self.circumstances.traits.sources))

    @cached_property
    def conditions(self) -> slice:
        return slice(self.traits.stop, len(self.circumstances.sources))

    @cached_property
    def stated(self) -> slice:
        """The conditions as the data gives them, without what is derived from them."""
        return slice(self.traits.stop, self.traits.stop + len(self.circumstances.conditions.sources))

    @cached_property
    def answers(self) -> slice:
        """The scores in the first block of answers."""
        return slice(self.conditions.stop, self.conditions.stop + len(self.score_question))

    @cached_property
    def flags(self) -> slice:
        """Whether each question has an answer in that block."""
        return slice(self.answers.stop, self.answers.stop + len(self.sizes))

    @property
    def window(self) -> int | None:
        """How many of the latest answers a row reads. In a survey it reads all."""
        return None if self.survey else WINDOW + len(self.sizes)

    def encode(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        """[B, D]"""
        people, person = np.unique(answers.person[rows], return_inverse=True)
        traits = self.circumstances.of_people(answers, people)[person]
        seen = _Seen(self, answers, rows, *answers.seen(rows, self.window))
        blocks = [seen.mean(seen.own)] if self.survey else seen.history()
        return np.hstack([traits, self.circumstances.of_rows(answers, rows), *blocks], dtype=np.float32)

    def unknown(self, answers: Answers) -> list[Unknown]:
        """What of `answers` is not as in training: traits, conditions, and the columns that order them."""
        found, needed = (
            self.circumstances.unknown(answers),
            [*self.circumstances.times, *["group"] * self.groups],
        )
        for name in (name for name in needed if name not in answers.rows):
            message = f"The model was fitted with a column '{name}', which is missing, and counts as unknown."
            found.append(Unknown(kind="condition", name=name, cause="absent", share=1.0, message=message))
        return found

    def padded(self, values: np.ndarray, example: np.ndarray, question: np.ndarray) -> np.ndarray:
        """From [E, T] to [B, K]: the values of one question's options for each row, and minus infinity."""
        option = np.arange(self.sizes.max())
        exists = option < self.sizes[question, None]
        columns = np.where(exists, self.starts[question, None] + option, 0)
        return np.where(exists, values[example[:, None], columns], -np.inf)

    @cached_property
    def block(self) -> sparse.csr_array:
        """[T, S + Q] what an answer adds to a block: its scores, and its question's flag."""
        flags = sparse.block_diag([np.ones((size, 1)) for size in self.sizes])
        return sparse.csr_array(sparse.hstack([self.scores, flags]), dtype=np.float32)

    @cached_property
    def _scores(self) -> list[np.ndarray]:
        own_scores = self.sizes.sum() <= FEW_OPTIONS
        return [_option_scores(*scale, own_scores) for scale in zip(self.shares, self.values, strict=True)]


@dataclass(frozen=True, eq=False)
class _Seen:
    """Pairs of a row that is asked for and an answer that it may see, and summaries of them for each row."""

    inputs: Inputs
    answers: Answers
    rows: np.ndarray
    place: np.ndarray  # in `rows`
    other: np.ndarray

    @cached_property
    def own(self) -> np.ndarray:
        return self.answers.person[self.other] == self.answers.person[self.rows][self.place]

    @cached_property
    def question(self) -> np.ndarray:
        return self.answers.question[self.other]

    @cached_property
    def option(self) -> np.ndarray:
        """Among the T."""
        return self.inputs.starts[self.question] + self.answers.option[self.other]

    @cached_property
    def age(self) -> np.ndarray:
        """How many later answers the same person gave to the same question."""
        keys = [self.place, self.question, self.answers.person[self.other]]
        return pd.Series(self.place).groupby(keys, sort=False).cumcount(ascending=False).to_numpy()

    def mean(self, kept: np.ndarray) -> np.ndarray:
        """[B, S + Q] the mean of these answers to each question."""
        place, questions = self.place[kept], len(self.inputs.sizes)
        cell = place * questions + self.question[kept]
        weight = 1 / np.bincount(cell).astype(np.float32)[cell]
        shape = len(self.rows), self.inputs.block.shape[0]
        return (
            sparse.csr_array((weight, (place, self.option[kept])), shape=shape) @ self.inputs.block
        ).toarray()

    def average(self, kept: np.ndarray, values: np.ndarray) -> np.ndarray:
        """[B, ...] the mean of `values`, which has a row for each pair. It is zero where none is kept."""
        pair, place = np.flatnonzero(kept), self.place[kept]
        weight = 1 / np.bincount(place).astype(np.float32)[place]
        return sparse.csr_array((weight, (place, pair)), shape=(len(self.rows), len(kept))) @ values

    def history(self) -> list[np.ndarray]:
        own, latest = self.own, self.age == 0
        whose = [own, ~own] if self.inputs.groups else [own]
        ages = [latest, self.age == 1, True] if len(self.inputs.sizes) <= FEW_QUESTIONS else [latest]
        blocks = [self.mean(who & when) for who in whose for when in ages]
        same = self.question == self.answers.question[self.rows][self.place]
        place = self.inputs.places[self.option]
        count = np.bincount(self.place[own], minlength=len(self.rows))
        level, power = self.average(own, place), self.average(own, place**2)
        spread = np.sqrt(np.maximum(power - level**2, 0))
        mine, theirs = (self.average(who & same & latest, place) for who in (own, ~own))
        first = np.bincount(self.place[same], minlength=len(self.rows)) == 0
        summary = np.column_stack([np.log1p(count), level, spread, first, mine, theirs, mine * theirs])
        return [*blocks, *self._under_conditions(same & own, latest, place), summary]

    def _under_conditions(self, same: np.ndarray, latest: np.ndarray, place: np.ndarray) -> list[np.ndarray]:
        """The conditions of the person's answers to this question, and how they answered under like ones."""
        circumstances = self.inputs.circumstances
        involved, index = np.unique(np.r_[self.rows, self.other[same]], return_inverse=True)
        stated = circumstances.stated(self.answers, involved)
        now, then = stated[index[: len(self.rows)]][self.place[same]], stated[index[len(self.rows) :]]
        pairs = _Seen(self.inputs, self.answers, self.rows, self.place[same], self.other[same])
        every = np.ones(len(then), dtype=bool)
        blocks = [pairs.average(latest[same], then - now), pairs.average(every, then - now)]
        usual = pairs.average(every, place[same])[pairs.place]
        for name in dict.fromkeys(sources := circumstances.conditions.sources):
            alike = (now == then)[:, sources == name].all(axis=1)
            blocks.append(pairs.average(alike, place[same] - usual)[:, None])
        return blocks


def smoothed_shares(answers: Answers) -> list[np.ndarray]:
    """The share of each question's options, with half an answer added to each."""
    starts, known = answers.sizes.cumsum() - answers.sizes, answers.known
    counts = np.bincount(
        starts[answers.question[known]] + answers.option[known], minlength=answers.sizes.sum()
    )
    return [(own + 0.5) / (own + 0.5).sum() for own in np.split(counts, starts[1:])]


def _values(question: Question) -> tuple[float | None, ...]:
    """Options that a user listed are often in the order of a scale. Trying that order costs little."""
    listed = question.declared and len(question.options) > 3
    return question.values or (tuple(map(float, range(len(question.options)))) if listed else ())


def _places(shares: tuple[float, ...], values: tuple[float | None, ...]) -> np.ndarray:
    """By rank, so that a far-off option does not dwarf the rest. Two options always make a scale."""
    numbers = np.arange(2.0) if len(shares) == 2 else np.array(values or [None] * len(shares), dtype=float)
    placed, ranks = ~np.isnan(numbers), pd.Series(numbers).rank().to_numpy()
    if placed.sum() < 2:
        return np.zeros(len(shares), dtype=np.float32)
    weights = np.array(shares)[placed]
    centred = np.where(placed, ranks - np.average(ranks[placed], weights=weights), 0)
    spread = np.sqrt(np.average(centred[placed] ** 2, weights=weights))
    return (centred / max(spread, 0.08 * np.ptp(ranks[placed]), 0.4)).astype(np.float32)


def _option_scores(
    shares: tuple[float, ...], values: tuple[float | None, ...], own_scores: bool
) -> np.ndarray:
    """[K, s] an ordered scale's place and its square, and a flag for each option that needs one."""
    places, flags = _places(shares, values), np.eye(len(shares))
    if len(shares) <= 2:
        return places[:, None]
    if places.any():
        beside = np.isnan(np.array(values, dtype=float))
        flags = np.column_stack([places, np.minimum(places**2, 6) / 2, flags[:, beside | own_scores]])
    return flags - np.array(shares) @ flags
