"""Holding what a TOML or JSON parser gave to the limits."""

from typing import Any

from grail.core.errors import InputError
from grail.core.limits import MOST_NESTING, MOST_TEXT_CHARACTERS


def check_sizes(value: Any, source: str, depth: int = 0) -> None:
    if isinstance(value, dict | list):
        if depth == MOST_NESTING:
            raise too_deep(source)
        for inner in [*value, *value.values()] if isinstance(value, dict) else value:
            check_sizes(inner, source, depth + 1)
    elif isinstance(value, str) and len(value) > MOST_TEXT_CHARACTERS:
        raise InputError(
            f"{source}: the text {value[:30]!r}… has more than {MOST_TEXT_CHARACTERS:,} characters. "
            "Shorten it."
        )
    elif isinstance(value, int) and value.bit_length() > 64:
        raise too_large(source)


def too_deep(source: str) -> InputError:
    return InputError(f"{source} has lists or sections more than {MOST_NESTING} deep. Flatten them.")


def too_large(source: str) -> InputError:
    return InputError(f"{source} has a whole number of more than 64 bits. If it is an id, put it in quotes.")
