"""A whole number between two ends, such as a rating or a sum of money."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

import numpy as np
import pydantic

from grail.core import answers
from grail.core.limits import MOST_NUMBERS
from grail.core.settings import Text
from grail.studies.questions import QUESTION_TYPES, Cells, Decision, Fill, Prompt, StudyQuestion

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@QUESTION_TYPES.register("number")
class Number(StudyQuestion):
    marks = ("min", "max")
    min: int
    max: int
    low: Text | None = None
    high: Text | None = None
    answer_start: str = ""
    reversed_text: Text | None = None  # asks for min + max − the answer
    reversed_answer_start: str = ""

    @pydantic.model_validator(mode="after")
    def _is_a_scale(self) -> Self:
        if not 0 < self.max - self.min < MOST_NUMBERS:
            raise ValueError(f"give min below max, with at most {MOST_NUMBERS} numbers.")
        if (self.low is None) != (self.high is None):
            raise ValueError("say what both ends mean, with low and high.")
        return self

    @property
    def values(self) -> list[str]:
        return [str(value) for value in range(self.min, self.max + 1)]

    def prompt(self, text: str, fill: Fill, reversed_scale: bool) -> Prompt:
        """Reversed, the ends swap their meanings. With no meanings, the range is only named from the top."""
        start, first, last = self.answer_start, str(self.min), str(self.max)
        if reversed_scale and self.reversed_text:
            text, start = self.reversed_text, self.reversed_answer_start
        if self.low:
            low, high = (self.high, self.low) if reversed_scale else (self.low, self.high)
            first, last = f"{first} ({low})", f"{last} ({high})"
        elif reversed_scale and not self.reversed_text:
            first, last = last, first
        opening = f"Answer: {fill(start)}".rstrip()
        space = "" if opening[-1] in "$€£¥(" else " "
        step = -1 if reversed_scale and (self.reversed_text or self.low) else 1
        scale = fill(f"Give a whole number from {first} to {last}.")
        return Prompt(f"{fill(text)} {scale}", opening, [space + one for one in self.values[::step]], True)

    def closed(self, text: str, fill: Fill) -> answers.Question:
        ends = f" {self.min} means {self.low}, and {self.max} means {self.high}." if self.low else ""
        return answers.Question(
            self.name, tuple(self.values), tuple(map(float, self.values)), text=fill(text + ends)
        )

    def templates(self) -> list[str]:
        return [self.low or "", self.high or "", self.answer_start]

    def reversed_templates(self) -> list[str]:
        return [self.reversed_text or "", self.reversed_answer_start]

    def cells(self, decision: Decision) -> Cells:
        cells, numbers = super().cells(decision), np.array(self.values, dtype=float)
        shares = np.array([cells[f"p_{value}"] for value in self.values])
        return cells | {"mean": (mean := shares @ numbers), "variance": shares @ (numbers - mean) ** 2}

    @property
    def outcomes(self) -> dict[str | None, str]:
        return {None: "mean"}

    def plot(self, axes: "Axes", distributions: Sequence[Sequence[float]]) -> None:
        super().plot(axes, distributions)
        step = len(self.values) // round(2.8 * axes.figure.bbox.width / axes.figure.dpi) + 1
        axes.set_xticks(range(0, len(self.values), step), self.values[::step])
