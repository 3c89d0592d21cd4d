"""Replaying a data set's own design: the same people, questions, conditions, order and groups."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypedDict

import numpy as np
import pandas as pd

from grail.core.answers import UNKNOWN, Answers, count_arms
from grail.core.errors import InputError
from grail.core.limits import MOST_ANSWER_ROWS, SMALLEST_GROUP
from grail.core.randomness import id_keys, uniform
from grail.core.text import column_name, quoted
from grail.lm.interface import ModelFacts
from grail.logs.answers import AnswerSet, load_answers
from grail.logs.tables import Table
from grail.report.page import render
from grail.studies.origin import Origin
from grail.studies.report import Reported, model_label, reported

MOST_LISTED = 12  # options of one question in the report


class Drawn(TypedDict):
    """The drawn answers to one question. `mean` and `sd` are for an ordered scale."""

    text: str
    people: int
    arms: int  # groups of people, for planning a study
    mean: float | None
    sd: float | None
    shares: dict[str, float]


class ReplayRecord(Reported):
    """A replay's results.json."""

    method: str
    people: int
    questions: dict[str, Drawn]
    withheld: int  # questions that too few people were asked


def put_to(survey: AnswerSet, pool: Table) -> AnswerSet:
    """The survey's questions, unanswered, for each person in the pool. The pool gives their conditions."""
    keys, conditions = survey.keys(), list(survey.conditions)
    asked = pd.Index(keys["question"].unique(), name="question")
    is_plain = (
        len(survey) == len(survey.people) * len(asked)
        and not keys.duplicated(["person_id", "question"]).any()
        and not {"group", "round"} & set(keys)
        and not (survey.conditions.groupby(survey.person).nunique() > 1).any(axis=None)
    )
    if not is_plain:
        raise InputError(
            f"With --pool, a replay needs everyone in {survey.name} to meet each question once, alone and in "
            "one condition. Leave --pool out, or play a study file that describes the design."
        )
    if lacking := [name for name in conditions if name not in pool.cells]:
        raise InputError(
            f"{pool.name} has no column {quoted(lacking)}, which {survey.name} has as a condition. Add each "
            "person's level, and give those who have answered the level that they had."
        )
    if (count := len(pool.cells) * len(asked)) > MOST_ANSWER_ROWS:
        raise InputError(
            f"{pool.name} would give {count:,} answers, and the limit is {MOST_ANSWER_ROWS:,}. "
            "List fewer people."
        )
    order = keys.groupby("question")[["step"] if "step" in keys else []].mean().rank(method="first")
    rows = pool.cells[["person_id", *conditions]].merge(order.reset_index(), how="cross").assign(answer=None)
    # A question that comes before a randomiser has no level of it.
    has_level = survey.conditions.notna().groupby(keys["question"].to_numpy()).any()
    for name in conditions:
        pool.check(
            pool.cells[name].isna() & survey.conditions[name].notna().all(),
            name,
            "the level is empty. Fill it in.",
        )
        rows[name] = rows[name].where(rows["question"].map(has_level[name]))
    # A pool that holds real answers must not pass them on as traits.
    people = pool.cells.drop(columns=[*conditions, *map(column_name, asked)], errors="ignore")
    typed = {**survey.people, **survey.conditions}
    labels = [name for name, cells in typed.items() if cells.dtype != float and name in pool.cells]
    description = {"name": survey.name, "roles": {"categorical": labels}}
    design = load_answers({"answers": rows, "people": people, "description": description}, survey.questions)
    return replace(design.on_scales(survey.questions), description=survey.description)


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
            "arms": count_arms(rows["person"].to_numpy(), drawn.conditions.loc[rows.index]),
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
