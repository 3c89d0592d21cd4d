"""The report's section on each question: which tables and figures it has, in a short study and a long one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from matplotlib.figure import Figure

from grail.core.limits import SMALLEST_GROUP
from grail.core.text import quoted
from grail.report.page import (
    COLOURS,
    GREY,
    WIDE,
    Mark,
    Picture,
    embedded_wide,
    intervals,
    short,
    sign,
    wrapped,
)
from grail.studies.analysis import is_clear
from grail.studies.contrasts import Estimate
from grail.studies.questions import StudyQuestion
from grail.studies.questions.plots import MOST_LINES, Found, Shown, cell_name
from grail.studies.study import Study
from grail.studies.summaries import Cell, Summary
from grail.studies.templates import fill

MOST_CURVES = len(COLOURS)
MOST_DRAWN = 6 * MOST_CURVES  # cells of one question
MOST_MARKS = 30  # effects in one figure
MOST_ROWS = 60  # effects, or options, in one table
SHORT_STUDY = 10  # questions. A longer one gets an overview, and figures for this many only.
FEW_SHARES = 8  # up to which a table has a column for each option
OPEN_VIEWS = 2  # randomisers and loops whose tables are shown at once, unless others' effects are clear


@dataclass(frozen=True)
class View:
    """A question's measures in the cells of the factors, or in those of one randomiser or loop."""

    condition: str | None
    shown: list[Shown]
    is_clear: bool

    @property
    def cells(self) -> Sequence[Found]:
        return self.shown[-1].cells

    @property
    def names(self) -> list[str]:
        return list(map(cell_name, self.cells))

    @property
    def has_cells_in_rows(self) -> bool:
        return len(self.shown) == 1 and len(self.cells[0]["shares"]) <= FEW_SHARES

    @cached_property
    def lines(self) -> list[tuple[str, list[Found]]]:
        """Of too many, a choice keeps its commonest options."""
        lines = [line for one in self.shown for line in one.lines()]
        if len(self.shown) == 1 and len(lines) > MOST_ROWS:
            return sorted(lines, key=lambda line: -sum(one["value"] or 0 for one in line[1]))[:MOST_ROWS]
        return lines


@dataclass(frozen=True)
class Section:
    """One question of the study file, with the summaries of its measures."""

    question: StudyQuestion
    summaries: list[Summary]
    blanks: Mapping[str, str]
    model: str
    copies: Sequence[str] = ()  # of a joined question

    @property
    def first(self) -> Summary:
        return self.summaries[0]

    @property
    def wording(self) -> str:
        return fill(self.question.text, self.blanks)

    @property
    def means(self) -> dict[str, str]:
        """What each measure's mean is called, by its label."""
        return {one["label"]: one["measure"] for one in self.summaries if one["is_numeric"]}

    @property
    def notes(self) -> list[str]:
        def named(one: Summary) -> str:
            is_shared = sum(other["note"] == one["note"] for other in self.summaries) > 1
            is_own = (
                one["label"] and len(self.summaries) > 1 and not is_shared and not self.question.is_spoken
            )
            return f"{one['label']}: {one['note']}" if is_own else one["note"]

        joins = (
            f"These are the answers to {quoted(self.copies)} together. Each one's section has its wording."
        )
        own = dict.fromkeys(named(one) for one in self.summaries if one["note"])
        return [*[joins] * bool(self.copies), *own]

    @cached_property
    def clear(self) -> list[Estimate]:
        return [one for own in self.summaries for one in own["gaps"] + own["effects"] if is_clear(one)]

    @cached_property
    def views(self) -> list[View]:
        """The factors' first, unless there is none and a randomiser or loop says more."""
        clear = {name for one in self.clear for name in one.get("effect", "").split(" × ")}

        def view(condition: str | None) -> View:
            shown = [
                Shown(one["label"], one["values"], one["by"][condition] if condition else one["cells"])
                for one in self.summaries
            ]
            return View(condition, shown, not clear.isdisjoint(shown[0].cells[0]["cell"]))

        views = list(map(view, [None, *self.first["by"]]))
        return sorted(views, key=lambda one: (not one.is_clear, not one.cells[0]["cell"]))

    def pictures(self, view: View) -> list[Picture]:
        answered = [place for place, cell in enumerate(view.cells) if cell["distribution"]][:MOST_DRAWN]
        batches = (answered[start : start + MOST_CURVES] for start in range(0, len(answered), MOST_CURVES))
        return [
            _plot(
                self.question,
                [one._replace(cells=[one.cells[at] for at in own]) for one in view.shown],
                self.model,
            )
            for own in batches
        ]

    @cached_property
    def effects(self) -> dict[str, list[Estimate]]:
        return self._by_unit([one["effects"] for one in self.summaries])

    @cached_property
    def gaps(self) -> dict[str, list[Estimate]]:
        return self._by_unit([one["gaps"] for one in self.summaries])

    def _by_unit(self, estimates: Sequence[Sequence[Estimate]]) -> dict[str, list[Estimate]]:
        """Under what they are changes in, each with its measure's label as its `option`."""
        found: dict[str, list[Estimate]] = {}
        for summary, own in zip(self.summaries, estimates, strict=True):
            is_tick = not summary["is_numeric"] and len(summary["cells"][0]["shares"]) == 1
            for one in own:
                unit = summary["measure"] if one["option"] is None else "share of each option"
                label = ": ".join(filter(None, [summary["label"], None if is_tick else one["option"]]))
                found.setdefault(unit, []).append({**one, "option": label or None})
        return found

    @property
    def gist(self) -> str:
        """A few words for the overview."""
        first, cells = self.first, [cell for cell in self.first["cells"] if cell["value"] is not None]
        if self.question.is_spoken or len(self.summaries) > 1 or not cells:
            return (
                ""
                if not cells
                else "free text"
                if self.question.is_spoken
                else f"{len(self.question.parts)} parts"
            )
        if first["is_numeric"]:
            return f"mean {_range([cell['value'] for cell in cells], 'z,.2f')}"
        top = max(range(len(cells[0]["shares"])), key=lambda at: sum(_share(cell, at) for cell in cells))
        option = short(cells[0]["shares"][top]["option"])
        return f"{option}: {_range([_share(one, top) for one in cells], '.0%')}"


def page_values(study: Study, questions: Mapping[str, Summary], people: int, model: str) -> dict[str, Any]:
    """What questions.html and estimates.html need. `people` is all who took part."""
    blanks, grouped = {name: f"[{name}]" for name in study.paths.names}, dict[str, list[Summary]]()
    for summary in questions.values():
        grouped.setdefault(summary["of"], []).append(summary)
    copies = {name: list(own) for name, own in study.joined.items()}
    sections = [
        Section(study.reported[name], own, blanks, model, copies.get(name, ()))
        for name, own in grouped.items()
    ]
    reached = [one for one in sections if one.first["reached"] != 0]
    return {
        "label": model,
        "sections": sections,
        "everyone": people,
        "is_long": len(sections) > SHORT_STUDY,
        "drawn": [one.question.name for one in sorted(reached, key=lambda one: not one.clear)[:SHORT_STUDY]],
        "open_views": OPEN_VIEWS,
        "most_drawn": MOST_DRAWN,
        "most_lines": MOST_LINES,
        "most_marks": MOST_MARKS,
        "most_rows": MOST_ROWS,
        "smallest_group": SMALLEST_GROUP,
        "cell_name": cell_name,
        "short": short,
        "intervals": lambda estimates, axis: intervals(_marks(estimates), axis, model),
        "is_clear": is_clear,
        "any_clear": lambda estimates: any(map(is_clear, estimates)),
        "strongest": strongest,
    }


def strongest(estimates: Sequence[Estimate], most: int) -> list[Estimate]:
    """In their order. Of too many, those with the smallest p."""
    ps = [2 if one["p"] is None else one["p"] for one in estimates]
    return [estimates[place] for place in sorted(sorted(range(len(ps)), key=ps.__getitem__)[:most])]


def _share(cell: Cell, place: int) -> float:
    return cell["shares"][place]["value"] or 0


def _range(numbers: Sequence[Any], spec: str) -> str:
    return " to ".join(dict.fromkeys(format(end(numbers), spec) for end in (min, max)))


def _marks(estimates: Sequence[Estimate]) -> list[Mark]:
    """Of gaps or effects."""
    estimates = [one for one in estimates if not one.get("unseen")]
    is_named = len({(one["option"], one.get("effect")) for one in estimates}) == len(estimates)
    marks = []
    for one in strongest(estimates, MOST_MARKS):
        label = one.get("group") or one["effect" if is_named else "change"]
        label = label if one["option"] is None else f"{one['option']}: {label}"
        marks.append(Mark(label, one, COLOURS[0] if is_clear(one) else GREY))
    return marks


@embedded_wide
def _plot(question: StudyQuestion, shown: Sequence[Shown], model: str, *, width: float) -> Figure:
    """The question type's own plot, with its legend and room for its labels."""
    across, figure = (2 if width == WIDE else 1), Figure((width, 2.8))
    legend = question.plot(axes := figure.subplots(), shown)
    is_crowded = False
    if axes.yaxis_inverted():  # its labels are of rows
        labels = [wrapped(tick.get_text(), round(4.8 * width)) for tick in axes.get_yticklabels()]
        axes.set_yticks(axes.get_yticks(), labels)
    else:
        ticks = [short(tick.get_text(), 22) for tick in axes.get_xticklabels()]
        is_crowded = max(map(len, ticks)) * len(ticks) > 11 * width
        axes.set_xticks(axes.get_xticks(), ticks, rotation=90 if is_crowded else 0)
    room = 0.09 * max(map(len, ticks)) - 0.2 if is_crowded else 0
    figure.set_figheight(figure.get_figheight() + room + 0.2 * math.ceil(len(legend) / across))
    sign(figure, model)
    names = [name for _, name in legend]
    if names != ["Everyone"]:
        are_cells = names == list(map(cell_name, shown[0].cells))
        title = short(" / ".join(shown[0].cells[0]["cell"]), 44) if are_cells else None
        handles, labels = [handle for handle, _ in legend], [short(name, 44) for name in names]
        figure.legend(handles, labels, title=title, loc="outside lower center", ncols=across)
    return figure
