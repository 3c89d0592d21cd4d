"""One question's means, shares and contrasts: simulated, real, and corrected."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypedDict

import numpy as np
import pandas as pd

from grail.causal.prediction_powered import FEWEST_CLUSTERS, SHARE, Linearised, Scale, worth
from grail.core.answers import count_arms
from grail.core.limits import SMALLEST_GROUP
from grail.evaluation.levels import MISSING, OTHER
from grail.validation.paired import Paired, PairedQuestion, Rows

MOST_SHARES = 21  # points of a scale of numbers whose shares are given
MOST_LEVELS_IN_PAIRS = 4  # with more, each level is compared with the first alone
OUT_OF_BALANCE = 3.5  # standard errors, between the real people of a contrast and the rest

Basis = Literal["simulated", "real", "corrected"]


class EstimateRow(TypedDict):
    """A row of `estimates.csv`."""

    question: str
    contrast: (
        str  # empty for a mean, `share:OPTION`, or `FACTOR: LEVEL - REFERENCE` with any `, share:OPTION`
    )
    basis: Basis
    estimate: float
    low: float | None
    high: float | None
    n: int  # people: the real ones, for a corrected estimate
    option: str | None
    factor: str | None
    level: str | None
    reference: str | None
    weight: float | None  # that a correction puts on the simulation
    worth: float | None  # the real people who would be as precise alone


@dataclass(frozen=True)
class Measure:
    """A number for each answer: its own, or whether it is `option`."""

    option: str | None
    scale: Scale
    of: Callable[[Rows], np.ndarray]

    def mean(self, rows: Rows, clusters: np.ndarray) -> Linearised | None:
        """None if too few people have a value to show it."""
        values = self.of(rows)
        known = ~np.isnan(values)
        if self.people(rows) < SMALLEST_GROUP:
            return None
        return Linearised.mean(values[known], rows.weight[known], clusters[rows.person[known]], len(clusters))

    def people(self, *sides: Rows) -> int:
        persons = np.concatenate([rows.person[~np.isnan(self.of(rows))] for rows in sides])
        return int(np.count_nonzero(np.bincount(persons)))

    def estimate(self, sides: list[Rows], clusters: np.ndarray) -> Linearised | None:
        """The mean of one side, or that of the first less that of the second."""
        first, *others = means = [self.mean(rows, clusters) for rows in sides]
        if first is None or None in means:
            return None
        return first - others[0] if others and others[0] else first


class Contrast(NamedTuple):
    factor: str
    level: str
    reference: str
    column: int
    codes: tuple[int, int]

    def sides(self, rows: Rows) -> list[Rows]:
        return [rows[rows.levels[:, self.column] == code] for code in self.codes]

    def name(self, option: str | None) -> str:
        return f"{self.factor}: {self.level} - {self.reference}" + (f", share:{option}" if option else "")


def measures(pair: PairedQuestion) -> list[Measure]:
    """The mean, if options have numbers, and each option's share. The main one comes first."""
    question, found = pair.question, []
    places = range(len(question.options))
    if question.edges or (question.numeric and len(places) > MOST_SHARES):
        places = range(int(np.sum(~np.isnan(question.numbers))), len(places))  # those beside the scale
    for place in places:
        holders = max(len(rows[rows.option == place].people) for rows in (pair.real, pair.simulated))
        if question.declared or holders >= SMALLEST_GROUP:  # or the option could be one person's words
            found.append(Measure(question.options[place], SHARE, _is_option(place)))
    if not np.isnan(question.numbers).all():
        return [Measure(None, pair.scale, lambda rows: rows.number), *found]
    return sorted(found, key=lambda one: -one.of(pair.real).sum())


def arms(paired: Paired, pair: PairedQuestion) -> int:
    """How many groups the real people were split into, among the levels that are compared."""
    compared = defaultdict[int, set[int]](set)
    for one in contrasts(paired, pair):
        compared[one.column].update(one.codes)
    levels = {column: pd.Series(pair.real.levels[:, column]) for column in compared}
    kept = {column: own.where(own.isin(compared[column])) for column, own in levels.items()}
    return count_arms(pair.real.person, pd.DataFrame(kept))


def contrasts(paired: Paired, pair: PairedQuestion) -> Iterator[Contrast]:
    """Between the levels of each condition that enough real people met."""
    for column, (factor, names) in enumerate(paired.factors.items()):
        met = [
            code
            for code, name in enumerate(names)
            if name not in (MISSING, OTHER)
            and len(np.unique(pair.real.person[pair.real.levels[:, column] == code])) >= SMALLEST_GROUP
        ]
        for first, second in itertools.combinations(met, 2):
            if first == met[0] or len(met) <= MOST_LEVELS_IN_PAIRS:
                yield Contrast(factor, names[second], names[first], column, (second, first))


def estimates(paired: Paired, pair: PairedQuestion, pool: np.ndarray | None) -> Iterator[EstimateRow]:
    """`pool` holds the simulated people of whom the real ones among them are a random part, if they are."""
    own = measures(pair)
    for contrast in (None, *contrasts(paired, pair)):
        real, simulated = (
            contrast.sides(rows) if contrast else [rows] for rows in (pair.real, pair.simulated)
        )
        if pool is not None:
            part = [rows.of(pool) for rows in real]
            predicted = contrast.sides(pair.predicted) if contrast else [pair.predicted]
            among_real = [rows.of(theirs.person) for rows, theirs in zip(predicted, part, strict=True)]
            among_rest = [rows.of(np.setdiff1d(pool, pair.real.person)) for rows in predicted]
        for measure in own[:1] if contrast and pair.question.numeric else own:
            cases: tuple[tuple[Basis, list[Rows], np.ndarray], ...] = (
                ("simulated", simulated, paired.simulated_clusters),
                ("real", real, paired.real_clusters),
            )
            for basis, sides, clusters in cases:
                if found := measure.estimate(sides, clusters):
                    yield _row(pair, contrast, measure, basis, found, measure.people(*sides))
            if pool is None:
                continue
            alone, among, rest = (
                measure.estimate(sides, paired.clusters) for sides in (part, among_real, among_rest)
            )
            if alone and among and rest and _can_correct(alone, among, rest):
                found, people = alone.corrected(among, rest, measure.scale), measure.people(*part)
                row = _row(pair, contrast, measure, "corrected", found, people)
                yield {**row, "weight": found.weight, "worth": worth(people, alone, found, measure.scale)}


def known(number: float) -> float | None:
    """For JSON, which has no NaN."""
    return float(number) if np.isfinite(number) else None


def _is_option(place: int) -> Callable[[Rows], np.ndarray]:
    return lambda rows: rows.chances[:, place] if rows.chances.size else (rows.option == place).astype(float)


def _can_correct(alone: Linearised, among_real: Linearised, among_rest: Linearised) -> bool:
    """The real people may be a random part of all, and yet have chosen their own conditions."""
    gap = among_real - among_rest
    # The rest's spread stands in for that of real people whose simulated answers happen to be all alike.
    expected = among_rest.variance() * (1 + sum(among_rest.sizes) / sum(among_real.sizes))
    is_off = len(alone.sizes) > 1 and gap.value**2 > OUT_OF_BALANCE**2 * max(gap.variance(), expected) > 0
    return not is_off and round(min(alone.sizes + gap.sizes)) >= FEWEST_CLUSTERS


def _row(
    pair: PairedQuestion, contrast: Contrast | None, measure: Measure, basis: Basis, found: Linearised, n: int
) -> EstimateRow:
    interval, share = found.interval(measure.scale), f"share:{measure.option}" if measure.option else ""
    return {
        "question": pair.question.name,
        "contrast": contrast.name(measure.option) if contrast else share,
        "basis": basis,
        "estimate": interval.value,
        "low": known(interval.low),
        "high": known(interval.high),
        "n": n,
        "option": measure.option,
        "factor": contrast.factor if contrast else None,
        "level": contrast.level if contrast else None,
        "reference": contrast.reference if contrast else None,
        "weight": None,
        "worth": None,
    }
