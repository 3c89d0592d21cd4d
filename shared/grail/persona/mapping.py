"""Translating a pool's answers into the categories of a bank or a study."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.names import column_name, fold
from grail.core.settings import read_toml
from grail.core.tidying import as_text
from grail.logs.pool import answers, read_pool
from grail.logs.tables import Table, TableSource

MappingSource = str | Path | Mapping[str, Any] | None
EXAMPLE = '[party]\ncolumn = "pid"\n"Strong Dem" = "Democrat"\n"No answer" = ""'


def read_mapped_pool(source: TableSource, mapping: MappingSource = None) -> Table:
    """A mapping has a section for a trait: the pool's `column` for it, and what its answers stand for."""
    where = str(mapping) if isinstance(mapping, str | Path) else "The mapping"
    sections = _sections(read_toml(mapping) if isinstance(mapping, str | Path) else mapping or {}, where)
    if isinstance(mapping, str | Path) and not sections:
        raise InputError(f"{where} is empty. Fill it in, as in\n{EXAMPLE}")
    pool = read_pool(source, sections.pop("person_id", {}).get("column"))
    cells = pool.cells.assign(
        **{name: answers(pool, name) for name in pool.cells if not name.endswith("_id")}
    )
    for trait, names in sections.items():
        column = column_name(names.pop("column", trait))
        if column not in pool.cells:
            raise InputError(
                f"{where}, [{trait}]: {pool.name} has no column '{column}'. Name the right one, as in"
                f"\n{EXAMPLE}"
            )
        tidy = answers(pool, column)
        mapped = _looked_up(pool.cells[column], names).fillna(_looked_up(tidy, names)).fillna(tidy)
        cells[trait] = mapped.mask(mapped == "")
    table = Table(pool.name, cells, pool.decimal_comma)
    if "age" in cells:
        table.check(
            cells["age"].str.fullmatch(r"-\d+|\d{4,}|1[2-9]\d|[2-9]\d\d"),
            "age",
            '{value} is not an age in years. Correct it, or map it to "" under [age] in a --mapping file.',
        )
    return table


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


def _sections(mapping: Mapping[str, Any], where: str) -> dict[str, dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    for name, given in mapping.items():
        if not isinstance(given, Mapping) or not all(
            isinstance(as_text(ours), str) for ours in given.values()
        ):
            raise InputError(f"{where}: '{name}' must be a section of quoted names, as in\n{EXAMPLE}")
        names = sections.setdefault(column_name(name), {})
        for theirs, ours in given.items():
            if names.setdefault(fold(str(theirs)), meaning := as_text(ours).strip()) != meaning:
                raise InputError(f"{where}, [{name}]: '{theirs}' is given twice, in two spellings. Keep one.")
    return sections
