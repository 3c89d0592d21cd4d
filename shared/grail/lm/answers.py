"""The distribution of a model's answer to a closed question: scored where possible, and otherwise sampled."""

import string
from collections.abc import Sequence

import numpy as np

from grail.core.randomness import derive_seed
from grail.lm.interface import LanguageModel, Sampling
from grail.lm.parsing import read_label, read_number

LETTERS = string.ascii_uppercase
LETTER_OPENING = "Answer: ("
REPLY_TOKENS = 16
ROLE = "You are the person being interviewed. Give only that person's next answer."


def continuation(model: LanguageModel, transcript: str, opening: str) -> str:
    """The prompt for the next turn of an interview. A base model gets the bare transcript."""
    if model.is_tuned:
        return model.frame(ROLE, transcript, model.plain(opening))
    return model.plain(f"{transcript}\n\n{opening}".lstrip())


def lettered(options: Sequence[str]) -> str:
    return "\n".join(f"({letter}) {option}" for letter, option in zip(LETTERS, options, strict=False))


def shares(
    model: LanguageModel,
    prompts: Sequence[str],
    answers: Sequence[Sequence[str]],
    seeds: Sequence[int],
    *,
    whole_numbers: bool = False,
    greedy: bool = False,
) -> np.ndarray:
    """[B, A] the chance of each answer, at temperature 1. What a row lacks of 1 went to invalid replies.

    Where the model must be sampled, `greedy` takes its one likeliest reply.
    """
    if not model.samples:
        return np.exp(model.score(prompts, answers, whole_numbers=whole_numbers))
    count = 1 if greedy else model.samples
    replies = model.generate(
        [prompt for prompt in prompts for _ in range(count)],
        [derive_seed(seed, draw) for seed in seeds for draw in range(count)],
        Sampling(REPLY_TOKENS, temperature=0 if greedy else 1),
    )
    tally = np.zeros((len(prompts), max(map(len, answers), default=0)))
    for index, reply in enumerate(replies):
        valid = [answer.strip() for answer in answers[index // count]]
        if whole_numbers:
            given = read_number(reply, anywhere=model.is_tuned)
        else:
            given = read_label(reply, valid, prompts[index // count], anywhere=model.is_tuned)
        if given in valid:
            tally[index // count, valid.index(given)] += 1
    return tally / count
