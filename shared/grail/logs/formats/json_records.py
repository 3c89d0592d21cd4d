"""Records in JSON or JSON Lines."""

import json
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_DOCUMENT_BYTES, MOST_NESTING
from grail.core.progress import track
from grail.logs.formats.cells import column_text
from grail.logs.formats.sizes import check_shape, open_lines

LINE_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *LINE_SUFFIXES)
BATCH_RECORDS = 20_000
CONTAINERS = (list, dict)


def read_records(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each with its line or, in a JSON list, its place."""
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
