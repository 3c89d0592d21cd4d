"""Joining a survey file to the people who have a session."""

from dataclasses import replace
from typing import Literal

import pandas as pd

from grail.core.errors import InputError
from grail.logs import values
from grail.logs.codes import as_described
from grail.logs.description import Description
from grail.logs.importers import columns
from grail.logs.importers.ids import optional_ids
from grail.logs.importers.summary import Summary
from grail.logs.reading import people_part, unwanted_bookkeeping
from grail.logs.tables import Table, TableSource, read_table

Repeats = Literal["first", "last"]


def join_survey(
    people: pd.DataFrame,
    source: TableSource,
    description: Description,
    repeats: Repeats | None,
    summary: Summary,
) -> tuple[pd.DataFrame, Description]:
    description = description.model_copy(update={"columns": {"person_id": "urlid", **description.columns}})
    table = read_table(source, "the survey", description.columns.values(), rename_in="--key, --pre or --post")
    columns.check_roles(table, description, table.cells.columns)
    parts = columns.find_parts(table, description, ["person_id", *columns.PEOPLE_PARTS])
    key = parts.pop("person_id")
    summary.add("survey_rows", "read", "survey rows", len(table.cells))
    unused = {*description.roles.ignore, *unwanted_bookkeeping(table, description)} - {key, *parts.values()}
    summary.note_columns(columns.BOOKKEEPING, sorted(unused & set(table.bookkeeping)))
    table = as_described(replace(table, cells=table.cells.drop(columns=unused)), description)
    table = _one_row_each(_matching(table, key, people["person_id"], summary), key, repeats, summary)

    others = table.cells.columns.difference([key, *parts.values()], sort=False)
    answers = values.attributes(table, others, description.roles.categorical)
    renamed = {name: columns.attribute_name(name, ["person_id", *columns.PEOPLE_PARTS]) for name in others}
    answers = answers.rename(columns=renamed)
    for part, column in parts.items():
        answers[part] = people_part(table, part, column, description.outcome)
        renamed[column] = part
    answers["person_id"] = table.cells[key]

    summary.add("surveyed", "kept", "people with survey answers", len(answers))
    unsurveyed = people["person_id"][~people["person_id"].isin(answers["person_id"])]
    if len(unsurveyed):
        summary.add("unsurveyed", "kept", "people with no survey row", len(unsurveyed), unsurveyed.iloc[0])
    summary.note_columns(
        "Taken as known before the session (list any other in dataset.toml, under [roles], as after)",
        (name for name in others if name not in description.roles.after),
    )
    if "outcome_post" not in parts:
        summary.notes.append("No outcome was imported. Name its columns with --pre and --post.")
    if "arm" in parts:
        summary.notes.append("The arm is the survey's, and not the one in topicID.")
        people = people.drop(columns="arm", errors="ignore")
    description = columns.without_their_names(description, table, renamed)
    return people.merge(answers, how="left", on="person_id"), description


def _matching(table: Table, key: str, ids: pd.Series, summary: Summary) -> Table:
    keys = optional_ids(table, key)
    matched = keys.isin(ids)
    if not matched.any():
        found = f"look like '{keys.dropna().iloc[0]}'" if keys.notna().any() else "are all empty"
        raise InputError(
            f"{table.name}, column '{key}': no value is the urlid of a session. They {found}, and a urlid "
            f"looks like '{ids.iloc[0]}'. Name the column that holds it with --key."
        )
    summary.add_rows("survey_no_key", "dropped", f"survey rows with no {key}", keys.index[keys.isna()])
    summary.add_rows(
        "survey_no_session", "dropped", "survey rows with no session", keys.index[keys.notna() & ~matched]
    )
    return replace(table, cells=table.cells.assign(**{key: keys})[matched])


def _one_row_each(table: Table, key: str, repeats: Repeats | None, summary: Summary) -> Table:
    cells = table.cells
    if repeats is None:
        dropped = cells.duplicated()
        table.check(
            cells[key].duplicated() & ~dropped,
            key,
            "{value} has an earlier row with other answers. Keep one, or add --repeats first (or last).",
        )
    else:
        dropped = cells[key].duplicated(keep=repeats)
    summary.add_rows("survey_repeated", "dropped", "further survey rows of one person", cells.index[dropped])
    return replace(table, cells=cells[~dropped])
