"""The report of `compare`."""

from collections.abc import Mapping
from typing import Any

from grail.evaluation.baseline import renamed
from grail.evaluation.verdict import standing
from grail.report.comparison_tables import MEASURES, Table, choice_tables, opinion_tables, ranking
from grail.report.figures import COLOURS, GREY, Mark, Picture, intervals, saved
from grail.report.page import render
from grail.report.run import meanings

SHADES = {"better": COLOURS[2], "tied": GREY, "worse": COLOURS[5]}


def comparison_report(results: Mapping[str, Any]) -> str:
    return render(
        "compare.html",
        results={**results, "policies": renamed(results["policies"], results["baseline"])},
        choice_tables=choice_tables(results),
        opinion_tables=opinion_tables(results),
        measures=MEASURES,
        meanings=meanings(results["baseline"]),
        standing=standing,
        ranking=ranking,
        gains=gains,
    )


def gains(table: Table) -> Picture:
    gaps = {
        name: method["minus"][table.reference]["log_loss"]
        for name, method in table.groups[0]["methods"].items()
        if name != table.reference and "log_loss" in method
    }
    marks = [Mark(name, saved(gap), SHADES[standing(gap)]) for name, gap in gaps.items()]
    return intervals(marks, f"Log-loss saved over {table.reference} (right is better)")
