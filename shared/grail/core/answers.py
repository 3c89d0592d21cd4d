"""People's answers to closed questions, the rule of what each answer may see, and the `Respondent` protocol.

An answer is never predicted from itself. With `step`, it sees that person's earlier answers. With `round`,
it sees the group's earlier rounds, and with both, also the group's lower steps in this round. With neither,
it sees all of that person's other answers. Axes: N rows, B rows asked for, K options.
"""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Protocol, Self, TypedDict

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from grail.core.errors import InputError

UNKNOWN = -1  # the option of a blank answer, or of one that is off the scale
DESIGN = ("group", "round", "step")
MOST_ARMS = 20  # a condition with more levels is a quantity, or names a stimulus


@dataclass(frozen=True)
class Question:
    """A closed question and its scale."""

    name: str
    options: tuple[str, ...]  # spelt as in the data. A bin is spelt as its mean.
    # The number that each option stands for: itself, or its rank on a labelled scale. It is None for an
    # option beside the scale, such as "Do not know", and there are none if the options have no order.
    values: tuple[float | None, ...] = ()
    edges: tuple[float, ...] = ()  # the K - 1 cuts between quantile bins. A cut belongs to the bin above it.
    text: str = ""  # with {name} for a condition or trait
    study: str = ""
    declared: bool = True  # False if the scale was taken from the answers

    @cached_property
    def numbers(self) -> np.ndarray:
        """[K] `values`, with NaN for an option that has none."""
        return np.array(self.values or [None] * len(self.options), dtype=float)

    @cached_property
    def numeric(self) -> bool:
        """Whether answers are numbers themselves, as opposed to labels."""
        placed = ~np.isnan(self.numbers)
        return bool(placed.any()) and not np.isnan(_as_numbers(self.options)[placed]).any()

    def read(self, answers: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """Each answer's option, and its number. An answer in a bin keeps its own number."""
        codes, spelt = pd.factorize(answers)
        option, typed = pd.Index(self.options).get_indexer(spelt), _as_numbers(spelt)
        if self.edges:
            option = np.where(np.isnan(typed), option, np.searchsorted(self.edges, typed, side="right"))
            number = typed
        else:
            by_number = {number: k for k, number in enumerate(_as_numbers(self.options))}  # 7.0 is 7
            option = np.where(option < 0, [by_number.get(number, UNKNOWN) for number in typed], option)
            number = np.append(self.numbers, np.nan)[option.astype(int)]
        return np.append(option, UNKNOWN).astype(int)[codes], np.append(number, np.nan)[codes]


@dataclass(frozen=True, eq=False)
class Answers:
    """A checked table of answers. Rows are sorted so that what one may see lies in one run of rows.

    `rows` has `person` and `question` (places in `people` and `questions`), `answer` (as spelt, or missing),
    `option` and `number`, and whichever of `group`, `round` and `step` the data has. In `people` and
    `conditions`, a column holds floats or text.
    """

    name: str
    questions: tuple[Question, ...]
    people: pd.DataFrame  # traits, indexed by person_id
    rows: pd.DataFrame
    conditions: pd.DataFrame  # a row for each of `rows`

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        questions: Sequence[Question],
        people: pd.DataFrame | None = None,
        name: str = "answers",
    ) -> Self:
        """From a long table that is already checked. Columns that it does not know are conditions."""
        ids = pd.Index(table["person_id"].unique(), name="person_id").sort_values()
        question = pd.Index([one.name for one in questions]).get_indexer(table["question"])
        if (question < 0).any():
            raise InputError(f"'{table['question'].iloc[question.argmin()]}' is not among the questions.")
        table = table.reset_index(drop=True)
        rows = pd.DataFrame({"person": ids.get_indexer(table["person_id"]), "question": question})
        rows = rows.join(table.filter(DESIGN)).assign(answer=table["answer"].astype("str"))
        conditions = table.drop(columns=["person_id", "question", "answer", *DESIGN], errors="ignore")
        # Conditions break ties, and answers never do: where a row lies must say nothing of its answer.
        ties = [pd.factorize(cells, sort=True)[0] for _, cells in conditions.items()]
        times = [rows[column] for column in ("step", "round") if column in rows]
        order = np.lexsort([*ties, question, rows["person"], *times, _units(rows)])
        rows, conditions = (part.iloc[order].reset_index(drop=True) for part in (rows, conditions))
        traits = pd.DataFrame(index=ids) if people is None else people.reindex(ids)
        return cls(name, tuple(questions), traits, rows, conditions).on_scales(questions)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def person(self) -> np.ndarray:
        return self.rows["person"].to_numpy()

    @cached_property
    def question(self) -> np.ndarray:
        return self.rows["question"].to_numpy()

    @cached_property
    def option(self) -> np.ndarray:
        return self.rows["option"].to_numpy()

    @cached_property
    def known(self) -> np.ndarray:
        """The rows that hold an answer."""
        return np.flatnonzero(self.option != UNKNOWN)

    @cached_property
    def sizes(self) -> np.ndarray:
        """How many options each question has."""
        return np.array([len(question.options) for question in self.questions])

    @property
    def ordered(self) -> bool:
        return "step" in self.rows or "round" in self.rows

    @cached_property
    def unit(self) -> np.ndarray:
        """[N] whose answers a row may see: its group's where there are rounds, and otherwise its person's."""
        return _units(self.rows)

    @cached_property
    def spans(self) -> tuple[np.ndarray, np.ndarray]:
        """[N] twice: a row may see the rows from the first up to the second, but for itself."""
        start = np.searchsorted(self.unit, self.unit)
        if not self.ordered:
            return start, np.searchsorted(self.unit, self.unit, side="right")
        times = np.column_stack([self.unit, self.rows.filter(["round", "step"]).to_numpy(float)])
        begins = np.r_[True, (times[1:] != times[:-1]).any(axis=1)][: len(self)]
        return start, np.maximum.accumulate(np.where(begins, np.arange(len(self)), 0))

    def seen(self, rows: np.ndarray, window: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of a place in `rows`, and a row whose answer it may see, earliest first.

        Every model learns of other answers through this alone. `window` keeps to that many latest rows.
        """
        start, end = (edge[rows] for edge in self.spans)
        counts = end - start if window is None else np.minimum(end - start, window)
        place = np.repeat(np.arange(len(rows)), counts)
        other = np.arange(len(place)) + np.repeat(end - counts.cumsum(), counts)
        kept = (other != rows[place]) & (self.option[other] != UNKNOWN)
        return place[kept], other[kept]

    @cached_property
    def clusters(self) -> np.ndarray:
        """For each person, the first of the people to whom groups link them. A fold keeps these together."""
        if "group" not in self.rows:
            return np.arange(len(self.people))
        group = len(self.people) + _groups(self.rows)
        links = coo_array((np.ones(len(self)), (self.person, group)), shape=(group.max(initial=0) + 1,) * 2)
        component = csgraph.connected_components(links, directed=False)[1][: len(self.people)]
        _, first, place = np.unique(component, return_index=True, return_inverse=True)
        return first[place]

    def options_of(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every option of these rows, end to end: pairs of a place in `rows` and an option."""
        sizes = self.sizes[self.question[rows]]
        place = np.repeat(np.arange(len(rows)), sizes)
        return place, np.arange(len(place)) - (sizes.cumsum() - sizes)[place]

    def subset(self, rows: np.ndarray) -> Self:
        """These rows, given as places or as a mask, and only their people. The questions stay."""
        rows = np.sort(np.arange(len(self))[rows])
        people, person = np.unique(self.person[rows], return_inverse=True)
        return replace(
            self,
            people=self.people.iloc[people],
            rows=self.rows.iloc[rows].reset_index(drop=True).assign(person=person),
            conditions=self.conditions.iloc[rows].reset_index(drop=True),
        )

    def answered(self, rows: np.ndarray, options: np.ndarray | int) -> Self:
        """With these options in place of those rows' answers."""
        rows = np.arange(len(self))[rows]
        starts = self.sizes.cumsum() - self.sizes
        places = np.where(np.asarray(options) == UNKNOWN, -1, starts[self.question[rows]] + options)
        spelt = pd.array([*(option for one in self.questions for option in one.options), None], dtype="str")
        option, number = self.option.copy(), self.rows["number"].to_numpy(copy=True)
        option[rows] = options
        number[rows] = np.concatenate([*(one.numbers for one in self.questions), [np.nan]])[places]
        source = np.arange(len(self))
        source[rows] = len(self) + places % len(spelt)
        answer = pd.concat([self.rows["answer"], pd.Series(spelt)]).array.take(source)
        return replace(self, rows=self.rows.assign(answer=answer, option=option, number=number))

    def blanked(self, rows: np.ndarray | None = None) -> Self:
        """With these answers unknown, or all of them."""
        return self.answered(np.arange(len(self)) if rows is None else rows, UNKNOWN)

    def on_scales(self, questions: Sequence[Question]) -> Self:
        """Read again on these questions, which come first. Its other questions follow, as they were."""
        names = [question.name for question in questions]
        questions = (*questions, *(one for one in self.questions if one.name not in names))
        places = pd.Index([one.name for one in questions]).get_indexer([one.name for one in self.questions])
        question = places[self.question]
        option, number = np.full(len(self), UNKNOWN), np.full(len(self), np.nan)
        for place, rows in pd.Series(question).groupby(question).indices.items():
            option[rows], number[rows] = questions[place].read(self.rows["answer"].iloc[rows])
        rows = self.rows.assign(question=question, option=option, number=number)
        return replace(self, questions=questions, rows=rows)

    def keys(self) -> pd.DataFrame:
        """`person_id` and `question` of each row, with any `group`, `round` and `step`."""
        names = pd.Index([question.name for question in self.questions])
        named = {"person_id": self.people.index[self.person], "question": names[self.question]}
        return pd.DataFrame(named).join(self.rows.filter(DESIGN))

    def table(self) -> pd.DataFrame:
        """The long table that `of` takes."""
        return self.keys().assign(answer=self.rows["answer"]).join(self.conditions)

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the content, and not with the file format or the order of the rows."""
        digest = hashlib.sha256(repr(self.questions).encode())
        for table in (self.people, self.rows, self.conditions):
            digest.update(repr(list(table.columns)).encode())
            digest.update(pd.util.hash_pandas_object(table.reset_index()).to_numpy().tobytes())
        return digest.hexdigest()[:16]


class Unknown(TypedDict):
    """Something in a data set that a model did not meet in training. It quotes no value."""

    kind: Literal["trait", "condition", "question"]
    name: str
    # absent: the data lacks it. new: some values are new. beyond: some numbers lie outside those that were
    # seen. unused: the model has learnt nothing of it, so it changes no prediction.
    cause: Literal["absent", "new", "beyond", "unused"]
    share: float  # of the rows
    message: str


class Respondent(Protocol):
    """Whatever answers questions as people would: a fitted model, a language model or a service."""

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        """[B, K] the chance of each option of these rows, given what each may see. Zero on padding.

        K is the most options that any of `answers.questions` has.
        """
        ...


def _units(rows: pd.DataFrame) -> np.ndarray:
    return _groups(rows) if "round" in rows and "group" in rows else rows["person"].to_numpy()


def _groups(rows: pd.DataFrame) -> np.ndarray:
    """Each row's group as a number. Rows with no group make one for each person."""
    group, named = pd.factorize(rows["group"], sort=True)
    return np.where(group < 0, len(named) + rows["person"], group)


def _as_numbers(texts: Iterable[str]) -> np.ndarray:
    numbers = pd.to_numeric(pd.Series(list(texts), dtype=object), errors="coerce").to_numpy(float)
    return np.where(np.isfinite(numbers), numbers, np.nan)


def count_arms(person: np.ndarray, conditions: pd.DataFrame) -> int:
    """The most levels of any condition that stays the same for each person, and at least two."""
    fixed = (own.nunique() for _, own in conditions.items() if own.groupby(person).nunique().max() <= 1)
    return max([2, *(count for count in fixed if count <= MOST_ARMS)])
