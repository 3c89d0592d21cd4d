"""One what-if from start to end: its edits are checked and made, and its shares and totals are estimated."""

from functools import cached_property
from typing import Any, Literal, TypedDict

import numpy as np

from grail.core.errors import Unsupported
from grail.core.settings import faults_in
from grail.logs.dataset import Dataset
from grail.simulation.scenario import Scenario
from grail.simulation.what_if import measures
from grail.simulation.what_if.curvature import Bent, unexplained_pull
from grail.simulation.what_if.editing import Alteration, Edited, Reach
from grail.simulation.what_if.market import Compared, Effort, Market
from grail.simulation.what_if.measures import Label, Measures
from grail.simulation.what_if.members import Members
from grail.simulation.what_if.options import Options

PLAINLY = 3  # standard errors


class Row(Compared):
    """A share of the decisions, or a total for each decision."""

    segment: str | None  # None for everyone
    kind: Literal["share", "total"]
    by: str | None
    name: str


class WhatIfResult(TypedDict):
    name: str
    settings: dict[str, Any]  # the `Scenario`, as given
    edits: list[str]  # in words
    touched: float  # the share of the slates that it edits
    named: list[str]  # the items that its edits name
    rows: list[Row]
    reach: list[Reach]
    odd_sizes: float  # the share of the edited slates whose size the log never had
    odd_pairs: dict[str, float]  # see `Edited.odd_pairs`
    copies: dict[str, str]  # each new item, and the one that it is like
    not_random: list[str]  # the attributes that it changes, and that are not declared random
    bent: list[str]  # the numbers in which the log bends away from the model
    doubts: list[str]


class WhatIfs:
    """Answers scenarios about one log."""

    def __init__(
        self, members: Members, dataset: Dataset, *, can_decline: bool, effort: Effort, seed: int = 0
    ) -> None:
        self.market = Market(members, dataset, effort, seed)
        self._members, self._dataset, self._can_decline, self._seed = members, dataset, can_decline, seed
        self._bent: dict[tuple[str, ...], Bent | None] = {}

    def check(self, scenario: Scenario) -> None:
        """Refuses a scenario that cannot be answered, without the work of answering it."""
        self._prepare(scenario)

    def answer(self, scenario: Scenario) -> WhatIfResult:
        edited, after, counted, doubts = self._prepare(scenario)
        segments = dict(measures.segments(self.market.logged, scenario.by, self.market.slates))
        altered = list(dict.fromkeys(one.attribute for one in edited.alterations))
        bent = self.bent(*altered)
        compared = self.market.compare(after, edited.touched, counted, list(segments.values()), bent)
        rows = [
            Row(segment=segment, kind=label.kind, by=label.by, name=label.name, **one)
            for segment, own in zip([None, *segments], compared, strict=True)
            for label, one in zip(counted.labels, own, strict=True)
        ]
        description = self._dataset.description
        return {
            "name": scenario.name,
            "settings": scenario.model_dump(mode="json", exclude_defaults=True),
            "edits": list(map(str, scenario.edits)),
            "touched": len(edited.touched) / len(self._dataset.scored),
            "named": list(dict.fromkeys(edited.named)),
            "rows": rows,
            "reach": edited.reach,
            "odd_sizes": edited.odd_sizes,
            "odd_pairs": edited.odd_pairs(),
            "copies": edited.copies,
            "not_random": [
                one for one in altered if one not in description.our_names(description.design.random)
            ],
            "bent": bent.numbers if bent else [],
            "doubts": doubts,
        }

    def doubts(self, change: Alteration) -> list[str]:
        """What to keep in mind of a change. It is refused if the model's answer would mean nothing."""
        name, market = change.attribute, self.market
        sign = self._members.signs.get(name, 0) * self._members.is_held_at_zero(name)
        if sign and sign * unexplained_pull(market.logged, market.fitted, name) < -PLAINLY:
            raise Unsupported(
                f"in the log, '{name}' plainly goes with choices the other way than its sign allows. It "
                "may move with something that the log does not record, such as quality. Add that as an "
                "attribute, or use data in which it was set at random."
            )
        return list(self._members.doubts(name, change.items, change.levels))

    def bent(self, *attributes: str) -> Bent | None:
        """The model with bends in those that are numbers of the options, if the log shows any."""
        logged = self.market.logged
        numbers = tuple(name for name in attributes if logged.is_number(name) and not logged.is_trait(name))
        if numbers and numbers not in self._bent:
            self._bent[numbers] = Bent.fit(logged, self.market.fitted, numbers, self._seed)
        return self._bent.get(numbers)

    @cached_property
    def _whole(self) -> Options:
        return Options.logged(self._dataset, self._dataset.scored)

    def _prepare(self, scenario: Scenario) -> tuple[Edited, Options, Measures, list[str]]:
        with faults_in(f"Scenario '{scenario.name}'"):
            edited = Edited.by(scenario, self._dataset, self._whole)
            doubts = [doubt for one in edited.alterations for doubt in self.doubts(one)]
            doubts += [
                f"It makes {name} negative for {share:.1%} of the options, and the log has no negative "
                "value. If you did not mean that, use times, or narrow the change with where."
                for name, share in edited.below_zero().items()
            ]
            after = edited.options.on(self.market.slates)
            both = after.after(self.market.logged)
            columns = list(measures.shares(both, edited.named, scenario.by))
            if self._can_decline or after.rows["slate"].nunique() < len(self.market.slates):
                columns.append(measures.declining(both, can_decline=self._can_decline))
            offered = [name for name in edited.named if (after.rows["name"] == name).any()]
            for total in scenario.total or measures.default_totals(both, offered):
                both.check_enough(counted := both.select(total), f"the total '{total.name}'")
                columns.append((Label("total", None, total.name), both.amounts(total, counted)))
            if self._can_decline:
                columns.append((Label("total", None, measures.CHOSEN), np.ones(len(both))))
        return edited, after, Measures.of(columns, len(self.market.logged)), list(dict.fromkeys(doubts))
