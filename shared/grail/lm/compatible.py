"""The backends for any OpenAI-compatible server: its completions, or its chat.

Servers narrow the draws unless told not to, name the token limit differently, and refuse parameters that
they do not know. So each request says everything, and what a server refuses is changed or left out.
"""

import logging
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import numpy as np

from grail.core.errors import InputError
from grail.lm.endpoint import Endpoint, Refusal, Request, most_tokens
from grail.lm.interface import Reply, Sampling
from grail.lm.render import CARRY_ON, RUN_ONS, base_prompt, chat_messages, plain_text
from grail.lm.settings import DEFAULT_SAMPLES, ModelSettings

# llama.cpp has top_k 40 and min_p 0.05 by default, and vLLM takes the model's generation_config.json.
UNTRUNCATED = {"top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
NO_PENALTIES = {"repeat_penalty": 1, "presence_penalty": 0, "frequency_penalty": 0}
EXTRAS = {*UNTRUNCATED, *NO_PENALTIES, "chat_template_kwargs"}
LIMITS = ("max_tokens", "max_completion_tokens")
EFFORTS = ("none", "minimal", "low")
REASONING_TOKENS = 2048  # for a model whose reasoning cannot be turned off
ABOUT_PARAMETERS = re.compile(r"(?i)parameter|argument|field|propert|extra input|unsupported")
TOP_TOKENS = (20, 5)  # the most that vLLM gives, and the most in OpenAI's definition of the API
SPACES = " Ġ▁"  # some servers show a token as the tokenizer stores it

log = logging.getLogger(__name__)


class CompatibleModel:
    """A model on a server. It is scored if the server echoes prompts, and otherwise sampled."""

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
        return plain_text(text)

    def frame(self, instruction: str, request: str, answer_start: str) -> str:
        return plain_text(base_prompt(instruction, request, answer_start))

    def score(
        self, prompts: Sequence[str], answers: Sequence[Sequence[str]], *, whole_numbers: bool = False
    ) -> np.ndarray:
        if self.samples:
            raise InputError(f"Answers from '{self.name}' are sampled, so they cannot be scored.")
        return self._scorer.score(prompts, answers, whole_numbers=whole_numbers)

    def generate(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        return [reply.until(sampling.stop) for reply in self._sampler.draw(prompts, seeds, sampling)]


class _IsOllama(Exception):
    """The server is Ollama, whose /v1 ignores top_k and min_p, wraps a raw prompt and cuts a long one."""


class Sampler:
    """Draws from a server's whole distribution, in whichever dialect of OpenAI's API it speaks."""

    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        self._settings, self._endpoint = settings, endpoint
        self._uses_chat, self._is_ollama = settings.backend == "openai-chat", False
        self._efforts = [settings.reasoning_effort] if settings.reasoning_effort else list(EFFORTS)
        self._left_out: set[str] = set()
        self._is_settled = False

    def draw(self, prompts: Sequence[str], seeds: Sequence[int], sampling: Sampling) -> list[Reply]:
        asked = [(prompt, seed % 2**31) for prompt, seed in zip(prompts, seeds, strict=True)]
        replies = self._send(asked, sampling)
        if replies and not self._is_settled:
            self._settle()
        return replies

    def _send(self, asked: Sequence[tuple[str, int]], sampling: Sampling) -> list[Reply]:
        while True:
            write = self._ollama_request if self._is_ollama else self._request
            requests = [write(prompt, seed, sampling) for prompt, seed in asked]
            try:
                return self._endpoint.send(requests)
            except _IsOllama:
                self._is_ollama = True
            except Refusal as refusal:
                if self._is_ollama or not self._adapt(refusal, requests[0].body):
                    raise

    def _adapt(self, refusal: Refusal, body: dict[str, Any]) -> bool:
        """Changes what the server complains of, if the requests can do without it."""
        named = set(re.findall(r"\w+", refusal.complaint)) & body.keys()
        if "reasoning_effort" in named and not self._settings.reasoning_effort:
            self._efforts = [effort for effort in self._efforts if effort != body["reasoning_effort"]]
            return True
        optional = named & {*EXTRAS, "temperature", "seed"}
        is_vague = not named and not self._is_settled and ABOUT_PARAMETERS.search(refusal.complaint)
        if is_vague:
            optional = body.keys() & (EXTRAS - {"top_p"})
            self._efforts = self._efforts if self._settings.reasoning_effort else []
        if body.keys() >= set(LIMITS):
            optional.update([limit for limit in LIMITS if limit in named or is_vague][:1])
        if "temperature" in optional and body["temperature"] != 1:
            log.warning(
                "'%s' takes no temperature, so its replies are drawn at its own.", self._settings.name
            )
        self._left_out |= optional
        return bool(optional)

    def _settle(self) -> None:
        """Says, once, what the server has not granted."""
        self._is_settled = True
        if refused := sorted(self._left_out & {"top_p", "top_k", "min_p"}):
            log.warning(
                "The server of '%s' refuses %s, so its defaults decide whether unlikely answers are drawn.",
                *(self._settings.name, ", ".join(refused)),
            )
        if self._settings.reasoning_tokens is None and self._reasoning_tokens:
            log.warning(
                "'%s' reasons before each reply, for up to %d tokens. They are billed, and --dry-run counts "
                "them only if reasoning_tokens is set.",
                *(self._settings.name, self._reasoning_tokens),
            )

    @property
    def _reasoning_tokens(self) -> int:
        if self._settings.reasoning_tokens is not None:
            return self._settings.reasoning_tokens
        return REASONING_TOKENS if self._efforts and self._efforts[0] != "none" and self._uses_chat else 0

    def _request(self, prompt: str, seed: int, sampling: Sampling) -> Request:
        body: dict[str, Any] = {
            "model": self._settings.name,
            "temperature": sampling.temperature,
            "seed": seed,
        }
        body |= UNTRUNCATED | NO_PENALTIES
        limit, left_out = sampling.max_tokens, set(self._left_out)
        if self._uses_chat:  # without `stop`, which some chat models refuse
            limit += self._reasoning_tokens
            body |= {"messages": chat_messages(prompt), **dict.fromkeys(LIMITS, limit)}
            body |= {"chat_template_kwargs": {"enable_thinking": self._thinks}}
            body |= {"reasoning_effort": self._efforts[0]} if self._efforts else {}
        else:
            body |= {"prompt": prompt, "max_tokens": limit}
            body |= {"stop": list(sampling.stop)} if sampling.stop else {}
        if urlsplit(self._endpoint.address).hostname == "api.openai.com":  # whose defaults narrow nothing
            left_out |= EXTRAS | ({"max_tokens"} if self._uses_chat else set())
        sent = {name: value for name, value in body.items() if name not in left_out}
        path = "/chat/completions" if self._uses_chat else "/completions"
        return _sampled(path, sent, prompt, limit, self._read)

    def _ollama_request(self, prompt: str, seed: int, sampling: Sampling) -> Request:
        """A request for Ollama's own API, which is beside /v1."""
        limit = sampling.max_tokens + self._reasoning_tokens
        options = {"temperature": sampling.temperature, "seed": seed, "num_predict": limit}
        options |= {"top_p": 1, "top_k": 0, "min_p": 0, **NO_PENALTIES}
        body = {"model": self._settings.name, "stream": False, "truncate": False, "shift": False}
        if self._uses_chat:
            effort = self._settings.reasoning_effort
            body |= {"messages": chat_messages(prompt), "think": self._thinks and effort, "options": options}
        else:
            stops = {"stop": list(sampling.stop)} if sampling.stop else {}
            body |= {"prompt": prompt, "raw": True, "options": options | stops}
        path = f"{self._endpoint.address.removesuffix('/v1')}/api/{'chat' if self._uses_chat else 'generate'}"
        return _sampled(path, body, prompt, limit, _read_ollama)

    @property
    def _thinks(self) -> bool:
        return self._settings.reasoning_effort not in (None, "none")

    def _read(self, reply: Any) -> Reply:
        if reply.get("system_fingerprint") == "fp_ollama":
            raise _IsOllama
        if reply["choices"][0]["finish_reason"] == "content_filter":
            self._endpoint.note_filtering()
            return Reply("")  # a part of the reply may have been let through
        return read_reply(reply)


def read_reply(reply: Any) -> Reply:
    choice = reply["choices"][0]
    text = _after_thoughts(choice["message"].get("content")) if "message" in choice else choice["text"]
    return Reply(text or "", choice["finish_reason"] != "stop")


def _read_ollama(reply: Any) -> Reply:
    text = _after_thoughts(reply["message"]["content"]) if "message" in reply else reply["response"]
    return Reply(text, reply["done_reason"] != "stop")


def _after_thoughts(text: str | None) -> str:
    """A reply without the thoughts that some servers leave in. One that ends within them is empty."""
    return re.sub(r"(?s)\A(?:.*</think>\s*|\s*<think>.*)", "", text or "")


def _sampled(path: str, body: dict[str, Any], prompt: str, limit: int, read: Any) -> Request:
    most = (most_tokens(CARRY_ON + prompt if "messages" in body else prompt), limit)
    return Request(path, body, most, read, generates=True, needs_text=True)


class EchoScorer:
    """Scores on a server that echoes a prompt with the log probability of each of its tokens.

    An answer's own tokens are exact. Whether a number runs on is read from the top tokens after it.
    """

    def __init__(self, name: str, endpoint: Endpoint) -> None:
        self._name, self._endpoint = name, endpoint
        self._top_tokens = TOP_TOKENS[0]

    def obstacle(self) -> str | None:
        """Why this server cannot score, or None. Some refuse the request, and some ignore `echo`."""
        text = "Count with me: one, two,"
        for count in TOP_TOKENS:
            self._top_tokens = count
            try:
                [echoed] = self._endpoint.send([self._request(text, partial(_echoes, text))])
            except Refusal as refusal:
                if refusal.status == 404:  # no such model, or one for chat alone
                    raise
                continue
            if echoed and count < TOP_TOKENS[0]:
                log.warning(
                    "The server of '%s' shows only %d tokens after an answer, so 1 will hold a little of "
                    "numbers such as 12.",
                    *(self._name, count),
                )
            return None if echoed else "it does not return a prompt's log probabilities"
        return "it refused a request for a prompt's log probabilities"

    def score(
        self, prompts: Sequence[str], answers: Sequence[Sequence[str]], *, whole_numbers: bool
    ) -> np.ndarray:
        marks = list(RUN_ONS) if whole_numbers else [""]
        asked = [
            (row, column, mark)
            for row, options in enumerate(answers)
            for column in range(len(options))
            for mark in marks
        ]
        endings = [answers[row][column] + mark for row, column, mark in asked]
        replies = self._endpoint.send(
            [
                self._request(prompts[row] + ending, partial(_ending, ending))
                for (row, _, _), ending in zip(asked, endings, strict=True)
            ]
        )
        masses = np.zeros((len(prompts), max(map(len, answers), default=0)))
        for (row, column, mark), (chance, following) in zip(asked, replies, strict=True):
            running_on = sum(p for token, p in following.items() if re.match(RUN_ONS[mark], token))
            masses[row, column] += chance * ((not mark) - whole_numbers * running_on)
        with np.errstate(divide="ignore"):
            return np.log(masses.clip(min=0))

    def _request(self, text: str, extract: Any) -> Request:
        body = {"model": self._name, "prompt": text, "max_tokens": 1, "temperature": 1}
        body |= {"echo": True, "logprobs": self._top_tokens}
        return Request("/completions", body, (most_tokens(text), 1), extract)


def _echoes(text: str, reply: Any) -> bool:
    tokens = (reply["choices"][0].get("logprobs") or {}).get("tokens") or []
    return _solid("".join(tokens[:-1])).endswith(_solid(text))


def _ending(ending: str, reply: Any) -> tuple[float, dict[str, float]]:
    """The chance of the prompt's ending, and of the likeliest next tokens. The last token is the server's."""
    table = reply["choices"][0]["logprobs"]
    tokens = table["tokens"][:-1]
    start = len(tokens)
    while not _solid("".join(tokens[start:])).endswith(_solid(ending)):
        if not start:
            raise ValueError("the prompt was not echoed")
        start -= 1
    if ending.startswith(" ") and not _solid(tokens[start - 1]):
        start -= 1
    following = {token: math.exp(score) for token, score in table["top_logprobs"][-1].items()}
    return math.exp(sum(table["token_logprobs"][start:-1])), following


def _solid(text: str) -> str:
    return re.sub(f"[{SPACES}]", "", text)
