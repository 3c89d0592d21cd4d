"""Whether real answers can correct simulated ones, question by question.

That takes real people who are a random part of the simulated ones, and a simulation that has not seen their
answers. Either fault would give a narrow interval around a wrong number.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy import sparse, special, stats

from grail.causal.prediction_powered import FEWEST_CLUSTERS
from grail.core.limits import SMALLEST_GROUP
from grail.core.progress import track
from grail.core.text import column_name
from grail.validation.estimates import measures
from grail.validation.paired import Paired, PairedQuestion, Rows
from grail.validation.pairing import chance_agreement

FALSE_ALARMS, FALSE_ALARMS_POOLED = 0.01, 0.005  # over all questions: each by itself, then all together
MOST_FLAGS = 12  # the commonest categories of a trait
# Asked twice, people repeat about 80% of their own answers, so no honest simulation reaches these.
COPIED_AGREEMENT, COPIED_CORRELATION = 0.9, 0.99
COPIED_NUMBERS = (0.02, 0.25)  # where numbers agree by chance less than the first, the second is copying
LINKED = 2.33  # standard errors of the correlation between an id's real and simulated answers
OWN_ANSWERS = "their simulated answers"

Obstacle = Literal[
    "asked", "other people", "few", "everyone", "weights", "fitted", "unknown", "copied", "unbalanced"
]
REASONS: dict[Obstacle, str] = {
    "asked": "no correction was asked for",
    "other people": "the same ids have other traits in the two sources, so they are not the same people",
    "few": f"fewer than {FEWEST_CLUSTERS} real people, or groups of them, are among the simulated ones",
    "everyone": "nearly every simulated person or group has a real answer, so the simulation adds nothing",
    "weights": "only some of the simulated people have a survey weight",
    "fitted": "the model was fitted to these people's answers, or was shown them",
    "unknown": "without its key, nobody can tell whether the model was fitted to these people's answers",
    "copied": "the simulated answers match these people's real ones so well that they look copied",
    "unbalanced": "the real people are not a random part of the simulated ones. They differ in {}",
}


@dataclass(frozen=True, eq=False)
class Sample:
    """How one question's real people stand to its simulated ones."""

    pool: np.ndarray  # the simulated people, without any whose real answers the model saw
    part: np.ndarray  # the real people among those
    obstacle: Obstacle | None  # to a correction
    differs_in: str = ""
    balance_p: float | None = None  # allowing for the number of traits, but not of questions

    @property
    def reason(self) -> str | None:
        return REASONS[self.obstacle].format(self.differs_in) if self.obstacle else None


def samples(paired: Paired, *, correct: bool = True) -> list[Sample]:
    """One for each of `paired.questions`."""
    found = [_sample(paired, pair) for pair in paired.questions]
    copied = sum(one.obstacle == "copied" for one in found)
    overall: Obstacle | None = None
    if copied >= max(sum(one.obstacle is None for one in found), 1):
        overall = "copied"  # the others are those in which a copy does not show
    elif not correct:
        overall = "asked"
    elif not paired.weights_known:
        overall = "weights"
    return _balanced(paired, [replace(one, obstacle=one.obstacle or overall) for one in found])


def by_person(pair: PairedQuestion) -> pd.DataFrame:
    """The main measure's `real` and `simulated` mean, for each person who has both."""
    sources = {"real": pair.real, "simulated": pair.simulated}
    means = {
        name: rows.by_person(main.of(rows)) for name, rows in sources.items() for main in measures(pair)[:1]
    }
    return pd.DataFrame(means, columns=list(sources)).dropna()


def correlation(both: pd.DataFrame) -> float:
    """Across people. NaN if they are too few, or all alike."""
    is_defined = len(both) >= FEWEST_CLUSTERS and both.nunique().min() > 1
    return float(both["real"].corr(both["simulated"])) if is_defined else np.nan


def _sample(paired: Paired, pair: PairedQuestion) -> Sample:
    origin, real = paired.origin, np.intersect1d(pair.real.people, pair.asked)
    is_known = not origin.questions.isdisjoint(map(column_name, pair.copies or [pair.question.name]))
    used = paired.used if is_known else np.zeros(len(paired.used))
    if is_fitted := is_known and origin.fingerprint == paired.real.fingerprint:
        used = paired.is_real.astype(float)
    pool, part = pair.asked[used[pair.asked] == 0], real[used[real] == 0]

    def are_few(people: np.ndarray) -> bool:
        return len(np.unique(paired.clusters[people])) < FEWEST_CLUSTERS

    obstacles: dict[Obstacle, bool] = {
        "other people": paired.same_people is False,
        "fitted": are_few(part) and bool(is_fitted or np.any(used[real] == 1)),
        "unknown": are_few(part) and bool(np.isnan(used[real]).any()),
        "few": are_few(part),
        "copied": not are_few(part) and _is_copied(replace(pair, real=pair.real.of(part))),
        "everyone": are_few(np.setdiff1d(pool, part)),
    }
    return Sample(pool, part, next((name for name, holds in obstacles.items() if holds), None))


def _is_copied(pair: PairedQuestion) -> bool:
    real, simulated = (_given(rows) for rows in (pair.real, pair.simulated.of(pair.real.person)))
    chance = chance_agreement(real["answer"], simulated["answer"])
    shares = [one.groupby("occasion")["answer"].value_counts(normalize=True) for one in (real, simulated)]
    shared = len(np.intersect1d(real["occasion"], simulated["occasion"]))
    agreement = (shares[0] * shares[1]).sum() / shared if shared >= FEWEST_CLUSTERS else 0
    # Where nearly everyone gives one answer, a simulation agrees with all of them by luck.
    is_exact = (
        agreement - chance > COPIED_AGREEMENT * (1 - chance) and shared * (1 - chance) >= SMALLEST_GROUP
    )
    in_part = chance < COPIED_NUMBERS[0] and agreement > COPIED_NUMBERS[1]
    return bool(is_exact or in_part or correlation(by_person(pair)) > COPIED_CORRELATION)


def _given(rows: Rows) -> pd.DataFrame:
    """Each answer as one value: its number, or else its option."""
    answer = np.where(
        np.isnan(rows.number), np.char.add("option ", rows.option.astype(str)), rows.number.astype(str)
    )
    return pd.DataFrame({"occasion": rows.occasion, "answer": answer})


def ids_may_coincide(paired: Paired) -> bool:
    """Two sources that each number their people from 1 share ids by accident."""
    numbers = pd.to_numeric(paired.traits.index[paired.is_real].to_series(), errors="coerce")
    if paired.same_people or numbers.isna().any() or numbers.max() > 1.25 * len(numbers) + 1:
        return False
    both = [by_person(pair) for pair in paired.questions if not pair.copies]
    evidence = np.array([correlation(one) * np.sqrt(len(one)) for one in both])
    return bool(np.nansum(evidence) <= LINKED * np.sqrt(np.sum(~np.isnan(evidence))))


def _balanced(paired: Paired, found: list[Sample]) -> list[Sample]:
    """The samples, with an obstacle where a balance test rejects that they are random.

    Each question is tested on traits and on its simulated answers. A sample that fails for one question
    fails for all that share it. The rest are then tested together, for a selection too weak to show in one.
    """
    tested = [place for place, one in enumerate(found) if one.obstacle is None]
    if not tested:
        return found
    test, found = BalanceTest(paired), list(found)
    for place in track(tested, "Testing balance"):
        p, name = test.of(paired.questions[place], found[place])
        found[place] = replace(found[place], balance_p=p, differs_in=name)
    adjusted = stats.false_discovery_control([found[place].balance_p for place in tested])
    failed = [found[place] for place, p in zip(tested, adjusted, strict=True) if p < FALSE_ALARMS]
    for place in tested:
        own = found[place]
        if cause := next((one for one in (own, *failed) if one in failed and _overlap(one, own) > 0.5), None):
            found[place] = replace(own, obstacle="unbalanced", differs_in=cause.differs_in)
    rest = [place for place in tested if found[place].obstacle is None]
    own_answers = [place for place in rest if not paired.questions[place].copies]  # so that none counts twice
    if len(own_answers) > 1:
        p, name = test.pooled([(paired.questions[place], found[place]) for place in own_answers])
        for place in rest if p < FALSE_ALARMS_POOLED else ():
            found[place] = replace(found[place], obstacle="unbalanced", differs_in=name)
    return found


def _overlap(one: Sample, other: Sample) -> float:
    return len(np.intersect1d(one.part, other.part)) / len(np.union1d(one.part, other.part))


class BalanceTest:
    """Tests whether being real goes with a trait, or with a simulated answer. Numbers enter as ranks.

    A variance is the larger of that under random sampling and that of the sample itself, which keeps a rare
    category from raising a false alarm.
    """

    def __init__(self, paired: Paired) -> None:
        people = len(paired.traits)
        self._by_cluster = sparse.csc_array((np.ones(people), (paired.clusters, np.arange(people))))
        parts = {name: _columns(cells.where(paired.is_simulated)) for name, cells in paired.traits.items()}
        self._names = [f"'{name}'" for name, columns in parts.items() for _ in columns]
        self._traits = np.array([one for columns in parts.values() for one in columns]).reshape(-1, people).T

    def of(self, pair: PairedQuestion, sample: Sample) -> tuple[float, str]:
        """One question's p-value, and what differs most. Its simulated answers get half of the level."""
        marks = self._marks(pair, sample)
        answers = self._scores(marks, self._answers(pair, sample), pair.asked)
        return self._least(answers, self._scores(marks, self._traits, pair.asked))

    def pooled(self, questions: list[tuple[PairedQuestion, Sample]]) -> tuple[float, str]:
        marks, scores, variances = np.zeros(len(self._traits)), np.zeros(()), np.zeros(())
        for pair, sample in questions:
            own = self._marks(pair, sample)
            score, variance = self._scores(own, self._answers(pair, sample)[:, :2], pair.asked)
            marks, scores, variances = marks + own, scores + score, variances + variance
        return self._least((scores, variances), self._scores(marks, self._traits, np.flatnonzero(marks)))

    def _marks(self, pair: PairedQuestion, sample: Sample) -> np.ndarray:
        """Whether each person is real, less the share who are."""
        marks = np.zeros(len(self._traits))
        marks[pair.asked] = -len(sample.part) / len(pair.asked)
        marks[sample.part] += 1
        return marks

    def _answers(self, pair: PairedQuestion, sample: Sample) -> np.ndarray:
        """[P, K] the rank of each person's simulated answer, how extreme it is, and their options' shares."""
        rows, own = pair.predicted.of(sample.pool), measures(pair)
        means = [rows.by_person(one.of(rows)) for one in (own[:1] if pair.question.numeric else own)]
        main, *shares = (one.reindex(range(len(self._traits))) for one in means or [pd.Series(dtype=float)])
        return np.column_stack([rank := main.rank(pct=True), (rank - 0.5).abs(), *shares])

    def _scores(
        self, marks: np.ndarray, columns: np.ndarray, pool: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """[G, K] each cluster's part of each statistic, and [K] their variances under random sampling."""
        known, by_cluster = ~np.isnan(columns[pool]), self._by_cluster[:, pool]
        centred = np.nan_to_num(
            columns[pool] - np.nansum(columns[pool], axis=0) / known.sum(axis=0).clip(min=1)
        )
        centred[np.abs(centred) < 1e-9] = 0
        variances = np.mean(marks[pool] ** 2) * np.sum((by_cluster @ centred) ** 2, axis=0)
        return by_cluster @ (marks[pool, None] * centred), variances

    def _least(self, *tests: tuple[np.ndarray, np.ndarray]) -> tuple[float, str]:
        """The least p-value of the answers' tests and the traits', with Bonferroni's correction."""
        found, kinds = [(1.0, OWN_ANSWERS)], sum(variances.any() for _, variances in tests)
        for (scores, variances), names in zip(tests, ([], self._names), strict=True):
            if variances.any():
                z = np.abs(scores.sum(axis=0)) / np.sqrt(
                    np.maximum(variances, np.sum(scores**2, axis=0)) + 1e-12
                )
                p = 2 * special.ndtr(-z.max()) * np.count_nonzero(variances) * kinds
                found.append((float(p), names[z.argmax()] if names else OWN_ANSWERS))
        return min(found)


def _columns(cells: pd.Series) -> list[np.ndarray]:
    """A trait as ranks and their distance from the middle, or as flags. NaN where it is not known."""
    if pd.api.types.is_numeric_dtype(cells):
        rank = cells.rank(pct=True).to_numpy()
        return [rank, np.abs(rank - 0.5)] if cells.nunique() > 2 else [rank]
    counts = cells.value_counts()
    common = counts.index[counts >= SMALLEST_GROUP][: 1 if len(counts) == 2 else MOST_FLAGS]
    return [np.where(cells.isna(), np.nan, cells == value) for value in common]
