"""Playing a study: who is presented with what, and the table of their decisions."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Protocol

import numpy as np
import pandas as pd
from typing_extensions import TypedDict  # which pydantic can store

from grail.core.errors import InputError
from grail.core.randomness import derive_seed, generator
from grail.studies.design import Design, Variant
from grail.studies.groups.seating import Seat, Seating
from grail.studies.origin import Origin
from grail.studies.questions import Decision, Decisions, StudyQuestion
from grail.studies.questions.measure import ANSWER, ON_SCALE, STEP
from grail.studies.study import WEIGHT, Study

PEOPLE_PER_UNIT = 4  # on a language model
ANSWERS_PER_UNIT = 20_000  # on a fitted model that reads no text
FORGOTTEN = "_forgotten"
DEMOGRAPHICS = ("age", "gender", "race", "education", "income", "party")
VARIANT = [one.name for one in fields(Variant)]


@dataclass(frozen=True)
class Participant:
    person_id: str
    source_id: str  # the real person behind them, whom a stand-in pool may draw several times
    traits: dict[str, str]
    persona_id: str | None = None
    backstory: str = ""
    weight: float | None = None  # their survey weight, in a pool that has them
    recalled: dict[str, str] = field(
        default_factory=dict
    )  # for the method answers: real ones, by question asked
    used: bool | None = False  # whether the real person's answers reached the model. None: not known.


@dataclass(frozen=True)
class Presentation:
    """The study's questions, as one participant meets them in one condition and variant."""

    participant: Participant
    condition: dict[str, str]
    variant: Variant
    turn: int | None = None  # the participant's place in their pool, by which randomisers keep arms even
    seat: Seat | None = None  # in a study with [groups]

    def seed(self, seed: int, question: str) -> int:
        person_id = self.participant.person_id
        return derive_seed(seed, person_id, repr(self.variant), *self.condition.values(), question)


def by_question(responses: Iterable[tuple[str, Decision]]) -> Decisions:
    """A question's second answer is under `name{2}`, and so on. No name has a brace."""
    decisions, counts = {}, Counter[str]()
    for name, decision in responses:
        counts[name] += 1
        decisions[name if counts[name] == 1 else f"{name}{{{counts[name]}}}"] = decision
    return decisions


def responses(decisions: Decisions) -> list[tuple[str, Decision]]:
    """What `by_question` was given."""
    return [(key.partition("{")[0], decision) for key, decision in decisions.items()]


class GameSimulator(Protocol):
    """Whoever answers a study, in this process or through the game service."""

    def play(
        self, studies: Mapping[str, Study], presentations: Sequence[Presentation], seed: int
    ) -> list[Decisions]: ...


class Balance(TypedDict):
    """A category's share of a pool, of the personas matched to it, and of the whole bank."""

    pool_name: str
    trait: str
    category: str
    pool: float
    matched: float
    bank: float


@dataclass(frozen=True)
class Game:
    """A design and its participants. It needs no model, and no file once it is made."""

    design: Design
    pools: dict[str, list[Participant]]
    balance: list[Balance] = field(default_factory=list)
    recruiting_cautions: list[str] = field(default_factory=list)
    seed: int = 0
    origin: Origin = field(default_factory=Origin)
    is_anonymous: bool = False  # its people stand for nobody
    seating: Seating | None = None  # of a study with [groups]

    @property
    def needs_critic(self) -> bool:
        screens = self.design.consistency or self.design.ablation
        return screens and any(question.is_spoken for question in self.design.study.questions)


class GameJob:
    """Makes a game's table of decisions. A unit holds whole people, so that a backstory is read once."""

    description = "Playing"

    def __init__(self, simulator: GameSimulator, game: Game) -> None:
        self._simulator, self._game, self._study = simulator, game, game.design.study
        # Beside a weighted pool, the people of one without weights count equally.
        self._is_weighted = any(one.weight is not None for people in game.pools.values() for one in people)
        self._people = [
            (pool, turn, people[turn], between)
            for pool, people in game.pools.items()
            for turn, between in enumerate(assign_conditions(self._study, people, game.seed))
        ]
        studies, self._per_unit = game.design.studies.values(), PEOPLE_PER_UNIT
        self._in_order = game.origin.respondent is not None or any(one.is_sequential for one in studies)
        if not game.origin.reads_text:
            each = self._study.condition_count("within") * self._study.most_answers
            self._per_unit = max(ANSWERS_PER_UNIT // each, 1)
        elif game.origin.respondent is not None or any(one.memory for one in studies):
            # Each variant has its own transcript, and a model keeps the keys and values of only a few.
            self._per_unit = max(self._per_unit // len(game.design.variants(0)), 1)

    def plan(self) -> list[str]:
        return [f"{start:07d}" for start in range(0, len(self._people), self._per_unit)]

    def samples(self, count: int) -> list[dict[str, float]]:
        """About `count` estimates of the whole job, each of which says how many times a few units count."""
        size, units = len(self._people), self.plan()
        some = units[:: max(len(units) // count, 1)]
        return [{unit: size / min(self._per_unit, size - int(unit))} for unit in some]

    def unit_of(self, person_id: str) -> str:
        place = [person.person_id for _, _, person, _ in self._people].index(person_id)
        return self.plan()[place // self._per_unit]

    def run(self, unit: str, scratch: object = None) -> pd.DataFrame:
        pools, presentations = zip(*self.presentations(int(unit)), strict=True)
        results = self._simulator.play(self._game.design.studies, presentations, self._game.seed)
        parts, rows = {part.name: part for part in self._study.parts}, []
        for pool, presentation, decisions in zip(pools, presentations, results, strict=True):
            labels = self._labels(pool, presentation)
            rows += [labels | decision_row(parts[name], one) for name, one in responses(decisions)]
        if not rows:  # logic let no one in this unit reach a question
            return pd.DataFrame()
        table = pd.DataFrame(rows).astype({ANSWER: "str"}).copy()  # in one block, for many options
        if self._in_order:
            table[STEP] = table.groupby(["person_id", *VARIANT], dropna=False).cumcount() + 1
        return table

    def finish(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        if not (tables := [part for part in parts if len(part)]):
            raise InputError("No one reached a question. Check the study's logic with 'grail preview'.")
        table = pd.concat(tables, ignore_index=True).astype({"study_year": "Int64"})
        # A question or an arm that no one met still has its columns.
        cells = (part.cells(Decision(np.zeros(len(part.values)))) for part in self._study.parts)
        columns = dict.fromkeys([*table, *self._study.levels, *itertools.chain(*cells)])
        return table.reindex(columns=list(columns))

    def presentations(self, start: int) -> Iterator[tuple[str, Presentation]]:
        """Those of the unit that starts with this person, each with its pool."""
        for pool, turn, person, between in self._people[start : start + self._per_unit]:
            variants = self._game.design.variants(list(self._game.pools).index(pool))
            conditions = self._study.conditions("within")
            if self._in_order:  # at random, or a condition would be confounded with its place in the order
                conditions.sort(
                    key=lambda one: derive_seed(self._game.seed, "order", person.person_id, *one.values())
                )
            for variant, within in itertools.product(variants, conditions):
                yield pool, Presentation(person, between | within, variant, turn)

    def _labels(self, pool: str, presentation: Presentation) -> dict[str, object]:
        person = presentation.participant
        ids = {"person_id": person.person_id, "source_id": person.source_id, "persona_id": person.persona_id}
        traits = {name: person.traits.get(name) for name in [*self._study.traits, *self._study.moderators]}
        weight = {WEIGHT: 1.0 if person.weight is None else person.weight} if self._is_weighted else {}
        return {
            **ids,
            **weight,
            "pool": pool,
            **asdict(presentation.variant),
            **traits,
            **presentation.condition,
        }


def decision_row(question: StudyQuestion, decision: Decision) -> dict[str, object]:
    row: dict[str, object] = {**decision.conditions, "question": question.name, **question.cells(decision)}
    if decision.order:
        row["option_order"] = "|".join(question.values[place] for place in decision.order)
    if decision.forgotten:
        row[FORGOTTEN] = decision.forgotten
    return row | {ANSWER: decision.reply}


def assign_conditions(study: Study, people: Sequence[Participant], seed: int) -> list[dict[str, str]]:
    """Each person's between-person condition: at random, in equal numbers within the study's groups."""
    conditions = study.conditions("between")
    order = generator(seed, "conditions").permutation(len(conditions))

    def place(person: Participant) -> tuple[list[str], int]:
        groups = [person.traits[name] for name, listed in study.traits.items() if listed]
        return groups, derive_seed(seed, "condition", person.person_id)

    turns = {person.person_id: turn for turn, person in enumerate(sorted(people, key=place))}
    return [conditions[order[turns[person.person_id] % len(conditions)]] for person in people]


def under(rows: pd.DataFrame, variant: Variant, pool: str) -> pd.DataFrame:
    return rows[is_under(rows, variant, pool)]


def is_under(rows: pd.DataFrame, variant: Variant, pool: str) -> np.ndarray:
    labels = (asdict(variant) | {"pool": pool}).items()
    return np.all([rows[name].isna() if one is None else rows[name].isin([one]) for name, one in labels], 0)


def decisions_for_users(table: pd.DataFrame) -> pd.DataFrame:
    """The table as decisions.csv has it, without the columns that say nothing in this run."""
    idle = [column for column in ("pool", *VARIANT) if table[column].nunique(dropna=False) == 1]
    if table["source_id"].equals(table["person_id"]):
        idle.append("source_id")
    if table["persona_id"].isna().all():
        idle.append("persona_id")
    if STEP in table:  # each draw stands beside the distribution that it came from
        table = table.rename(columns={own: own[1:] for own in (STEP, ANSWER) if own[1:] not in table})
    table = table.drop(columns=[*idle, "rejections", ANSWER, FORGOTTEN, ON_SCALE], errors="ignore")
    last = [column for column in ("mean", "variance", "valid_mass", "reply") if column in table]
    return table[list(dict.fromkeys(["person_id", "question", *table.columns.drop(last), *last]))]
