"""Filling a persona bank, as a job."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

import pandas as pd

from grail.core.personas import Persona, PersonaBinder


@dataclass(frozen=True)
class Made:
    personas: list[Persona]
    failed: list[str]
    rejections: Counter[str]

    def cautions(self, samples: int) -> list[str]:
        """How far the survey of traits got answers. `samples` is 0 where they were scored."""
        masses = [mass for persona in self.personas for mass in persona.notes["valid_mass"].values()]
        cautions = []
        if samples and masses:
            cautions.append(
                f"Traits were sampled, not scored, with {samples} replies to each order of the options. "
                f"On average, {1 - fmean(masses):.1%} of a trait's replies did not parse."
            )
        if unanswered := masses.count(0):
            cautions.append(
                f"{unanswered:,} traits got no valid answer, and are left out. 'grail personas traits' asks "
                "for them again."
            )
        return cautions


class PersonaJob:
    """Completes personas: one with no backstory is interviewed, and then each is surveyed."""

    description = "Personas"

    def __init__(self, binder: PersonaBinder, personas: Sequence[Persona], seed: int, at_once: int) -> None:
        self._binder, self._seed = binder, seed
        groups = (personas[start : start + at_once] for start in range(0, len(personas), at_once))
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
