"""What importers share: a summary of what was kept, the user's column names, and writing the folder."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Any, Literal

import pandas as pd
import tomli_w

from grail.core.errors import InputError
from grail.core.results import DisplayedRecord
from grail.core.store import Store, json_bytes
from grail.core.text import column_name, first_few
from grail.logs import values
from grail.logs.description import Description, Missing, Randomisation, Roles
from grail.logs.formats.cells import EXACT
from grail.logs.reading import PEOPLE_LABELS, PEOPLE_NUMBERS, TABLES, load, unwanted_bookkeeping
from grail.logs.tables import SUFFIXES, Table, csv_bytes

Fate = Literal["read", "kept", "history", "dropped"]
HEADINGS: dict[Fate, str] = {
    "read": "Read",
    "kept": "Kept",
    "history": "Kept as history, with no slate to score",
    "dropped": "Dropped",
}
MOST_NAMES = 12

DescriptionSource = str | Path | Mapping[str, Any] | None
PEOPLE_PARTS = (*PEOPLE_NUMBERS, *PEOPLE_LABELS)
BOOKKEEPING = "The survey tool's own columns, left out"

EVENT_COLUMNS = ["person_id", "session", "step", "position", "item_id", "chosen", "time"]

FORMAT_VERSION = 1
DATA_SET_FILES = {
    *(table + suffix for table in TABLES for suffix in SUFFIXES),
    *("dataset.toml", "import.json", "truth.csv"),
}


@dataclass
class Count:
    fate: Fate
    what: str
    count: int = 0
    first: str | None = None  # where to find one in the input


@dataclass(repr=False)
class Summary(DisplayedRecord):
    counts: dict[str, Count] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> int:
        return self.counts[name].count if name in self.counts else 0

    def add(self, name: str, fate: Fate, what: str, count: int = 1, first: str | None = None) -> None:
        if count or fate == "kept":
            self.counts.setdefault(name, Count(fate, what, first=first)).count += int(count)

    def add_rows(self, name: str, fate: Fate, what: str, rows: Iterable[int]) -> None:
        if rows := sorted(rows):
            self.add(name, fate, what, len(rows), f"row {rows[0]}")

    def note_columns(self, what: str, columns: Iterable[str]) -> None:
        if names := list(columns):
            self.notes.append(f"{what}: {first_few(names, MOST_NAMES)}.")

    def __str__(self) -> str:
        lines = []
        for fate, heading in HEADINGS.items():
            entries = [
                f"{entry.count:9,}  {entry.what}" + (f" (first: {entry.first})" if entry.first else "")
                for entry in self.counts.values()
                if entry.fate == fate
            ]
            if entries or fate == "dropped":
                lines += [heading, *(entries or ["  nothing"])]
        if self.notes:
            lines += ["Notes", *(f"  {note}" for note in self.notes)]
        return "\n".join(lines)


def read_description(source: DescriptionSource, columns: Mapping[str, str | None]) -> Description:
    """The description, with `columns`, the names given as options, going before those under [columns]."""
    if source is None or isinstance(source, Mapping):
        description = Description.parse(source or {}, "description")
    else:
        description = Description.read(source)
    given = [*description.columns.items(), *columns.items()]
    return description.model_copy(
        update={"columns": {part: column_name(name) for part, name in given if name}}
    )


def find_parts(table: Table, description: Description, parts: Iterable[str]) -> dict[str, str]:
    """The column for each part that has one: the one named for it, or else the one with its own name."""
    named = description.renames
    found = {part: named.get(part, part) for part in parts}
    if unused := sorted(named.keys() - found.keys()):
        raise InputError(
            f"The description's [columns] names {unused[0]}, which has no part in {table.name}. Remove it."
        )
    free = set(table.cells.columns) - {*named.values(), *description.roles.ignore}
    return {part: column for part, column in found.items() if part in named or column in free}


def check_roles(table: Table, description: Description, known: Collection[str]) -> None:
    for column in (column for _, names in description.roles for column in names):
        if column not in known and column != "position":
            raise InputError(
                f"The description names '{column}' under [roles], and {table.name} has no such column. "
                f"Correct or remove it. The columns are: {first_few(table.cells.columns)}."
            )


def without_their_names(description: Description, table: Table, renamed: Mapping[str, str]) -> Description:
    """The description of the written tables, whose columns have our names and hold nothing to ignore."""
    left_out = {*description.roles.ignore, *(set(unwanted_bookkeeping(table, description)) - set(renamed))}

    def written(columns: tuple[str, ...]) -> tuple[str, ...]:
        kept = (column for column in columns if column not in left_out)
        return tuple(dict.fromkeys(renamed.get(column, column) for column in kept))

    roles = {role: written(names) for role, names in description.roles if role != "ignore"}
    strata, cluster = description.design.randomised_within, description.design.cluster
    design = Randomisation(
        randomised_within=strata and written(strata),
        cluster=cluster and renamed.get(cluster, cluster),
        random=written(description.design.random),
    )
    kept = {
        "roles": Roles(**roles),
        "design": design,
        "missing": Missing(real=written(description.missing.real)),
    }
    return description.model_copy(update={"columns": {}, **kept})


def attribute_name(column: str, reserved: Collection[str]) -> str:
    """The name for an attribute, which must not be one that means something else in its table."""
    return f"{column}_attribute" if column in reserved else column


def optional_ids(table: Table, column: str) -> pd.Series:
    cells = values.optional_ids(table, column)
    return without_decimals(cells.mask(cells == "NA"))  # R writes NA for a missing value


def required_ids(table: Table, column: str) -> pd.Series:
    return optional_ids(table, column).fillna(values.ids(table, column))


def without_decimals(cells: pd.Series) -> pd.Series:
    """Ids as they were before pandas wrote 1 as 1.0. Among 2.1 and 2.2, 2.0 stays."""
    if cells.str.fullmatch(r"\d+\.\d*[1-9]\d*").any():
        return cells
    return cells.str.replace(r"^(\d+)\.0$", r"\1", regex=True)


@dataclass(frozen=True)
class Step:
    person: str
    session: str
    number: int  # 0 for the video that the session opened with
    item: str
    slate: Sequence[str]  # empty where none was recorded
    place: str  # in the input, for the summary
    time: float | None = None


def event_rows(steps: Iterable[Step], summary: Summary) -> pd.DataFrame:
    events = pd.DataFrame([row for step in steps for row in _rows(step, summary)], columns=EVENT_COLUMNS)
    events = events.astype({"position": "float64", "time": "float64"})
    return events if events["time"].notna().any() else events.drop(columns="time")


def _rows(step: Step, summary: Summary) -> Iterator[tuple[object, ...]]:
    when = (step.person, step.session, step.number)
    if step.slate.count(step.item) == 1:
        for position, item in enumerate(step.slate, 1):
            yield (*when, position, item, int(item == step.item), step.time)
        return
    if step.item in step.slate:
        summary.add("shown_twice", "history", "choices that their slate shows twice", first=step.place)
    elif step.slate:
        summary.add("outside_slate", "history", "choices that were not in their slate", first=step.place)
    elif step.number:
        summary.add("no_slate", "history", "choices whose slate was not recorded")
    else:
        summary.add("opening", "history", "videos that opened a session")
    yield (*when, None, step.item, 1, step.time)


@dataclass(frozen=True, eq=False)
class Converted:
    events: pd.DataFrame
    people: pd.DataFrame
    items: pd.DataFrame | None
    description: Description
    summary: Summary


def check_out(out: str | Path, inputs: Iterable[object], *, overwrite: bool) -> None:
    """Refuses a folder that cannot take a data set. Call it first, so that a refusal wastes no work."""
    if Path(out).is_file():
        raise InputError(f"{out} is a file. Give --out the name of a folder.")
    Store(out).check_writable()
    earlier = _data_set_files(Store(out))
    replaced = {Path(out, name).resolve() for name in earlier}
    for source in inputs:
        if isinstance(source, str | PurePath) and Path(source).resolve() in replaced:
            raise InputError(f"Writing to {out} would replace the input {source}. Choose another --out.")
    if earlier and not overwrite:
        raise InputError(f"{out} already holds {earlier[0]}. Choose another --out, or add --overwrite.")


def write(converted: Converted, out: str | Path) -> Summary:
    """Writes a converted data set, if its tables read back as one, and counts what it holds."""
    tables = {"events": converted.events, "people": converted.people, "items": converted.items}
    about_the_input: dict[str, Any] = {"files": True, "events": {"first_position"}}
    description = converted.description.model_dump(
        mode="json", exclude_defaults=True, exclude=about_the_input
    )
    dataset = load({**tables, "description": description})
    summary = Summary(notes=converted.summary.notes)
    summary.add("people", "kept", "people", len(dataset.people))
    summary.add("sessions", "kept", "sessions", dataset.actions["session_number"].nunique())
    summary.add("steps", "kept", "steps", len(dataset.actions))
    summary.add("slates", "kept", "of those steps with a slate", len(dataset.scored))
    if new := len(dataset.events.new_slates):
        summary.add("new_slates", "kept", "new slates, with no choice yet", new)
    summary.add("items", "kept", "items", len(dataset.tables.items))
    summary.counts |= converted.summary.counts

    files = {
        f"{name}.csv": csv_bytes(table.astype(_whole_number_types(table)))
        for name, table in tables.items()
        if table is not None
    }
    files["dataset.toml"] = tomli_w.dumps(description).encode()
    files["import.json"] = json_bytes({"format_version": FORMAT_VERSION, **asdict(summary)})
    replace_data_set(out, files)
    return summary


def replace_data_set(out: str | Path, files: Mapping[str, bytes]) -> None:
    folder = Store(out)
    # A table of an earlier data set would be read as part of this one.
    folder.write_together(
        files, "events.csv" if "events.csv" in files else "answers.csv", stale=_data_set_files(folder)
    )


def _data_set_files(folder: Store) -> list[str]:
    return sorted(name for name in folder.names() if name.lower() in DATA_SET_FILES)


def _whole_number_types(table: pd.DataFrame) -> dict[str, str]:
    """Integer types for columns of whole numbers, where one empty cell would have 1 written as 1.0."""
    numbers = table.select_dtypes("float").fillna(0)
    whole = ((numbers % 1 == 0) & (numbers.abs() < EXACT)).all()
    return dict.fromkeys(whole.index[whole], "Int64")
