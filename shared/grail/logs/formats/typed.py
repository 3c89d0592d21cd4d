"""Reading tables whose columns have types: DataFrames, Parquet, JSON, Stata and SPSS."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from grail.core.errors import InputError
from grail.core.limits import MOST_DOCUMENT_BYTES, MOST_NESTING, MOST_TABLE_BYTES
from grail.core.progress import track
from grail.logs.formats.cells import cell_text, check_bytes, check_shape, column_text, open_lines
from grail.logs.missing import labelled_codes

LINE_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *LINE_SUFFIXES)
BATCH_RECORDS = 20_000
CONTAINERS = (list, dict)

ZIPPED = b"$FL3"  # how a .zsav file begins
ZERO_PADDED = r"N(\d{1,2})|%0(\d{1,2})\.0f"  # the display formats of SPSS and of Stata
# For each display format of a date, the milliseconds in its unit, and the day that it counts from.
DATES = {"[AEJS]?DATE|YMDHMS": (1000, "1582-10-14"), "%-?t?d": (86_400_000, "1960"), "%-?t[cC]": (1, "1960")}
CALENDAR_MILLISECONDS = 2e14  # some 6,000 years


def frame_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A DataFrame as cells of text. A named index counts as a column."""
    in_index = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(in_index) if in_index else frame).set_axis(pd.RangeIndex(1, len(frame) + 1))
    cells = {place: column_text(values) for place, (_, values) in enumerate(frame.items())}
    return pd.DataFrame(cells, index=frame.index).set_axis(list(frame.columns), axis="columns")


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        _check_size(path)
        return pd.read_parquet(path, dtype_backend="numpy_nullable")  # a gap must not round long ids
    except InputError:
        raise
    except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check the path, and that the file is whole."
        ) from error


def _check_size(path: Path) -> None:
    metadata = pq.read_metadata(path)
    check_shape(path, metadata.num_rows, metadata.num_columns)
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_bytes(f"{path}, unpacked,", size, MOST_TABLE_BYTES)
    # A text is stored once, however many rows hold it, so it is measured before it is repeated.
    leaves = map(metadata.schema.column, range(metadata.num_columns))
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.path == leaf.name]
    with pq.ParquetFile(path, read_dictionary=texts) as file:
        size = 0
        for batch in file.iter_batches(columns=texts):
            for column in batch.columns:
                if pa.types.is_dictionary(column.type):
                    size += pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
            check_bytes(f"{path}, unpacked,", size, MOST_TABLE_BYTES)


def read_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """The records of a JSON or JSON Lines file, each with its place in the list or its line."""
    has_lines = path.name.lower().removesuffix(".gz").endswith(LINE_SUFFIXES)
    number = 0
    for number, record in _lines(path) if has_lines else _list(path):
        if not isinstance(record, dict):
            raise InputError(f"{path} is not a list of records: number {number} is not written as {{…}}.")
        yield number, record
    if not number:
        raise InputError(f"{path} holds no records. Export it again.")


def record_cells(path: Path) -> pd.DataFrame:
    records, parts = read_records(path), []
    names: dict[str, None] = {}
    while batch := dict(islice(records, BATCH_RECORDS)):
        names |= dict.fromkeys(chain.from_iterable(batch.values()))
        check_shape(path, max(batch), len(names))
        frame = pd.DataFrame(list(batch.values()), index=list(batch), dtype="object")
        parts.append(pd.DataFrame({name: column_text(values) for name, values in frame.items()}))
    return pd.concat(parts)


def parse_json(text: str) -> Any:
    """Raises ValueError for text that is not JSON, or is nested past the limit."""
    too_deep = f"lists and objects are nested deeper than the limit of {MOST_NESTING}"
    try:
        value = json.loads(text)
    except RecursionError:
        raise ValueError(too_deep) from None
    level = [value] if text.count("[") + text.count("{") > MOST_NESTING else []
    for _ in range(MOST_NESTING + 1):
        if not (level := [part for part in level if isinstance(part, CONTAINERS)]):
            return value
        level = [inner for part in level for inner in (part.values() if isinstance(part, dict) else part)]
    raise ValueError(too_deep)


def _lines(path: Path) -> Iterator[tuple[int, Any]]:
    file, line_count = open_lines(path)
    with file:
        for before, line in enumerate(track(file, f"Reading {path.name}", line_count)):
            if line.strip():
                advice = "Write one whole record on each line or, for a list, end the name in .json."
                yield before + 1, _parse(line.rstrip(), path, before, advice)


def _list(path: Path) -> Iterator[tuple[int, Any]]:
    with open_lines(path, MOST_DOCUMENT_BYTES, longest=MOST_DOCUMENT_BYTES)[0] as file:
        text = file.read()
    advice = "Export it again. If it has one record a line, end its name in .jsonl."
    records = _parse(text, path, 0, advice) if text.strip() else []
    if not isinstance(records, list):
        raise InputError(f"{path} is not a list of records. Export it as [{{…}}, {{…}}].")
    return enumerate(records, 1)


def _parse(text: str, path: Path, lines_before: int, advice: str) -> Any:
    try:
        return parse_json(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {lines_before + error.lineno}, column {error.colno}: not valid JSON "
            f"({error.msg}). {advice}"
        ) from error
    except ValueError as error:
        raise InputError(f"{path}, from line {lines_before + 1}: {error}.") from error


def read_labelled(path: Path) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, dict[Any, str]]]:
    """The cells, the codes behind each column that is given as labels, and the label of each answer."""
    frame, meta = _read_labelled_file(path)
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
    """The value labels, with the code added to any that is shared. One such as "..." is no label."""
    uses = Counter(label.strip() for label in labels.values())
    shared = {code for code, label in labels.items() if uses[label.strip()] != 1 or not label.strip()}
    return {
        code: f"{label} ({cell_text(code)})" if code in shared else label
        for code, label in labels.items()
        if code not in shared or any(map(str.isalnum, label))
    }


def _as_shown(values: pd.Series, form: str) -> pd.Series:
    """A column in its display format. A date that no calendar has stays a number."""
    text = column_text(values)
    for pattern, (unit, origin) in DATES.items():
        if re.match(pattern, form) and pd.api.types.is_numeric_dtype(values):
            since = values.astype(float) * unit
            since = since.where(since.abs() < CALENDAR_MILLISECONDS).round().astype("timedelta64[ms]")
            return column_text(since + pd.Timestamp(origin).as_unit("ms")).fillna(text)
    padded = re.fullmatch(ZERO_PADDED, form)
    return text.str.zfill(int(padded[1] or padded[2])) if padded else text


def _read_labelled_file(path: Path) -> tuple[pd.DataFrame, Any]:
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
