"""What every question type has. Each is a registered `StudyQuestion`, in a file of this folder."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NewType

import numpy as np
import pydantic

from grail.core import answers, limits
from grail.core.randomness import sample
from grail.core.registry import Registry
from grail.core.settings import Settings, Text, respelt
from grail.core.text import column_name, fold

if TYPE_CHECKING:
    from matplotlib.axes import Axes

UPPER = ".upper"


def _checked_name(typed: str) -> str:
    """Spelt as a pool's headers are, since a trait names one."""
    name = column_name(typed)
    if not re.fullmatch(r"[^\W_][^{}]*", name) or name.endswith(UPPER):
        raise ValueError(f"'{typed[:60]}' cannot be a name. Start with a letter or a digit. Use no braces.")
    return name


Name = Annotated[str, pydantic.AfterValidator(_checked_name)]
Paraphrases = Annotated[list[Text], pydantic.Field(max_length=limits.MOST_PARAPHRASES)]
Fill = Callable[[str], str]  # puts one person's traits and condition into a template
Cells = dict[str, float | str | None]  # of one row of decisions.csv


@dataclass(frozen=True)
class Prompt:
    """A question in words. With `labels`, their probabilities are read. Without, a reply is generated."""

    text: str
    opening: str = "Answer:"
    labels: Sequence[str] = ()  # how each of the question's `values` is said, in the order of `values`
    whole_numbers: bool = False  # so that the label 1 does not take the probability of 10


@dataclass(frozen=True, eq=False)
class Decision:
    """One person's response to one question, whoever answers and whatever the question's type."""

    masses: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each value, before normalising
    # To an open question, None where every draw was rejected. To a closed one, a fitted respondent's draw.
    reply: str | None = None
    rejections: dict[str, int] = field(default_factory=dict)


class StudyQuestion(Settings):
    """A `[[questions]]` section. A subclass adds its keys and their validators, `values` and `prompt`.

    The other methods suit a choice among `values`, and a type overrides those that do not suit it.
    """

    marks: ClassVar[tuple[str, ...]] = ()  # keys that select this type in a section with no `type`
    name: Name
    text: Text
    type: str | None = None
    paraphrases: Paraphrases = pydantic.Field(default_factory=list)
    instructions: Text | None = None  # in place of the study's

    @property
    def values(self) -> list[str]:
        """The possible answers. An open question has none."""
        return []

    def prompt(self, text: str, fill: Fill, reversed_scale: bool) -> Prompt:
        """The wording, from `text`, which may be a paraphrase. A reversed scale runs the other way."""
        raise NotImplementedError

    def closed(self, text: str, fill: Fill) -> answers.Question:
        """The question as a data set or a fitted respondent has it, with an option for each of `values`."""
        options = [fill(value) for value in self.values]
        distinct = (option + " " * options[:place].count(option) for place, option in enumerate(options))
        return answers.Question(self.name, tuple(distinct), text=fill(text))

    def templates(self) -> list[str]:
        """The type's own texts, which may use the study's factors and traits."""
        return []

    def reversed_templates(self) -> list[str]:
        return []

    def cells(self, decision: Decision) -> Cells:
        """Reads a decision into its cells of decisions.csv."""
        total = decision.masses.sum()
        shares = decision.masses / (total if total > 0 else np.nan)
        cells = {f"p_{value}": share for value, share in zip(self.values, shares, strict=True)}
        return cells | {"mean": np.nan, "variance": np.nan, "valid_mass": total}

    def draw(self, decision: Decision, uniform: float) -> str | None:
        """One answer, given a draw between 0 and 1. None where no answer was valid."""
        if decision.reply is not None or not decision.masses.any():
            return decision.reply
        return self.values[sample(decision.masses[None], np.array([uniform]))[0]]

    @property
    def outcomes(self) -> dict[str | None, str]:
        """The cells that are summarised and tested: each option's, or `mean` under None."""
        return {value: f"p_{value}" for value in self.values}

    def plot(self, axes: "Axes", distributions: Sequence[Sequence[float]]) -> None:
        """Draws the distribution of answers in each of a few cells, giving each a `label` for the legend."""
        places, thickness = np.arange(len(self.values)), 0.8 / len(distributions)
        for index, shares in enumerate(distributions):
            axes.bar(places + (index + 0.5) * thickness - 0.4, shares, thickness, label=str(index))
        axes.set_xticks(places, self.values)
        axes.set(xlabel="Answer", ylabel="Probability")


QUESTION_TYPES = Registry[StudyQuestion]("QUESTION_TYPES", "question type", __name__)


def _typed(section: Any) -> Any:
    """The section as its type's class. Another type's keys may be there, if they are left empty."""
    if not isinstance(section, Mapping):
        return section
    keys = {key for kind in QUESTION_TYPES.values() for key in kind.model_fields}
    section = respelt(section, keys)
    empty = {key for key in keys if fold(str(section.get(key))) in ("none", "false", "", "[]")}
    kinds = [kind for kind in QUESTION_TYPES.values() if set(kind.marks) - empty]
    if "type" not in empty:
        kinds = [QUESTION_TYPES[fold(str(section["type"]))]]
    if len(kinds) != 1:
        marks = ", ".join(" and ".join(kind.marks) for kind in QUESTION_TYPES.values() if kind.marks)
        raise ValueError(f"give one of: {marks}, or type ({', '.join(QUESTION_TYPES)}).")
    foreign = empty - kinds[0].model_fields.keys()
    return kinds[0].model_validate({key: value for key, value in section.items() if key not in foreign})


Section = NewType("Section", StudyQuestion)  # no class, or `Settings` would refuse a subclass's keys
AnyQuestion = Annotated[Section, pydantic.BeforeValidator(_typed), pydantic.SerializeAsAny()]
