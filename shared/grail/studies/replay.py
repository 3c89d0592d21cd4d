"""Replaying a data set's own design: the same people, questions, conditions, order and groups."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import pandas as pd

from grail.core.answers import UNKNOWN, Answers
from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.randomness import id_keys, uniform
from grail.lm.interface import ModelFacts
from grail.report.page import render
from grail.studies.origin import Origin
from grail.studies.report import Reported, model_label, reported

MOST_LISTED = 12  # options of one question in the report


class Drawn(TypedDict):
    """The drawn answers to one question. `mean` and `sd` are for an ordered scale."""

    text: str
    people: int
    mean: float | None
    sd: float | None
    shares: dict[str, float]


class ReplayRecord(Reported):
    """A replay's results.json."""

    method: str
    people: int
    questions: dict[str, Drawn]
    withheld: int  # questions that too few people were asked


def some_people(design: Answers, people: int | None, seed: int) -> np.ndarray:
    """The rows of a random `people`, or of a few more where that would split a group."""
    if people is None:
        return np.arange(len(design))
    if not 1 <= people <= len(design.people):
        raise InputError(
            f"--people is {people:,}, and {design.name} has {len(design.people):,}. Give 1 to that."
        )
    turn = uniform(seed, "people", id_keys(design.people.index))[design.clusters]
    return np.flatnonzero((turn <= np.sort(turn)[people - 1])[design.person])


def units(design: Answers, rows_each: int) -> list[np.ndarray]:
    """The rows in parts of about `rows_each`, with each group whole."""
    cluster = design.clusters[design.person]
    sizes = np.bincount(cluster)
    part = pd.Series(((sizes.cumsum() - sizes) // rows_each)[cluster])
    return [rows for _, rows in sorted(part.groupby(part).indices.items())]


def decisions_of(drawn: Answers, masses: np.ndarray) -> pd.DataFrame:
    """Each row's drawn option, and the mean and variance of the distribution that it was drawn from."""
    width = masses.shape[1]
    scales = [
        np.pad(one.numbers, (0, width - len(one.options)), constant_values=np.nan) for one in drawn.questions
    ]
    numbers = np.array(scales)[drawn.question]
    placed = np.where(np.isnan(numbers), 0, masses)
    placed /= np.where(placed.any(axis=1), placed.sum(axis=1), np.nan)[:, None]
    mean = (placed * np.nan_to_num(numbers)).sum(axis=1)
    variance = (placed * (np.nan_to_num(numbers) - mean[:, None]) ** 2).sum(axis=1)
    return pd.DataFrame(
        {"option": drawn.option, "mean": mean, "variance": variance, "valid_mass": masses.sum(axis=1)}
    )


def replay_results(
    drawn: Answers,
    table: pd.DataFrame,
    method: str,
    model: ModelFacts,
    origin: Origin,
    cautions: Sequence[str],
    spent: float,
    seed: int,
) -> ReplayRecord:
    answered = drawn.rows[drawn.option != UNKNOWN].groupby("question")
    shown = [
        (drawn.questions[place], rows)
        for place, rows in answered
        if rows["person"].nunique() >= SMALLEST_GROUP
    ]
    questions: dict[str, Drawn] = {}
    for question, rows in shown:
        numbers, counts = (
            rows["number"].dropna(),
            np.bincount(rows["option"], minlength=len(question.options)),
        )
        questions[question.name] = {
            "text": question.text,
            "people": rows["person"].nunique(),
            "mean": float(numbers.mean()) if len(numbers) > 1 else None,
            "sd": float(numbers.std()) if len(numbers) > 1 else None,
            "shares": dict(zip(question.options, (counts / len(rows)).tolist(), strict=True)),
        }
    return {
        **reported("replay", f"A replay of {drawn.name}", table, model, origin, cautions, spent, seed),
        "method": method,
        "people": len(drawn.people),
        "questions": questions,
        "withheld": answered.ngroups - len(shown),
    }


def replay_report(results: ReplayRecord) -> str:
    label = model_label(results["model"])
    return render(
        "replay.html", **results, label=label, most_listed=MOST_LISTED, smallest_group=SMALLEST_GROUP
    )
