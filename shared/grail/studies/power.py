"""How many people a real study needs, from the spread of simulated answers."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypedDict

import numpy as np
import pandas as pd
from statsmodels.stats.power import TTestIndPower, TTestPower

from grail.causal.prediction_powered import FEWEST_CLUSTERS
from grail.core.errors import InputError
from grail.studies.contrasts import counting_chances, drawn_answers, own_variances, survey_weights
from grail.studies.questions.measure import DRAWN
from grail.studies.study import Study

# A persona answers two conditions almost alike, as people do not. This is the usual guess for people.
MOST_CORRELATION = 0.5
LEAST_SPREAD = 0.05  # of a scale's range. Below it, the model has given everyone one answer.
CAUTION = (
    "Simulated effects are no guide to real ones until they have been checked against people, so the effect "
    "here is the one you gave. The spread, and how far one person's answers agree, can be off too: measure "
    "them in a pilot, and pass them as --sd and --correlation."
)

VALIDATED = (
    "The saving holds only if the real people are a random part of {pool:,} simulated ones, and the study is "
    "analysed with 'grail validate'. It is itself an estimate, which a small pilot gives only roughly."
)
NO_SAVING = "The simulation saves no people: it tells too little of them, or its {pool:,} people are too few."


class Spread(TypedDict):
    sd: float
    sd_difference: float
    design_effect: float


class People(TypedDict):
    per_group: int
    between: int
    within: int
    as_designed: int


class Plan(Spread, People):
    """The people that a real study needs, and what that assumes."""

    effect: float
    power: float
    alpha: float
    correlation: float
    conditions: int
    share_answering: float  # of the people counted here, who are all that take part
    as_designed_holm: int
    with_simulation: int | None  # in place of `as_designed`, if `grail validate` corrects the real study
    warning: str


def spread(rows: pd.DataFrame, study: Study, outcome: str, within: Sequence[str] = ()) -> Spread | None:
    """The SD of single answers within a condition, and of the difference between two answers of one person.

    A person gives one draw from their distribution, so its variance adds to that between people.
    `design_effect` is Kish's: how many people of this pool its weights make worth one. `within` names
    conditions besides the study's factors.
    """
    rows = rows[rows[outcome].notna() & ~np.isnan(drawn_answers(rows, outcome))]
    condition = ["question", *study.factors, *within, *([study.gap.trait] if study.gap else [])]
    cells, surveyed = rows.groupby(condition, dropna=False), survey_weights(rows)
    weights = surveyed * (1 if DRAWN + outcome in rows else counting_chances(rows, outcome))
    if len(rows) == cells.ngroups:  # no cell has two people to compare
        return None
    cell, answers = cells.ngroup().to_numpy(), drawn_answers(rows, outcome)
    residuals = answers - (np.bincount(cell, weights * answers) / np.bincount(cell, weights))[cell]
    unbiased = len(rows) / (len(rows) - cells.ngroups)
    own = np.average(own_variances(rows, outcome), weights=weights)
    between = np.average(residuals**2, weights=weights) * unbiased
    personal = pd.Series(residuals).groupby(rows["person_id"].to_numpy()).transform("var").to_numpy()
    twice = ~np.isnan(personal)
    # With one condition a person, how far a person's answers agree is unknown, and taken to be not at all.
    unshared = np.average(personal[twice], weights=weights[twice]) * unbiased if twice.any() else between
    return {
        "sd": math.sqrt(own + between),
        "sd_difference": math.sqrt(2 * (own + unshared)),
        "design_effect": float(np.mean(surveyed**2) / np.mean(surveyed) ** 2),
    }


@dataclass(frozen=True)
class Pilot:
    """What a game's results say of one question and of the design, for planning the real study."""

    arms: int  # conditions assigned between people
    repeats: int  # conditions that each person meets
    sd: float
    correlation: float
    design_effect: float
    scale: float | None  # from a number's min to its max; None for a choice
    share: float  # of a choice: in any cell, the option's share that is nearest a half, or its complement
    answering: float = 1  # the share of those who take part who reach the question and give an answer

    @classmethod
    def read(cls, results: Mapping[str, Any], name: str) -> Self:
        """From a results.json as stored, which an earlier release may have written."""
        question = results["questions"][name]
        factors = next(iter(results["studies"].values())).get("factors", {})
        arms, repeats = (
            math.prod(len(each["levels"]) for each in factors.values() if each["assignment"] == assignment)
            for assignment in ("between", "within")
        )
        if not (answering := question.get("share_answering", 1)):
            raise InputError(
                f"Too few simulated people answered '{name}' to plan a study on. Play it with more people, "
                "or give another --question."
            )
        # An arm in which the question is never asked is counted already.
        between = [key for key, each in factors.items() if each["assignment"] == "between"]
        asked = {tuple(map(cell["cell"].get, between)) for cell in question["cells"] if cell["people"] != 0}
        answering = min(answering * arms / max(len(asked), 1), 1)
        blocks = next(iter(results["studies"].values())).get("blocks", {})
        randomisers = {one.get("condition") or key for key, one in blocks.items() if one.get("pick") == 1}
        # A randomiser's effects are averaged over the others, so they do not multiply the arms.
        arms = max(
            [arms, *(len(cells) for key, cells in question.get("by", {}).items() if key in randomisers)]
        )
        found = question["spread"] or {"sd": 0}
        sd = float(found["sd"])
        correlation = 1 - (found["sd_difference"] / sd) ** 2 / 2 if sd else 0
        cells = itertools.chain(question["cells"], *question.get("by", {}).values())
        shares = [share for cell in cells for share in cell["distribution"] or ()]
        return cls(
            arms,
            repeats,
            sd,
            min(max(round(correlation, 6), -1), MOST_CORRELATION) + 0.0,
            float(found.get("design_effect", 1)),
            question.get("span", len(question["values"]) - 1) if question["is_numeric"] else None,
            max((min(share, 1 - share) for share in shares), default=0.5),
            answering,
        )

    @classmethod
    def of_replay(cls, results: Mapping[str, Any], name: str) -> Self:
        """For its arms, from the spread of a replay's draws over all of its conditions."""
        drawn = results["questions"][name]
        is_choice = drawn["sd"] is None or len(drawn["shares"]) <= 2
        share = max(min(share, 1 - share) for share in drawn["shares"].values())
        return cls(drawn.get("arms", 2), 1, drawn["sd"] or 0, 0, 1, None if is_choice else 0, share)

    def corrected(self, effect: float, sd: float | None, correlation: float | None) -> Self:
        """The pilot with what the user knows of real answers in place of the simulation's."""
        sd = self._usable_sd(effect) if sd is None else sd
        if not 0 < sd < math.inf:
            raise InputError(f"--sd is {sd:g}, so power cannot be worked out. Give --sd above 0.")
        if correlation is not None and not -1 <= correlation < 1:
            raise InputError(f"--correlation is {correlation:g}. Give one from -1 to below 1, as in 0.5.")
        return replace(self, sd=sd, correlation=self.correlation if correlation is None else correlation)

    def _usable_sd(self, effect: float) -> float:
        if self.scale is None:
            if abs(effect) >= 1:
                raise InputError(
                    f"--effect is {effect:g}, and the answer is a share. Give 0.1 for 10 points."
                )
            # A share's spread depends on the share, and the effect may move it towards a half.
            moved = self.share + abs(effect)
            before, after = self.share * (1 - self.share), moved * (1 - moved)
            return math.sqrt(max(before, (before + after) / 2))
        if self.sd < LEAST_SPREAD * self.scale:
            raise InputError(
                "The simulated answers are too few, or too much alike, to be a guide to the spread of real "
                "ones. Give --sd, from a pilot or a similar study."
            )
        return self.sd


@dataclass(frozen=True)
class Validated:
    """What `grail validate` found of one question: its real spread, and what the simulation was worth."""

    sd: float | None  # None for a choice
    share: float  # of a choice, as in `Pilot`
    arms: int
    pool: int  # simulated people
    explained: float | None  # the share of the variance that a correction removes, given a vast pool
    is_of_effects: bool  # whether that was measured on effects, or only on a mean
    reason: str | None  # why nothing was corrected

    @classmethod
    def read(cls, results: Mapping[str, Any], name: str) -> Self:
        """From a results.json as stored. Of several effects, the one that gained least counts."""
        question = results["questions"][name]
        rows, pool = question["estimates"], question["simulated_people"]
        shares = [
            row["estimate"] for row in rows if row["basis"] == "real" and row["option"] and not row["factor"]
        ]
        corrected = [
            row for row in rows if row["basis"] == "corrected" and row["option"] == rows[0]["option"]
        ]
        effects = [row for row in corrected if row["factor"]]
        gains = [(1 - row["n"] / row["worth"]) / (1 - row["n"] / pool) for row in effects or corrected]
        return cls(
            question["sd"],
            max((min(share, 1 - share) for share in shares), default=0.5),
            question.get("arms", 2),
            pool,
            min(max(min(gains), 0), 1) if gains else None,
            bool(effects),
            question["correction"]["reason"],
        )

    def pilot(self, game: Pilot | None) -> Pilot:
        """The game's design, or else the real people's arms, with the real answers' spread."""
        pilot = game or Pilot(self.arms, 1, 0, 0, 1, 0 if self.sd else None, self.share)
        if pilot.scale is None:
            return replace(pilot, share=self.share)
        return replace(pilot, sd=self.sd, scale=0) if self.sd else pilot

    def with_simulation(self, plan: Plan, pilot: Pilot) -> Plan:
        """The real people who are worth `as_designed`, as a random part of as many simulated ones again."""
        # What a simulation knows of a person's level does not help to compare their own two answers.
        if self.explained is None or (pilot.repeats > 1 and not self.is_of_effects):
            reason = self.reason or "the real answers held no effect within people to measure its worth on"
            return {**plan, "warning": f"The simulation saves no people: {reason}."}
        # n people are worth n / (1 - explained * (1 - n / pool)), and a pool that is all real adds nothing.
        alone = plan["as_designed"]
        fewer = (
            alone * (1 - self.explained) / (1 - self.explained * alone / self.pool)
            if alone < self.pool
            else alone
        )
        people = min(max(math.ceil(fewer), FEWEST_CLUSTERS * pilot.arms), alone)
        warning = VALIDATED if people < alone else NO_SAVING
        return {**plan, "with_simulation": people, "warning": warning.format(pool=self.pool)}


def people_needed(
    pilot: Pilot, effect: float, power: float, alpha: float, sd: float | None, correlation: float | None
) -> Plan:
    """Sizes for two-sided t tests between two conditions: in two groups, and within people."""
    if not (math.isfinite(effect) and effect):
        raise InputError(
            f"--effect is {effect}. Give the smallest difference that matters, in the answer's units."
        )
    if not 0 < alpha < power < 1:
        raise InputError(
            "Give --alpha and --power between 0 and 1, with --alpha the smaller, as in 0.05 and 0.8."
        )
    pilot = pilot.corrected(effect, sd, correlation)
    sd_difference = pilot.sd * math.sqrt(2 * (1 - pilot.correlation))
    conditions, size = max(pilot.arms * pilot.repeats, 2), abs(effect) / math.sqrt(pilot.design_effect)

    def needed(level: float) -> People:
        per_group = math.ceil(_smallest(TTestIndPower(), size / pilot.sd, power, level) / pilot.answering)
        within = math.ceil(_smallest(TTestPower(), size / sd_difference, power, level) / pilot.answering)
        between = conditions * per_group
        mixed = pilot.arms * max(within, per_group) if pilot.arms > 1 else within
        as_designed = between if pilot.repeats == 1 else mixed
        return {"per_group": per_group, "between": between, "within": within, "as_designed": as_designed}

    return {
        "effect": effect,
        "power": power,
        "alpha": alpha,
        "sd": pilot.sd,
        "sd_difference": sd_difference,
        "correlation": pilot.correlation,
        "design_effect": pilot.design_effect,
        "conditions": conditions,
        "share_answering": pilot.answering,
        **needed(alpha),
        # Each condition against the first, at the strictest level that Holm's adjustment applies.
        "as_designed_holm": needed(alpha / (conditions - 1))["as_designed"],
        "with_simulation": None,
        "warning": CAUTION,
    }


def _smallest(test: Any, size: float, power: float, alpha: float) -> int:
    if size > 30 or test.power(size, 2, alpha) >= power:  # the solver has no root to find
        return 2
    return math.ceil(test.solve_power(effect_size=size, alpha=alpha, power=power))
