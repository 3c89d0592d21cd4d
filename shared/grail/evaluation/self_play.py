"""Drawn answers beside real ones: their shares, their course over rounds, and their correlations.

Log-loss judges one answer given the real ones before it. A simulation draws every answer given drawn ones, so
small errors compound, and only this comparison shows it. Axes: R replicates, N rows, Q questions.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import stats

from grail.core.answers import UNKNOWN, Answers
from grail.core.limits import SMALLEST_GROUP
from grail.core.randomness import generator
from grail.evaluation.measures import Estimate
from grail.features.columns import POOL, as_text

MOST_CELLS = 36  # with more, there is one course for everyone
MOST_QUESTIONS = 300  # that are correlated: those with the most answers
FEWEST_PAIRED = 30  # people who answered both questions
FEWEST_PAIRS = 6  # for a correlation of correlations
JACKKNIFE_GROUPS = 20
RELIABLE = 0.5  # the least share of the real correlations' size that must be more than sampling noise


class Level(TypedDict):
    """A share or a mean. The intervals cover the sampling of people and of draws, and not the model's fit."""

    real: Estimate
    drawn: float
    gap: Estimate  # drawn minus real


class QuestionShares(TypedDict):
    question: str
    people: int
    options: dict[str, Level]  # those that too few people gave are pooled
    distance: float  # total variation: the share of drawn answers that would have to change


class CellCourse(TypedDict):
    """One condition cell's answers, overall and in each round that enough people reached."""

    cell: str
    people: int
    overall: Level
    rounds: list[float]
    levels: list[Level]


class Course(TypedDict):
    question: str
    measure: str  # "mean", or "share of " and an option
    cells: list[CellCourse]
    error: float  # the mean absolute gap of the cells' overall levels
    round_error: float  # that of each cell's rounds, weighted by their answers, and then averaged over cells
    guess_error: float | None  # `error` if each cell were given the other cells' real level


class Correlations(TypedDict):
    """How the correlations between questions, across people, compare. Both figures are 1 at best."""

    pairs: int
    agreement: Estimate | None  # r between the drawn and the real correlations
    strength: Estimate | None  # the slope of drawn on real ones, through zero
    attainable: float  # about what other real people would score on both, as the real ones are a sample
    obstacle: str | None  # why a figure is not given


class SelfPlay(TypedDict):
    replicates: int
    shares: list[QuestionShares]
    courses: list[Course]  # for each question that is asked in several rounds
    correlations: Correlations | None  # None without two questions that the same people answered


def compare_drawn(real: Answers, drawn: np.ndarray, seed: int = 0) -> SelfPlay:
    """`drawn` [R, N] has the option drawn for each row of `real`, on its scales, or UNKNOWN where none was.

    Draw with models that never saw these people, and with none of their real answers in view.
    """
    rows = np.flatnonzero((real.option != UNKNOWN) & (drawn != UNKNOWN).all(axis=0))
    by_question = pd.Series(rows).groupby(real.question[rows]).indices.values()
    asked = [_Asked(real, rows[own], drawn[:, rows[own]]) for own in by_question]
    cell = _cells(real) if "round" in real.rows else None
    asked = asked if cell is None else [_without_remainder(one, cell) for one in asked]
    asked = [one for one in asked if one.people() >= SMALLEST_GROUP]
    return SelfPlay(
        replicates=len(drawn),
        shares=[_shares(one) for one in asked],
        courses=[] if cell is None else [course for one in asked for course in _course(one, cell)],
        correlations=_correlations(real, asked, seed),
    )


@dataclass(frozen=True, eq=False)
class _Asked:
    """The rows of one question that have both a real and a drawn answer."""

    answers: Answers
    rows: np.ndarray  # [N]
    drawn: np.ndarray  # [R, N]

    def people(self, part: np.ndarray | slice = slice(None)) -> int:
        return len(np.unique(self.answers.person[self.rows[part]]))

    @property
    def place(self) -> int:
        return int(self.answers.question[self.rows[0]])

    @property
    def real(self) -> np.ndarray:
        return self.answers.option[self.rows]

    def measure(self) -> tuple[str, np.ndarray] | None:
        """A name, and [K] a number for each option: its value on a scale, or else a flag for one option."""
        question = self.answers.questions[self.place]
        if len(question.options) > 2 and question.values:
            return "mean", question.numbers
        flagged = 0 if len(question.options) == 2 and question.declared else np.bincount(self.real).argmax()
        if not question.declared and self.people(self.real == flagged) < SMALLEST_GROUP:
            return None
        return f"share of {question.options[flagged]}", np.eye(len(question.options))[flagged]

    def level(self, values: np.ndarray, part: np.ndarray | slice = slice(None), *, share: bool) -> Level:
        """The mean of `values` [K] over some of the rows. People whom groups link count as one draw."""
        cluster = np.unique(self.answers.clusters[self.answers.person[self.rows[part]]], return_inverse=True)[
            1
        ]
        real, drawn = values[self.real[part]], values[self.drawn[:, part]]
        own, own_errors = _mean(real[None], cluster)
        theirs, their_errors = _mean(drawn, cluster)
        level, gap = _interval(own, own_errors), _interval(theirs - own, their_errors - own_errors)
        if share:
            level = _wilson(own, own_errors)
            if not own_errors.any() and level["low"] is not None and level["high"] is not None:
                gap = {**gap, "low": theirs - level["high"], "high": theirs - level["low"]}
        return Level(real=level, drawn=theirs, gap=gap)


def _mean(values: np.ndarray, cluster: np.ndarray) -> tuple[float, np.ndarray]:
    """The mean of [R, N] values that are not NaN, and each cluster's part in its sampling error."""
    mean = float(np.nanmean(values))
    return mean, np.bincount(cluster, np.nansum(values - mean, axis=0)) / np.isfinite(values).sum()


def _interval(value: float, errors: np.ndarray) -> Estimate:
    """Student's interval, from independent errors that sum to zero."""
    if (count := len(errors)) < 2:
        return Estimate(value=value, low=None, high=None)
    slack = float(stats.t.ppf(0.975, count - 1) * np.sqrt(errors @ errors * count / (count - 1)))
    return Estimate(value=value, low=value - slack, high=value + slack)


def _wilson(share: float, errors: np.ndarray) -> Estimate:
    """Wilson's interval at the effective sample size, which keeps its width where everybody agrees."""
    plain = _interval(share, errors)
    if plain["high"] is None:
        return plain
    slack, spread = plain["high"] - share, share * (1 - share)
    # z² over the effective number of answers
    ratio = slack**2 / spread if slack > 1e-9 else float(stats.norm.ppf(0.975)) ** 2 / len(errors)
    half = float(np.sqrt(ratio * spread + ratio**2 / 4))
    low, high = ((share + ratio / 2 + sign * half) / (1 + ratio) for sign in (-1, 1))
    return Estimate(value=share, low=max(low, 0), high=min(high, 1))


def _shares(asked: _Asked) -> QuestionShares:
    question = asked.answers.questions[asked.place]
    flags = np.eye(len(question.options))
    people = np.array([asked.people(asked.real == option) for option in range(len(flags))])
    pooled = people < SMALLEST_GROUP
    if 0 < asked.people(pooled[asked.real]) < SMALLEST_GROUP:  # or the total would give it away
        pooled[np.where(pooled, np.inf, people).argmin()] = True
    shown = {option: flags[k] for k, option in enumerate(question.options) if not pooled[k]}
    if pooled.any():
        shown[POOL] = flags[pooled].sum(axis=0) + shown.get(POOL, 0)
    options = {option: asked.level(values, share=True) for option, values in shown.items()}
    distance = sum(abs(level["gap"]["value"]) for level in options.values()) / 2
    return QuestionShares(question=question.name, people=asked.people(), options=options, distance=distance)


def _cells(answers: Answers) -> pd.Categorical:
    """[N] each row's combination of the conditions that stay fixed for a person or group."""
    conditions = answers.conditions
    fixed = conditions.loc[:, conditions.groupby(answers.unit).nunique(dropna=False).max() == 1]
    fixed = fixed.loc[:, fixed.nunique(dropna=False) > 1]
    if fixed.empty or (count := len(fixed.drop_duplicates())) > MOST_CELLS:
        return pd.Categorical(["everyone"] * len(answers))
    # One column that tells all the cells apart is name enough.
    naming = [name for name in fixed if fixed[name].nunique(dropna=False) == count][:1] or list(fixed)
    parts = [f"{name} " + as_text(fixed[name]).fillna("blank") for name in naming]
    names = parts[0].str.cat(parts[1:], sep=", ") if parts[1:] else parts[0]
    return pd.Categorical(names, names.loc[fixed.sort_values(naming).index].unique())


def _without_remainder(asked: _Asked, cell: pd.Categorical) -> _Asked:
    """Drops the rows that the course leaves out, if they are so few people's that a total would tell."""
    rows = asked.answers.rows.iloc[asked.rows]
    people = rows.groupby([cell.codes[asked.rows], "round"])["person"].transform("nunique")
    shown = people.to_numpy() >= SMALLEST_GROUP
    if asked.people(~shown) >= SMALLEST_GROUP:
        return asked
    return _Asked(asked.answers, asked.rows[shown], asked.drawn[:, shown])


def _course(asked: _Asked, cell: pd.Categorical) -> Iterator[Course]:
    """The question's course, if it has one. Cells and rounds of too few people are left out."""
    time = asked.answers.rows["round"].to_numpy(float)[asked.rows]
    if len(np.unique(time)) < 2 or not (measure := asked.measure()):
        return
    (name, values), cells, sizes, round_errors = measure, [], [], []
    share, placed = name != "mean", np.isfinite(values[asked.real])

    def enough(part: np.ndarray) -> bool:
        return (
            asked.people(part & placed) >= SMALLEST_GROUP and np.isfinite(values[asked.drawn[:, part]]).any()
        )

    for code, label in enumerate(cell.categories):
        inside = cell.codes[asked.rows] == code
        if rounds := [one for one in np.unique(time[inside]).tolist() if enough(inside & (time == one))]:
            parts = [inside & (time == one) for one in rounds]
            levels = [asked.level(values, part, share=share) for part in parts]
            shown = np.any(parts, axis=0)
            overall = asked.level(values, shown, share=share)
            cells.append(
                CellCourse(
                    cell=label, people=asked.people(shown), overall=overall, rounds=rounds, levels=levels
                )
            )
            sizes.append(shown.sum())
            gaps = [abs(level["gap"]["value"]) for level in levels]
            round_errors.append(np.average(gaps, weights=np.sum(parts, axis=1)))
    if not cells:
        return
    real, size = np.array([one["overall"]["real"]["value"] for one in cells]), np.array(sizes)
    others = (real @ size - real * size) / (size.sum() - size).clip(min=1)
    yield Course(
        question=asked.answers.questions[asked.place].name,
        measure=name,
        cells=cells,
        error=float(np.mean([abs(one["overall"]["gap"]["value"]) for one in cells])),
        round_error=float(np.mean(round_errors)),
        guess_error=float(np.abs(others - real).mean()) if len(cells) > 1 else None,
    )


def _correlations(answers: Answers, asked: list[_Asked], seed: int) -> Correlations | None:
    """Each replicate is compared by itself, as a user would see it. The intervals are a jackknife's."""
    asked = sorted(asked, key=lambda one: -len(one.rows))[:MOST_QUESTIONS]
    columns = [_by_person(one, measure[1]) for one in asked if (measure := one.measure())]
    if len(columns) < 2:
        return None
    tables = np.stack(columns, axis=2)  # [1 + R, people, Q], the real one first
    tested = np.isfinite(tables[0]).any(axis=1)
    cluster = np.unique(answers.clusters[tested], return_inverse=True)[1]
    group = generator(seed, "jackknife").permutation(cluster.max() + 1)[cluster] % JACKKNIFE_GROUPS
    tables = tables[:, tested]
    total = _moments(tables)
    whole, counts = _pearson(total), total[0, 0]
    kept = (counts >= FEWEST_PAIRED) & np.isfinite(whole[0])
    if not kept.any():
        return None
    real = whole[0, kept]
    noise = ((1 - real**2) ** 2 / (counts[kept] - 1)).sum()
    attainable = float(max(1 - noise / max(real @ real, noise, 1e-12), 0))
    found = Correlations(pairs=len(real), agreement=None, strength=None, attainable=attainable, obstacle=None)
    if attainable < RELIABLE:
        return {**found, "obstacle": "The real correlations are too weak to be told from sampling noise."}
    left_out = (_pearson(total - _moments(tables[:, group == one])) for one in np.unique(group))
    figures = np.array([_agreement_and_strength(each[:, kept]) for each in (whole, *left_out)])
    count = len(figures) - 1
    errors = (figures[1:] - figures[1:].mean(axis=0)) * (count - 1) / count
    agreement, found["strength"] = (_interval(float(figures[0, k]), errors[:, k]) for k in range(2))
    if len(real) < FEWEST_PAIRS:
        return {
            **found,
            "obstacle": "There are too few pairs of questions to say how well the pattern agrees.",
        }
    agreement["high"] = agreement["high"] and min(agreement["high"], 1)
    return {**found, "agreement": agreement}


def _by_person(asked: _Asked, values: np.ndarray) -> np.ndarray:
    """[1 + R, people] each person's mean real answer, and mean drawn ones. NaN where they have none."""
    table = pd.DataFrame(values[np.vstack([asked.real, asked.drawn])].T)
    means = table.groupby(asked.answers.person[asked.rows]).mean()
    return (means - means.mean()).reindex(range(len(asked.answers.people))).to_numpy().T


def _moments(tables: np.ndarray) -> np.ndarray:
    """[6, 1 + R, pairs] the count, sums, sums of squares and sum of products, over people who have both."""
    known, values = np.isfinite(tables).astype(float), np.nan_to_num(tables)
    factors = (known, known), (values, known), (known, values), (values**2, known), (known, values**2)
    first, second = np.triu_indices(tables.shape[2], 1)
    return np.array([(a.transpose(0, 2, 1) @ b)[:, first, second] for a, b in (*factors, (values, values))])


def _pearson(moments: np.ndarray) -> np.ndarray:
    """NaN where either answer does not vary."""
    count, x, y, xx, yy, xy = moments
    spreads = count * xx - x**2, count * yy - y**2
    varies = np.minimum(*spreads) > 1e-9
    return np.where(varies, count * xy - x * y, np.nan) / np.sqrt(np.where(varies, np.multiply(*spreads), 1))


def _agreement_and_strength(correlations: np.ndarray) -> tuple[float, float]:
    """From [1 + R, pairs]. A drawn answer that never varies has a correlation of zero."""
    real, *drawn = np.nan_to_num(correlations)
    agreement = [np.corrcoef(real, one)[0, 1] if real.std() and one.std() else 0 for one in drawn]
    return float(np.mean(agreement)), float(np.mean(drawn @ real) / (real @ real))
