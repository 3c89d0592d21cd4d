"""The back end for any OpenAI-compatible server. Their few top log probabilities cannot score an answer."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from grail.core.errors import InputError
from grail.lm.endpoint import Endpoint, Request
from grail.lm.interface import Reply, Sampling
from grail.lm.settings import ModelSettings

CARRY_ON = "Write only the words that come next in the user's text."
FRAMING_TOKENS = 64  # more than a server's chat template adds


class CompatibleModel:
    parameters: int | None = None

    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        self.name = settings.name
        self.samples = settings.samples
        self.is_tuned = self._uses_chat = settings.backend == "openai-chat"
        self._endpoint = endpoint

    def plain(self, text: str) -> str:
        """The server's tokenizer is unknown, so this breaks up the forms that control tokens commonly take."""
        return text.replace("<|", "< |").replace("</s>", "< /s>").replace("[INST]", "[ INST]")

    def frame(self, instruction: str, request: str, answer_start: str) -> str:
        return self.plain(f"{instruction}\n\n{request}\n\n{answer_start}")

    def score(
        self, prompts: Sequence[str], answers: Sequence[Sequence[str]], *, whole_numbers: bool = False
    ) -> np.ndarray:
        raise InputError(
            f"The server of '{self.name}' cannot score answers. If it is vLLM, use the backend vllm-server."
        )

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
    most = _most_tokens(prompt) if isinstance(prompt, str) else len(prompt)
    return Request("/completions", body, (most, sampling.max_tokens), _text)


def _chat_request(name: str, prompt: str, seed: int, sampling: Sampling) -> Request:
    """Without `stop` and `n`, which some chat models refuse."""
    messages = [{"role": "system", "content": CARRY_ON}, {"role": "user", "content": prompt}]
    body = _body(name, seed, sampling) | {"messages": messages, "max_completion_tokens": sampling.max_tokens}
    return Request("/chat/completions", body, (_most_tokens(CARRY_ON + prompt), sampling.max_tokens), _text)


def _body(name: str, seed: int, sampling: Sampling) -> dict[str, Any]:
    return {"model": name, "temperature": sampling.temperature, "top_p": 1, "seed": seed % 2**31}


def _most_tokens(text: str) -> int:
    return len(text.encode()) + FRAMING_TOKENS


def _text(reply: Any) -> tuple[str, bool]:
    choice = reply["choices"][0]
    text = choice["message"]["content"] if "message" in choice else choice["text"]
    return text or "", choice["finish_reason"] != "stop"
