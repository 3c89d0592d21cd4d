"""From the text of a TOML file to its values, or to a message that says what to mend."""

import re
import tomllib
from typing import Any, Self

from grail.core.errors import InputError
from grail.core.limits import MOST_NESTING, check_sizes, too_deep, too_large
from grail.core.text import as_seen

FENCE = re.compile(r"\s*(?:```|~~~)+\w*\s*")
QUOTED = r'"(?:[^"\\\n]|\\.)*+"' + r"|'[^'\n]*+'"
# The parser's memory grows with the square of a dotted key's length, so such a key must not reach it.
DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:[\w-]++|{QUOTED})[ \t]*+){{{MOST_NESTING}}}")
# What people type, as it looks once the line's quoted texts are emptied. The first that fits is the cause.
MISTAKES = {
    "\0": "The file is not UTF-8 text. Save it again with the encoding UTF-8.",
    r"^\s*(?:```|~~~)": "Remove the Markdown fence, and whatever stands outside it.",
    r"[“”„\u2018’«»]": 'The line has curly quotes. Write straight ones, as in "text".',
    r"=\s*[-+]?\d+,\d+\s*(?:$|[,}#])": "A number has a comma. Write 0.5, or 1000.",
    r"[=\[,]\s*[-+]?0\d": 'A value starts with a zero. Put it in quotes, as in "007".',
    r"=\s*[-+]?\.\d": "A number starts with a point. Write 0.5.",
    r"=\s*(?:True|TRUE|False|FALSE|(?i:yes|no))\s*(?:$|[,}#])": "Write true or false, in small letters.",
    r"^\s*[\w -]+:": "Write = after a key, in place of the colon.",
    r"^\s*\[*[\w.-]+ +\w[\w .-]*[=\]]": 'A key has a space. Write it as batch_size or "Strong Dem".',
    r"^\s*\[*[\w.-]*[^\W\x00-\x7f][\w.-]*\s*[=\]]": 'Put a key with accents in quotes, as in "âge".',
    r"=\s*$": "The key has no value. Give it one, or remove the line.",
    r"[=\[,]\s*-?(?!true\b|false\b)[^\W\d][^=]*$": 'Put text in quotes, as in key = "text".',
}
REMEDIES = {
    r"Unescaped|Invalid hex": "A backslash needs single quotes, as in 'C:\\data'.",
    r"overwrite|twice|Duplicate": "It is given twice. Keep one. Sections that repeat are written [[name]].",
    r"Illegal character '\\n'": 'Close the quotes, or put a text of several lines between """ and """.',
}


class TypedNumber(float):
    """Keeps its digits, so that the level 1.50 is not named 1.5."""

    digits: str

    def __new__(cls, digits: str) -> Self:
        number = super().__new__(cls, digits)
        number.digits = str(digits).replace("_", "")
        return number

    def __str__(self) -> str:
        return self.digits


def parse_toml(text: str, source: str) -> dict[str, Any]:
    # Spaces at the end of a line would otherwise reach a prompt, through a text of several lines.
    lines = _unfenced([line.rstrip(" \t") for line in as_seen(text).split("\n")])
    text = "\n".join(lines)
    if DEEP_KEY.search(text):
        raise too_deep(source)
    try:
        values = tomllib.loads(text, parse_float=TypedNumber)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{source} is not valid TOML: {error}. {_remedy(str(error), lines)}") from error
    except RecursionError:
        raise too_deep(source) from None
    except ValueError as error:  # Python reads no integer of thousands of digits
        raise too_large(source) from error
    check_sizes(values, source)
    return values


def _unfenced(lines: list[str]) -> list[str]:
    """A Markdown fence around the whole becomes empty lines, so that the others keep their numbers."""
    filled = [number for number, line in enumerate(lines) if line]
    if len(filled) > 1 and FENCE.fullmatch(lines[filled[0]]) and FENCE.fullmatch(lines[filled[-1]]):
        lines[filled[0]] = lines[filled[-1]] = ""
    return lines


def _remedy(error: str, lines: list[str]) -> str:
    """The line is never shown, since it may hold a password."""
    place = re.search(r"at line (\d+)", error)
    line = lines[int(place[1]) - 1] if place else next(filter(None, reversed(lines)))
    bare = re.sub(QUOTED, '""', line[:500]).partition("#")[0]
    causes = [remedy for pattern, remedy in MISTAKES.items() if re.search(pattern, bare)]
    known = [remedy for pattern, remedy in REMEDIES.items() if re.search(pattern, error)]
    if re.search("[“”]", bare):  # a curly quote also leaves a text unclosed
        known = []
    return [*known, *causes, 'Write each setting as key = "text", key = 0.5 or key = ["a", "b"].'][0]
