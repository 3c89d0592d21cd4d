"""Putting a situation to any backend, in the words that training uses."""

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from grail.core.errors import InputError
from grail.core.records import Slates
from grail.lm.answers import LETTERS
from grail.lm.interface import LanguageModel
from grail.lm.scoring import TokenModel
from grail.text.prompts import ANSWER_START, INSTRUCTION, Situation, fit_prompt

if TYPE_CHECKING:
    from grail.lm.local import TransformersModel

USUAL_TOKENS = 2048
SMOOTHING = 0.5  # replies added to each option, so that one never drawn is not called impossible


def labels(model: LanguageModel, count: int) -> list[str]:
    if isinstance(model, TokenModel):
        return model.vocabulary.labels(count)
    if count > len(LETTERS):
        raise InputError(
            f"A slate has {count} options, and a model with no tokenizer here has {len(LETTERS)} labels. "
            "Use the backend transformers or vllm-server."
        )
    return list(LETTERS[:count])


def write_prompt(
    model: LanguageModel,
    instruction: str,
    situation: Situation,
    opening: str,
    budget: int | None,
    reply_tokens: int = 0,
) -> str:
    """Without a `budget`: 2,048 tokens, or more if the options need it."""
    write = partial(_full_prompt, model, instruction, opening)

    def count(text: str) -> int:
        return model.vocabulary.count(text) if isinstance(model, TokenModel) else len(text) // 3

    budget = budget or max(USUAL_TOKENS, count("\n".join(situation.options)) * 3 // 2 + 512)
    if isinstance(model, TokenModel) and model.context_tokens:
        budget = min(budget, model.context_tokens - reply_tokens)
    return fit_prompt(situation, write, count, budget)


def encode_prompts(
    model: "TransformersModel", asked: Sequence[Situation], budget: int | None
) -> list[list[int]]:
    """What `write_prompt` gives for a choice, as tokens. Most prompts fit, and are tokenised just once."""
    vocabulary = model.vocabulary
    encoded = vocabulary.encode_all([_full_prompt(model, INSTRUCTION, ANSWER_START, one) for one in asked])
    surely_fits = min(budget or USUAL_TOKENS, model.context_tokens or math.inf)
    return [
        tokens
        if len(tokens) <= surely_fits
        else vocabulary.encode(write_prompt(model, INSTRUCTION, one, ANSWER_START, budget))
        for tokens, one in zip(encoded, asked, strict=True)
    ]


def _full_prompt(model: LanguageModel, instruction: str, opening: str, situation: Situation) -> str:
    return model.frame(instruction, situation.text(labels(model, len(situation.options))), opening)


def smoothed(counts: np.ndarray) -> np.ndarray:
    return (counts + SMOOTHING) / (counts + SMOOTHING).sum()


def by_column(answers: Sequence[np.ndarray], slates: Slates, can_decline: bool) -> np.ndarray:
    """[B, M + 1] from each situation's chances, where declining follows the slate's last option."""
    allowed = slates.allowed(can_decline)
    table = np.zeros(allowed.shape)
    table[allowed] = np.concatenate(answers)
    return table


def batch_size(model: LanguageModel) -> int:
    """Small on a processor, so that progress is seen."""
    return 8 if str(getattr(model, "device", "")) == "cpu" else 128
