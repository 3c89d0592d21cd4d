"""The report of `validate`."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from grail.report.page import COLOURS, GREY, INK, embedded_wide, number, render, wrapped
from grail.validation.agreement import Aspect, Check
from grail.validation.estimates import EstimateRow
from grail.validation.results import PLURALS, QuestionResult, ValidationRecord

MOST_ROWS = 30  # of a plot
MOST_DETAILED = 200  # questions. The files hold them all.
STANDINGS = {"agrees": COLOURS[2], "differs": COLOURS[5], "undecided": GREY}
AXES: dict[Aspect, str] = {
    "mean": "Simulated less real mean, in real standard deviations",
    "spread": "Simulated over real standard deviation",
    "distribution": "Largest gap in a share, cumulative on a scale",
    "effect": "Simulated less real effect, in the answer's units",
}


def validation_report(results: ValidationRecord) -> str:
    questions = list(results["questions"].values())
    plotted = {
        aspect: [
            (one["question"], check)
            for one in questions
            for check in one["checks"]
            if check["aspect"] == aspect
        ]
        for aspect in AXES
    }
    return render(
        "validation.html",
        results=results,
        questions=questions[:MOST_DETAILED],
        plurals=PLURALS,
        plotted={aspect: checks for aspect, checks in plotted.items() if checks},
        most_rows=MOST_ROWS,
        plot=_plot,
        side_by_side=_side_by_side,
        figures=_figures,
    )


def _side_by_side(question: QuestionResult) -> dict[str, dict[str, EstimateRow]]:
    """By contrast, then by basis."""
    rows: dict[str, dict[str, EstimateRow]] = {}
    for row in question["estimates"]:
        rows.setdefault(row["contrast"], {})[row["basis"]] = row
    return rows


def _figures(value: float | None) -> str:
    """Answers may be on any scale, so the digits follow the size."""
    size = abs(value or 0)
    return number(value, ",.0f" if size >= 1000 else ".1f" if size >= 100 else ".2f" if size >= 1 else ".3f")


@embedded_wide
def _plot(checks: Sequence[tuple[str, Check]], *, width: float) -> Figure:
    """A row for each check, over its margin. Of too many, an even spread from the lowest to the highest."""
    checks = sorted(checks, key=lambda one: one[1]["value"])
    if len(checks) > MOST_ROWS:
        checks = [checks[round(row * (len(checks) - 1) / (MOST_ROWS - 1))] for row in range(MOST_ROWS)]
    labels = [
        wrapped(f"{name}, {one['label']}" if one["label"] else name, round(4.8 * width))
        for name, one in checks
    ]
    figure = Figure((width, 1.1 + len(checks) * (0.34 if any("\n" in label for label in labels) else 0.22)))
    axes, dots, aspect = figure.subplots(), {}, checks[0][1]["aspect"]
    axes.axvline(aspect == "spread", color=INK, linewidth=0.6)
    for row, (_, check) in enumerate(checks):
        least, most, colour = *check["margin"], STANDINGS[check["standing"]]
        axes.barh(row, most - least, 1, least, color=STANDINGS["agrees"], alpha=0.12, linewidth=0)
        if check["low"] is not None and check["high"] is not None:
            axes.plot([check["low"], check["high"]], [row, row], color=colour, linewidth=2)
        (dots[check["standing"]],) = axes.plot(check["value"], row, "o", color=colour, markersize=5)
    axes.use_sticky_edges = False
    axes.set_yticks(range(len(checks)), labels)
    axes.locator_params("x", nbins=round(width) - 1)
    axes.set(xlabel=wrapped(AXES[aspect], round(8.5 * width)), ylim=(len(checks) - 0.5, -0.5))
    figure.legend(dots.values(), dots, loc="outside lower center", ncols=3)
    return figure
