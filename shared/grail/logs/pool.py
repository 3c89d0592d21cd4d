"""A pool of participants, from a user's table."""

import logging
from dataclasses import replace
from pathlib import Path

import pandas as pd

from grail.core.errors import InputError
from grail.logs import codes, remarks
from grail.logs.description import Description
from grail.logs.missing import MISSING, NO_ANSWER
from grail.logs.reading import find_files, unwanted_bookkeeping
from grail.logs.tables import Table, TableSource, read_table
from grail.logs.values import ids

RENAME_IN = 'a --mapping file, under [person_id], as column = "…"'
WITHHELD = rf"{NO_ANSWER}|#n/a|nan|null|[.-]"

log = logging.getLogger(__name__)


def read_pool(source: TableSource, id_column: str | None = None) -> Table:
    """A table with `person_id` and traits, or a data set's folder, whose `people` are taken."""
    description, name = Description(), "the pool"
    if not isinstance(source, pd.DataFrame) and (folder := Path(source)).is_dir():
        files = find_files(folder)
        if "people" not in files:
            raise InputError(f"{folder} has no people.csv. Give a table with person_id and traits.")
        if "description" in files:
            description = Description.read(files["description"])
        source, name = files["people"], "people"
    renames = {str(ours): theirs for ours, theirs in description.columns.items()}
    renames |= {"person_id": id_column} if id_column else {}
    table = read_table(source, name, ["person_id"], renames, rename_in=RENAME_IN)
    table.check(ids(table, "person_id").duplicated(), "person_id", "{value} is listed twice. Keep one row.")
    bare = table.cells[table.cells.count(axis="columns") == 1]
    if 0 < len(bare) < len(table.cells):
        log.warning(
            "Warning: %s has %d rows with an id and nothing else, such as %r in row %d. Each counts as "
            "a person.",
            *(table.name, len(bare), bare["person_id"].iloc[0], bare.index[0]),
        )
    left_out = unwanted_bookkeeping(table, description)
    table = replace(table, cells=table.cells.drop(columns=list(left_out)), bookkeeping=left_out)
    for finding in remarks.bookkeeping([table]):
        log.warning("Note: %s", finding.message)
    table = codes.without_declared(table, description)
    # An age has its own check.
    traits = table.cells.columns.difference(["age", *table.real, *codes.of_design(table, description)])
    suspected = {}
    for column in traits:
        if found := codes.undeclared(table, column, pd.to_numeric(table.cells[column], errors="coerce")):
            log.warning(
                "Note: in %s, '%s' holds %s: no answer, unless it is mapped.", table.name, column, found
            )
            suspected[column] = found
    return replace(table, suspected=suspected)


def answers(table: Table, column: str) -> pd.Series:
    """A trait's cells, missing where the person gave none. A spreadsheet's 47.0 and 4.7E+01 are 47."""
    cells = table.cells[column].str.replace(r"\s+", " ", regex=True)
    cells = cells.str.replace(
        r"^\d(?:\.\d+)?[eE]\+?0?\d$", lambda found: f"{float(found[0]):.2f}", regex=True
    )
    cells = cells.str.replace(r"^(-?\d+)[.,]00?$", r"\1", regex=True)
    marks = [*MISSING, *map(str, table.suspected.get(column, ()))]
    withheld = WITHHELD if column in table.real else f"{WITHHELD}|na"
    return cells.mask(cells.str.lower().str.fullmatch(withheld) | cells.isin(marks))
