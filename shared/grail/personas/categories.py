"""Translating a pool's answers into a bank's or a study's categories: by synonym, bracket or mapping."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.settings import as_text, read_toml
from grail.core.text import column_name, first_few, fold
from grail.logs.reading import read_pool, trait_cells
from grail.logs.tables import Table, TableSource

MappingSource = str | Path | Mapping[str, Any] | None
EXAMPLE = '[party]\ncolumn = "pid"\n"Strong Dem" = "Democrat"\n"No answer" = ""'
# Names that surveys give one and the same category. A built-in option comes first.
SYNONYMS = {
    "gender": [["man", "male", "m"], ["woman", "female", "f"], ["non-binary", "nonbinary"]],
    "race": [
        ["white", "caucasian"],
        ["black", "african american", "black or african american"],
        ["hispanic", "latino", "latina", "hispanic or latino"],
        ["asian", "asian american"],
        ["two or more races", "mixed", "multiracial"],
    ],
    "education": [
        ["no diploma", "no hs", "less than high school"],
        ["high school", "high school graduate", "high school diploma", "hs"],
        ["college degree", "4-year", "bachelor's", "bachelor's degree", "college graduate"],
        ["graduate degree", "post-grad", "postgraduate"],
        ["2-year", "associate degree", "associate's degree"],
        ["master's", "master's degree"],
        ["phd", "doctorate"],
    ],
    "party": [
        ["democrat", "democratic", "democrats", "dem"],
        ["republican", "republicans", "rep", "gop"],
        ["independent", "independents", "ind"],
    ],
}
# Narrower categories, each with the built-in option that holds it.
PART_OF = {
    "gender": {"non-binary": "other"},
    "race": dict.fromkeys(["two or more races", "native american", "middle eastern"], "other"),
    "education": {
        "grades 1 to 8": "no diploma",
        "some high school": "no diploma",
        "ged": "high school",
        "2-year": "some college",
        "master's": "graduate degree",
        "phd": "graduate degree",
    },
}
UNITS = {"": 1, **dict.fromkeys(["k", "thousand"], 1e3), **dict.fromkeys(["m", "mn", "million"], 1e6)}
CURRENCY = r"(?:(?:us|ca?|au?)?[$€£]|usd|eur|gbp|dollars|euros?|pounds)"
DIGITS = r"[1-9]\d{0,2}(?:[ '.,]\d{3})+(?!\d)(?:[.,]\d\d)?|\d+(?:[.,]\d{1,2})?"
AMOUNT = rf"(?:{CURRENCY} ?)?({DIGITS})(?: ?(k|thousand|million|mn|m)(?![a-z]))?(?: ?{CURRENCY})?"
# The words of a bracket, with # for an amount.
FILLER = r"^aged? | (?:years(?: old| of age)?|(?:a|per) year|annually)\b"
RANGE = r"(?:from |between )?# ?(?:[-\u2010\u2212–—]|to|and|through) ?#"
UP_TO_BELOW = r"(?:from |at least )?#,? ?(?:[-–—]|to|but) ?(?:under|below|less than|<) ?#"
BELOW = r"(?:under|below|less than|younger than|<) ?#"
AT_MOST = r"(?:up to|at most|<=|≤) ?#|# (?:or|and) (?:less|under|below|younger)"
ABOVE = (
    r"# ?(?:\+|plus|(?:or|and) (?:more|over|older|above|higher|up))"
    r"|(?:over|above|more than|greater than|older than|at least|>=?|≥) ?#"
)


def spellings(trait: str, category: str) -> list[str]:
    name = fold(category)
    return next((names for names in SYNONYMS.get(trait, []) if name in names), [name])


def same_category(trait: str, value: str, categories: Sequence[str]) -> list[str]:
    """The categories that the value names, or failing that, the one that holds it or those that it holds."""
    whole = PART_OF.get(trait, {})
    ours = spellings(trait, value)[0]
    names = {category: spellings(trait, category)[0] for category in categories}
    return [category for category, name in names.items() if name == ours] or [
        category for category, name in names.items() if name == whole.get(ours) or ours == whole.get(name)
    ]


def bracket(text: str) -> tuple[float, float] | None:
    """The half-open range of `34`, `18-29`, `65+`, `Under $30k`, `$50-75k` or `$30,000 to $39,999`."""
    text = re.sub(FILLER, "", fold(text)).strip()
    found = re.findall(AMOUNT, text)
    amounts, shape = [_amount(*one) for one in found], re.sub(AMOUNT, "#", text)
    if shape == "#":
        is_ambiguous = re.fullmatch(r"\d+\.\d{3}", text)  # 34.125 may be an age or an income
        return None if is_ambiguous else (amounts[0], amounts[0] + 1)
    if (is_open := re.fullmatch(UP_TO_BELOW, shape)) or re.fullmatch(RANGE, shape):
        low, high = _ends(*found)
        starts_next = is_open or (high >= 1000 and high % 1000 == 0)  # as $60k does
        return (low, high + (not starts_next)) if low <= high else None
    if re.fullmatch(BELOW, shape):
        return -math.inf, amounts[0]
    if re.fullmatch(AT_MOST, shape):
        return -math.inf, amounts[0] + (amounts[0] < 1000 or amounts[0] % 1000 > 0)
    if re.fullmatch(ABOVE, shape):
        return amounts[0], math.inf
    return None


def overlaps(value: str, categories: Sequence[str]) -> dict[str, float]:
    """For each bracket that a number or bracket meets, how much of the narrower the other covers."""
    shares = {}
    for category in categories:
        if (ours := bracket(value)) and (theirs := bracket(category)):
            common = min(ours[1], theirs[1]) - max(ours[0], theirs[0])
            narrower = min(ours[1] - ours[0], theirs[1] - theirs[0])
            if common > 0:
                shares[category] = 1.0 if math.isinf(narrower) else common / narrower
    return shares


def _ends(lower: tuple[str, str], upper: tuple[str, str]) -> tuple[float, float]:
    """Two numbers may share one unit, as in `$50-75k`, `1 to 2 million`, `$70-79,999` and `$50k-75`.

    The first takes the largest unit that keeps it below the second. In `$500-1,000` or `$500 to $30k`, that
    is none.
    """
    low, high = _amount(*lower), _amount(*upper)
    if lower[1]:
        return low, _amount(upper[0], lower[1]) if high < low and not upper[1] else high
    is_whole = low >= 1000 and not (upper[1] and "." in lower[0])
    if is_whole or (low == 1 and not upper[1]):  # `$1 to $9,999` is the bracket after `None`
        return low, high
    return next((each for unit in ("m", "k") if (each := _amount(lower[0], unit)) < high), low), high


def _amount(digits: str, unit: str) -> float:
    if not (unit and re.fullmatch(r"\d+\.\d+", digits)):  # in 1.125 million, the point parts no thousands
        digits = re.sub(r"[ ',.](?=\d{3})", "", digits).replace(",", ".")
    number = float(digits) * UNITS[unit]
    return math.floor(round(number, 6)) if math.isfinite(number) else number


def read_mapped_pool(source: TableSource, mapping: MappingSource = None) -> Table:
    """A pool, translated. A mapping's section gives a trait's `column`, and what its answers stand for."""
    where = str(mapping) if isinstance(mapping, str | Path) else "The mapping"
    sections = _sections(read_toml(mapping) if isinstance(mapping, str | Path) else mapping or {}, where)
    if isinstance(mapping, str | Path) and not sections:
        raise InputError(f"{where} is empty. Fill it in, as in\n{EXAMPLE}")
    pool = read_pool(source, sections.pop("person_id", {}).get("column"))
    cells = pool.cells.assign(
        **{name: trait_cells(pool, name) for name in pool.cells if not name.endswith("_id")}
    )
    for trait, names in sections.items():
        column = column_name(names.pop("column", trait))
        if column not in pool.cells:
            raise InputError(
                f"{where}, [{trait}]: {pool.name} has no column '{column}'. Name the right one, as in"
                f"\n{EXAMPLE}"
            )
        tidy = trait_cells(pool, column)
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
        f"{{value}} is none of {owner}'s categories ({first_few(known)}). Give --mapping a TOML file "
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
