"""What every question type has. Each is a registered `StudyQuestion`, in a file of this folder."""

import itertools
from collections.abc import Callable, Generator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, NewType

import numpy as np
import pandas as pd
import pydantic

from grail.core import answers, limits
from grail.core.randomness import generator, sample
from grail.core.registry import Registry
from grail.core.settings import Settings, Text, keyword, respelt
from grail.core.text import fold
from grail.studies import templates
from grail.studies.expressions import Answer, Expression, Value
from grail.studies.questions import plots
from grail.studies.questions.measure import ANSWER, ON_SCALE, STEP, UNIT, Measure, Outcomes, joined
from grail.studies.templates import Name

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Paraphrases = Annotated[list[Text], pydantic.Field(max_length=limits.MOST_PARAPHRASES)]
UNSPACED = ("$", "€", "£", "¥", "(")  # a number follows these with no space
Fill = Callable[[str], str]  # puts one person's traits and condition into a template
Cells = dict[str, float | str | None]  # of one row of decisions.csv


@dataclass(frozen=True)
class Prompt:
    """A question in words. With `labels`, their probabilities are read.

    Without, a reply is generated: words, or for `is_number` several numbers that stand in for a distribution.
    """

    text: str
    opening: str = "Answer:"
    labels: Sequence[str] = ()  # how each of the question's `values` is said, in the order of `values`
    is_number: bool = False  # with labels, so that 1 does not take the probability of 10
    said: Sequence[str] = ()  # how each value stands in a transcript, if not as the opening and its label
    max_tokens: int = 64  # of a reply


@dataclass(frozen=True, eq=False)
class Decision:
    """One person's response to one question, whoever answers and whatever the question's type."""

    masses: np.ndarray = field(default_factory=lambda: np.empty(0))  # of each value, before normalising
    reply: str | None = None  # the drawn value, or the words. None where nothing was valid or accepted.
    rejections: dict[str, int] = field(default_factory=dict)
    order: tuple[int, ...] = ()  # the places of the values as they were shown, where that was random
    conditions: dict[str, str] = field(default_factory=dict)  # that the study's blocks had set by then
    forgotten: int = 0  # earlier answers that did not fit in the model's context
    values: tuple[str, ...] = ()  # what `masses` are of, where the question has no `values` of its own


Decisions = dict[str, Decision]  # by question, in the order in which they were given


@dataclass(frozen=True)
class Asking:
    """What one person's meeting with a question depends on."""

    text: str  # the question's, or a paraphrase
    values: Mapping[str, Value]  # for placeholders and expressions
    reversed_scale: bool
    seed: int  # for a random order. It is the same in each of the person's conditions.

    def fill(self, template: str) -> str:
        return templates.fill(template, self.values)


@dataclass(frozen=True)
class Ask:
    """One thing to be answered: a question, or a part of one."""

    question: "StudyQuestion"
    text: str  # the template that `prompt` was made from
    prompt: Prompt
    allowed: Sequence[bool] = ()  # which of its values are still possible, if not all
    order: Sequence[int] = ()  # as in `Decision`
    given: str | None = None  # the only answer that the earlier ones leave. No one is asked for it.

    @property
    def labelled(self) -> dict[str, str]:
        """The labels of the answers that are possible, each with the answer that it stands for."""
        values = self.question.values or [label.strip() for label in self.prompt.labels]
        pairs = zip(self.prompt.labels, values, strict=False)
        return dict(itertools.compress(pairs, self.allowed) if len(self.allowed) else pairs)

    def said(self, reply: str) -> str:
        """The answer as a transcript has it."""
        if not self.question.values:
            start = self.prompt.opening.removeprefix("Answer:")
            return f"{start}{'' if start.endswith(UNSPACED) else ' '}{reply}".strip()
        place = self.question.values.index(reply)
        if self.prompt.said:
            return self.prompt.said[place]
        return (self.prompt.opening.removeprefix("Answer:") + self.prompt.labels[place]).strip()


class Skip(Settings):
    """After a question, a jump forward: to a question or block, `end_of_block` or `end`."""

    when: Expression | None = None
    to: Name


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
    show_if: Expression | None = None
    skip: list[Skip] = pydantic.Field(default_factory=list)  # the first that applies is taken

    @property
    def parts(self) -> "list[StudyQuestion]":
        """The questions that its answers are recorded under, such as a matrix's rows. Usually itself."""
        return [self]

    def ask(self, asking: Asking) -> Generator[Ask, Decision, Decisions]:
        """Yields what is to be answered, is sent each decision with its draw, and gives those of `parts`."""
        return {self.name: (yield self.asked(asking))}

    def asked(self, asking: Asking) -> Ask:
        return Ask(self, asking.text, self.prompt(asking.text, asking.fill, asking.reversed_scale))

    def value(self, replies: Mapping[str, str | None], fill: Fill) -> Value:
        """What its name stands for in later texts and expressions, given the replies to its parts."""
        if (reply := replies.get(self.name)) is None:
            return None
        return Answer(reply, shown=fill(reply) if self.values else None)

    @property
    def literals(self) -> list[str]:
        """The texts that an expression may compare it with. Empty for any."""
        return self.values

    def expressions(self) -> list[str]:
        """The type's own, which are evaluated before it is asked."""
        return []

    @property
    def is_spoken(self) -> bool:
        """Whether later questions see its reply even in a study without memory."""
        return False

    @property
    def values(self) -> list[str]:
        """The possible answers. An open question has none."""
        return []

    @property
    def example(self) -> str:
        """A valid answer to an open number, for a preview."""
        return "1"

    @property
    def points(self) -> Sequence[float | None]:
        """On a scale, the number of each of `values`, or None for one that is beside it."""
        return []

    def prompt(self, text: str, fill: Fill, reversed_scale: bool) -> Prompt:
        """The wording, from `text`, which may be a paraphrase. A reversed scale runs the other way."""
        raise NotImplementedError

    def closed(self, text: str, fill: Fill) -> answers.Question:
        """The question as a data set or a fitted respondent has it, with an option for each of `values`."""
        options = [fill(value) for value in self.values]
        distinct = (option + " " * options[:place].count(option) for place, option in enumerate(options))
        return answers.Question(self.name, tuple(distinct), text=fill(text))

    def as_fitted(self, known: answers.Question) -> answers.Question:
        """The question for a model with no language in it, which knows it as `known`."""
        return replace(self.closed(self.text, str), name=known.name)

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
        if not self.points:
            return cells | {"mean": np.nan, "variance": np.nan, "valid_mass": total}
        points = np.array(self.points, dtype=float)
        points, shares = points[has_number := ~np.isnan(points)], shares[has_number]
        if not has_number.all():
            cells[ON_SCALE] = shares.sum()
            shares = shares / (shares.sum() or np.nan)
        mean = shares @ points
        return cells | {"mean": mean, "variance": shares @ (points - mean) ** 2, "valid_mass": total}

    def valid(self, decision: Decision) -> Decision:
        """What counts of a player's decision, before an answer is drawn from it."""
        return decision

    def draw(self, decision: Decision, uniform: float) -> str | None:
        """One answer, given a draw between 0 and 1. None where no answer was valid."""
        if decision.reply is not None or not decision.masses.any():
            return decision.reply
        return (self.values or decision.values)[sample(decision.masses[None], np.array([uniform]))[0]]

    @property
    def outcomes(self) -> Outcomes:
        """The cells that are tested: `mean` under None, and each option's that has no number."""
        if not self.points:
            return {value: f"p_{value}" for value in self.values}
        beside = (value for value, point in zip(self.values, self.points, strict=True) if point is None)
        return {None: "mean", **{value: f"p_{value}" for value in beside}}

    def measures(self, decisions: Mapping[str, pd.DataFrame]) -> list[Measure]:
        """What is summarised and tested of it, given the decisions of each of its `parts`."""
        rows, points = decisions[self.name], np.unique([one for one in self.points if one is not None])
        drawn = {}
        if STEP in rows:
            certain = [self.cells(Decision(one)) for one in np.eye(len(self.values))]
            place = pd.Index(self.values).get_indexer(rows[ANSWER])
            drawn = {
                name: np.array([*(one[name] for one in certain), np.nan])[place]
                for name in self.outcomes.values()
            }
        chances = rows[[f"p_{value}" for value in self.values]].to_numpy(float)
        rows = joined(rows, {UNIT: np.diff(points).min()} if len(points) else {}, drawn)
        span = float(np.ptp(points)) if len(points) else len(self.values) - 1
        note = "The mean is of the answers on the scale, and leaves out those beside it." * (
            None in self.points
        )
        ends = (float(points[0]), float(points[-1])) if len(points) else Measure.ends
        return [Measure(self.name, rows, self.values, chances, self.outcomes, span, note=note, ends=ends)]

    def plot(self, axes: "Axes", shown: Sequence[plots.Shown]) -> plots.Legend:
        """Draws its `measures` in a few cells."""
        return plots.columns(axes, shown[0])


def shuffled(count: int, free: Sequence[int], seed: int, purpose: str = "options") -> list[int]:
    """The places from 0 to `count`, with those in `free` changing places at random."""
    moved = dict(zip(free, generator(seed, purpose).permutation(free).tolist(), strict=True)) if free else {}
    return [moved.get(place, place) for place in range(count)]


QUESTION_TYPES = Registry[StudyQuestion]("QUESTION_TYPES", "question type", __name__)


def _typed(section: Any) -> Any:
    """The section as its type's class. Another type's keys may be there, if they are left empty."""
    if isinstance(section, StudyQuestion):  # it is read back from JSON, where only its keys tell its class
        if not (name := QUESTION_TYPES.name_of(type(section))):
            raise ValueError(f"{type(section).__name__} is not registered in QUESTION_TYPES.")
        return section.model_copy(update={"type": name})
    if not isinstance(section, Mapping):
        return section
    keys = {key for kind in QUESTION_TYPES.values() for key in kind.model_fields}
    section = respelt(section, keys)
    empty = {key for key in keys if fold(str(section.get(key))) in ("none", "false", "", "[]")}
    kinds = [kind for kind in QUESTION_TYPES.values() if set(kind.marks) - empty]
    if "type" not in empty:
        kinds = [QUESTION_TYPES[keyword(fold(str(section["type"])), QUESTION_TYPES)]]
    if len(kinds) != 1:
        marks = ", ".join(" and ".join(kind.marks) for kind in QUESTION_TYPES.values() if kind.marks)
        raise ValueError(f"give one of: {marks}, or type ({', '.join(QUESTION_TYPES)}).")
    foreign = empty - kinds[0].model_fields.keys()
    return kinds[0].model_validate({key: value for key, value in section.items() if key not in foreign})


Section = NewType("Section", StudyQuestion)  # no class, or `Settings` would refuse a subclass's keys
AnyQuestion = Annotated[Section, pydantic.BeforeValidator(_typed), pydantic.SerializeAsAny()]
