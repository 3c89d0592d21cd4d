"""Requests to an OpenAI-compatible server: bounded, retried, cached and paid for from a budget."""

import hashlib
import json
import logging
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import openai
import tenacity

from grail.core.errors import GrailError, InputError, Unavailable
from grail.core.progress import track
from grail.core.retry import retrying
from grail.core.store import Store
from grail.lm.interface import Reply
from grail.lm.settings import Budget, ModelSettings
from grail.lm.usage import Usage, meter, metered

CACHE_FORMAT = 1
FRAMING_TOKENS = 64  # more than a server's chat template adds
FILTER_CODES = ("content_filter", "content_policy_violation", "invalid_prompt")
NO_CREDIT = "insufficient_quota"
# Empty replies in a row that stop a run: before the model has said anything, and afterwards.
MOST_EMPTY = (16, 64)
FILTERED = Reply("", cut_short=True)
KEPT = "Finished work is kept: repeat the command to go on."

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Request:
    path: str
    body: dict[str, Any]
    most_tokens: tuple[int, int]  # read, and written
    extract: Callable[[Any], Any]  # what to keep of the reply; it raises if the reply is not whole
    generates: bool = False  # what is kept is a `Reply`
    needs_text: bool = False  # too many empty replies stop the run, and a filtered prompt gives `FILTERED`


class Refusal(InputError):
    """The server understood a request, and will not serve it."""

    def __init__(self, message: str, status: int = 400, complaint: str = "") -> None:
        """`complaint` is the parameter that the server blames, or else all that it said."""
        super().__init__(message)
        self.status, self.complaint = status, complaint


class _BrokenReply(Exception):
    """The server's reply is empty or not whole."""


class Endpoint:
    """The connection to one server."""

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
            http_client=openai.DefaultHttpxClient(event_hooks={"response": [_mark_lasting_failure]}),
        )
        self._stop = tenacity.stop_after_attempt(settings.retries + 1)
        self._counting = threading.Lock()
        self._empty_in_a_row, self._has_spoken, self._has_filtered = 0, False, False

    @property
    def address(self) -> str:
        return str(self._client.base_url).rstrip("/")

    def send(self, requests: Sequence[Request]) -> list[Any]:
        """Each request's reply. After a failure no new one starts, and those in flight are still cached."""
        failures: list[Exception] = []

        def answer(request: Request) -> Any:
            if failures:
                raise failures[0]
            try:
                return self._counted(request, self._cached(request))
            except Exception as error:
                failures.append(error)
                raise

        pool = ThreadPoolExecutor(self._settings.concurrency, initializer=meter.set, initargs=(meter.get(),))
        try:
            return list(track(pool.map(answer, requests), "Asking the server", len(requests)))
        finally:
            pool.shutdown(cancel_futures=True)

    def served_names(self) -> list[str]:
        with self._explaining():
            return [model.id for model in self._client.models.list()]

    def listing(self) -> dict[str, Any]:
        """What the server's /models says of this model. It is empty where a server has no such list."""
        names = (self._settings.name, f"{self._settings.name}:latest")  # the second is Ollama's

        def is_passing(error: BaseException) -> bool:
            status = getattr(error, "status_code", None)
            return isinstance(error, openai.APIConnectionError) or status in (429, 502, 503, 504)

        with self._explaining():
            try:
                get = self._client.with_options(max_retries=0).get
                text = retrying(is_passing, self._stop, (0.5, 8))(get, "/models", cast_to=bytes)
                return next((one for one in json.loads(text)["data"] if one["id"] in names), {})
            except (openai.APIStatusError, ValueError, LookupError, TypeError) as error:
                if is_passing(error):
                    raise
                return {}

    def command(self, path: str, body: dict[str, Any]) -> None:
        """Sends a request that changes the server, and whose reply holds nothing."""
        with self._explaining():
            self._client.post(path, body=body, cast_to=bytes)

    def _counted(self, request: Request, reply: Any) -> Any:
        """Stops the run after many empty replies. A filtered prompt is free, and is not counted."""
        if not request.needs_text or reply is FILTERED:
            return reply
        with self._counting:
            if reply.text.strip():
                self._empty_in_a_row, self._has_spoken = 0, True
                return reply
            self._empty_in_a_row += 1
            if self._empty_in_a_row < (most := MOST_EMPTY[self._has_spoken]):
                return reply
            self._empty_in_a_row = 0
        raise GrailError(
            f"'{self._settings.name}' gave {most} empty replies in a row, so the run is stopped before more "
            "is spent. If the model thinks before it answers, set reasoning_tokens in its settings to give "
            "it room, such as 4096. If it is a chat model, use the backend openai-chat. Otherwise it may be "
            f"declining these prompts.\n{KEPT}"
        )

    def _cached(self, request: Request) -> Any:
        if self._cache is None:
            return self._explained(request)
        # OpenAI's default is spelt out, as GRAIL 0.1.0 sent it, so that its replies are found.
        body = {"top_p": 1} | request.body if request.generates else request.body
        asked = json.dumps([str(self._client.base_url), request.path, body], sort_keys=True)
        digest = hashlib.sha256(asked.encode()).hexdigest()
        name = f"{digest[:2]}/{digest}.json"
        if self._cache.exists(name):
            kept = self._cache.read_manifest(name, CACHE_FORMAT)["reply"]
            return Reply(*kept) if request.generates else kept
        reply = self._explained(request)
        if not request.generates or reply.text.strip():  # an empty reply may be a passing fault
            self._cache.write_json(name, {"format_version": CACHE_FORMAT, "reply": reply})
        return reply

    def _explained(self, request: Request) -> Any:
        with self._explaining():
            return retrying(lambda error: isinstance(error, _BrokenReply), self._stop)(self._post, request)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        """Turns the client's errors into ours, without their causes, in which the key may be quoted."""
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
                "ends in /v1, and the backend: a server with chat only needs openai-chat.",
                error.status_code,
                error.param or self._redact(error.body or error, most=None),
            ) from None
        except openai.APIConnectionError as error:
            raise Unavailable(
                f"{server} did not answer: {self._redact(error)} Check base_url, and that it runs.\n{KEPT}"
            ) from None
        except (openai.OpenAIError, _BrokenReply) as error:
            if NO_CREDIT in str(getattr(error, "body", "")):
                raise GrailError(
                    f"{server} says that the account of {self._key_name} is out of credit, or at its "
                    f"spending limit. Add credit or raise the limit.\n{KEPT}"
                ) from None
            kind = Unavailable if getattr(error, "status_code", None) in (502, 503, 504) else GrailError
            raise kind(f"{server} kept failing: {self._redact(error)}\n{KEPT}") from None

    def _post(self, request: Request) -> Any:
        with metered(sum(request.most_tokens), self._settings.cost(*request.most_tokens)) as usage:
            return self._paid_post(request, usage)

    def _paid_post(self, request: Request, usage: Usage) -> Any:
        """`usage` starts at the most, since a reply that does not say what it used may still be billed."""

        def used(read: int, written: int) -> None:
            usage.tokens, usage.cost = read + written, self._settings.cost(read, written) or 0.0

        self._budget.hold(most := usage.cost)
        try:
            text = self._client.post(request.path, body=request.body, cast_to=bytes)
            try:
                reply = json.loads(text)
                if counts := reply.get("usage"):
                    used(counts["prompt_tokens"], counts["completion_tokens"])
                elif "eval_count" in reply:  # Ollama's own API
                    used(reply.get("prompt_eval_count", 0), reply["eval_count"])
                return request.extract(reply)
            except GrailError:
                raise
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise _BrokenReply(f"its reply was empty or not whole ({type(error).__name__}).") from None
        except openai.APIStatusError as error:
            used(0, 0)
            if not request.needs_text or error.code not in FILTER_CODES:
                raise
            self.note_filtering()
            return FILTERED
        except openai.APIConnectionError as error:
            if type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout"):  # nothing was sent
                used(0, 0)
            raise
        finally:
            self._budget.settle(most, usage.cost)

    def note_filtering(self) -> None:
        if not self._has_filtered:
            self._has_filtered = True
            log.warning(
                "A content filter withholds some replies of '%s'. They count as invalid, so the results "
                "leave out what it objects to.",
                self._settings.name,
            )

    def _redact(self, error: object, most: int | None = 500) -> str:
        text = str(error)
        if isinstance(body := getattr(error, "body", None), str) and body not in text:  # as Ollama's are
            text += f" - {body}"
        return (text.replace(self._key, "[key]") if self._key else text)[:most]


def _mark_lasting_failure(response: Any) -> None:
    """Stops the client from retrying the 429 of an account with no credit, as if it were a rate limit."""
    if response.status_code == 429 and NO_CREDIT.encode() in response.read():
        response.headers["x-should-retry"] = "false"


def most_tokens(text: str) -> int:
    """An upper bound on a prompt's tokens: whatever the tokenizer, a token is at least a byte."""
    return len(text.encode()) + FRAMING_TOKENS
