"""Stata and SPSS files, whose numbers can carry labels."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_DOCUMENT_BYTES
from grail.logs.formats.cells import column_text
from grail.logs.formats.sizes import check_bytes, check_shape

NO_ANSWER = (
    r"[-\d.\s]*(?:refused|(?:don['’]?t|do not) know|no answer|prefer not to (?:say|answer)|missing|"
    r"not (?:asked|applicable)|inapplicable|skipped|n/a)"
)
ZIPPED = b"$FL3"  # how a .zsav file begins
ZERO_PADDED = r"N(\d{1,2})|%0(\d{1,2})\.0f"  # the display formats of SPSS and of Stata


def read_labelled(path: Path) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The cells, and the codes behind each column that is given as labels."""
    frame, meta = _read(path)
    frame.index += 1
    cells, codes = {}, {}
    for name, values in frame.items():
        labels = meta.variable_value_labels.get(name, {})
        answers = values.mask(values.isin(_no_answer_codes(labels)))
        if meta.readstat_variable_types[name] == "float":  # or Stata's 1.1 would be 1.100000024
            answers = answers.astype("float32")
        cells[name] = column_text(answers)
        if padded := re.fullmatch(ZERO_PADDED, meta.original_variable_types[name] or ""):
            cells[name] = cells[name].str.zfill(int(padded[1] or padded[2]))
        # Labels on some values alone, such as the ends of a scale, leave a column of numbers.
        if answers.notna().any() and values[cells[name].notna()].isin(labels).all():
            codes[name], cells[name] = cells[name], column_text(values.map(labels))
    return pd.DataFrame(cells), pd.DataFrame(codes)


def _read(path: Path) -> tuple[pd.DataFrame, Any]:
    import pyreadstat

    check_bytes(path, path.stat().st_size, MOST_DOCUMENT_BYTES)
    is_stata = path.suffix.lower() == ".dta"
    read: Any = pyreadstat.read_dta if is_stata else pyreadstat.read_sav
    try:
        _, meta = read(path, metadataonly=True)
        rows = meta.number_rows or 0
        with path.open("rb") as file:
            if not rows and file.read(len(ZIPPED)) == ZIPPED:  # nothing else bounds its size
                raise InputError(f"{path} does not say how many rows it has. Save it again as .sav.")
        check_shape(path, rows, meta.number_columns)
        check_bytes(f"{path}, unpacked,", 8 * rows * meta.number_columns, MOST_DOCUMENT_BYTES)
        frame, meta = read(path)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, OverflowError) as error:
        program = "Stata" if is_stata else "SPSS"
        raise InputError(f"Cannot read {path}: {error}. Save it again from {program}.") from error
    return frame, meta


def _no_answer_codes(labels: Mapping[Any, str]) -> list[Any]:
    return [code for code, label in labels.items() if re.fullmatch(NO_ANSWER, label.strip().lower())]
