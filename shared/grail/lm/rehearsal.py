"""A dry run: the real work is rehearsed on a model that only counts what it is sent."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grail.lm.interface import Reply, Sampling
from grail.lm.settings import ModelSettings

CHARACTERS_PER_TOKEN = (5, 3)  # for the low and the high estimate
BRANCHES_PER_NUMBER = 3  # the number alone, and followed by a point or a comma


class Rehearsal:
    """Gives the first letter or number to a closed question, and fills the limit for an open one."""

    parameters: int | None = None
    is_tuned = False

    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.name = settings.name
        self.samples = settings.samples if settings.samples_answers else 0
        self._characters_read = self._tokens_written = 0

    def plain(self, text: str) -> str:
        return text

    def frame(self, instruction: str, request: str, answer_start: str) -> str:
        return f"{instruction}\n\n{request}\n\n{answer_start}"

    def score(
        self, prompts: Sequence[str], answers: Sequence[Sequence[str]], *, whole_numbers: bool = False
    ) -> np.ndarray:
        scores = np.full((len(prompts), max(map(len, answers), default=0)), -np.inf)
        scores[:, :1] = 0
        for prompt, options in zip(prompts, answers, strict=True):
            repeated = whole_numbers and self.settings.backend == "vllm-server"
            self._characters_read += len(prompt) * (1 + repeated * BRANCHES_PER_NUMBER * len(options))
        return scores

    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        self._characters_read += sum(map(len, prompts))
        self._tokens_written += len(prompts) * sampling.max_tokens
        filler = " ".join(["I", *(f"{word:03x}" for word in range(sampling.max_tokens - 1))])
        return [Reply(filler if sampling.stop else "A")] * len(prompts)

    def estimate(self, scale: float, redraws: float) -> dict[str, Any]:
        """Ranges for `scale` times the work rehearsed. The high end draws each reply `redraws` times."""
        low, high = CHARACTERS_PER_TOKEN
        # At the low end, replies stop early, and so the prompts that quote them are shorter too.
        read = [self._characters_read / low / redraws, self._characters_read / high * redraws]
        written = [self._tokens_written / 8, self._tokens_written * redraws]
        tokens = [[round(count * scale) for count in counts] for counts in (read, written)]
        cost = [self.settings.cost(*pair) for pair in zip(*tokens, strict=True)]
        return {
            "model": self.name,
            "input_tokens": tokens[0],
            "output_tokens": tokens[1],
            "cost": None if None in cost else cost,
        }
