"""Reading each question's simulated answers on the scale of the real ones."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from grail.causal.prediction_powered import SHARE, Scale
from grail.core.answers import UNKNOWN, Question
from grail.core.limits import SMALLEST_GROUP
from grail.core.progress import track
from grail.core.text import fold
from grail.logs import reading, values
from grail.logs.answers import AnswerSet
from grail.logs.missing import MISSING_NUMBERS
from grail.logs.questions import read_declared
from grail.logs.reading import Data
from grail.logs.tables import Table
from grail.validation.paired import PairedQuestion, Rows

MOST_LEVELS = 20  # of a condition. Numbers with more values are cut in three ranges.
NUMBERED = r"^(-?\d+(?:\.\d+)?)\s*[-–:=()]\D*$"  # as in "4 - Agree"
QUOTES = "\"'“”*` "


def declared_ends(real: Data) -> dict[str, tuple[float, float]]:
    """Each question's min and max, which one that is modelled in bins does not keep."""
    tables = reading.read_tables(reading.answer_sources(real)[0], ("questions",))[0]
    declared = read_declared(tables["questions"]) if tables else {}
    return {name: one.ends for name, one in declared.items() if one.ends}


def respelt(cells: pd.Series, known: pd.Series) -> pd.Series:
    spelt = {fold(text): text for text in known.dropna().unique()}
    own = {text: spelt.get(fold(text), text) for text in cells.dropna().unique()}
    return cells.map(own | {text: text for text in known.dropna().unique()}).astype("str")


def paired_questions(
    answers: AnswerSet,
    real: Rows,
    table: Table,
    simulated: Rows,
    chances: pd.DataFrame | None,
    ends: Mapping[str, tuple[float, float]],
) -> Iterator[PairedQuestion]:
    asked, table = table.cells.groupby("question").indices, table.only(["person_id", "answer"])
    answered = pd.Series(answers.question).groupby(answers.question).indices
    for place, question in enumerate(track(answers.questions, "Pairing answers")):
        if question.name not in asked or place not in answered:
            continue
        own, theirs = table.part(asked[question.name]), real[answered[place]]
        question = _with_own_labels(question, own)
        scale, rows = _scale(question, ends.get(question.name)), simulated[asked[question.name]]
        option, number, blank = _read(question, scale, own)
        if (
            scale == Scale()
            and set(question.values) <= {0, 1}
            and question.numeric
            and not np.any(abs(number - 0.5) > 0.5)
        ):
            scale = SHARE
        usable = (option != UNKNOWN) | ~np.isnan(number)
        personas = own.cells["person_id"].to_numpy()
        draws = pd.Series(usable).groupby([personas, rows.occasion]).transform("sum").to_numpy()
        rows = replace(rows, weight=rows.weight / draws.clip(min=1), number=number, option=option)
        predicted = (
            rows
            if chances is None
            else _expected(question, scale, own, rows, chances.iloc[asked[question.name]])
        )
        yield PairedQuestion(
            question,
            scale,
            real=theirs[(theirs.option != UNKNOWN) & (theirs.weight > 0)],
            simulated=rows[usable & (rows.weight > 0)],
            predicted=predicted[usable & (rows.weight > 0)],
            asked=rows[rows.weight > 0].people,
            blank=int(blank.sum()),
            off_scale=int(np.sum(~usable & ~blank)),
        )


def _with_own_labels(question: Question, table: Table) -> Question:
    """With the labels that many simulated people gave, since a few real ones may have missed an option."""
    if question.declared or question.numeric:
        return question
    labels = respelt(table.cells["answer"].str.strip(QUOTES), pd.Series(question.options))
    people = table.cells["person_id"].groupby(labels).nunique()
    common = people[people >= SMALLEST_GROUP].nlargest(MOST_LEVELS).index
    new = [
        label
        for label in common[pd.to_numeric(common, errors="coerce").isna()]
        if label and label not in question.options and label.lower() not in MISSING_NUMBERS
    ]
    if not labels.isin(question.options).any():  # then it is another scale, or another language
        return question
    places = (*question.values, *[None] * len(new)) if question.values else ()
    return replace(question, options=(*question.options, *new), values=places)


def _expected(question: Question, scale: Scale, table: Table, rows: Rows, chances: pd.DataFrame) -> Rows:
    """The rows with their expected numbers, and their chances of the real question's options."""
    labels = pd.DataFrame({"answer": json.loads(chances["options"].iloc[0])}, dtype="str")
    option, number, _ = _read(question, scale, replace(table, cells=labels))
    own = chances.filter(like="chance_").to_numpy()[:, : len(labels)]
    numbered = own @ ~np.isnan(number)
    expected = own @ np.nan_to_num(number) / np.where(numbered > 0, numbered, np.nan)
    shares = own @ (option[:, None] == np.arange(len(question.options)))
    # Rounded, so that people whom the model cannot tell apart do not differ by rounding errors.
    return replace(rows, number=expected.round(9), chances=shares.round(9))


def _scale(question: Question, ends: tuple[float, float] | None) -> Scale:
    """Numbers whose scale was not declared may go beyond those that real people happened to give."""
    numbers = np.unique(question.numbers[~np.isnan(question.numbers)])
    if len(numbers) == 2 and not question.edges and (question.declared or not question.numeric):
        return Scale(float(numbers[0]), float(numbers[1]), binary=True)
    if ends:
        return Scale(*ends)
    if len(numbers) and question.declared and not question.edges:
        return Scale(float(numbers[0]), float(numbers[-1]))
    return Scale()


def _read(question: Question, scale: Scale, table: Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each answer's option and number, and which are blank. One between two options counts as the nearer."""
    cells = table.cells["answer"].str.strip(QUOTES).replace("", None)
    option = pd.Index(question.options).get_indexer(respelt(cells, pd.Series(question.options)))
    number = np.append(question.numbers, np.nan)[option]
    blank = (cells.isna() | cells.str.lower().isin(MISSING_NUMBERS)).to_numpy() & (option == UNKNOWN)
    if not question.numeric:
        return option, number, blank
    bare = cells.str.replace(NUMBERED, r"\1", regex=True).to_frame()
    typed = values.parse_numbers(replace(table, cells=bare), "answer")[0].to_numpy()
    is_number = (typed >= scale.low) & (typed <= scale.high)
    placed = np.flatnonzero(~np.isnan(question.numbers))
    placed = placed[np.argsort(question.numbers[placed])]
    points = question.numbers[placed]
    nearest = placed[np.searchsorted((points[1:] + points[:-1]) / 2, typed)]
    nearest[(typed < points[0] - 0.5) | (typed > points[-1] + 0.5)] = UNKNOWN
    return np.where(is_number, nearest, option), np.where(is_number, typed, number), blank
