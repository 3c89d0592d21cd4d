"""Raw sessions from the video platform of the filter-bubble studies, and joining a survey to them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
import pydantic
from pydantic import AliasChoices, Field

from grail.core.errors import InputError
from grail.logs import values
from grail.logs.description import Description
from grail.logs.formats.typed import read_records
from grail.logs.importers import conversion
from grail.logs.importers.conversion import Converted, Step, Summary, event_rows, optional_ids
from grail.logs.reading import people_part, unwanted_bookkeeping
from grail.logs.tables import Table, TableSource, read_table, reading
from grail.logs.values import as_described

Repeats = Literal["first", "last"]

VIDEO_ID_LENGTH = 11
STEP_KEY = re.compile(r"(?:step[_:]?)?(\d+)")
TOPIC = re.compile(r".+_(?P<slant>22|31)_\d+_(?P<side>[pa])")
SIDES = {"p": "pro", "a": "anti"}

Node = Annotated[str, Field(pattern=r"^[\w-]{11}(\d{6})?$")]  # a video's id, then its place in the tree


def _as_list(videos: Any) -> Any:
    """R writes a list of one as its element, and a missing list as [{}] or {}."""
    listed = videos if isinstance(videos, list) else [videos]
    return [video for video in listed if video not in ({}, None)]


Nodes = Annotated[list[Node], pydantic.BeforeValidator(_as_list)]


class Session(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(coerce_numbers_to_str=True, str_strip_whitespace=True)

    id: str = Field(validation_alias="sessionID")
    person: str = Field("", validation_alias="urlid")
    topic: str = Field("", validation_alias=AliasChoices("topicID", "topicId"))
    finished: bool = Field(True, validation_alias="sessionFinished")
    began: float | None = Field(None, validation_alias="startTime")
    videos: Nodes = Field([], validation_alias="vids")
    starts: dict[str, float | None] = Field({}, validation_alias="vidStartTimes")
    shown: dict[str, Nodes] = Field({}, validation_alias="displayOrders")

    @pydantic.model_validator(mode="before")
    @classmethod
    def _without_empty_fields(cls, fields: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in fields.items() if value not in (None, [], {}, [{}])}

    @property
    def place(self) -> str:
        return f"sessionID {self.id}"

    @property
    def arm(self) -> str | None:
        topic = TOPIC.fullmatch(self.topic)
        return f"{SIDES[topic['side']]}_{topic['slant']}" if topic else None


def convert(
    path: str | Path, survey: TableSource | None, description: Description, repeats: Repeats | None
) -> Converted:
    summary = Summary()
    sessions = _usable(path, _read(path), summary)
    steps = [step for session in sessions for step in _steps(session, summary)]
    if not steps:
        raise InputError(f"No session of {path} has both a urlid and a video in vids. Check the export.")
    people = _people(sessions, summary)
    if survey is not None:
        people, description = join_survey(people, survey, description, repeats, summary)
    return Converted(event_rows(steps, summary), people, None, description, summary)


def _read(path: str | Path) -> list[Session]:
    sessions = []
    with reading(path):
        records = list(read_records(Path(path)))
    for number, record in records:
        try:
            sessions.append(Session.model_validate(record))
        except pydantic.ValidationError as error:
            problem = error.errors()[0]
            cause = problem["msg"]
            if problem["type"] == "string_pattern_mismatch":
                cause = f"{problem['input']!r} is not a video id: 11 characters, and optionally 6 digits"
            raise InputError(
                f"{path}, record {number}, field '{problem['loc'][0]}': {cause}. Correct or remove it."
            ) from error
    return sessions


def _usable(path: str | Path, sessions: list[Session], summary: Summary) -> list[Session]:
    """Each person's sessions, in the order in which they began."""
    summary.add("records", "read", "sessions", len(sessions))
    distinct: dict[str, Session] = {}
    for number, session in enumerate(sessions, 1):
        if not session.person:
            summary.add("no_person", "dropped", "sessions with no urlid", first=session.place)
        elif (first := distinct.setdefault(session.id, session)) != session:
            raise InputError(
                f"{path}, record {number}, field 'sessionID': an earlier record has the id '{session.id}' "
                "and other content. Keep one."
            )
        elif first is not session:
            summary.add("repeated", "dropped", "sessions that repeat an earlier one", first=session.place)
    return sorted(distinct.values(), key=lambda session: (session.person, session.began or 0, session.id))


def _steps(session: Session, summary: Summary) -> Iterator[Step]:
    if not session.videos:
        what = "sessions in which no video was played; their people are kept"
        summary.add("no_video", "dropped", what, first=session.place)
    elif not session.finished:
        summary.add("unfinished", "kept", "unfinished sessions among them, as far as they went")
    slates = _slates(session, summary)
    for number, node in enumerate(session.videos):
        slate = [option[:VIDEO_ID_LENGTH] for option in slates.get(number - 1, [])]
        time = session.starts.get(node, None if number else session.began)
        yield Step(session.person, session.id, number, node[:VIDEO_ID_LENGTH], slate, session.place, time)


def _slates(session: Session, summary: Summary) -> dict[int, list[str]]:
    """The slates that were shown, by the step of the video that each stood beside."""
    slates = {}
    for key, nodes in session.shown.items():
        step = STEP_KEY.fullmatch(key)
        if step is None:
            what = "entries of displayOrders whose key is not a step number"
            summary.add("unknown_step", "dropped", what, first=f"'{key}' in {session.place}")
        elif int(step[1]) + 1 < len(session.videos):
            slates[int(step[1])] = nodes
        elif nodes:
            # The log cannot tell a person who declined from a session that was over.
            summary.add("last_slate", "dropped", "slates after which the session ended", first=session.place)
    return slates


def _people(sessions: list[Session], summary: Summary) -> pd.DataFrame:
    """Each person and their arm. Those who watched nothing stay, so that attrition can be counted."""
    arms = pd.DataFrame([(session.person, session.arm) for session in sessions], columns=["person_id", "arm"])
    by_person = arms.astype("str").groupby("person_id")["arm"]
    if several := int((by_person.nunique() > 1).sum()):
        summary.notes.append(f"People with sessions in several arms: {several:,}. The earliest is their arm.")
    people = by_person.first().reset_index()
    if unknown := int(people["arm"].isna().sum()):
        summary.notes.append(f"People whose topicID names no arm: {unknown:,}.")
    return people.dropna(axis="columns", how="all")


def join_survey(
    people: pd.DataFrame,
    source: TableSource,
    description: Description,
    repeats: Repeats | None,
    summary: Summary,
) -> tuple[pd.DataFrame, Description]:
    description = description.model_copy(update={"columns": {"person_id": "urlid", **description.columns}})
    table = read_table(source, "the survey", description.columns.values(), rename_in="--key, --pre or --post")
    conversion.check_roles(table, description, table.cells.columns)
    parts = conversion.find_parts(table, description, ["person_id", *conversion.PEOPLE_PARTS])
    key = parts.pop("person_id")
    summary.add("survey_rows", "read", "survey rows", len(table.cells))
    unused = {*description.roles.ignore, *unwanted_bookkeeping(table, description)} - {key, *parts.values()}
    summary.note_columns(conversion.BOOKKEEPING, sorted(unused & set(table.bookkeeping)))
    table = as_described(replace(table, cells=table.cells.drop(columns=unused)), description)
    table = _one_row_each(_matching(table, key, people["person_id"], summary), key, repeats, summary)

    others = table.cells.columns.difference([key, *parts.values()], sort=False)
    answers = values.attributes(table, others, description.roles.categorical)
    renamed = {
        name: conversion.attribute_name(name, ["person_id", *conversion.PEOPLE_PARTS]) for name in others
    }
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
    description = conversion.without_their_names(description, table, renamed)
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
