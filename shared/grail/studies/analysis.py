"""What a game found: each question's results, the changes between variants, and which tests are clear."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypedDict

import pandas as pd

from grail.studies import contrasts
from grail.studies.contrasts import Estimate, Weights, contrast, difference, regression
from grail.studies.design import Design, Variant
from grail.studies.design_results import DesignResults, design_results, design_tests
from grail.studies.origin import Unseen
from grail.studies.play import is_under, under
from grail.studies.questions.measure import Measure, Outcomes, joined
from grail.studies.study import WEIGHT, Study
from grail.studies.summaries import (
    MAIN,
    Summary,
    designs_of,
    effects,
    gap_weights,
    gaps,
    human_rows,
    main_rows,
    measures_of,
    partisan,
    summaries,
    valid_mass,
)

ALPHA = 0.05


class Measures(TypedDict):
    """The main question under one variant."""

    mean: Estimate
    means: list[Estimate]
    gaps: list[Estimate]
    effects: list[Estimate]
    valid_mass: float | None


class Compared(Measures):
    name: str
    change: Estimate | None
    changes: list[Estimate]


class Crossed(Measures):
    pool: str
    framing: str
    year: int | None


class Factorial(TypedDict):
    cells: list[Crossed]
    effects: list[Estimate]
    regressions: dict[str, list[Estimate]] | None


class Target(TypedDict):
    question: str
    outcome: str
    is_gap: bool


class Analysis(DesignResults):
    target: Target
    people: int
    weighted: bool
    questions: dict[str, Summary]
    methods: list[Compared]
    ablation: list[Compared]
    sensitivity: list[Compared]
    factorial: Factorial | None
    tests: int


def analyse(decisions: pd.DataFrame, design: Design, unseen: Sequence[Unseen] = ()) -> Analysis:
    """No effect or gap is estimated that rests on a level which is `unseen` by the model."""
    study = design.study
    if study.gap:
        decisions = decisions.assign(same_group=decisions[study.gap.trait] == decisions[study.gap.factor])
    if WEIGHT in decisions:  # each pool's are on a scale of its own
        scales = decisions.groupby("pool")[WEIGHT].transform("mean")
        decisions = decisions.assign(**{WEIGHT: decisions[WEIGHT] / scales})
    pools = list(decisions["pool"].unique())
    decisions = joined(decisions, {MAIN: is_under(decisions, design.main, pools[0])})
    if study.joins:
        unseen = [*unseen, *(one for join in study.joins for one in join.unseen(unseen, decisions))]
        copied = [rows for join in study.joins for rows in join.decisions(decisions)]
        decisions = pd.concat([decisions, *copied], ignore_index=True)
    measures = measures_of(decisions, list(study.reported.values()))
    people = int(decisions["source_id"][decisions[MAIN]].nunique())
    questions = summaries(study, measures, people, unseen)
    by_name = {one.name: one for own in measures.values() for one in own}
    name = _main_question(study, questions)
    target = _Target(study, by_name[name])
    main = {part.name: main_rows(by_name[part.name]) for part in study.reported_parts if part.name in by_name}
    compare = partial(_compare, rows := by_name[name].rows, pool=pools[0], target=target)
    results: Analysis = {
        "target": {"question": name, "outcome": target.outcome, "is_gap": bool(study.gap)},
        "people": people,
        "weighted": WEIGHT in decisions,
        "questions": questions,
        "methods": compare(design.by_method() if len(design.methods) > 1 else {}),
        "ablation": compare(design.ablated()),
        "sensitivity": compare(design.reworded()),
        "factorial": _factorial(rows, design, pools, target) if len(design.studies) > 1 else None,
        **design_results(
            study,
            main,
            lambda part: designs_of(study, main[part.name]),
            gap_weights(study) if study.gap else {},
            unseen,
        ),
        "tests": 0,
    }
    return {**results, "tests": contrasts.adjust([one.estimates for one in comparisons(results)])}


@dataclass(frozen=True)
class Comparison:
    """One tested difference. The two options of a question that has no others share one."""

    question: str
    label: str
    estimates: Sequence[Estimate]
    of_variants: bool = False  # and not of the study's own conditions

    @property
    def estimate(self) -> Estimate:
        return self.estimates[0]

    @property
    def name(self) -> str:
        option = self.estimate.get("option")
        return self.label if option is None else f"{self.label}, share answering '{option}'"


def comparisons(results: Analysis) -> Iterator[Comparison]:
    """Every gap and effect of every question and option, and every change between variants."""
    for name, question in results["questions"].items():
        own = [(f"Gap, {gap['group']}", gap) for gap in question["gaps"]]
        yield from _by_option(name, own + _labelled(question["effects"]), of_variants=False)
    yield from (Comparison(question, label, [one]) for question, label, one in design_tests(results))
    changes = _labelled(results["factorial"]["effects"]) if results["factorial"] else []
    for rows in (results["methods"], results["ablation"], results["sensitivity"]):
        changes += [(f"{rows[0]['name']} → {row['name']}", one) for row in rows[1:] for one in row["changes"]]
    yield from _by_option(results["target"]["question"], changes, of_variants=True)


def is_clear(estimate: Estimate) -> bool:
    return estimate["p_holm"] is not None and estimate["p_holm"] < ALPHA


def _labelled(found: Sequence[Estimate]) -> list[tuple[str, Estimate]]:
    return [(f"{effect['effect']}, {effect['change']}", effect) for effect in found]


def _by_option(
    question: str, labelled: Sequence[tuple[str, Estimate]], *, of_variants: bool
) -> Iterator[Comparison]:
    by_label: dict[str, list[Estimate]] = {}
    for label, estimate in labelled:
        by_label.setdefault(label, []).append(estimate)
    for label, estimates in by_label.items():
        options = {estimate["option"] for estimate in estimates}
        mirrored = len(options) == 2 and None not in options
        for same in [estimates] if mirrored else [[estimate] for estimate in estimates]:
            yield Comparison(question, label, same, of_variants)


def _main_question(study: Study, questions: Mapping[str, Summary]) -> str:
    """The gap's. Or else the first that was answered, closed if any is, and after a condition if any is."""

    def merits(name: str) -> tuple[bool, ...]:
        one = questions[name]
        is_closed = not study.reported[one["of"]].is_spoken
        return bool(one["share_answering"]), is_closed, bool(one["effects"])

    return study.gap.question if study.gap else max(questions, key=merits)


class _Target:
    """What variants are compared by: the study's gap, or else its main question's mean or shares."""

    def __init__(self, study: Study, measure: Measure) -> None:
        self.study = study
        self.outcomes: Outcomes = {None: "mean"} if None in measure.outcomes else measure.outcomes
        self.outcome = next(iter(self.outcomes.values()))
        self._designs = designs_of(study, main_rows(measure))
        self.weights = gap_weights(study) if study.gap else {}

    def measure(self, rows: pd.DataFrame, beside: Study | None) -> Measures:
        """The target in these rows. `beside` is the real study that the rows repeat, if there is one."""
        means = self.estimates(rows, {})
        found = [one for factors in self._designs for one in effects(rows, factors, self.outcomes)]
        return {
            "mean": means[0],
            "means": means,
            "gaps": gaps(rows, self.study, self.outcomes, beside),
            "effects": [] if self.study.gap else found,
            "valid_mass": valid_mass(rows),
        }

    def estimates(self, rows: pd.DataFrame, weights: Weights) -> list[Estimate]:
        outcomes = self.outcomes.items()
        return [{"option": option, **contrast(rows, weights, outcome)} for option, outcome in outcomes]


def _compare(
    rows: pd.DataFrame, variants: Mapping[str, Variant], pool: str, target: _Target
) -> list[Compared]:
    """Each variant, and how far it moves the target from the first one's."""
    tables = {name: under(rows, variant, pool).assign(_variant=name) for name, variant in variants.items()}
    compared: list[Compared] = []
    for name, table in tables.items():
        first, changes = next(iter(tables)), []
        if name != first:
            weights = {"_variant": difference(name, first), **target.weights}
            changes = target.estimates(pd.concat([tables[first], table]), weights)
        measured = target.measure(table, target.study)
        compared.append({"name": name, **measured, "change": next(iter(changes), None), "changes": changes})
    return compared


def _factorial(rows: pd.DataFrame, design: Design, pools: list[str], target: _Target) -> Factorial:
    # The design of each real study: the first takes the first of everything, and the second the last.
    real = {(pools[end], list(design.studies)[end], design.years[end]): end for end in (0, -1)}
    tables = []
    cells: list[Crossed] = []
    for pool, variant in itertools.product(pools, design.crossed()):
        key = (pool, variant.study_framing, variant.study_year)
        table = under(rows, variant, pool).assign(_study=real.get(key))
        measured = target.measure(table, design.studies[variant.study_framing] if key in real else None)
        cells.append({"pool": pool, "framing": variant.study_framing, "year": variant.study_year, **measured})
        tables.append(table)
    crossed = pd.concat(tables)
    columns: dict[str, Sequence[Any]]
    columns = {"pool": pools, "study_framing": list(design.studies), "study_year": design.years}
    factors = {name: levels for name, levels in columns.items() if len(levels) > 1}
    found = effects(crossed, factors, target.outcomes, target.weights)
    return {
        "cells": cells,
        "effects": [{**effect, "effect": effect["effect"].replace("study_", "")} for effect in found],
        "regressions": _regressions(crossed, design, factors) if design.study.gap else None,
    }


def _regressions(
    rows: pd.DataFrame, design: Design, factors: Mapping[str, Sequence[Any]]
) -> dict[str, list[Estimate]]:
    """DeepBind's Equation 1 (the two real designs), in simulation and in people, and its Equation 2."""
    study = design.study

    def by_study(table: pd.DataFrame) -> list[Estimate]:
        return regression(table, partisan(table, study) | {"Study": table["_study"] != 0})

    human = []
    if all(each.human for each in design.studies.values()):
        means = [human_rows(one).assign(_study=index) for index, one in enumerate(design.studies.values())]
        human = by_study(pd.concat(means, ignore_index=True))
    names = {"study_year": "Year", "study_framing": "Framing", "pool": "Pool"}
    context = {name: rows[key] == factors[key][1] for key, name in names.items() if key in factors}
    whole = regression(rows, partisan(rows, study) | context)
    for term in whole:
        p, is_within = term["p"], not term["term"].endswith(("Intercept", "SelfP", "Pool"))
        is_above = (term["value"] or 0) > 0
        term["p_one_sided"] = (p / 2 if is_above else 1 - p / 2) if p is not None and is_within else None
    return {"studies": by_study(rows[rows["_study"].notna()]), "human": human, "factorial": whole}
