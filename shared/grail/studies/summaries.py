"""Each question's results: who reached it, its cells, its gaps, and the effects of the conditions."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from grail.studies import contrasts
from grail.studies.contrasts import (
    NOT_ESTIMATED,
    Estimate,
    Weights,
    average,
    contrast,
    difference,
    regression,
)
from grail.studies.origin import Unseen
from grail.studies.power import Spread, spread
from grail.studies.questions import Decision, StudyQuestion
from grail.studies.questions.measure import ON_SCALE, Details, Measure, Outcomes
from grail.studies.selection import Selection
from grail.studies.study import Study

MAIN = "_main"  # marks the rows that are summarised, in a table that holds other variants too
SPREADS_TRIED = 4  # of a choice's options, those whose shares are nearest a half


class Cell(Estimate, Details):
    cell: dict[str, str]
    shares: list[Estimate]
    distribution: list[float] | None


class Summary(TypedDict):
    """The results of one measure: a question, a part of one, or something that is worked out from them."""

    of: str  # the question in the study file
    label: str  # among that question's other measures
    values: list[str]
    is_numeric: bool
    span: float
    measure: str
    note: str
    typical: dict[str, str]  # a reply for each theme
    reached: int | None  # real people who were asked it
    share_answering: (
        float | None
    )  # of all people, those who were asked it and did not answer beside its scale
    most_times: int  # that one person was asked it in one condition
    selected: dict[str, list[str]]  # by condition: the answers through which it may decide who is asked
    cells: list[Cell]
    by: dict[str, list[Cell]]  # for each randomiser and loop, a cell for each level
    gaps: list[Estimate]
    effects: list[Estimate]
    regression: list[Estimate]
    valid_mass: float | None
    spread: Spread | None


def measures_of(decisions: pd.DataFrame, questions: Sequence[StudyQuestion]) -> dict[str, list[Measure]]:
    """By question. Each measure's rows have only their own part's cells, since a survey has thousands."""
    own = {
        part.name: list(part.cells(Decision(np.zeros(len(part.values)))))
        for question in questions
        for part in question.parts
    }
    common = decisions.drop(columns=list({*itertools.chain(*own.values())}), errors="ignore")
    places, cells = decisions.groupby("question").indices, dict(decisions.items())

    def rows_of(part: str) -> pd.DataFrame:
        rows = places.get(part, np.arange(0))
        taken = pd.DataFrame({name: cells[name].array[rows] for name in own[part]}, index=range(len(rows)))
        return pd.concat([common.iloc[rows].reset_index(drop=True), taken], axis="columns")

    return {
        question.name: question.measures({part.name: rows_of(part.name) for part in question.parts})
        for question in questions
        if question.parts
    }


def summaries(
    study: Study, measures: Mapping[str, Sequence[Measure]], people: int, unseen: Sequence[Unseen] = ()
) -> dict[str, Summary]:
    """By measure, of `people` in all. No effect or gap is estimated that rests on an `unseen` level."""
    selection, found = Selection(study), {}
    for name, own in measures.items():
        question = study.reported[name]
        selected, parts = selection.of(question), [part.name for part in question.parts]
        for measure in own:
            about = [measure.name] if measure.name in parts else parts
            blind = {(one["name"], one["level"]) for one in unseen if one["question"] in about}
            found[measure.name] = _summary(study, name, measure, people, selected, blind)
    return found


def main_rows(measure: Measure) -> pd.DataFrame:
    return measure.rows[measure.rows[MAIN]] if MAIN in measure.rows else measure.rows


def factor_levels(study: Study) -> dict[str, list[str]]:
    return {name: list(factor.levels) for name, factor in study.factors.items()}


def flow_levels(study: Study, rows: pd.DataFrame) -> dict[str, list[str]]:
    """The randomisers and loops under two or more of whose levels these answers were given.

    An answer from before a randomiser has no level of it, and so no part in its effects.
    """
    loops = [name for block in study.blocks.values() if block.loop for name in block.loop.levels]
    met = {name: set(rows[name].dropna().unique()) for name in [*study.paths.arms, *loops] if name in rows}
    levels = {name: [one for one in study.paths.levels[name] if one in own] for name, own in met.items()}
    return {name: own for name, own in levels.items() if len(own) > 1}


def designs_of(study: Study, rows: pd.DataFrame) -> list[dict[str, list[str]]]:
    """The conditions whose effects are estimated together: the factors, and each randomiser or loop alone."""
    return [factor_levels(study), *({name: levels} for name, levels in flow_levels(study, rows).items())]


def _summary(
    study: Study,
    question: str,
    measure: Measure,
    people: int,
    selected: dict[str, list[str]],
    blind: Collection[tuple[str, str | None]],
) -> Summary:
    rows, outcomes = main_rows(measure), measure.outcomes
    factors, on_the_way, is_numeric = factor_levels(study), flow_levels(study, rows), None in outcomes
    is_published = bool(study.human and study.gap and study.gap.question == measure.name)
    found_gaps = gaps(rows, study, outcomes, study if is_published else None)
    if has_no_gap := bool(study.gap and {study.gap.trait, study.gap.factor} & {name for name, _ in blind}):
        found_gaps = [{**gap, **NOT_ESTIMATED} for gap in found_gaps]
    found = [] if study.gap and len(factors) == 1 else effects(rows, factors, outcomes, unseen=blind)
    for name, levels in on_the_way.items():
        found += effects(rows, {name: levels}, outcomes, unseen=blind)
    selected = {name: through for name, through in selected.items() if name in factors or name in on_the_way}
    for one in [*found_gaps, *found]:
        names = one["effect"].split(" × ") if "effect" in one else [study.gap and study.gap.factor]
        if not selected.keys().isdisjoint(names):
            one["selected"] = True
    groups = {name: listed for name, listed in study.traits.items() if listed}
    reached, answered = rows["source_id"].nunique(), rows[rows[next(iter(outcomes.values()))].notna()]
    on_scale = answered[ON_SCALE].mean() if ON_SCALE in rows else 1
    return {
        "of": question,
        "label": measure.label,
        "values": list(measure.values),
        "is_numeric": is_numeric,
        "span": measure.span,
        "measure": measure.mean if is_numeric else f"share answering '{next(iter(outcomes))}'",
        "note": measure.note,
        "typical": dict(measure.typical),
        "reached": reached,
        "share_answering": float(reached / people * on_scale) if len(answered) else 0,
        "most_times": int(rows.groupby(["person_id", *factors]).size().max()) if len(rows) else 0,
        "selected": selected,
        "cells": _cells(measure, rows, groups | factors, study if is_published else None),
        "by": {name: _cells(measure, rows, {name: levels}, None) for name, levels in on_the_way.items()},
        "gaps": found_gaps,
        "effects": found,
        "regression": regression(rows, partisan(rows, study)) if is_published and not has_no_gap else [],
        "valid_mass": valid_mass(rows),
        "spread": _spread(rows, study, outcomes, list(on_the_way)[-1:]),
    }


def valid_mass(rows: pd.DataFrame) -> float | None:
    """None for free text, and where no one was asked."""
    return float(rows["valid_mass"].mean()) if "valid_mass" in rows and len(rows) else None


def _spread(rows: pd.DataFrame, study: Study, outcomes: Outcomes, within: Sequence[str]) -> Spread | None:
    """That of the mean, or of the option whose share varies most."""
    columns = ["mean"] if None in outcomes else list(outcomes.values())
    columns = sorted(columns, key=lambda column: abs(rows[column].mean() - 0.5))[:SPREADS_TRIED]
    found = filter(None, (spread(rows, study, column, within) for column in columns))
    return max(found, key=lambda one: one["sd"], default=None)


def _cells(
    measure: Measure, rows: pd.DataFrame, levels: Mapping[str, Sequence[str]], published: Study | None
) -> list[Cell]:
    place, count = contrasts.cell_of(rows, levels)
    means = {key: contrasts.CellMeans(rows, place, count, one) for key, one in measure.outcomes.items()}
    own, weights = rows.index.to_numpy(), contrasts.survey_weights(rows)
    place = np.where(np.isnan(measure.chances[own, 0]), -1, place)
    gap, human = (published.gap, published.human) if published else (None, None)
    cells: list[Cell] = []
    for number, combination in enumerate(itertools.product(*levels.values())):
        cell, inside = dict(zip(levels, combination, strict=True)), np.flatnonzero(place == number)
        found = {option: each.contrast(np.eye(1, count, number)[0]) for option, each in means.items()}
        if (mean := found.get(None)) and mean["low"] is not None and mean["high"] is not None:
            mean["low"], mean["high"] = max(mean["low"], measure.ends[0]), min(mean["high"], measure.ends[1])
        cells.append(
            {
                "cell": cell,
                "option": next(iter(found)),
                **next(iter(found.values())),
                "shares": [{"option": option, **one} for option, one in found.items() if option is not None],
                "distribution": None,
                "human": human.means[cell[gap.trait]][cell[gap.factor]] if gap and human else None,
            }
        )
        if len(inside):
            cells[-1]["distribution"] = np.average(measure.chances[own[inside]], 0, weights[inside]).tolist()
            cells[-1].update(measure.details(own[inside], weights[inside]) if measure.details else {})
    return cells


def effects(
    rows: pd.DataFrame,
    factors: Mapping[str, Sequence[Any]],
    outcomes: Outcomes,
    within: Weights | None = None,
    unseen: Collection[tuple[str, str | None]] = (),
) -> list[Estimate]:
    return [
        {"option": option, **effect}
        for option, outcome in (outcomes.items() if factors else ())
        for effect in contrasts.factorial_effects(rows, factors, within, outcome, unseen)
    ]


def gaps(rows: pd.DataFrame, study: Study, outcomes: Outcomes, beside: Study | None) -> list[Estimate]:
    """Each group's gap, and last their unweighted average, for one option after another."""
    if not study.gap:
        return []
    groups, human = study.traits[study.gap.trait], human_rows(beside) if beside and beside.human else None
    found: list[Estimate] = []
    for option, outcome in outcomes.items():
        for name, chosen in [*((group, [group]) for group in groups), ("Average", groups)]:
            weights = gap_weights(study, chosen)
            people = None if human is None else contrast(human, weights)["value"]
            found.append(
                {"option": option, "group": name, **contrast(rows, weights, outcome), "human": people}
            )
    return found


def partisan(rows: pd.DataFrame, study: Study) -> dict[str, pd.Series]:
    assert study.gap
    return {"SameP": rows["same_group"], "SelfP": rows[study.gap.trait] == study.traits[study.gap.trait][0]}


def gap_weights(study: Study, groups: Sequence[str] = ()) -> Weights:
    assert study.gap
    groups = groups or study.traits[study.gap.trait]
    return {study.gap.trait: average(groups), "same_group": difference(True, False)}


def human_rows(study: Study) -> pd.DataFrame:
    assert study.gap and study.human
    return pd.DataFrame(
        {study.gap.trait: group, "same_group": group == level, "mean": mean, "source_id": "published"}
        for group, means in study.human.means.items()
        for level, mean in means.items()
    )
