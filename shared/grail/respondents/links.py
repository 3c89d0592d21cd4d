"""How a survey's answers are correlated. Axes: P people, Q questions, S scores, C conditions."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from grail.core.randomness import generator
from grail.respondents.examples import Examples

MOST_DRAWN = 1000  # people
LEAST_SPREAD = 0.35  # that a score is taken to have, or a rare option's weight would be free


@dataclass(frozen=True, eq=False)
class Links:
    """Correlations between scores, beyond what chance would give.

    A few pairs of questions are bound tightly and most not at all, which no one penalty suits. These set the
    scale of each weight from one answer to another.
    """

    correlation: np.ndarray  # [S, S] in size alone, and shrunk towards that of its pair of questions
    spread: np.ndarray  # [S, S] the product of the two standard deviations
    bearing: np.ndarray  # [Q, Q] how much one question says of another
    effects: np.ndarray  # [C, S] likewise, the size of each score's slope on each condition

    @classmethod
    def of(cls, examples: Examples) -> Self:
        inputs, question, people = examples.inputs, examples.inputs.score_question, _people(examples)
        answers, known = people[:, inputs.answers], people[:, inputs.flags]
        spread = np.sqrt((answers**2).sum(axis=0) / np.maximum(known.sum(axis=0), 1)[question])
        standard, both = answers / np.maximum(spread, 1e-6), np.maximum(known.T @ known, 1)  # [P, S], [Q, Q]
        by_score = np.ix_(question, question)
        chi_square = (standard.T @ standard) ** 2 / np.maximum((standard**2).T @ standard**2, both[by_score])
        chi_square *= question[:, None] != question
        members = np.eye(len(inputs.sizes), dtype=np.float32)[question]
        cells = np.outer(members.sum(axis=0), members.sum(axis=0))
        of_questions = np.maximum(members.T @ chi_square @ members / cells - 1 - np.sqrt(2 / cells), 0) / both
        of_scores = np.maximum(chi_square - 4, 0) / both[by_score]
        spread = np.maximum(spread, LEAST_SPREAD)
        correlation = np.sqrt((of_questions[by_score] + of_scores) / 2)
        return cls(correlation, np.outer(spread, spread), of_questions * np.sqrt(cells), _effects(examples))


def drawn_strength(
    examples: Examples, logits: Callable[[np.ndarray, np.ndarray], np.ndarray], seed: int
) -> float:
    """The size of the correlations between answers that a model draws, over that of the real ones.

    `logits` takes [P, D] inputs and a question for each. Both sides have the same people and the same gaps,
    and so as much noise.
    """
    inputs, random = examples.inputs, generator(seed, "strength")
    real = random.permutation(_people(examples))[:MOST_DRAWN]
    drawn, block = real.copy(), inputs.block.toarray()
    drawn[:, inputs.answers.start :] = 0
    for asked in random.permutation(len(inputs.sizes)):
        scores = logits(drawn, np.full(len(drawn), asked))
        option = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
        drawn[:, inputs.answers.start :] += block[inputs.starts[asked] + option]
    first, known = np.searchsorted(inputs.score_question, np.arange(len(inputs.sizes))), real[:, inputs.flags]

    def size(people: np.ndarray) -> float:
        answers = people[:, inputs.answers][:, first] * known
        standard = answers / np.maximum(np.linalg.norm(answers, axis=0), 1e-6)
        return float(np.linalg.norm(np.triu(standard.T @ standard, 1))) + 1e-6

    return size(drawn) / size(real)


def _effects(examples: Examples) -> np.ndarray:
    """An effect that the data shows clearly must not be shrunk with the many that it does not."""
    inputs, encoded = examples.inputs, examples.encoded[examples.chosen]
    example, row = examples.targets[examples.chosen].nonzero()
    asked = np.zeros((len(encoded), len(inputs.sizes)), dtype=np.float32)
    asked[example, examples.answers.question[row]] = 1
    conditions, asked = encoded[:, inputs.conditions], asked[:, inputs.score_question]
    answers = encoded[:, inputs.answers] * asked
    excess = np.maximum((conditions.T @ answers) ** 2 - 4 * (conditions**2).T @ answers**2, 0)
    power = np.maximum((answers**2).sum(axis=0) / np.maximum(asked.sum(axis=0), 1), LEAST_SPREAD**2)
    return np.asarray(np.sqrt(excess) / np.maximum((conditions**2).T @ asked, 1) / power)


def _people(examples: Examples) -> np.ndarray:
    """[P, D] one example for each person."""
    return examples.encoded[
        examples.chosen[np.unique(examples.person[examples.chosen], return_index=True)[1]]
    ]
