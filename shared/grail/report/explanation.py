"""The record of what drives a log's choices, its table, and its section of a report."""

import math
from collections.abc import Sequence
from typing import Literal, TypedDict

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from grail.causal.conjoint import Restriction
from grail.report.page import (
    COLOURS,
    GREY,
    INK,
    Mark,
    Picture,
    embedded_wide,
    intervals,
    render,
    short,
    wrapped,
)
from grail.report.results import Provenance

Measure = Literal["amce", "elasticity", "willingness_to_pay", "coefficient"]
MOST_ROWS = 60  # of a plot or a table


class Effect(TypedDict):
    """A row of `grail explain`. What the data cannot give is None, and `note` says why."""

    attribute: str
    level: str
    reference: str
    measure: Measure
    estimate: float | None
    low: float | None  # of the 95% interval
    high: float | None
    se: float | None
    item: str  # whose own coefficient or AMCE it is, if it is not shared
    causal: bool  # whether the data set declares the attribute random
    term: str  # a coefficient's whole name
    spread: float | None  # the standard deviation of people's tastes
    spread_low: float | None
    spread_high: float | None
    share_positive: float | None  # of people's tastes
    model: str
    note: str


class Explanation(TypedDict):
    effects: list[Effect]
    restrictions: list[Restriction]
    model: str | None  # whose coefficients they are
    members: dict[str, float]  # behind the elasticities, with their weights
    price: str | None  # the attribute in which willingness to pay is counted
    notes: list[str]


def effect(
    measure: Measure,
    attribute: str,
    *ends: float | None,
    level: str = "",
    reference: str = "",
    item: str = "",
    se: float | None = None,
    causal: bool = False,
    model: str = "",
    note: str = "",
) -> Effect:
    """`ends` is the estimate, and the two ends of its interval."""
    estimate, low, high, se = (None if one is None or math.isnan(one) else float(one) for one in (*ends, se))
    return {
        "attribute": attribute,
        "level": level,
        "reference": reference,
        "measure": measure,
        "estimate": estimate,
        "low": low,
        "high": high,
        "se": se,
        "item": item,
        "causal": causal,
        "term": "",
        "spread": None,
        "spread_low": None,
        "spread_high": None,
        "share_positive": None,
        "model": model,
        "note": note,
    }


def effects_table(explanation: Explanation) -> pd.DataFrame:
    table = pd.DataFrame(explanation["effects"], columns=list(Effect.__annotations__))
    return table.astype(
        {name: float for name, kind in Effect.__annotations__.items() if kind == float | None}
    )


def explanation_report(explanation: Explanation, about: Provenance) -> str:
    """A page of its own. The report of `run` has the same section."""
    return render("explained.html", explanation=explanation, results=about, explaining=EXPLAINING)


def shown(effects: Sequence[Effect], measure: Measure) -> list[Effect]:
    """A measure's rows in their own order. Of too many, those that are clearest."""
    rows = [one for one in effects if one["measure"] == measure]
    clarity = [abs(one["estimate"] or 0) / ((one["high"] or 0) - (one["low"] or 0) or np.inf) for one in rows]
    return [rows[number] for number in sorted(np.argsort(np.negative(clarity), kind="stable")[:MOST_ROWS])]


def label(row: Effect) -> str:
    level = f": {row['level']}, not {row['reference']}" if row["level"] else ", one more"
    return row["attribute"] + level + (f", on {row['item']}" if row["item"] else "")


def figures(value: float | None) -> str:
    """Three significant figures, as a coefficient may be in any unit."""
    if value is None:
        return "–"
    decimals = max(2 - math.floor(math.log10(abs(value))), 0) if abs(value) > 1e-12 else 0
    return f"{value:z,.{decimals}f}".replace("-", "−")


@embedded_wide
def amce_plot(rows: Sequence[Effect], *, width: float) -> Figure:
    """Each attribute's levels under its name and its reference, as conjoint studies show them."""
    lines: list[tuple[str, Effect | None]] = []
    for name, item in dict.fromkeys((row["attribute"], row["item"]) for row in rows):
        own = [row for row in rows if (row["attribute"], row["item"]) == (name, item)]
        heading = f"{name} of {item}" if item else name
        lines.append((wrapped(f"{heading}, against {own[0]['reference']}", round(6 * width)), None))
        lines += [(short(row["level"], round(5 * width)), row) for row in own]
    figure = Figure((width, 0.8 + 0.2 * len(lines) + 0.12 * sum(text.count("\n") for text, _ in lines)))
    axes = figure.subplots()
    axes.axvline(0, color=INK, linewidth=0.6)
    for is_causal, colour in ((True, COLOURS[0]), (False, GREY)):
        drawn = {place: row for place, (_, row) in enumerate(lines) if row and row["causal"] == is_causal}
        ends = [[row["estimate"], row["low"], row["high"]] for row in drawn.values()]
        value, low, high = 100 * np.array(ends, dtype=float).reshape(-1, 3).T
        axes.hlines(list(drawn), low, high, color=colour, linewidth=2)
        axes.plot(value, list(drawn), "o", color=colour, markersize=4)
    axes.set_yticks(range(len(lines)), [text for text, _ in lines])
    for text, (_, row) in zip(axes.get_yticklabels(), lines, strict=True):
        text.set_fontweight("normal" if row else "bold")
    axes.tick_params("y", length=0)
    axes.locator_params("x", nbins=round(width))
    axes.set(
        xlabel=wrapped("Change in the chance of being chosen, in points", round(6 * width)),
        ylim=(len(lines) - 0.5, -0.5),
    )
    return figure


def payment_plot(rows: Sequence[Effect], price: str) -> Picture:
    return intervals([_mark(label(row), row) for row in rows], f"Willingness to pay, in units of {price}")


def elasticity_plot(rows: Sequence[Effect]) -> Picture:
    marks = [_mark(f"{row['attribute']}: {row['level']}", row) for row in rows if not row["reference"]]
    return intervals(marks, "Change in the share, in %, for a rise of 1%")


@embedded_wide
def taste_plot(rows: Sequence[Effect], *, width: float) -> Figure:
    """How people divide over each term. Unlike the spreads, these shares have one unit."""
    liking = 100 * np.array([row["share_positive"] for row in rows], dtype=float)
    figure, places = Figure((width, 1.1 + 0.32 * len(rows))), np.arange(len(rows))
    axes = figure.subplots()
    axes.barh(places, liking, 0.6, color=COLOURS[2], label="Like it")
    axes.barh(places, 100 - liking, 0.6, left=liking, color=COLOURS[1], label="Dislike it")
    axes.set_yticks(places, [wrapped(row["term"], round(4.8 * width)) for row in rows])
    axes.set(xlabel="Share of people, in %", xlim=(0, 100), ylim=(len(rows) - 0.5, -0.5))
    figure.legend(loc="outside lower center", ncols=2)
    return figure


def _mark(text: str, row: Effect) -> Mark:
    return Mark(text, {**row, "value": row["estimate"]}, COLOURS[0] if row["causal"] else GREY)


EXPLAINING = {
    one.__name__: one for one in (shown, label, figures, amce_plot, payment_plot, elasticity_plot, taste_plot)
}
