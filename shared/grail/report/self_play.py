"""The part of a report that shows drawn answers beside real ones, and its plots."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from grail.evaluation.self_play import Course, QuestionShares, SelfPlay
from grail.report.page import COLOURS, INK, embedded, embedded_wide, render, short, wrapped

MOST_COURSES, MOST_QUESTIONS = 4, 8  # that the page shows. results.json has all.
PANEL_INCHES = 1.8


def self_play_section(self_play: SelfPlay) -> Markup:
    """HTML, from its heading on. It is empty if no question has enough people."""
    furthest = sorted(self_play["shares"], key=lambda question: -question["distance"])
    plots: Mapping[str, Any] = {"course": course, "shares": shares}
    shown = {"courses": self_play["courses"][:MOST_COURSES], "furthest": furthest[:MOST_QUESTIONS]}
    return Markup(render("self_play.html", self_play=self_play, plots=plots, **shown) if furthest else "")


@embedded_wide
def course(course: Course, *, width: float) -> Figure:
    """A panel for each cell, with the real and the drawn level in each round."""
    cells = course["cells"]
    columns = min(round(width / PANEL_INCHES), len(cells))
    rows = -(-len(cells) // columns)
    figure = Figure((width, 0.8 + (1.5 if rows > 1 else 2.2) * rows))
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, cell in zip(panels, cells, strict=False):
        rounds, levels = cell["rounds"], cell["levels"]
        real, low, high = np.array(
            [[one["real"][key] for key in ("value", "low", "high")] for one in levels], float
        ).T
        axes.fill_between(rounds, low, high, color=COLOURS[1], alpha=0.2, linewidth=0)
        axes.plot(rounds, real, ".-", color=COLOURS[1], markersize=4, label="People")
        axes.plot(
            rounds, [one["drawn"] for one in levels], ".-", color=COLOURS[0], markersize=4, label="Drawn"
        )
        axes.set_title(wrapped(cell["cell"], round(11 * width / columns)), size=9)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    for axes in panels[len(cells) :]:
        axes.remove()
    if course["measure"] != "mean":
        panels[0].set_ylim(-0.03, 1.03)
        panels[0].yaxis.set_major_formatter(PercentFormatter(1))
    figure.supxlabel("Round", size=9)
    figure.supylabel(short(course["measure"][0].upper() + course["measure"][1:], 40), size=9)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper right", ncols=2)
    return figure


@embedded
def shares(questions: list[QuestionShares]) -> Figure:
    """A dot for each option of each question."""
    levels = [level for question in questions for level in question["options"].values()]
    figure = Figure((4.6, 3.4))
    axes = figure.subplots()
    axes.axline((0, 0), slope=1, color=INK, linewidth=0.6)
    axes.scatter([one["real"]["value"] for one in levels], [one["drawn"] for one in levels], 12, alpha=0.6)
    axes.set(xlabel="Share among people", ylabel="Share among drawn answers", xlim=(0, None), ylim=(0, None))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(PercentFormatter(1, 0))
    return figure
