"""What a table's text means: ids, flags, numbers, attributes, times, and a survey's codes for no answer."""

import functools
import logging
from collections.abc import Collection, Iterable
from dataclasses import replace
from zoneinfo import available_timezones

import numpy as np
import pandas as pd
import pyarrow as pa

from grail.core.errors import InputError
from grail.core.text import first_few, fold
from grail.logs.description import Description
from grail.logs.formats.cells import cell_text
from grail.logs.missing import (
    LONG_CODES,
    MISSING,
    MISSING_NUMBERS,
    NO_ANSWER,
    NO_NUMBER,
    far_off,
    labelled_codes,
)
from grail.logs.tables import Table

FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "1.00", "1,00", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "0.0", "0,0", "0.00", "0,00", "false", "f", "no", "n"], False),
}
YES = [word for word, flag in FLAGS.items() if flag]
# A spreadsheet rounds a long number, and takes an id that starts with a minus for a formula.
DAMAGED_ID = r"\d(?:[.,]\d+)?[eE]\+\d+|#NAME\?"
FAILED_FORMULA = r"#(?:DIV/0!|VALUE!|REF!|NUM!|NAME\?|#+)"
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
GROUPED_BY_COMMAS = r"[-+]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
GROUPED_BY_POINTS = r"[-+]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
GAP = "[ '’\u00a0\u202f]"  # between thousands
FULL_WIDTH_DIGIT = "[\uff10-\uff19]"
DIGIT = f"[0-9]|{FULL_WIDTH_DIGIT}"
ACCOUNTANTS_MINUS = r"^\(([$€£¥]?[\d.,]+)\)$|^([\d.,]+)-$"
TICKED = r"[1-9]\d?(?:[,;] ?[1-9]\d?)+"  # the options of a tick-all question
MOSTLY = 0.9
FEW = 3  # numbers that make a scale, and texts that could be its words for no answer

# Times, as programs and spreadsheets write them.
EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
CLOCK = r"(?i)(?:^|(?-i:[\sT,]+))([01]?\d|2[0-3]):([0-5]\d)(?::([0-5]\d(?:[.,]\d+)?))?(?:\s?([ap])\.?m\b\.?)?"
YEAR_LAST = r"^(\d\d?)([-/.]) ?(\d\d?)[-/.] ?(\d{4}|\d\d)\b"
WHOLE_DATES = {"STRICT_PARSING": True, "PARSERS": ["absolute-time"]}
IN_UTC = {"TIMEZONE": "UTC", "RETURN_AS_TIMEZONE_AWARE": True}
REGIONS = {
    "ET": "America/New_York",
    "CT": "America/Chicago",
    "MT": "America/Denver",
    "PT": "America/Los_Angeles",
}
REGION = rf"(?i)[\[(]?\b([a-z]+/[a-z][\w/+-]*|{'|'.join(REGIONS)})\b[\])]?"
NAME_AFTER_OFFSET = r"(:\d\d.*[+-]\d\d:?\d\d) ?[\[(]?(?:[A-Z]{2,4}|[A-Za-z]+/[\w/+-]+)[\])]?$"
# Abbreviations of several zones, and what in a column shows that the parser's choice is the one meant.
AMBIGUOUS = {"CST": r"\bCDT\b|[AP]M CST", "IST": r"\bIDT\b", "AST": r"\bADT\b", "AMT": "", "SST": ""}
OFFSET = "Write its offset, as in 2024-03-31 14:05+05:30."

NEVER_CODED = ("person_id", "item_id", "session", "step", "position", "chosen", "time")
DESIGN = ("arm", "study", "weight", "propensity")
WAVES = ("outcome_pre", "outcome_post")

log = logging.getLogger(__name__)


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
    return cells.isin(YES)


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
    if not table.decimal_comma and (plain := _plain_numbers(cells)) is not None:
        return pd.Series(plain, cells.index), pd.Series(False, cells.index)
    codes, distinct = pd.factorize(cells)
    text = pd.Series(distinct, dtype="str")
    readable = text.str.fullmatch(NUMBER)
    if not readable.all():
        others = text.mask(readable).str.lower()
        text = text.mask(others.isin(MISSING_NUMBERS) | others.str.fullmatch(NO_NUMBER))
    is_dressed = (table.decimal_comma or (text.notna() & ~readable).any()) and text.str.contains(DIGIT).any()
    if is_dressed and not _is_tick_all(table, text):
        text = _with_decimal_points(_bare(text), table, column)
        readable = text.str.fullmatch(NUMBER)
    parsed = pa.array(text.where(readable)).cast(pa.float64()).to_numpy(zero_copy_only=False)
    parsed = np.where(np.isfinite(parsed), parsed, np.nan)
    return (
        pd.Series(np.append(parsed, np.nan)[codes], index=cells.index),
        pd.Series(np.append(np.isnan(parsed) & text.notna(), False)[codes], index=cells.index),
    )


def _plain_numbers(cells: pd.Series) -> np.ndarray | None:
    """The usual case, quickly: each cell is a finite number as programs write one, or is empty."""
    try:
        parsed = pa.array(cells).cast(pa.float64())
    except pa.ArrowInvalid:
        return None
    numbers = np.array(parsed.to_numpy(zero_copy_only=False))
    return numbers if np.isfinite(numbers).sum() + parsed.null_count == len(numbers) else None


def _attribute(table: Table, column: str) -> pd.Series:
    values, unreadable = parse_numbers(table, column)
    if not unreadable.any():
        if values.notna().any():
            return values
        is_blank = table.cells[column].dropna().str.lower().isin(MISSING_NUMBERS).all()
        return table.cells[column].where(unreadable) if is_blank else words(table, column)
    if values.isna().all():
        return words(table, column)
    failed = table.cells[column].str.fullmatch(FAILED_FORMULA)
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
    """Whether 1,3 is two ticked options: in an export of Qualtrics, and wherever 1,2,3 stands beside it."""
    lists = text[text.str.fullmatch(TICKED)]
    if lists.empty or not text.dropna().str.fullmatch(rf"\d\d?|{TICKED}").all():
        return False
    is_doubled = any(len(set(ticks)) < len(ticks) for ticks in lists.str.split(","))  # 2,2 is a number
    return ("Qualtrics" in table.platforms and not is_doubled) or lists.str.count(",").gt(1).any()


def _bare(text: pd.Series) -> pd.Series:
    """The numbers without signs of currency, spaces between thousands, or a unit that all have."""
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


def read_times(table: Table, column: str, day_first: bool | None = None) -> pd.Series:
    """A column of times. Numbers stay, and dates become seconds since 1970, in UTC unless they say."""
    cells = table.cells[column]
    codes, distinct = pd.factorize(cells.mask(cells.str.lower().isin(MISSING_NUMBERS)))
    text = pd.Series(distinct, dtype="str")
    problem = "{value} is not a time. Write 2024-03-31 14:05, or a number."
    if not text.str.contains(r"\d[-/:T]\d|\d\.\d\d?\. ?\d|[A-Za-z]{3}").any():
        numbers, unreadable = parse_numbers(table, column)
        table.check(unreadable, column, problem)
        return numbers

    iso = text.where(text.str.match(r"\d{4}-\d\d|\d{8}T"))
    seconds = (pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce") - EPOCH).dt.total_seconds()
    if len(others := text[seconds.isna()]):
        if day_first is None and (day_first := _is_day_first(others)) is None:
            table.refuse(
                cells.isin(others[others.str.match(YEAR_LAST)]),
                column,
                "in {value}, either the day or the month could come first. Write 2024-03-31, or put "
                "day_first = true or false in dataset.toml, under [events].",
            )
        others = "1970-01-01 " + others if text.str.match(r"\d\d?:").all() else others
        others = others.str.replace(NAME_AFTER_OFFSET, r"\1", regex=True)
        for name, sign in AMBIGUOUS.items():
            if not (sign and others.str.contains(sign, case=False).any()):
                unclear = others.index[others.str.contains(rf"\b{name}\b", case=False)]
                table.check(
                    cells.isin(text[unclear]), column, f"in {{value}}, {name} names several zones. {OFFSET}"
                )
        local, regions = _parsed(others, day_first)
        for region, clocks in local.groupby(regions):
            micro = (clocks.dropna() * 1e6).round().astype("int64")  # nanoseconds end in 2262
            moments = pd.to_datetime(micro, unit="us").dt.tz_localize(region, "NaT", "NaT")
            table.check(
                cells.isin(text[moments.index[moments.isna()]]),
                column,
                f"{{value}} is in the hour that a change of clocks repeats or skips. {OFFSET}",
            )
            seconds[moments.index] = (moments - EPOCH).dt.total_seconds()
    table.check(cells.isin(text[seconds.isna()]), column, problem)
    return pd.Series(np.append(seconds, np.nan)[codes], index=cells.index)


def _is_day_first(text: pd.Series) -> bool | None:
    """Whether dates such as 01/02/2024 start with the day. None where they do not tell, and it matters."""
    parts = text.str.extract(YEAR_LAST).dropna().drop_duplicates()
    first, second = parts[0].astype(int), parts[2].astype(int)
    if (first > 12).any() or (second > 12).any():
        return bool((first > 12).sum() >= (second > 12).sum())
    return True if (parts[1] == ".").all() or (first == second).all() else None


def _parsed(text: pd.Series, day_first: bool) -> tuple[pd.Series, pd.Series]:
    """Seconds, and the region on whose clocks they count.

    The parser takes milliseconds for each, so it is given each day and offset once, at midnight.
    """
    from dateparser import DateDataParser

    parser = DateDataParser(languages=["en"], settings=WHOLE_DATES | IN_UTC)
    clock = text.str.extract(CLOCK)
    hours, minutes, seconds = (clock[part].str.replace(",", ".").astype(float).fillna(0) for part in range(3))
    hours = hours.mask(clock[3].notna(), hours % 12 + 12 * clock[3].isin(["p", "P"]))
    days = text.str.replace(CLOCK, " 00:00", n=1, regex=True)
    days = days.str.replace(r"( 00:00 [+-]\d{4})( \d{4})$", r"\2\1", regex=True)  # Twitter's year comes last
    named = days.str.extract(REGION)[0]
    regions = named.str.upper().map(REGIONS).fillna(named.fillna("UTC"))
    days = days.str.replace(REGION, " UTC", n=1, regex=True)  # so that a second zone is refused
    days = days.str.replace(YEAR_LAST, r"\3/\1/\4" if day_first else r"\1/\3/\4", regex=True)
    possible = days[~days.str.match(r"(?:1[3-9]|[2-9]\d)/\d")]  # or it would swap such a month with its day
    midnights = {
        day: moment.timestamp() for day in possible.unique() if (moment := parser.get_date_data(day).date_obj)
    }
    local = days.map(midnights).astype(float) + 3600 * hours + 60 * minutes + seconds
    return local, regions.where(regions.isin({"UTC", *available_timezones()}))


def as_described(table: Table, description: Description) -> Table:
    """The table without the codes that `[missing]` declares, and with one scale for both waves."""
    table = without_declared(table, description)
    waves = _playing(WAVES, table, description)
    for wave in waves:
        _refuse_doubtful(table, wave)
    return _on_one_scale(table, *waves) if len(waves) == 2 else table


def without_declared(table: Table, description: Description) -> Table:
    """The table without declared codes, R's NA, or a label such as "Not sure" among numbers."""
    declared, cells, codes = description.missing, table.cells.copy(deep=False), table.codes.copy(deep=False)
    own = {name: marks for key, marks in declared.columns.items() for name in description.either_name(key)}
    real = {name for key in declared.real for name in description.either_name(key)}
    spared, waves = real | of_design(table, description), _playing(WAVES, table, description)
    uncoded = set(_playing(NEVER_CODED, table, description))
    uncoded -= {"time"} if description.events.time_is == "attribute" else set()
    for column in cells.columns.difference(list(uncoded)):
        marks = [*own.get(column, ()), *(() if column in spared else declared.codes)]
        if column not in spared and column not in codes and column not in waves:
            marks += _doubtful(table, column)
        if marks:
            is_code = is_among(cells[column], marks)
            if column in codes:
                is_code |= is_among(codes[column], marks).reindex(cells.index)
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
    return far_off(numbers, labelled, **kind)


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
        listed = first_few((f"{codes} in '{column}'" for column, codes in found.items()), separator="; ")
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
    return {cell_text(code): labels[code] for code in labelled_codes(labels)[1]}


def _refuse_doubtful(table: Table, wave: str) -> None:
    for code, label in ({} if wave in table.real else _doubtful(table, wave)).items():
        if numbers(table, wave)[table.cells[wave].isin([code, label.strip()])].notna().any():
            raise InputError(
                f"{table.name}: in '{wave}', {code} has the label '{label}', which could be an answer or the "
                f'lack of one. In dataset.toml, under [missing], put real = ["{wave}"] if it is an answer, '
                f"and otherwise columns = {{ {wave} = [{code}] }}."
            )


def _playing(parts: tuple[str, ...], table: Table, description: Description) -> list[str]:
    """The columns for these parts. In an importer's table they still have the user's names."""
    named = ([name for name in description.either_name(part) if name in table.cells] for part in parts)
    return [names[0] for names in named if names]


def is_among(cells: pd.Series, marks: list[str]) -> pd.Series:
    def spelt(text: pd.Series) -> pd.Series:
        return text.map(fold).astype("str").str.replace("−", "-").str.replace(r"[.,]00?$", "", regex=True)

    distinct = cells.dropna().drop_duplicates()
    return cells.isin(distinct[spelt(distinct).isin(spelt(pd.Series(marks)))])


def _on_one_scale(table: Table, before: str, after: str) -> Table:
    """Puts both waves on one scale: by their labels if both can be read so, or else by the first's codes."""
    first, second = (
        {fold(label): code for code, label in table.labels.get(wave, {}).items()} for wave in (before, after)
    )
    labelled = [wave for wave in (before, after) if wave in table.codes]
    if labelled and not any(parse_numbers(table, wave)[1].any() for wave in labelled):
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
