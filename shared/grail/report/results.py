"""The records that `results.json` is written from, and the dictionaries that `grail.api` returns."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, NotRequired, TypedDict, cast

import pandas as pd

from grail.core.results import Displayed
from grail.report.comparison_tables import UNTRUSTED, cautions, long_table, ranking, tables_of

if TYPE_CHECKING:
    from grail.causal.effects import ArmEffects
    from grail.core.answers import Unknown
    from grail.evaluation.answers import Scores
    from grail.evaluation.choices import ChoiceScores, Fits, Leaderboard
    from grail.evaluation.outcomes import OutcomeScores
    from grail.evaluation.recall import RetrievalScores
    from grail.evaluation.self_play import SelfPlay
    from grail.logs.audit import AuditRecord
    from grail.logs.splits import SplitRecord
    from grail.report.explanation import Explanation

Row = Mapping[str, Any]
Frames = dict[str, pd.DataFrame]
VIEWS = ("given_answers", "no_answers")
EFFECT_KEYS = ("question", "outcome", "condition", "level", "reference")
WHAT_IF_KEYS = ("segment", "kind", "by", "name", "observed")
CHOICE_MEASURES = ("log_loss", "top_1", "top_2", "consistency_4", "order_sensitivity")


class DataRecord(TypedDict):
    name: str
    synthetic: bool
    fingerprint: str


class Provenance(TypedDict):
    """What a result or a model was made from."""

    data: DataRecord
    audit: AuditRecord
    seed: int
    versions: dict[str, str]


class Header(Provenance):
    command: str
    split: SplitRecord


class AnswerVerdict(TypedDict):
    headline: str
    reasons: list[str]
    best_baseline: str
    beats_baseline: bool
    beats_best_baseline: bool


class AnswerScores(TypedDict):
    main: str  # the respondent that is judged
    baseline: str  # the simplest that is worth beating: the shares, where the questions have been answered
    split: SplitRecord
    people: int
    answers: int
    questions: int
    resampled: str  # what the intervals resample
    units: int  # how many of those there are
    verdict: AnswerVerdict
    uses_answers: bool  # whether the next two differ
    given_answers: Scores  # given the answers that each may see
    no_answers: Scores
    weights: dict[str, dict[str, float]]  # of a pool's members, for each kind of row
    unknown: list[Unknown]
    unable: list[str]  # the respondents that could answer no held-out question
    notes: list[str]
    self_play: NotRequired[SelfPlay]


class ScoresRecord(Header, total=False):
    """The results of `run`, `evaluate`, or `compare` on answers: a section for each stage that was scored."""

    choices: ChoiceScores
    answers: AnswerScores
    retrieval: RetrievalScores
    outcomes: OutcomeScores
    effects: ArmEffects
    explanation: Explanation
    config: dict[str, Any]  # the settings, as given


class OpinionScores(TypedDict):
    scale: dict[str, Any]  # its settings
    same_within: float
    shares: list[float]  # of people who went down, stayed and went up
    tables: list[Leaderboard]


class ComparisonRecord(Header):
    folds: int
    baseline: str
    policies: dict[str, Fits]
    choices: list[Leaderboard]
    opinions: OpinionScores | None
    opinion_obstacle: str | None


class Results(Displayed, dict[str, Any]):
    """A record as `results.json` holds it, which also displays itself and has tables."""


class RunResults(Results):
    """A `ScoresRecord`."""

    def _sentences(self) -> list[str]:
        verdicts = [self[part]["verdict"] for part in ("choices", "answers") if part in self]
        sentences = [text for one in verdicts for text in (one["headline"], *one["reasons"])]
        sentences += self.get("answers", {}).get("notes", [])
        return _doubted(self, sentences or ["No choices were scored, because that takes recorded slates."])

    def _frames(self) -> Frames:
        policies = self.get("choices", {}).get("policies", {})
        views = {view: self["answers"][view] for view in VIEWS if "answers" in self}
        return _filled(
            choices=(
                {"policy": name, "measure": measure, **_ends(estimate)}
                for measure in (*CHOICE_MEASURES, "calibration")
                for name, policy in policies.items()
                for estimate in [policy[measure].get("error", policy[measure])]
            ),
            answers=(
                {
                    "view": view,
                    "respondent": name,
                    "measure": measure,
                    **_ends(estimate.get("error", estimate)),
                }
                for view, scores in views.items()
                for name, own in scores["respondents"].items()
                for measure, estimate in own.items()
                if estimate and measure != "minus"
            ),
            members=(
                {"policy": name, **{key: one[key] for key in ("member", "weight", "worth")}}
                | {"log_loss": one["log_loss"]["value"], "minus_pool": one["minus_pool"]["value"]}
                for name, own in self.get("choices", {}).get("policies", {}).items()
                for one in own.get("members", ())
            ),
            conditions=(
                {
                    "view": view,
                    **{key: one[key] for key in EFFECT_KEYS},
                    "respondent": name,
                    **_ends(estimate),
                }
                for view, scores in views.items()
                for one in scores["effects"]
                for name, estimate in [("(real)", one["real"]), *one["predicted"].items()]
            ),
            outcomes=(
                {"prediction": name, "measure": measure, **_ends(estimate)}
                for name, errors in self.get("outcomes", {}).get("errors", {}).items()
                for measure, estimate in errors.items()
            ),
            retrieval=(
                {"retriever": name, "size": int(size), **_ends(estimate)}
                for name, recall in self.get("retrieval", {}).get("recall", {}).items()
                for size, estimate in recall.items()
            ),
            effects=self.get("effects", {}).get("contrasts", []),
            explanation=self.get("explanation", {}).get("effects", []),
            findings=self["audit"]["findings"],
        )


class ComparisonResults(Results):
    def _sentences(self) -> list[str]:
        found = ranking(table := tables_of(cast("ComparisonRecord", self))[0])
        better = f"Clearly better than {table.reference}: {', '.join(found.better) or 'none'}."
        return _doubted(self, [f"{found.leader} has the lowest log-loss, {found.log_loss:.3f}.", better])

    def _frames(self) -> Frames:
        figures = long_table(cast("ComparisonRecord", self)).drop(columns="audit_overridden")
        is_own = figures["minus"].isna()
        return _filled(
            scores=figures[is_own].drop(columns="minus").to_dict("records"),
            differences=figures[~is_own].to_dict("records"),
            findings=self["audit"]["findings"],
        )


class SimulationResults(Results):
    def _sentences(self) -> list[str]:
        verdict = self["verdict"]
        about = {"audit": self["model"]["audit"], "data": self["data"]}
        return _doubted(about, [verdict["headline"], *verdict["reasons"], *verdict["cautions"]])

    def _frames(self) -> Frames:
        return _filled(
            scenarios=(
                {"scenario": one["name"], **row} for one in self["scenarios"] for row in _measures(one)
            ),
            differences=(
                {"scenario": one["scenario"], "reference": one["reference"], **row}
                for one in self["differences"]
                for row in _measures(one)
            ),
        )


class WhatIfResults(SimulationResults):
    def _frames(self) -> Frames:
        members = ({"model": name, "weight": weight} for name, weight in self["members"].items())
        return _filled(what_ifs=what_if_rows(self), members=members)


class ValidationResults(Results):
    def _sentences(self) -> list[str]:
        verdict = self["verdict"]
        return _doubted(self, [verdict["headline"], *verdict["reasons"], *verdict["cautions"]])

    def _frames(self) -> Frames:
        def rows(kind: str) -> Iterable[Row]:
            return ({"question": name, **row} for name, one in self["questions"].items() for row in one[kind])

        return _filled(estimates=rows("estimates"), checks=rows("checks"), subgroups=rows("subgroups"))


class GameResults(Results):
    def _sentences(self) -> list[str]:
        return [
            f"{self['title']}, as simulated by {self['model']['name']}.",
            *self["warnings"],
            *([self["checked"]] if "checked" in self else []),  # GRAIL 0.1.0 did not write it
        ]

    def _frames(self) -> Frames:
        def rows(kind: str) -> Iterable[tuple[str, Row]]:
            for name, question in self["questions"].items():
                by_level = question.get("by", {}).values() if kind == "cells" else ()
                yield from ((name, row) for own in (question[kind] or (), *by_level) for row in own)

        return _filled(
            cells=(
                {"question": name, **row["cell"], **_ends(row), "people": row["people"]}
                for name, row in rows("cells")
            ),
            shares=(
                {"question": name, **row["cell"], "option": share["option"], **_ends(share)}
                for name, row in rows("cells")
                for share in row.get("shares", ())
            ),
            **{kind: [{"question": name, **row} for name, row in rows(kind)] for kind in ("gaps", "effects")},
            variants=(
                {"varied": kind, "variant": row["name"], "measure": measure, **_ends(estimate)}
                | {key: estimate.get(key) for key in ("option", "p_holm")}
                for kind in ("methods", "ablation", "sensitivity")
                for row in self[kind]
                for measure in ("mean", "change")
                for estimate in row.get(f"{measure}s", [row[measure]])
                if estimate
            ),
            factorial=self["factorial"]["effects"] if self["factorial"] else [],
            **{
                kind: [
                    {"outcome": name, **row}
                    for name, one in self.get("conjoint", {}).items()
                    for row in one[kind]
                ]
                for kind in ("amces", "marginal_means")
            },
            stimuli=(
                {"question": name, **row}
                for name, one in self.get("stimuli", {}).items()
                for row in one["stimuli"]
            ),
            moderators=(
                {"trait": trait, **{key: effect[key] for key in ("question", "effect", "option")}, **row}
                for trait, one in self.get("moderators", {}).items()
                for effect in one["effects"]
                for row in (*effect["groups"], *effect["differences"])
            ),
        )


class ModelsResults(Results):
    """A study on several models."""

    def _sentences(self) -> list[str]:
        doubts = (text for one in self["models"] for text in (*one["warnings"], one["checked"]))
        return [self["headline"], *dict.fromkeys(doubts)]

    def _frames(self) -> Frames:
        def rows(kind: str) -> Iterable[Row]:
            return (
                {"question": row["question"], "name": row["name"], "model": model["folder"], **_ends(one)}
                | {key: one[key] for key in ("p", "p_holm") if key in one}
                for row in self[kind]
                for model, one in zip(self["models"], row["estimates"], strict=True)
                if one
            )

        return _filled(differences=rows("differences"), means=rows("means"))


class GroupResults(Results):
    def _sentences(self) -> list[str]:
        players = ", ".join(f"{one['name']} ({one['kind']})" for one in self["players"])
        return [f"{self['title']}, as played by {players}.", *self["warnings"], self["checked"]]

    def _frames(self) -> Frames:
        def named(measure: Row, row: Row) -> dict[str, Any]:
            who = {key: row[key] for key in ("player", "is_strategy", "against", "role")}
            return {
                "question": measure["question"],
                "option": measure["option"],
                **who,
                **row.get("condition", {}),
            }

        series = [(measure, row) for measure in self["measures"] for row in measure["series"]]

        def split(key: str, read: type) -> list[Row]:
            return [
                {
                    **named(one, row),
                    key.removeprefix("by_"): read(level),
                    **_ends(mean),
                    "groups": mean["groups"],
                }
                for one, row in series
                for level, mean in row[key].items()
            ]

        return _filled(
            means=({**named(one, row), **_ends(row), "groups": row["groups"]} for one, row in series),
            by_round=split("by_round", int),
            by_match=split("by_match", int),
            after=split("after", str),
            effects=(named(one, row) | row for one in self["measures"] for row in one["effects"]),
        )


class ReplayResults(Results):
    def _sentences(self) -> list[str]:
        return [f"{self['title']}, by {self['model']['name']}.", self["checked"], *self["warnings"]]

    def _frames(self) -> Frames:
        questions = self["questions"].items()
        return _filled(
            questions=(
                {"question": name, **{key: one[key] for key in ("people", "mean", "sd")}}
                for name, one in questions
            ),
            shares=(
                {"question": name, "option": option, "value": share}
                for name, one in questions
                for option, share in one["shares"].items()
            ),
        )


class SampleSize(Results):
    def _sentences(self) -> list[str]:
        return [
            f"An effect of {self['effect']:g} in '{self['question']}' takes {self['as_designed']:,} people "
            f"as the study is designed: {self['between']:,} with one condition each, or {self['within']:,} "
            "with every condition.",
            self["warning"],
        ]

    def _frames(self) -> Frames:
        return _filled(plan=[{key: value for key, value in self.items() if key != "warning"}])


class BankResults(Results):
    def _sentences(self) -> list[str]:
        return [
            f"The bank holds {self['personas']:,} personas, {self['added']:,} from this run.",
            *self["warnings"],
        ]

    def _frames(self) -> Frames:
        return _filled(
            totals=[{key: self[key] for key in ("personas", "added", "spent")}],
            rejections=({"reason": reason, "count": count} for reason, count in self["rejections"].items()),
            population=self["population"],
        )


class DryRun(Results):
    def _sentences(self) -> list[str]:
        if self["cost"] is None:
            return ["For the cost, give the model as a TOML file with input_price and output_price."]
        return ["It would cost {:,.4g} to {:,.4g}.".format(*self["cost"])]

    def _frames(self) -> Frames:
        return _filled(
            estimate=(
                {"model": model["model"], "measure": measure, "low": ends[0], "high": ends[1]}
                for model in self["models"]
                for measure in ("calls", "input_tokens", "output_tokens", "cost")
                if (ends := model[measure])
            )
        )


def displayed(stored: Row) -> Results:
    """The results of the right class for what a `results.json` holds."""
    if stored.get("kind") == "game":
        return GameResults(stored)
    if stored.get("kind") == "models":
        return ModelsResults(stored)
    if stored.get("kind") == "groups":
        return GroupResults(stored)
    if stored.get("kind") == "replay":
        return ReplayResults(stored)
    if stored.get("kind") == "what-if":
        return WhatIfResults(stored)
    kinds = {
        "run": RunResults,
        "evaluate": RunResults,
        "compare": ComparisonResults,
        "simulate": SimulationResults,
        "validate": ValidationResults,
    }
    return kinds[stored["command"]](stored)


def what_if_rows(results: Row) -> Iterable[Row]:
    """A row for each share and total. A total is given for each decision, and `sum` is over the whole log."""
    for scenario in results["what_ifs"]:
        for row in scenario["rows"]:
            cells = {"scenario": scenario["name"]} | {key: row[key] for key in WHAT_IF_KEYS}
            for name in ("before", "after", "change", "relative_change"):
                ends = _ends(row[name] or dict.fromkeys(("value", "low", "high")))
                cells |= {name if end == "value" else f"{name}_{end}": value for end, value in ends.items()}
            is_whole = row["kind"] == "total" and row["segment"] is None
            yield cells | {"sum": cells["after"] * results["decisions"] if is_whole else float("nan")}


def _doubted(about: Row, sentences: list[str]) -> list[str]:
    """The sentences with the cautions about the data. An overridden audit takes the headline."""
    doubts = cautions(cast(Provenance, about))
    return [*doubts, *sentences] if UNTRUSTED in doubts else [*sentences, *doubts]


def _filled(**tables: Iterable[Row]) -> Frames:
    frames = {name: pd.DataFrame(list(rows)) for name, rows in tables.items()}
    return {name: frame for name, frame in frames.items() if len(frame)}


def _ends(estimate: Row) -> Row:
    return {key: float("nan") if estimate[key] is None else estimate[key] for key in ("value", "low", "high")}


def _measures(scenario: Row) -> Iterable[Row]:
    """A row for each measure of a scenario, or of its difference from the reference."""
    found = [("outcome", None, None, scenario.get("outcome"))]
    found += [(name, None, None, scenario["session"][name]) for name in ("slates", "declined")]
    found += [("chosen_per_session", None, None, scenario["session"].get("chosen"))]
    found += [("total", name, None, estimate) for name, estimate in scenario.get("totals", {}).items()]
    found += [("diversity", name, None, estimate) for name, estimate in scenario["diversity"].items()]
    found += [
        (kind, attribute, level, shares[kind])
        for attribute, levels in scenario.get("exposure", {}).items()
        for level, shares in levels.items()
        for kind in ("shown", "chosen")
    ]
    for measure, attribute, level, estimate in found:
        if estimate:
            yield {"measure": measure, "attribute": attribute, "level": level, **_ends(estimate)}
