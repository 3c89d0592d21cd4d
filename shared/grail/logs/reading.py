"""Reading a log, or a pool of participants, from a folder or from DataFrames."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from grail.core.answers import Answers
from grail.core.errors import InputError
from grail.core.lock import recover
from grail.core.records import RUNNING_COUNTS, Scale, Tables
from grail.core.text import column_name, first_few
from grail.logs import events as event_columns
from grail.logs import findings, reserved, values
from grail.logs.dataset import Dataset
from grail.logs.description import Description, Roles
from grail.logs.events import available_rows, no_events, read_events
from grail.logs.missing import MISSING, NO_ANSWER
from grail.logs.running_counts import with_running_counts
from grail.logs.tables import SAVE_AS, UNREAD_SUFFIXES, Table, TableSource, is_readable, read_table, stem_of

Data: TypeAlias = str | Path | pd.DataFrame | Mapping[str, Any] | Dataset
REQUIRED = {"events": event_columns.REQUIRED, "people": ("person_id",), "items": ("item_id",)}
TABLES = REQUIRED | {"answers": ("person_id",), "questions": ("question",)}
NEVER_SEEN = ("outcome_post", "arm", "propensity", "chosen")  # by a policy, in whichever table
PEOPLE_NUMBERS = ("outcome_pre", "outcome_post", "weight")
PEOPLE_LABELS = ("arm", "study")

RENAME_IN = 'a --mapping file, under [person_id], as column = "…"'
WITHHELD = rf"{NO_ANSWER}|#n/a|nan|null|[.-]"

log = logging.getLogger(__name__)


def load(data: Data, *, needs_chosen: bool = True, attributes: Collection[str] = ()) -> Dataset:
    """Reads a folder, a DataFrame of events or of people, or a mapping.

    A mapping holds any of `events`, `people` and `items`, each a path or a DataFrame, and
    `description`: the path of a `dataset.toml`, or its content as a dictionary.
    Without `needs_chosen`, events that lack that column are all new slates. `attributes` are columns of the
    events that a model knows as attributes of options, which settles what a column `time` is.
    """
    if isinstance(data, Dataset):
        return data
    if isinstance(data, pd.DataFrame):
        is_events = {"item_id", "chosen", "step"} & set(map(column_name, data.columns))
        data = {"events" if is_events else "people": data}
    if isinstance(data, Mapping):
        return _assemble(data, "data", needs_chosen, attributes)
    return _assemble(find_files(Path(data)), Path(data).resolve().name, needs_chosen, attributes)


def holds(data: Data | Answers) -> set[str]:
    """Which of `answers`, `events` and `people` a data set has. No table is read to tell.

    A table by itself is answers, unless its name or, in a DataFrame, its columns say otherwise.
    """
    if isinstance(data, Answers):
        return {"answers"}
    if isinstance(data, Dataset):
        held = {"people": True, "events": len(data.actions) > 0, "answers": data.answers is not None}
        return {kind for kind, is_held in held.items() if is_held}
    if isinstance(data, pd.DataFrame):
        names = set(map(column_name, data.columns))
        if {"question", "answer"} <= names or not names & {
            "item_id",
            "chosen",
            "outcome_pre",
            "outcome_post",
        }:
            return {"answers"}
        return {"events" if names & {"item_id", "chosen"} else "people"}
    if not isinstance(data, Mapping) and Path(data).is_file():
        return {stem_of(data)} if stem_of(data) in REQUIRED else {"answers"}
    sources = data if isinstance(data, Mapping) else find_files(Path(data))
    return {kind for kind in ("answers", "events", "people") if sources.get(kind) is not None}


def answer_sources(data: Data) -> tuple[Mapping[str, Any], str]:
    """The tables of a data set that has answers, and its name."""
    sources: Mapping[str, Any]
    if isinstance(data, pd.DataFrame):
        sources, name = {"answers": data}, "data"
    elif isinstance(data, Mapping | Dataset):
        sources, name = ({}, data.name) if isinstance(data, Dataset) else (data, "data")
    elif Path(data).is_file():
        sources, name = {"answers": data}, stem_of(data)
    else:
        sources, name = find_files(Path(data)), Path(data).resolve().name
    if sources.get("answers") is None:
        raise InputError(
            f"{name} has no answers. Add answers.csv or, if your files have other names, run 'grail init' on "
            "the folder."
        )
    return sources, name


def answers_are_people(sources: Mapping[str, Any]) -> bool:
    """Whether the answers have one row for each person, and so serve for the people that are not given."""
    if sources.get("people") is not None or sources.get("answers") is None:
        return False
    cells = read_tables(sources, ["answers"])[0]["answers"].cells
    return not {"question", "answer"} <= set(cells) and cells["person_id"].is_unique


def find_files(folder: Path) -> dict[str, Path]:
    if not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(
            f"{folder} {problem}. Give the folder that holds events.csv, answers.csv or people.csv."
        )
    recover(folder)
    description = find_description(folder)
    named = _named_files(description) if description else {}
    found = named | ({"description": description} if description else {})
    for path in sorted(set(folder.iterdir()) - set(named.values())):
        stem = stem_of(path)
        if stem in TABLES and stem not in named and is_readable(path):
            if stem in found:
                raise InputError(f"{folder} has both {found[stem].name} and {path.name}. Keep one.")
            found[stem] = path
    for path in folder.iterdir():
        stem = path.name.lower().partition(".")[0]
        # Beside a log, a file such as questions.pdf is no table at all.
        is_table = stem in REQUIRED or (
            stem in TABLES and path.suffix.lower() in UNREAD_SUFFIXES and "events" not in found
        )
        if (
            is_table and stem not in found and path not in named.values()
        ) or path.name.lower() == "dataset.toml.txt":
            remedy = "Rename it to dataset.toml." if stem == "dataset" else SAVE_AS
            raise InputError(f"{path} cannot be read. {remedy}")
    return found


def find_description(folder: Path) -> Path | None:
    return next((path for path in folder.iterdir() if path.name.lower() == "dataset.toml"), None)


def _named_files(description: Path) -> dict[str, Path]:
    """The tables that [files] names, which must be beside the description, so that it can read no others."""
    beside = {path.name: path for path in description.parent.iterdir() if path.is_file()}
    named = Description.read(description).files.model_dump(include=set(TABLES), exclude_none=True)
    for kind, name in named.items():
        if name not in beside:
            raise InputError(
                f"{description}, [files], names '{name}' as the {kind}, and its folder has no such file. "
                f"Give one of: {first_few(sorted(beside))}."
            )
    return {kind: beside[name] for kind, name in named.items()}


def _assemble(
    sources: Mapping[str, Any], name: str, needs_chosen: bool = True, known: Collection[str] = ()
) -> Dataset:
    tables, description = read_tables(sources, REQUIRED, needs_chosen=needs_chosen, attributes=known)
    if "events" not in tables and "people" not in tables:
        if answers_are_people(sources):
            return _assemble({**sources, "people": sources["answers"], "answers": None}, name)
        if sources.get("answers") is not None:
            raise InputError(
                f"{name} holds answers, and this needs a log of choices: events.csv or people.csv."
            )
        raise InputError(
            f"{name} has neither events nor people. Add events.csv, answers.csv or people.csv or, if your "
            "files have other names, run 'grail init' on the folder."
        )
    hidden = {*NEVER_SEEN, *description.our_names(description.roles.after)}
    categorical = description.our_names(description.roles.categorical)

    listed = {
        "people": read_people(tables.get("people"), description),
        "items": _listed(tables.get("items"), "item_id", ["title", *categorical], leave_out=hidden),
    }
    remarks = list(findings.bookkeeping(tables.values()))
    if "items" in tables:
        unseen = tables["items"].cells.columns.intersection(NEVER_SEEN)
        remarks += findings.misplaced_in_items(
            unseen.difference(description.our_names(description.roles.after))
        )
    for kind, rows in listed.items():
        unlisted = unlisted_ids(rows.index, tables.get("events"))
        listed[kind] = rows.reindex(rows.index.append(unlisted).sort_values())
        ids = listed[kind].index
        remarks += findings.similar_values(str(ids.name), ids, ids if kind == "items" else ())
        if kind in tables:
            remarks += findings.unlisted(kind, unlisted)
    people, items = listed.values()
    events, offers = no_events(), pd.DataFrame()
    holders, text = {"people": people.index}, [*categorical, *PEOPLE_LABELS]
    if table := tables.get("events"):
        own = {"time"} if description.events.time_is == "attribute" else set()
        plain = replace(table, cells=table.cells.drop(columns=own, errors="ignore"))
        reserved.check_reserved(plain, description)
        events, order, found = read_events(plain, people.index, items.index, description.events)
        parts = {*event_columns.REQUIRED, *event_columns.OPTIONAL} - own
        columns = table.cells.columns.difference([*parts, *hidden], sort=False)
        remarks += [*found, *findings.time_attribute(columns)]
        if len(taken := columns.intersection(RUNNING_COUNTS)):
            raise InputError(f"{table.name} has a column '{taken[0]}', which GRAIL makes itself. Rename it.")
        offers = values.attributes(table, columns, categorical).take(order).reset_index(drop=True)
        holders["events"] = table.cells["person_id"].take(order)
    visible = people.drop(columns=[*hidden, "study", "weight"], errors="ignore")
    for kind, attributes in {"people": people, "items": items, "events": offers}.items():
        if kind in tables:
            values.refuse_undeclared(kind, tables[kind], attributes, description)
            remarks += findings.odd_categories(kind, attributes, text, holders.get(kind))
    dataset = Dataset(
        name=description.name or name,
        description=description,
        tables=Tables(visible, items, offers, description.outcome),
        people=people,
        events=events,
        members=np.arange(len(people)),
        remarks=tuple(remarks),
    )
    return with_running_counts(dataset)


def read_tables(
    sources: Mapping[str, Any],
    kinds: Collection[str],
    *,
    needs_chosen: bool = True,
    attributes: Collection[str] = (),
) -> tuple[dict[str, Table], Description]:
    """These kinds of table, and the description, with a role for each of the columns that share a heading.

    The description also says if `time` is an attribute. The keyword arguments are those of `load`.
    """
    if unknown := set(sources) - {*TABLES, "description"}:
        raise InputError(f"'{min(unknown)}' is not part of a data set. Use {', '.join(TABLES)}, description.")
    sources = {kind: source for kind, source in sources.items() if source is not None}
    given = sources.pop("description", {})
    description = (
        Description.parse(given, "description") if isinstance(given, Mapping) else Description.read(given)
    )
    renames = description.renames
    keys = {"people": description.files.people_key, "items": description.files.items_key}
    own = {kind: renames | {TABLES[kind][0]: key} for kind, key in keys.items() if key}

    may_lack = () if needs_chosen else ("chosen",)

    def read(wanted: Iterable[str]) -> dict[str, Table]:
        return {
            kind: read_table(
                sources[kind], kind, TABLES[kind], own.get(kind, renames), may_lack=may_lack
            ).without_previews()
            for kind in filter(sources.__contains__, wanted)
        }

    if not (tables := read(kinds)):
        return tables, description
    present = _names_in(tables)

    def headed(name: str) -> list[str]:
        return sorted(filter(re.compile(rf"{re.escape(name)}_\(\d+\)").fullmatch, present)) or [name]

    roles = Roles(**{role: tuple(chain(*map(headed, names))) for role, names in description.roles})
    description = description.model_copy(update={"roles": roles})
    named = {
        "[missing]": (*description.missing.columns, *description.missing.real),
        "[columns]": tuple(map(column_name, renames.values())),
        "[roles]": sum(roles.model_dump().values(), ()),
        "[design]": (*description.design.columns, *description.design.random),
        "[answers]": (*description.answers.traits, *description.answers.conditions),
    }
    for section, columns in named.items():
        for written, column in zip(columns, description.our_names(columns), strict=True):
            if column not in present:  # it may belong to the answers beside a log, or the other way round
                present |= _names_in(read(sources.keys() - kinds))
            if column not in present:
                raise InputError(
                    f"dataset.toml, {section}, names the column '{written}', which no table has. Correct or "
                    f"remove it. The columns are: {first_few(sorted(present), 200)}."
                )
    if both := set(description.our_names(roles.before)) & set(description.our_names(roles.after)):
        raise InputError(f"dataset.toml, [roles], lists '{min(both)}' under both before and after. Keep one.")
    for kind, table in tables.items():
        if kind == "questions":
            continue
        left_out = unwanted_bookkeeping(table, description)
        if kind == "answers" and "questions" in tables:  # a question that is declared is wanted
            asked = _names_in({"questions": tables["questions"]})
            left_out = tuple(name for name in left_out if name not in asked)
        unused = {*description.our_names(roles.ignore), *left_out} - set(TABLES[kind])
        cells = table.cells.drop(columns=unused, errors="ignore")
        table = replace(table, cells=cells, bookkeeping=left_out)
        if kind == "events":
            table = available_rows(table)
            if reserved.time_is(table, description, "time" in attributes) == "attribute":
                description = description.with_time_as("attribute")
        # A listed option is never a code, so the answers' codes are taken out question by question.
        tables[kind] = table if kind == "answers" else values.as_described(table, description)
    return tables, description


def _names_in(tables: Mapping[str, Table]) -> set[str]:
    """What a description may name: the columns, and the questions of a long table."""
    names = {column for kind, table in tables.items() if kind != "questions" for column in table.cells}
    for kind, table in tables.items():
        if kind in ("answers", "questions") and "question" in table.cells:
            names |= set(map(column_name, table.cells["question"].dropna().unique()))
    return names


def unwanted_bookkeeping(table: Table, description: Description) -> tuple[str, ...]:
    """The survey tool's own columns, but for those that the description asks for by name."""
    roles, missing = description.roles, description.missing
    named = (*roles.before, *roles.after, *roles.categorical, *missing.columns, *missing.real)
    named += (*description.answers.traits, *description.answers.conditions)
    return tuple(name for name in table.bookkeeping if name not in (*named, *description.design.columns))


def _listed(table: Table | None, key: str, text: list[str], leave_out: set[str]) -> pd.DataFrame:
    if table is None:
        return pd.DataFrame(index=pd.Index([], dtype="str", name=key))
    ids = values.ids(table, key)
    table.check(ids.duplicated(), key, "{value} is listed twice. Keep one row for each.")
    columns = table.cells.columns.difference([key, *leave_out], sort=False)
    return values.attributes(table, columns, text).set_axis(pd.Index(ids, name=key))


def read_people(table: Table | None, description: Description) -> pd.DataFrame:
    categorical = description.our_names(description.roles.categorical)
    people = _listed(table, "person_id", [*PEOPLE_LABELS, *categorical], leave_out=set(PEOPLE_NUMBERS))
    if table is not None:
        for part in table.cells.columns.intersection([*PEOPLE_NUMBERS, *PEOPLE_LABELS]):
            people[part] = people_part(table, part, part, description.outcome).array
    return people


def people_part(table: Table, part: str, column: str, scale: Scale) -> pd.Series:
    """Reads a column as one of PEOPLE_NUMBERS or PEOPLE_LABELS."""
    if part in PEOPLE_LABELS:
        labels = values.words(table, column)
        return labels.mask(labels == "NA") if part == "arm" else labels  # R's missing value
    numbers = values.numbers(table, column)
    if part == "weight":
        table.check(numbers < 0, column, "found {value}. A survey weight cannot be negative.")
        return numbers
    low, high = -np.inf if scale.min is None else scale.min, np.inf if scale.max is None else scale.max
    table.check(
        (numbers < low) | (numbers > high),
        column,
        f"{{value}} is outside the scale under [outcome], {low:g} to {high:g}. Correct either or, if it is a "
        "code for no answer, list it in dataset.toml, under [missing], as codes.",
    )
    return numbers


def unlisted_ids(listed: pd.Index, events: Table | None) -> pd.Index:
    """The ids that only the events name."""
    if events is None:
        return listed[:0]
    key = str(listed.name)
    named = pd.Index(values.ids(events, key).unique(), name=key)
    unlisted = named.difference(listed)
    if len(listed) and len(unlisted) == len(named):
        events.refuse(
            events.cells[key].notna(),
            key,
            f"{{value}} is not in the table that describes each {key}, and nor is any other. Ids there look "
            f"like '{listed[0]}'. Write them the same way in both.",
        )
    # A spreadsheet turns 007 into 7 and leaves 123 alone, so that only some ids stop matching.
    unused = listed.difference(named)
    if len(twins := unlisted[unlisted.str.lstrip("0").isin(unused.str.lstrip("0"))]):
        events.refuse(
            events.cells[key].isin(twins),
            key,
            f"{{value}} has other leading zeros in the table that describes each {key}. Export both again, "
            "with this column as text.",
        )
    return unlisted


def read_pool(source: TableSource, id_column: str | None = None) -> Table:
    """A table with `person_id` and traits, or a data set's folder, whose `people` are taken."""
    description, name = Description(), "the pool"
    if not isinstance(source, pd.DataFrame) and (folder := Path(source)).is_dir():
        files = find_files(folder)
        if answers_are_people(files):
            files["people"] = files["answers"]
        if "people" not in files:
            raise InputError(f"{folder} has no people.csv. Give a table with person_id and traits.")
        if "description" in files:
            description = Description.read(files["description"])
        source, name = files["people"], "people"
    renames = description.renames | ({"person_id": id_column} if id_column else {})
    table = read_table(source, name, ["person_id"], renames, rename_in=RENAME_IN).without_previews()
    table.check(
        values.ids(table, "person_id").duplicated(), "person_id", "{value} is listed twice. Keep one row."
    )
    bare = table.cells[table.cells.count(axis="columns") == 1]
    if 0 < len(bare) < len(table.cells):
        log.warning(
            "Warning: %s has %d rows with an id and nothing else, such as %r in row %d. Each counts as "
            "a person.",
            *(table.name, len(bare), bare["person_id"].iloc[0], bare.index[0]),
        )
    left_out = unwanted_bookkeeping(table, description)
    table = replace(table, cells=table.cells.drop(columns=list(left_out)), bookkeeping=left_out)
    for finding in findings.bookkeeping([table]):
        log.warning("Note: %s", finding.message)
    table = values.without_declared(table, description)
    # An age has its own check.
    traits = table.cells.columns.difference(["age", *table.real, *values.of_design(table, description)])
    suspected = {}
    for column in traits:
        if found := values.undeclared(table, column, pd.to_numeric(table.cells[column], errors="coerce")):
            log.warning(
                "Note: in %s, '%s' holds %s: no answer, unless it is mapped.", table.name, column, found
            )
            suspected[column] = found
    return replace(table, suspected=suspected)


def trait_cells(table: Table, column: str) -> pd.Series:
    """A trait's cells, missing where the person gave none. A spreadsheet's 47.0 and 4.7E+01 are 47."""
    cells = table.cells[column].str.replace(r"\s+", " ", regex=True)
    cells = cells.str.replace(
        r"^\d(?:\.\d+)?[eE]\+?0?\d$", lambda found: f"{float(found[0]):.2f}", regex=True
    )
    cells = cells.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)
    marks = [*MISSING, *map(str, table.suspected.get(column, ()))]
    withheld = WITHHELD if column in table.real else f"{WITHHELD}|na"
    return cells.mask(cells.str.lower().str.fullmatch(withheld) | cells.isin(marks))
