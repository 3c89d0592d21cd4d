"""Translating a pool's answers into the categories of a bank or a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.settings import read_toml
from grail.logs.pool import answers
from grail.logs.tables import Table, column_name
from grail.persona.categories import fold

MappingSource = str | Path | Mapping[str, Any] | None
EXAMPLE = '[party]\ncolumn = "pid"\n"Strong Dem" = "Democrat"\n"No answer" = ""'


def apply_mapping(pool: Table, source: MappingSource) -> Table:
    """Under each trait's name: the pool's `column`, if it has another name, and what its answers stand for."""
    cells = pool.cells.apply(
        lambda column: column if column.name == "person_id" else answers(pool, column.name)
    )
    where = str(source) if isinstance(source, str | Path) else "The mapping"
    for name, given in (read_toml(source) if isinstance(source, str | Path) else source or {}).items():
        if not isinstance(given, Mapping) or not all(isinstance(value, str) for value in given.values()):
            raise InputError(f"{where}: '{name}' must be a section of quoted names, as in\n{EXAMPLE}")
        names = {fold(str(theirs)): ours.strip() for theirs, ours in given.items()}
        column = column_name(names.pop("column", name))
        if column not in pool.cells:
            raise InputError(
                f"{where}, [{name}]: {pool.name} has no column '{column}'. Name the right one, as in\n{EXAMPLE}"
            )
        tidy = answers(pool, column)
        mapped = _looked_up(pool.cells[column], names).fillna(_looked_up(tidy, names)).fillna(tidy)
        cells[column_name(name)] = mapped.mask(mapped == "")
    return Table(pool.name, cells, pool.decimal_comma)


def refuse_unknown(pool: Table, trait: str, unknown: Sequence[str], known: Sequence[str], owner: str) -> None:
    lines = "\n".join(f'"{value}" = "…"' for value in unknown[:12])
    pool.check(
        pool.cells[trait].isin(unknown),
        trait,
        f"{{value}} is none of {owner}'s categories ({', '.join(known)[:300]}). Give --mapping a TOML file "
        f'that says which each answer stands for, or "" for none:\n[{trait}]\n{lines}',
    )


def _looked_up(cells: pd.Series, names: Mapping[str, str]) -> pd.Series:
    return cells.map(lambda cell: names.get(fold(cell)), na_action="ignore").astype("str")
