"""What a run of a study found."""

import itertools
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from grail.core.limits import SMALLEST_GROUP
from grail.lm.interface import ModelFacts
from grail.studies.contrasts import (
    Estimate,
    Weights,
    adjust,
    average,
    cell_means,
    comparisons,
    contrast,
    difference,
    factorial_effects,
    regression,
    survey_weights,
)
from grail.studies.design import Design, Participant, Variant
from grail.studies.power import spread
from grail.studies.study import WEIGHT, Question, Study


def analyse(decisions: pd.DataFrame, design: Design) -> dict[str, Any]:
    study = design.study
    if study.gap:
        decisions = decisions.assign(same_group=decisions[study.gap.trait] == decisions[study.gap.factor])
    if WEIGHT in decisions:  # each pool's are on a scale of its own
        decisions = decisions.assign(
            **{WEIGHT: decisions[WEIGHT] / decisions.groupby("pool")[WEIGHT].transform("mean")}
        )
    pools = list(decisions["pool"].unique())
    closed = [question for question in study.questions if not question.free_text]
    rows = {question.name: decisions[decisions["question"] == question.name] for question in closed}
    main = {name: _under(table, design.main, pools[0]) for name, table in rows.items()}
    target = _Target(study, closed)
    name = target.question.name
    variants = {
        "methods": design.by_method() if len(design.methods) > 1 else {},
        "ablation": design.ablated(),
        "sensitivity": design.reworded(),
    }
    results: dict[str, Any] = {
        "target": {"question": name, "outcome": target.outcome, "is_gap": bool(study.gap)},
        "people": int(main[name]["source_id"].nunique()),
        "weighted": WEIGHT in decisions,
        "questions": {question.name: _question(main[question.name], study, question) for question in closed},
        **{kind: _compare(rows[name], each, pools[0], target) for kind, each in variants.items()},
        "factorial": _factorial(rows[name], design, pools, target) if len(design.studies) > 1 else None,
    }
    return results | {"tests": adjust([one.estimates for one in comparisons(results)])}


class _Target:
    """What variants are compared by: the study's gap, or else its first question's mean or shares."""

    def __init__(self, study: Study, closed: Sequence[Question]) -> None:
        self.study = study
        self.question = next(q for q in closed if not study.gap or q.name == study.gap.question)
        self.outcome = next(iter(_outcomes(self.question).values()))
        self.weights = _gap_weights(study) if study.gap else {}

    def measure(self, rows: pd.DataFrame, beside: Study | None) -> dict[str, Any]:
        """`beside` is the real study that the rows repeat, if there is one."""
        means = self.contrasts(rows, {})
        return {
            "mean": means[0],
            "means": means,
            "gaps": _gaps(rows, self.study, self.question, beside),
            "effects": [] if self.study.gap else _effects(rows, _factors(self.study), self.question),
            "valid_mass": float(rows["valid_mass"].mean()),
        }

    def contrasts(self, rows: pd.DataFrame, weights: Weights) -> list[Estimate]:
        outcomes = _outcomes(self.question).items()
        return [{"option": option, **contrast(rows, weights, outcome)} for option, outcome in outcomes]


def _question(rows: pd.DataFrame, study: Study, question: Question) -> dict[str, Any]:
    factors = _factors(study)
    is_published = bool(study.human and study.gap and study.gap.question == question.name)
    spreads = filter(None, (spread(rows, study, outcome) for outcome in _outcomes(question).values()))
    return {
        "values": question.values,
        "is_numeric": question.is_numeric,
        "measure": "mean answer" if question.is_numeric else f"share answering '{question.values[0]}'",
        "cells": _cells(rows, study, question, is_published),
        "gaps": _gaps(rows, study, question, study if is_published else None),
        "effects": [] if study.gap and len(factors) == 1 else _effects(rows, factors, question),
        "regression": regression(rows, _partisan(rows, study)) if is_published else [],
        "valid_mass": float(rows["valid_mass"].mean()),
        "spread": max(spreads, key=lambda one: one["sd"], default=None),
    }


def _cells(rows: pd.DataFrame, study: Study, question: Question, is_published: bool) -> list[dict[str, Any]]:
    levels = {name: groups for name, groups in study.traits.items() if groups} | _factors(study)
    means = {option: cell_means(rows, levels, outcome) for option, outcome in _outcomes(question).items()}
    combinations, columns = list(itertools.product(*levels.values())), [f"p_{v}" for v in question.values]
    answered = rows.dropna(subset=columns)
    chances, weights = answered[columns].to_numpy(float), survey_weights(answered)
    members = answered.groupby(list(levels)).indices if levels else {(): np.arange(len(answered))}
    cells = []
    for number, combination in enumerate(combinations):
        cell, alone = dict(zip(levels, combination, strict=True)), np.eye(1, len(combinations), number)[0]
        found = {option: each.contrast(alone) for option, each in means.items()}
        inside = members.get(combination[0] if len(combination) == 1 else combination, [])
        cells.append(
            {
                "cell": cell,
                **next(iter(found.values())),
                "shares": [{"option": option, **one} for option, one in found.items() if option is not None],
                "distribution": np.average(chances[inside], 0, weights[inside]).tolist()
                if len(inside)
                else None,
                "human": study.human.means[cell[study.gap.trait]][cell[study.gap.factor]]
                if is_published and study.human and study.gap
                else None,
            }
        )
    return cells


def _effects(
    rows: pd.DataFrame,
    factors: Mapping[str, Sequence[Any]],
    question: Question,
    within: Weights | None = None,
) -> list[Estimate]:
    return [
        {"option": option, **effect}
        for option, outcome in _outcomes(question).items()
        for effect in factorial_effects(rows, factors, within, outcome)
    ]


def _gaps(rows: pd.DataFrame, study: Study, question: Question, beside: Study | None) -> list[Estimate]:
    """Each group's gap, and last their unweighted average, for one option after another."""
    if not study.gap:
        return []
    groups, human = study.traits[study.gap.trait], _human_rows(beside) if beside and beside.human else None
    gaps = []
    for option, outcome in _outcomes(question).items():
        for name, chosen in [*((group, [group]) for group in groups), ("Average", groups)]:
            weights = _gap_weights(study, chosen)
            people = None if human is None else contrast(human, weights)["value"]
            gaps.append(
                {"option": option, "group": name, **contrast(rows, weights, outcome), "human": people}
            )
    return gaps


def _compare(
    rows: pd.DataFrame, variants: Mapping[str, Variant], pool: str, target: _Target
) -> list[dict[str, Any]]:
    """Each variant, and how far it moves the target from the first one's."""
    tables = {name: _under(rows, variant, pool).assign(_variant=name) for name, variant in variants.items()}
    compared = []
    for name, table in tables.items():
        first, changes = next(iter(tables)), []
        if name != first:
            weights = {"_variant": difference(name, first), **target.weights}
            changes = target.contrasts(pd.concat([tables[first], table]), weights)
        measured = target.measure(table, target.study)
        compared.append({"name": name, **measured, "change": next(iter(changes), None), "changes": changes})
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
    effects = _effects(crossed, factors, target.question, target.weights)
    return {
        "cells": cells,
        "effects": [effect | {"effect": effect["effect"].replace("study_", "")} for effect in effects],
        "regressions": _regressions(crossed, design, factors) if design.study.gap else None,
    }


def _regressions(rows: pd.DataFrame, design: Design, factors: Mapping[str, Sequence[Any]]) -> dict[str, Any]:
    """The two real designs against each other, in simulation and in people, and then the whole factorial."""
    study = design.study

    def by_study(table: pd.DataFrame) -> list[Estimate]:
        return regression(table, _partisan(table, study) | {"Study": table["_study"] != 0})

    human = []
    if all(each.human for each in design.studies.values()):
        means = [
            _human_rows(each).assign(_study=number) for number, each in enumerate(design.studies.values())
        ]
        human = by_study(pd.concat(means, ignore_index=True))
    names = {"study_year": "Year", "study_framing": "Framing", "pool": "Pool"}
    context = {
        name: rows[column] == factors[column][1] for column, name in names.items() if column in factors
    }
    whole = regression(rows, _partisan(rows, study) | context)
    between_people = ("Intercept", "SelfP", "Pool")
    for term in whole:
        within = term["p"] is not None and not term["term"].endswith(between_people)
        term["p_one_sided"] = (term["p"] / 2 if term["value"] > 0 else 1 - term["p"] / 2) if within else None
    return {"studies": by_study(rows[rows["_study"].notna()]), "human": human, "factorial": whole}


def _partisan(rows: pd.DataFrame, study: Study) -> dict[str, pd.Series]:
    assert study.gap
    return {"SameP": rows["same_group"], "SelfP": rows[study.gap.trait] == study.traits[study.gap.trait][0]}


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


def _factors(study: Study) -> dict[str, list[str]]:
    return {name: list(factor.levels) for name, factor in study.factors.items()}


def _outcomes(question: Question) -> dict[str | None, str]:
    """The column that is analysed for each option. A number has one, under None."""
    return {None: "mean"} if question.is_numeric else {option: f"p_{option}" for option in question.values}


def _under(rows: pd.DataFrame, variant: Variant, pool: str) -> pd.DataFrame:
    for column, value in (asdict(variant) | {"pool": pool}).items():
        rows = rows[rows[column].isna() if value is None else rows[column].isin([value])]
    return rows


# MERGED: Keeping small groups of a pool out of a study's results. The answers are simulated; the people are real.  # noqa: E501
SHARES = ["pool", "matched", "bank"]
POOLED = "smaller categories together"


def without_small_counts(results: dict[str, Any], decisions: pd.DataFrame, study: Study) -> dict[str, Any]:
    """The results, with `people` None wherever it is small.

    Where one of the study's groups is small, no group has a count, since the others' would give it away.
    """
    groups = [name for name, listed in study.traits.items() if listed]
    sizes = decisions.groupby(["pool", *groups])["source_id"].nunique()
    has_small_group = bool(groups) and sizes.min() < SMALLEST_GROUP

    def withheld(found: Any) -> Any:
        if isinstance(found, list):
            return [withheld(each) for each in found]
        if not isinstance(found, dict):
            return found
        if "se" not in found or not isinstance(found.get("people"), int):
            return {key: withheld(value) for key, value in found.items()}
        is_of_group = "cell" in found or "term" in found or found.get("group", "Average") != "Average"
        if not (0 < found["people"] < SMALLEST_GROUP or (has_small_group and is_of_group)):
            return found
        shares = (
            {"shares": [share | {"people": None} for share in found["shares"]]} if "cell" in found else {}
        )
        return found | shares | {"people": None}

    return withheld(results)


def pooled_balance(balance: pd.DataFrame) -> list[dict[str, Any]]:
    """A matching's balance, with each trait's rare categories joined in one row that is large enough."""
    rows = []
    for (pool, trait), table in balance.groupby(["pool_name", "trait"], sort=False):
        counts = table["people"][table["people"] > 0].sort_values(kind="stable").round(6)
        if counts.sum() < SMALLEST_GROUP - 1e-3:
            continue
        is_rare = counts < SMALLEST_GROUP
        # The next smallest joins the rare ones while they are still too few.
        joined = counts.index[is_rare | (is_rare.any() & (counts.cumsum() - counts < SMALLEST_GROUP))]
        rows += table.drop(index=joined, columns="people").to_dict("records")
        if len(joined):
            shares = table.loc[joined, SHARES].sum().to_dict()
            rows.append({"pool_name": pool, "trait": trait, "category": POOLED, **shares})
    return rows


# MERGED: What a reader of a game's results should know of how they were had.
SMALL_MODEL = 20e9  # agreement with people has been published from 24B parameters up
FEW_PEOPLE = 30
LOW_MASS = 0.8


def design_cautions(
    design: Design, pools: Mapping[str, Sequence[Participant]], model: ModelFacts
) -> list[str]:
    cautions = []
    if "deepbind" in design.methods and model.is_tuned:
        cautions.append(
            f"deepbind is meant for a base model, and '{model.name}' is a chat model. Tuning narrows the "
            "range of people that a model can speak for."
        )
    if model.parameters and model.parameters < SMALL_MODEL:
        cautions.append(
            "This model is smaller than the 24B parameters and up with which the method has matched human "
            "studies. Its figures show that the design runs, and little about people."
        )
    fewest = min(len({person.source_id for person in pool}) for pool in pools.values())
    if fewest < FEW_PEOPLE:
        cautions.append(f"With a pool of only {fewest}, a study can detect only large effects.")
    if len(design.studies) > 1 and len(pools) == 1:
        cautions.append(
            "Both studies use one pool (two draws from the stand-in would be one pool too), so there is no "
            "pool effect to estimate. For that, give --pool and --versus-pool."
        )
    return cautions


def count_answers(decisions: pd.DataFrame, samples: int) -> dict[str, Any]:
    """How much of what the model said was an answer."""
    mass = decisions["valid_mass"].dropna()
    spoken = decisions.reindex(columns=["reply", "rejections"]).dropna(subset="rejections")
    rejections = sum((Counter(json.loads(counts)) for counts in spoken["rejections"]), Counter())
    return {
        "samples": samples,
        "decisions": len(mass),
        "valid_mass": float(mass.mean()),
        "unparsed": round((1 - mass).sum() * samples),
        "without_answer": int(mass.eq(0).sum()),
        "rejections": dict(rejections),
        "without_reply": int(spoken["reply"].isna().sum()),
    }


def answer_cautions(answers: dict[str, Any]) -> list[str]:
    cautions = []
    if answers["samples"]:
        cautions.append(
            f"Answers were sampled, not scored: each distribution is {answers['samples']} replies. "
            f"{answers['unparsed']:,} of {answers['samples'] * answers['decisions']:,} did not parse."
        )
    if answers["valid_mass"] < LOW_MASS:
        cautions.append(
            f"Only {answers['valid_mass']:.0%} of the model's probability fell on valid answers. The "
            "distributions are that part, rescaled."
        )
    if answers["without_answer"]:
        cautions.append(f"{answers['without_answer']:,} decisions had no valid answer, and are left out.")
    if answers["without_reply"]:
        cautions.append(
            f"{answers['without_reply']:,} free-text questions got no reply that the critic accepted."
        )
    return cautions
