"""The method `answers`: a real respondent as a persona, who recalls the answers that bear most on a question.

How far one question bears on another is the cosine of their texts' sentence embeddings.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, reduce

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Question, Respondent
from grail.core.errors import InputError
from grail.core.protocols import exchange
from grail.core.text import column_name, fold
from grail.features.embeddings import DEFAULT_MODEL, embed

RECALLED = 10  # answers in a prompt
PLACEHOLDER = re.compile(r"\{([\w -]+)\}")


class Memory:
    """Real people's answers, ranked for each question that is to be `asked`, given as names and texts."""

    def __init__(self, real: Answers, asked: Mapping[str, str]) -> None:
        self.real = real
        texts = [_topic(name, text) for name, text in asked.items()]
        vectors = embed([*texts, *(_topic(one.name, one.text) for one in real.questions)], DEFAULT_MODEL)
        # Rounded, so that the batch in which a text was embedded breaks no tie.
        self._bearing = dict(
            zip(asked, (vectors[: len(texts)] @ vectors[len(texts) :].T).round(4), strict=True)
        )
        known = pd.Series(real.known)
        self._rows = {
            real.people.index[person]: rows.to_numpy()
            for person, rows in known.groupby(real.person[real.known])
        }
        self._turn = cache(self._write)

    def rows_of(self, person_id: str) -> np.ndarray:
        return self._rows.get(person_id, np.empty(0, int))

    def best(self, question: str, rows: np.ndarray) -> np.ndarray:
        """Those of `rows` that bear most on the question, in the data's order. Of equals, the latest."""
        order = np.lexsort([-rows, -self._bearing[question][self.real.question[rows]]])
        return np.sort(rows[order[:RECALLED]])

    def transcript(self, rows: np.ndarray) -> str:
        return reduce(lambda text, row: exchange(text, *self._turn(row)), rows.tolist(), "")

    def _write(self, row: int) -> tuple[str, str]:
        """A question as it was put, with its conditions and its range, and the answer."""
        real = self.real
        question, conditions = real.questions[real.question[row]], real.conditions.iloc[row].dropna()
        stated = {**real.people.iloc[real.person[row]].dropna(), **conditions}
        values = {name: " ".join(str(value).split()).removesuffix(".0") for name, value in stated.items()}
        text = PLACEHOLDER.sub(lambda found: values.get(found[1], "unknown"), question.text) or question.name
        notes = [f"{name}: {values[name]}" for name in conditions.index if f"{{{name}}}" not in question.text]
        if question.numeric and not question.edges:
            notes.append(f"from {np.nanmin(question.numbers):g} to {np.nanmax(question.numbers):g}")
        return text + (f" ({'; '.join(notes)})" if notes else ""), str(real.rows["answer"].iloc[row])


def other_answers(real: Answers, asked: Mapping[str, str]) -> Answers:
    """`real` without the questions that are to be asked, by name or by text, so that no answer is copied."""
    names, texts = set(map(column_name, asked)), set(map(fold, filter(None, asked.values())))
    kept = np.array([not _is_among(one, names, texts) for one in real.questions])[real.question[real.known]]
    if not kept.any():
        raise InputError(
            f"{real.name} has no answer to any question but those that are to be asked, so --method answers "
            "has nothing to recall. Give --pool a data set with other answers by these people."
        )
    return real.subset(real.known[kept])


def _is_among(question: Question, names: Collection[str], texts: Collection[str]) -> bool:
    return column_name(question.name) in names or fold(question.text) in texts


def _topic(name: str, text: str) -> str:
    return re.sub(r"[{}_]", " ", text or name)


@dataclass(frozen=True)
class Recalling:
    """A language respondent in a replay, whose backstory for each question is what the person recalls.

    With `own_rows`, the memory holds the replayed data itself, and these are its rows for the design's. A
    person then recalls only what `Answers.seen` allows, and a recalled answer stands in for its drawn one.
    Where the data has no order, no drawn answer is shown, since it may have recalled the one asked for.
    """

    respondent: Respondent
    memory: Memory
    own_rows: np.ndarray | None = None

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        chances = np.zeros((len(rows), answers.sizes.max()))
        turn = pd.Series(rows).groupby(answers.unit[rows]).cumcount()
        for places in turn.groupby(turn).indices.values():  # a person has one backstory at a time
            asked = rows[places]
            recalled = [self._recalled(answers, row) for row in asked]
            stories = pd.Series(
                map(self.memory.transcript, recalled), answers.people.index[answers.person[asked]]
            )
            shown = replace(answers, people=answers.people.assign(backstory=stories))
            if self.own_rows is not None:
                shown = shown.blanked(
                    np.isin(self.own_rows, np.concatenate(recalled)) | (not answers.ordered)
                )
            chances[places] = self.respondent.probabilities(shown, asked)
        return chances

    def _recalled(self, answers: Answers, row: int) -> np.ndarray:
        rows: Sequence[int] | np.ndarray = self.memory.rows_of(answers.people.index[answers.person[row]])
        if self.own_rows is not None:
            rows = np.intersect1d(rows, self.memory.real.seen(self.own_rows[[row]])[1])
        return self.memory.best(answers.questions[answers.question[row]].name, np.asarray(rows))
