"""The results of `validate`: every question's checks and estimates, and the verdict in plain words."""

from collections import Counter
from collections.abc import Iterator
from typing import TypedDict, get_args

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.progress import track
from grail.core.text import quoted
from grail.evaluation.measures import Estimate
from grail.logs.answer_audit import several_ticks
from grail.logs.audit import AuditRecord
from grail.report.page import versions
from grail.report.results import DataRecord
from grail.validation.agreement import (
    Agreement,
    Aspect,
    Check,
    Standing,
    SubgroupGap,
    decide,
    moments,
    subgroup_levels,
)
from grail.validation.estimates import EstimateRow, Measure, arms, estimates, measures
from grail.validation.paired import Paired, PairedQuestion
from grail.validation.sampling import Obstacle, Sample, by_person, correlation, ids_may_coincide, samples

ESTIMATES = "estimates.csv"
NOT_INDEPENDENT = ("fitted", "copied")
PLURALS: dict[Aspect, str] = {
    "mean": "Means",
    "spread": "Spreads",
    "distribution": "Distributions",
    "subgroups": "Subgroups",
    "effect": "Effects",
}


class Correction(TypedDict):
    obstacle: Obstacle | None
    reason: str | None  # why there is none
    balance_p: float | None
    left_out: int  # real people who are not among the simulated ones, or whose answers the model saw


class QuestionResult(TypedDict):
    question: str
    text: str
    copies: list[str]  # the questions that it joins, if any
    real_people: int
    simulated_people: int
    sd: float | None  # of real answers that are numbers
    arms: int  # groups of real people, for planning a study
    blank: int  # simulated answers
    off_scale: int
    same_people: bool  # whether the checks keep to those who are in both sources
    checks: list[Check]
    subgroups: list[SubgroupGap]
    correlation: Estimate | None  # across people, of their real and simulated answers
    correction: Correction
    estimates: list[EstimateRow]


class Worth(TypedDict):
    """Medians over the corrected questions' main estimates."""

    questions: int
    real: float
    with_simulation: float


class ValidationVerdict(TypedDict):
    standing: Standing
    headline: str
    reasons: list[str]
    cautions: list[str]


class SimulatedRecord(TypedDict):
    name: str
    is_game: bool


class ValidationRecord(TypedDict):
    command: str
    data: DataRecord  # the real answers
    simulated: SimulatedRecord
    audit: AuditRecord
    real_people: int
    simulated_people: int
    shared_people: int
    standings: dict[Aspect, dict[Standing, int]]  # how many checks have each
    worth: Worth | None
    verdict: ValidationVerdict
    questions: dict[str, QuestionResult]
    versions: dict[str, str]


def validation(paired: Paired, audit: AuditRecord, *, correct: bool = True) -> ValidationRecord:
    """`audit` is that of the real answers."""
    levels, found = subgroup_levels(paired), samples(paired, correct=correct)
    questions, too_few = {}, []
    for pair, sample in zip(track(paired.questions, "Comparing answers"), found, strict=True):
        if min(len(pair.real.people), len(pair.simulated.people)) < SMALLEST_GROUP:
            too_few.append(pair.question.name)
        else:
            questions[pair.question.name] = _question(paired, pair, sample, levels)
    if not questions:
        raise InputError(
            f"No question has usable answers from {SMALLEST_GROUP} real people and as many simulated "
            f"ones. {' '.join(paired.notes)}".strip()
        )
    checks = [check for one in questions.values() for check in one["checks"]]
    decide(checks)
    counts = Counter((check["aspect"], check["standing"]) for check in checks)
    standings = {aspect: {one: counts[aspect, one] for one in get_args(Standing)} for aspect in PLURALS}
    standings = {aspect: counted for aspect, counted in standings.items() if any(counted.values())}
    real, listed, worth = paired.real, list(questions.values()), _worth(list(questions.values()))
    standing, headline = _headline(listed)
    cautions = [*_cautions(paired, listed), *paired.notes]
    if too_few:
        cautions.append(f"Left out, with fewer than {SMALLEST_GROUP} people in a source: {quoted(too_few)}.")
    return {
        "command": "validate",
        "data": {"name": real.name, "synthetic": real.description.synthetic, "fingerprint": real.fingerprint},
        "simulated": {"name": paired.name, "is_game": paired.origin.is_game},
        "audit": audit,
        "real_people": int(paired.is_real.sum()),
        "simulated_people": int(paired.is_simulated.sum()),
        "shared_people": int(np.sum(paired.is_real & paired.is_simulated)),
        "standings": standings,
        "worth": worth,
        "verdict": {
            "standing": standing,
            "headline": headline,
            "reasons": [*_standings(standings, listed), *_corrections(listed, worth)],
            "cautions": cautions,
        },
        "questions": questions,
        "versions": versions(),
    }


def estimates_table(results: ValidationRecord) -> pd.DataFrame:
    rows = [row for question in results["questions"].values() for row in question["estimates"]]
    return pd.DataFrame(rows, columns=list(EstimateRow.__annotations__))


def _question(
    paired: Paired, pair: PairedQuestion, sample: Sample, levels: dict[str, pd.Categorical]
) -> QuestionResult:
    # Real people who are no random part differ from all simulated ones, however good the simulation is.
    people = sample.part if sample.obstacle == "unbalanced" else None
    checks, subgroups = Agreement(paired, pair, people).checks(levels)
    if pair.copies:  # each copy has the other checks already
        checks, subgroups = [one for one in checks if one["aspect"] == "effect"], []
    rows = list(estimates(paired, pair, None if sample.obstacle else sample.pool))
    if not sample.obstacle and all(row["basis"] != "corrected" for row in rows):
        sample = Sample(sample.pool, sample.part, "few", balance_p=sample.balance_p)
    return {
        "question": pair.question.name,
        "text": pair.question.text,
        "copies": list(pair.copies),
        "real_people": len(pair.real.people),
        "simulated_people": len(pair.simulated.people),
        "sd": next((moments(one, pair.real)[1] for one in measures(pair) if _is_mean(one, pair)), None),
        "arms": arms(paired, pair),
        "blank": pair.blank,
        "off_scale": pair.off_scale,
        "same_people": people is not None,
        "checks": checks,
        "subgroups": subgroups,
        "correlation": None if pair.copies else _correlation(paired, pair),
        "correction": {
            "obstacle": sample.obstacle,
            "reason": sample.reason,
            "balance_p": sample.balance_p,
            "left_out": len(pair.real.people) - len(sample.part),
        },
        "estimates": rows,
    }


def _is_mean(measure: Measure, pair: PairedQuestion) -> bool:
    return measure.option is None and not measure.scale.binary and measure.people(pair.real) >= SMALLEST_GROUP


def _correlation(paired: Paired, pair: PairedQuestion) -> Estimate | None:
    """With Fisher's interval, in which a group counts as one."""
    both = by_person(pair)
    value, clusters = correlation(both), len(np.unique(paired.clusters[both.index.to_numpy(int)]))
    if np.isnan(value) or clusters <= 3:
        return None
    ends = np.tanh(
        np.arctanh(np.clip(value, -0.999999, 0.999999)) + np.array([-1.96, 1.96]) / np.sqrt(clusters - 3)
    )
    return {"value": value, "low": min(float(ends[0]), value), "high": max(float(ends[1]), value)}


def _worth(questions: list[QuestionResult]) -> Worth | None:
    corrected = ([row for row in one["estimates"] if row["worth"] is not None] for one in questions)
    mains = [(rows[0]["n"], rows[0]["worth"] / rows[0]["n"]) for rows in corrected if rows]  # type: ignore[operator]
    if not mains:
        return None
    people, gain = np.median(mains, axis=0).tolist()
    return {"questions": len(mains), "real": people, "with_simulation": people * gain}


def _headline(questions: list[QuestionResult]) -> tuple[Standing, str]:
    checks = [check for one in questions for check in one["checks"]]
    if names := [
        one["question"] for one in questions if any(c["standing"] == "differs" for c in one["checks"])
    ]:
        which = f": {quoted(names)}" if len(names) < len(questions) else ""
        return (
            "differs",
            f"The simulation differs from the real people on {_some(len(names), questions)}{which}.",
        )
    if any(one["correction"]["obstacle"] in (*NOT_INDEPENDENT, "unknown") for one in questions):
        return "undecided", "These real answers are no independent check: the simulation may have seen them."
    undecided = {check["aspect"] for check in checks if check["standing"] == "undecided"}
    if undecided - {"subgroups"} or not all(one["checks"] or one["copies"] for one in questions):
        return "undecided", "No large difference is clear, but the real people are too few to show agreement."
    if undecided:
        return (
            "agrees",
            "The simulation agrees with the real people as a whole. Some subgroups are undecided.",
        )
    return "agrees", "The simulation agrees with the real people, within the margins."


def _some(count: int, questions: list[QuestionResult]) -> str:
    if len(questions) == 1:
        return "the one question"
    return f"{'all' if count == len(questions) else f'{count:,} of the'} {len(questions):,} questions"


def _standings(
    standings: dict[Aspect, dict[Standing, int]], questions: list[QuestionResult]
) -> Iterator[str]:
    for aspect, counts in standings.items():
        values = [check["value"] for one in questions for check in one["checks"] if check["aspect"] == aspect]
        typical = {
            "mean": f" A typical one is off by {np.median(np.abs(values)):.2f} standard deviations.",
            "spread": f" A typical one is {np.median(values):.2f} times the real one.",
        }
        tally = ", ".join(
            f"{counts[one]:,} {one if counts[one] == 1 else one.removesuffix('s')}"
            for one in get_args(Standing)
        )
        yield f"{PLURALS[aspect]}: {tally}.{typical.get(aspect, '')}"
    if found := [one["correlation"]["value"] for one in questions if one["correlation"]]:
        yield f"A person's simulated and real answers correlate {np.mean(found):z.2f}, on average."


def _corrections(questions: list[QuestionResult], worth: Worth | None) -> Iterator[str]:
    if worth:
        yield (
            f"Estimates are corrected for {_some(worth['questions'], questions)}. With the simulation, "
            f"{worth['real']:,.0f} real people are typically worth {worth['with_simulation']:,.0f}."
        )
    for reason, count in Counter(one["correction"]["reason"] for one in questions).most_common():
        if reason:
            yield f"Nothing is corrected for {_some(count, questions)}: {reason}."


def _cautions(paired: Paired, questions: list[QuestionResult]) -> Iterator[str]:
    corrected = [one for one in questions if not one["correction"]["obstacle"]]
    seen = paired.origin.questions and np.any(paired.is_real & (paired.used == 1))
    if any(one["correction"]["obstacle"] in NOT_INDEPENDENT for one in questions) or (seen and corrected):
        yield "The simulation has seen some real answers of these people, so it may agree less with new ones."
    if armless := [one["question"] for one in questions if one["copies"] and not one["checks"]]:
        yield (
            f"No effect is checked for the joined {quoted(armless)}. Both sources need a condition that says "
            "which arm each answer is from, with enough people in each arm."
        )
    if left_out := max((one["correction"]["left_out"] for one in corrected), default=0):
        yield (
            f"Corrections leave out up to {left_out:,} of the real people, who were not simulated or whose "
            "answers the model saw."
        )
    if any(one["same_people"] for one in questions):
        yield "Real people who are no random part are compared with their own simulated answers alone."
    if any(one["correction"]["obstacle"] in ("few", "other people") for one in questions):
        yield "Where real and simulated people are not the same, a gap may come from who they are."
    if corrected and not paired.traits[paired.is_simulated & ~paired.is_real].notna().any(axis=None):
        yield "The other simulated people have no traits, so balance was tested on their answers alone."
    if corrected and ids_may_coincide(paired):
        yield (
            "The real people are numbered in a row, and neither a trait nor an answer shows that the "
            "simulated ones with those numbers are the same people. If they are not, a corrected estimate "
            "speaks only for those whom the real ones were drawn from."
        )
    if unseen := sorted(paired.origin.unseen & set(paired.factors)):
        yield (
            f"The model was not fitted to every level of {quoted(unseen)}, so a simulated effect near 0 does "
            "not show that there is none."
        )
    yield from (finding.message for finding in several_ticks(pair.question for pair in paired.questions))
    if corrected and not paired.origin.is_game:
        yield "Corrections assume that the simulator never saw these answers. If it did, add --no-correct."
