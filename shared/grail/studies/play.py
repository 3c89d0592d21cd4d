"""Playing a study: who is presented with what, and how a persona on a language model answers."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from functools import partial
from typing import NamedTuple, Protocol

import pandas as pd
from typing_extensions import TypedDict  # which pydantic can store

from grail.core.protocols import Critic, exchange
from grail.core.randomness import derive_seed, generator, uniform
from grail.lm.answers import continuation, draw_replies, shares
from grail.lm.interface import LanguageModel
from grail.studies.questions import Decision, Fill, Prompt, Question
from grail.studies.study import WEIGHT, Design, Study, Variant, fill, wording

PEOPLE_PER_UNIT = 4  # on a language model
ANSWERS_PER_UNIT = 20_000  # on a fitted model that reads no text
FITTED = "fitted"  # in place of a language model's backend
ANSWER, STEP = "_answer", "_step"  # the drawn answer, and its place in a person's order where there is one
REPLY_TOKENS, ATTEMPTS = 64, 8  # for an open question
DEMOGRAPHICS = ("age", "gender", "race", "education", "income", "party")
VARIANT = [one.name for one in fields(Variant)]
TRAIT_QUESTIONS = {
    "age": "How old are you?",
    "race": "What is your race or ethnicity?",
    "education": "How far did you go in school?",
    "income": "What does your household earn in a year?",
    "party": "Which political party do you identify with?",
}
NOUNS = {"race": "race or ethnicity", "income": "household income", "party": "political affiliation"}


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

    def seed(self, seed: int, question: str) -> int:
        person_id = self.participant.person_id
        return derive_seed(seed, person_id, repr(self.variant), *self.condition.values(), question)


Decisions = dict[str, Decision]  # of one presentation, by question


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


class HeldOut(TypedDict):
    """How a fitted model did in `grail run`, beside a baseline."""

    by: str  # what was held out
    people: int
    log_loss: float
    baseline: str
    baseline_log_loss: float


class Fitted(TypedDict):
    family: str
    reads_text: bool
    data: str  # the name of what it was fitted to
    synthetic: bool
    audit_overridden: bool
    scores: HeldOut | None


class RealAnswers(TypedDict):
    """The data set that a model was fitted to, or that its prompts drew on."""

    questions: list[str]
    fingerprint: str


class Unseen(TypedDict):
    """A condition or trait that a fitted model cannot use: in a study, at one level of one question."""

    kind: str
    name: str
    question: str | None
    level: str | None


@dataclass(frozen=True)
class Origin:
    """What simulated answers owe to real ones. A plain persona's owe nothing."""

    respondent: Fitted | None = None
    real_answers: RealAnswers | None = None
    unknown: list[Unseen] = field(default_factory=list)

    @property
    def reads_text(self) -> bool:
        return self.respondent is None or self.respondent["reads_text"]


@dataclass(frozen=True)
class Game:
    """A design and its participants. It needs no model, and no file once it is made."""

    design: Design
    pools: dict[str, list[Participant]]
    balance: list[Balance] = field(default_factory=list)
    recruiting_cautions: list[str] = field(default_factory=list)
    seed: int = 0
    origin: Origin = Origin()
    is_anonymous: bool = False  # its people stand for nobody

    @property
    def needs_critic(self) -> bool:
        screens = self.design.consistency or self.design.ablation
        return screens and any(not question.values for question in self.design.study.questions)


class GameJob:
    """Makes a game's table of decisions. A unit holds whole people, so that a backstory is read once."""

    description = "Playing"

    def __init__(self, simulator: GameSimulator, game: Game) -> None:
        self._simulator, self._game, self._study = simulator, game, game.design.study
        # Beside a weighted pool, the people of one without weights count equally.
        self._is_weighted = any(one.weight is not None for people in game.pools.values() for one in people)
        self._people = [
            (pool, *assigned)
            for pool, people in game.pools.items()
            for assigned in zip(people, assign_conditions(self._study, people, game.seed), strict=True)
        ]
        self._in_order, self._per_unit = game.origin.respondent is not None, PEOPLE_PER_UNIT
        if not game.origin.reads_text:
            each = self._study.condition_count("within") * len(self._study.questions)
            self._per_unit = max(ANSWERS_PER_UNIT // each, 1)

    def plan(self) -> list[str]:
        return [f"{start:07d}" for start in range(0, len(self._people), self._per_unit)]

    def run(self, unit: str, scratch: object = None) -> pd.DataFrame:
        pools, presentations = zip(*self._presentations(int(unit)), strict=True)
        results = self._simulator.play(self._game.design.studies, presentations, self._game.seed)
        rows = []
        for pool, presentation, decisions in zip(pools, presentations, results, strict=True):
            labels = self._labels(pool, presentation)
            for question in self._study.questions:
                decision, key = decisions[question.name], presentation.seed(self._game.seed, question.name)
                answer = question.draw(decision, uniform(self._game.seed, "answer", key).item())
                rows.append({**labels, "question": question.name, **question.read(decision), ANSWER: answer})
        table = pd.DataFrame(rows).astype({ANSWER: "str"})
        if self._in_order:
            table[STEP] = table.groupby(["person_id", *VARIANT], dropna=False).cumcount() + 1
        return table

    def finish(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(parts, ignore_index=True).astype({"study_year": "Int64"})

    def _presentations(self, start: int) -> Iterator[tuple[str, Presentation]]:
        for pool, person, between in self._people[start : start + self._per_unit]:
            variants = self._game.design.variants(list(self._game.pools).index(pool))
            conditions = self._study.conditions("within")
            if self._in_order:  # at random, or a condition would be confounded with its place in the order
                conditions.sort(
                    key=lambda one: derive_seed(self._game.seed, "order", person.person_id, *one.values())
                )
            for variant, within in itertools.product(variants, conditions):
                yield pool, Presentation(person, between | within, variant)

    def _labels(self, pool: str, presentation: Presentation) -> dict[str, object]:
        person = presentation.participant
        ids = {"person_id": person.person_id, "source_id": person.source_id, "persona_id": person.persona_id}
        traits = {name: person.traits[name] for name in self._study.traits}
        weight = {WEIGHT: 1.0 if person.weight is None else person.weight} if self._is_weighted else {}
        return {
            **ids,
            **weight,
            "pool": pool,
            **asdict(presentation.variant),
            **traits,
            **presentation.condition,
        }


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
    for column, value in (asdict(variant) | {"pool": pool}).items():
        rows = rows[rows[column].isna() if value is None else rows[column].isin([value])]
    return rows


def decisions_for_users(table: pd.DataFrame) -> pd.DataFrame:
    """The table as decisions.csv has it, without the columns that say nothing in this run."""
    idle = [column for column in ("pool", *VARIANT) if table[column].nunique(dropna=False) == 1]
    if table["source_id"].equals(table["person_id"]):
        idle.append("source_id")
    if table["persona_id"].isna().all():
        idle.append("persona_id")
    table = table.drop(columns=[*idle, "rejections", ANSWER, STEP], errors="ignore")
    last = [column for column in ("mean", "variance", "valid_mass", "reply") if column in table]
    return table[list(dict.fromkeys(["person_id", "question", *table.columns.drop(last), *last]))]


@dataclass
class _Interview:
    """A presentation in progress. What varies least comes first in its transcript, so prompts share it."""

    study: Study
    presentation: Presentation
    transcript: str = ""
    decisions: Decisions = field(default_factory=dict)
    instructed: bool = False  # whether the transcript holds the study's instructions

    def __post_init__(self) -> None:
        variant = self.presentation.variant
        self.transcript = introduction(variant.method, self.presentation.participant)
        if variant.study_year is not None:  # temporal grounding
            self.transcript = exchange(self.transcript, "Which year are we in?", str(variant.study_year))
        self.remind()

    def remind(self) -> None:
        """Consistency filtering restates the traits that the study is about, or else all of them."""
        traits = self.presentation.participant.traits
        if self.presentation.variant.consistency and traits:
            identity = description({name: traits[name] for name in self.study.traits} or traits, True)
            self.transcript = exchange(self.transcript, "Remind me who you are.", identity)

    def ask(self, question: Question, seed: int) -> "_Asked":
        prompt = worded(self.study, question, self.presentation, instructed=self.instructed)
        is_recalled = self.presentation.variant.method == "answers"
        recalled = self.presentation.participant.recalled.get(question.name) if is_recalled else None
        transcript = "\n\n".join(filter(None, [self.transcript, recalled]))
        return _Asked(self, question, transcript, prompt, self.presentation.seed(seed, question.name))


class _Asked(NamedTuple):
    interview: _Interview
    question: Question
    transcript: str
    prompt: Prompt
    seed: int


@dataclass(frozen=True)
class ModelSimulator:
    """Personas on a language model. A reply stays in the transcript. A distribution cannot."""

    model: LanguageModel
    critic: Critic | None = None

    def play(
        self, studies: Mapping[str, Study], presentations: Sequence[Presentation], seed: int
    ) -> list[Decisions]:
        interviews = [_Interview(studies[one.variant.study_framing], one) for one in presentations]
        closed: list[_Asked] = []
        for questions in itertools.zip_longest(*(interview.study.questions for interview in interviews)):
            asked = [
                one.ask(question, seed)
                for one, question in zip(interviews, questions, strict=True)
                if question
            ]
            closed += [one for one in asked if one.prompt.labels]
            spoken = [one for one in asked if not one.prompt.labels]
            self._speak(
                [one for one in spoken if one.interview.presentation.variant.consistency], self.critic
            )
            self._speak([one for one in spoken if not one.interview.presentation.variant.consistency], None)
        for whole_numbers in (True, False):
            if asked := [one for one in closed if one.prompt.whole_numbers == whole_numbers]:
                self._decide(asked, whole_numbers)
        return [interview.decisions for interview in interviews]

    def _speak(self, asked: Sequence[_Asked], critic: Critic | None) -> None:
        turns, seeds = [(one.transcript, one.prompt.text) for one in asked], [one.seed for one in asked]
        replies = draw_replies(self.model, critic, turns, seeds, max_tokens=REPLY_TOKENS, attempts=ATTEMPTS)
        for (interview, question, _, prompt, _), reply in zip(asked, replies, strict=True):
            interview.decisions[question.name] = Decision(reply=reply.text, rejections=dict(reply.rejections))
            if reply.text:
                interview.transcript = exchange(interview.transcript, prompt.text, reply.text)
                interview.remind()
                interview.instructed |= question.instructions is None

    def _decide(self, asked: Sequence[_Asked], whole_numbers: bool) -> None:
        prompts = [
            continuation(self.model, exchange(one.transcript, one.prompt.text), one.prompt.opening)
            for one in asked
        ]
        labels, seeds = [one.prompt.labels for one in asked], [one.seed for one in asked]
        table = shares(self.model, prompts, labels, seeds, whole_numbers=whole_numbers)
        for one, masses in zip(asked, table, strict=True):
            one.interview.decisions[one.question.name] = Decision(masses[: len(one.prompt.labels)])


def worded(
    study: Study, question: Question, presentation: Presentation, *, instructed: bool = False
) -> Prompt:
    """The question with this person's traits and condition, after its instructions unless `instructed`."""
    variant, filled = presentation.variant, filler(study, presentation)
    general = "" if instructed else wording(study.instructions, study.paraphrases, variant.paraphrase)
    text = wording(question.text, question.paraphrases, variant.paraphrase)
    prompt = question.prompt(text, filled, variant.scale == "reversed")
    return replace(prompt, text=f"{filled(question.instructions or general)}\n{prompt.text}".lstrip("\n"))


def filler(study: Study, presentation: Presentation) -> Fill:
    traits, levels = presentation.participant.traits, presentation.condition.items()
    return partial(
        fill, values=traits | {name: fill(study.factors[name].levels[one], traits) for name, one in levels}
    )


def introduction(method: str, participant: Participant) -> str:
    """Tells a model who it is. `deepbind` is `qa` after a backstory, so only the backstory differs."""
    if method in ("bio", "portray"):
        return description(participant.traits, first_person=method == "bio")
    transcript = participant.backstory.strip() if method == "deepbind" else ""
    for trait, value in participant.traits.items():
        transcript = exchange(transcript, TRAIT_QUESTIONS.get(trait, f"What is your {_noun(trait)}?"), value)
    return transcript


def description(traits: Mapping[str, str], first_person: bool) -> str:
    am, my = ("I am", "My") if first_person else ("You are", "Your")
    sentences = []
    for trait, value in traits.items():
        if trait == "age":
            sentences.append(f"{am} {value} years old.")
        elif trait == "party" and value in ("Democrat", "Republican"):
            sentences.append(f"{am} a {value}.")
        else:
            sentences.append(f"{my} {_noun(trait)} is {value}.")
    return " ".join(sentences)


def _noun(trait: str) -> str:
    return NOUNS.get(trait, trait.replace("_", " "))
