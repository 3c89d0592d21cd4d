"""A bank of personas: a JSON Lines file with one on each line."""

import json
import logging
import math
import os
import re
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Self

from grail.core import limits
from grail.core.errors import InputError
from grail.core.limits import check_sizes, too_deep
from grail.core.pretrained import digest
from grail.core.protocols import Distribution, Persona
from grail.core.settings import FENCE, faults_in, keyword, open_text, with_decimal_point
from grail.core.store import Store
from grail.core.text import as_seen, column_name, fold

FORMAT_VERSION = 1
EXAMPLE = '{"persona_id": "a1", "backstory": "…", "traits": {"party": {"Democrat": 0.9, "Republican": 0.1}}}'
ROUNDING = 0.02
KEYS = ("persona_id", "backstory", "traits", "format_version")
# Notes that a later run adds to, with the type of each and of what it holds.
OWN_NOTES = {"stated": (list, str), "valid_mass": (dict, int | float), "rejections": (dict, int)}
ADDED = "added.json"
WRITING_SHARE = 0.05  # of the time, at most, since each write is of the whole bank

log = logging.getLogger(__name__)
# A bank says the same few names over and over.
_key = lru_cache(4096)(lambda key: keyword(key, KEYS))
_trait_name = lru_cache(4096)(column_name)
_fold = lru_cache(4096)(fold)


def to_line(persona: Persona) -> str:
    fields = {"persona_id": persona.persona_id, "backstory": persona.backstory, "traits": persona.traits}
    return json.dumps(fields | persona.notes | {"format_version": FORMAT_VERSION})


def from_line(line: str, where: str) -> Persona:
    fields = _fields(line, where)
    if str(version := fields.pop("format_version", FORMAT_VERSION)).removesuffix(".0") != str(FORMAT_VERSION):
        raise InputError(
            f"{where} has format version {version}, which this GRAIL cannot read. Upgrade GRAIL."
        )
    persona_id, backstory = fields.pop("persona_id", None), fields.pop("backstory", None)
    traits = fields.pop("traits", None) or {}
    if type(persona_id) not in (str, int, float) or not _text(persona_id):
        raise InputError(f"{where} has no persona_id. Write each line as {EXAMPLE}")
    if not isinstance(backstory, str) or not backstory.strip():
        raise InputError(f"{where} has no backstory. Write each line as {EXAMPLE}")
    if not isinstance(traits, dict):
        raise InputError(f"{where}: traits must name each trait, as in {EXAMPLE}")
    if len(traits) > limits.MOST_TRAITS:
        raise InputError(f"{where} has more than {limits.MOST_TRAITS} traits. Keep those that you match on.")
    if len(set(map(_trait_name, traits))) < len(traits):
        raise InputError(f"{where}: a trait is given twice, in two spellings. Keep one.")
    distributions = {
        _trait_name(name): _distribution(given, f"{where}, trait '{name}'")
        for name, given in traits.items()
        if given not in (None, {}) and not (isinstance(given, str) and not given.strip())
    }
    _check_notes(fields, where)
    return Persona(_text(persona_id), as_seen(backstory), distributions, fields)


def _fields(line: str, where: str) -> dict[str, Any]:
    try:
        # Python writes a missing value as NaN.
        fields = json.loads(line, parse_constant=lambda _: None, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{where}, column {error.colno}: not valid JSON ({error.msg}). {_remedy(line, error.pos)} Each "
            f"line holds one whole persona, as in {EXAMPLE}"
        ) from error
    except RecursionError:
        raise too_deep(where) from None
    except ValueError as error:
        raise InputError(f"{where}: {error}") from error
    if not isinstance(fields, dict):
        raise InputError(f"{where}: each line holds one persona, as in {EXAMPLE}")
    if len(line) > limits.MOST_TEXT_CHARACTERS or line.count("{") + line.count("[") > limits.MOST_NESTING:
        check_sizes(fields, where)  # slow, and no other line can be past a limit
    with faults_in(where):
        if "\\ud" in line or "\\uD" in line:
            _check_whole_characters(fields)
        return _object([(_key(key), value) for key, value in fields.items()])


def _remedy(line: str, place: int) -> str:
    if line[place : place + 1] in set("“”„\u2018’'"):
        return "Use straight double quotes."
    if line.strip() in ("[", "{"):
        return "The file is one list or object over many lines. Save it as JSON Lines."
    if line[:place].rstrip().endswith(",") and line[place:].startswith("}"):
        return "Remove the comma before the brace."
    return "Mend or remove the line."


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"'{twice[:60]}' is given twice. Keep one.")
    return fields


def _check_whole_characters(fields: dict[str, Any]) -> None:
    if re.search("[\ud800-\udfff]", json.dumps(fields, ensure_ascii=False)):
        raise ValueError("a text holds half of an emoji, as when it was cut short. Remove its \\ud… code.")


def _check_notes(notes: dict[str, Any], where: str) -> None:
    for name, (kind, inner) in OWN_NOTES.items():
        note = notes.get(name, kind())
        held = note.values() if isinstance(note, dict) else note
        if not isinstance(note, kind) or not all(isinstance(each, inner) for each in held):
            raise InputError(f"{where}: GRAIL keeps a record of its own under '{name}'. Rename yours.")


def _distribution(given: Any, where: str) -> Distribution:
    if isinstance(given, str | int | float):
        return {_text(given).removesuffix(".0"): 1.0}
    shares = [_share(share) for share in given.values()] if isinstance(given, dict) else [math.nan]
    if not all(share >= 0 for share in shares):
        raise InputError(f'{where}: give one category, or probabilities as in {{"A": 0.9, "B": 0.1}}.')
    if not 0 < (total := sum(shares)) <= 1 + ROUNDING:
        raise InputError(f"{where}: the probabilities add up to {total:g}. Make them add up to 1.")
    if len(set(map(_fold, given))) < len(given):
        raise InputError(f"{where}: a category is given twice, in two spellings. Keep one.")
    return dict(zip(map(str.strip, given), shares, strict=True))


def _share(given: Any) -> float:
    """A probability as a number, or NaN for what is none."""
    if type(given) in (int, float):
        return float(str(given)) if type(given) is int else given  # an int can be too large for a float
    number = with_decimal_point(given) if isinstance(given, str) else ""
    return float(number) if re.fullmatch(r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?", number) else math.nan


def _text(value: str | float) -> str:
    """An id or category as text. A table with an empty cell writes the ids 1 and 2 as 1.0 and 2.0."""
    return value.strip() if isinstance(value, str) else str(value).removesuffix(".0")


def read_bank(path: str | Path) -> list[Persona]:
    personas: dict[str, Persona] = {}
    first_spellings: dict[tuple[str, str], str] = {}

    @cache
    def spelling(trait: str, category: str) -> str:
        """A category's first spelling, so that `democrat` is not counted apart from `Democrat`."""
        return first_spellings.setdefault((trait, fold(category)), category)

    for line, where in _lines(path):
        persona = from_line(line, where)
        if personas.setdefault(persona.persona_id, persona) is not persona:
            raise InputError(f"{where}: the persona_id '{persona.persona_id}' is used twice. Change one.")
        if len(personas) > limits.MOST_PERSONAS:
            raise InputError(f"{path} has more than {limits.MOST_PERSONAS:,} personas. Use a part of it.")
        for trait, shares in persona.traits.items():
            persona.traits[trait] = {spelling(trait, category): share for category, share in shares.items()}
    return list(personas.values())


def write_bank(path: str | Path, personas: Iterable[Persona]) -> None:
    Store(Path(path).parent).write_bytes(Path(path).name, bank_bytes(personas))


def bank_bytes(personas: Iterable[Persona]) -> bytes:
    return "".join(f"{to_line(persona)}\n" for persona in personas).encode()


def _lines(path: str | Path) -> Iterator[tuple[str, str]]:
    """Each line that holds something, and where it is."""
    with open_text(path) as file:
        if os.fstat(file.fileno()).st_size > limits.MOST_BANK_BYTES:
            raise InputError(
                f"{path} is larger than {limits.MOST_BANK_BYTES // 2**30} GiB. Use a part of it."
            )
        for number, line in enumerate(iter(lambda: file.readline(limits.MOST_ROW_BYTES + 1), ""), start=1):
            where = f"{path}, line {number}"
            if len(line) > limits.MOST_ROW_BYTES:
                raise InputError(
                    f"{where} is longer than {limits.MOST_ROW_BYTES // 2**20} MiB. Put each persona on a "
                    "line of its own."
                )
            line = line.removeprefix("\ufeff").rstrip()  # the mark recurs where two banks were joined
            if line and not FENCE.fullmatch(line):
                yield line, where


class GrowingBank:
    """A bank that takes personas as they are finished, so that an interrupted command leaves them to use.

    `notes` records which it added, and on which `revisions` of the models. If a model has changed since,
    they are not kept, so that one command's personas never come from two models.
    """

    def __init__(self, path: Path, held: Sequence[Persona], notes: Store, revisions: list[str]) -> None:
        self._path, self._notes, self._revisions = path, notes, revisions
        earlier = notes.read_json(ADDED) if notes.exists(ADDED) else {"revisions": revisions, "stories": []}
        self._stories: list[str] = earlier["stories"] if earlier["revisions"] == revisions else []
        stale = set(earlier["stories"]) - set(self._stories)
        self.kept = [persona for persona in held if _story(persona) not in stale]
        if dropped := len(held) - len(self.kept):
            log.warning(
                "A model has changed since this command was interrupted, so the %d personas that it had "
                "added to %s are made again.",
                *(dropped, path),
            )
            write_bank(path, self.kept)
        self._new: list[Persona] = []
        self._written, self._next_write = 0, 0.0

    def add(self, personas: Sequence[Persona]) -> None:
        self._new += personas
        if time.monotonic() >= self._next_write:
            self._write()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error and self._new:
            self._write()
            log.warning("%s holds %d personas so far.", self._path, len(self.kept) + len(self._new))

    def _write(self) -> None:
        if len(self._new) == self._written:
            return
        began = time.monotonic()
        stories = [*self._stories, *map(_story, self._new)]
        self._notes.write_json(ADDED, {"revisions": self._revisions, "stories": stories})
        write_bank(self._path, [*self.kept, *self._new])
        self._written = len(self._new)
        self._next_write = began + (time.monotonic() - began) / WRITING_SHARE


def _story(persona: Persona) -> str:
    return digest([persona.persona_id, persona.backstory])
