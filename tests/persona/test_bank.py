import json

import pytest

from grail.api import generate_personas, survey_personas
from grail.core.errors import GrailError, InputError
from grail.persona.bank import read_bank
from tests.lm.doubles import Scripted

LINE = '{"persona_id": "a", "backstory": "Hello.", "traits": {"party": {"Democrat": 0.9, "Republican": 0.1}}}'


@pytest.fixture
def model(monkeypatch):
    scripted = Scripted(say=lambda prompt, seed: f"I think of {seed}.")
    monkeypatch.setattr("grail.api.personas.open_model", lambda *_: scripted)
    monkeypatch.setattr("grail.api.models.open_model", lambda *_: Scripted())
    return scripted


def test_a_bank_as_windows_saves_it_reads_the_same(tmp_path):
    (tmp_path / "clean").write_text(LINE)
    (tmp_path / "saved").write_bytes(f"\ufeff{LINE.replace('party', 'Party')}\r\n\r\n".encode())
    assert read_bank(tmp_path / "saved") == read_bank(tmp_path / "clean")
    assert read_bank(tmp_path / "clean")[0].traits == {"party": {"Democrat": 0.9, "Republican": 0.1}}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (LINE[:40], "not valid JSON"),
        (LINE, "used twice"),
        ('{"persona_id": "b"}', "no backstory"),
        ('{"backstory": "Hi."}', "no persona_id"),
        (LINE.replace("0.9", "90"), "add up to 90.1"),
        (LINE.replace("0.9", "NaN"), "probabilities"),
        ('{"format_version": 2}', "Upgrade"),
    ],
)
def test_a_faulty_line_is_named(tmp_path, line, message):
    (tmp_path / "bank").write_text(f"{LINE}\n{line}")
    with pytest.raises(InputError, match=f"line 2.*{message}"):
        read_bank(tmp_path / "bank")


def test_an_extended_bank_is_the_one_that_a_single_run_makes(tmp_path, model):
    generate_personas(model="any", count=10, out=tmp_path / "whole.jsonl")
    generate_personas(model="any", count=3, out=tmp_path / "grown.jsonl")
    result = generate_personas(model="any", count=10, out=tmp_path / "grown.jsonl")
    assert (result["personas"], result["added"]) == (10, 7)
    assert (tmp_path / "grown.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()
    personas = read_bank(tmp_path / "grown.jsonl")
    assert len({persona.backstory for persona in personas}) == 10
    assert list(personas[0].traits) == ["age", "gender", "race", "education", "income", "party"]


def test_an_interrupted_run_goes_on_from_its_finished_personas(tmp_path, model):
    say = model.say

    def interrupted(prompt, seed):
        if len(model.continued) > 80:
            raise KeyboardInterrupt
        return say(prompt, seed)

    model.say = interrupted
    with pytest.raises(KeyboardInterrupt):
        generate_personas(model="any", count=10, out=tmp_path / "bank.jsonl")
    model.say, model.continued = say, []
    generate_personas(model="any", count=10, out=tmp_path / "bank.jsonl")
    assert len(model.continued) == 2 * 10
    assert len(read_bank(tmp_path / "bank.jsonl")) == 10
    assert [path.name for path in tmp_path.iterdir()] == ["bank.jsonl"]


def test_a_shortfall_is_an_error_that_keeps_the_rest(tmp_path, model):
    (tmp_path / "bank.jsonl").write_text(LINE)
    model.say = lambda prompt, seed: "<div>"
    with pytest.raises(GrailError, match=r"2 personas got no acceptable answer.*markup 8"):
        generate_personas(model="any", count=3, attempts=2, out=tmp_path / "bank.jsonl")
    assert (tmp_path / "bank.jsonl").read_text() == LINE


def test_a_users_own_backstories_get_traits_and_lose_nothing(tmp_path, model):
    own = {"persona_id": 7, "backstory": "I am a Republican.", "source": "diary"}
    (tmp_path / "own.jsonl").write_text(json.dumps(own))
    survey_personas(tmp_path / "own.jsonl", model="any", out=tmp_path / "bank.jsonl")
    [persona] = read_bank(tmp_path / "bank.jsonl")
    assert (persona.persona_id, persona.backstory, persona.notes["source"]) == (
        "7",
        own["backstory"],
        "diary",
    )
    assert persona.traits["party"]["Republican"] == 1
    assert not model.continued
