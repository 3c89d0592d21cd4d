"""Refusing a table that is past a limit, before it fills the memory."""

import gzip
from pathlib import Path
from typing import Any, TextIO

from grail.core.decoding import decoded
from grail.core.errors import InputError
from grail.core.limits import MOST_COLUMNS, MOST_ROW_BYTES, MOST_TABLE_BYTES, MOST_TABLE_CELLS


def check_bytes(name: object, size: int, most: int) -> None:
    if size > most:
        raise InputError(
            f"{name} holds more than {most / 2**30:g} GiB, the limit for such a file. Leave out the columns "
            "that you do not need, or take a sample of the people."
        )


def check_shape(name: object, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has {columns:,} columns, and the limit is {MOST_COLUMNS:,}. Leave some out."
        )
    if rows * columns > MOST_TABLE_CELLS:
        raise InputError(
            f"{name} has {rows:,} rows of {columns:,} columns, and the limit is {MOST_TABLE_CELLS:,} cells. "
            "Leave out the columns that you do not need, or take a sample of the people."
        )


def open_lines(path: Path, most: int = MOST_TABLE_BYTES, longest: int = MOST_ROW_BYTES) -> tuple[TextIO, int]:
    """A text file, which may be gzipped, and how many lines it has."""
    check_bytes(path, path.stat().st_size, most)
    opened: Any = gzip.open if path.suffix.lower() == ".gz" else open
    lines = 0
    with opened(path, "rb") as file:
        while block := file.read(MOST_ROW_BYTES):
            check_bytes(f"{path}, unpacked,", file.tell(), most)
            ends = block.count(b"\n") or block.count(b"\r")
            if not ends and len(block) >= longest:
                raise InputError(
                    f"{path}, line {lines + 1}, is longer than the limit of {MOST_ROW_BYTES // 2**20} MiB. "
                    "Write one row on each line, and shorten the longest texts."
                )
            lines += ends
    return decoded(opened(path, "rb"), newline=""), lines
