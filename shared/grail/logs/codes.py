"""A survey's codes: those for no answer, and those behind an outcome's labels."""

import functools
import logging
from dataclasses import replace

import pandas as pd

from grail.core.errors import InputError
from grail.core.text import fold
from grail.logs import missing, values
from grail.logs.description import Description
from grail.logs.formats.cells import cell_text
from grail.logs.tables import Table

NEVER_CODED = ("person_id", "item_id", "session", "step", "position", "chosen", "time")
DESIGN = ("arm", "study", "weight", "propensity")
WAVES = ("outcome_pre", "outcome_post")

log = logging.getLogger(__name__)


def as_described(table: Table, description: Description) -> Table:
    """Without the codes that `[missing]` declares, and with one scale for both waves of the outcome."""
    table = without_declared(table, description)
    waves = _playing(WAVES, table, description)
    for wave in waves:
        _refuse_doubtful(table, wave)
    return _on_one_scale(table, *waves) if len(waves) == 2 else table


def without_declared(table: Table, description: Description) -> Table:
    """Also without R's NA, and without a label such as "Not sure" among an attribute's numbers."""
    declared, cells, codes = description.missing, table.cells.copy(deep=False), table.codes.copy(deep=False)
    own = {name: marks for key, marks in declared.columns.items() for name in description.either_name(key)}
    real = {name for key in declared.real for name in description.either_name(key)}
    spared, waves = real | of_design(table, description), _playing(WAVES, table, description)
    for column in cells.columns.difference(_playing(NEVER_CODED, table, description)):
        marks = [*own.get(column, ()), *(() if column in spared else declared.codes)]
        if column not in spared and column not in codes and column not in waves:
            marks += _doubtful(table, column)
        if marks:
            is_code = _is_among(cells[column], marks)
            if column in codes:
                is_code |= _is_among(codes[column], marks).reindex(cells.index)
                codes[column] = codes[column].mask(is_code.reindex(codes.index, fill_value=True))
            cells[column] = cells[column].mask(is_code)
        if table.unquoted and column not in real and not column.endswith("_id"):
            cells[column] = _without_na(table.name, cells[column])
    return replace(table, cells=cells, codes=codes, real=real)


def of_design(table: Table, description: Description) -> set[str]:
    """The columns that nobody answered, where a 9 is a 9."""
    ids = (name for name in table.cells if name.endswith("_id"))
    return {*ids, *_playing((*DESIGN, *description.design.columns), table, description)}


def undeclared(table: Table, column: str, numbers: pd.Series, **kind: bool) -> list[int]:
    labelled = [float(code) for code in table.labels.get(column, ()) if not isinstance(code, str)]
    return missing.far_off(numbers, labelled, **kind)


def refuse_undeclared(kind: str, table: Table, read: pd.DataFrame, description: Description) -> None:
    """Stops if the attributes and outcomes that were `read` from the table seem to hold codes."""
    scale, found = description.outcome, {}
    spared = [*table.real, *of_design(table, description)]
    for column in read.select_dtypes("number").columns.drop(spared, errors="ignore"):
        codes = undeclared(table, column, read[column], is_scale=column in WAVES, is_answer=kind == "people")
        if column in WAVES:  # a declared end of the scale has been checked already
            codes = [code for code in codes if (scale.min if code < 0 else scale.max) is None]
        if codes:
            found[column] = codes
    if found:
        listed = "; ".join(f"{codes} in '{column}'" for column, codes in list(found.items())[:20])
        raise InputError(
            f"{table.name} has numbers that look like codes for no answer, apart from the other values: "
            f"{listed}. If they are, declare them in dataset.toml, under [missing], as codes = "
            f"{sorted(set().union(*found.values()))} or, for one column, under [missing.columns]. If they "
            f'are real, put real = ["{next(iter(found))}"] under [missing].'
        )


def _without_na(table: str, cells: pd.Series) -> pd.Series:
    if not (is_na := cells == "NA").any():
        return cells
    if not cells[~is_na].dropna().str.fullmatch(r"[-+\d.,eE]*\d").all():
        log.warning(
            "Note: in %s, NA in '%s' is read as missing. If it is a value, such as North America, put "
            'real = ["%s"] in dataset.toml, under [missing].',
            *(table, cells.name, cells.name),
        )
    return cells.mask(is_na)


def _doubtful(table: Table, column: str) -> dict[str, str]:
    """The label of each code that may or may not be an answer."""
    labels = table.labels.get(column, {})
    return {cell_text(code): labels[code] for code in missing.labelled_codes(labels)[1]}


def _refuse_doubtful(table: Table, wave: str) -> None:
    for code, label in ({} if wave in table.real else _doubtful(table, wave)).items():
        if values.numbers(table, wave)[table.cells[wave].isin([code, label.strip()])].notna().any():
            raise InputError(
                f"{table.name}: in '{wave}', {code} has the label '{label}', which could be an answer or the "
                f'lack of one. In dataset.toml, under [missing], put real = ["{wave}"] if it is an answer, '
                f"and otherwise columns = {{ {wave} = [{code}] }}."
            )


def _playing(parts: tuple[str, ...], table: Table, description: Description) -> list[str]:
    """The columns for these parts. In an importer's table they still have the user's names."""
    named = ([name for name in description.either_name(part) if name in table.cells] for part in parts)
    return [names[0] for names in named if names]


def _is_among(cells: pd.Series, marks: list[str]) -> pd.Series:
    def spelt(text: pd.Series) -> pd.Series:
        return text.map(fold).astype("str").str.replace("−", "-").str.replace(r"[.,]00?$", "", regex=True)

    distinct = cells.dropna().drop_duplicates()
    return cells.isin(distinct[spelt(distinct).isin(spelt(pd.Series(marks)))])


def _on_one_scale(table: Table, before: str, after: str) -> Table:
    """Each wave is read by its labels if both can be, and otherwise both go by the first one's codes."""
    first, second = (
        {fold(label): code for code, label in table.labels.get(wave, {}).items()} for wave in (before, after)
    )
    labelled = [wave for wave in (before, after) if wave in table.codes]
    if labelled and not any(values.parse_numbers(table, wave)[1].any() for wave in labelled):
        plain = table.cells[[before, after]].drop(columns=labelled).stack().dropna()
        if plain.empty or not plain.isin(map(cell_text, (first or second).values())).all():
            return table
    moved = sorted(label for label in first.keys() & second.keys() if first[label] != second[label])
    if moved and not (len(labelled) == 2 and second.keys() <= first.keys()):
        raise InputError(
            f"{table.name}: '{moved[0]}' has the code {first[moved[0]]} in '{before}' and {second[moved[0]]} "
            f"in '{after}'. Recode one, so that both have the same scale."
        )
    if moved:
        recoded = {cell_text(code): cell_text(first[label]) for label, code in second.items()}
        table = replace(table, codes=table.codes.assign(**{after: table.codes[after].replace(recoded)}))
    return functools.reduce(Table.as_codes, labelled, table)
