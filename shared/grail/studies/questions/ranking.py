"""Putting options in order, or only the top few. Each place is a part, answered with the option in it."""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pydantic

from grail.studies.expressions import Value
from grail.studies.questions import QUESTION_TYPES, Ask, Asking, Decision, Decisions, Fill, plots
from grail.studies.questions.choice import Choice, Options
from grail.studies.questions.compound import SHORT_LEAD, Compound, Items, unanswered
from grail.studies.questions.measure import ANSWER, MEAN, STEP, Measure, joined

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ORDINALS = ("first", "second", "third", "fourth", "fifth", "sixth", "seventh", "eighth", "ninth", "tenth")


@QUESTION_TYPES.register("ranking")
class Ranking(Compound):
    options: Options
    top: pydantic.PositiveInt | None = None  # how many places are filled. Default: all.
    shuffle: bool = True  # or a model's lean to the first letter would make the list's order a finding

    @pydantic.model_validator(mode="after")
    def _has_enough_options(self) -> Self:
        if (self.top or 0) > len(self.options):
            raise ValueError(f"top is {self.top}, and there are only {len(self.options)} options.")
        return self

    @property
    def items(self) -> Items:
        places = range(min(self.top or len(self.options), len(self.options)))
        said = (ORDINALS[place] if place < len(ORDINALS) else f"in place {place + 1}" for place in places)
        return [f"Which do you rank {place}?" for place in said]

    def check_fixed(self) -> None:
        """Each place checks them, as its own options."""

    def part(self, label: str, **shared: Any) -> Choice:
        return Choice(**shared, options=self.options, shuffle=self.shuffle, fixed=self.fixed)

    def ask(self, asking: Asking) -> Generator[Ask, Decision, Decisions]:
        """Each place is a choice among the options that are left, and the last option left is not asked."""
        decisions, taken = {part.name: unanswered(part) for part in self.parts}, list[int]()
        for part in self.parts:
            assert isinstance(part, Choice)
            whole = self.part_text(asking.text, self.labels[part.name])
            text = self.labels[part.name] if taken and len(asking.text) > SHORT_LEAD else whole
            left = [option for place, option in enumerate(self.options) if place not in taken]
            ask = part.asked(replace(asking, text=text), taken)
            decisions[part.name] = yield replace(ask, text=whole, given=left[0] if len(left) == 1 else None)
            if (reply := decisions[part.name].reply) is None:
                break
            taken.append(self.options.index(reply))
        return decisions

    def value(self, replies: Mapping[str, str | None], fill: Fill) -> Value:
        return [part.value(replies, fill) for part in self.parts if replies.get(part.name)] or None

    @property
    def literals(self) -> list[str]:
        return self.options

    def measures(self, decisions: Mapping[str, pd.DataFrame]) -> list[Measure]:
        """Each option's mean rank, and which comes first. The options below `top` share the ranks left."""
        count, places = len(self.options), [decisions[part.name] for part in self.parts]
        rows, top = places[0], len(places)
        chances = np.stack(
            [one[[f"p_{option}" for option in self.options]].to_numpy(float) for one in places]
        )
        taken = np.stack([pd.Index(self.options).get_indexer(one[ANSWER]) for one in places])
        ranks = np.append(np.arange(1.0, top + 1), (top + 1 + count) / 2)
        values = [str(rank) for rank in range(1, top + 1)] + ["lower"] * (top < count)
        note = f"An option outside a person's top {top} counts as rank {ranks[-1]:g}." * (top < count - 1)
        is_whole, measures = taken.min(axis=0) >= 0, []
        for at, option in enumerate(self.options):
            is_left = np.cumsum(taken == at, axis=0) == 0  # [places, rows], once that place is filled
            was_left = np.vstack([np.ones((1, len(rows)), dtype=bool), is_left[:-1]])
            # The chance of being passed over at each place stands in for the draw, which is noisier.
            mean = np.where(is_whole, 1 + np.diff(ranks) @ (was_left * (1 - chances[..., at])), np.nan)
            drawn = np.where(is_whole, ranks[is_left.sum(axis=0)], np.nan)
            own = joined(rows, {"mean": mean, "variance": 0.0}, {"mean": drawn})
            shares = np.where(is_whole[:, None], np.eye(top + 1)[is_left.sum(axis=0), : len(values)], np.nan)
            if STEP not in rows:  # one place, drawn on its own
                own["variance"] = (mean - 1) * (ranks[-1] - mean)
            name = f"{self.name}: {option}"
            measure = Measure(name, own, values, shares, MEAN, count - 1, option, "mean rank", note)
            measures.append(replace(measure, ends=(1.0, float(count))))
        return [*measures, replace(self.parts[0].measures(decisions)[0], label="Ranked first")]

    def plot(self, axes: "Axes", shown: Sequence[plots.Shown]) -> plots.Legend:
        return plots.dots(axes, shown[:-1], "Mean rank (1 is first)")
