"""Requests to an OpenAI-compatible server: bounded, retried, cached and paid for from a budget."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import openai
import tenacity

from grail.core.errors import GrailError, InputError, Unavailable
from grail.core.progress import track
from grail.core.store import Store
from grail.lm.settings import ModelSettings
from grail.lm.spending import Budget

CACHE_FORMAT = 1
FRAMING_TOKENS = 64  # more than a server's chat template adds
KEPT = "Finished work is kept: repeat the command to go on."


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any]
    most_tokens: tuple[int, int]  # read, and written
    extract: Callable[[Any], Any]  # what to keep of the reply; it raises if the reply is not whole
    worth_caching: Callable[[Any], bool] = lambda kept: True


class Refusal(InputError):
    """The server understood a request, and will not serve it."""


class _BrokenReply(Exception):
    pass


class Endpoint:
    def __init__(self, settings: ModelSettings, cache: Store | None, budget: Budget) -> None:
        if budget.cap is not None and settings.cost(0, 0) is None:
            raise InputError(
                f"--max-cost needs the prices of '{settings.name}'. Give the model as a TOML file with "
                "input_price and output_price, each for a million tokens."
            )
        self._settings, self._cache, self._budget = settings, cache, budget
        self._key_name = settings.api_key_env or (
            "VLLM_API_KEY" if settings.backend == "vllm-server" else "OPENAI_API_KEY"
        )
        self._key = os.environ.get(self._key_name, "").strip()
        if not self._key and (settings.api_key_env or not settings.base_url):
            raise InputError(f"The environment variable {self._key_name} is not set. Put the API key in it.")
        # The client waits as long as Retry-After says, and backs off on 429, 5xx and dropped connections.
        self._client = openai.OpenAI(
            api_key=self._key or "none",
            base_url=settings.base_url,
            max_retries=settings.retries,
            timeout=settings.timeout_seconds,
        )

    def send(self, requests: Sequence[Request]) -> list[Any]:
        """After a failure no new request starts, and those in flight still reach the cache."""
        failures: list[Exception] = []

        def answer(request: Request) -> Any:
            if failures:
                raise failures[0]
            try:
                return self._cached(request)
            except Exception as error:
                failures.append(error)
                raise

        pool = ThreadPoolExecutor(self._settings.concurrency)
        try:
            return list(track(pool.map(answer, requests), "Asking the server", len(requests)))
        finally:
            pool.shutdown(cancel_futures=True)

    def served_names(self) -> list[str]:
        with self._explaining():
            return [model.id for model in self._client.models.list()]

    def listing(self) -> dict[str, Any]:
        """What the server's /models says of this model. It is empty where a server has no such list."""

        def is_passing(error: BaseException) -> bool:
            status = getattr(error, "status_code", None)
            return isinstance(error, openai.APIConnectionError) or status in (429, 502, 503, 504)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_passing),
            stop=tenacity.stop_after_attempt(self._settings.retries + 1),
            wait=tenacity.wait_exponential(0.5, max=8),
            reraise=True,
        )
        with self._explaining():
            try:
                text = retrying(self._client.with_options(max_retries=0).get, "/models", cast_to=bytes)
                return next((one for one in json.loads(text)["data"] if one["id"] == self._settings.name), {})
            except (openai.APIStatusError, ValueError, LookupError, TypeError) as error:
                if is_passing(error):
                    raise
                return {}

    def command(self, path: str, body: dict[str, Any]) -> None:
        """For a request that changes the server, and whose reply holds nothing."""
        with self._explaining():
            self._client.post(path, body=body, cast_to=bytes)

    def _cached(self, request: Request) -> Any:
        if self._cache is None:
            return self._explained(request)
        asked = json.dumps([str(self._client.base_url), request.path, request.body], sort_keys=True)
        digest = hashlib.sha256(asked.encode()).hexdigest()
        name = f"{digest[:2]}/{digest}.json"
        if self._cache.exists(name):
            return self._cache.read_manifest(name, CACHE_FORMAT)["reply"]
        reply = self._explained(request)
        if request.worth_caching(reply):
            self._cache.write_json(name, {"format_version": CACHE_FORMAT, "reply": reply})
        return reply

    def _explained(self, request: Request) -> Any:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_BrokenReply),
            stop=tenacity.stop_after_attempt(self._settings.retries + 1),
            wait=tenacity.wait_random_exponential(0.25, max=8),
            reraise=True,
        )
        with self._explaining():
            return retrying(self._post, request)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Errors are raised without their causes, in which a server may have quoted the key."""
        server = f"The server of '{self._settings.name}'"
        try:
            yield
        except (openai.AuthenticationError, openai.PermissionDeniedError) as error:
            raise InputError(
                f"{server} refused the key ({error.status_code}). Check {self._key_name}."
            ) from None
        except (openai.BadRequestError, openai.NotFoundError, openai.UnprocessableEntityError) as error:
            raise Refusal(
                f"{server} refused the request: {self._redact(error)}\nCheck the model's name, that base_url "
                "ends in /v1, and the backend: a server with chat only needs openai-chat."
            ) from None
        except openai.APIConnectionError as error:
            raise Unavailable(
                f"{server} did not answer: {self._redact(error)} Check base_url, and that it runs.\n{KEPT}"
            ) from None
        except (openai.OpenAIError, _BrokenReply) as error:
            kind = Unavailable if getattr(error, "status_code", None) in (502, 503, 504) else GrailError
            raise kind(f"{server} kept failing: {self._redact(error)}\n{KEPT}") from None

    def _post(self, request: Request) -> Any:
        most = self._settings.cost(*request.most_tokens) or 0.0
        self._budget.hold(most)
        cost = most  # a reply that does not say what it used may still be billed
        try:
            text = self._client.post(request.path, body=request.body, cast_to=bytes)
            try:
                reply = json.loads(text)
                if usage := reply.get("usage"):
                    cost = self._settings.cost(usage["prompt_tokens"], usage["completion_tokens"]) or 0.0
                return request.extract(reply)
            except GrailError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise _BrokenReply(f"its reply was empty or not whole ({type(error).__name__}).") from None
        except openai.APIStatusError:
            cost = 0
            raise
        finally:
            self._budget.settle(most, cost)

    def _redact(self, error: Exception) -> str:
        return (str(error).replace(self._key, "[key]") if self._key else str(error))[:500]


def most_tokens(text: str) -> int:
    """Whatever the tokenizer, a token is at least a byte."""
    return len(text.encode()) + FRAMING_TOKENS
