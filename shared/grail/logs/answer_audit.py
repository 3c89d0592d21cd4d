"""The audit of answers: traits and conditions that give an answer away, and patterns that need a second look.

A column is tested by sorting each question's rows by it. Neighbours from different people then share their
answer far more often than chance would have it only if the column tells that answer. Nothing is fitted, so
the test reads categories, numbers, outliers and blanks alike, and costs one sort.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd
from scipy.special import bdtr

from grail.core.answers import Question
from grail.core.progress import track
from grail.core.randomness import generator
from grail.core.text import quoted
from grail.logs.answers import AnswerSet
from grail.logs.audit import ENOUGH_PEOPLE, Audit
from grail.logs.findings import REMEDY, SEVERITIES, Finding, Severity

MOST_ROWS, ROWS_PER_QUESTION = 200_000, (200, 4000)  # in the sample
FEWEST_PEOPLE = 20  # who answered a question, for it to be tested
# The share of disagreements between neighbours that a column removes, for a warning and for an error.
TELLS_ANSWER, TOLD_BY_ANSWER = (0.6, 0.85), (0.85, 0.98)
FALSE_ALARMS = 0.001  # over all questions and columns
FEWEST_IN_GRID, MANY_STRAIGHT = 6, 0.05  # questions on one scale; the share of people that earns a warning


def audit_answers(answers: AnswerSet) -> Audit:
    found = [*answers.remarks, *_amount(answers), *several_ticks(answers.questions)]
    if len(answers.known):
        found += [*_leaks(answers), *_straight_lining(answers), *_copied_people(answers)]
    found.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    return Audit(len(answers.people), 0, tuple(found), answers=len(answers.known))


def several_ticks(questions: Iterable[Question]) -> Iterator[Finding]:
    """Tick-all questions, whose answers a survey tool joins in one cell."""

    def joins_others(question: Question) -> bool:
        ticks = (set(re.split(r" *[,;] *", option)) for option in question.options)
        return not question.values and any(len(one) > 1 and one.issubset(question.options) for one in ticks)

    if names := [question.name for question in questions if joins_others(question)]:
        yield Finding(
            "several_ticks",
            "warning",
            f"People seem to have ticked several options in {quoted(names)}. Each combination counts as one "
            "answer, so an option's share is of those who ticked it and nothing else. For the share who "
            "ticked it at all, export a column for each option, or use 'grail import qualtrics'.",
        )


def _amount(answers: AnswerSet) -> Iterator[Finding]:
    known = answers.rows.iloc[answers.known]
    people = known["person"].nunique()
    if not people:
        yield Finding(
            "no_answers", "note", "Every answer is blank, so they can be predicted but not learned."
        )
        return
    if people < ENOUGH_PEOPLE:
        message = f"Only {people:,} people answered. Expect wide intervals below {ENOUGH_PEOPLE}."
        yield Finding("little_data", "warning", message)
    if blank := int(answers.rows["answer"].isna().sum()):
        yield Finding(
            "blank_answers", "note", f"{blank:,} of {len(answers):,} answers are blank, and not scored."
        )
    if undeclared := [question.name for question in answers.questions if not question.declared]:
        message = (
            f"The scale is taken from the answers for {quoted(undeclared)}. A questions table can declare it."
        )
        yield Finding("undeclared_scales", "note", message)
    if constant := [question.name for question in answers.questions if len(question.options) == 1]:
        message = (
            f"Everyone gave the same answer to {quoted(constant)}, so any model is always right there. List "
            "the options in a questions table, or the column in dataset.toml, under [roles], as ignore."
        )
        yield Finding("one_option", "warning", message)
    if binned := [question.name for question in answers.questions if question.edges]:
        message = f"Modelled in bins, since the numbers are many or not whole: {quoted(binned)}."
        yield Finding("binned_questions", "note", message)
    if "group" in answers.rows and 2 * np.bincount(answers.clusters).max() > len(answers.people):
        message = (
            "Groups link more than half of the people into one, so folds cannot be even. 'group' says who "
            "played together. If it names an arm, rename it."
        )
        yield Finding("large_group", "warning", message, "group")


def _leaks(answers: AnswerSet) -> Iterator[Finding]:
    description, rows = answers.description, _sample(answers)
    before = description.our_names((*description.roles.before, *description.design.columns))
    person = answers.person[rows]
    conditions = answers.conditions.iloc[rows]
    columns = [(answers.people, name) for name in answers.people] + [
        (conditions, name) for name in conditions
    ]
    # A payoff tells the move only within its payoff table: among rows whose fixed conditions are the same.
    fixed = conditions.loc[:, conditions.groupby(answers.unit[rows]).nunique(dropna=False).max() == 1]
    cell = fixed.groupby(list(fixed), dropna=False).ngroup().to_numpy() if len(fixed.columns) else None
    test = NeighbourTest(answers, rows, FALSE_ALARMS / (4 * len(answers.questions) * max(len(columns), 1)))
    for table, name in track(columns, "Looking for leaks"):
        if name in before:
            continue
        codes = pd.factorize(table[name], sort=True)[0]
        codes = codes if table is conditions else codes[person]
        everyone = np.ones(len(rows), dtype=bool)
        tells = test.gain(codes, test.option, everyone)
        if (codes < 0).any():  # a leak may be filled in for a few rows only
            tells = np.fmax(tells, test.gain(codes, test.option, codes >= 0))
        if table is conditions and cell is not None and name not in fixed:
            tells = np.fmax(tells, test.gain(codes, test.option, everyone, cell))
        told = test.gain(test.option, codes, everyone)
        level = np.maximum(np.searchsorted(TELLS_ANSWER, tells), np.searchsorted(TOLD_BY_ANSWER, told))
        if level.any():
            worst = np.flatnonzero(level == level.max())
            severity: Severity = "error" if level.max() == 2 else "warning"
            evidence = (
                f"people who are alike in it disagree {tells[worst].max():.0%} less often than any two people"
                if tells[worst].max() > TELLS_ANSWER[level.max() - 1]
                else "the answer all but fixes its value, as if it had been computed from it"
            )
            message = (
                f"'{name}' {'gives' if severity == 'error' else 'may give'} away the answer to "
                f"{quoted([answers.questions[place].name for place in worst])}: {evidence}. "
                f"{REMEDY['column']}"
            )
            yield Finding("answer_leak", severity, message, name)


class NeighbourTest:
    """How much more alike in one column rows become, when each question's rows are sorted by another."""

    def __init__(self, answers: AnswerSet, rows: np.ndarray, alarm: float) -> None:
        self.question, self.option, self.alarm = answers.question[rows], answers.option[rows], alarm
        self.cluster, self.count = answers.clusters[answers.person[rows]], len(answers.questions)
        self.is_first = (
            ~pd.DataFrame({"question": self.question, "cluster": self.cluster}).duplicated().to_numpy()
        )

    def gain(
        self, by: np.ndarray, target: np.ndarray, kept: np.ndarray, cell: np.ndarray | None = None
    ) -> np.ndarray:
        """[questions] the share of disagreements in `target` that sorting `by` removes, if beyond chance."""
        rows = np.flatnonzero(kept)
        block = self.question if cell is None else self.question * (cell.max() + 1) + cell
        rate, pairs = self._disagreement(rows, block, by, target)
        chance, _ = self._disagreement(rows, block, np.zeros_like(by), target)
        people = np.bincount(self.question[rows], self.is_first[rows], self.count)
        trials = np.minimum(pairs, people).astype(int)  # one person's many rows are not many trials
        is_clear = (people >= FEWEST_PEOPLE) & (bdtr(np.floor(rate * trials), trials, chance) < self.alarm)
        return np.where(is_clear, 1 - rate / chance.clip(min=1e-9), 0)

    def _disagreement(
        self, rows: np.ndarray, block: np.ndarray, by: np.ndarray, target: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[questions] twice: how often neighbours in a block differ in `target`, and the number of pairs."""
        order = rows[np.argsort(block[rows] * (by.max() + 2) + by[rows], kind="stable")]
        is_pair = (np.diff(block[order]) == 0) & (np.diff(self.cluster[order]) != 0)
        question = self.question[order[1:]][is_pair]
        pairs = np.bincount(question, minlength=self.count)
        return np.bincount(question, np.diff(target[order])[is_pair] != 0, self.count) / pairs.clip(
            min=1
        ), pairs


def _sample(answers: AnswerSet) -> np.ndarray:
    """Answered rows by question, in a random order, which then breaks the ties of every sort."""
    rows = generator(0, "audit").permutation(answers.known)
    turn = pd.Series(rows).groupby(answers.question[rows]).cumcount().to_numpy()
    rows = rows[turn < np.clip(MOST_ROWS // len(answers.questions), *ROWS_PER_QUESTION)]
    return rows[np.argsort(answers.question[rows], kind="stable")]


def _straight_lining(answers: AnswerSet) -> Iterator[Finding]:
    """People who gave one answer to all questions on a scale of four or more options."""
    scale = pd.factorize(pd.Series([question.options for question in answers.questions]))[0]
    known = answers.rows.iloc[answers.known[answers.sizes[answers.question[answers.known]] >= 4]]
    grids = known.groupby(["person", scale[known["question"]]])[["question", "option"]].nunique()
    grids = grids[grids["question"] >= FEWEST_IN_GRID]
    is_straight = (grids["option"] == 1).groupby(level=0).all()
    if is_straight.any():
        yield Finding(
            "straight_lining",
            "warning" if is_straight.mean() >= MANY_STRAIGHT else "note",
            f"{is_straight.sum():,} of {len(is_straight):,} people gave one and the same answer to every "
            "question on a scale. They may not have read the questions, or may mean it. They are kept.",
        )


def _copied_people(answers: AnswerSet) -> Iterator[Finding]:
    """Two ids with the same answers, too many and too varied for chance. One in each fold would be a leak."""
    if "round" in answers.rows:  # players often follow one strategy
        return
    known = answers.rows.iloc[answers.known].drop_duplicates(["person", "question"])
    share = known.groupby(["question", "option"])["person"].transform("size")
    surprise = -np.log(share / known.groupby("question")["person"].transform("size"))
    keys = pd.util.hash_pandas_object(known[["question", "option"]], index=False)
    people = known.assign(key=keys, surprise=surprise).groupby("person")
    patterns = people.agg({"key": "sum", "surprise": "sum", "option": "nunique"})
    # Twice what independent answers would need, since real ones are correlated.
    is_unlikely = (patterns["surprise"] > 4 * np.log(len(patterns)) + 10) & (patterns["option"] > 2)
    if copies := int(patterns["key"][is_unlikely].duplicated().sum()):
        message = (
            f"{copies:,} of the people gave exactly another's answers, far beyond chance. If one response "
            "was recorded under two ids, remove one."
        )
        yield Finding("duplicate_people", "warning", message)
