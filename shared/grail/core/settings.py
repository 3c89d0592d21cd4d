"""Typed settings, read from TOML as people type it, with messages that say what to mend."""

import datetime
import difflib
import re
import tomllib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Self, TextIO, Union, get_args, get_origin

import pydantic

from grail.core.errors import InputError
from grail.core.limits import MOST_NESTING, MOST_SETTINGS_CHARACTERS, check_sizes, too_deep, too_large
from grail.core.text import as_seen, decoded, fold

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

Place = tuple[str | int, ...]
SCALARS = str | int | float | datetime.date

PROBLEMS_SHOWN = 8


class Settings(pydantic.BaseModel):
    """Frozen values that refuse unknown keys, so that a misspelt setting cannot pass unnoticed."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _as_meant(cls, values: Any) -> Any:
        return tidied(values, cls)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        with faults_in(source):
            return cls.model_validate(values)

    @classmethod
    def read(cls, path: str | Path) -> Self:
        return cls.parse(read_toml(path), str(path))

    @classmethod
    def layer(cls, values: Mapping[str, Any], source: str) -> dict[str, Any]:
        """Some of the settings, in our own spelling, so that they can be merged with others."""
        with faults_in(source):
            return dict(tidied(values, cls))

    @classmethod
    def read_layer(cls, path: str | Path) -> dict[str, Any]:
        return cls.layer(read_toml(path), str(path))


@contextmanager
def faults_in(source: str) -> Iterator[None]:
    """Says which file a wrong value came from."""
    try:
        yield
    except pydantic.ValidationError as error:
        problems = [located(each["loc"], each["msg"]) for each in error.errors()[:PROBLEMS_SHOWN]]
        raise InputError(f"{source}: {'; '.join(problems).replace('Value error, ', '')}") from error
    except ValueError as error:
        raise InputError(f"{source}: {error}") from error


def merged(values: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Two sets of settings as one, section by section, with `more` going first."""
    both = dict(values)
    for key, value in more.items():
        are_sections = isinstance(value, Mapping) and isinstance(both.get(key), Mapping)
        both[key] = merged(both[key], value) if are_sections else value
    return both


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    try:
        with decoded(Path(path).open("rb", buffering=0)) as file:
            yield file
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: str | Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_toml(path: str | Path) -> dict[str, Any]:
    with open_text(path) as file:
        text = file.read(MOST_SETTINGS_CHARACTERS + 1)
    if len(text) > MOST_SETTINGS_CHARACTERS:
        raise InputError(
            f"{path} has more than {MOST_SETTINGS_CHARACTERS:,} characters, which is too many for a TOML "
            "file. Check the path."
        )
    return parse_toml(text, str(path))


class TypedNumber(float):
    """A float that keeps its digits, so that the level 1.50 is not named 1.5."""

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
    """How to mend a line that is not TOML. The line is never shown, since it may hold a password."""
    place = re.search(r"at line (\d+)", error)
    line = lines[int(place[1]) - 1] if place else next(filter(None, reversed(lines)))
    bare = re.sub(QUOTED, '""', line[:500]).partition("#")[0]
    causes = [remedy for pattern, remedy in MISTAKES.items() if re.search(pattern, bare)]
    known = [remedy for pattern, remedy in REMEDIES.items() if re.search(pattern, error)]
    if re.search("[“”]", bare):  # a curly quote also leaves a text unclosed
        known = []
    return [*known, *causes, 'Write each setting as key = "text", key = 0.5 or key = ["a", "b"].'][0]


def tidied(value: Any, kind: Any, place: Place = ()) -> Any:
    """A value as its type asks for it. What cannot be told is left to pydantic."""
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return tidied(value, parts[0], place)
    if origin in (Union, UnionType):
        kinds = [part for part in parts if part is not NoneType]
        return tidied(value, kinds[0], place) if len(kinds) == 1 else value
    if origin in (list, tuple):
        listed = [value] if isinstance(value, SCALARS | Mapping) else value
        if not isinstance(listed, list | tuple) or len({*parts} - {...}) > 1:
            return value
        return [tidied(each, parts[0], (*place, number)) for number, each in enumerate(listed)]
    if isinstance(value, Mapping) and origin is dict:
        keys = _once_each([tidied(key, parts[0], place) for key in value], place)
        entries = zip(keys, value.values(), strict=True)
        return {key: tidied(each, parts[1], (*place, str(key))) for key, each in entries}
    if isinstance(value, Mapping) and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return _section(value, kind, place)
    return _scalar(value, kind, place) if isinstance(value, SCALARS) else value


def respelt(values: Mapping[str, Any], names: Collection[str], place: Place = ()) -> dict[str, Any]:
    """With `Batch Size` or `batchSize` as `batch_size`, if that is among the names."""
    keys = _once_each([keyword(key, names) for key in values], place)
    return dict(zip(keys, values.values(), strict=True))


def keyword(typed: str, keywords: Collection[str]) -> str:
    """The one of our own words that was meant, whatever its case and punctuation."""
    if typed in keywords:
        return typed
    return next((word for word in keywords if _letters(word) == _letters(typed)), typed)


def as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, SCALARS) else value


def with_decimal_point(number: str) -> str:
    """`0,5` as `0.5`. `1,500` stays, since it could be either of two numbers."""
    number = fold(number).replace("−", "-")
    return number if _could_be_thousands(number) else number.replace(",", ".")


def located(place: Place, problem: str) -> str:
    steps = (f" (number {step + 1})" if isinstance(step, int) else f".{step[:60]}" for step in place)
    return ": ".join(filter(None, ["".join(steps).removeprefix("."), problem]))


def _section(values: Mapping[str, Any], kind: type[pydantic.BaseModel], place: Place) -> dict[str, Any]:
    fields, values = kind.model_fields, respelt(values, kind.model_fields, place)
    for key in values:
        if key not in fields:
            close = difflib.get_close_matches(str(key).lower(), fields, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Use: {', '.join(fields)}."
            raise ValueError(located(place, f"'{str(key)[:60]}' is not a setting. {hint}"))
    return {key: tidied(value, fields[key].annotation, (*place, key)) for key, value in values.items()}


def _scalar(value: Any, kind: Any, place: Place) -> Any:
    if kind is str:
        return as_text(value)
    if kind in (int, float):
        return _number(value, kind, place)
    if not isinstance(value, str):
        return value
    if get_origin(kind) is Literal:
        return keyword(value, get_args(kind))
    return fold(value) if kind is bool else value


def _number(value: Any, kind: type, place: Place) -> Any:
    if isinstance(value, bool):
        raise ValueError(located(place, f"give a number, and not {as_text(value)}."))
    number = with_decimal_point(value) if isinstance(value, str) else value
    if _could_be_thousands(typed := str(number)) and ("," in typed or kind is int):
        readings = f"{re.sub('[.,]', '', typed)} or {float(typed.replace(',', '.')):g}"
        raise ValueError(located(place, f"{typed} could be {readings}. Write the one that you mean."))
    return number


def _could_be_thousands(number: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", number))


def _letters(word: object) -> str:
    return re.sub(r"[\s_-]+", "", fold(str(word)))


def _once_each(keys: list[Any], place: Place) -> list[Any]:
    if len(set(keys)) < len(keys):
        twice = Counter(keys).most_common(1)[0][0]
        raise ValueError(located(place, f"'{twice}' is given twice, in two spellings. Keep one."))
    return keys


def _all_kept(given: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
    if len(kept := validate(given)) < len(given):
        raise ValueError("a name is given twice, in two spellings. Keep one.")
    return kept


Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
NamedOnce = pydantic.WrapValidator(_all_kept)  # for a section whose keys are changed as they are validated
