"""How far simulated answers agree with real ones: in means, spreads, distributions, subgroups and effects.

Each check is a test of equivalence. It passes only if the whole interval of simulated less real lies inside a
margin, so too few people can never pass for agreement.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, TypedDict

import numpy as np
import pandas as pd
from scipy import stats

from grail.causal.prediction_powered import SHARE, UNBOUNDED, Interval, Linearised, Scale
from grail.core.limits import SMALLEST_GROUP
from grail.evaluation.levels import MISSING, OTHER, is_identifier, people_levels
from grail.validation.estimates import Measure, contrasts, known, measures
from grail.validation.paired import Paired, PairedQuestion, Rows

MEAN_MARGIN = 0.2  # real standard deviations: Cohen's small effect
SUBGROUP_MARGIN = 0.3
SPREAD_MARGIN = 1.25  # a ratio of standard deviations, either way
SHARE_MARGIN = 0.1
EFFECT_MARGIN = (1 / 3, 0.1)  # of the larger effect, but at least this many standard deviations
ALARM = 0.05  # the false discovery rate, among all checks that find a difference
CUTS = np.linspace(0.05, 0.95, 19)  # the quantiles at which distributions of numbers are compared
MOST_TRAITS, FEWEST_IN_SUBGROUP = 12, 10

Aspect = Literal["mean", "spread", "distribution", "subgroups", "effect"]
Standing = Literal["agrees", "differs", "undecided"]


class Check(TypedDict):
    """Simulated against real, with a 95% interval.

    A mean and a subgroup's mean are in real standard deviations, and an effect is in the answer's units. A
    spread is a ratio. `distribution` and `subgroups` give the size of the largest of several gaps.
    """

    aspect: Aspect
    label: str
    value: float
    low: float | None
    high: float | None
    margin: list[float]  # the least and the most that count as agreement
    p: float | None  # for no difference
    standing: Standing


class SubgroupGap(TypedDict):
    by: str
    level: str
    people: int  # real ones
    value: float
    low: float | None
    high: float | None


def subgroup_levels(paired: Paired) -> dict[str, pd.Categorical]:
    """Each person's level of the traits that both sources have: words first, and the fewest levels."""
    traits = [
        cells
        for _, cells in paired.traits.items()
        if not is_identifier(cells)
        and min(cells[who].nunique() for who in (paired.is_real, paired.is_simulated)) > 1
    ]
    traits.sort(key=lambda cells: (cells.dtype == float, cells.nunique()))
    return {str(cells.name): people_levels(cells, bins=3) for cells in traits[:MOST_TRAITS]}


class Agreement:
    """Compares one question's answers, with the simulated ones weighted to the real mix of conditions."""

    def __init__(self, paired: Paired, pair: PairedQuestion, people: np.ndarray | None) -> None:
        """With `people`, both sources keep to them."""
        real, simulated = (
            rows if people is None else rows.of(people) for rows in (pair.real, pair.simulated)
        )
        self._paired, self._pair, self._measures = paired, pair, measures(pair)
        self._real, self._simulated = _on_same_conditions(real, simulated)

    def checks(self, levels: dict[str, pd.Categorical]) -> tuple[list[Check], list[SubgroupGap]]:
        if not self._measures or self._gap(main := self._measures[0]) is None:
            return [], []
        checks, subgroups, sd = [], [], self._sd(main)
        if main.option is None and sd and (gap := self._gap(main)):
            checks.append(_check("mean", "", _over(gap.interval(main.scale), sd), -MEAN_MARGIN, MEAN_MARGIN))
            checks += [] if main.scale.binary else self._spread(main)
        shares = [gap for share in self._shares() if (gap := self._gap(share))]
        checks.append(_check("distribution", "", _largest(shares, SHARE), 0, SHARE_MARGIN))
        if sd and (found := list(self._subgroups(main, levels))):
            worst = _over(_largest([gap for *_, gap in found], main.scale), sd)
            checks.append(_check("subgroups", "", worst, 0, SUBGROUP_MARGIN))
            for by, level, people, gap in found:
                value, low, high, _ = _over(gap.interval(main.scale), sd)
                subgroups.append(
                    SubgroupGap(
                        by=by, level=level, people=people, value=value, low=known(low), high=known(high)
                    )
                )
        return [*checks, *self._effects()], subgroups

    def _gap(self, measure: Measure, part: Callable[[Rows], Rows] = lambda rows: rows) -> Linearised | None:
        simulated, real = (
            measure.mean(part(rows), self._paired.clusters) for rows in (self._simulated, self._real)
        )
        if simulated is None or real is None:
            return None
        gap, (low, high, binary) = simulated - real, measure.scale
        if not binary:
            return gap
        # A few people's share may lie near an end by chance, where it seems more precise than it is.
        theirs, ours = ((one.value - low) * (high - one.value) for one in (simulated, real))
        return replace(gap, least_variance=gap.variance() + max(theirs - ours, 0) / real.sizes[0])

    def _sd(self, measure: Measure) -> float:
        """The real answers' standard deviation, or the simulated ones' if every real answer is the same."""
        return next(filter(None, (moments(measure, rows)[1] for rows in (self._real, self._simulated))), 0.0)

    def _spread(self, measure: Measure) -> Iterator[Check]:
        """By the delta method, on the logarithm of the ratio."""
        both = [moments(measure, rows) for rows in (self._simulated, self._real)]
        (_, simulated), (_, real) = both
        if not real:
            return
        found = Interval(0, 0, 0, 0)  # every simulated answer is the same
        if simulated:
            first, second = (
                replace(rows, number=((rows.number - mean) / sd) ** 2)
                for rows, (mean, sd) in zip((self._simulated, self._real), both, strict=True)
            )
            gap = measure.estimate([first, second], self._paired.clusters)
            assert gap
            *logs, p = replace(gap, value=2 * np.log(simulated / real)).interval(UNBOUNDED)
            ratio, low, high = np.exp(np.array(logs) / 2)
            found = Interval(ratio, low, high, p)
        yield _check("spread", "", found, 1 / SPREAD_MARGIN, SPREAD_MARGIN)

    def _shares(self) -> Iterator[Measure]:
        """The share up to each of some numbers, and that of each option which has none."""
        numbers = [rows.number[~np.isnan(rows.number)] for rows in (self._real, self._simulated)]
        cuts = [np.quantile(some, CUTS, method="lower") for some in numbers if len(some)]
        for cut in np.unique(cuts):
            yield Measure(None, SHARE, lambda rows, cut=cut: (rows.number <= cut).astype(float))  # type: ignore[misc]
        for place in np.flatnonzero(np.isnan(self._pair.question.numbers)):
            yield Measure(None, SHARE, lambda rows, place=place: (rows.option == place).astype(float))  # type: ignore[misc]

    def _subgroups(
        self, measure: Measure, levels: dict[str, pd.Categorical]
    ) -> Iterator[tuple[str, str, int, Linearised]]:
        everyone = np.unique(self._real.person[~np.isnan(measure.of(self._real))])
        for by, level in levels.items():
            sizes = np.bincount(level.codes[everyone], minlength=len(level.categories))
            named = ~level.categories.isin([MISSING, OTHER])
            gaps = {
                code: gap
                for code in np.flatnonzero(named & (sizes >= FEWEST_IN_SUBGROUP))
                if (gap := self._gap(measure, _among(level.codes == code)))
            }
            if gaps and 0 < len(everyone) - sizes[list(gaps)].sum() < SMALLEST_GROUP:
                del gaps[min(gaps, key=sizes.__getitem__)]  # or subtraction would give the few who are left
            yield from ((by, level.categories[code], int(sizes[code]), gap) for code, gap in gaps.items())

    def _effects(self) -> Iterator[Check]:
        main = self._measures[0]
        compared = [main] if main.option is None or len(self._measures) == 2 else self._measures
        for contrast in contrasts(self._paired, self._pair):
            sides = contrast.sides(self._simulated), contrast.sides(self._real)
            for measure in compared:
                simulated, real = (measure.estimate(one, self._paired.clusters) for one in sides)
                if simulated and real:
                    size, least = max(abs(simulated.value), abs(real.value)), self._sd(measure)
                    margin = max(EFFECT_MARGIN[0] * size, EFFECT_MARGIN[1] * least)
                    scale = measure.scale if measure.scale.binary else UNBOUNDED
                    found = (simulated - real).interval(scale)
                    yield _check("effect", contrast.name(measure.option), found, -margin, margin)


def decide(checks: Sequence[Check]) -> None:
    """Marks the checks that differ: beyond their margin, and beyond chance among so many checks."""
    tested = [check for check in checks if check["p"] is not None]
    for check, p in zip(tested, stats.false_discovery_control([one["p"] for one in tested]), strict=True):
        if p < ALARM and not check["margin"][0] <= check["value"] <= check["margin"][1]:
            check["standing"] = "differs"


def _check(aspect: Aspect, label: str, found: Interval, least: float, most: float) -> Check:
    return {
        "aspect": aspect,
        "label": label,
        "value": float(found.value),
        "low": known(found.low),
        "high": known(found.high),
        "margin": [float(least), float(most)],
        "p": known(found.p),
        "standing": "agrees" if least <= found.low and found.high <= most else "undecided",
    }


def _largest(gaps: list[Linearised], scale: Scale) -> Interval:
    """The size of the largest gap. Its lower end allows for their number, and its upper end need not."""
    each, jointly = (
        np.array([gap.interval(scale, alpha) for gap in gaps]) for alpha in (0.05, 0.05 / len(gaps))
    )
    low = np.fmax.reduce(np.maximum(jointly[:, 1], -jointly[:, 2]).clip(min=0))
    p = np.minimum(np.fmin.reduce(each[:, 3]) * len(gaps), 1)
    return Interval(np.abs(each[:, 0]).max(), low, np.abs(each[:, 1:3]).max(), p)


def _over(found: Interval, unit: float) -> Interval:
    return Interval(found.value / unit, found.low / unit, found.high / unit, found.p)


def _among(marks: np.ndarray) -> Callable[[Rows], Rows]:
    return lambda rows: rows[marks[rows.person]]


def moments(measure: Measure, rows: Rows) -> tuple[float, float]:
    """The mean and standard deviation of single answers."""
    values = measure.of(rows)
    values, weights = values[~np.isnan(values)], rows.weight[~np.isnan(values)]
    mean = float(np.average(values, weights=weights))
    return mean, float(np.sqrt(np.average((values - mean) ** 2, weights=weights))) if np.ptp(values) else 0.0


def _on_same_conditions(real: Rows, simulated: Rows) -> tuple[Rows, Rows]:
    """The rows at levels that both sources have, with the simulated weighted to the real levels' shares."""
    for column in range(real.levels.shape[1]):
        shared = np.intersect1d(real.levels[:, column], simulated.levels[:, column])
        if len(shared):
            real, simulated = (rows[np.isin(rows.levels[:, column], shared)] for rows in (real, simulated))
            wanted, held = (np.bincount(rows.levels[:, column], rows.weight) for rows in (real, simulated))
            level = simulated.levels[:, column]
            simulated = replace(simulated, weight=simulated.weight * wanted[level] / held[level])
    return real, simulated
