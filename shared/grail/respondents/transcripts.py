"""A row of answers, and all that it may see, as the transcript that a language model continues.

What varies least comes first, and each answer is written just as it was asked for. So the transcript of a
person's next answer extends that of their last, and both are read in one pass.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from itertools import pairwise

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Question
from grail.core.text import column_name
from grail.lm.answers import LETTER_OPENING, LETTERS, ROLE, lettered
from grail.lm.interface import LanguageModel

TRANSCRIPT_FORMAT = 1  # the version of the words below. A tuned model has learnt them, and so records it.
HEADING = "The answers of one participant in a study."
BACKSTORY = "backstory"  # the column of `people` that holds a persona's life story
PLACEHOLDER = re.compile(r"\{\{|\}\}|(?<!\$)\{([\w -]+)\}")


@dataclass(frozen=True)
class Scale:
    """How a question's options are offered, and how each is given."""

    listing: str  # follows the question
    opening: str  # the words before the answer
    labels: tuple[str, ...]  # what follows them, for each option
    meanings: tuple[str, ...]
    whole_numbers: bool

    @cached_property
    def distinct_labels(self) -> list[str]:
        """The labels as tuning teaches them. One that begins another ends its line, which tells 1 from 10."""
        begun = {label[:end] for label in self.labels for end in range(len(label))}
        return [label + "\n" * (label in begun) for label in self.labels]

    def answer(self, option: int) -> str:
        label, meaning = self.labels[option], self.meanings[option]
        return f"{self.opening}{label}" + ("" if self.whole_numbers else f") {meaning}")


@lru_cache(4096)
def scale_of(question: Question) -> Scale:
    """Whole numbers are given as themselves. Other options get a letter, or a number if there are many."""
    numbers = question.numbers
    if question.numeric and not question.edges and (numbers == np.round(numbers)).all():
        spelt = tuple(f"{number:.0f}" for number in numbers)
        is_range = (np.diff(np.sort(numbers)) == 1).all()
        offered = f"{numbers.min():.0f} to {numbers.max():.0f}" if is_range else ", ".join(spelt)
        return Scale("", f"Answer ({offered}):", tuple(f" {one}" for one in spelt), spelt, True)
    meanings = tuple(map(_text, question.options))
    if question.edges:
        edges = [f"{edge:.6g}" for edge in question.edges]
        bins = (f"under {edges[0]}", *map(" to under ".join, pairwise(edges)), f"{edges[-1]} or more")
        meanings = bins + meanings[len(bins) :]
    if len(meanings) <= len(LETTERS):
        return Scale(
            f"\n{lettered(meanings)}", LETTER_OPENING, tuple(LETTERS[: len(meanings)]), meanings, False
        )
    labels = tuple(f" {number}" for number in range(1, len(meanings) + 1))
    listing = "".join(f"\n{label.strip()}. {text}" for label, text in zip(labels, meanings, strict=True))
    return Scale(listing, f"Answer (1 to {len(labels)}):", labels, meanings, True)


def placeholders(question: Question) -> set[str]:
    """The conditions and traits that a question's text names."""
    return {column_name(name) for name in PLACEHOLDER.findall(question.text) if name}


class Transcripts:
    """Writes the transcripts of one data set, with at most about `history` characters of earlier answers."""

    def __init__(self, answers: Answers, history: int) -> None:
        self._answers, self._history = answers, history
        self._traits, self._wording = cache(self._read_traits), cache(self._word)
        self._conditions = cache(self._read_conditions)
        self._rounds = answers.rows["round"].to_numpy() if "round" in answers.rows else None

    def scale(self, row: int) -> Scale:
        return scale_of(self._answers.questions[self._answers.question[row]])

    def prompt(self, model: LanguageModel, row: int) -> str:
        """The transcript and the opening of its answer, in a chat template if the model has one."""
        transcript, opening = self.write(row), self.scale(row).opening
        if model.is_tuned:
            return model.frame(ROLE, transcript, opening)
        return model.plain(f"{transcript}\n{opening}")

    def write(self, row: int) -> str:
        """Up to the row's question and options. The opening of its answer is to follow on a new line."""
        traits = dict(self._traits(self._answers.person[row]))
        backstory = traits.pop(BACKSTORY, "")
        about = f"About me: {_listed(traits)}." if traits else ""
        return "\n".join(filter(None, [HEADING, backstory, about, *self._turns(self.shown(row), row)]))

    def shown(self, row: int) -> np.ndarray:
        """The rows whose answers are in this one's transcript, in its order."""
        answers, person = self._answers, self._answers.person[row]
        seen = answers.seen(np.array([row]))[1]
        # Of moves made at once, the person's own comes first, since it ends their last transcript.
        seen = seen[np.lexsort([answers.person[seen] != person, answers.spans[1][seen]])]
        lengths = np.cumsum([0, *map(len, self._turns(seen, row)[:-1])])
        # The oldest go half a history at a time, so that successive transcripts still start alike.
        half = self._history / 2
        dropped = np.ceil(max(lengths[-1] - self._history, 0) / half) * half
        return seen[lengths.searchsorted(dropped) :]

    def _turns(self, seen: np.ndarray, asked: int) -> list[str]:
        """A text for each answer that is seen, and then the question that is asked."""
        answers, turns, last = self._answers, [], None
        players = {answers.person[asked]: 1}
        for row in [*seen, asked]:
            player = players.setdefault(answers.person[row], len(players) + 1)
            wording, scale, option = self._wording(row), self.scale(row), answers.option[row]
            is_same = last is not None and wording == self._wording(last)
            if player > 1:
                question = "" if is_same else f" was asked: {wording} They"
                turns.append(f"Player {player}{question} answered: {scale.meanings[option]}")
                continue
            when = "" if self._rounds is None else f" (round {_text(self._rounds[row])})"
            question = "The same again." if is_same else self._asked_after(last, row)
            answer = "" if row == asked else f"\n{scale.answer(option)}"
            turns.append(f"Question{when}: {question}{answer}")
            last = row
        return turns

    def _asked_after(self, last: int | None, row: int) -> str:
        """The row's wording, or only its conditions if they are all that sets it apart from the last."""
        if last is None or self._answers.question[last] != self._answers.question[row]:
            return self._wording(row)
        now = self._conditions(row)
        gone = {name: "unknown" for name in self._conditions(last) if name not in now}
        return f"The same, with {_listed(now | gone)}."

    def _word(self, row: int) -> str:
        """The question's text with its conditions, its options, and the conditions that the text lacks."""
        answers = self._answers
        question = answers.questions[answers.question[row]]
        conditions = self._conditions(row)
        stated = self._traits(answers.person[row]) | conditions
        values, named = {column_name(name): value for name, value in stated.items()}, placeholders(question)

        def filled(found: re.Match[str]) -> str:
            if found[1] is None:
                return found[0][0]
            return values.get(column_name(found[1]), "unknown")

        text = PLACEHOLDER.sub(filled, question.text.strip()) or _text(question.name)
        lacking = {name: value for name, value in conditions.items() if column_name(name) not in named}
        return text + scale_of(question).listing + (f"\nWith {_listed(lacking)}." if lacking else "")

    def _read_conditions(self, row: int) -> dict[str, str]:
        return {
            str(name): _text(value) for name, value in self._answers.conditions.iloc[row].dropna().items()
        }

    def _read_traits(self, person: int) -> dict[str, str]:
        """Fractions keep two digits, since a model reads no more into them and each costs a token."""
        traits = {}
        for name, value in self._answers.people.iloc[person].dropna().items():
            short = float(f"{value:.2g}") if isinstance(value, float) and not value.is_integer() else value
            traits[str(name)] = str(value).strip() if name == BACKSTORY else _text(short)
        return traits


def _listed(values: Mapping[str, str]) -> str:
    return "; ".join(f"{_text(name.replace('_', ' '))}: {value}" for name, value in values.items())


def _text(value: object) -> str:
    """On one line, so that no value can pass for another turn."""
    return f"{value:.12g}" if pd.api.types.is_float(value) else " ".join(str(value).split())
