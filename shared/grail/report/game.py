"""The report of a game."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from grail.core.study import fill
from grail.report.figures import COLOURS, INK, embedded, short
from grail.report.page import render

MOST_CURVES = len(COLOURS)


def game_report(results: Mapping[str, Any]) -> str:
    model = model_label(results["model"])
    return render(
        "game.html",
        **results,
        label=model,
        wordings=_wordings(results["studies"][results["main"]["study_framing"]]),
        most_curves=MOST_CURVES,
        distributions=lambda question, cells: _distributions(question, cells, model),
        intervals=lambda estimates, key, axis: _intervals(estimates, key, axis, model),
    )


def model_label(model: Mapping[str, Any]) -> str:
    count = model["parameters"]
    if count is None:
        return f"{model['name']}, size not known"
    unit, letter = (1e9, "B") if count >= 1e9 else (1e6, "M")
    return f"{model['name']}, {count / unit:.3g}{letter} parameters"


def _wordings(study: Mapping[str, Any]) -> dict[str, str]:
    """Each question's text, with what varies in square brackets."""
    blanks = {name: f"[{name}]" for name in [*study.get("factors", ()), *study.get("traits", ())]}
    return {question["name"]: fill(question["text"], blanks) for question in study["questions"]}


@embedded
def _distributions(question: Mapping[str, Any], cells: Sequence[Mapping[str, Any]], model: str) -> Figure:
    figure = Figure(figsize=(8, 2.8))
    axes = figure.subplots()
    places, width = np.arange(len(question["values"])), 0.8 / len(cells)
    bars = [
        axes.bar(places + (index + 0.5) * width - 0.4, cell["distribution"], width)
        for index, cell in enumerate(cells)
    ]
    step = len(places) // 21 + 1
    axes.set_xticks(places[::step], [short(value, 18) for value in question["values"][::step]])
    axes.set(xlabel="Answer", ylabel="Probability", title=model[-80:])
    labels = [short(" / ".join(cell["cell"].values()) or "Everyone", 36) for cell in cells]
    figure.legend(
        [each[0] for each in bars],
        labels,
        title=short(" / ".join(cells[0]["cell"]), 36),
        loc="outside right upper",
    )
    return figure


@embedded
def _intervals(estimates: Sequence[Mapping[str, Any]], key: str, axis: str, model: str) -> Figure:
    figure = Figure(figsize=(8, 1 + 0.3 * len(estimates)))
    axes = figure.subplots()
    axes.axvline(0, color=INK, linewidth=0.6)
    marks = {}
    for row, estimate in enumerate(estimates):
        if estimate["low"] is not None:
            axes.plot([estimate["low"], estimate["high"]], [row, row], color=COLOURS[0])
        if estimate["value"] is not None:
            (marks["Simulated"],) = axes.plot(estimate["value"], row, "o", color=COLOURS[0])
        if estimate.get("human") is not None:
            (marks["People"],) = axes.plot(estimate["human"], row, "D", color=COLOURS[1])
    axes.set_yticks(range(len(estimates)), [short(each[key], 48) for each in estimates])
    axes.set(xlabel=axis, title=model[-80:], ylim=(len(estimates) - 0.5, -0.5))
    if "People" in marks:
        figure.legend(marks.values(), marks, loc="outside right upper")
    return figure
