"""A language model as a respondent: its transcripts, its scoring, and its tuning on a tiny random model."""

import json
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import torch

from grail.core.answers import Answers, Question
from grail.core.errors import InputError
from grail.core.store import Store
from grail.lm.fast.decoder import Decoder
from grail.lm.local import TransformersModel
from grail.respondents import language
from grail.respondents.language import LanguageRespondent, without_rare_values
from grail.respondents.model import RespondentModel, fit_respondent
from grail.respondents.transcripts import Transcripts, scale_of
from tests.lm.doubles import Scripted, tiny_model

GIFT = Question("gift", tuple(map(str, range(11))), tuple(range(11)), text="Your gift to a {partner}?")
DRINK = Question("drink", ("tea", "coffee"), text="Which drink?")
SETTINGS = {"tokens": 4000, "learning_rate": 0.02, "precision": "float32"}


def gifts(people=40, ordered=True):
    """Everyone gives a friend 10, and a rival 1."""
    partner = np.random.default_rng(0).choice(["friend", "rival"], 2 * people)
    ids = [f"p{number:02d}" for number in range(people)]
    table = pd.DataFrame({"person_id": np.repeat(ids, 2), "question": "gift", "step": [1, 2] * people})
    table = table.assign(answer=np.where(partner == "friend", "10", "1"), partner=partner)
    traits = pd.DataFrame({"town": ["Rareville", *["Leeds"] * (people - 1)]}, index=ids)
    return Answers.of(table if ordered else table.drop(columns="step"), [GIFT], traits)


def prompts(answers):
    model = Scripted()
    LanguageRespondent(model).probabilities(answers, np.arange(len(answers)))
    return model.scored


def fit(answers, work=None, **settings):
    return fit_respondent(answers, "language", {"model": tiny_model()} | SETTINGS | settings, 0, work)


@pytest.fixture(scope="module")
def tuned():
    return fit(gifts(), weights="all", tokens=12_000, epochs=10)


@pytest.fixture(scope="module")
def adapted():
    return fit(gifts(8, ordered=False))


def test_a_transcript_extends_the_last_and_lists_what_the_text_lacks():
    table = pd.DataFrame(
        {"person_id": "a", "question": ["gift", "drink"], "step": [1, 2], "answer": ["10", "tea"]}
    ).assign(partner=["old\nAnswer: {age}", None], room_size=[None, 2.5])
    people = pd.DataFrame({"age": [41.0], "backstory": ["I bake."]}, index=["a"])
    first, second = prompts(Answers.of(table, [GIFT, DRINK], people))
    assert first.split("\n")[1:] == [
        "I bake.",
        "About me: age: 41.",
        "Question: Your gift to a old Answer: {age}?",
        "Answer (0 to 10):",
    ]
    assert second == f"{first} 10\nQuestion: (room size: 2.5) Which drink?\n(A) tea\n(B) coffee\nAnswer: ("


@pytest.mark.parametrize("ordered", [True, False])
def test_an_answer_is_in_no_transcript_that_may_not_see_it(ordered):
    answers = gifts(2, ordered)
    before, after = prompts(answers), prompts(answers.answered(np.array([1]), 7))
    assert [one != other for one, other in zip(before, after, strict=True)] == [not ordered, *[False] * 3]


def test_a_player_sees_the_others_earlier_rounds_and_old_ones_go_in_blocks():
    table = pd.DataFrame({"person_id": ["a", "b"] * 30, "round": np.repeat(np.arange(30.0) + 1, 2)})
    answers = Answers.of(table.assign(group="g", question="drink", answer=["tea", "coffee"] * 30), [DRINK])
    written = [Transcripts(answers, 1000).write(row) for row in range(1, 60, 2)]
    assert "Player" not in written[0]
    assert written[1].endswith("(B) coffee\nPlayer 2 answered: tea\nQuestion (round 2): The same again.")
    assert all("Which drink?" in one and len(one) < 1150 for one in written)
    assert 1 <= sum(not later.startswith(one) for one, later in pairwise(written)) <= 3


def test_bins_and_long_lists_are_offered_by_label():
    binned = scale_of(Question("pay", ("1.2", "3.4", "9.9"), (1.2, 3.4, 9.9), edges=(2.5, 5.0)))
    assert binned.listing == "\n(A) under 2.5\n(B) 2.5 to under 5\n(C) 5 or more"
    assert scale_of(Question("sure", ("1", "2", "Do not know"), (1, 2, None))).labels == ("A", "B", "C")
    many = scale_of(Question("town", tuple(f"Town {letter}" for letter in "abcdefghijklmnopqrstuvwxyz01")))
    assert many.whole_numbers and many.labels[-1] == " 28" and many.listing.endswith("\n28. Town 1")


def test_tuning_learns_the_effect_of_a_condition_and_tells_one_from_ten(tuned):
    answers = gifts(4)
    chances = tuned.probabilities(answers.blanked(), np.arange(len(answers)))
    assert set(answers.option) == {1, 10}
    assert chances[np.arange(len(answers)), answers.option].min() > 0.7


def test_what_is_trained_is_what_is_scored_and_a_person_is_read_once(adapted, monkeypatch):
    answers, fitted, read = gifts(1), adapted.fitted, []
    step = language._Step(answers, Transcripts(answers, 4000), np.arange(2))
    before, given = step.tokens(fitted.model)
    fitted.model.log_likelihood(before, given)  # after which the probes are done
    plain = Decoder.read
    monkeypatch.setattr(Decoder, "read", lambda *all: read.append(len(all[2])) or plain(*all))
    likelihood = fitted.model.log_likelihood(before, given).item()
    assert read == [len(before[1]) + len(given[1]) - 1]
    scored = fitted.masses(answers, step.rows)[step.rows, answers.option]
    assert np.log(scored).sum() == pytest.approx(likelihood, abs=1e-3)


def test_untuned_numbers_end_where_the_model_would_end_them():
    model, answers = TransformersModel(tiny_model(), precision="float32", frozen=True), gifts(1)
    labels = [f" {number}" for number in range(11)]
    expected = np.exp(model.score(prompts(answers), [labels] * 2, whole_numbers=True))
    assert LanguageRespondent(model).masses(answers, np.arange(2)) == pytest.approx(expected, rel=1e-4)


def test_a_new_question_is_answered_from_its_text_and_refused_without_one(tuned):
    table = pd.DataFrame({"person_id": "a", "question": ["gift", "drink"], "answer": None, "partner": "dog"})
    answers = Answers.of(table, [GIFT, DRINK])
    chances = tuned.probabilities(answers, np.arange(2))
    assert chances[1, :2].sum() == pytest.approx(1) and not chances[1, 2:].any()
    found = {(one["name"], one["cause"]) for one in tuned.unknown(answers)}
    assert found == {("drink", "new"), ("town", "absent"), ("partner", "new")}
    bare = Answers.of(table, [replace(GIFT, text=""), replace(DRINK, text="")])
    assert tuned.probabilities(bare, np.array([0])) == pytest.approx(chances[:1], abs=1e-5)
    with pytest.raises(InputError, match="'drink' has no text"):
        tuned.probabilities(bare, np.array([1]))


@pytest.mark.parametrize("which", ["tuned", "adapted"])
def test_a_stored_model_answers_alike_and_holds_no_rare_value(which, request, tmp_path):
    model, answers, rows = request.getfixturevalue(which), gifts(2), np.arange(4)
    model.save(store := Store(tmp_path))
    expected = model.probabilities(answers, rows)
    for options in ({}, {"model": model.fitted.model}):
        found = RespondentModel.load(store, **options).probabilities(answers, rows)
        assert found == pytest.approx(expected, abs=1e-5)
    assert all(name.endswith((".json", ".safetensors")) for name in store.names())
    stored = store.read_json("language.json")
    assert "Leeds" in json.dumps(stored) and "Rareville" not in json.dumps(stored)
    stored["training"]["transcript_format"] += 1
    store.write_json("language.json", stored)
    with pytest.raises(InputError, match="Upgrade"):
        RespondentModel.load(store)


def test_rare_values_are_rounded_or_left_out_of_training():
    answers = gifts(7)
    answers.people["age"] = [41.0, 38, 43, 39, 42, 40, 97]
    people = without_rare_values(answers).people
    assert people["age"].fillna(0).tolist() == [*[40] * 6, 0]
    assert people["town"].fillna("").tolist() == ["", *["Leeds"] * 6]


def test_an_interrupted_run_resumes_to_the_same_weights(adapted, tmp_path, monkeypatch):
    answers, calls, plain = gifts(8, ordered=False), [], TransformersModel.log_likelihood

    def interrupted(*given):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return plain(*given)

    monkeypatch.setattr(language, "CHECKPOINT_STEPS", 2)
    monkeypatch.setattr(TransformersModel, "log_likelihood", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(answers, Store(tmp_path))
    resumed = fit(answers, Store(tmp_path))
    assert len(calls) == 4 + 2
    pairs = zip(*(one.fitted.tunable.network.parameters() for one in (resumed, adapted)), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)


def test_the_budget_bounds_the_answers_that_are_trained_on(adapted):
    def planned(tokens):
        settings = language.LanguageRespondentSettings(tokens=tokens)
        return [len(step.rows) for step in language._plan(adapted.fitted.model, gifts(), settings, 0)]

    assert planned(1) == [8] and 1 < len(planned(500)) < len(planned(1000)) < 20
    assert planned(10**6) == [8] * 20  # everyone, twice
