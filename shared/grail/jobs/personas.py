"""Filling a persona bank, as a job."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass

import pandas as pd

from grail.core.personas import Persona, PersonaBinder

PERSONAS_PER_UNIT = 8


@dataclass(frozen=True)
class Made:
    personas: list[Persona]
    failed: list[str]
    rejections: Counter[str]


class PersonaJob:
    """Completes personas: one with no backstory is interviewed, and then each is surveyed."""

    description = "Personas"

    def __init__(self, binder: PersonaBinder, personas: Sequence[Persona], seed: int) -> None:
        self._binder, self._seed = binder, seed
        groups = (personas[at : at + PERSONAS_PER_UNIT] for at in range(0, len(personas), PERSONAS_PER_UNIT))
        # Named by content, so that a part still serves when the count changes.
        self._units = {hashlib.sha256(repr(group).encode()).hexdigest()[:16]: group for group in groups}

    def plan(self) -> list[str]:
        return list(self._units)

    def run(self, unit: str, scratch: object = None) -> pd.DataFrame:
        told = [persona for persona in self._units[unit] if persona.backstory]
        untold = [persona.persona_id for persona in self._units[unit] if not persona.backstory]
        new = self._binder.interview(untold, self._seed)
        surveyed = self._binder.survey(
            [*told, *(persona for persona in new if persona.backstory)], self._seed
        )
        failed = [persona for persona in new if not persona.backstory]
        return pd.DataFrame({"persona": [json.dumps(asdict(persona)) for persona in [*surveyed, *failed]]})

    def finish(self, parts: Iterable[pd.DataFrame]) -> Made:
        personas = [Persona(**json.loads(line)) for part in parts for line in part["persona"]]
        return Made(
            [persona for persona in personas if persona.backstory],
            [persona.persona_id for persona in personas if not persona.backstory],
            sum((Counter(persona.notes.get("rejections", {})) for persona in personas), Counter()),
        )
