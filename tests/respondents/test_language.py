"""A language model as a respondent: its transcripts, its scoring, and its tuning on a tiny random model."""

import json
import re
from dataclasses import replace
from itertools import islice, pairwise

import numpy as np
import pandas as pd
import pytest
import torch

from grail.core.answers import Answers, Question
from grail.core.errors import GrailError, InputError
from grail.core.store import Store
from grail.lm.fast.decoder import Decoder
from grail.lm.local import TransformersModel
from grail.respondents import distillation, language
from grail.respondents.language import LanguageRespondent, without_rare_values
from grail.respondents.model import RespondentModel, fit_respondent
from grail.respondents.shares import Shares
from grail.respondents.transcripts import Transcripts, scale_of
from tests.lm.doubles import Scripted, tiny_model

GIFT = Question("gift", tuple(map(str, range(11))), tuple(range(11)), text="Your gift to a {partner}?")
DRINK = Question("drink", ("tea", "coffee"), text="Which drink?")
SETTINGS = {"tokens": 4000, "learning_rate": 0.02, "precision": "float32", "batch_answers": 8}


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
    assert (
        second == f"{first} 10\nQuestion: Which drink?\n(A) tea\n(B) coffee\nWith room size: 2.5.\nAnswer: ("
    )


def test_a_repeated_question_gives_only_its_conditions():
    table = pd.DataFrame({"person_id": "a", "question": "gift", "step": [1, 2, 3, 4], "answer": "1"})
    table = table.assign(partner=["friend", "rival", "rival", "rival"], room=["hot", "hot", "hot", None])
    assert Transcripts(Answers.of(table, [GIFT]), 4000).write(3).split("\nAnswer (0 to 10): 1\n")[1:] == [
        "Question: The same, with partner: rival; room: hot.",
        "Question: The same again.",
        "Question: The same, with partner: rival; room: unknown.",
    ]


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
    step = distillation.Step(answers, np.arange(2), 4000)
    before, labels = step.tokens(fitted.model)
    fitted.model.log_likelihoods(before, labels)  # after which the probes are done
    plain = Decoder.read
    monkeypatch.setattr(Decoder, "read", lambda *all: read.append(len(all[2])) or plain(*all))
    trained = fitted.model.log_likelihoods(before, labels).detach().numpy()
    assert read == [step.cost(fitted.model)] and read[0] <= len(before[1]) + 3  # " 1" and " " may be forks
    assert np.log(fitted.masses(answers, step.rows)) == pytest.approx(trained, abs=1e-3)
    assert step.loss(fitted.model).item() == pytest.approx(-trained[step.rows, answers.option].sum())


class Echo:
    """A teacher whose chances tell what it was given: the answers that it saw, and the conditions."""

    def probabilities(self, answers, rows):
        place, seen = answers.seen(rows)
        counts = np.ones((len(rows), 11))
        np.add.at(counts, (place, answers.option[seen]), 1)
        counts[:, 5] += (answers.conditions["partner"] == "friend").to_numpy()[rows]
        counts[:, 6] += (answers.conditions["room"] == "hot").to_numpy()[rows]
        counts[:, 7] += answers.people["town"].notna().to_numpy()[answers.person[rows]]
        return counts / counts.sum(axis=1, keepdims=True)


@pytest.mark.parametrize("design", ["step", "none", "pairs"])
def test_the_teacher_sees_what_the_transcript_shows_and_no_more(design, adapted, monkeypatch):
    random, ids = np.random.default_rng(0), np.repeat(np.arange(10), 8)
    table = pd.DataFrame(
        {"person_id": ids.astype(str), "question": "gift", "answer": random.choice(["2", "3"], 80)}
    )
    table = table.assign(
        partner=random.choice(["friend", "rival"], 80), room=np.where(ids < 4, "hot", "cold")
    )
    times = np.tile(np.arange(8.0), 10)
    table = table.assign(
        **{"step": {"step": times}, "none": {}, "pairs": {"round": times, "group": ids // 2}}[design]
    )
    answers = Answers.of(table, [GIFT], pd.DataFrame({"town": "Leeds"}, index=table["person_id"].unique()))
    monkeypatch.setattr(distillation.Auto, "fit", lambda *_: Echo())
    settings, model = (
        language.LanguageRespondentSettings(tokens=1200, history_characters=300),
        adapted.fitted.model,
    )
    steps, real_weight = distillation.plan(model, answers, settings, 0)
    assert 0 < real_weight < 1 and sum(len(step.changed) for step in steps) > 4
    for step in steps:
        texts = [model.renderer.decode(prompt) for prompt in step.tokens(model)[0]]
        for text, chances in zip(texts, step.taught, strict=True):
            asked = text.rsplit("Question", 1)[0] if text.endswith("again.\nAnswer (0 to 10):") else text
            partner, room = (re.findall(values, asked)[-1] for values in ("friend|rival", "hot|cold"))
            stated = [
                text.count(": 2\n"),
                text.count(": 3\n"),
                0,
                partner == "friend",
                room == "hot",
                "Leeds" in text,
            ]
            if design == "pairs":  # the other player's conditions are written too
                stated, chances = stated[:2], chances[:4]
            assert chances[2:8] / chances[0] - 1 == pytest.approx(np.array(stated, float))
            assert not ("hot" in text and "cold" in text)  # nobody ever changed rooms
        assert texts[len(step.rows) - 1].count("Answer") < 8  # so some answers were left out


def test_a_small_budget_learns_an_effect_from_people_whom_it_never_reads(monkeypatch):
    """The effect is reversed among those who are read, so only the teacher can have taught it."""
    answers, settings = gifts(2000), {"weights": "all", "tokens": 5000, "batch_answers": 4}
    steps = distillation._steps(answers, language.LanguageRespondentSettings(**settings), 0)
    read = np.concatenate([step.rows for step in islice(steps, 80)])
    monkeypatch.setattr(distillation, "Auto", Shares)  # which is as right here, and far quicker
    model = fit(answers.answered(read, 11 - answers.option[read]), **settings)
    assert model.fitted.training.answers <= len(read) and 0 < model.fitted.training.real_weight < 0.1
    asked = gifts(4)
    chances = model.probabilities(asked.blanked(), np.arange(8))
    assert (chances[np.arange(8), asked.option] > chances[np.arange(8), 11 - asked.option]).all()


def test_real_answers_are_the_targets_if_everyone_is_covered_or_people_are_few(tuned, caplog):
    assert tuned.fitted.training.real_weight == 1
    with caplog.at_level("INFO", "grail"):
        training = fit(gifts(9), tokens=1).fitted.training
    assert (training.people, training.real_weight) == (4, 1) and "real answers alone" in caplog.text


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
    answers, calls, plain = gifts(8, ordered=False), [], TransformersModel.log_likelihoods

    def interrupted(*given):
        calls.append(None)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return plain(*given)

    monkeypatch.setattr(language, "CHECKPOINT_STEPS", 2)
    monkeypatch.setattr(TransformersModel, "log_likelihoods", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(answers, Store(tmp_path))
    resumed = fit(answers, Store(tmp_path))
    assert len(calls) == 4 + 2
    pairs = zip(*(one.fitted.tunable.network.parameters() for one in (resumed, adapted)), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)


@pytest.mark.parametrize(("step", "checkpoints"), [(1, True), (2, True), (4, False)])
def test_a_gradient_that_is_not_finite_ends_tuning_unsaved(step, checkpoints, tmp_path, monkeypatch):
    calls, saved, plain = [], [], TransformersModel.log_likelihoods

    def spoiled(*given):
        calls.append(None)
        return plain(*given) * (np.nan if len(calls) == step else 1)

    monkeypatch.setattr(language, "CHECKPOINT_STEPS", 2)
    monkeypatch.setattr(TransformersModel, "log_likelihoods", spoiled)
    monkeypatch.setattr(Store, "write_arrays", lambda *given: saved.append(given))
    with pytest.raises(GrailError, match="diverged"):
        fit(gifts(8, ordered=False), Store(tmp_path) if checkpoints else None)
    assert len(calls) <= step + 1 and not saved


def test_the_budget_bounds_the_answers_that_are_trained_on(adapted, monkeypatch):
    def planned(tokens):
        settings = language.LanguageRespondentSettings(tokens=tokens, batch_answers=8)
        return [len(step.rows) for step in distillation.plan(adapted.fitted.model, gifts(), settings, 0)[0]]

    monkeypatch.setattr(distillation, "Auto", Shares)
    assert planned(1) == [8] and 1 < len(planned(500)) < len(planned(1000)) < 20
    assert planned(10**6) == [8] * 20  # everyone, twice
