"""Answers to closed questions as messages: a whole table by columns, or one person at a time in words."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from grail.core.answers import DESIGN, UNKNOWN, Answers, Question
from grail.core.errors import InputError
from grail.core.text import column_name
from grail.v1 import answers_pb2 as pb
from grail.v1.states_pb2 import Attribute
from grail_services.wire.batches import check_cells
from grail_services.wire.situations import attribute_value, attributes

TEXT_COLUMNS = ("person_id", "question", "answer")
ROW = "(row)"  # a row's place in its request, which no column of a data set can be called
MOST_UNITS = 1000  # people or groups in a call, since each may bring a long backstory


def question_message(question: Question) -> pb.Question:
    return pb.Question(
        name=question.name,
        options=question.options,
        values=question.numbers if question.values else (),
        edges=question.edges,
        text=question.text,
        study=question.study,
        undeclared=not question.declared,
    )


def read_questions(messages: Iterable[pb.Question], known: Sequence[Question] = ()) -> list[Question]:
    """The `known` questions, with a request's own in their place or after them."""
    given: dict[str, Question] = {}
    for one in messages:
        size, name = len(one.options), one.name[:80]
        if not name or one.name in given or len(set(one.options)) < size:
            raise InputError(f"Give each question one name, and each option once. Check '{name}'.")
        if len(one.values) not in (0, size) or len(one.edges) not in (0, size - 1):
            raise InputError(
                f"'{name}' needs a value for each option, and an edge between each two, or none."
            )
        values = tuple(None if np.isnan(value) else value for value in one.values)
        given[one.name] = Question(
            one.name, tuple(one.options), values, tuple(one.edges), one.text, one.study, not one.undeclared
        )
    return list(({question.name: question for question in known} | given).values())


def answer_tables(
    answers: Answers, rows: np.ndarray, most_cells: int
) -> Iterator[tuple[np.ndarray, pb.AnswerTable]]:
    """Places in `rows`, each time with a table that fits one call and holds all that they may see."""
    units, unit_of_row, asked = np.unique(answers.unit[rows], return_inverse=True, return_counts=True)
    lengths = np.bincount(answers.unit)[units]
    cells = lengths * (len(answers.conditions.columns) + 2) + asked * answers.sizes.max()
    cells = np.maximum(cells + len(answers.people.columns), most_cells // MOST_UNITS)
    call_of_row = (cells.cumsum() // (most_cells // 2))[unit_of_row]
    for places in pd.Series(call_of_row).groupby(call_of_row).indices.values():
        kept = np.flatnonzero(np.isin(answers.unit, answers.unit[rows[places]]))
        part = answers.subset(kept)
        table = pb.AnswerTable(asked=np.searchsorted(kept, rows[places]).tolist())
        table.rows.extend(_columns(part.table()))
        table.people.extend(_columns(part.people.reset_index(names="person_id")))
        yield places, table


def read_table(
    message: pb.AnswerTable, questions: Sequence[Question], most_cells: int
) -> tuple[Answers, np.ndarray]:
    """The answers, and the rows that are asked about."""
    table, people = _frame(message.rows), _frame(message.people)
    if any(name not in table or table[name].dtype != "str" for name in TEXT_COLUMNS):
        raise InputError(f"The rows need the text columns {', '.join(TEXT_COLUMNS)}.")
    if table[["person_id", "question"]].isna().to_numpy().any():
        raise InputError("Each row needs a person_id and a question.")
    if any(table[name].dtype == "str" for name in ("round", "step") if name in table):
        raise InputError("Give round and step as numbers.")
    if not message.asked or max(message.asked) >= len(table):
        raise InputError(f"Ask about some of the {len(table):,} rows, by their places from 0.")
    if message.people and not ("person_id" in people and people["person_id"].is_unique):
        raise InputError("The people need the column person_id, with each person once.")
    check_cells(table["person_id"].nunique(), len(people.columns), most_cells)
    traits = people.set_index("person_id") if message.people else None
    return _answers(table, questions, traits, np.array(message.asked))


def answer_situation(
    asked: Sequence[str],
    person: Mapping[str, Any] | None = None,
    history: Mapping[str, Any] | None = None,
    conditions: Mapping[str, Any] | None = None,
) -> pb.AnswerSituation:
    """Describes one person for a respondent: the questions to ask, their traits, and their answers so far.

    `history` is by question, oldest first. `conditions` hold for every answer.
    """
    under = attributes(conditions or {})
    given = {question: str(answer) for question, answer in (history or {}).items() if not pd.isna(answer)}
    return pb.AnswerSituation(
        person=attributes(person or {}),
        history=[pb.Answer(question=name, answer=text, conditions=under) for name, text in given.items()],
        asked=[pb.Answer(question=name, conditions=under) for name in asked],
    )


def read_situations(
    situations: Sequence[pb.AnswerSituation], questions: Sequence[Question], like: Answers, most_cells: int
) -> tuple[Answers, np.ndarray]:
    """The answers, in the shape of the deployed data set `like`, and the rows that are asked about."""
    if "round" in like.rows:
        raise InputError("This model's people played rounds, which only a table can describe. Send one.")
    if not all(one.asked for one in situations):
        raise InputError("Ask each person a question.")
    rows: list[tuple[str, str, str | None, int]] = []
    conditions, asked = [], []
    for person, one in enumerate(situations):
        for step, answer in enumerate((*one.history, *one.asked)):
            is_asked = step >= len(one.history)
            asked += [len(rows)] * is_asked
            given = None if is_asked else answer.answer.strip() or None
            rows.append((str(person), answer.question, given, min(step, len(one.history)) + 1))
            conditions.append(answer.conditions)
    table = pd.DataFrame(rows, columns=[*TEXT_COLUMNS, "step"]).drop(columns=[] if like.ordered else "step")
    described = _described(conditions, like.conditions, most_cells)
    if taken := described.columns.intersection([*TEXT_COLUMNS, *DESIGN]).tolist():
        raise InputError(f"'{taken[0]}' cannot be the name of a condition.")
    people = _described([one.person for one in situations], like.people, most_cells).rename(index=str)
    answers, places = _answers(table.join(described), questions, people, np.array(asked))
    is_off = (answers.option == UNKNOWN) & answers.rows["answer"].notna()
    for question in (answers.questions[place] for place in np.unique(answers.question[is_off])):
        if question.declared:
            options = ", ".join(question.options)[:300]
            raise InputError(f"An answer to '{question.name}' is not among its options: {options}.")
    return answers, places


def situation_of(answers: Answers) -> np.ndarray:
    """For each row that `read_situations` made, the place of its situation."""
    return answers.people.index.to_numpy(int)[answers.person]


def columns_given(situations: Sequence[pb.AnswerSituation]) -> Hashable:
    """The traits and the conditions that are named, with the kinds of value that each has.

    Requests that agree in this can be read as one table. A respondent tells a column that is absent from
    one with a blank in it, so otherwise one request could change another's answer.
    """

    def kinds(rows: Iterable[Iterable[Attribute]]) -> Hashable:
        cells = (cell for row in rows for cell in {column_name(one.name): one for one in row}.items())
        found = ((name, bool(one.text), attribute_value(one, is_number=False) is None) for name, one in cells)
        return tuple(dict.fromkeys(found))

    conditions = (answer.conditions for one in situations for answer in (*one.history, *one.asked))
    return kinds(one.person for one in situations), kinds(conditions)


def _answers(
    table: pd.DataFrame, questions: Sequence[Question], people: pd.DataFrame | None, asked: np.ndarray
) -> tuple[Answers, np.ndarray]:
    # As the first condition, it breaks only the ties that nothing else does.
    table = pd.concat(
        [pd.Series(range(len(table)), name=ROW), table.drop(columns=ROW, errors="ignore")], axis=1
    )
    answers = Answers.of(table, questions, people, "the request")
    rows = np.argsort(answers.conditions.pop(ROW).to_numpy())[asked]
    if empty := np.unique(answers.question[rows][answers.sizes[answers.question[rows]] == 0]).tolist():
        raise InputError(f"'{answers.questions[empty[0]].name[:80]}' needs options.")
    return answers, rows


def _described(rows: Sequence[Iterable[Attribute]], like: pd.DataFrame, most_cells: int) -> pd.DataFrame:
    """A column has the type that it has in `like`. A new one holds numbers, unless any value is text."""
    named = [{column_name(one.name): one for one in row} for row in rows]
    names = list(dict.fromkeys(name for row in named for name in row))
    check_cells(len(rows), len(names), most_cells)
    columns = {}
    for name in names:
        cells = [row.get(name, Attribute()) for row in named]
        is_number = like[name].dtype != "str" if name in like else not any(one.text for one in cells)
        values = [attribute_value(one, is_number=is_number) for one in cells]
        columns[name] = pd.Series(values, dtype=float if is_number else "str")
    return pd.DataFrame(columns, index=pd.RangeIndex(len(rows)))


def _columns(table: pd.DataFrame) -> Iterator[pb.Column]:
    for name, cells in table.items():
        if pd.api.types.is_numeric_dtype(cells):
            yield pb.Column(name=name, numbers=cells.astype(float).tolist())
        else:
            codes, texts = pd.factorize(cells)
            yield pb.Column(name=name, texts=map(str, texts), codes=codes.tolist())


def _frame(columns: Sequence[pb.Column]) -> pd.DataFrame:
    cells = {}
    for column in columns:
        codes, numbers = np.array(column.codes, dtype=int), np.array(column.numbers)
        if np.isinf(numbers).any() or ((codes < -1) | (codes >= len(column.texts))).any():
            raise InputError(f"'{column.name[:80]}' has an infinite number, or a code that is not a text's.")
        texts = pd.array(list(column.texts), dtype="str")
        cells[column.name] = texts.take(codes, allow_fill=True) if len(codes) else numbers
    if len(cells) < len(columns) or len({len(column) for column in cells.values()}) > 1:
        raise InputError("A table's columns need different names, and one length.")
    return pd.DataFrame(cells)
