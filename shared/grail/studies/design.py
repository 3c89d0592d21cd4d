"""Which trials a run holds."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

import numpy as np

from grail.core.errors import InputError
from grail.core.limits import MOST_DECISION_CELLS
from grail.core.randomness import derive_seed, generator
from grail.studies.study import RESERVED, Study

# MERGED: Trials and decisions, and the stage that turns one into the other.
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
class Presentation:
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
    def play(
        self, studies: Mapping[str, Study], trials: Sequence[Presentation], seed: int
    ) -> list[Decisions]: ...


@dataclass(frozen=True)
class Design:
    """The first study and the first method are the main ones. Every other variant is set against them."""

    studies: dict[str, Study]
    methods: Sequence[str]
    grounding: bool = True
    consistency: bool = True
    ablation: bool = False
    sensitivity: bool = False

    def __post_init__(self) -> None:
        if unknown := [method for method in self.methods if method not in METHODS]:
            raise InputError(f"'{unknown[0]}' is not a method. Use one of: {', '.join(METHODS)}.")
        if self.ablation and self.study.year is None:
            raise InputError(
                "--ablation switches the year on and off, and the study has none. Add year = … to it."
            )
        if len(self.studies) > 1:
            self._check_comparable()

    @property
    def study(self) -> Study:
        return next(iter(self.studies.values()))

    @property
    def main(self) -> Variant:
        year = self.study.year if self.grounding else None
        return Variant(self.methods[0], next(iter(self.studies)), year, self.consistency)

    @property
    def years(self) -> list[int | None]:
        years = [study.year if self.grounding else None for study in self.studies.values()]
        return list(dict.fromkeys(years))

    def crossed(self) -> list[Variant]:
        pairs = itertools.product(self.studies, self.years)
        return [replace(self.main, study_framing=framing, study_year=year) for framing, year in pairs]

    def by_method(self) -> dict[str, Variant]:
        return {method: replace(self.main, method=method) for method in self.methods}

    def ablated(self) -> dict[str, Variant]:
        year = self.study.year
        switches = {
            "Neither": (None, False),
            "Consistency": (None, True),
            "Year": (year, False),
            "Both": (year, True),
        }
        variants = {
            name: replace(self.main, study_year=on[0], consistency=on[1]) for name, on in switches.items()
        }
        return variants if self.ablation else {}

    def reworded(self) -> dict[str, Variant]:
        numbers = range(1, self.study.paraphrase_count + 1)
        variants = {f"Paraphrase {number}": replace(self.main, paraphrase=number) for number in numbers}
        variants["Scale reversed"] = replace(self.main, scale="reversed")
        return {"As written": self.main} | variants if self.sensitivity else {}

    def variants(self, pool: int) -> list[Variant]:
        """A second pool is there for the factorial only."""
        more = (
            [] if pool else [*self.by_method().values(), *self.ablated().values(), *self.reworded().values()]
        )
        return list(dict.fromkeys([*self.crossed(), *more]))

    def trials(self, participant: Participant, between: dict[str, str], pool: int) -> Iterator[Presentation]:
        for variant, within in itertools.product(self.variants(pool), self.study.conditions("within")):
            yield Presentation(participant, between | within, variant)

    def check_size(self, pools: Sequence[int]) -> None:
        """`pools` holds the number of people in each."""
        study = self.study
        trials = sum(people * len(self.variants(pool)) for pool, people in enumerate(pools))
        rows = trials * study.condition_count("within") * len(study.questions)
        answers = {value for question in study.questions for value in question.values}
        columns = len(RESERVED) + len(study.traits) + len(study.factors) + len(answers)
        if rows * columns > MOST_DECISION_CELLS:
            raise InputError(
                f"The game would make {rows:,} decisions in {columns:,} columns, which is more than "
                f"{MOST_DECISION_CELLS:,} cells. Use fewer people (--people), methods or questions."
            )

    def _check_comparable(self) -> None:
        def shape(study: Study) -> object:
            factors = {
                name: (factor.assignment, set(factor.levels)) for name, factor in study.factors.items()
            }
            return (
                study.traits,
                factors,
                study.gap,
                {question.name: question.values for question in study.questions},
            )

        first, second = self.studies.values()
        if shape(first) != shape(second):
            raise InputError(
                f"{' and '.join(self.studies)} cannot be crossed. Give them the same traits, factors, "
                "levels, gap, question names and answers, so that they differ in wording and year only."
            )
        if (first.year is None) != (second.year is None):
            raise InputError(
                f"Only one of {' and '.join(self.studies)} has a year. Give both one, or neither."
            )


def assign_conditions(study: Study, people: Sequence[Participant], seed: int) -> list[dict[str, str]]:
    """Each person's between-person condition: at random, in equal numbers within the study's groups."""
    conditions = study.conditions("between")
    order = generator(seed, "conditions").permutation(len(conditions))

    def place(person: Participant) -> tuple[list[str], int]:
        groups = [person.traits[name] for name, listed in study.traits.items() if listed]
        return groups, derive_seed(seed, "condition", person.person_id)

    turns = {person.person_id: turn for turn, person in enumerate(sorted(people, key=place))}
    return [conditions[order[turns[person.person_id] % len(conditions)]] for person in people]
