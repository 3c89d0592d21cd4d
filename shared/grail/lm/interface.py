"""What every language-model backend offers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float = 1.0
    stop: tuple[str, ...] = ()


@dataclass(frozen=True)
class Reply:
    text: str
    cut_short: bool = False  # the token limit ended it

    def until(self, stops: Sequence[str]) -> "Reply":
        ends = [self.text.index(stop) for stop in stops if stop in self.text]
        return Reply(self.text[: min(ends)]) if ends else self


@dataclass(frozen=True)
class ModelFacts:
    """What a report says of a model, for a process that does not hold it."""

    name: str
    backend: str
    parameters: int | None
    is_tuned: bool
    samples: int

    @classmethod
    def of(cls, model: "LanguageModel", backend: str) -> "ModelFacts":
        return cls(model.name, backend, model.parameters, model.is_tuned, model.samples)


class LanguageModel(Protocol):
    name: str
    parameters: int | None  # None where the backend cannot count them
    is_tuned: bool  # to follow instructions; otherwise it is a base model
    samples: int  # 0 where answers can be scored; otherwise how many replies stand in for a distribution

    def plain(self, text: str) -> str:
        """The text, with nothing left in it that the model would read as a control token."""
        ...

    def frame(self, instruction: str, request: str, answer_start: str) -> str:
        """A prompt in the model's own format, up to and including the first words of the answer."""
        ...

    def score(
        self, prompts: Sequence[str], answers: Sequence[Sequence[str]], *, whole_numbers: bool = False
    ) -> np.ndarray:
        """[B, A] the log probability that each prompt goes on with each of its answers. -inf on padding.

        With `whole_numbers` the number must also end there, so `1` leaves out `10`, `1.5` and `1,000`.
        """
        ...

    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        """One reply to each prompt, drawn with that prompt's seed."""
        ...
