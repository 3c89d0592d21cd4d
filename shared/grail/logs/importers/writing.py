"""Checking a converted data set, and writing its folder."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
import tomli_w

from grail.core.errors import InputError
from grail.core.store import Store, json_bytes
from grail.logs.description import Description
from grail.logs.export import csv_bytes
from grail.logs.importers.summary import Summary
from grail.logs.reading import load
from grail.logs.tables import SUFFIXES

FORMAT_VERSION = 1
DATA_SET_FILES = {
    *(table + suffix for table in ("events", "people", "items") for suffix in SUFFIXES),
    *("dataset.toml", "import.json", "truth.csv"),
}


@dataclass(frozen=True, eq=False)
class Converted:
    events: pd.DataFrame
    people: pd.DataFrame
    items: pd.DataFrame | None
    description: Description
    summary: Summary


def check_out(out: str | Path, inputs: Iterable[object], *, overwrite: bool) -> None:
    """Called before the work starts, so that a refusal wastes none."""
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
    """Nothing is written unless the tables read back as a data set, which also gives the totals."""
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
    folder.write_together(files, "events.csv", stale=_data_set_files(folder))


def _data_set_files(folder: Store) -> list[str]:
    return sorted(name for name in folder.names() if name.lower() in DATA_SET_FILES)


def _whole_number_types(table: pd.DataFrame) -> dict[str, str]:
    """One empty cell would otherwise have 1 written as 1.0."""
    numbers = table.select_dtypes("float").fillna(0)
    whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
    return dict.fromkeys(whole.index[whole], "Int64")
