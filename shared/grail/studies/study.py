"""A study file: who takes part, what is varied, and what is asked."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache, cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from grail.core import limits
from grail.core.settings import NamedOnce, Settings, Text, as_text, read_toml
from grail.core.text import as_spelt_in, fold
from grail.logs.description import Copies
from grail.studies import expressions
from grail.studies.blocks import Block, Repetition, Words
from grail.studies.conjoint import Conjoint
from grail.studies.expressions import Answer, Value
from grail.studies.flow import Flow
from grail.studies.groups.flow import GroupFlow
from grail.studies.groups.rules import Groups, Strategy, StrategyName
from grail.studies.joined import Join
from grail.studies.questions import AnyQuestion, Paraphrases, StudyQuestion
from grail.studies.stimuli import Stimuli, with_table_inlined
from grail.studies.templates import Name, fill, filled_length, placeholders, wording

CONTROL = "none"  # the name of an empty level in a list
WEIGHT = "survey_weight"  # in the decisions of a weighted pool
# The other columns of a table of decisions.
RESERVED = {"person_id", "source_id", "persona_id", "question", "mean", "variance", "valid_mass", "reply"}
RESERVED |= {"pool", "method", "study_framing", "study_year", "consistency", "paraphrase", "scale"}
RESERVED |= {"same_group", "rejections", "option_order", WEIGHT}

Traits = Annotated[dict[Name, list[Text]], pydantic.Field(max_length=limits.MOST_TRAITS), NamedOnce]
Blocks = Annotated[dict[Name, Block], pydantic.Field(max_length=limits.MOST_STUDY_QUESTIONS), NamedOnce]
Joined = Annotated[dict[Name, Copies], pydantic.Field(max_length=limits.MOST_STUDY_QUESTIONS), NamedOnce]
StandIns = Annotated[int, pydantic.Field(ge=1, le=limits.MOST_STAND_INS)]


class Factor(Settings):
    """What a study varies: within each person, or between people."""

    assignment: Literal["within", "between"]
    # Each level's name, and its words: for one place in a text, or for each of several.
    levels: Annotated[dict[Text, str | Words], pydantic.Field(min_length=2), NamedOnce]

    @pydantic.field_validator("levels", mode="before")
    @classmethod
    def _listed(cls, levels: Any) -> Any:
        if isinstance(levels, Mapping):
            return {name: _words(words) for name, words in levels.items()}
        if not isinstance(levels, list):
            return levels
        named = {str(_words(level)) or CONTROL: _words(level) for level in levels}
        if len(named) < len(levels):
            raise ValueError("a level is listed twice. Remove it.")
        if not all(isinstance(words, str) for words in named.values()):
            raise ValueError('name a level that fills several places, as in levels.gain = { title = "…" }.')
        return named

    @pydantic.model_validator(mode="after")
    def _levels_fill_the_same_places(self) -> Self:
        for name, words in self.levels.items():
            if self.places and words and (isinstance(words, str) or words.keys() != set(self.places)):
                raise ValueError(
                    f"the level '{name}' needs words for each of: {', '.join(self.places)}. They may be \"\"."
                )
        return self

    @property
    def places(self) -> list[str]:
        """Those that `{factor.place}` may name."""
        tables = [words for words in self.levels.values() if isinstance(words, dict)]
        return list(dict.fromkeys(place for words in tables for place in words))

    def texts(self, level: str) -> list[str]:
        words = self.levels[level]
        return [words] if isinstance(words, str) else [level, *words.values()]

    def values(self, name: str, level: str, traits: Mapping[str, Value]) -> dict[str, Value]:
        """A text gets the level's words. An expression gets its name, and the number of either."""
        words = self.levels[level]
        shown = fill(words, traits) if isinstance(words, str) else level
        table = words if isinstance(words, dict) else {}
        places = {f"{name}.{place}": fill(table.get(place, ""), traits) for place in self.places}
        number = expressions.number(shown if expressions.number(level) is None else level)
        return {name: Answer(level, number, shown), **places}


def _words(words: Any) -> Any:
    if isinstance(words, Mapping):
        return {place: _words(each) for place, each in words.items()}
    return text.strip() if isinstance(text := as_text(words), str) else text


class Gap(Settings):
    """The mean answer when the factor's level is the person's own group, minus the mean otherwise."""

    trait: Name
    factor: Name
    question: Name


class Human(Settings):
    """Published means of the real study, to show beside the simulated ones."""

    source: Text
    means: dict[Text, dict[Text, float]]  # by the gap's trait, then by its factor


class Study(Settings):
    """A study file."""

    title: Text
    year: int | None = None
    instructions: str = ""
    paraphrases: Paraphrases = pydantic.Field(default_factory=list)
    traits: Traits = pydantic.Field(default_factory=dict)  # who takes part; [] for anyone
    party_counts: dict[Literal["Democrat", "Republican", "Independent"], StandIns] | None = None
    factors: Annotated[dict[Name, Factor], NamedOnce] = pydantic.Field(default_factory=dict)
    memory: bool = False  # whether a question sees the drawn answers before it
    questions: list[AnyQuestion] = pydantic.Field(min_length=1, max_length=limits.MOST_STUDY_QUESTIONS)
    flow: list[Name] = pydantic.Field(default_factory=list)  # questions and blocks. Default: as written.
    blocks: Blocks = pydantic.Field(default_factory=dict)
    joined: Joined = pydantic.Field(default_factory=dict)  # copies of a question in several arms
    cautions: list[Text] = pydantic.Field(default_factory=list, max_length=limits.MOST_PARAPHRASES)
    conjoint: Conjoint | None = None
    stimuli: Stimuli | None = None
    # Columns of the pool by which effects are compared. A person without one still takes part.
    moderators: list[Name] = pydantic.Field(default_factory=list, max_length=limits.MOST_MODERATORS)
    groups: Groups | None = None  # makes it a game between people
    strategies: Annotated[dict[StrategyName, Strategy], NamedOnce] = pydantic.Field(default_factory=dict)
    gap: Gap | None = None
    human: Human | None = None

    @classmethod
    def read(cls, path: str | Path) -> Self:
        """A study file, with the rows of any table that it names, so that the study needs no file again."""
        return cls.parse(with_table_inlined(read_toml(path), Path(path)), str(path))

    @pydantic.model_validator(mode="after")
    def _not_too_many_conditions(self) -> Self:
        """Comes first, and only counts: a few lines can describe more combinations than any memory holds."""
        conditions = self.condition_count("within") * self.condition_count("between")
        if conditions > limits.MOST_CONDITIONS:
            raise ValueError(
                f"the factors make more than {limits.MOST_CONDITIONS:,} conditions. Split the study."
            )
        groups = math.prod(len(listed) or 1 for listed in self.traits.values())
        if conditions * groups * len(self.parts) > limits.MOST_STUDY_CELLS:
            raise ValueError(
                f"the conditions, the groups of [traits] and the questions make more than "
                f"{limits.MOST_STUDY_CELLS:,} cells. Give a trait [] in place of its groups, or split the "
                "study."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _names_are_free(self) -> Self:
        names = [*self.traits, *self.factors, *(name for name in self.moderators if name not in self.traits)]
        for name in names:
            _check_free(name, names.count(name) > 1)
        if len({question.name for question in self.questions}) < len(self.questions):
            raise ValueError("two questions have the same name. Change one.")
        if not self.parts:
            raise ValueError("it has only pages. Add a question that is answered.")
        for trait, groups in self.traits.items():
            if len(set(map(fold, groups))) < len(groups):
                raise ValueError(f"the trait '{trait}' lists a group twice. Remove one.")
        return self

    @pydantic.model_validator(mode="after")
    def _suits_groups(self) -> Self:
        if self.strategies and not self.groups:
            raise ValueError("[strategies] play a game, and there is no [groups].")
        for section in ("gap", "conjoint", "stimuli", "moderators", "joined") if self.groups else ():
            if getattr(self, section):
                raise ValueError(f"{section} is analysed by person, and so does not go with [groups].")
        for name, strategy in self.strategies.items():
            self.game.check_strategy(name, strategy)
        return self

    @pydantic.model_validator(mode="after")
    def _factors_are_used(self) -> Self:
        """Also makes `paths`, which checks the logic and every text's names."""
        for name in self.paths.levels:
            _check_free(name, name in self.moderators)
        for section in ("conjoint", "stimuli"):
            if getattr(self, section):
                self.paths.check_outcomes(section, self.memory)
        if self.stimuli:
            self.stimuli.check_texts(self.paths.read)
        for factor in self.factors.values():
            placeholders((text for level in factor.levels for text in factor.texts(level)), self.traits)
        names_in = cache(lambda text: placeholders([text]))  # most texts recur in every wording
        for number in range(self.paraphrase_count + 1):
            texts = [wording(self.instructions, self.paraphrases, number)]
            texts += [text for question in self.questions for text in _templates(question, number)]
            used = self.paths.in_logic.union(*map(names_in, texts))
            for name, factor in self.factors.items():
                if used.isdisjoint([name, *(f"{name}.{place}" for place in factor.places)]):
                    where = f" in paraphrase {number}" if number else ""
                    raise ValueError(
                        f"no text{where} uses the factor '{name}'. Write {{{name}}} where it belongs."
                    )
        return self

    @pydantic.model_validator(mode="after")
    def _joined_names_are_free(self) -> Self:
        """Also makes `joins`, which checks each one's copies."""
        taken = {one.name for one in [*self.questions, *self.parts]}
        for question in (join.question for join in self.joins):
            if twice := taken & (own := {one.name for one in [question, *question.parts]}):
                raise ValueError(
                    f"joined.{question.name}: another question is named '{min(twice)}'. Change one."
                )
            taken |= own
        return self

    @pydantic.model_validator(mode="after")
    def _not_too_much_for_a_person(self) -> Self:
        conditions = self.condition_count("within")
        for count, most, what in (
            ((self.paraphrase_count + 1) * self.most_answers, limits.MOST_ANSWERS_PER_PERSON, "answers"),
            (self._characters(), limits.MOST_CHARACTERS_PER_PERSON, "characters of prompts"),
        ):
            if conditions * count > most:
                raise ValueError(
                    f"there would be more than {most:,} {what} for each person. Assign a factor between "
                    "people, or use fewer questions or paraphrases."
                )
        return self

    def _characters(self) -> int:
        """At most, in one condition's prompts, each with the instructions and earlier open questions."""
        lengths = defaultdict[str, int](lambda: 1)  # a piped answer's is not known yet
        lengths |= {name: one.longest for one in self.paths.repetitions for name in one.names}
        lengths |= {name: max(map(len, groups), default=1) for name, groups in self.traits.items()}
        length, total = cache(lambda text: filled_length(text, lengths.__getitem__)), 0
        for name, factor in self.factors.items():
            longest = max(length(text) for level in factor.levels for text in factor.texts(level))
            lengths |= dict.fromkeys([name, *(f"{name}.{place}" for place in factor.places)], longest)
        for number in range(self.paraphrase_count + 1):
            before = length(wording(self.instructions, self.paraphrases, number))
            for question in self.questions:
                own = sum(map(length, _templates(question, number) + question.reversed_templates()))
                total += (before + own) * self.paths.most_asked[question.name]
                before += own * question.is_spoken
        return total

    @pydantic.model_validator(mode="after")
    def _gap_is_defined(self) -> Self:
        if self.gap is None:
            if self.human:
                raise ValueError("[human] needs [gap], which says what its means are of.")
            return self
        groups, factor = self.traits.get(self.gap.trait), self.factors.get(self.gap.factor)
        if groups and factor:  # results compare a person's group with a level's name
            groups[:] = [as_spelt_in(factor.levels, group) for group in groups]
        if not groups or not factor or not set(groups) <= set(factor.levels):
            raise ValueError(
                "[gap] needs a trait from [traits], and a factor with a level for each of its groups."
            )
        if not any(one.name == self.gap.question and None in one.outcomes for one in self.parts):
            raise ValueError(
                f"[gap] needs a numeric question, and there is none named '{self.gap.question}'."
            )
        if self.human:
            _respell(self.human.means, groups)
            for means in self.human.means.values():
                _respell(means, factor.levels)
        return self

    @cached_property
    def parts(self) -> list[StudyQuestion]:
        """The questions that answers are recorded under."""
        return [part for question in self.questions for part in question.parts]

    @cached_property
    def joins(self) -> list[Join]:
        questions = {one.name: one for one in [*self.questions, *self.parts]}
        return [Join.of(name, copies, questions) for name, copies in self.joined.items()]

    @cached_property
    def reported(self) -> dict[str, StudyQuestion]:
        """The questions that have results: those that are asked, and then the joined ones."""
        return {one.name: one for one in [*self.questions, *(join.question for join in self.joins)]}

    @property
    def reported_parts(self) -> list[StudyQuestion]:
        return [part for question in self.reported.values() for part in question.parts]

    @cached_property
    def paths(self) -> Flow:
        given: dict[str, Collection[str]] = dict(self.traits)
        for name, factor in self.factors.items():
            given |= {name: list(factor.levels)} | {f"{name}.{place}": () for place in factor.places}
        repetitions = {name: section for name, section in self if isinstance(section, Repetition)}
        everywhere = [self.instructions, *self.paraphrases]
        described = self.questions, self.blocks, self.flow, repetitions, given, everywhere
        if not self.groups:
            return Flow(*described)
        return GroupFlow(self.groups, list(map(self.factor_values, self.every_condition())), *described)

    @property
    def game(self) -> GroupFlow:
        """`paths`, of a study that has `[groups]`."""
        assert isinstance(self.paths, GroupFlow)
        return self.paths

    @property
    def levels(self) -> dict[str, list[str]]:
        """Of every condition that is recorded: the factors, and then those that blocks set."""
        return {name: list(factor.levels) for name, factor in self.factors.items()} | self.paths.levels

    @property
    def sampled(self) -> list[str]:
        """Those of `levels` that [conjoint] and [stimuli] set. They have analyses of their own."""
        return [name for section in (self.conjoint, self.stimuli) if section for name in section.levels]

    @property
    def most_answers(self) -> int:
        """Of one person in one condition, were they to meet every branch."""
        return sum(self.paths.most_asked[one.name] * len(one.parts) for one in self.questions)

    @property
    def is_sequential(self) -> bool:
        """Whether what someone is asked or answers may depend on their draws, which then have an order."""
        return self.memory or not self.paths.is_plain or any(len(one.parts) > 1 for one in self.questions)

    def values_for(self, traits: Mapping[str, str], condition: Mapping[str, str]) -> dict[str, Value]:
        """What the traits and factors stand for, for one person in one condition."""
        own: dict[str, Value] = {name: traits[name] for name in self.traits}
        values = dict(own)
        for name, level in condition.items():
            values |= self.factors[name].values(name, level, own)
        return values

    def factor_values(self, condition: Mapping[str, str]) -> dict[str, Value]:
        """What the factors stand for in one condition, whoever meets it."""
        values = (self.factors[name].values(name, level, {}) for name, level in condition.items())
        return {name: value for own in values for name, value in own.items()}

    def every_condition(self) -> list[dict[str, str]]:
        return [one | other for one in self.conditions("between") for other in self.conditions("within")]

    def condition_count(self, assignment: str) -> int:
        return math.prod(len(each.levels) for each in self.factors.values() if each.assignment == assignment)

    def conditions(self, assignment: str) -> list[dict[str, str]]:
        """Every combination of the levels of the factors that are assigned in this way."""
        factors = {
            name: factor.levels for name, factor in self.factors.items() if factor.assignment == assignment
        }
        return [dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())]

    @property
    def paraphrase_count(self) -> int:
        return max(len(self.paraphrases), *(len(question.paraphrases) for question in self.questions))


def _check_free(name: str, is_taken: bool = False) -> None:
    if is_taken or name in RESERVED or name.startswith("p_"):
        raise ValueError(f"the name '{name}' is taken by another column of the results. Choose another.")


def _templates(question: StudyQuestion, paraphrase: int) -> list[str]:
    text = wording(question.text, question.paraphrases, paraphrase)
    return [text, question.instructions or "", *question.templates()]


def _respell(means: dict[str, Any], names: Collection[str]) -> None:
    spelt = (
        {as_spelt_in(names, name): value for name, value in means.items()} if len(means) == len(names) else {}
    )
    if spelt.keys() != set(names):
        raise ValueError("[human.means] needs one mean for each of the gap's groups and levels.")
    means.clear()
    means.update(spelt)
