"""The report of `compare`."""

from collections.abc import Mapping
from typing import Any

from matplotlib.figure import Figure

from grail.evaluation.verdict import standing
from grail.report.comparison_tables import MEASURES, Table, choice_tables, opinion_tables
from grail.report.figures import COLOURS, INK, embedded, short
from grail.report.page import render
from grail.report.run import MEANINGS

SHADES = {"better": COLOURS[2], "tied": COLOURS[6], "worse": COLOURS[5]}


def comparison_report(results: Mapping[str, Any]) -> str:
    return render(
        "compare.html",
        results=results,
        choice_tables=choice_tables(results),
        opinion_tables=opinion_tables(results),
        measures=MEASURES,
        meanings=MEANINGS,
        standing=standing,
        verdict=verdict,
        gains=gains,
    )


def verdict(table: Table) -> dict[str, Any]:
    """In words: who leads on log-loss, who cannot be told from the leader, and who beats the reference."""
    methods = {name: table.groups[0]["methods"][name] for name in table.scored_methods}
    leader = min(methods, key=lambda name: methods[name]["log_loss"]["value"])

    def stand(rank: str, rival: str) -> list[str]:
        others = (name for name in methods if name != rival)
        return [name for name in others if standing(methods[name]["minus"][rival]["log_loss"]) == rank]

    return {
        "leader": leader,
        "log_loss": methods[leader]["log_loss"]["value"],
        "tied_with_leader": stand("tied", leader),
        "better": stand("better", table.reference),
        "worse": stand("worse", table.reference),
    }


@embedded
def gains(table: Table) -> Figure:
    gaps = {
        name: method["minus"][table.reference]["log_loss"]
        for name, method in table.groups[0]["methods"].items()
        if name != table.reference and "log_loss" in method
    }
    figure = Figure((9, 0.7 + 0.28 * len(gaps)))
    axes = figure.subplots()
    for row, gap in enumerate(gaps.values()):
        axes.plot(-gap["value"], row, "o", color=SHADES[standing(gap)])
        if gap["low"] is not None:
            axes.plot([-gap["low"], -gap["high"]], [row, row], color=SHADES[standing(gap)], linewidth=2)
    axes.axvline(0, color=INK, linewidth=0.6)
    axes.set_yticks(range(len(gaps)), [short(name, 40) for name in gaps])
    axes.set(ylim=(len(gaps) - 0.5, -0.5), xlabel=f"Log-loss saved over {table.reference} (right is better)")
    return figure
