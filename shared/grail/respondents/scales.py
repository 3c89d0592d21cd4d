"""What a model may keep of a question's scale, and matching that to another data set's."""

import itertools
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from grail.core.answers import UNKNOWN, Answers, Question
from grail.core.limits import MOST_NUMBERS, SMALLEST_GROUP
from grail.core.text import fold

HIGHEST_RATING = 10


def storable(answers: Answers, place: int) -> tuple[Question, float] | None:
    """A question as a model may hold it, and the chance of an answer that is left off its scale.

    A scale that was taken from the answers keeps only what SMALLEST_GROUP people gave. Of whole numbers, it
    keeps all that lie between the ends which that many people reach. Bins stay, and so do the points of a
    rating scale, such as 7 or "Strongly agree", which tell no more of anybody than a declared scale would.
    """
    question, rows = answers.questions[place], answers.known[answers.question[answers.known] == place]
    option, person = answers.option[rows], answers.person[rows]
    if len(np.unique(person)) < SMALLEST_GROUP:
        return None
    if question.declared:
        return question, 0.5 / (len(rows) + 1)
    people = pd.Series(person).groupby(option).nunique().reindex(range(len(question.options)), fill_value=0)
    is_kept = (people >= SMALLEST_GROUP) | (np.isfinite(question.numbers) & _is_impersonal(question))
    kept = {question.options[k]: question.numbers[k] for k in np.flatnonzero(is_kept)}
    if (
        question.numeric
        and not _is_impersonal(question)
        and (ends := pd.Series(question.numbers[option]).groupby(person).agg(["min", "max"]).dropna()).size
    ):
        low, high = (
            ends["min"].nsmallest(SMALLEST_GROUP).iloc[-1],
            ends["max"].nlargest(SMALLEST_GROUP).iloc[-1],
        )
        if high - low < MOST_NUMBERS:
            spelt = dict(zip(question.numbers, question.options, strict=True))
            kept |= {spelt.get(number, f"{number:.0f}"): number for number in np.arange(low, high + 1)}
    if not kept:
        return None
    scale = _scale(question, kept)
    left_off = (scale.read(answers.rows["answer"].iloc[rows])[0] == UNKNOWN).sum()
    return scale, float(f"{(left_off + 0.5) / (len(rows) + 1):.1g}")


def _is_impersonal(question: Question) -> bool:
    """Whether the options that have numbers are bins, small ratings, or the words of a known scale."""
    if question.numeric:
        return bool(question.edges or np.nanmax(np.abs(question.numbers)) <= HIGHEST_RATING)
    placed = itertools.compress(question.options, np.isfinite(question.numbers))
    return not any(map(str.isdigit, "".join(placed)))


def _scale(question: Question, numbers: Mapping[str, float]) -> Question:
    """With these options, in the order of their numbers. Those with none come last."""
    ordered = pd.Series(numbers, dtype=float).sort_values(kind="stable")
    values = tuple(None if np.isnan(number) else float(number) for number in ordered)
    return replace(question, options=tuple(ordered.index), values=values if ordered.notna().any() else ())


def joined(own: Question | None, given: Question) -> Question:
    """The scale on which to answer a data set's question."""
    if own is None or (given.declared and given.options and not given.edges and not own.edges):
        return given
    if own.edges or given.edges:
        return replace(own, text=given.text or own.text, study=given.study or own.study)
    options = matched(own, given.options)
    spelt = dict(zip(options.tolist(), given.options, strict=True))
    numbers = {spelt.get(k, option): own.numbers[k] for k, option in enumerate(own.options)}
    for k in np.flatnonzero(options == UNKNOWN):
        numbers[given.options[k]] = given.numbers[k] if own.numeric and given.numeric else np.nan
    return _scale(replace(given, text=given.text or own.text), numbers)


def matched(own: Question, options: tuple[str, ...]) -> np.ndarray:
    """The option of `own` for each of these, whatever its case, or UNKNOWN."""
    exact = own.read(pd.Series(options, dtype="str"))[0]
    folded = {fold(option): k for k, option in enumerate(own.options)}
    return np.where(
        exact == UNKNOWN, [folded.get(fold(option), UNKNOWN) for option in options], exact
    ).astype(int)
