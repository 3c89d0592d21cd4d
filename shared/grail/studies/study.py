"""A study's design: what its file gives, and the variants in which a game plays it.

Its texts are templates. Only `{name}`, `{name.upper}` and doubled braces have a meaning, and nothing is run.
"""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Annotated, Any, Literal, Self

import pydantic

from grail.core import limits
from grail.core.errors import InputError
from grail.core.settings import NamedOnce, Settings, Text, as_text
from grail.core.text import as_spelt_in, column_name, fold
from grail.studies.questions import UPPER, AnyQuestion, Name, Paraphrases, StudyQuestion

METHODS = ("qa", "bio", "portray", "deepbind", "answers")
ABLATIONS = ("Neither", "Consistency", "Year", "Both")
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
WEIGHT = "survey_weight"  # in the decisions of a weighted pool
# The other columns of a table of decisions.
RESERVED = {"person_id", "source_id", "persona_id", "question", "mean", "variance", "valid_mass", "reply"}
RESERVED |= {"pool", "method", "study_framing", "study_year", "consistency", "paraphrase", "scale"}
RESERVED |= {"same_group", "rejections", WEIGHT}

Traits = Annotated[dict[Name, list[Text]], pydantic.Field(max_length=limits.MOST_TRAITS), NamedOnce]
StandIns = Annotated[int, pydantic.Field(ge=1, le=limits.MOST_STAND_INS)]


class Factor(Settings):
    """What a study varies: within each person, or between people."""

    assignment: Literal["within", "between"]
    # Each level's name, and its words in a text.
    levels: Annotated[dict[Text, Text], pydantic.Field(min_length=2), NamedOnce]

    @pydantic.field_validator("levels", mode="before")
    @classmethod
    def _listed(cls, levels: Any) -> Any:
        if not isinstance(levels, list):
            return levels
        named = {str(as_text(level)): as_text(level) for level in levels}
        if len(named) < len(levels):
            raise ValueError("a level is listed twice. Remove it.")
        return named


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
    questions: list[AnyQuestion] = pydantic.Field(min_length=1, max_length=limits.MOST_QUESTIONS)
    gap: Gap | None = None
    human: Human | None = None

    @pydantic.model_validator(mode="after")
    def _not_too_many_conditions(self) -> Self:
        """Comes first, and only counts: a few lines can describe more combinations than any memory holds."""
        conditions = self.condition_count("within") * self.condition_count("between")
        if conditions > limits.MOST_CONDITIONS:
            raise ValueError(
                f"the factors make more than {limits.MOST_CONDITIONS:,} conditions. Split the study."
            )
        groups = math.prod(len(listed) or 1 for listed in self.traits.values())
        if conditions * groups * len(self.questions) > limits.MOST_STUDY_CELLS:
            raise ValueError(
                f"the conditions, the groups of [traits] and the questions make more than "
                f"{limits.MOST_STUDY_CELLS:,} cells. Give a trait [] in place of its groups, or split the "
                "study."
            )
        return self

    @pydantic.model_validator(mode="after")
    def _names_are_free(self) -> Self:
        names = [*self.traits, *self.factors]
        for name in names:
            if name in RESERVED or name.startswith("p_") or names.count(name) > 1:
                raise ValueError(
                    f"the name '{name}' is taken by another column of the results. Choose another."
                )
        if len({question.name for question in self.questions}) < len(self.questions):
            raise ValueError("two questions have the same name. Change one.")
        if not any(question.outcomes for question in self.questions):
            raise ValueError("add a question with min and max, or with options.")
        for trait, groups in self.traits.items():
            if len(set(map(fold, groups))) < len(groups):
                raise ValueError(f"the trait '{trait}' lists a group twice. Remove one.")
        return self

    @pydantic.model_validator(mode="after")
    def _texts_use_the_factors(self) -> Self:
        known = [*self.factors, *self.traits]
        names_in = cache(lambda text: placeholders([text], known))  # most texts recur in every wording
        for number in range(self.paraphrase_count + 1):
            texts = [wording(self.instructions, self.paraphrases, number)]
            texts += [text for question in self.questions for text in _templates(question, number)]
            used = set().union(*map(names_in, texts))
            if unused := [name for name in self.factors if name not in used]:
                where = f" in paraphrase {number}" if number else ""
                raise ValueError(
                    f"no text{where} uses the factor '{unused[0]}'. Write {{{unused[0]}}} where it belongs."
                )
        for question in self.questions:
            placeholders(question.reversed_templates(), known)
        for factor in self.factors.values():
            placeholders(factor.levels.values(), self.traits)
        return self

    @pydantic.model_validator(mode="after")
    def _not_too_much_for_a_person(self) -> Self:
        conditions = self.condition_count("within")
        for count, most, what in (
            ((self.paraphrase_count + 1) * len(self.questions), limits.MOST_ANSWERS_PER_PERSON, "answers"),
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
        lengths = {name: max(map(len, groups), default=1) for name, groups in self.traits.items()}
        lengths |= {
            name: max(filled_length(words, lengths) for words in factor.levels.values())
            for name, factor in self.factors.items()
        }
        length, total = cache(lambda text: filled_length(text, lengths)), 0
        for number in range(self.paraphrase_count + 1):
            before = length(wording(self.instructions, self.paraphrases, number))
            for question in self.questions:
                own = sum(map(length, _templates(question, number) + question.reversed_templates()))
                total += before + own
                before += own * (not question.values)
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
        if not any(one.name == self.gap.question and None in one.outcomes for one in self.questions):
            raise ValueError(
                f"[gap] needs a numeric question, and there is none named '{self.gap.question}'."
            )
        if self.human:
            _respell(self.human.means, groups)
            for means in self.human.means.values():
                _respell(means, factor.levels)
        return self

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


def wording(original: str, paraphrases: list[str], number: int) -> str:
    """A text with no paraphrase of that number stays as it is."""
    return paraphrases[number - 1] if 0 < number <= len(paraphrases) else original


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
class Design:
    """The variants in which a game plays its study. Each is set against the first study and method."""

    studies: dict[str, Study]
    methods: Sequence[str]
    grounding: bool = True
    consistency: bool = True
    ablation: bool = False
    sensitivity: bool = False

    def __post_init__(self) -> None:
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
        """Each study's framing with each one's year."""
        pairs = itertools.product(self.studies, self.years)
        return [replace(self.main, study_framing=framing, study_year=year) for framing, year in pairs]

    def by_method(self) -> dict[str, Variant]:
        """The main variant under each method of binding a persona."""
        return {method: replace(self.main, method=method) for method in self.methods}

    def ablated(self) -> dict[str, Variant]:
        """Temporal grounding and consistency filtering, each off and on."""
        settings = itertools.product([None, self.study.year], [False, True])
        variants = {
            name: replace(self.main, study_year=year, consistency=consistency)
            for name, (year, consistency) in zip(ABLATIONS, settings, strict=True)
        }
        return variants if self.ablation else {}

    def reworded(self) -> dict[str, Variant]:
        """Each paraphrase, and the reversed scale."""
        numbers = range(1, self.study.paraphrase_count + 1)
        variants = {f"Paraphrase {number}": replace(self.main, paraphrase=number) for number in numbers}
        variants["Scale reversed"] = replace(self.main, scale="reversed")
        return {"As written": self.main} | variants if self.sensitivity else {}

    def variants(self, pool: int) -> list[Variant]:
        """Those that the pool of this number plays. A second pool is there for the factorial only."""
        more = [*self.by_method().values(), *self.ablated().values(), *self.reworded().values()]
        return list(dict.fromkeys(self.crossed() + ([] if pool else more)))

    def check_size(self, pools: Sequence[int]) -> None:
        """`pools` holds the number of people in each."""
        study = self.study
        plays = sum(people * len(self.variants(pool)) for pool, people in enumerate(pools))
        rows = plays * study.condition_count("within") * len(study.questions)
        answers = {value for question in study.questions for value in question.values}
        columns = len(RESERVED) + len(study.traits) + len(study.factors) + len(answers)
        if rows * columns > limits.MOST_DECISION_CELLS:
            raise InputError(
                f"The game would make {rows:,} decisions in {columns:,} columns, which is more than "
                f"{limits.MOST_DECISION_CELLS:,} cells. Use fewer people (--people), methods or questions."
            )

    def _check_comparable(self) -> None:
        def shape(study: Study) -> object:
            factors = {name: (one.assignment, set(one.levels)) for name, one in study.factors.items()}
            return study.traits, factors, study.gap, {one.name: one.values for one in study.questions}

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


def fill(template: str, values: Mapping[str, str]) -> str:
    """The template with its placeholders filled: in one pass, so that no value is read as a template."""

    def replacement(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        value = values[_name(found[1])]
        return value.upper() if column_name(found[1]).endswith(UPPER) else value

    filled_length(template, {name: len(value) for name, value in values.items()})
    return PLACEHOLDER.sub(replacement, template).strip()


def filled_length(template: str, lengths: Mapping[str, int]) -> int:
    """Counted before the text is made, since a short template can repeat a long value many times."""
    used = (each for each in PLACEHOLDER.finditer(template) if each[1] is not None)
    length = len(template) + sum(lengths[_name(each[1])] - len(each[0]) for each in used)
    if length > limits.MOST_TEXT_CHARACTERS:
        raise InputError(
            f"the text {template[:30]!r}… has more than {limits.MOST_TEXT_CHARACTERS:,} characters once it "
            "is filled in. Shorten it, or the levels and traits that it uses."
        )
    return length


def placeholders(texts: Iterable[str], known: Collection[str]) -> set[str]:
    found = {_name(each[1]) for text in texts for each in PLACEHOLDER.finditer(text) if each[1] is not None}
    if unknown := sorted(found - set(known)):
        raise ValueError(
            f"{{{unknown[0][:60]}}} is not a name that this text can use ({', '.join(known) or 'none'}). "
            "List it under [factors] or [traits]. For a plain brace, write two."
        )
    return found


def _name(placeholder: str) -> str:
    return column_name(placeholder).removesuffix(UPPER)
