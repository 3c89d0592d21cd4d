"""Replays on a language model, and personas that recall their real answers."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from grail.api import play_game
from grail.core.errors import InputError
from grail.logs.answers import load_answers
from grail.personas.recall import Memory
from tests.lm.doubles import Scripted, completion, serving
from tests.studies.known import saved

TEXTS = {
    "bus": "How often do you take the bus?",
    "cake": "Do you like chocolate cake?",
    "vote": "Did you vote in the last election?",
}
STUDY = {
    "title": "Trams",
    "questions": [{"name": "tram", "text": "Would you ride a tram or bus?", "min": 0, "max": 1}],
}


def data(count=6, **columns):
    """Each answer is a number that nobody else gave to any question."""
    rows = [
        (f"real-{n}", name, 10 * (place + 1) + n) for n in range(count) for place, name in enumerate(TEXTS)
    ]
    return {
        "answers": pd.DataFrame(rows, columns=["person_id", "question", "answer"]).assign(**columns),
        "questions": pd.DataFrame(
            {"question": list(TEXTS), "text": list(TEXTS.values()), "min": 0, "max": 40}
        ),
    }


@pytest.fixture(autouse=True)
def model(monkeypatch):
    """Always answers 0 or 1, so any larger answer in a prompt is a real one."""
    scripted = Scripted(lambda prompt, answer: 0.45 * (answer.strip() in ("0", "1")))
    monkeypatch.setattr("grail.jobs.resources.open_model", lambda *_: scripted)
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    return scripted


@pytest.fixture
def by_words(monkeypatch):
    """Spares loading the sentence model, which one test checks."""
    vectors = lambda texts, _: np.array([[word in text for word in TEXTS] for text in texts], float)  # noqa: E731
    monkeypatch.setattr("grail.personas.recall.embed", vectors)


def real_in(prompt):
    return sorted(int(one) for one in re.findall(r"Answer[^:\n]*: (\d\d)", prompt))


def test_the_answers_that_bear_most_are_found_by_meaning(monkeypatch):
    monkeypatch.setattr("grail.personas.recall.RECALLED", 1)
    asked = {
        "a": "Would you use public transport?",
        "b": "Which dessert is best?",
        "c": "Who should be president?",
    }
    memory = Memory(load_answers(data()), asked)
    found = [memory.transcript(memory.best(name, memory.rows_of("real-2"))) for name in asked]
    assert list(map(real_in, found)) == [[12], [22], [32]]


def test_a_study_prompts_each_person_with_their_own_answers(model, by_words, tmp_path, monkeypatch):
    monkeypatch.setattr("grail.personas.recall.RECALLED", 1)
    results = play_game(
        saved(STUDY, tmp_path), model="any", method="answers", pool=data(), out=tmp_path / "out"
    )
    assert list(map(real_in, model.scored)) == [[10 + n] for n in range(6)]
    assert results["real_answers"]["questions"] == list(TEXTS)
    assert not re.search(
        "real-|take the bus", json.dumps(results) + (tmp_path / "out/report.html").read_text()
    )
    assert pd.read_csv(tmp_path / "out/sources.csv")["used"].all()


def test_a_study_never_recalls_a_question_that_it_asks(model, by_words, tmp_path):
    asked = [{"name": "Bus", "text": "Well?"}, {"name": "other", "text": TEXTS["cake"]}]
    study = STUDY | {"questions": [one | {"min": 0, "max": 1} for one in asked]}
    play_game(saved(study, tmp_path), model="any", method="answers", pool=data(), out=tmp_path / "out")
    assert {answer // 10 for prompt in model.scored for answer in real_in(prompt)} == {3}


@pytest.mark.parametrize(
    ("method", "columns", "expected"),
    [
        ("qa", {}, {"bus": [], "cake": [], "vote": []}),
        ("answers", {}, {"bus": [2, 3], "cake": [1, 3], "vote": [1, 2]}),
        ("answers", {"step": [1, 2, 3] * 6}, {"bus": [], "cake": [1], "vote": [1, 2]}),
        ("answers", {"step": [1, 1, 2] * 6}, {"bus": [], "cake": [], "vote": [1, 2]}),
    ],
)
def test_a_replay_shows_only_the_real_answers_that_the_rule_allows(
    model, by_words, tmp_path, method, columns, expected
):
    results = play_game(data(**columns), model="any", method=method, out=tmp_path)
    assert len(model.scored) == 18 and results["answers"]["valid_mass"] == pytest.approx(0.9)
    for prompt in model.scored:
        asked = max(TEXTS, key=lambda name: prompt.rfind(TEXTS[name]))
        assert [answer // 10 for answer in real_in(prompt)] == expected[asked]
        assert len({answer % 10 for answer in real_in(prompt)}) <= 1
    assert max(prompt.count("Question") for prompt in model.scored) == 3


def test_a_real_answer_cannot_reach_its_own_prompt_through_a_drawn_one(
    model, by_words, tmp_path, monkeypatch
):
    monkeypatch.setattr("grail.personas.recall.RECALLED", 1)
    play_game(data(), model="any", method="answers", out=tmp_path)
    assert {prompt.count("Question") for prompt in model.scored} == {2}


def test_a_replay_recalls_another_survey_by_the_same_people(model, by_words, tmp_path):
    design = data() | {"answers": data()["answers"].query("question == 'bus'").assign(answer=None)}
    play_game(design, model="any", method="answers", pool=data(), out=tmp_path)
    assert sorted(map(real_in, model.scored)) == [[20 + n, 30 + n] for n in range(6)]


def test_bins_of_real_answers_are_not_offered_to_a_language_model(tmp_path):
    answers = pd.DataFrame({"person_id": range(200), "question": "pay", "answer": np.arange(200) * 1.37})
    with pytest.raises(InputError, match="bins would tell it how people answered"):
        play_game(answers, model="any", out=tmp_path)


def test_a_server_is_announced_before_it_gets_a_real_answer(by_words, tmp_path, monkeypatch, caplog):
    from grail.lm.backends import open_model

    monkeypatch.setattr("grail.jobs.resources.open_model", open_model)
    warned = []

    def respond(body):
        warned.append("sends people's real answers to the server" in caplog.text)
        return completion("1.")

    with serving(respond) as url:
        served = {"name": "served", "backend": "openai", "base_url": url, "samples": 1}
        play_game(saved(STUDY, tmp_path), model=served, method="answers", pool=data(), out=tmp_path / "out")
    assert warned and all(warned)
