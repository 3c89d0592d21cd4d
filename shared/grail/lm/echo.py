"""Scoring on a server that echoes a prompt with the log probability of each of its tokens."""

import logging
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from grail.lm.endpoint import Endpoint, Refusal, Request, most_tokens
from grail.lm.interface import RUN_ONS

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
