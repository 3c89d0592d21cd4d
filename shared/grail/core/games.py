"""Trials and decisions, and the stage that turns one into the other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from grail.core.study import Study

METHODS = ("qa", "bio", "portray", "deepbind")
DEMOGRAPHICS = ("age", "gender", "race", "education", "income", "party")


@dataclass(frozen=True)
class Participant:
    person_id: str
    source_id: str  # the real person behind them, whom a stand-in pool may draw several times
    traits: dict[str, str]
    persona_id: str | None = None
    backstory: str = ""
    weight: float | None = None  # their survey weight, in a pool that has them


@dataclass(frozen=True)
class Variant:
    """One way of putting a study to a person."""

    method: str
    study_framing: str  # the name of the study whose texts are used
    study_year: int | None  # None: the year is not mentioned
    consistency: bool
    paraphrase: int = 0
    scale: str = "forward"  # or "reversed"


@dataclass(frozen=True)
class Trial:
    participant: Participant
    condition: dict[str, str]
    variant: Variant


@dataclass(frozen=True, eq=False)
class Decisions:
    """What came of one trial, by question."""

    masses: dict[str, np.ndarray] = field(default_factory=dict)  # for each answer, before normalising
    replies: dict[str, str | None] = field(default_factory=dict)  # None where every draw was rejected
    rejections: dict[str, dict[str, int]] = field(default_factory=dict)


class GameSimulator(Protocol):
    def play(self, studies: Mapping[str, Study], trials: Sequence[Trial], seed: int) -> list[Decisions]: ...
