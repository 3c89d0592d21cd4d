"""The part of a report that scores respondents on answers, and its plots."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from grail.evaluation.answers import Effect, Scores
from grail.report.comparison_tables import answer_tables, answer_views, ranking
from grail.report.page import COLOURS, GREY, INK, embedded, short
from grail.report.results import AnswerScores
from grail.report.self_play import self_play_section

MOST_EFFECTS = 30  # in the table. results.json has them all.
MEANINGS = {
    "uniform": "every option alike",
    "other questions": "how like questions were answered",
    "shares": "by question and condition",
    "logit": "a logit for each question",
    "trees": "boosted trees",
    "network": "any answer from the others",
    "auto": "a pool of logit, trees and network",
    "language": "a tuned language model",
}


def as_choices(answers: AnswerScores, scores: Scores) -> dict[str, Any]:
    """The keys that the plots of choices read, since a question is a slate of its answers."""
    return {**answers, "policies": scores["respondents"]}


def largest_effects(answers: AnswerScores) -> list[Effect]:
    """By real and predicted size together, since picking by either would make that one look larger."""
    effects = answers["no_answers"]["effects"]
    sizes = [
        (abs(one["real"]["value"]) + abs(one["predicted"][answers["main"]]["value"])) / one["deviation"]
        for one in effects
    ]
    return [effects[place] for place in np.sort(np.argsort(sizes)[::-1][:MOST_EFFECTS])]


@embedded
def effects(answers: AnswerScores) -> Figure:
    found, figure = answers["no_answers"]["effects"], Figure((4.6, 4.0))
    axes = figure.subplots()
    scale = np.array([one["deviation"] for one in found])
    real, low, high = (
        np.array([one["real"][key] for one in found], float) / scale for key in ("value", "low", "high")
    )
    for name, colour in ((answers["baseline"], GREY), (answers["main"], COLOURS[0])):
        predicted = np.array([one["predicted"][name]["value"] for one in found]) / scale
        if name == answers["main"]:
            axes.hlines(predicted, low, high, color=colour, linewidth=0.8, alpha=0.5)
        axes.plot(real, predicted, "o", color=colour, markersize=4, label=short(name))
    axes.axline((0, 0), slope=1, color=INK, linewidth=0.6)
    axes.set(
        xlabel="Real effect, in standard deviations", ylabel="Predicted effect", title="Effects of conditions"
    )
    ends = [*axes.get_xlim(), *axes.get_ylim()]
    axes.set(xlim=(min(ends), max(ends)), ylim=(min(ends), max(ends)))
    figure.legend(loc="outside lower center", ncols=2, reverse=True)
    return figure


HELPERS = {
    "views": answer_views,
    "tables": answer_tables,
    "ranking": ranking,
    "as_choices": as_choices,
    "largest_effects": largest_effects,
    "effects": effects,
    "self_play": self_play_section,
    "meanings": MEANINGS,
}
