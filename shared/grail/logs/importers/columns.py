"""Which of the user's columns plays which part, and reading those that describe people."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.core.names import column_name
from grail.logs.description import Description, Missing, Randomisation, Roles
from grail.logs.reading import PEOPLE_LABELS, PEOPLE_NUMBERS, unwanted_bookkeeping
from grail.logs.tables import Table

DescriptionSource = str | Path | Mapping[str, Any] | None
PEOPLE_PARTS = (*PEOPLE_NUMBERS, *PEOPLE_LABELS)
BOOKKEEPING = "The survey tool's own columns, left out"


def read_description(source: DescriptionSource, columns: Mapping[str, str | None]) -> Description:
    """`columns` holds the names given as options, which go before those under [columns]."""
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
    named: dict[str, str] = {str(part): column for part, column in description.columns.items()}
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
                f"Correct or remove it. The columns are: {', '.join(table.cells.columns)[:300]}."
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
        randomised_within=strata and written(strata), cluster=cluster and renamed.get(cluster, cluster)
    )
    kept = {
        "roles": Roles(**roles),
        "design": design,
        "missing": Missing(real=written(description.missing.real)),
    }
    return description.model_copy(update={"columns": {}, **kept})


def attribute_name(column: str, reserved: Collection[str]) -> str:
    """An attribute must not take a name that means something else in its table."""
    return f"{column}_attribute" if column in reserved else column
