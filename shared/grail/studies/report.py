"""What a game reports: its results, what a reader should know of them, and the page."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, TypedDict

import pandas as pd

from grail.core.errors import GrailError
from grail.core.limits import SMALLEST_GROUP
from grail.lm.interface import ModelFacts
from grail.report.page import render, versions
from grail.studies.analysis import Analysis, analyse, comparisons, is_clear
from grail.studies.design_report import DesignReport
from grail.studies.moderators import POOLED
from grail.studies.origin import FITTED, FittedFacts, Origin, RealAnswers, Unseen
from grail.studies.play import FORGOTTEN, Balance, Game
from grail.studies.sections import page_values
from grail.studies.study import Study

SMALL_MODEL = 20e9  # agreement with people has been published from 24B parameters up
FEW_PEOPLE = 30
LOW_MASS = 0.8


class NoValidAnswer(GrailError):
    """No decision had an answer. The catcher drops the stored parts, so that a mended server is asked."""


class ModelRecord(TypedDict):
    name: str
    parameters: int | None
    backend: str


class AnswerCounts(TypedDict):
    """How much of what the model said was an answer."""

    samples: int
    decisions: int
    valid_mass: float | None  # None where every question is free text
    unparsed: int
    without_answer: int
    rejections: dict[str, int]
    without_reply: int


class Reported(TypedDict):
    """What the results.json of a study and of a replay both hold."""

    kind: str
    title: str
    model: ModelRecord
    respondent: FittedFacts | None
    real_answers: RealAnswers | None
    unknown: list[Unseen]
    checked: str  # whether anyone has compared the answers with people's
    answers: AnswerCounts
    warnings: list[str]
    spent: float
    seed: int
    versions: dict[str, str]


class GameRecord(Reported, Analysis):
    """A study's results.json."""

    studies: dict[str, Any]  # each one's file, as JSON
    critic: str | None
    main: dict[str, str | int | None]
    pools: dict[str, int]
    balance: list[Balance]


def game_results(
    game: Game,
    table: pd.DataFrame,
    model: ModelFacts,
    critic: str | None,
    cautions: Sequence[str],
    spent: float,
) -> GameRecord:
    design = game.design
    return {
        **reported("game", design.study.title, table, model, game.origin, cautions, spent, game.seed),
        "studies": {name: one.model_dump(exclude_defaults=True) for name, one in design.studies.items()},
        "critic": critic,
        "main": asdict(design.main),
        "pools": {name: len(members) for name, members in game.pools.items()},
        "balance": game.balance,
        **without_small_counts(analyse(table, design, game.origin.unknown), table, design.study),
    }


def reported(
    kind: str,
    title: str,
    table: pd.DataFrame,
    model: ModelFacts,
    origin: Origin,
    cautions: Sequence[str],
    spent: float,
    seed: int,
) -> Reported:
    given = table.reindex(columns=["valid_mass", "reply"])
    # Any text is a reply, so only closed questions can show that a server is at fault.
    if not (given["valid_mass"].gt(0) if given["valid_mass"].count() else _has_reply(given)).any():
        raise NoValidAnswer(
            f"No reply from '{model.name}' was a valid answer. Check the server, or use another model."
        )
    answers = _count_answers(table, model.samples)
    return {
        "kind": kind,
        "title": title,
        "model": {"name": model.name, "parameters": model.parameters, "backend": model.backend},
        "respondent": origin.respondent,
        "real_answers": origin.real_answers,
        "unknown": origin.unknown,
        "checked": origin.checked,
        "answers": answers,
        "warnings": [*cautions, *_answer_cautions(answers), *_forgetting(table)],
        "spent": spent,
        "seed": seed,
        "versions": versions("statsmodels"),
    }


def model_cautions(model: ModelFacts, methods: Sequence[str], origin: Origin) -> list[str]:
    """What a reader should know of the model."""
    if fitted := origin.respondent:
        return ["The audit of the model's data failed, and was overridden."] * fitted["audit_overridden"]
    cautions = []
    if "deepbind" in methods and model.is_tuned:
        cautions.append(
            f"deepbind is meant for a base model, and '{model.name}' is a chat model. Tuning narrows the "
            "range of people that a model can speak for."
        )
    if model.parameters and model.parameters < SMALL_MODEL:
        cautions.append(
            "The method has matched human studies only on models of 24B parameters or more, and this model "
            "is smaller. Its figures show that the design runs, and little about people."
        )
    return cautions


def game_cautions(game: Game, model: ModelFacts) -> list[str]:
    """What a reader should know of the pools, the design and the model. It is known before any play."""
    design, pools = game.design, game.pools
    cautions = [*design.study.cautions, *game.recruiting_cautions]
    cautions += model_cautions(model, design.methods, game.origin)
    fewest = min(len({person.source_id for person in pool}) for pool in pools.values())
    if fewest < FEW_PEOPLE:
        cautions.append(f"With a pool of only {fewest}, a study can detect only large effects.")
    if len(design.studies) > 1 and len(pools) == 1:
        cautions.append(
            "Both studies use one pool (two draws from the stand-in would be one pool too), so there is no "
            "pool effect to estimate. For that, give --pool and --versus-pool."
        )
    return cautions


def _count_answers(decisions: pd.DataFrame, samples: int) -> AnswerCounts:
    mass = decisions.reindex(columns=["valid_mass"])["valid_mass"].dropna()
    spoken = decisions.reindex(columns=["reply", "rejections"]).dropna(subset="rejections")
    rejections = sum((Counter(json.loads(counts)) for counts in spoken["rejections"]), Counter())
    return {
        "samples": samples,
        "decisions": len(mass),
        "valid_mass": float(mass.mean()) if len(mass) else None,
        "unparsed": round((1 - mass).sum() * samples),
        "without_answer": int(mass.eq(0).sum()),
        "rejections": dict(rejections),
        "without_reply": int((~_has_reply(spoken)).sum()),
    }


def _has_reply(decisions: pd.DataFrame) -> pd.Series:
    return decisions["reply"].astype("str").str.len() > 0


def _answer_cautions(answers: AnswerCounts) -> list[str]:
    cautions = []
    if answers["samples"] and answers["decisions"]:
        cautions.append(
            f"Answers were sampled, not scored: each distribution is {answers['samples']} replies. "
            f"{answers['unparsed']:,} of {answers['samples'] * answers['decisions']:,} did not parse."
        )
    if answers["valid_mass"] is not None and answers["valid_mass"] < LOW_MASS:
        cautions.append(
            f"Only {answers['valid_mass']:.0%} of the model's probability fell on valid answers. The "
            "distributions are that part, rescaled."
        )
    if answers["without_answer"]:
        cautions.append(f"{answers['without_answer']:,} decisions had no valid answer, and are left out.")
    if answers["without_reply"]:
        cautions.append(
            f"{answers['without_reply']:,} free-text questions "
            "got no reply: none was accepted, or no sentence ended within max_tokens."
        )
    return cautions


def _forgetting(decisions: pd.DataFrame) -> list[str]:
    if FORGOTTEN not in decisions:
        return []
    forgotten = decisions[FORGOTTEN].dropna()
    return [
        f"{len(forgotten):,} answers were given without up to {forgotten.max():,.0f} of the person's oldest "
        "questions and answers, which did not fit in the model's context. Anything that those questions said "
        "could have no effect by then. Pages and instructions were kept."
    ]


def without_small_counts(results: Analysis, decisions: pd.DataFrame, study: Study) -> Analysis:
    """The results, with `people` None wherever it is small. The answers are simulated; the people are real.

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
        if "share_answering" in found and 0 < found["reached"] < SMALLEST_GROUP:
            is_everyone = found["reached"] == results["people"]
            found = found | ({} if is_everyone else {"reached": None, "share_answering": None})
        if "se" not in found or not isinstance(found.get("people"), int):
            return {key: withheld(value) for key, value in found.items()}
        is_of_group = "cell" in found or "term" in found or found.get("group", "Average") != "Average"
        if not (0 < found["people"] < SMALLEST_GROUP or (has_small_group and is_of_group)):
            return found
        shares = {"shares": [one | {"people": None} for one in found["shares"]]} if "cell" in found else {}
        return found | shares | {"people": None}

    return withheld(results)


def pooled_balance(balance: pd.DataFrame) -> list[Balance]:
    """A matching's balance, with each trait's rare categories joined in one row that is large enough.

    A trait that the personas are not matched on has no rows.
    """
    rows = []
    for (pool, trait), table in balance.dropna(subset="matched").groupby(["pool_name", "trait"], sort=False):
        counts = table["people"][table["people"] > 0].sort_values(kind="stable").round(6)
        if counts.sum() < SMALLEST_GROUP - 1e-3:
            continue
        is_rare = counts < SMALLEST_GROUP
        # The next smallest joins the rare ones while they are still too few.
        joined = counts.index[is_rare | (is_rare.any() & (counts.cumsum() - counts < SMALLEST_GROUP))]
        rows += table.drop(index=joined, columns="people").to_dict("records")
        if len(joined):
            shares = table.loc[joined, ["pool", "matched", "bank"]].sum().to_dict()
            rows.append({"pool_name": pool, "trait": trait, "category": POOLED, **shares})
    return rows


def game_report(results: GameRecord) -> str:
    """The page, which leads with the differences that are clear after Holm's adjustment."""
    model = model_label(results["model"])
    study = Study.parse(results["studies"][str(results["main"]["study_framing"])], "The study")
    tested = [one for one in comparisons(results) if one.estimate["p"] is not None]
    clear = sorted((one for one in tested if is_clear(one.estimate)), key=lambda one: one.estimate["p"] or 0)
    return render(
        "game.html",
        **results,
        **page_values(study, results["questions"], results["people"], model),
        has_open=not all(part.values for part in study.parts),
        is_in_order=study.is_sequential,
        designs=DesignReport(study, model),
        own_tests=sum(not one.of_variants for one in tested),
        findings=[one for one in clear if not one.of_variants],
        shifts=[one for one in clear if one.of_variants],
    )


def model_label(model: ModelRecord) -> str:
    count = model["parameters"]
    if count is None:
        return model["name"] if model["backend"] == FITTED else f"{model['name']}, size not known"
    unit, letter = (1e9, "B") if count >= 1e9 else (1e6, "M")
    return f"{model['name']}, {count / unit:.3g}{letter} parameters"
