"""The files that `grail import qualtrics` writes: a study, and the real answers as a data set."""

import itertools
import json
import re
import textwrap
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import tomli_w

from grail.core.answers import Answers
from grail.core.errors import InputError
from grail.core.store import json_bytes
from grail.core.text import column_name, first_few, printable
from grail.logs import values
from grail.logs.answers import AnswerSet, answer_files
from grail.logs.importers.conversion import FORMAT_VERSION, Summary
from grail.logs.tables import Table, TableSource, csv_bytes, read_table
from grail.studies.export import conditions_table, data_set_questions, describing
from grail.studies.qualtrics.copies import find_copies
from grail.studies.qualtrics.export import Export
from grail.studies.qualtrics.qsf import MISSHAPEN, read_survey
from grail.studies.qualtrics.responses import long_answers
from grail.studies.qualtrics.translation import Translation
from grail.studies.study import Study

STUDY = "study.toml"
APART = (
    "Not joined, since no other arm plainly asks the same question on the same scale. To compare the arms, "
    "list the copies in study.toml, under [joined]"
)


def convert(
    path: str | Path, responses: TableSource | None, person: str | None, traits: Sequence[str]
) -> tuple[dict[str, bytes], Summary]:
    """The files, and what they hold and lack. `person` and `traits` name columns of the responses."""
    survey, summary, traits = read_survey(path), Summary(), list(map(column_name, traits))
    export = None if responses is None else Export(_real_responses(responses, summary))
    try:
        translation = Translation.of(survey, traits, export.decimals if export else {})
    except MISSHAPEN as error:
        raise InputError(
            f"{path} is not as Qualtrics writes it ({error!r}). Export the survey again."
        ) from error
    study = translation.study(str(path))
    copies = find_copies(study.paths, translation.incomplete)
    translation.joined = translation.named(copies.plain)
    study = translation.study(str(path)) if copies.plain else study
    summary.add("questions", "kept", "questions, or rows of them", len(study.parts))
    summary.add("pages", "kept", "pages of text", sum(not one.parts for one in study.questions))
    summary.add("conditions", "kept", f"conditions: {', '.join(study.levels) or 'none'}", len(study.levels))
    omissions = translation.scope.omissions
    lost = [
        f"Not carried over, from {place}: {'; '.join(one.what for one in omissions if one.place == place)}."
        for place in dict.fromkeys(one.place for one in omissions)
    ]
    summary.notes += lost
    summary.notes += [
        f"Joined as {name}, to compare the arms: {', '.join(names)}."
        for name, names in translation.joined.items()
    ]
    summary.notes += [
        f"Not joined, though they may be copies. If they ask the same, add this under [joined] in {STUDY}: "
        + f"{name} = {json.dumps(names, ensure_ascii=False)}"
        for name, names in translation.named(copies.likely).items()
    ]
    summary.note_columns(APART, copies.apart)
    files = {STUDY: _study_file(translation, lost)}
    if export:
        files |= _data_set(export, translation, study, _ids(export.table, person), traits, summary)
    return files | {"import.json": json_bytes({"format_version": FORMAT_VERSION, **asdict(summary)})}, summary


def _study_file(translation: Translation, lost: Sequence[str]) -> bytes:
    """A section for each question, however short, so that the file is easy to edit."""
    notes = ["Made from a Qualtrics survey by 'grail import qualtrics'.", *lost]
    lines = itertools.chain(*(textwrap.wrap(printable(note), 108, subsequent_indent="  ") for note in notes))
    settings = translation.settings
    sections = [
        tomli_w.dumps({"questions": one}, multiline_strings=True).replace("[questions]", "[[questions]]", 1)
        for one in settings.pop("questions")
    ]
    head = "".join(f"# {line}\n" for line in lines) + tomli_w.dumps(settings, multiline_strings=True)
    return "\n".join([head, *sections]).encode()


def _real_responses(source: TableSource, summary: Summary) -> Table:
    table = read_table(source, "the responses", []).without_previews()
    summary.add("rows", "read", "responses", len(table.cells) + len(table.previews))
    summary.add_rows("previews", "dropped", "previews, tests and spam", pd.Index(table.previews))
    return table


def _ids(table: Table, person: str | None) -> pd.Series:
    """By default Qualtrics' id of each response, or else its row's number."""
    column = (
        column_name(person)
        if person
        else next((one for one in ("responseid", "response_id") if one in table.cells), None)
    )
    if column is None:
        return pd.Series([f"row-{row:05d}" for row in table.cells.index], table.cells.index, dtype="str")
    ids = values.ids(table, _column(table, column))
    table.check(ids.duplicated(), column, "{value} has answered before. Keep one response for each person.")
    return ids


def _column(table: Table, name: str) -> str:
    if name not in table.cells:
        raise InputError(f"{table.name} has no column '{name}', only: {first_few(table.cells.columns)}.")
    return name


def _data_set(
    export: Export,
    translation: Translation,
    study: Study,
    ids: pd.Series,
    traits: list[str],
    summary: Summary,
) -> dict[str, bytes]:
    table, rows = export.table, long_answers(export, translation, study, summary)
    summary.add_rows("empty", "dropped", "responses with no closed answer", ids.index.difference(rows.index))
    if asked := [name for name in traits if "QID" in table.import_ids.get(name, "")]:
        raise InputError(
            f"'{asked[0]}' answers a question, so it cannot also be a trait. Leave it out of --trait."
        )
    people = values.attributes(table, [_column(table, name) for name in traits], ()).set_axis(
        pd.Index(ids, name="person_id")
    )
    long = pd.concat([rows[["question", "answer", "step"]], conditions_table(study, rows)], axis="columns")
    long = long.assign(person_id=ids.loc[rows.index].array)
    questions = data_set_questions(study)
    answers = Answers.of(long, list(questions.values()), people, study.title)
    summary.add("people", "kept", "people", len(answers.people))
    summary.add("answers", "kept", "answers", len(answers))
    is_drawn = {
        name: any(name in study.paths.conditions_of[one] for one in questions) for name in study.paths.arms
    }
    summary.note_columns(
        "The export does not show who was in which arm of",
        (name for name in is_drawn if is_drawn[name] and rows[name].isna().all()),
    )
    summary.note_columns(
        "Answers in people's own words, which a data set does not hold",
        (one.name for one in study.parts if one.name not in questions),
    )
    used = {*traits, *table.bookkeeping, *map(column_name, translation.scope.assigned)}
    others = [
        name
        for name in table.cells
        if name not in used
        and not re.search("QID|_DO\\b", table.import_ids.get(name, "QID"))
        and not table.cells[name].equals(ids)
    ]
    summary.note_columns("Left out, unless named by --trait or --person", others)
    described = describing(study)
    parts = (answers.name, answers.questions, answers.people, answers.rows, answers.conditions)
    files = {"people.csv": csv_bytes(answers.people.reset_index())}  # even with no traits, as it is a pool
    return files | answer_files(AnswerSet(*parts, description=described))
