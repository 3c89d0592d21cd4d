"""What the importers of a platform's logs share: finding columns, lists in cells, and the items."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from grail.core.errors import InputError
from grail.core.limits import MOST_CELL_CHARACTERS
from grail.core.progress import track
from grail.core.text import column_name, first_few
from grail.logs import events, values
from grail.logs.description import Description
from grail.logs.formats.cells import TEXT, check_shape, open_lines, tidy, to_columns
from grail.logs.formats.typed import parse_json
from grail.logs.importers import conversion
from grail.logs.importers.conversion import Summary, required_ids, without_decimals
from grail.logs.reading import people_part
from grail.logs.tables import TEXT_SUFFIXES, Table, TableSource, is_readable, read_table, reading, stem_of

# The usual names for each part, without underscores. The first that a table has is taken.
USUAL = {
    "person_id": "personid userid user uid person customerid visitorid clientid memberid",
    "item_id": "itemid item articleid newsid movieid productid videoid trackid sku",
    "time": "time timestamp impressiontime eventtime datetime ts createdat date",
    "session": "session sessionid",
}
RESERVED = (*events.REQUIRED, *events.OPTIONAL, *events.AVAILABLE, *conversion.PEOPLE_PARTS)
# Of items: long texts, and totals that were taken after the choices.
UNUSABLE = r"abstract|subtitle|body|url|total_(inviews|pageviews|read_time)|last_modified_time"
OPENING, CLOSING = r"(?:c|list|array)?[\[({]", r"[\])}]"
SEPARATORS = ",|;"


@dataclass(frozen=True)
class Headless:
    """A well-known file that has no header: what its first line looks like, and what its columns are."""

    name: str
    first_line: str
    separator: str
    columns: tuple[str, ...]  # any further ones are left out


CATALOGUES = (
    Headless("MIND's news", r"N\d+(\t[^\t]*){3,}", "\t", ("item_id", "category", "subcategory", "title")),
    Headless("MovieLens's films", r"\d+::.+::.*", "::", ("item_id", "title", "genres")),
    Headless("MovieLens's films", r"\d+\|[^|]+\|.*(\|[01]){19}", "|", ("item_id", "title")),
)


def read(
    source: TableSource, name: str, named: Collection[str], layouts: Sequence[Headless], summary: Summary
) -> Table:
    """A table that has the `named` columns. A file that begins as one of the `layouts` needs no header."""
    table = None if isinstance(source, pd.DataFrame) else _headless(Path(source), layouts, summary)
    if table is None:
        return read_table(source, name, named, rename_in="its flag")
    if absent := [column for column in named if column not in table.cells]:
        raise InputError(
            f"{table.name} has no header, so its columns are called {', '.join(table.cells)}, and none is "
            f"'{absent[0]}'. Leave that flag out, or add a header."
        )
    return table


def _headless(path: Path, layouts: Sequence[Headless], summary: Summary) -> Table | None:
    if is_readable(path) and not path.name.lower().endswith(tuple(TEXT_SUFFIXES)):
        return None
    with reading(path):
        file, count = open_lines(path)
        with file:
            first = next((line.strip("\r\n ") for line in file if line.strip()), "")[:MOST_CELL_CHARACTERS]
            layout = next((one for one in layouts if re.fullmatch(one.first_line, first)), None)
            if layout is None:
                return None
            check_shape(path, count, len(layout.columns))
            file.seek(0)
            lines = track(file, f"Reading {path.name}", count)
            rows = (line.split(layout.separator)[: len(layout.columns)] for line in lines)
            cells = to_columns(str(path), layout.columns, rows, 1)
    summary.note_columns(f"{path.name} has no header, and is read as {layout.name}", layout.columns)
    return Table(str(path), cells)


def find_file(folders: Sequence[Path], stems: Collection[str]) -> Path | None:
    """The table with one of these names, in the first of the folders that has any."""
    for folder in folders:
        found = sorted(path for path in folder.iterdir() if is_readable(path) and stem_of(path) in stems)
        if len(found) > 1:
            raise InputError(f"{folder} has both {found[0].name} and {found[1].name}. Name the files singly.")
        if found:
            return found[0]
    return None


def find_column(table: Table, given: str | None, usual: str, flag: str | None = None) -> str | None:
    """The column that the user named, or one with a `usual` name. Given a `flag`, there must be one."""
    bare = {name.replace("_", ""): name for name in table.cells}
    found = column_name(given) if given else next(filter(None, map(bare.get, usual.split())), None)
    if found is None and flag:
        raise InputError(
            f"{table.name} has no column for {flag}, only: {first_few(table.cells)}. Name it with "
            f"{flag}. If the file has no header, add one."
        )
    return found


def find_parts(table: Table, description: Description, needed: Mapping[str, str]) -> dict[str, str]:
    """The column for each part that has one. `needed` gives the flags of those that must."""
    parts = [*dict.fromkeys([*needed, "time", "session"])]
    found = conversion.find_parts(table, description, [*parts, *conversion.PEOPLE_PARTS])
    usable = table.only([name for name in table.cells if name not in description.roles.ignore])
    for part in parts:
        if column := find_column(usable, found.get(part), USUAL[part], needed.get(part)):
            found[part] = column
    return found


def lists(table: Table, column: str) -> Table:
    """The table of that column with a row for each entry of its lists, under the row number of the list.

    A list is JSON, or as Python, NumPy or R prints one, or just entries with a separator or spaces between.
    """
    cells = table.cells[column]
    cells = cells[cells.notna() & ~cells.isin(["NA", "nan", "NaN", "None", "NULL", "null", "character(0)"])]
    is_json = cells.str.match(r'\[\s*"').any() and cells.str.startswith("[").all()
    if is_json:
        split = pa.array(
            [_json_list(table, column, row, text) for row, text in cells.items()], pa.list_(TEXT)
        )
    else:
        unclosed = cells.str.match(OPENING) & ~cells.str.contains(f"{CLOSING}$")
        table.check(unclosed, column, "the list {value} lacks a bracket. Export it again, whole.")
        bare = cells.mask(
            cells.str.match(OPENING), cells.str.replace(f"^{OPENING}|{CLOSING}$", "", regex=True)
        )
        mark = next((mark for mark in SEPARATORS if bare.str.contains(mark, regex=False).any()), None)
        text = pa.chunked_array([pa.array(bare)] if bare.empty else pa.array(bare), TEXT).combine_chunks()
        split = pc.split_pattern(text, mark) if mark else pc.utf8_split_whitespace(text)
    entries = pd.Series(tidy(pc.utf8_trim(split.flatten(), " \t\r\n'\"")), dtype="str")
    entries = entries.set_axis(cells.index.repeat(pc.list_value_length(split).to_numpy())).dropna()
    _check_entries(
        table, column, entries == "...", "the list was cut short when it was printed. Export it whole."
    )
    damaged = entries.str.fullmatch(values.DAMAGED_ID)
    _check_entries(
        table, column, damaged, "{value} was rewritten by a spreadsheet. Export it again, as text."
    )
    return Table(table.name, without_decimals(entries).to_frame(column))


def _json_list(table: Table, column: str, row: int, text: str) -> list[str]:
    try:
        return [str(entry) for entry in parse_json(text)]
    except ValueError:
        table.refuse_row(row, column, "{value} is not a whole list. Export it again.")


def _check_entries(table: Table, column: str, bad: pd.Series, problem: str) -> None:
    if bad.any():
        table.check(bad.groupby(level=0).any(), column, problem)


def kept_columns(
    table: Table, person: pd.Series, names: Sequence[str], parts: Mapping[str, str], description: Description
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The people, with each column that never changes within one, and the others by row of the table."""
    table = values.as_described(table, description)
    roles = {column: part for part, column in parts.items() if part in conversion.PEOPLE_PARTS}
    people, others = pd.DataFrame(index=pd.Index(person.unique(), name="person_id")), person.to_frame()[[]]
    for name in dict.fromkeys([*names, *roles]):
        cells = (
            people_part(table, roles[name], name, description.outcome) if name in roles else table.cells[name]
        )
        by_person = cells.loc[person.index].groupby(person)
        varies = by_person.transform("nunique") > 1
        if name in roles:
            table.check(varies, name, "this person has several values, such as {value}. Give each one.")
        if varies.any():
            others[conversion.attribute_name(name, RESERVED)] = cells
        else:
            people[roles.get(name) or conversion.attribute_name(name, RESERVED)] = by_person.first()
    return people.reset_index(), others


def catalogue(
    source: TableSource, item: str | None, used: pd.Series, description: Description, summary: Summary
) -> Table:
    """The rows of an items table that are `used`, with `item_id`, and the columns that a model can use."""
    table = read(source, "the items", (), CATALOGUES, summary)
    key = description.files.items_key or (item if item in table.cells else None)
    key = find_column(table, key, f"{USUAL['item_id']} id")
    if key is None or key not in table.cells:
        raise InputError(
            f"{table.name} has no column of item ids, only: {first_few(table.cells)}. Call it item_id."
        )
    ids, cells = required_ids(table, key), values.without_declared(table, description).cells.drop(columns=key)
    is_first = ~cells.assign(**{key: ids}).duplicated()
    table.check(ids[is_first].duplicated(), key, "{value} is listed twice. Keep one row for each.")
    is_used = ids.isin(used.unique())
    if not is_used.any():
        table.refuse(~is_used, key, f"none of these ids is in the log, whose own look like '{used.iloc[0]}'.")
    summary.add("unused_items", "dropped", "items that the log never names", (~is_used).sum())
    if "category_str" in cells:  # EB-NeRD gives the category as a number too
        cells = cells.drop(columns="category", errors="ignore").rename(columns={"category_str": "category"})
    unusable = [
        name
        for name, column in cells.items()
        if re.fullmatch(UNUSABLE, str(name)) or column.dropna().str.fullmatch(r"(?s)\[.*\]").all()
    ]
    left_out = [name for name in unusable if name not in description.roles.before]
    summary.note_columns("Columns of items that are long texts, lists or later totals, left out", left_out)
    cells = cells.drop(columns=[*left_out, *description.roles.ignore], errors="ignore")
    cells = cells.rename(columns=lambda name: conversion.attribute_name(name, RESERVED))
    cells.insert(0, "item_id", ids)
    return replace(table, cells=cells).part(is_used & is_first)


def written_description(description: Description, table: Table, written: Collection[str]) -> Description:
    """The description of the data set, whose tables have the `written` columns."""
    conversion.check_roles(table, description, [*table.cells, *written])
    renamed = {name: conversion.attribute_name(name, RESERVED) for name in table.cells}
    renamed |= {theirs: ours for ours, theirs in description.renames.items()}
    description = conversion.without_their_names(description, table, renamed)
    roles = {
        role: tuple(filter([*written, "position"].__contains__, names)) for role, names in description.roles
    }
    return description.model_copy(update={"roles": description.roles.model_copy(update=roles)})


def numbered(*groups: pd.Series) -> np.ndarray:
    """Each row's number in its group, from 1."""
    return np.asarray(groups[0].groupby([group.to_numpy() for group in groups], sort=False).cumcount() + 1)
