"""A study's design, as its file gives it. Texts are templates in which only `{name}` has a meaning."""

import itertools
import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

import pydantic

from grail.core.settings import Settings

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
MOST_NUMBERS = 101
MOST_CONDITIONS = 1024
# The other columns of a table of decisions.
RESERVED = {"person_id", "source_id", "persona_id", "question", "mean", "variance", "valid_mass", "reply"}
RESERVED |= {"pool", "method", "study_framing", "study_year", "consistency", "paraphrase", "scale"}
RESERVED |= {"same_group", "rejections"}


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise ValueError(f"'{name}' cannot be a name. Use a to z, digits and _, as in partner_party.")
    return name


Name = Annotated[str, pydantic.AfterValidator(_checked_name)]
Text = Annotated[str, pydantic.Field(min_length=1, coerce_numbers_to_str=True)]


class Factor(Settings):
    assignment: Literal["within", "between"]
    levels: dict[Text, Text] = pydantic.Field(min_length=2)  # each level's name, and its words in a text

    @pydantic.field_validator("levels", mode="before")
    @classmethod
    def _listed(cls, levels: Any) -> Any:
        return {str(level): level for level in levels} if isinstance(levels, list) else levels


class Question(Settings):
    """Numeric with `min` and `max`, categorical with `options`, or `free_text`."""

    name: Name
    text: Text
    paraphrases: list[Text] = pydantic.Field(default_factory=list)
    instructions: Text | None = None  # in place of the study's
    min: int | None = None
    max: int | None = None
    low: Text | None = None
    high: Text | None = None
    answer_start: str = ""
    reversed_text: Text | None = None  # asks for min + max − the answer
    reversed_answer_start: str = ""
    options: list[Text] = pydantic.Field(default_factory=list, max_length=26)
    free_text: bool = False

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.min is not None or self.max is not None) + bool(self.options) + self.free_text != 1:
            raise ValueError("give one of: min and max, options, or free_text = true.")
        if not self.free_text and not 2 <= len(set(self.values[: MOST_NUMBERS + 1])) == len(self.values):
            raise ValueError(f"give min below max, with at most {MOST_NUMBERS} numbers, or distinct options.")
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
    def values(self) -> list[str]:
        if self.min is None or self.max is None or self.max - self.min >= MOST_NUMBERS:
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
    paraphrases: list[Text] = pydantic.Field(default_factory=list)
    traits: dict[Name, list[Text]] = pydantic.Field(default_factory=dict)  # who takes part; [] for anyone
    party_counts: dict[Literal["Democrat", "Republican", "Independent"], pydantic.PositiveInt] | None = None
    factors: dict[Name, Factor] = pydantic.Field(default_factory=dict)
    questions: list[Question] = pydantic.Field(min_length=1)
    gap: Gap | None = None
    human: Human | None = None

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
        if math.prod(len(factor.levels) for factor in self.factors.values()) > MOST_CONDITIONS:
            raise ValueError(f"the factors make more than {MOST_CONDITIONS} conditions. Split the study.")
        return self

    @pydantic.model_validator(mode="after")
    def _texts_use_the_factors(self) -> Self:
        known = [*self.factors, *self.traits]
        for number in range(self.paraphrase_count + 1):
            texts = [wording(self.instructions, self.paraphrases, number)]
            used = _placeholders(
                [*texts, *(text for each in self.questions for text in each.texts(number))], known
            )
            if unused := [name for name in self.factors if name not in used]:
                where = f" in paraphrase {number}" if number else ""
                raise ValueError(
                    f"no text{where} uses the factor '{unused[0]}'. Write {{{unused[0]}}} where it belongs."
                )
        for question in self.questions:
            _placeholders([question.reversed_text or "", question.reversed_answer_start], known)
        for factor in self.factors.values():
            _placeholders(factor.levels.values(), self.traits)
        return self

    @pydantic.model_validator(mode="after")
    def _gap_is_defined(self) -> Self:
        if self.gap is None:
            if self.human:
                raise ValueError("[human] needs [gap], which says what its means are of.")
            return self
        groups, factor = self.traits.get(self.gap.trait), self.factors.get(self.gap.factor)
        if not groups or not factor or not set(groups) <= set(factor.levels):
            raise ValueError(
                "[gap] needs a trait from [traits], and a factor with a level for each of its groups."
            )
        if not any(question.name == self.gap.question and question.is_numeric for question in self.questions):
            raise ValueError(
                f"[gap] needs a numeric question, and there is none named '{self.gap.question}'."
            )
        if self.human and any(set(self.human.means.get(group, ())) != set(factor.levels) for group in groups):
            raise ValueError("[human.means] needs a mean for each of the gap's groups and levels.")
        return self

    def conditions(self, assignment: str) -> list[dict[str, str]]:
        """Every combination of the levels of the factors that are assigned in this way."""
        factors = {
            name: factor.levels for name, factor in self.factors.items() if factor.assignment == assignment
        }
        return [dict(zip(factors, levels, strict=True)) for levels in itertools.product(*factors.values())]

    @property
    def paraphrase_count(self) -> int:
        return max(len(self.paraphrases), *(len(question.paraphrases) for question in self.questions))


def wording(original: str, paraphrases: list[str], number: int) -> str:
    """A text with no paraphrase of that number stays as it is."""
    return paraphrases[number - 1] if 0 < number <= len(paraphrases) else original


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value is never itself read as a template."""

    def replacement(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        value = values[_name(found[1])]
        return value.upper() if found[1].strip().endswith(".upper") else value

    return PLACEHOLDER.sub(replacement, template).strip()


def _name(placeholder: str) -> str:
    return placeholder.strip().removesuffix(".upper")


def _placeholders(texts: Iterable[str], known: Collection[str]) -> set[str]:
    found = {_name(each[1]) for text in texts for each in PLACEHOLDER.finditer(text) if each[1] is not None}
    if unknown := sorted(found - set(known)):
        raise ValueError(
            f"{{{unknown[0]}}} is not a name that this text can use ({', '.join(known) or 'none'}). "
            "List it under [factors] or [traits]. For a plain brace, write two."
        )
    return found
