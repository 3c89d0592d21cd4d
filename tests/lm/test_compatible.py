"""Stand-ins for hosted models, which refuse as their providers' error messages show that they do."""

import json

import pytest

from grail.core.errors import GrailError, InputError
from grail.lm.answers import shares
from grail.lm.backends import open_model
from grail.lm.compatible import Sampler
from grail.lm.interface import Reply, Sampling
from grail.lm.settings import model_settings
from tests.lm.doubles import serving

KNOWN = {"path", "key", "model", "messages", "seed", "temperature", "max_completion_tokens"}


def said(text, finish="stop", **more):
    choice = {"message": {"content": text, **more}, "finish_reason": finish}
    return 200, {}, json.dumps({"choices": [choice]})


def refused(message, param=None, code=None, status=400):
    return status, {}, json.dumps({"error": {"message": message, "param": param, "code": code}})


def chat(url, **settings):
    return open_model(
        model_settings({"name": "hosted", "backend": "openai-chat", "base_url": url} | settings)
    )


def texts(model, count=3, temperature=1):
    prompts = [f"Prompt {number}" for number in range(count)]
    return [reply.text for reply in model.generate(prompts, range(count), Sampling(16, temperature))]


@pytest.mark.parametrize("efforts", [["none", "low"], ["minimal", "low"], ["low", "high"], []])
def test_a_model_reasons_as_little_as_it_can_and_has_room_to_answer(efforts, caplog):
    answered = []

    def respond(body):
        if unknown := sorted(body.keys() - KNOWN - {"reasoning_effort"}):
            return refused(f"Unsupported parameter: '{unknown[0]}'. Use 'max_completion_tokens'.", unknown[0])
        if "reasoning_effort" in body and body["reasoning_effort"] not in efforts:
            return refused("Unsupported value: 'reasoning_effort'", "reasoning_effort" if efforts else None)
        if body.get("temperature", 1) != 1:
            return refused("Only the default (1) value is supported.", "temperature")
        effort = body.get("reasoning_effort", "medium" if efforts else "none")
        answered.append(effort)
        return said("", "length") if effort != "none" and body["max_completion_tokens"] < 300 else said("B")

    with serving(respond) as url:
        assert texts(chat(url), temperature=0) == ["B"] * 3
    assert answered == [efforts[0] if efforts else "none"] * 3
    assert ("reasons before each reply" in caplog.text) == (answered[0] != "none")
    assert "takes no temperature" in caplog.text


def test_an_effort_that_the_user_chose_is_never_changed():
    with serving(lambda body: refused("No.", "reasoning_effort")) as url, pytest.raises(InputError):
        texts(chat(url, reasoning_effort="high"))


def test_a_server_that_does_not_say_what_it_refuses_gets_a_plain_request(caplog):
    with serving(
        lambda body: refused("Unknown fields.") if body.keys() - KNOWN - {"top_p"} else said("B")
    ) as url:
        assert texts(chat(url)) == ["B"] * 3
    assert "refuses min_p, top_k" in caplog.text


def test_openai_itself_is_sent_nothing_that_it_is_known_to_refuse():
    class Recorder:
        address = "https://api.openai.com/v1"

        def send(self, requests):
            assert all(request.body.keys() <= KNOWN | {"reasoning_effort"} for request in requests)
            return [Reply("B")] * len(requests)

    sampler = Sampler(model_settings("hosted", backend="openai-chat"), Recorder())
    assert [reply.text for reply in sampler.draw(["Why?"], [0], Sampling(16))] == ["B"]


@pytest.mark.parametrize(
    "withheld",
    [
        refused("The response was filtered.", "prompt", "content_filter"),
        refused("Invalid prompt: your prompt was flagged.", code="invalid_prompt"),
        said("A) and then", "content_filter"),
        said(None, refusal="I cannot help with that."),
    ],
)
def test_a_withheld_reply_is_invalid_and_the_run_goes_on(withheld):
    with serving(lambda body: withheld if "Vile" in body["messages"][1]["content"] else said("B")) as url:
        table = shares(chat(url, samples=4), ["Vile?", "Tea?"], [["A", "B"]] * 2, [0, 1])
    assert table.tolist() == [[0, 0], [0, 1]]


def test_thoughts_that_a_server_leaves_in_are_no_answer():
    replies = iter([said("<think>A or B?</think>\n\nB"), said("<think>I pick A.", "length")])
    with serving(lambda body: next(replies)) as url:
        assert texts(chat(url, concurrency=1), 2) == ["B", ""]


def test_an_account_without_credit_is_asked_once():
    asked = []

    def respond(body):
        asked.append(body)
        return refused("You exceeded your current quota.", code="insufficient_quota", status=429)

    with serving(respond) as url, pytest.raises(GrailError, match="out of credit"):
        texts(chat(url, concurrency=1))
    assert len(asked) == 1


@pytest.mark.parametrize(("good", "most"), [(0, 16), (5, 69)])
def test_empty_replies_stop_the_run_before_more_is_spent(good, most):
    asked = []

    def respond(body):
        asked.append(body)
        return said("B") if len(asked) <= good else said("", "length")

    with serving(respond) as url, pytest.raises(GrailError, match="empty replies in a row"):
        texts(chat(url, concurrency=1), 500)
    assert len(asked) == most


def test_a_chat_model_on_the_completions_endpoint_is_refused_at_once():
    reply = refused(
        "This is a chat model and not supported in the v1/completions endpoint.", "model", status=404
    )
    with serving(lambda body: reply) as url, pytest.raises(InputError, match="needs openai-chat"):
        chat(url, backend="openai")
