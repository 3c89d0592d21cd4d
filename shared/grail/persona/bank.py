"""A bank of personas: a JSON Lines file with one on each line."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.core.names import column_name
from grail.core.personas import Distribution, Persona
from grail.core.settings import read_text
from grail.core.store import Store

FORMAT_VERSION = 1
EXAMPLE = '{"persona_id": "a1", "backstory": "…", "traits": {"party": {"Democrat": 0.9, "Republican": 0.1}}}'
ROUNDING = 0.02


def read_bank(path: str | Path) -> list[Persona]:
    personas: dict[str, Persona] = {}
    # Not splitlines, which also splits at characters that may stand inside a JSON string.
    for number, line in enumerate(read_text(path).split("\n"), start=1):
        if line.strip():
            persona = from_line(line, f"{path}, line {number}")
            if personas.setdefault(persona.persona_id, persona) is not persona:
                raise InputError(
                    f"{path}, line {number}: the persona_id '{persona.persona_id}' is used twice. Change one."
                )
    return list(personas.values())


def write_bank(path: str | Path, personas: Iterable[Persona]) -> None:
    Store(Path(path).parent).write_bytes(Path(path).name, bank_bytes(personas))


def bank_bytes(personas: Iterable[Persona]) -> bytes:
    return "".join(f"{to_line(persona)}\n" for persona in personas).encode()


def to_line(persona: Persona) -> str:
    fields = {"persona_id": persona.persona_id, "backstory": persona.backstory, "traits": persona.traits}
    return json.dumps(fields | persona.notes | {"format_version": FORMAT_VERSION})


def from_line(line: str, where: str) -> Persona:
    try:
        fields = json.loads(line, parse_constant=lambda _: None)  # Python writes a missing value as NaN
    except json.JSONDecodeError as error:
        raise InputError(
            f"{where}, column {error.colno}: not valid JSON ({error.msg}). Mend or remove the line. Each "
            f"line holds one whole persona, as in {EXAMPLE}"
        ) from error
    if not isinstance(fields, dict):
        raise InputError(f"{where}: each line holds one persona, as in {EXAMPLE}")
    if (version := fields.pop("format_version", FORMAT_VERSION)) != FORMAT_VERSION:
        raise InputError(
            f"{where} has format version {version}, which this GRAIL cannot read. Upgrade GRAIL."
        )
    persona_id, backstory = fields.pop("persona_id", None), fields.pop("backstory", None)
    traits = fields.pop("traits", None) or {}
    if type(persona_id) not in (str, int) or not str(persona_id).strip():
        raise InputError(f"{where} has no persona_id. Write each line as {EXAMPLE}")
    if not isinstance(backstory, str) or not backstory.strip():
        raise InputError(f"{where} has no backstory. Write each line as {EXAMPLE}")
    if not isinstance(traits, dict):
        raise InputError(f"{where}: traits must name each trait, as in {EXAMPLE}")
    distributions = {
        column_name(name): _distribution(given, f"{where}, trait '{name}'")
        for name, given in traits.items()
        if given not in (None, "", {})
    }
    return Persona(str(persona_id).strip(), backstory, distributions, fields)


def _distribution(given: Any, where: str) -> Distribution:
    if isinstance(given, str | int | float):
        return {str(given).strip().removesuffix(".0"): 1.0}
    if not isinstance(given, dict) or not all(type(p) in (int, float) and p >= 0 for p in given.values()):
        raise InputError(f'{where}: give one category, or probabilities as in {{"A": 0.9, "B": 0.1}}.')
    if not 0 < (total := math.fsum(given.values())) <= 1 + ROUNDING:
        raise InputError(f"{where}: the probabilities add up to {total:g}. Make them add up to 1.")
    return {category.strip(): float(share) for category, share in given.items()}
