"""The backends for any OpenAI-compatible server: its completions, or its chat."""

import logging
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from grail.core.errors import InputError
from grail.lm.dialects import Sampler
from grail.lm.endpoint import Endpoint, Refusal, Request, most_tokens
from grail.lm.interface import Reply, Sampling
from grail.lm.render import RUN_ONS
from grail.lm.settings import DEFAULT_SAMPLES, ModelSettings

# MERGED: Scoring on a server that echoes a prompt with the log probability of each of its tokens.
TOP_TOKENS = (20, 5)  # the most that vLLM gives, and the most in OpenAI's definition of the API
SPACES = " Ġ▁"  # some servers show a token as the tokenizer stores it

log = logging.getLogger(__name__)


class EchoScorer:
    """An answer's own tokens are exact. Whether a number runs on is read from the top tokens after it."""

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


CONTROL_START = re.compile(r"<(?=[|\uff5c]|/?(?:s|think|[a-z]+_[a-z_]+)>)|\[(?=/?(?:INST|[A-Z]+_[A-Z_]+)\])")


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
