"""Reading a list of records from JSON or JSON Lines."""

import json
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.core.settings import read_text

LINE_SUFFIXES = (".jsonl", ".ndjson")
JSON_SUFFIXES = (".json", *LINE_SUFFIXES)


def read_records(path: str | Path) -> list[dict[str, Any]]:
    text = read_text(path)
    if Path(path).suffix.lower() in LINE_SUFFIXES:
        lines = enumerate(text.split("\n"))
        records = [_parse(line, path, before) for before, line in lines if line.strip()]
    else:
        records = _parse(text, path, 0) if text.strip() else []
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise InputError(f"{path} is not a list of records. Export it as [{{…}}, {{…}}].")
    if not records:
        raise InputError(f"{path} holds no records. Export it again.")
    return records


def _parse(text: str, path: str | Path, lines_before: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {lines_before + error.lineno}, column {error.colno}: not valid JSON "
            f"({error.msg}). Export it again. If it has one record a line, end its name in .jsonl."
        ) from error
