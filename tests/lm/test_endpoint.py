import json
import logging
import math
import threading
import time
import traceback

import numpy as np
import pytest

from grail.core.errors import GrailError, InputError
from grail.core.store import Store
from grail.lm.answers import shares
from grail.lm.backends import open_model
from grail.lm.interface import Sampling
from grail.lm.settings import Budget, model_settings, size_in_name
from tests.lm.doubles import BASE, completion, serving

KEY = "sk-very-secret-0123456789"
NUMBERS = [str(number) for number in range(11)]


def served(url, cache=None, budget=None, **settings):
    defaults = {"name": "served", "backend": "openai", "base_url": url, "samples": 1, "retries": 1}
    return open_model(model_settings(defaults | settings), cache, budget)


def ask(model, count=1):
    prompts = [f"Prompt {number}" for number in range(count)]
    return [reply.text for reply in model.generate(prompts, range(count), Sampling(4))]


def test_a_rate_limit_is_waited_out():
    times = []

    def respond(body):
        times.append(time.monotonic())
        return (429, {"Retry-After": "1"}, "{}") if len(times) == 1 else completion("yes")

    with serving(respond) as url:
        assert ask(served(url)) == ["yes"]
    assert times[1] - times[0] >= 1


def test_no_more_requests_are_in_flight_than_allowed():
    three, inside, counts = threading.Barrier(3, timeout=20), [], []

    def respond(body):
        inside.append(body)
        counts.append(len(inside))
        three.wait()
        inside.remove(body)
        return completion(body["prompt"])

    with serving(respond) as url:
        assert ask(served(url, concurrency=3), 12) == [f"Prompt {number}" for number in range(12)]
    assert max(counts) == 3


def test_the_cache_answers_again_but_keeps_no_empty_reply(tmp_path):
    asked = []

    def respond(body):
        asked.append(body["prompt"])
        return completion("" if len(asked) == 1 else "yes")

    with serving(respond) as url:
        assert ask(served(url, Store(tmp_path), concurrency=1), 3) == ["", "yes", "yes"]
        assert ask(served(url, Store(tmp_path)), 3) == ["yes"] * 3
    assert asked == ["Prompt 0", "Prompt 1", "Prompt 2", "Prompt 0"]


def test_spending_stops_below_the_cap_and_goes_on_from_there(tmp_path):
    asked, prices = [], {"input_price": 2e4, "output_price": 0}  # a reply costs 1

    def respond(body):
        asked.append(body["prompt"])
        return completion("yes")

    with serving(respond) as url:
        first, second = Budget(5.5), Budget(100)
        with pytest.raises(GrailError, match="spending cap"):
            ask(served(url, Store(tmp_path), first, **prices), 24)
        assert 0 < first.spent == len(asked) <= 5.5
        ask(served(url, Store(tmp_path), second, **prices), 24)
        assert first.spent + second.spent == len(asked) == 24
        with pytest.raises(InputError, match="needs the prices"):
            served(url, budget=Budget(1))


@pytest.mark.parametrize("status", [400, 401, 500])
def test_a_key_that_the_server_quotes_reaches_no_message(status, monkeypatch, caplog):
    monkeypatch.setenv("STUDY_KEY", KEY)
    caplog.set_level(logging.DEBUG, "grail")
    sent = []

    def respond(body):
        sent.append(body["key"])
        return status, {}, json.dumps({"error": {"message": f"Bad: {body['key']}"}})

    with serving(respond) as url, pytest.raises(GrailError) as caught:
        ask(served(url, api_key_env="STUDY_KEY", retries=0))
    assert sent == [f"Bearer {KEY}"]
    assert KEY not in "".join(traceback.format_exception(caught.value)) + caplog.text


@pytest.mark.parametrize(
    "settings",
    [
        {"api_key": KEY},
        {"api_key_env": KEY},
        {"base_url": f"http://me:{KEY}@127.0.0.1/v1", "backend": "openai"},
    ],
)
def test_a_key_among_the_settings_is_refused_and_not_repeated(settings):
    with pytest.raises(InputError, match="api_key_env") as caught:
        model_settings({"name": "served"} | settings)
    assert KEY[-10:] not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("backend", "text", "finish", "value"),
    [
        ("openai", "10.", "stop", 10),
        ("openai", " 1, I think", "length", 1),
        ("openai", "5.00", "stop", 5),
        ("openai", "1", "length", None),  # it may have been 10
        ("openai", "2.5", "stop", None),
        ("openai", "1,000", "stop", None),
        ("openai", "nothing of the 10", "stop", None),
        ("openai", "", "stop", None),
        ("openai-chat", "I give $3.", "stop", 3),
        ("openai-chat", "Say 3 or 4.", "stop", None),
        ("openai-chat", "Of my $10, I give $3.", "stop", None),
        ("openai-chat", None, "stop", None),
    ],
)
def test_a_sampled_reply_counts_only_if_it_is_one_valid_answer(backend, text, finish, value):
    def respond(body):
        if backend == "openai":
            return completion(text, finish)
        assert body["path"] == "/v1/chat/completions"
        return 200, {}, json.dumps({"choices": [{"message": {"content": text}, "finish_reason": finish}]})

    with serving(respond) as url:
        [row] = shares(served(url, backend=backend), ["I give $"], [NUMBERS], [0], whole_numbers=True)
    assert row.tolist() == [float(number == value) for number in range(11)]


@pytest.mark.parametrize(
    ("probed", "reason"), [((400, {}, "{}"), "refused a request"), (completion(" three"), "does not return")]
)
def test_a_server_that_cannot_score_is_sampled_and_says_so(probed, reason, caplog):
    with serving(lambda body: probed if body.get("echo") else completion(f"{body['seed'] % 2}.")) as url:
        model = served(url, samples=None)
        [row] = shares(model, ["I give $"], [NUMBERS], [0], whole_numbers=True)
    assert reason in caplog.text
    assert model.samples == 20
    assert row[0] + row[1] == pytest.approx(1) and row[:2].all()


@pytest.mark.parametrize("most_tokens", [5, 20])
def test_a_server_that_echoes_is_scored(most_tokens, caplog):
    following = {"$": {"1": 0.6, "2": 0.4}, "1": {"0": 0.5, ".": 0.2, " ": 0.3}, ".": {"5": 0.25, " ": 0.75}}

    def respond(body):
        if body["logprobs"] > most_tokens:
            return 400, {}, "{}"
        tokens = [*body["prompt"], " "]
        tops = [following.get(token, {" ": 1}) for token in tokens[:-1]]
        table = {
            "tokens": tokens,
            "token_logprobs": [
                None,
                *(math.log(top.get(t, 1e-12)) for top, t in zip(tops, tokens[1:], strict=True)),
            ],
            "top_logprobs": [None, *({token: math.log(p) for token, p in top.items()} for top in tops)],
        }
        return 200, {}, json.dumps({"choices": [{"logprobs": table}]})

    with serving(respond) as url:
        model = served(url, samples=None)
        scores = model.score(["I give $"], [["1", "2", "10"]], whole_numbers=True)
        assert np.exp(model.score(["I give $"], [["1"]])) == pytest.approx(0.6)
    assert model.samples == 0
    assert ("shows only 5 tokens" in caplog.text) == (most_tokens == 5)
    assert np.exp(scores[0]) == pytest.approx([0.6 * (1 - 0.5 - 0.2 * 0.25), 0.4, 0.3])


def test_a_server_that_is_not_vllm_is_named_as_such():
    with serving(lambda body: completion("A")) as url, pytest.raises(InputError, match="logprob_token_ids"):
        served(url, backend="vllm-server", tokenizer=BASE, samples=None).score(["Answer: ("], [["A", "B"]])


def test_a_size_is_read_from_a_name_only_where_it_is_plain():
    names = ["mistralai/Mistral-Small-24B-Base-2501", "Qwen/Qwen2.5-1.5B", "Mixtral-8x22B", "gpt-4o-mini"]
    assert [size_in_name(name) for name in names] == [24e9, 1.5e9, None, None]
