"""Multiple-choice questions asked in several orders, so that a liking for one letter cancels out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from grail.core.randomness import derive_seed
from grail.lm.answers import LETTERS, lettered, shares
from grail.lm.interface import LanguageModel


@dataclass(frozen=True)
class Choice:
    text: str  # all that comes before the options
    options: Sequence[str]


@dataclass(frozen=True, eq=False)
class Chosen:
    shares: np.ndarray | None  # None where no reply was valid
    valid_mass: float


def choose(
    model: LanguageModel,
    choices: Sequence[Choice],
    prompt: Callable[[str], str],
    *,
    most_orders: int,
    seed: int = 0,
    greedy: bool = False,
) -> list[Chosen]:
    """Each choice's distribution, averaged over rotations of its options."""
    asked = [
        (index, np.roll(np.arange(count), shift))
        for index, count in enumerate(len(choice.options) for choice in choices)
        for shift in np.linspace(0, count, min(count, most_orders), endpoint=False).astype(int)
    ]
    prompts = [
        prompt(
            f"{choices[index].text}\n{lettered([choices[index].options[place] for place in order.tolist()])}"
        )
        for index, order in asked
    ]
    letters = [list(LETTERS[: len(order)]) for _, order in asked]
    table = shares(model, prompts, letters, [derive_seed(seed, text) for text in prompts], greedy=greedy)
    found: list[list[np.ndarray]] = [[] for _ in choices]
    for (index, order), row in zip(asked, table, strict=True):
        found[index].append(row[order.argsort()])
    return [_averaged(rows) for rows in found]


def _averaged(masses: list[np.ndarray]) -> Chosen:
    valid = [row / row.sum() for row in masses if row.sum() > 0]
    return Chosen(np.mean(valid, axis=0) if valid else None, float(np.sum(masses) / len(masses)))
