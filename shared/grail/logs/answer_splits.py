"""Folds of answers: by people, or by the values of a trait or a condition, by question or by study."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from grail.core.answers import Answers
from grail.core.errors import InputError
from grail.core.randomness import assign_folds
from grail.core.text import as_spelt_in, column_name
from grail.logs.formats.cells import column_text
from grail.logs.splits import DEFAULT_FOLDS, UNTESTED, SplitRecord

SINGULAR = {"questions": "question", "studies": "study"}


@dataclass(frozen=True, eq=False)
class AnswerFolds:
    """Each of `count` folds is tested on a model that was fitted to that fold's `training` rows."""

    by: str  # people, questions, studies, or the name of a trait or a condition
    count: int
    fold: np.ndarray  # [N] the fold that tests each row, or UNTESTED
    unit: np.ndarray  # [N] a code for what is held out whole: a cluster of people, a question or a value
    cluster: np.ndarray | None  # [N] rows that share one never train for each other. None: people may.

    @classmethod
    def of(
        cls, answers: Answers, hold_out: str = "people", count: int = DEFAULT_FOLDS, seed: int = 0
    ) -> Self:
        """`hold_out` is one of `by`. With values, as in `country=Spain,Italy`, those are the only fold."""
        if count < 2:
            raise InputError("Give --folds a number from 2 upwards.")
        name, _, wanted = (part.strip() for part in hold_out.partition("="))
        by, cluster = column_name(name), answers.clusters[answers.person]
        if by == "people" and not wanted:
            return cls(by, count, _cluster_folds(answers, count, seed)[cluster], cluster, cluster)
        by = next((plural for plural, one in SINGULAR.items() if one == by and not _has(answers, by)), by)
        level, levels = pd.factorize(_levels(answers, by), sort=True)
        is_answered = np.isin(np.arange(len(levels)), level[answers.known])
        if wanted:
            count, fold = 1, _named_fold(levels, is_answered, wanted, by)
        elif (count := min(count, int(is_answered.sum()))) < 2:
            raise InputError(f"The answers have fewer than two values of '{by}', so none can be held out.")
        else:
            fold = assign_folds(levels, count, seed, pd.DataFrame({"blank": ~is_answered}))
        # Where each person has one value, whole people are held out, with all who played with them.
        is_between = pd.Series(level).groupby(answers.person).nunique().max() == 1
        folds = cls(by, count, np.append(fold, UNTESTED)[level], level, cluster if is_between else None)
        if not all(folds.training(each)[answers.known].any() for each in range(count)):
            raise InputError(
                f"Holding out '{hold_out}' leaves no answer to train on, once groups are kept whole."
            )
        return folds

    def tested(self, fold: int) -> np.ndarray:
        """[N] whether this fold tests each row."""
        return np.asarray(self.fold == fold)

    def training(self, fold: int) -> np.ndarray:
        """[N] whether a model for this fold may be fitted to each row."""
        tested = self.tested(fold)
        return ~tested if self.cluster is None else ~np.isin(self.cluster, self.cluster[tested])

    def describe(self) -> SplitRecord:
        what = self.by.capitalize() if self.by in ("people", *SINGULAR) else f"The values of '{self.by}'"
        description = (
            f"{what} were split into {self.count} folds, and each was scored by models fitted to the others."
        )
        if self.count == 1:
            description = f"{what} that you named were scored by models fitted to the others."
        if self.cluster is None:
            description += " The people scored are not new: their other answers were fitted to."
        return {"by": self.by, "description": description, "folds": self.count}


def _cluster_folds(answers: Answers, count: int, seed: int) -> np.ndarray:
    """The fold of each cluster's first person. Those who answered are dealt first, so no fold is empty."""
    firsts = np.unique(answers.clusters)
    is_blank = ~np.isin(firsts, answers.clusters[answers.person[answers.known]])
    if (answered := int((~is_blank).sum())) < count:
        what = "separate groups" if "group" in answers.rows else "people"
        raise InputError(
            f"Cannot split {answered:,} {what} with answers into {count} folds. Give --folds a number from 2 "
            f"up to the number of {what}."
        )
    folds = np.full(len(answers.people), UNTESTED)
    folds[firsts] = assign_folds(answers.people.index[firsts], count, seed, pd.DataFrame({"blank": is_blank}))
    return folds


def _has(answers: Answers, column: str) -> bool:
    return column in answers.conditions or column in answers.people


def _levels(answers: Answers, by: str) -> pd.Series:
    """Each row's value as text, missing where it has none."""
    if by == "questions" or (by == "studies" and any(question.study for question in answers.questions)):
        names = [one.name if by == "questions" else one.study or None for one in answers.questions]
        return pd.Series(names, dtype="str").take(answers.question)
    column = SINGULAR.get(by, by)
    if column in answers.conditions:
        return column_text(answers.conditions[column])
    if column in answers.people:
        return column_text(answers.people[column]).take(answers.person)
    if by == "studies":
        raise InputError("No question names its study. Add a study column to the questions table.")
    known = ", ".join(["people", *SINGULAR, *answers.conditions, *answers.people])
    raise InputError(f"'{by}' cannot be held out, as it is no trait or condition. Use one of: {known[:300]}.")


def _named_fold(levels: pd.Index, is_answered: np.ndarray, wanted: str, by: str) -> np.ndarray:
    known = set(levels[is_answered])
    names = [
        as_spelt_in(known, name.strip()) for name in ([wanted] if wanted in known else wanted.split(","))
    ]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"No answer has '{unknown[0]}' for '{by}'. Check the value that is to be held out.")
    return np.where(levels.isin(names), 0, UNTESTED)
