"""The baseline for a question that nobody has answered, where the shares are not known."""

import itertools

import numpy as np
from scipy import sparse

from grail.core.answers import Answers
from grail.core.randomness import generator
from grail.core.records import batches

EVEN_PARTS = (1.0, 0.75, 0.5, 0.25, 0.05)  # of the guess, that is spread evenly
PRIORS = (1e9, 30, 10, 3, 1)  # how many of a person's own answers the guess is worth
SAMPLE = 4096


class OtherQuestions:
    """Guesses from questions with the same options, or else with as many, place by place on the scale.

    It uses how people answered those, and how this person did. How far to trust each is what best predicts
    each answered question from the others. It never uses an answer to the question that it is asked.
    """

    def __init__(self, known: Answers, seed: int) -> None:
        """`known` has the same `questions` as the answers that it will be asked about."""
        rows, shape = known.known, (len(known.questions), known.sizes.max())
        counts = np.zeros(shape)
        np.add.at(counts, (known.question[rows], known.option[rows]), 1)
        scale = np.unique([repr(one.options) for one in known.questions], return_inverse=True)[1]
        others = counts.any(axis=1) & ~np.eye(shape[0], dtype=bool)
        same, as_many = (others & (key[:, None] == key) for key in (scale, known.sizes))
        self._like = np.where(same.any(axis=1, keepdims=True), same, as_many)  # [Q, Q]
        self._even = (np.arange(shape[1]) < known.sizes[:, None]) / known.sizes[:, None].clip(min=1)
        pooled = sparse.csr_array(self._like) @ (counts / counts.sum(axis=1, keepdims=True).clip(min=1))
        alike = self._like.sum(axis=1, keepdims=True)
        self._pooled = np.where(alike > 0, pooled / alike.clip(min=1), self._even)

        rows = generator(seed, "other questions").permutation(rows)[:SAMPLE]
        own, given = self._own_counts(known, rows), (np.arange(len(rows)), known.option[rows])
        self._weights = max(
            itertools.product(EVEN_PARTS, PRIORS),
            key=lambda weights: (
                np.log(self._mixed(known.question[rows], own, *weights)[given]).sum().round(3)
            ),
        )

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        own = np.vstack([self._own_counts(answers, rows[part]) for part in batches(len(rows), SAMPLE)])
        return self._mixed(answers.question[rows], own, *self._weights)

    def _own_counts(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        """[B, K] the person's answers to like questions, among those that each row may see."""
        place, other = answers.seen(rows)
        kept = self._like[answers.question[rows[place]], answers.question[other]]
        kept &= answers.person[other] == answers.person[rows[place]]
        counts = np.zeros((len(rows), self._even.shape[1]))
        np.add.at(counts, (place[kept], answers.option[other[kept]]), 1)
        return counts

    def _mixed(self, question: np.ndarray, own: np.ndarray, even: float, prior: float) -> np.ndarray:
        guess = even * self._even[question] + (1 - even) * self._pooled[question]
        return np.asarray((own + prior * guess) / (own.sum(axis=1, keepdims=True) + prior))
