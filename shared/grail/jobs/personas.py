"""Filling a persona bank, as a job."""

import hashlib
import itertools
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean

import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import MOST_PERSONAS
from grail.core.protocols import Persona, PersonaBinder
from grail.lm.interface import ModelFacts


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

    def shortfall(self, attempts: int, fate_of_others: str) -> str:
        reasons = ", ".join(f"{reason} {count}" for reason, count in self.rejections.most_common())
        return (
            f"{len(self.failed)} personas got no acceptable answer to a question in {attempts} "
            f"attempts. {len(self.personas)} others {fate_of_others}. Rejections: {reasons}. Repeat with "
            "more --attempts or --answer-tokens, another --seed, or a larger model."
        )


def check_counts(count: int, answer_tokens: int, attempts: int) -> None:
    for name, value in {"--count": count, "--answer-tokens": answer_tokens, "--attempts": attempts}.items():
        if value < 1:
            raise InputError(f"{name} is {value}. Give 1 or more.")
    if count > MOST_PERSONAS:
        raise InputError(f"--count is {count:,}. Give at most {MOST_PERSONAS:,}.")


def blank_personas(kept: Sequence[Persona], count: int, seed: int) -> list[Persona]:
    """Those still to be interviewed, for a bank of `count`."""
    taken = {persona.persona_id for persona in kept}
    free = (name for number in itertools.count(1) if (name := f"s{seed}-{number:05d}") not in taken)
    return [Persona(name, "") for name in itertools.islice(free, max(count - len(kept), 0))]


def interview_cautions(model: ModelFacts) -> list[str]:
    tuned = f"'{model.name}' is a chat model. A base model tells a wider range of lives."
    return [tuned] if model.is_tuned else []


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
