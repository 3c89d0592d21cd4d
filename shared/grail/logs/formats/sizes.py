"""Refusing a table that is past a limit, before it fills the memory."""

from pathlib import Path

from grail.core.errors import InputError
from grail.core.limits import MOST_COLUMNS, MOST_ROW_BYTES, MOST_TABLE_CELLS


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


def count_lines(path: Path) -> int:
    """Also refuses a line that is too long to be read in one piece."""
    lines = 0
    with path.open("rb") as file:
        while block := file.read(MOST_ROW_BYTES):
            ends = block.count(b"\n") or block.count(b"\r")
            if not ends and len(block) == MOST_ROW_BYTES:
                raise InputError(
                    f"{path}, line {lines + 1}, is longer than the limit of {MOST_ROW_BYTES // 2**20} MiB. "
                    "Write one row on each line, and shorten the longest texts."
                )
            lines += ends
    return lines
