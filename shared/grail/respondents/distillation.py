"""The steps on which a language model is tuned: who is in each, and the distribution that each row is to get.

A budget often covers few of the people, and one answer says little of its distribution. So a teacher with no
language in it is fitted to everyone, and its chances are the targets. A condition's effect is small beside
the differences between people, so a row is also asked under other conditions, and the change is taught.
"""

import logging
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch

from grail.core.answers import Answers, Respondent
from grail.core.randomness import generator
from grail.lm.fast.tree import TokenTree
from grail.lm.local import TransformersModel
from grail.respondents.auto import Auto, AutoSettings
from grail.respondents.examples import FEWEST_PEOPLE
from grail.respondents.transcripts import Transcripts, placeholders

if TYPE_CHECKING:
    from grail.respondents.language import LanguageRespondentSettings

UNORDERED_ANSWERS = 24  # of one person in a pass, so that a long survey does not spend the budget on a few
CANDIDATES = 6  # other conditions that are drawn for a row. The one that moves the teacher most is asked.
CONTRAST = 5.0  # the weight of an error in a change of log chances, beside the cross-entropy
FLOOR = 1e-9  # of a chance whose logarithm is taken

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Step:
    """One step of training. Its tokens are made again when needed, since all would not fit.

    Counterfactuals are rows of `others`. They ask the rows at the places `changed` under other conditions.
    """

    answers: Answers
    rows: np.ndarray
    history: int
    real_weight: float = 1.0
    taught: np.ndarray | None = None  # [rows + counterfactuals, K] the teacher's chances
    others: Answers | None = None
    counterfactuals: np.ndarray = field(default_factory=lambda: np.arange(0))
    changed: np.ndarray = field(default_factory=lambda: np.arange(0))

    def tokens(self, model: TransformersModel) -> tuple[list[list[int]], list[list[tuple[int, ...]]]]:
        """The prompts of the rows and then the counterfactuals, and their labels as scoring spells them."""
        prompts, labels, parts = [], [], [(Transcripts(self.answers, self.history), self.rows)]
        if self.others:  # its histories are cut already
            parts.append((Transcripts(self.others, sys.maxsize), self.counterfactuals))
        for transcripts, rows in parts:
            for row in rows:
                prompts.append(transcripts.prompt(model, row))
                labels.append(
                    model.renderer.encode_answers(prompts[-1], transcripts.scale(row).distinct_labels)
                )
        return model.renderer.encode_all(prompts), labels

    def cost(self, model: TransformersModel) -> int:
        """The tokens that are read. Shared text counts once."""
        tree = TokenTree()
        for prompt, labels in zip(*self.tokens(model), strict=True):
            end = tree.add(prompt)
            for label in labels:
                tree.add(label[:-1], end)
        return len(tree)

    def loss(self, model: TransformersModel) -> torch.Tensor:
        """Summed over the rows. The teacher's part is least where the model agrees with it."""
        scored, count = model.log_likelihoods(*self.tokens(model)), len(self.rows)
        real = -scored[range(count), self.answers.option[self.rows].tolist()].sum()
        if self.taught is None:
            return real
        taught = torch.as_tensor(self.taught[:, : scored.shape[1]]).to(scored)
        errors, changed = scored - taught.clamp(min=FLOOR).log(), self.changed.tolist()
        missed, weights = errors[count:] - errors[changed], (taught[count:] + taught[changed]) / 2
        missed = missed - (weights * missed).sum(1, keepdim=True)
        distilled = -(taught * errors).sum() + CONTRAST * (weights * missed**2).sum() / 2
        return self.real_weight * real + (1 - self.real_weight) * distilled


def plan(
    model: TransformersModel, answers: Answers, settings: "LanguageRespondentSettings", seed: int
) -> tuple[list[Step], float]:
    """The steps, and the weight of a real answer: the share of people whom the budget could cover."""

    def afforded(steps: Iterator[Step]) -> Iterator[Step]:
        spent = 0
        for step in steps:
            yield step
            if (spent := spent + step.cost(model)) >= settings.tokens:
                return

    steps = list(afforded(_steps(answers, settings, seed)))
    people = len(np.unique(answers.person[answers.known]))
    covered = len({person for step in steps for person in step.answers.person[step.rows]}) / people
    if covered == 1:
        return steps, 1.0
    if people < FEWEST_PEOPLE:
        log.info("Tuning on the real answers alone, since the teacher 'auto' needs %d people.", FEWEST_PEOPLE)
        return steps, 1.0
    log.info("The budget does not cover everyone, so 'auto' is fitted to all the answers as a teacher.")
    teacher, draws = Auto.fit(answers, AutoSettings(), seed), generator(seed, "counterfactuals")
    varying = answers.conditions.groupby(answers.unit).nunique(dropna=False).gt(1).any().to_numpy()
    taught = (_taught(replace(step, real_weight=covered), teacher, varying, draws) for step in steps)
    return list(afforded(taught)), covered


def _steps(answers: Answers, settings: "LanguageRespondentSettings", seed: int) -> Iterator[Step]:
    """Whole people in a random order, for every epoch."""
    for epoch in range(settings.epochs):
        draws = generator(seed, "language", epoch)
        varied = _varied(answers, draws)
        known = varied.known
        own = [known[places] for places in pd.Series(known).groupby(varied.person[known]).indices.values()]
        rows: list[int] = []
        for count, person in enumerate(draws.permutation(len(own)), 1):
            rows += own[person].tolist()
            if len(rows) >= settings.batch_answers or count == len(own):
                yield Step(varied, np.array(rows), settings.history_characters)
                rows = []


def _varied(answers: Answers, draws: np.random.Generator) -> Answers:
    """One epoch's view of the answers, so that the model learns to answer from any part of what is known.

    Each person keeps a random share of their traits. Answers that have no order get a random one.
    """
    people = answers.people
    named = people.columns.isin([name for one in answers.questions for name in placeholders(one)])
    people = people.where(named | (draws.random(people.shape) < draws.random((len(people), 1))))
    if answers.ordered:
        return replace(answers, people=people)
    step = pd.Series(draws.random(len(answers))).where(answers.option >= 0).groupby(answers.person).rank()
    table = answers.table().assign(step=step.fillna(0))
    varied = Answers.of(table, answers.questions, people)
    return varied.blanked(np.flatnonzero(varied.rows["step"] > UNORDERED_ANSWERS))


def _taught(step: Step, teacher: Respondent, varying: np.ndarray, draws: np.random.Generator) -> Step:
    """With the teacher's chances, and a counterfactual for each row whose conditions could be others.

    Those are the conditions of another answer to its question. After an earlier answer only the `varying`
    ones are taken, since the rest never change within a transcript.
    """
    answers, transcripts = step.answers, Transcripts(step.answers, step.history)
    shown = [np.sort(transcripts.shown(row)) for row in step.rows]
    pieces = [np.r_[seen, [row] * (1 + CANDIDATES)] for seen, row in zip(shown, step.rows, strict=True)]
    others = _apart(answers, pieces)
    asked = np.cumsum([*map(len, pieces)])[:, None] + np.arange(-1 - CANDIDATES, 0)
    source = np.tile(np.concatenate(pieces), (len(varying), 1))  # [conditions, rows of `others`]
    for row, seen, places in zip(step.rows, shown, asked, strict=True):
        donors = draws.choice(np.flatnonzero(answers.question == answers.question[row]), CANDIDATES)
        source[np.ix_(varying | (len(seen) == 0), places[1:])] = donors
    columns = zip(answers.conditions.items(), source, strict=True)
    conditions = pd.DataFrame({name: cells.array[at] for (name, cells), at in columns}, others.rows.index)
    others = replace(others, conditions=conditions).blanked(asked.ravel())

    chances = teacher.probabilities(others, asked.ravel()).reshape(*asked.shape, -1)
    moves = np.abs(chances - chances[:, :1]).sum(axis=2)
    changed = np.flatnonzero(moves.max(axis=1) > 1e-4)  # more than rounding
    chosen = changed, moves.argmax(axis=1)[changed]
    taught = np.vstack([chances[:, 0], chances[chosen]])
    return replace(step, taught=taught, others=others, counterfactuals=asked[chosen], changed=changed)


def _apart(answers: Answers, pieces: list[np.ndarray]) -> Answers:
    """Each piece's rows, by copies of their people, so that no piece sees another."""
    source, count = np.concatenate(pieces), len(answers.people)
    piece = np.repeat(np.arange(len(pieces)), [*map(len, pieces)])
    copies, person = np.unique(piece * count + answers.person[source], return_inverse=True)
    rows = answers.rows.iloc[source].reset_index(drop=True).assign(person=person)
    return replace(
        answers,
        people=answers.people.iloc[copies % count],
        rows=rows.assign(group=piece) if "group" in rows else rows,
        conditions=answers.conditions.iloc[source].reset_index(drop=True),
    )
