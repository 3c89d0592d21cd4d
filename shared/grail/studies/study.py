"""A study's design, as its file gives it."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cache
from typing import Annotated, Any, Literal, Self

import pydantic

from grail.core import limits
from grail.core.errors import InputError
from grail.core.limits import MOST_TEXT_CHARACTERS
from grail.core.settings import NamedOnce, Settings, as_text
from grail.core.text import as_spelt_in, column_name, fold

# MERGED: A study's texts. Only `{name}`, `{name.upper}` and doubled braces have a meaning, and nothing is run.  # noqa: E501
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
UPPER = ".upper"


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value is never itself read as a template."""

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
    if length > MOST_TEXT_CHARACTERS:
        raise InputError(
            f"the text {template[:30]!r}… has more than {MOST_TEXT_CHARACTERS:,} characters once it is "
            "filled in. Shorten it, or the levels and traits that it uses."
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


WEIGHT = "survey_weight"  # in the decisions of a weighted pool
# The other columns of a table of decisions.
RESERVED = {"person_id", "source_id", "persona_id", "question", "mean", "variance", "valid_mass", "reply"}
RESERVED |= {"pool", "method", "study_framing", "study_year", "consistency", "paraphrase", "scale"}
RESERVED |= {"same_group", "rejections", WEIGHT}


def _checked_name(typed: str) -> str:
    """Spelt as a pool's headers are, since a trait names one."""
    name = column_name(typed)
    if not re.fullmatch(r"[^\W_][^{}]*", name) or name.endswith(UPPER):
        raise ValueError(
            f"'{typed[:60]}' cannot be a name. Start with a letter or a digit, and use no braces."
        )
    return name


Name = Annotated[str, pydantic.AfterValidator(_checked_name)]
Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
Paraphrases = Annotated[list[Text], pydantic.Field(max_length=limits.MOST_PARAPHRASES)]
Traits = Annotated[dict[Name, list[Text]], pydantic.Field(max_length=limits.MOST_TRAITS), NamedOnce]
StandIns = Annotated[int, pydantic.Field(ge=1, le=limits.MOST_STAND_INS)]


class Factor(Settings):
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


class Question(Settings):
    """Numeric with `min` and `max`, categorical with `options`, or `free_text`."""

    name: Name
    text: Text
    paraphrases: Paraphrases = pydantic.Field(default_factory=list)
    instructions: Text | None = None  # in place of the study's
    min: int | None = None
    max: int | None = None
    low: Text | None = None
    high: Text | None = None
    answer_start: str = ""
    reversed_text: Text | None = None  # asks for min + max − the answer
    reversed_answer_start: str = ""
    options: list[Text] = pydantic.Field(default_factory=list, max_length=limits.MOST_CHOICE_OPTIONS)
    free_text: bool = False

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.min is not None or self.max is not None) + bool(self.options) + self.free_text != 1:
            raise ValueError("give one of: min and max, options, or free_text = true.")
        if not self.free_text and not 2 <= len(set(self.values)) == len(self.values):
            raise ValueError(
                f"give min below max, with at most {limits.MOST_NUMBERS} numbers, or distinct options."
            )
        if (self.low is None) != (self.high is None):
            raise ValueError("say what both ends mean, with low and high.")
        if not self.is_numeric and (self.low or self.answer_start or self.reversed_text):
            raise ValueError("low, high, answer_start and reversed_text are for questions with min and max.")
        return self

    def texts(self, paraphrase: int) -> list[str]:
        """The templates of one wording, apart from the reversed ones."""
        own = [self.instructions, self.low, self.high, self.answer_start, *self.options]
        return [wording(self.text, self.paraphrases, paraphrase), *filter(None, own)]

    @property
    def reversed_texts(self) -> list[str]:
        return [self.reversed_text or "", self.reversed_answer_start]

    @property
    def values(self) -> list[str]:
        if self.min is None or self.max is None or self.max - self.min >= limits.MOST_NUMBERS:
            return self.options
        return [str(value) for value in range(self.min, self.max + 1)]

    @property
    def is_numeric(self) -> bool:
        return self.min is not None


class Gap(Settings):
    """The mean answer when the factor's level is the person's own group, minus the mean otherwise."""

    trait: Name
    factor: Name
    question: Name


class Human(Settings):
    source: Text
    means: dict[Text, dict[Text, float]]  # by the gap's trait, then by its factor


class Study(Settings):
    title: Text
    year: int | None = None
    instructions: str = ""
    paraphrases: Paraphrases = pydantic.Field(default_factory=list)
    traits: Traits = pydantic.Field(default_factory=dict)  # who takes part; [] for anyone
    party_counts: dict[Literal["Democrat", "Republican", "Independent"], StandIns] | None = None
    factors: Annotated[dict[Name, Factor], NamedOnce] = pydantic.Field(default_factory=dict)
    questions: list[Question] = pydantic.Field(min_length=1, max_length=limits.MOST_QUESTIONS)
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
        if all(question.free_text for question in self.questions):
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
            texts += [text for question in self.questions for text in question.texts(number)]
            used = set().union(*map(names_in, texts))
            if unused := [name for name in self.factors if name not in used]:
                where = f" in paraphrase {number}" if number else ""
                raise ValueError(
                    f"no text{where} uses the factor '{unused[0]}'. Write {{{unused[0]}}} where it belongs."
                )
        for question in self.questions:
            placeholders(question.reversed_texts, known)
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
        """At most, in one condition's prompts, each with the instructions and earlier free-text questions."""
        lengths = {name: max(map(len, groups), default=1) for name, groups in self.traits.items()}
        lengths |= {
            name: max(filled_length(words, lengths) for words in factor.levels.values())
            for name, factor in self.factors.items()
        }
        length, total = cache(lambda text: filled_length(text, lengths)), 0
        for number in range(self.paraphrase_count + 1):
            before = length(wording(self.instructions, self.paraphrases, number))
            for question in self.questions:
                own = sum(map(length, question.texts(number) + question.reversed_texts))
                total += before + own
                before += own * question.free_text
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
        if not any(question.name == self.gap.question and question.is_numeric for question in self.questions):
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
