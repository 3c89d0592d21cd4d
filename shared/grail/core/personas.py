"""Personas, and the stage that makes them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

Distribution = dict[str, float]


@dataclass(frozen=True)
class Persona:
    persona_id: str
    backstory: str
    traits: dict[str, Distribution] = field(default_factory=dict)
    notes: dict[str, Any] = field(default_factory=dict)  # how it was made, and whatever else its line held


@dataclass(frozen=True)
class Turn:
    transcript: str  # all that came before the question
    question: str
    reply: str


def exchange(transcript: str, question: str, answer: str | None = None) -> str:
    """The transcript with one more question, and its answer if there is one."""
    turns = [transcript, f"Question: {question}", "" if answer is None else f"Answer: {answer}"]
    return "\n\n".join(filter(None, turns))


class Critic(Protocol):
    def objections(self, turns: Sequence[Turn]) -> list[str | None]:
        """For each reply, the reason to reject it, or None."""
        ...


class PersonaBinder(Protocol):
    def interview(self, persona_ids: Sequence[str], seed: int) -> list[Persona]:
        """A backstory for each id. It is empty where no attempt passed, and `notes` counts the rejections."""
        ...

    def survey(self, personas: Sequence[Persona], seed: int) -> list[Persona]:
        """The same personas, with the traits that they lacked."""
        ...
