"""Reading questions: what the `questions` table declares of each, and what its answers show."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from grail.core.answers import UNKNOWN, Question
from grail.core.limits import MOST_ANSWER_OPTIONS, MOST_NUMBERS, MOST_TEXT_CHARACTERS
from grail.core.text import as_seen, as_spelt_in, column_name, fold
from grail.logs import scales, values
from grail.logs.description import Missing
from grail.logs.formats.cells import cell_text
from grail.logs.missing import LONG_CODES, MISSING, MISSING_NUMBERS, NO_NUMBER
from grail.logs.tables import Table

SEPARATOR = r"(?<!\\)\|"
NOT_ASKED = r"missing|no (?:answer|response|reply)|not (?:asked|answered|ascertained)|inap\b.*|skipped.*"
FEWEST_PEOPLE = 10  # among fewer, answers that all differ are no sign of free text


@dataclass(frozen=True)
class Declared:
    """What is known of a question beforehand. With no options or ends, its answers give its scale."""

    question: Question
    ends: tuple[float, float] | None = None  # min and max. Any options then stand beside these numbers.


@dataclass(frozen=True, eq=False)
class Column:
    """The answers to one question, as a column of a table."""

    table: Table
    name: str
    people: pd.Series  # who gave each

    @property
    def cells(self) -> pd.Series:
        return self.table.cells[self.name]

    def without(self, blank: pd.Series) -> "Column":
        if not blank.any():
            return self
        cells = self.cells.mask(blank).to_frame()
        codes = self.table.codes.filter([self.name]).reindex(cells.index).mask(blank, axis="index")
        return replace(self, table=replace(self.table, cells=cells, codes=codes))


def read_declared(table: Table) -> dict[str, Declared]:
    """The `questions` table, by question."""
    cells = table.cells.reindex(columns=["question", "text", "study", "options", "values"]).astype("str")
    table.check(
        cells["question"].isna(), "question", "the question has no name. Fill it in, or remove the row."
    )
    table.check(cells["question"].duplicated(), "question", "{value} is listed twice. Keep one row for each.")
    problem = f"the text is longer than the limit of {MOST_TEXT_CHARACTERS:,} characters. Shorten it."
    table.check(cells["text"].str.len() > MOST_TEXT_CHARACTERS, "text", problem)
    cells = cells.mask((cells == "NA") & (cells.columns != "question")).fillna("")  # R's missing value
    studies = {fold(study): study for study in cells["study"][::-1]}
    absent = pd.Series(np.nan, cells.index)
    low, high = (values.numbers(table, end) if end in table.cells else absent for end in ("min", "max"))
    table.check(low.isna() & high.notna(), "min", "max is given without min. Give both, or neither.")
    table.check(high.isna() & low.notna(), "max", "min is given without max. Give both, or neither.")
    table.check(high <= low, "max", "{value} is not above min. Correct either.")
    ordered = absent
    if "ordered" in table.cells:
        stated = table.cells["ordered"].notna() & (table.cells["ordered"] != "NA")
        ordered = values.flags(table.part(stated), "ordered").reindex(cells.index)
    declared = {}
    for row, fields in cells.to_dict("index").items():
        options = _options(table, row, fields["options"])
        ends = None if np.isnan(low[row]) else (float(low[row]), float(high[row]))
        if fields["values"]:
            numbers, ends = _values(table, row, fields["values"], len(options)), None
        elif ends and not all(map(scales.is_beside, options)):
            numbers, ends = _between_ends(table, row, options, *ends), None
        elif pd.isna(ordered[row]):
            numbers = scales.recognised(options)
        else:
            numbers = (scales.recognised(options) or scales.ranks(options)) if ordered[row] else ()
        text, study = as_seen(fields["text"]), studies[fold(fields["study"])]
        question = Question(fields["question"], options, numbers, text=text, study=study)
        declared[question.name] = Declared(question, ends)
    return declared


def declared_table(questions: Sequence[Question]) -> pd.DataFrame:
    """The `questions` table that `read_declared` reads as these. A question with no options gets no scale."""
    rows = [
        {
            "question": question.name,
            "text": question.text,
            "study": question.study,
            "options": "|".join(option.replace("|", r"\|") for option in question.options),
            "values": "|".join(map(cell_text, question.values)) if any(question.values) else "",
            "ordered": "no" if question.options and not question.values else "",
        }
        for question in questions
    ]
    return pd.DataFrame(rows).replace("", None).dropna(axis="columns", how="all")


def read_question(
    declared: Declared, column: Column, missing: Missing, everyone: int
) -> tuple[Question | None, pd.Series, pd.Series]:
    """The question with its scale, its answers in the scale's spelling, and which of them are off that scale.

    There is no question where nothing is declared, and the answers are free text or all blank. `everyone` is
    the number of people in the data set.
    """
    question = declared.question
    is_numeric = bool(declared.ends) or question.numeric
    if column.name in column.table.codes and is_numeric:
        column = _with_codes(column)
    column = column.without(_blanks(declared, column, missing))

    if not (question.options or declared.ends):
        found, answers = _undeclared(question, column, everyone, _is_real(question, column, missing))
        return found, answers, pd.Series(False, answers.index)
    answers = _mapped(column.cells, lambda text: as_spelt_in(question.options, text))
    if not is_numeric:
        return question, answers, answers.notna() & (question.read(answers)[0] == UNKNOWN)
    is_word = answers.isin([option for option in question.options if not re.fullmatch(values.NUMBER, option)])
    numbers, unreadable = values.parse_numbers(column.without(is_word).table, column.name)
    answers = answers.where(is_word | unreadable, _mapped(numbers, cell_text))
    if not declared.ends:
        return question, answers, answers.notna() & (question.read(answers)[0] == UNKNOWN)
    outside = numbers.notna() & ~numbers.between(*declared.ends)
    scale = scales.number_scale(question.name, numbers.mask(outside), column.people, declared.ends)
    # A bin at either end would take in a number from beyond it.
    answers = answers.mask(outside) if scale.edges else answers
    return _with_scale(question, scale, question.options), answers, outside | unreadable


def _options(table: Table, row: int, text: str) -> tuple[str, ...]:
    options = tuple(filter(None, (part.strip().replace(r"\|", "|") for part in re.split(SEPARATOR, text))))
    if len(options) > MOST_ANSWER_OPTIONS:
        table.refuse_row(
            row, "options", f"there are more than the limit of {MOST_ANSWER_OPTIONS}. Merge some."
        )
    if len(set(options)) < len(options):
        table.refuse_row(row, "options", "{value} lists an option twice. Keep one.")
    if len(options) == 1 and re.search("[,;]", text):
        table.refuse_row(row, "options", "{value} is one option. Separate the options with |, as in Yes|No.")
    return options


def _values(table: Table, row: int, text: str, count: int) -> scales.Values:
    parts = [part.strip() for part in text.split("|")]
    if len(parts) != count or not all(re.fullmatch(f"{values.NUMBER}|", part) for part in parts):
        problem = "found {value}. Give each option a number, or nothing if it is beside the scale: 1|2|3|."
        table.refuse_row(row, "values", problem)
    return tuple(float(part) if part else None for part in parts)


def _between_ends(table: Table, row: int, options: tuple[str, ...], low: float, high: float) -> scales.Values:
    """The numbers of options that are listed together with min and max: one option for each point."""
    ranks = scales.ranks(options)
    if max(filter(None, ranks)) != high - low + 1:
        problem = "there is not one option for each number from min to max. Give options, or min and max."
        table.refuse_row(row, "options", problem)
    if all(re.fullmatch(values.NUMBER, option) for option in options):
        return tuple(map(float, options))
    return tuple(rank and low + rank - 1 for rank in ranks)


def _is_real(question: Question, column: Column, missing: Missing) -> bool:
    return column.name in missing.real or column_name(question.name) in missing.real


def _blanks(declared: Declared, column: Column, missing: Missing) -> pd.Series:
    """Which cells stand for no answer. A listed option never does."""
    question, cells = declared.question, column.cells
    distinct = pd.Series(cells.dropna().unique(), dtype="str")
    is_real, numbers = _is_real(question, column, missing), pd.to_numeric(distinct, errors="coerce")
    marks = [*MISSING, *["NA"] * (column.table.unquoted and not is_real)]
    # Among numbers, -99 could be an answer, so it has to be declared.
    is_numeric = declared.ends or question.numeric or 2 * numbers.count() > len(numbers)
    marks += [] if is_real or is_numeric else [f"-{code}" for code in LONG_CODES]
    is_marked = distinct.isin(marks) | (distinct.str.fullmatch(NOT_ASKED, case=False) & (not is_real))
    blank = cells.isin(distinct[is_marked])
    if missing.codes and not is_real:
        within = distinct[numbers.between(*declared.ends)] if declared.ends else []
        blank |= _is_among(column, missing.codes) & ~cells.isin(within)
    for name in {column.name, column_name(question.name)} & missing.columns.keys():
        blank |= _is_among(column, missing.columns[name])
    if not (question.options and blank.any()):
        return blank
    spelt = _mapped(cells[blank], lambda text: as_spelt_in(question.options, text))
    is_listed = spelt.isin(question.options) if question.edges else question.read(spelt)[0] != UNKNOWN
    return blank & ~cells.index.isin(spelt.index[is_listed])


def _is_among(column: Column, marks: Sequence[str]) -> pd.Series:
    """Whether each answer, or the code behind its label, is one of the marks."""
    found = values.is_among(column.cells, list(marks))
    if column.name in column.table.codes:
        found |= values.is_among(column.table.codes[column.name], list(marks)).reindex(found.index)
    return found


def _mapped(cells: pd.Series, spell: Callable[[Any], str]) -> pd.Series:
    """Spells each distinct value once."""
    codes, distinct = pd.factorize(cells)
    return pd.Series(pd.array([*map(spell, distinct.tolist()), None], dtype="str").take(codes), cells.index)


def _with_codes(column: Column) -> Column:
    """A Stata or SPSS column as its numbers, with the labels of answers that have none."""
    table, name = column.table, column.name
    if not values.parse_numbers(table, name)[1].any():
        return column
    cells = table.codes[name].reindex(column.cells.index).fillna(column.cells).to_frame()
    return replace(column, table=replace(table, cells=cells, codes=table.codes.drop(columns=name)))


def _undeclared(
    question: Question, column: Column, everyone: int, is_real: bool
) -> tuple[Question | None, pd.Series]:
    """The scale that the answers show."""
    table, name = column.table, column.name
    counts = column.cells.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    commonest = {fold(text): text for text in counts.index[::-1]}
    answers = _mapped(column.cells, lambda text: commonest[fold(text)])
    is_varied = everyone >= FEWEST_PEOPLE and 2 * (counts == 1).sum() > counts.sum()
    numbers, unreadable = values.parse_numbers(table, name)
    if numbers.notna().any() and not unreadable.any():
        if not is_real:
            _refuse_codes(question, column, numbers)
        words = [text for key, text in commonest.items() if key not in MISSING_NUMBERS]
        beside = sorted(text for text in words if re.fullmatch(NO_NUMBER, text.lower()))
        scale = scales.number_scale(question.name, numbers, column.people, None)
        return _with_scale(question, scale, beside), answers.where(
            answers.isin(beside), _mapped(numbers, cell_text)
        )
    options = sorted(commonest.values(), key=lambda text: (scales.is_beside(text), _naturally(text)))
    placed = scales.recognised(options) if len(options) <= MOST_NUMBERS else ()
    if not placed and numbers.count() > unreadable.sum():
        values.attributes(table, [name])  # refuses stray text among numbers
    if not options or len(options) > MOST_NUMBERS or (is_varied and not placed):
        return None, answers
    if placed:
        order = np.argsort(np.array(placed, dtype=float), kind="stable")
        options, placed = [options[k] for k in order], tuple(placed[k] for k in order)
    return replace(question, options=tuple(options), values=placed, declared=False), answers


def _refuse_codes(question: Question, column: Column, numbers: pd.Series) -> None:
    if codes := values.undeclared(column.table, column.name, numbers):
        column.table.refuse(
            numbers.isin(codes),
            column.name,
            f"{{value}} looks like a code for no answer, apart from the other answers to '{question.name}'. "
            f"If it is, put codes = {codes} in dataset.toml, under [missing]. If it is real, put real = "
            f'["{question.name}"] there, or give the question its min and max in a questions table.',
        )


def _with_scale(question: Question, scale: Question, beside: Sequence[str]) -> Question:
    return replace(
        scale,
        options=(*scale.options, *beside),
        values=(*scale.values, *(None for _ in beside)),
        text=question.text,
        study=question.study,
    )


def _naturally(text: str) -> str:
    """A key that sorts 2 before 10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), text)
