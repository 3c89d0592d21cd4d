"""The report of a game."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from grail.core.templates import fill
from grail.report.figures import COLOURS, WIDE, Mark, embedded_wide, intervals, short, sign
from grail.report.page import render

MOST_CURVES = len(COLOURS)
MOST_DRAWN = 6 * MOST_CURVES  # cells of one question


def game_report(results: Mapping[str, Any]) -> str:
    model = model_label(results["model"])
    return render(
        "game.html",
        **results,
        label=model,
        wordings=_wordings(results["studies"][results["main"]["study_framing"]]),
        most_curves=MOST_CURVES,
        most_drawn=MOST_DRAWN,
        distributions=lambda question, cells: _distributions(question, cells, model),
        intervals=lambda estimates, key, axis: intervals(
            [Mark(one[key], one) for one in estimates], axis, model
        ),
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


@embedded_wide
def _distributions(
    question: Mapping[str, Any], cells: Sequence[Mapping[str, Any]], model: str, *, width: float
) -> Figure:
    across, values = (2 if width == WIDE else 1), question["values"]
    step = len(values) // round(2.8 * width) + 1 if question["is_numeric"] else 1
    ticks = [short(value, 22) for value in values[::step]]
    is_crowded = max(map(len, ticks)) * len(ticks) > 11 * width
    figure = Figure((width, 2.8 + 0.9 * is_crowded + 0.2 * math.ceil(len(cells) / across)))
    axes = figure.subplots()
    places, thickness = np.arange(len(values)), 0.8 / len(cells)
    bars = [
        axes.bar(places + (index + 0.5) * thickness - 0.4, cell["distribution"], thickness)[0]
        for index, cell in enumerate(cells)
    ]
    axes.set_xticks(places[::step], ticks, rotation=90 if is_crowded else 0)
    axes.set(xlabel="Answer", ylabel="Probability")
    sign(figure, model)
    labels = [short(" / ".join(cell["cell"].values()) or "Everyone", 44) for cell in cells]
    title = short(" / ".join(cells[0]["cell"]), 44)
    figure.legend(bars, labels, title=title, loc="outside lower center", ncols=across)
    return figure
