"""Reading a data set's answers, long or wide, and writing answers as a data set."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

from grail.core.answers import DESIGN, UNKNOWN, Answers, Question
from grail.core.errors import InputError
from grail.core.limits import (
    MOST_ANSWER_COLUMNS,
    MOST_ANSWER_ROWS,
    MOST_NUMBERS,
    MOST_SURVEY_QUESTIONS,
    SMALLEST_GROUP,
)
from grail.core.progress import track
from grail.core.text import column_name, first_few, fold, quoted
from grail.logs import findings, reading, values
from grail.logs.dataset import Dataset
from grail.logs.description import Description, as_written
from grail.logs.findings import Finding
from grail.logs.formats.cells import check_shape
from grail.logs.formats.surveys import DISPLAY_ORDER
from grail.logs.questions import Column, Declared, declared_table, read_declared, read_question
from grail.logs.reading import Data
from grail.logs.tables import Table, csv_bytes

KEYS = ["person_id", "question", "answer"]
PLACEHOLDER = r"(?<![{$])\{([\w -]+)\}"
SEEN_BY_MODEL = "seen_by_model"  # in a game's answers: whether the real answer had reached its model
FIXED_STRATEGY = "fixed_strategy"  # in a game's answers: the rule that made a move, which is no person's
NEVER_SEEN = ("outcome_post", "weight", "propensity", SEEN_BY_MODEL)
COPIED = 0.9  # repeated rows that agree this often are copies, and not a question that was asked again


@dataclass(frozen=True, eq=False)
class AnswerSet(Answers):
    """Answers that were read from a data set, with its description and what reading them turned up."""

    description: Description = Description()  # noqa: RUF009  it is frozen
    remarks: tuple[Finding, ...] = ()  # for the audit
    # Everyone whom the data set lists, with `weight` and `arm`, whether or not they were asked anything.
    listed: pd.DataFrame = field(default_factory=pd.DataFrame)
    unscaled: tuple[str, ...] = ()  # questions of a long table that are left out, with no answer and no scale


def load_answers(data: Data | Answers, scales: Sequence[Question] = ()) -> AnswerSet:
    """Reads a folder, one table of answers as a file or a DataFrame, or a mapping.

    A mapping holds `answers` and any of `questions`, `people` and `description`. `scales`, such as a model's
    questions, serve for those that the data does not declare.
    """
    if isinstance(data, Dataset) and data.answers is not None:
        return data.answers
    if isinstance(data, Answers):
        return data if isinstance(data, AnswerSet) else _checked(data)
    sources, name = reading.answer_sources(data)
    tables, description = reading.read_tables(sources, ("answers", "questions", "people"))
    table = tables["answers"]
    declared = read_declared(tables["questions"]) if "questions" in tables else {}
    _check_count(table, len(declared), MOST_SURVEY_QUESTIONS, "declared questions")
    ids = values.ids(table, "person_id")
    is_long = _is_long(table)
    parts = _parts(table, description, declared, is_long)
    known = {question.name: question for question in scales}
    named = [*known, *declared]
    columns = _long_columns(table, named) if is_long else _wide_columns(table, parts["questions"], named)
    questions, answered, left_out = _read_questions(table, columns, declared, known, description)

    others = values.without_declared(
        table.only(["person_id", *parts["traits"], *parts["conditions"]]), description
    )
    listed, remarks = _people(tables.get("people"), others, parts["traits"], description)
    hidden = {*NEVER_SEEN} - set(description.our_names(description.answers.traits))
    people = listed.drop(columns=hidden, errors="ignore")
    if "weight" in parts["unused"] and "weight" not in listed:
        listed["weight"] = values.parse_numbers(table, "weight")[0].groupby(ids).first()
    categorical = [*description.our_names(description.roles.categorical), "arm"]
    conditions = values.attributes(others, parts["conditions"], categorical)
    # A condition is set by the study, so a 99 in it is no code for a missing answer.
    remarks += findings.odd_categories("answers", conditions, categorical, ids)
    if "arm" in people and "arm" not in conditions:
        conditions["arm"] = people.pop("arm").reindex(ids).array
    people, conditions, ids_left_out = _without_ids(people, conditions)
    check_shape(table.name, len(answered), len(conditions.columns))
    long = pd.concat([ids, _design(table, parts["design"]), conditions], axis="columns").loc[answered.index]
    long = long.assign(question=answered["question"].array, answer=answered["answer"].array)

    file = Path(table.name).name
    questions, unfilled = _with_placeholders(questions, {*conditions, *people})
    remarks += [
        *findings.bookkeeping(tables.values()),
        *_left_out(table, parts["unused"], left_out, description),
        *ids_left_out,
        *unfilled,
        *_off_the_scale(long, answered["is_off"].to_numpy(), file),
        *_duplicates(long, file, is_long),
    ]
    answers = AnswerSet.of(long, questions, people, description.name or name)
    unscaled = tuple(name for name in left_out if is_long and columns[name].cells.isna().all())
    return replace(answers, description=description, remarks=tuple(remarks), listed=listed, unscaled=unscaled)


def answer_files(answers: Answers, payoff: np.ndarray | None = None) -> dict[str, bytes]:
    """The files of a data set that reads back as these answers. `payoff` has a number for each row."""
    table = answers.table() if payoff is None else answers.table().assign(payoff=payoff)
    questions = list(answers.questions)
    for place, question in enumerate(questions):
        given = table["answer"][answers.question == place].dropna() if question.edges else ()
        if not set(given) <= set(question.options):  # real numbers, which are put in bins again when read
            questions[place] = replace(question, options=(), values=())
    attributes = {**answers.people, **answers.conditions}
    texts = {name: cells.dropna() for name, cells in attributes.items() if cells.dtype != float}
    read = answers.description if isinstance(answers, AnswerSet) else Description()
    before = [name for name in read.our_names(read.roles.before) if name in attributes]
    ignore = [name for name in read.our_names(read.roles.ignore) if name in attributes]
    description = {
        "name": answers.name,
        "synthetic": read.synthetic,
        "roles": {"categorical": list(texts), "before": before} | ({"ignore": ignore} if ignore else {}),
        "missing": {"real": [*attributes, "answer"]},  # their codes have been taken out already
    }
    if joined := {name: as_written(copies) for name, copies in read.answers.joined.items()}:
        description["answers"] = {"joined": joined}
    files = {"answers.csv": table, "questions.csv": declared_table(questions)}
    files |= {"people.csv": answers.people.reset_index()} if len(answers.people.columns) else {}
    written = {name: csv_bytes(_plainly(frame)) for name, frame in files.items()}
    return written | {"dataset.toml": tomli_w.dumps(description).encode()}


def _plainly(table: pd.DataFrame) -> pd.DataFrame:
    """With columns of whole numbers as integers, so that 42 is not written as 42.0."""
    numbers = table.select_dtypes(float).fillna(0)
    is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
    return table.astype(dict.fromkeys(numbers.columns[is_whole], "Int64"))


def placeholders(texts: Iterable[str]) -> set[str]:
    """The columns that questions' texts name in braces."""
    return {column_name(name) for text in texts for name in re.findall(PLACEHOLDER, text)}


def _checked(answers: Answers) -> AnswerSet:
    long = answers.table().set_axis(pd.RangeIndex(1, len(answers) + 1))
    is_off = long["answer"].notna().to_numpy() & (answers.option == UNKNOWN)
    remarks = (*_off_the_scale(long, is_off, answers.name), *_duplicates(long, answers.name, is_long=True))
    parts = (answers.name, answers.questions, answers.people, answers.rows, answers.conditions)
    return AnswerSet(*parts, remarks=remarks, listed=answers.people)


def _is_long(table: Table) -> bool:
    absent = [name for name in ("question", "answer") if name not in table.cells]
    if len(absent) == 1 and table.cells["person_id"].duplicated().any():
        raise InputError(
            f"{table.name} has no column '{absent[0]}', only: {first_few(table.cells.columns)}. Rename "
            f'one, or give its name in dataset.toml, under [columns], as {absent[0]} = "…".'
        )
    return not absent


def _check_count(table: Table, count: int, most: int, what: str) -> None:
    if count > most:
        raise InputError(f"{table.name} has {count:,} {what}, and the limit is {most:,}. Leave some out.")


def _parts(
    table: Table, description: Description, declared: dict[str, Declared], is_long: bool
) -> dict[str, list[str]]:
    """The columns by their part: `design`, `traits`, `conditions`, `questions` (if wide) or `unused`."""
    rules, roles, cells = description.answers, description.roles, table.cells
    traits, conditions = (set(description.our_names(names)) for names in (rules.traits, rules.conditions))
    asked = set() if is_long else set(map(column_name, declared))
    texts = [*(one.question.text for one in declared.values()), *table.wording.values()]
    conditions |= {"arm", *placeholders(texts)} - traits - asked
    unused = {*NEVER_SEEN, "payoff"} - {*asked, *traits, *conditions, *description.our_names(roles.before)}
    unused |= set(description.our_names(roles.after))
    if "Qualtrics" in table.platforms:
        unused |= set(filter(re.compile(DISPLAY_ORDER).fullmatch, cells)) - asked - conditions
    # With one row for each person, a column called "group" is more likely an arm than who played together.
    repeats = is_long or cells["person_id"].duplicated().mean() > 0.25
    design = set(DESIGN if repeats else description.columns) & set(DESIGN) - asked - traits - conditions
    rest = "conditions" if is_long else "questions"
    named = {"unused": unused, "design": design, "traits": traits, "conditions": conditions}
    parts: dict[str, list[str]] = {part: [] for part in (*named, "questions")}
    for name in cells.columns.drop(KEYS if is_long else "person_id"):
        parts[next((part for part, names in named.items() if name in names), rest)].append(name)
    if repeats and not (is_long or parts["design"] or parts["conditions"]) and len(parts["questions"]) <= 3:
        table.refuse(
            cells["person_id"].duplicated(),
            "person_id",
            "{value} has several rows. If each row is one answer, name the columns question and answer, or "
            "give their names in dataset.toml, under [columns]. Otherwise keep one row for each person, or "
            "add a step.",
        )
    _check_count(table, len(parts["conditions"]), MOST_ANSWER_COLUMNS, "conditions")
    _check_count(table, len(parts["questions"]), MOST_SURVEY_QUESTIONS, "questions")
    _check_count(table, len(cells) * (len(parts["questions"]) or 1), MOST_ANSWER_ROWS, "answers, with blanks")
    return parts


def _long_columns(table: Table, named: list[str]) -> dict[str, Column]:
    """By the question's name. Another spelling of a `named` or a commoner name is that question."""
    names = table.cells["question"]
    table.check(names.isna(), "question", "the question has no name. Fill it in, or remove the row.")
    _check_count(table, names.nunique(), MOST_SURVEY_QUESTIONS, "questions")
    counts = names.value_counts().sort_index().sort_values(kind="stable")
    spelt = {column_name(fold(name)): name for name in (*counts.index, *named)}
    meant = names.map({one: one if one in named else spelt[column_name(fold(one))] for one in counts.index})
    # Q1 and q1 are two questions, if most who answered one answered both.
    if (meant != names).any():
        asked = pd.MultiIndex.from_arrays([table.cells["person_id"], meant])
        has_both = pd.Series(asked.isin(asked[meant == names]), names.index).groupby(names)
        names = meant.where(has_both.transform("sum") < (has_both.transform("size") / 2).clip(lower=2), names)
    table = table.only(["person_id", "answer"])
    parts = {name: table.part(rows) for name, rows in names.groupby(names).indices.items()}
    return {name: Column(part, "answer", part.cells["person_id"]) for name, part in parts.items()}


def _wide_columns(table: Table, names: list[str], named: list[str]) -> dict[str, Column]:
    """By the question's name, which is spelt as it is `named` or else as the header has it."""
    spelt = {**table.headings, **{column_name(name): name for name in named}}
    return {
        spelt.get(name, name): Column(table.only([name]), name, table.cells["person_id"]) for name in names
    }


def _read_questions(
    table: Table,
    columns: dict[str, Column],
    declared: dict[str, Declared],
    known: dict[str, Question],
    description: Description,
) -> tuple[list[Question], pd.DataFrame, list[str]]:
    """The questions, the `question`, `answer` and `is_off` of each row of the table, and those left out."""
    questions, answered, left_out = [], [], []
    everyone, ignored = (
        table.cells["person_id"].nunique(),
        {*description.roles.ignore, *description.roles.after},
    )
    blank = table.only(["person_id"]).part(np.arange(0))
    names = [name for name in declared | columns if column_name(name) not in ignored]
    for name in track(names, "Reading questions"):
        column = columns.get(name) or Column(blank, "person_id", blank.cells["person_id"])
        given = declared.get(name) or Declared(Question(name, (), text=table.wording.get(column.name, "")))
        if name in known and not (given.question.options or given.ends):
            text, study = given.question.text or known[name].text, given.question.study or known[name].study
            given = Declared(replace(known[name], text=text, study=study))
        question, answers, is_off = read_question(given, column, description.missing, everyone)
        if question is None:
            left_out += [name] * (name in columns)
            continue
        if not question.declared and is_off.any():
            question, is_off = _widened(question, column, answers, is_off)
        if column_name(name) in description.roles.categorical and not question.edges:
            question = replace(question, values=())
        questions.append(question)
        answered.append(pd.DataFrame({"question": name, "answer": answers, "is_off": is_off}))
    if not any(map(len, answered)):
        raise InputError(
            f"{table.name} has no closed question: its answers are all blank, or free text. Give each "
            "question its options, or its min and max, in a questions table."
        )
    return questions, pd.concat(answered), left_out


def _widened(
    question: Question, column: Column, answers: pd.Series, is_off: pd.Series
) -> tuple[Question, pd.Series]:
    """Another data set's undeclared scale with the rare answers that it lacks, and the answers still off it.

    Those are codes for no answer, or are so many that the scale must be a different one.
    """
    numbers = pd.to_numeric(answers, errors="coerce").where(lambda one: np.isfinite(one) & question.numeric)
    is_new = is_off & ~numbers.isin(values.undeclared(column.table, column.name, numbers))
    new = numbers[is_new].groupby(answers[is_new]).first()
    if question.edges or 2 * is_off.sum() > answers.count() or len(new) > MOST_NUMBERS:
        return question, is_off
    placed = question.values and (*question.values, *(None if np.isnan(one) else float(one) for one in new))
    return replace(question, options=(*question.options, *new.index), values=placed), is_off & ~is_new


def _without_ids(
    people: pd.DataFrame, conditions: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame, list[Finding]]:
    """Less any column of people's ids, such as a partner's, which models and reports would quote."""

    def holds_ids(cells: pd.Series) -> bool:
        is_id = pd.Series(cells.dropna().unique()).isin(people.index)
        return cells.dtype != float and is_id.mean() > 0.5

    traits, others = ([name for name in one if holds_ids(one[name])] for one in (people, conditions))
    message = f"No model sees {quoted([*traits, *others])}, since the values are people's ids."
    remarks = [Finding("unused_columns", "note", message)] if traits or others else []
    return people.drop(columns=traits), conditions.drop(columns=others), remarks


def _design(table: Table, names: list[str]) -> pd.DataFrame:
    """`group`, `round` and `step`, but for any that is blank throughout."""
    design = pd.DataFrame(index=table.cells.index)
    for name in sorted(names):  # the group comes first
        cells = values.optional_ids(table, name) if name == "group" else values.numbers(table, name)
        cells = cells.mask(cells == "NA") if name == "group" and table.unquoted else cells
        if cells.isna().all():
            continue
        if name != "group":
            alone = design["group"].isna() if name == "round" and "group" in design else False
            table.check(
                cells.isna() & np.logical_not(alone), name, f"found {{value}}. Give each row its {name}."
            )
            cells = cells.astype("int64") if ((cells % 1 == 0) & (cells.abs() < 2**53)).all() else cells
        design[name] = cells
    return design


def _people(
    listed: Table | None, table: Table, traits: list[str], description: Description
) -> tuple[pd.DataFrame, list[Finding]]:
    """The traits of the `people` table, joined to those that stand among the answers."""
    ids = table.cells["person_id"]
    remarks: list[Finding] = []
    categorical = [*description.our_names(description.roles.categorical), *reading.PEOPLE_LABELS]
    after = description.our_names(description.roles.after)
    people = reading.read_people(listed, description).drop(columns=after, errors="ignore")
    if listed is not None:
        _check_count(listed, len(people.columns), MOST_ANSWER_COLUMNS, "traits")
        values.refuse_undeclared("people", listed, people, description)
        remarks += findings.unlisted("people", reading.unlisted_ids(people.index, table), "answers")
    own = values.attributes(table, traits, categorical)
    values.refuse_undeclared("people", table, own, description)
    people = people.reindex(people.index.union(ids.unique()).rename("person_id"))
    for name, cells in own.items():
        if name in people:
            raise InputError(f"'{name}' is a trait in both {table.name} and the people table. Keep one.")
        problem = (
            "{value} differs from this person's earlier row. Correct it, or make the column a condition."
        )
        table.check(cells.notna() & (cells != cells.groupby(ids).transform("first")), name, problem)
    people = people.join(own.groupby(ids).first())
    remarks += findings.similar_values("person_id", people.index, ())
    return people, [*remarks, *findings.odd_categories("people", people, categorical, people.index)]


def _with_placeholders(questions: list[Question], columns: set[str]) -> tuple[list[Question], list[Finding]]:
    """The questions with each {name} spelt as its column is, and a warning of names that no column has."""

    def respelt(found: re.Match[str]) -> str:
        return f"{{{column_name(found[1])}}}" if column_name(found[1]) in columns else found[0]

    questions = [
        replace(question, text=re.sub(PLACEHOLDER, respelt, question.text)) for question in questions
    ]
    unknown = placeholders(question.text for question in questions) - columns
    message = (
        f"The questions' texts name {quoted(sorted(unknown))} in braces, which is no condition or trait."
    )
    return questions, [Finding("unknown_placeholder", "warning", message)] if unknown else []


def _left_out(
    table: Table, unused: list[str], questions: list[str], description: Description
) -> Iterator[Finding]:
    expected = (*description.our_names(description.roles.after), SEEN_BY_MODEL)
    if unused := [name for name in unused if name not in expected]:
        yield Finding(
            "unused_columns",
            "note",
            f"No model sees {quoted(unused)}: a payoff follows from the answers, and weights and display "
            "orders are not used. If one was set beforehand, list it in dataset.toml, under [answers], as "
            "conditions.",
        )
    if questions:
        yield Finding(
            "open_questions",
            "warning",
            f"Left out, since the answers are free text or all blank: {quoted(questions)}. To keep a closed "
            "question, list its options in a questions table.",
        )


def _off_the_scale(long: pd.DataFrame, is_off: np.ndarray, file: str) -> Iterator[Finding]:
    if len(off := long[is_off].sort_index(kind="stable")):
        holders = off.groupby("answer")["person_id"].nunique()
        example = f", such as {holders.idxmax()[:60]!r}" if (holders >= SMALLEST_GROUP).any() else ""
        yield Finding(
            "off_the_scale",
            "error",
            f"{len(off):,} of the answers are off their question's scale{example}. The first is in {file}, "
            f"row {off.index[0]}. They answer {quoted(off['question'].unique())}, and count as unknown. "
            "Correct them or the questions table. If they stand for no answer, list them in dataset.toml, "
            "under [missing], as codes.",
        )


def _duplicates(long: pd.DataFrame, file: str, is_long: bool) -> Iterator[Finding]:
    """A copy would be counted twice, and a model could predict an answer from it."""
    given = long[long["answer"].notna()].sort_index(kind="stable")
    given = given[given.duplicated(["person_id", "question"], keep=False)]
    repeated = given.duplicated(given.columns.drop("answer"))
    if not repeated.any():
        return
    are_copies = given.duplicated().sum() >= COPIED * repeated.sum()
    # Without an order, a long table may hold a question that was asked twice under the same conditions.
    is_error = are_copies or not is_long or "step" in long or "round" in long
    rows = given.index[repeated].unique()
    yield Finding(
        "duplicate_rows",
        "error" if is_error else "warning",
        f"{len(rows):,} of the rows repeat an earlier row's person, question and conditions, "
        f"{'and its answer' if are_copies else 'some with another answer'}. The first is in {file}, row "
        f"{rows[0]}. Remove them or, if the question was asked again, tell the rows apart in a step column.",
    )
