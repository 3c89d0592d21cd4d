"""A bank of personas: a JSON Lines file with one on each line."""

import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from grail.core import limits
from grail.core.errors import InputError
from grail.core.names import fold
from grail.core.personas import Persona
from grail.core.settings import open_text
from grail.core.store import Store
from grail.core.toml import FENCE
from grail.persona.lines import from_line, to_line


def read_bank(path: str | Path) -> list[Persona]:
    personas: dict[str, Persona] = {}
    first_spellings: dict[tuple[str, str], str] = {}

    @cache
    def spelling(trait: str, category: str) -> str:
        """So that `democrat` is not a category beside an earlier line's `Democrat`."""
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
