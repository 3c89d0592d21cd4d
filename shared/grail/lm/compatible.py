"""The backends for any OpenAI-compatible server: its completions, or its chat."""

import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from grail.core.errors import InputError
from grail.lm.echo import EchoScorer
from grail.lm.endpoint import Endpoint, Request, most_tokens
from grail.lm.interface import Reply, Sampling
from grail.lm.settings import DEFAULT_SAMPLES, ModelSettings

CARRY_ON = "Write only the words that come next in the user's text."
CONTROL_START = re.compile(r"<(?=[|\uff5c]|/?(?:s|think|[a-z]+_[a-z_]+)>)|\[(?=/?(?:INST|[A-Z]+_[A-Z_]+)\])")

log = logging.getLogger(__name__)


class CompatibleModel:
    parameters: int | None = None

    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        self.name = settings.name
        self.is_tuned = self._uses_chat = settings.backend == "openai-chat"
        self._endpoint = endpoint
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
        requests = [
            _chat_request(self.name, prompt, seed, sampling)
            if self._uses_chat
            else completion_request(self.name, prompt, seed, sampling)
            for prompt, seed in zip(prompts, seeds, strict=True)
        ]
        return [Reply(*reply).until(sampling.stop) for reply in self._endpoint.send(requests)]


def completion_request(
    name: str, prompt: str | list[int], seed: int, sampling: Sampling, **more: Any
) -> Request:
    body = _body(name, seed, sampling) | {"prompt": prompt, "max_tokens": sampling.max_tokens, **more}
    if sampling.stop:
        body["stop"] = list(sampling.stop)
    most = most_tokens(prompt) if isinstance(prompt, str) else len(prompt)
    return Request("/completions", body, (most, sampling.max_tokens), _text, _has_text)


def _chat_request(name: str, prompt: str, seed: int, sampling: Sampling) -> Request:
    """Without `stop` and `n`, which some chat models refuse."""
    messages = [{"role": "system", "content": CARRY_ON}, {"role": "user", "content": prompt}]
    body = _body(name, seed, sampling) | {"messages": messages, "max_completion_tokens": sampling.max_tokens}
    return Request(
        "/chat/completions", body, (most_tokens(CARRY_ON + prompt), sampling.max_tokens), _text, _has_text
    )


def _body(name: str, seed: int, sampling: Sampling) -> dict[str, Any]:
    return {"model": name, "temperature": sampling.temperature, "top_p": 1, "seed": seed % 2**31}


def _text(reply: Any) -> tuple[str, bool]:
    choice = reply["choices"][0]
    text = choice["message"]["content"] if "message" in choice else choice["text"]
    return text or "", choice["finish_reason"] != "stop"


def _has_text(reply: tuple[str, bool]) -> bool:
    """An empty reply may be a passing fault, which a cache would make lasting."""
    return bool(reply[0].strip())
