"""Scoring respondents on the same answers, beside one another.

A respondent's chances are given end to end: each option of the first answer, then of the next. Padded, one
long scale would take all the memory. Axes: N answers, C chances, Q questions, D resamples and the sample.
"""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import sparse, stats

from grail.core.answers import Answers
from grail.core.limits import SMALLEST_GROUP
from grail.core.metrics import SMALLEST
from grail.evaluation.levels import MISSING, MOST_LEVELS, OTHER, is_identifier, people_levels
from grail.evaluation.measures import (
    BINS,
    PEOPLE_AT_ONCE,
    TIE,
    Bootstrap,
    Calibration,
    Estimate,
    binned_calibration,
)

DRAWS = 400
MOST_TRAITS, MOST_CONDITIONS = 12, 20  # that are reported on
MOST_HELD_OUT = 60  # values of the held-out column that get a row of their own
FLAT = 1e-9  # a variance below this share of the real one is rounding

Chances = Mapping[str, np.ndarray]  # [C] by respondent


class RespondentScores(TypedDict):
    """A measure is None where the answers cannot give it, as with no conditions for `effect_error`."""

    log_loss: Estimate
    top_1: Estimate
    calibration: Calibration
    distance: Estimate  # total variation between real and predicted shares
    correlation: Estimate | None
    spread: Estimate | None  # the standard deviation of its answers, over the real one
    subgroup_error: Estimate | None
    effect_error: Estimate | None  # in standard deviations of the real answers
    minus: dict[str, dict[str, Estimate]]  # paired differences, by rival and measure


class Effect(TypedDict):
    """A question's outcome under one level of a condition, minus that under the reference level."""

    question: str
    outcome: str  # "mean", or "share of " and an option
    condition: str
    level: str
    reference: str
    people: int  # under `level`
    deviation: float  # the standard deviation of the real outcome
    real: Estimate
    predicted: dict[str, Estimate]  # for these fits, whose own uncertainty is left out
    error: dict[str, Estimate]  # predicted minus real


class Group(TypedDict):
    level: str
    people: int
    answers: int
    log_loss: dict[str, float]
    minus_baseline: Estimate  # of the main respondent
    distance: dict[str, float]


class Groups(TypedDict):
    by: str
    groups: list[Group]


class Scores(TypedDict):
    respondents: dict[str, RespondentScores]
    effects: list[Effect]
    breakdowns: list[Groups]


class Resamples(Bootstrap):
    """A bootstrap of units that may be few, such as countries, where percentiles would be too narrow.

    Its intervals are Student's, on the resamples' standard deviation.
    """

    def __init__(self, unit: np.ndarray, seed: int) -> None:
        super().__init__(unit, seed, DRAWS)
        self.unit, count = pd.factorize(unit, sort=True)[0], max(self.people, 2)
        self._errors = float(stats.t.ppf(0.975, count - 1) * np.sqrt(count / (count - 1)))

    def by_unit(
        self, values: np.ndarray | sparse.csr_array, rows: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray | sparse.csr_array]:
        """The units that have any of these rows, and each one's sum of the [N, K] values."""
        rows = np.arange(len(self.unit)) if rows is None else rows
        present, place = np.unique(self.unit[rows], return_inverse=True)
        shape = len(present), len(self.unit)
        return present, sparse.csr_array((np.ones(len(rows)), (place, rows)), shape=shape) @ values

    def totals(self, values: np.ndarray | sparse.csr_array, rows: np.ndarray | None = None) -> np.ndarray:
        """[D, K] the sums of [N, K] values, over all rows or over `rows`."""
        present, sums = self.by_unit(values, rows)
        totals = np.zeros((1 + DRAWS, values.shape[1]))
        for start in range(0, len(present), PEOPLE_AT_ONCE):
            part = sums[start : start + PEOPLE_AT_ONCE]
            counts = self._counts[:, present[start : start + PEOPLE_AT_ONCE]].astype(float)
            totals += counts @ (part.toarray() if isinstance(part, sparse.sparray) else part)
        return totals

    def estimate(self, draws: np.ndarray, least: float = -np.inf, most: float = np.inf) -> Estimate:
        """A resample that lacks what the statistic needs is NaN, and is left out."""
        value, others = float(draws[0]), draws[1:][np.isfinite(draws[1:])]
        if self.people < 2 or len(others) < 2:
            return {"value": value, "low": None, "high": None}
        slack = self._errors * float(others.std())
        return {"value": value, "low": max(value - slack, least), "high": min(value + slack, most)}

    def around(self, value: float, strays: np.ndarray) -> Estimate:
        return super().around(value, strays[np.isfinite(strays)] * self._errors / stats.norm.ppf(0.975))


class Scorer:
    """Scores chances against `answers`, none of which is blank.

    `fold` [N] is the fit that predicts each answer. `held_out` names the trait or condition that was held
    out, or "questions" or "studies", and `unit` [N] holds its values. Without those, people are resampled.
    """

    def __init__(
        self,
        answers: Answers,
        fold: np.ndarray,
        seed: int,
        held_out: str = "",
        unit: np.ndarray | None = None,
    ) -> None:
        self._answers, self._fold, self._held_out = answers, fold, held_out
        self._people = Resamples(answers.clusters[answers.person], seed)
        self.units = self._people if unit is None else Resamples(unit, seed)
        self._row, option = answers.options_of(np.arange(len(answers)))
        self._starts = np.flatnonzero(option == 0)
        self._column = (answers.sizes.cumsum() - answers.sizes)[answers.question[self._row]] + option
        self._given = self._starts + answers.option
        self._outcomes, values = zip(*map(self._outcome, range(len(answers.questions))), strict=True)
        self._values = np.concatenate(values)[self._column]  # [C], NaN for an option beside the scale
        self._real = self._values[self._given]
        self._placed = np.isfinite(self._real)

    def score(self, chances: Chances, main: str, baseline: str) -> Scores:
        own = {name: self._measures(one) for name, one in chances.items()}
        draws = {
            name: dict(zip(("log_loss", "top_1"), self.units.means(one).T, strict=True))
            for name, one in own.items()
        }
        moments = {name: self._moments(one) for name, one in chances.items()}
        effects, effect_errors = self._effects({name: mean for name, (mean, _) in moments.items()})
        respondents: dict[str, RespondentScores] = {}
        distances = {}
        for name, one in chances.items():
            gaps = self._gaps(one)
            distances[name] = {by: self._distances(gaps, level) for by, level in self._traits.items()}
            correlation, spread = self._correlation_and_spread(*moments[name])
            respondents[name] = {
                "log_loss": self.units.estimate(draws[name]["log_loss"], 0),
                "top_1": self.units.estimate(draws[name]["top_1"], 0, 1),
                "calibration": self._calibration(one),
                "distance": self._distance(gaps),
                "correlation": correlation,
                "spread": spread,
                "subgroup_error": self._mean_distance(
                    [one for by, one in distances[name].items() if by != self._held_out]
                ),
                "effect_error": effect_errors.get(name),
                "minus": {
                    other: {key: self.units.estimate(draws[name][key] - theirs[key]) for key in theirs}
                    for other, theirs in draws.items()
                    if other != name
                },
            }
        losses = {name: one[:, 0] for name, one in own.items()}
        breakdowns: list[Groups] = []
        for by, level in self._traits.items():
            sums = {name: found[by][0] for name, found in distances.items()}
            breakdowns.append({"by": by, "groups": list(self._groups(level, losses, sums, main, baseline))})
        if len(self._questions.categories) > 1:
            sums = {name: self._question_distances(one) for name, one in chances.items()}
            groups = self._groups(self._questions, losses, sums, main, baseline)
            breakdowns.append({"by": "question", "groups": list(groups)})
        return {"respondents": respondents, "effects": effects, "breakdowns": breakdowns}

    def _outcome(self, place: int) -> tuple[str, np.ndarray]:
        """A name, and [K] each option's number: its value on a scale, or else a flag for the commonest."""
        answers, question = self._answers, self._answers.questions[place]
        if question.values and (len(question.options) > 2 or question.numeric):
            return "mean", question.numbers
        rows = answers.question == place
        people = pd.Series(answers.person[rows]).groupby(answers.option[rows]).nunique()
        if not len(people) or people.max() < SMALLEST_GROUP:
            return "", np.full(len(question.options), np.nan)
        flags = np.arange(len(question.options)) == people.idxmax()
        return f"share of {question.options[people.idxmax()]}", flags.astype(float)

    def _sums(self, values: np.ndarray) -> np.ndarray:
        """From [C] to [N]."""
        return np.add.reduceat(values.astype(float), self._starts)

    def _measures(self, chances: np.ndarray) -> np.ndarray:
        """[N, 2] log-loss, and the chance that the likeliest option is the real one, with ties split."""
        is_top = chances >= np.maximum.reduceat(chances, self._starts)[self._row] - TIE
        losses = -np.log(chances[self._given].astype(float).clip(min=SMALLEST))
        return np.column_stack([losses, is_top[self._given] / self._sums(is_top)])

    def _calibration(self, chances: np.ndarray) -> Calibration:
        cell, size = (
            self._row * BINS + (chances * BINS).astype(int).clip(max=BINS - 1),
            len(self._starts) * BINS,
        )
        counts = (
            np.bincount(cell, None, size),
            np.bincount(cell, chances, size),
            np.bincount(cell[self._given], None, size),
        )
        options, stated, happened = (one.reshape(-1, BINS) for one in counts)
        found = binned_calibration(options, stated, happened, self.units)
        return {**found, "curve": [point for point in found["curve"] if point["options"] >= SMALLEST_GROUP]}

    def _gaps(self, chances: np.ndarray) -> sparse.csr_array:
        """[N, options of all questions] half of predicted minus real, so that sizes sum to a distance."""
        gaps = chances.astype(float)
        gaps[self._given] -= 1
        shape = len(self._starts), self._answers.sizes.sum()
        return sparse.csr_array((gaps / 2, self._column, np.append(self._starts, len(gaps))), shape=shape)

    @cached_property
    def _counts(self) -> np.ndarray:
        """[D, 1] the number of answers."""
        return self.units.totals(np.ones((len(self._starts), 1)))

    def _distances(self, gaps: sparse.csr_array, level: pd.Categorical) -> tuple[np.ndarray, np.ndarray]:
        """Each level's distance times its answers, and [D - 1] how far the resampled gaps stray in all."""
        sums, strays = [], np.zeros(DRAWS)
        for code in range(len(level.categories)):
            totals = self.units.totals(gaps, np.flatnonzero(level.codes == code))
            sums.append(np.abs(totals[0]).sum())
            strays += np.abs(totals[1:] / self._counts[1:] - totals[0] / self._counts[0]).sum(axis=1)
        return np.array(sums), strays

    def _mean_distance(self, found: list[tuple[np.ndarray, np.ndarray]]) -> Estimate | None:
        if not found:
            return None
        value = np.mean([sums.sum() for sums, _ in found]) / len(self._starts)
        estimate = self.units.around(float(value), np.mean([strays for _, strays in found], axis=0))
        return {**estimate, "high": estimate["high"] and min(estimate["high"], 1)}

    def _distance(self, gaps: sparse.csr_array) -> Estimate:
        """Within each held-out unit, or else each fold. Over all folds, the shares would match by design."""
        if self.units is self._people:
            found = self._mean_distance([self._distances(gaps, pd.Categorical(self._fold))])
            assert found
            return found
        unit = self.units.unit
        distances = abs(self.units.by_unit(gaps)[1]).sum(axis=1) / np.bincount(unit)
        return self.units.estimate(self.units.means(distances[unit])[:, 0], 0, 1)

    def _question_distances(self, chances: np.ndarray) -> np.ndarray:
        """Each question's distance within folds, times its answers."""
        answers, gaps = self._answers, self._gaps(chances)
        sizes = sum(np.abs(gaps[self._fold == fold].sum(axis=0)) for fold in np.unique(self._fold))
        question = np.arange(len(answers.questions)).repeat(answers.sizes)
        return np.bincount(question, sizes, len(answers.questions))[np.unique(answers.question)]

    def _moments(self, chances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[N] twice: the mean and variance of the outcome, given that the answer is on the scale."""
        values, placed = np.nan_to_num(self._values), np.isfinite(self._values)
        weights = np.where(placed, chances + SMALLEST, 0)
        total = self._sums(weights).clip(min=SMALLEST)
        mean = self._sums(weights * values) / total
        return mean, self._sums(weights * (values - mean[self._row]) ** 2) / total

    def _spread_over(self, column: np.ndarray, width: int, *values: np.ndarray) -> sparse.csr_array:
        """[N, width for each of `values`] each placed answer's value, in its column."""
        rows, shape = np.flatnonzero(self._placed), (len(self._starts), width)
        blocks = [sparse.csr_array((one[rows], (rows, column[rows])), shape=shape) for one in values]
        return sparse.hstack(blocks, format="csr")

    def _correlation_and_spread(
        self, mean: np.ndarray, variance: np.ndarray
    ) -> tuple[Estimate | None, Estimate | None]:
        """Each is taken within questions and folds, so that neither's differences pass for people's."""
        answers = self._answers
        table = pd.DataFrame({"real": self._real, "mean": np.where(self._placed, mean, np.nan)})
        cells = table.groupby([answers.question, self._fold])
        real, mean = (table - cells.transform("mean")).to_numpy().T
        variance = variance * (1 - 1 / cells["real"].transform("count").clip(lower=1).to_numpy())
        columns = np.ones(len(real)), real**2, mean**2, real * mean, variance
        totals = self.units.totals(self._spread_over(answers.question, len(answers.questions), *columns))
        blocks = np.stack(np.split(totals, len(columns), axis=1))
        count, yy, xx, xy, noise = blocks[:, :, blocks[1, 0] > SMALLEST]
        if not count.size:
            return None, None
        varies = xx > FLAT * yy
        with np.errstate(divide="ignore", invalid="ignore"):  # a resample may lack a question
            each = np.where(varies & (yy > 0), xy / np.sqrt(xx * yy), 0)
            correlation = (each * count * (yy > 0)).sum(axis=1) / (count * (yy > 0)).sum(axis=1)
            scale = count[0] / yy[0]
            spread = np.sqrt((xx + noise) @ scale / (yy @ scale))
        return self.units.estimate(correlation, -1, 1), self.units.estimate(spread, 0)

    def _levels(self, name: str, cells: pd.Series, bins: int) -> pd.Categorical:
        return people_levels(cells, bins, self._answers.person, self._most_levels(name))

    def _most_levels(self, name: str) -> int:
        return MOST_HELD_OUT if name == self._held_out else MOST_LEVELS

    @cached_property
    def _traits(self) -> dict[str, pd.Categorical]:
        """[N] levels of the held-out column, then of traits that are words, then of numeric ones."""
        answers, found = self._answers, {}
        if self._held_out in answers.conditions:
            found[self._held_out] = self._levels(self._held_out, answers.conditions[self._held_out], 3)
        is_number = answers.people.dtypes.map(pd.api.types.is_numeric_dtype)
        for name in sorted(answers.people, key=lambda name: (name != self._held_out, is_number[name])):
            if len(found) < MOST_TRAITS and not is_identifier(cells := answers.people[name]):
                level = people_levels(cells, 3, most=self._most_levels(name))
                found |= {name: level[answers.person]} if len(level.categories) > 1 else {}
        return {name: level for name, level in found.items() if len(level.categories) > 1}

    @cached_property
    def _questions(self) -> pd.Categorical:
        asked, codes = np.unique(self._answers.question, return_inverse=True)
        return pd.Categorical.from_codes(codes, [self._answers.questions[place].name for place in asked])

    def _groups(
        self, level: pd.Categorical, losses: Chances, distances: Chances, main: str, baseline: str
    ) -> Iterator[Group]:
        gap = np.column_stack([np.ones(len(level)), losses[main] - losses[baseline]])
        for code, rows in sorted(pd.Series(level.codes).groupby(level.codes).indices.items()):
            count, total = self._people.totals(gap, rows).T
            with np.errstate(divide="ignore", invalid="ignore"):
                minus = self._people.estimate(total / count)
            if len(np.unique(self._people.unit[rows])) < SMALLEST_GROUP:  # few groups, of many people
                minus |= {"low": None, "high": None}
            yield {
                "level": level.categories[code],
                "people": len(np.unique(self._answers.person[rows])),
                "answers": len(rows),
                "log_loss": {name: float(own[rows].mean()) for name, own in losses.items()},
                "minus_baseline": minus,
                "distance": {name: float(own[code] / len(rows)) for name, own in distances.items()},
            }

    @cached_property
    def _conditions(self) -> dict[str, pd.Categorical]:
        varying = [name for name, cells in self._answers.conditions.items() if cells.nunique() > 1]
        return {
            name: self._levels(name, self._answers.conditions[name], 4) for name in varying[:MOST_CONDITIONS]
        }

    def _effects(self, means: Chances) -> tuple[list[Effect], dict[str, Estimate]]:
        """Each condition's effects on each question, and each respondent's mean error in them."""
        answers, people, effects = self._answers, self._people, list[Effect]()
        deviations = pd.Series(self._real).groupby(answers.question).std()
        errors = {
            name: np.zeros(1 + DRAWS) for name in means
        }  # the sample's size, then each resample's stray
        for condition, level in self._conditions.items():
            names, placed = level.categories, self._placed
            cell = answers.question * len(names) + level.codes
            sizes = pd.Series(answers.person[placed]).groupby(cell[placed]).nunique()
            clusters = pd.Series(people.unit[placed]).groupby(cell[placed]).nunique()
            is_named = ~names[sizes.index % len(names)].isin([OTHER, MISSING])
            cells = sizes.index[(clusters >= SMALLEST_GROUP) & is_named].to_numpy()
            values = np.ones(len(cell)), self._real, *means.values()
            totals = people.totals(self._spread_over(cell, len(answers.questions) * len(names), *values))
            count, *sums = np.split(totals, len(values), axis=1)
            for question in np.unique(cells // len(names)):
                reference, *others = cells[cells // len(names) == question]
                for other in others if deviations[question] > 0 else ():
                    with np.errstate(divide="ignore", invalid="ignore"):
                        real, *rest = (
                            one[:, other] / count[:, other] - one[:, reference] / count[:, reference]
                            for one in sums
                        )
                    predicted = dict(zip(means, rest, strict=True))
                    for name, draws in predicted.items():
                        error = (draws - real) / deviations[question]
                        errors[name] += np.abs(np.r_[error[0], np.nan_to_num(error[1:] - error[0])])
                    effects.append(
                        {
                            "question": answers.questions[question].name,
                            "outcome": self._outcomes[question],
                            "condition": condition,
                            "level": names[other % len(names)],
                            "reference": names[reference % len(names)],
                            "people": int(sizes[other]),
                            "deviation": float(f"{deviations[question]:.3g}"),
                            "real": people.estimate(real),
                            "predicted": {name: people.estimate(one) for name, one in predicted.items()},
                            "error": {name: people.estimate(one - real) for name, one in predicted.items()},
                        }
                    )
        mean_errors = {name: one / len(effects) for name, one in errors.items() if effects}
        return effects, {name: people.around(float(one[0]), one[1:]) for name, one in mean_errors.items()}
