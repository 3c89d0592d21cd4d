import json
from collections import Counter

import pytest

from grail.api import generate_personas, survey_personas
from grail.core.errors import GrailError, InputError
from grail.jobs.resources import DEFAULT_CRITIC
from grail.lm.backends import open_model
from grail.personas.bank import read_bank
from grail.personas.interview import read_interview
from tests.lm.doubles import Scripted, completion, serving

LINE = '{"persona_id": "a", "backstory": "Hello.", "traits": {"party": {"Democrat": 0.9, "Republican": 0.1}}}'


@pytest.fixture
def model(monkeypatch):
    scripted = Scripted(say=lambda prompt, seed: f"I think of {seed}.")
    monkeypatch.setattr(
        "grail.jobs.resources.open_model",
        lambda settings, *_: Scripted() if settings.name == DEFAULT_CRITIC else scripted,
    )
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
        (LINE.replace('"', "“"), "straight double quotes"),
        ("[", "Save it as JSON Lines"),
        (LINE.replace("Republican", "Democrat"), "given twice"),
        (LINE.replace("Republican", "DEMOCRAT"), "given twice"),
        (LINE.replace("Hello", "\\ud83d"), "half of an emoji"),
        (LINE.replace("0.9", "9" * 400), "add up to inf"),
        (LINE.replace('"traits"', '"stated": 5, "traits"'), "under 'stated'"),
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


def interrupt(model, after, /, **arguments):
    say = model.say

    def interrupted(prompt, seed):
        if len(model.continued) > after:
            raise KeyboardInterrupt
        return say(prompt, seed)

    model.say, model.continued = interrupted, []
    with pytest.raises(KeyboardInterrupt):
        generate_personas(**arguments)
    model.say, model.continued = say, []


@pytest.mark.parametrize("overwrite", [False, True])
def test_an_interrupted_run_leaves_a_bank_and_repeats_no_answer(tmp_path, model, overwrite):
    asked = {"model": "any", "count": 20, "out": tmp_path / "bank.jsonl", "overwrite": overwrite}
    interrupt(model, 2 * 80 + 3 * 4, **asked)  # two batches of 8, and three questions of the last 4
    assert len(read_bank(tmp_path / "bank.jsonl")) == 16
    generate_personas(**asked)
    assert len(model.continued) == 7 * 4
    generate_personas(**asked | {"out": tmp_path / "whole.jsonl"})
    assert (tmp_path / "bank.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()


def test_an_interrupted_bank_is_not_finished_by_another_model_of_the_same_name(tmp_path, model):
    (folder := tmp_path / "model").mkdir()
    (folder / "config.json").write_text("1")
    (out := tmp_path / "bank.jsonl").write_text(LINE)
    interrupt(model, 80 + 4, model=folder, count=11, out=out)
    assert len(read_bank(out)) == 9
    (folder / "config.json").write_text("2")
    model.say = lambda prompt, seed: "I am new."
    generate_personas(model=folder, count=11, out=out)
    own, *made = read_bank(out)
    assert own.backstory == "Hello." and [one.backstory.count("I am new.") for one in made] == [10] * 10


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


def test_a_trait_that_python_wrote_as_nan_is_missing(tmp_path):
    (tmp_path / "bank").write_text(LINE.replace('{"party"', '{"age": NaN, "party"'))
    assert list(read_bank(tmp_path / "bank")[0].traits) == ["party"]


def test_a_category_keeps_its_first_spelling(tmp_path):
    other = LINE.lower().replace('"a"', '"b"')
    (tmp_path / "bank").write_text(f"{LINE}\n\ufeff{other}")
    first, second = read_bank(tmp_path / "bank")
    assert first.traits == second.traits


def test_an_empty_interview_file_is_refused(tmp_path):
    (tmp_path / "own.toml").touch()
    with pytest.raises(InputError, match="is empty"):
        read_interview(tmp_path / "own.toml")


def on_server(url, monkeypatch, out):
    monkeypatch.setattr(
        "grail.jobs.resources.open_model",
        lambda settings, *more: (
            Scripted() if settings.name == DEFAULT_CRITIC else open_model(settings, *more)
        ),
    )
    model = {"name": "served", "backend": "openai", "base_url": url, "samples": 1}
    return generate_personas(model=model, count=1, attempts=1, out=out)


def test_a_server_that_falls_silent_mid_interview_is_not_paid_twice(tmp_path, monkeypatch):
    answered, silent = Counter(), [True]

    def respond(body):
        if silent and "vaccines" in body["prompt"]:
            return completion("")
        answered[body["seed"]] += 1
        return completion("A)" if body["prompt"].endswith("(") else "I am fine.")

    with serving(respond) as url:
        with pytest.raises(GrailError, match="empty 2"):
            on_server(url, monkeypatch, tmp_path / "bank.jsonl")
        silent.clear()
        assert on_server(url, monkeypatch, tmp_path / "bank.jsonl")["added"] == 1
    assert set(answered.values()) == {1}
    assert [path.name for path in tmp_path.iterdir()] == ["bank.jsonl"]


def test_survey_replies_that_do_not_parse_are_counted(tmp_path, monkeypatch):
    def respond(body):
        valid = body["prompt"].endswith("(") and "How old" not in body["prompt"]
        return completion("A)" if valid else "I wonder.")

    with serving(respond) as url:
        warnings = " ".join(on_server(url, monkeypatch, tmp_path / "bank.jsonl")["warnings"])
    assert "On average, 16.7% of a trait's replies did not parse" in warnings
    assert "1 traits got no valid answer" in warnings
    [persona] = read_bank(tmp_path / "bank.jsonl")
    assert "age" not in persona.traits
    assert (persona.notes["valid_mass"]["age"], persona.notes["valid_mass"]["party"]) == (0, 1)
