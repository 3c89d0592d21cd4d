"""Turning a table's text into ids, numbers, flags and attributes."""

from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa

from grail.logs.missing import LONG_CODES, MISSING, MISSING_NUMBERS, NO_ANSWER, NO_NUMBER
from grail.logs.tables import Table

FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n"], False),
}
# A spreadsheet rounds a long number, and takes an id that starts with a minus for a formula.
DAMAGED_ID = r"\d(?:[.,]\d+)?[eE]\+\d+|#NAME\?"
FAILED_FORMULA = r"#(?:DIV/0!|VALUE!|REF!|NUM!|NAME\?|#+)"
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
GROUPED_BY_COMMAS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
GROUPED_BY_POINTS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
GAP = "[ '’\u00a0\u202f]"  # between thousands
FULL_WIDTH_DIGIT = "[\uff10-\uff19]"
ACCOUNTANTS_MINUS = r"^\(([$€£¥]?[\d.,]+)\)$|^([\d.,]+)-$"
TICKED = r"[1-9]\d?(?:[,;] ?[1-9]\d?)+"  # the options of a tick-all question
MOSTLY = 0.9
FEW = 3  # numbers that make a scale, and texts that could be its words for no answer


def ids(table: Table, column: str) -> pd.Series:
    cells = optional_ids(table, column)
    table.check(cells.isna(), column, "the id is empty. Fill it in, or remove the row.")
    return cells


def optional_ids(table: Table, column: str) -> pd.Series:
    cells = table.cells[column]
    table.check(
        cells.str.fullmatch(DAMAGED_ID),
        column,
        "{value} is an id that a spreadsheet has rewritten. Export it again, with this column as text.",
    )
    return cells


def flags(table: Table, column: str) -> pd.Series:
    cells = table.cells[column].str.lower()
    unreadable = ~cells.isin(FLAGS)
    if unreadable.any() and column in table.codes:
        return flags(table.as_codes(column), column)
    table.check(unreadable, column, "found {value}. Write 1 or 0, yes or no, true or false.")
    return cells.isin([word for word, flag in FLAGS.items() if flag])


def numbers(table: Table, column: str) -> pd.Series:
    values, unreadable = parse_numbers(table, column)
    if unreadable.any() and column in table.codes:
        return numbers(table.as_codes(column), column)
    table.check(unreadable, column, "{value} is not a number. Correct it, or leave the cell empty.")
    return values


def whole_numbers(table: Table, column: str) -> pd.Series:
    values = numbers(table, column)
    table.check(values % 1 > 0, column, "{value} is not a whole number. Correct it.")
    return values


def probabilities(table: Table, column: str) -> pd.Series:
    values = numbers(table, column)
    values = values.mask(table.cells[column].str.endswith("%"), values / 100)
    problem = "found {value}. Give a probability above 0 and at most 1, or leave the cell empty."
    table.check((values <= 0) | (values > 1), column, problem)
    return values


def attributes(table: Table, columns: Iterable[str], categorical: Collection[str] = ()) -> pd.DataFrame:
    """Each column as numbers if it holds numbers, and otherwise as text."""
    parsed = {
        column: words(table, column) if column in categorical else _attribute(table, column)
        for column in columns
    }
    return pd.DataFrame(parsed, index=table.cells.index)


def words(table: Table, column: str) -> pd.Series:
    cells = table.cells[column]
    cells = cells.mask(cells.isin([*MISSING, *(f"-{code}" for code in LONG_CODES)]))
    if column in table.codes:
        cells = cells.mask(cells.str.lower().str.fullmatch(NO_ANSWER) & table.codes[column].isna())
    # Each program has its own capitals for these two.
    is_truth = cells.isin(["TRUE", "FALSE", "true", "false", "True", "False"]) | cells.isna()
    return cells.str.capitalize() if is_truth.all() else cells


def parse_numbers(table: Table, column: str) -> tuple[pd.Series, pd.Series]:
    """The numbers, and which cells hold something else."""
    cells = table.cells[column]
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype="str")
    readable = text.str.fullmatch(NUMBER)
    others = text.mask(readable).str.lower()
    text = text.mask(others.isin(MISSING_NUMBERS) | others.str.fullmatch(NO_NUMBER))
    if (table.decimal_comma or (text.notna() & ~readable).any()) and not _is_tick_all(table, text):
        text = _with_decimal_points(_bare(text), table, column)
        readable = text.str.fullmatch(NUMBER)
    parsed = pa.array(text.where(readable)).cast(pa.float64()).to_numpy(zero_copy_only=False)
    parsed = np.where(np.isfinite(parsed), parsed, np.nan)
    return (
        pd.Series(np.append(parsed, np.nan)[codes], index=cells.index),
        pd.Series(np.append(np.isnan(parsed) & text.notna(), False)[codes], index=cells.index),
    )


def _attribute(table: Table, column: str) -> pd.Series:
    values, unreadable = parse_numbers(table, column)
    if not unreadable.any():
        if values.notna().any():
            return values
        is_blank = table.cells[column].dropna().str.lower().isin(MISSING_NUMBERS).all()
        return table.cells[column].where(unreadable) if is_blank else words(table, column)
    failed = table.cells[column].str.fullmatch(FAILED_FORMULA) & values.notna().any()
    table.check(failed, column, "{value} is a spreadsheet's error. Correct it, or leave the cell empty.")
    texts = table.cells[column][unreadable].drop_duplicates()
    share = values.count() / (values.count() + unreadable.sum())
    # A text with a digit, such as 5+, is an answer.
    has_stray_words = len(texts) <= FEW <= values.nunique() and not texts.str.contains(r"\d").any()
    if (share >= MOSTLY or (share > 0.5 and has_stray_words)) and not texts.str.fullmatch(TICKED).all():
        table.refuse(
            unreadable,
            column,
            "{value} is not a number, though most of the column is. If it stands for no answer, list it in "
            "dataset.toml, under [missing], as codes. Otherwise correct it, or list the column under "
            "[roles], as categorical.",
        )
    return words(table, column)


def _is_tick_all(table: Table, text: pd.Series) -> bool:
    """1,3 is two options in an export of Qualtrics, and wherever 1,2,3 stands beside it."""
    lists = text[text.str.fullmatch(TICKED)]
    if lists.empty or not text.dropna().str.fullmatch(rf"\d\d?|{TICKED}").all():
        return False
    is_doubled = any(len(set(ticks)) < len(ticks) for ticks in lists.str.split(","))  # 2,2 is a number
    return ("Qualtrics" in table.platforms and not is_doubled) or lists.str.count(",").gt(1).any()


def _bare(text: pd.Series) -> pd.Series:
    """Without signs of currency, spaces between thousands, or a unit that every number has."""
    if text.str.contains(FULL_WIDTH_DIGIT).any():
        text = text.str.normalize("NFKC")
    text = text.str.replace("−", "-").str.replace(ACCOUNTANTS_MINUS, r"-\1\2", regex=True)
    spaced = text.str.contains(f"^\\D*\\d{{1,3}}(?:{GAP}\\d{{3}})+(?:[.,]\\d+)?\\D*$")
    text = text.mask(spaced, text.str.replace(f"{GAP}(\\d)", r"\1", regex=True))
    text = text.str.replace("^(-?)[$€£¥]\\s?|[ \u00a0]?[$€£¥%]$", r"\1", regex=True)
    given = text.dropna()
    if len(given) and given.str.fullmatch(r"[-+]?[\d.,]+ [A-Za-z]+").all():
        unit = given.iloc[0][given.iloc[0].index(" ") :]
        return text.str.removesuffix(unit) if given.str.endswith(unit).all() else text
    return text


def _with_decimal_points(text: pd.Series, table: Table, column: str) -> pd.Series:
    """Decides, for the whole column, whether a comma starts the decimals or groups the thousands."""
    numeric = text[text.str.fullmatch(r"[-+]?[\d.,]*\d(?:[eE][-+]?\d+)?")]
    commas, points = numeric[numeric.str.contains(",")], numeric[numeric.str.contains(".", regex=False)]
    could_group = commas.str.fullmatch(GROUPED_BY_COMMAS).all()
    points_are_decimal = not points.str.fullmatch(GROUPED_BY_POINTS).all()
    if points_are_decimal or (could_group and commas.str.count(",").gt(1).any()):
        return text.mask(text.str.fullmatch(GROUPED_BY_COMMAS), text.str.replace(",", ""))
    if not could_group or points.str.count(r"\.").gt(1).any() or table.decimal_comma:
        return text.str.replace(".", "").str.replace(",", ".")
    if len(numeric) >= MOSTLY * text.count() and not commas.empty:
        table.refuse(
            table.cells[column].str.contains(","),
            column,
            "in {value}, the comma could start the decimals or group the thousands. Write 1234 or 1.234.",
        )
    return text
