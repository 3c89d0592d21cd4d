"""What a run of a study found."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from grail.core.games import Variant
from grail.core.study import Question, Study
from grail.evaluation.game_contrasts import (
    Estimate,
    Weights,
    average,
    contrast,
    difference,
    factorial_effects,
    regression,
)
from grail.evaluation.game_power import spread
from grail.game.design import Design


def analyse(decisions: pd.DataFrame, design: Design) -> dict[str, Any]:
    study = design.study
    if study.gap:
        decisions = decisions.assign(same_group=decisions[study.gap.trait] == decisions[study.gap.factor])
    pools = list(decisions["pool"].unique())
    closed = [question for question in study.questions if not question.free_text]
    rows = {question.name: decisions[decisions["question"] == question.name] for question in closed}
    main = {name: _under(table, design.main, pools[0]) for name, table in rows.items()}
    target = _Target(study, closed)
    asked = rows[target.question.name]
    comparisons = {
        "methods": design.by_method() if len(design.methods) > 1 else {},
        "ablation": design.ablated(),
        "sensitivity": design.reworded(),
    }
    return {
        "target": {"question": target.question.name, "outcome": target.outcome, "is_gap": bool(study.gap)},
        "questions": {question.name: _question(main[question.name], study, question) for question in closed},
        **{name: _compare(asked, variants, pools[0], target) for name, variants in comparisons.items()},
        "factorial": _factorial(asked, design, pools, target) if len(design.studies) > 1 else None,
    }


class _Target:
    """The one figure by which variants are compared: the study's gap, or else its first question's mean."""

    def __init__(self, study: Study, closed: Sequence[Question]) -> None:
        self.study = study
        self.question = next(q for q in closed if not study.gap or q.name == study.gap.question)
        self.outcome = _outcome(self.question)
        self.weights = _gap_weights(study) if study.gap else {}

    def measure(self, rows: pd.DataFrame, beside: Study | None) -> dict[str, Any]:
        """`beside` is the real study that the rows repeat, if there is one."""
        factors = {name: list(factor.levels) for name, factor in self.study.factors.items()}
        return {
            "mean": contrast(rows, {}, self.outcome),
            "gaps": _gaps(rows, self.study, self.outcome, beside),
            "effects": [] if self.study.gap else factorial_effects(rows, factors, outcome=self.outcome),
            "valid_mass": float(rows["valid_mass"].mean()),
        }


def _question(rows: pd.DataFrame, study: Study, question: Question) -> dict[str, Any]:
    outcome, columns = _outcome(question), [f"p_{value}" for value in question.values]
    factors = {name: list(factor.levels) for name, factor in study.factors.items()}
    levels = {name: groups for name, groups in study.traits.items() if groups} | factors
    human = study.human if study.gap and study.gap.question == question.name else None
    cells, members = [], rows.groupby(["question", *levels]).indices if levels else {}
    for combination in itertools.product(*levels.values()):
        cell = dict(zip(levels, combination, strict=True))
        inside = rows.iloc[members.get((question.name, *combination), [])] if cell else rows
        shares = inside[columns].dropna().mean()
        cells.append(
            {
                "cell": cell,
                **contrast(inside, {}, outcome),
                "distribution": None if shares.isna().any() else shares.tolist(),
                "human": human.means[cell[study.gap.trait]][cell[study.gap.factor]]
                if human and study.gap
                else None,
            }
        )
    return {
        "values": question.values,
        "is_numeric": question.is_numeric,
        "measure": "mean answer" if question.is_numeric else f"share answering '{question.values[0]}'",
        "cells": cells,
        "gaps": _gaps(rows, study, outcome, study if human else None),
        "effects": []
        if study.gap and len(factors) == 1
        else factorial_effects(rows, factors, outcome=outcome),
        "regression": regression(rows, _partisan(rows, study), intervals=_enough(rows, study))
        if human
        else [],
        "valid_mass": float(rows["valid_mass"].mean()),
        "spread": spread(rows, study, outcome),
    }


def _gaps(rows: pd.DataFrame, study: Study, outcome: str, beside: Study | None = None) -> list[Estimate]:
    """Each group's gap, and last their unweighted average."""
    if not study.gap:
        return []
    groups, human = study.traits[study.gap.trait], _human_rows(beside) if beside and beside.human else None
    gaps = []
    for name, chosen in [*((group, [group]) for group in groups), ("Average", groups)]:
        weights = _gap_weights(study, chosen)
        people = None if human is None else contrast(human, weights)["value"]
        gaps.append({"group": name, **contrast(rows, weights, outcome), "human": people})
    return gaps


def _compare(
    rows: pd.DataFrame, variants: Mapping[str, Variant], pool: str, target: _Target
) -> list[dict[str, Any]]:
    """Each variant, and how far it moves the target from the first one's."""
    tables = {name: _under(rows, variant, pool).assign(_variant=name) for name, variant in variants.items()}
    compared = []
    for name, table in tables.items():
        first, change = next(iter(tables)), None
        if name != first:
            weights = {"_variant": difference(name, first), **target.weights}
            change = contrast(pd.concat([tables[first], table]), weights, target.outcome)
        compared.append({"name": name, **target.measure(table, target.study), "change": change})
    return compared


def _factorial(rows: pd.DataFrame, design: Design, pools: list[str], target: _Target) -> dict[str, Any]:
    # The design of each real study: the first takes the first of everything, and the second the last.
    real = {(pools[end], list(design.studies)[end], design.years[end]): end for end in (0, -1)}
    tables, cells = [], []
    for pool, variant in itertools.product(pools, design.crossed()):
        key = (pool, variant.study_framing, variant.study_year)
        table = _under(rows, variant, pool).assign(_study=real.get(key))
        measured = target.measure(table, design.studies[variant.study_framing] if key in real else None)
        cells.append({"pool": pool, "framing": variant.study_framing, "year": variant.study_year, **measured})
        tables.append(table)
    crossed = pd.concat(tables)
    columns: dict[str, Sequence[Any]] = {
        "pool": pools,
        "study_framing": list(design.studies),
        "study_year": design.years,
    }
    factors = {name: levels for name, levels in columns.items() if len(levels) > 1}
    effects = factorial_effects(crossed, factors, target.weights, target.outcome)
    return {
        "cells": cells,
        "effects": [effect | {"effect": effect["effect"].replace("study_", "")} for effect in effects],
        "regressions": _regressions(crossed, design, factors) if design.study.gap else None,
    }


def _regressions(rows: pd.DataFrame, design: Design, factors: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """The two real designs against each other, in simulation and in people, and then the whole factorial."""
    study = design.study
    enough = all(_enough(table, study) for _, table in rows.groupby("pool"))

    def by_study(table: pd.DataFrame, intervals: bool) -> list[Estimate]:
        return regression(
            table, _partisan(table, study) | {"Study": table["_study"] != 0}, intervals=intervals
        )

    human = []
    if all(each.human for each in design.studies.values()):
        means = [
            _human_rows(each).assign(_study=number) for number, each in enumerate(design.studies.values())
        ]
        human = by_study(pd.concat(means, ignore_index=True), intervals=False)
    names = {"study_year": "Year", "study_framing": "Framing", "pool": "Pool"}
    context = {
        name: rows[column] == factors[column][1] for column, name in names.items() if column in factors
    }
    whole = regression(rows, _partisan(rows, study) | context, intervals=enough)
    between_people = ("Intercept", "SelfP", "Pool")
    for term in whole:
        within = term["p"] is not None and not term["term"].endswith(between_people)
        term["p_one_sided"] = (term["p"] / 2 if term["value"] > 0 else 1 - term["p"] / 2) if within else None
    return {"studies": by_study(rows[rows["_study"].notna()], enough), "human": human, "factorial": whole}


def _partisan(rows: pd.DataFrame, study: Study) -> dict[str, pd.Series]:
    assert study.gap
    return {"SameP": rows["same_group"], "SelfP": rows[study.gap.trait] == study.traits[study.gap.trait][0]}


def _enough(rows: pd.DataFrame, study: Study) -> bool:
    assert study.gap
    return bool(rows.dropna(subset="mean").groupby(study.gap.trait)["source_id"].nunique().min() >= 2)


def _gap_weights(study: Study, groups: Sequence[str] = ()) -> Weights:
    assert study.gap
    return {
        study.gap.trait: average(groups or study.traits[study.gap.trait]),
        "same_group": difference(True, False),
    }


def _human_rows(study: Study) -> pd.DataFrame:
    assert study.gap and study.human
    return pd.DataFrame(
        {study.gap.trait: group, "same_group": group == level, "mean": mean, "source_id": "published"}
        for group, means in study.human.means.items()
        for level, mean in means.items()
    )


def _outcome(question: Question) -> str:
    return "mean" if question.is_numeric else f"p_{question.values[0]}"


def _under(rows: pd.DataFrame, variant: Variant, pool: str) -> pd.DataFrame:
    for column, value in (asdict(variant) | {"pool": pool}).items():
        rows = rows[rows[column].isna() if value is None else rows[column].isin([value])]
    return rows
