"""The backends for any OpenAI-compatible server: its completions, or its chat."""

import logging
import re
from collections.abc import Sequence

import numpy as np

from grail.core.errors import InputError
from grail.lm.dialects import Sampler
from grail.lm.echo import EchoScorer
from grail.lm.endpoint import Endpoint
from grail.lm.interface import Reply, Sampling
from grail.lm.settings import DEFAULT_SAMPLES, ModelSettings

CONTROL_START = re.compile(r"<(?=[|\uff5c]|/?(?:s|think|[a-z]+_[a-z_]+)>)|\[(?=/?(?:INST|[A-Z]+_[A-Z_]+)\])")

log = logging.getLogger(__name__)


class CompatibleModel:
    parameters: int | None = None

    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        self.name = settings.name
        self.is_tuned = self._uses_chat = settings.backend == "openai-chat"
        self._sampler = Sampler(settings, endpoint)
        self._scorer = EchoScorer(self.name, endpoint)
        self.samples = settings.samples or 0
        if not self.samples and (
            obstacle := "it is used for chat" if self._uses_chat else self._scorer.obstacle()
        ):
            log.warning("The server of '%s' cannot score answers: %s.", self.name, obstacle)
            self.samples = DEFAULT_SAMPLES

    def plain(self, text: str) -> str:
        """The server's tokenizer is unknown, so this breaks up the common forms of control tokens."""
        return CONTROL_START.sub(r"\g<0> ", text)

    def frame(self, instruction: str, request: str, answer_start: str) -> str:
        return self.plain(f"{instruction}\n\n{request}\n\n{answer_start}")

    def score(
        self, prompts: Sequence[str], answers: Sequence[Sequence[str]], *, whole_numbers: bool = False
    ) -> np.ndarray:
        if self.samples:
            raise InputError(f"Answers from '{self.name}' are sampled, so they cannot be scored.")
        return self._scorer.score(prompts, answers, whole_numbers=whole_numbers)

    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        return [reply.until(sampling.stop) for reply in self._sampler.draw(prompts, seeds, sampling)]
