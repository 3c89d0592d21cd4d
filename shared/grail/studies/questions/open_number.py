"""A number in a box or on a long slider, such as an age, a year or a price."""

import json
import math
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np
import pandas as pd
import pydantic

from grail.core import answers
from grail.core.limits import MOST_NUMBERS
from grail.core.settings import Text
from grail.studies.expressions import Answer, Value, number
from grail.studies.questions import QUESTION_TYPES, UNSPACED, Cells, Decision, Fill, Prompt, StudyQuestion
from grail.studies.questions.amounts import Amounts
from grail.studies.questions.measure import ANSWER, CHANCES, MEAN, Measure, Outcomes

CURRENCIES = ("$", "€", "£", "¥")  # which come before their number
LARGEST = 1e15  # past this, a reply is a run of digits and no answer


@QUESTION_TYPES.register("open_number")
class OpenNumber(StudyQuestion):
    """A short range of whole numbers is scored. Any other is sampled, and a decision has its own `values`."""

    min: float | None = None
    max: float | None = None
    decimals: Annotated[int, pydantic.Field(ge=0, le=6)] = 0  # an answer is rounded to these
    unit: str = ""
    low: Text | None = None
    high: Text | None = None
    answer_start: str = ""

    @pydantic.model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if not self.ends[0] < self.ends[1]:
            raise ValueError("give min below max.")
        if (self.low or self.high) and None in (self.low, self.high, self.min, self.max):
            raise ValueError("to say what the ends mean, give all of min, max, low and high.")
        if any(end != round(end, self.decimals) for end in self.ends):
            raise ValueError("min or max has more decimals than an answer. Raise decimals.")
        return self

    @property
    def ends(self) -> tuple[float, float]:
        return -LARGEST if self.min is None else self.min, LARGEST if self.max is None else self.max

    @cached_property
    def scored(self) -> tuple[str, ...]:
        """Every possible answer, where they are few enough to score."""
        low, high = self.ends
        is_short = not self.decimals and high - low < MOST_NUMBERS
        return tuple(map(str, range(int(low), int(high) + 1))) if is_short else ()

    @property
    def example(self) -> str:
        return self.spelt(min(max(1, self.ends[0]), self.ends[1]))

    def spelt(self, amount: float) -> str:
        text = f"{amount:z.{self.decimals}f}"
        return text.rstrip("0").rstrip(".") if self.decimals else text

    def prompt(self, text: str, fill: Fill, reversed_scale: bool) -> Prompt:
        """Reversed, the range is named from the top."""
        ends = [
            "" if end is None else self.spelt(end) + (f" ({meaning})" if meaning else "")
            for end, meaning in ((self.min, self.low), (self.max, self.high))
        ]
        if all(ends):
            limits = " from {} to {}".format(*ends[:: -1 if reversed_scale else 1])
        else:
            limits = f", {ends[0]} or more" if ends[0] else f", {ends[1]} or less" if ends[1] else ""
        is_before = self.unit in CURRENCIES
        unit = f", in {self.unit}" if self.unit and not is_before else ""
        start = fill(self.answer_start) or self.unit * is_before
        opening = f"Answer: {start}".rstrip()
        space = "" if opening[-1] in UNSPACED else " "
        wanted = fill(f"Give a {'' if self.decimals else 'whole '}number{limits}{unit}.")
        return Prompt(f"{fill(text)} {wanted}", opening, [space + one for one in self.scored], True)

    def valid(self, decision: Decision) -> Decision:
        """With the numbers that lie between the ends, rounded and in order."""
        chances: dict[float, float] = {}
        for value, mass in zip(decision.values or self.scored, decision.masses, strict=False):
            if mass and (amount := self.taken(number(value))) is not None:
                chances[amount] = chances.get(amount, 0) + mass
        amounts = sorted(chances)
        masses = np.array([chances[amount] for amount in amounts], dtype=float)
        return replace(decision, masses=masses, values=tuple(map(self.spelt, amounts)))

    def taken(self, amount: float | None) -> float | None:
        """What a stated number is recorded as. None if it is no valid answer."""
        is_valid = amount is not None and self.ends[0] <= amount <= self.ends[1]
        return round(amount, self.decimals) if amount is not None and is_valid else None

    def value(self, replies: Mapping[str, str | None], fill: Fill) -> Value:
        return None if (reply := replies.get(self.name)) is None else Answer(reply)

    def closed(self, text: str, fill: Fill) -> answers.Question:
        ends = f" {self.min:g} means {self.low}, and {self.max:g} means {self.high}." if self.low else ""
        unit = f" (in {self.unit})" if self.unit else ""
        numbers = tuple(map(float, self.scored))
        return answers.Question(self.name, self.scored, numbers, text=fill(text + unit + ends))

    def as_fitted(self, known: answers.Question) -> answers.Question:
        """It is answered on the model's own numbers, or with the means of its bins."""
        return known

    def templates(self) -> list[str]:
        return [self.low or "", self.high or "", self.answer_start, self.unit]

    def cells(self, decision: Decision) -> Cells:
        if not (total := decision.masses.sum()):
            return {CHANCES: None, "mean": math.nan, "variance": math.nan, "valid_mass": 0.0}
        amounts, shares = np.array(decision.values, dtype=float), decision.masses / total
        chances = {value: float(f"{share:.9g}") for value, share in zip(decision.values, shares, strict=True)}
        mean = shares @ amounts
        variance = shares @ (amounts - mean) ** 2
        return {CHANCES: json.dumps(chances), "mean": mean, "variance": variance, "valid_mass": total}

    @property
    def outcomes(self) -> Outcomes:
        return MEAN

    def measures(self, decisions: Mapping[str, pd.DataFrame]) -> list[Measure]:
        """At an end that has no bound, outliers are capped: in all conditions alike, so a test stays fair."""
        rows = decisions[self.name]
        stated: list[dict[str, float]] = [
            json.loads(text) if isinstance(text, str) else {} for text in rows[CHANCES]
        ]
        amounts = Amounts(
            np.repeat(np.arange(len(rows)), [len(one) for one in stated] or 0),
            np.array([amount for one in stated for amount in one], dtype=float),
            np.array([chance for one in stated for chance in one.values()], dtype=float),
        )
        low, high = amounts.fences()
        caps = low if self.min is None else self.min, high if self.max is None else self.max
        drawn = rows[ANSWER].astype(float).to_numpy()
        ends = -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max
        return [replace(amounts.measure(self.name, rows, drawn, 10.0**-self.decimals, caps), ends=ends)]
