"""The report of a game."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from grail.core.limits import SMALLEST_GROUP
from grail.report.page import COLOURS, GREY, WIDE, Mark, embedded_wide, intervals, render, short, sign
from grail.studies.contrasts import comparisons, is_clear
from grail.studies.study import fill

MOST_CURVES = len(COLOURS)
MOST_DRAWN = 6 * MOST_CURVES  # cells of one question
MOST_MARKS = 30  # effects in one figure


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
        intervals=lambda estimates, axis: intervals(_marks(estimates), axis, model),
        most_marks=MOST_MARKS,
        smallest_group=SMALLEST_GROUP,
        is_clear=is_clear,
        **_findings(results),
    )


def model_label(model: Mapping[str, Any]) -> str:
    count = model["parameters"]
    if count is None:
        return f"{model['name']}, size not known"
    unit, letter = (1e9, "B") if count >= 1e9 else (1e6, "M")
    return f"{model['name']}, {count / unit:.3g}{letter} parameters"


def _findings(results: Mapping[str, Any]) -> dict[str, Any]:
    """The differences that are clear after Holm's adjustment, the clearest first."""
    tested = [one for one in comparisons(results) if one.estimate["p"] is not None]
    clear = sorted((one for one in tested if is_clear(one.estimate)), key=lambda one: one.estimate["p"])
    return {
        "own_tests": sum(not one.of_variants for one in tested),
        "findings": [one for one in clear if not one.of_variants],
        "shifts": [one for one in clear if one.of_variants],
    }


def _marks(estimates: Sequence[Mapping[str, Any]]) -> list[Mark]:
    """Gaps or effects, in their order. Of too many, those with the smallest p."""
    is_named = len({(one["option"], one.get("effect")) for one in estimates}) == len(estimates)
    order = sorted(range(len(estimates)), key=lambda i: 2 if estimates[i]["p"] is None else estimates[i]["p"])
    marks = []
    for one in (estimates[index] for index in sorted(order[:MOST_MARKS])):
        label = one.get("group") or one["effect" if is_named else "change"]
        label = label if one["option"] is None else f"{one['option']}: {label}"
        marks.append(Mark(label, one, COLOURS[0] if is_clear(one) else GREY))
    return marks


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
