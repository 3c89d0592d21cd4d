"""Stata and SPSS files, whose numbers can carry labels."""

import re
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_DOCUMENT_BYTES
from grail.logs.formats.cells import cell_text, column_text
from grail.logs.formats.sizes import check_bytes, check_shape
from grail.logs.missing import labelled_codes

ZIPPED = b"$FL3"  # how a .zsav file begins
ZERO_PADDED = r"N(\d{1,2})|%0(\d{1,2})\.0f"  # the display formats of SPSS and of Stata
# For each display format of a date, the milliseconds in its unit, and the day that it counts from.
DATES = {"[AEJS]?DATE|YMDHMS": (1000, "1582-10-14"), "%-?t?d": (86_400_000, "1960"), "%-?t[cC]": (1, "1960")}
CALENDAR_MILLISECONDS = 2e14  # some 6,000 years


def read_labelled(path: Path) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, dict[Any, str]]]:
    """The cells, the codes behind each column that is given as labels, and the label of each answer."""
    frame, meta = _read(path)
    frame.index += 1
    cells, codes, labels = {}, {}, {}
    for name, values in frame.items():
        given, form = _distinct(meta.variable_value_labels.get(name, {})), meta.original_variable_types[name]
        no_answer, _ = labelled_codes(given)
        labels[name] = {code: label for code, label in given.items() if code not in no_answer}
        answers = values.mask(values.isin(no_answer))
        if meta.readstat_variable_types[name] == "float":  # or Stata's 1.1 would be 1.100000024
            answers = answers.astype("float32")
        cells[name] = _as_shown(answers, form or "")
        # Labels on some values alone, such as the ends of a scale, leave a column of numbers.
        if cells[name].notna().any() and values[cells[name].notna()].isin(given).all():
            codes[name], cells[name] = cells[name], column_text(values.map(given))
    return pd.DataFrame(cells), pd.DataFrame(codes), labels


def _distinct(labels: dict[Any, str]) -> dict[Any, str]:
    """A label that several values share gets their codes. One such as "..." is no label."""
    uses = Counter(label.strip() for label in labels.values())
    shared = {code for code, label in labels.items() if uses[label.strip()] != 1 or not label.strip()}
    return {
        code: f"{label} ({cell_text(code)})" if code in shared else label
        for code, label in labels.items()
        if code not in shared or any(map(str.isalnum, label))
    }


def _as_shown(values: pd.Series, form: str) -> pd.Series:
    """A date that no calendar has stays a number, which matters only if the column is used."""
    text = column_text(values)
    for pattern, (unit, origin) in DATES.items():
        if re.match(pattern, form) and pd.api.types.is_numeric_dtype(values):
            since = values.astype(float) * unit
            since = since.where(since.abs() < CALENDAR_MILLISECONDS).round().astype("timedelta64[ms]")
            return column_text(since + pd.Timestamp(origin).as_unit("ms")).fillna(text)
    padded = re.fullmatch(ZERO_PADDED, form)
    return text.str.zfill(int(padded[1] or padded[2])) if padded else text


def _read(path: Path) -> tuple[pd.DataFrame, Any]:
    import pyreadstat

    check_bytes(path, path.stat().st_size, MOST_DOCUMENT_BYTES)
    program = "Stata" if path.suffix.lower() == ".dta" else "SPSS"
    read: Any = pyreadstat.read_dta if program == "Stata" else pyreadstat.read_sav
    try:
        _, meta = read(path, metadataonly=True)
        rows = meta.number_rows or 0
        with path.open("rb") as file:
            if not rows and file.read(len(ZIPPED)) == ZIPPED:  # nothing else bounds its size
                raise InputError(f"{path} does not say how many rows it has. Save it again as .sav.")
        check_shape(path, rows, meta.number_columns)
        check_bytes(f"{path}, unpacked,", 8 * rows * meta.number_columns, MOST_DOCUMENT_BYTES)
        return read(path, disable_datetime_conversion=True)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        raise InputError(f"Cannot read {path}: {error}. Save it again from {program}.") from error
