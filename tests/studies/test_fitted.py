"""Studies and replays on respondents that were fitted to worlds with a known truth."""

import json
import re

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.core.store import Store
from grail.jobs import replay
from grail.jobs.replay import ReplaySpec
from grail.jobs.resources import LocalResources
from grail.logs.answers import load_answers
from grail.studies.analysis import analyse
from grail.studies.design import Design
from grail.studies.origin import Origin
from grail.studies.play import Game, GameJob
from grail.studies.questions import Decision
from grail.studies.study import Study
from tests.lm.doubles import tiny_model
from tests.studies.known import SCALE, saved, seated, study
from tests.studies.test_playing import command

EFFECT = 1.5  # of the level b


def world(count=400, seed=0):
    """Each person answers `q` under both levels of `f`, in a random order, around a level of their own."""
    random = np.random.default_rng(seed)
    ids, second = np.array([f"real-{n}" for n in range(count)]), random.random(count) < 0.5
    levels = np.column_stack([second, ~second])
    old = random.random(count) < 0.5
    given = (
        3
        + (old + random.normal(0, 1.3, count))[:, None]
        + EFFECT * levels
        + random.normal(0, 0.6, (count, 2))
    )
    answers = {"person_id": ids.repeat(2), "question": "Q", "step": [1, 2] * count}
    answers |= {"answer": given.round().clip(0, 10).ravel(), "f": np.where(levels, "b", "a").ravel()}
    return {
        "answers": pd.DataFrame(answers),
        "questions": pd.DataFrame([{"question": "Q", "text": "How much, under {f}?", **SCALE}]),
        "people": pd.DataFrame({"person_id": ids, "cohort": np.where(old, "old", "young")}),
    }


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    api.train(world(), folder := tmp_path_factory.mktemp("model"), respondent="logit")
    return folder


@pytest.fixture
def play(model, tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")

    def played(source, out="out", **arguments):
        source = saved(source, tmp_path) if "title" in source else source
        return api.play_game(source, model=model, out=tmp_path / out, **arguments)

    return played


def test_a_branch_that_the_model_has_not_met_is_passed_over_with_a_warning(play, tmp_path):
    rare = {"name": "rare", "type": "tick_all", "text": "Why?", "options": ["A", "B"], "show_if": "q > 2"}
    settings = {"title": "Own", "questions": [{"name": "q", "text": "How much?", **SCALE}, rare]}
    assert "no one was asked them: 'rare'" in str(play(settings, people=10)["warnings"])
    assert set(pd.read_csv(tmp_path / "out/decisions.csv")["question"]) == {"q"}


def test_a_study_finds_the_effect_and_a_persons_answers_agree(play, tmp_path):
    results = play(study("within", SCALE), people=600)
    (effect,) = results["questions"]["q"]["effects"]
    assert effect["value"] == pytest.approx(EFFECT, abs=0.2)
    drawn = pd.read_csv(tmp_path / "out/answers.csv")
    assert set(drawn["question"]) == {"Q"}
    wide = drawn.pivot(index="person_id", columns="f", values="answer")
    assert wide["a"].corr(wide["b"]) > 0.6
    assert effect["se"] == pytest.approx((wide["b"] - wide["a"]).sem(), rel=0.01)
    assert drawn.query("step == 1")["f"].eq("a").mean() == pytest.approx(0.5, abs=0.07)
    assert any("600 made-up people" in warning for warning in results["warnings"])
    assert "never scored on held-out people" in results["checked"] and "grail validate" in results["checked"]
    assert not [one for one in api.audit(tmp_path / "out").findings if one.severity == "error"]
    assert load_answers(tmp_path / "out").description.synthetic


def test_a_pools_traits_reach_the_model_and_those_fitted_to_are_marked(play, tmp_path):
    pool = pd.concat([world()["people"].head(100), pd.DataFrame({"person_id": ["new"], "cohort": "old"})])
    results = play(study("between", SCALE), pool=pool)
    means = pd.read_csv(tmp_path / "out/decisions.csv").merge(pool).groupby(["cohort", "f"])["mean"].mean()
    assert (means["old"] - means["young"]).tolist() == pytest.approx([1, 1], abs=0.4)
    used = pd.read_csv(tmp_path / "out/sources.csv").set_index("source_id")["used"]
    assert (used.drop("new").all(), used["new"]) == (True, 0)
    assert "real-" not in json.dumps(results) + (tmp_path / "out/report.html").read_text()


def test_what_the_model_cannot_see_is_never_a_null_effect(play, tmp_path):
    results = play(study("between", SCALE, factors="fg", levels="abc"), people=270)
    found = {(one["effect"], one["change"]): one["value"] for one in results["questions"]["q"]["effects"]}
    assert found.pop(("f", "a → b")) == pytest.approx(EFFECT, abs=0.3)
    assert set(found.values()) == {None} and results["tests"] == 1
    assert {(one["name"], one["level"]) for one in results["unknown"]} == {
        ("f", "c"),
        *zip("ggg", "abc", strict=True),
    }
    assert "knows nothing of some or all levels of f, g" in (tmp_path / "out/report.html").read_text()


def test_a_gap_needs_a_trait_that_the_model_knows(model, tmp_path):
    path = saved(study("within", SCALE, gap=True), tmp_path)
    printed = command("game", path, "--model", model, "--people", 40, "--out", tmp_path / "out")
    assert "Gap, Average: not estimated" in printed and "Nobody has checked" in printed


@pytest.mark.parametrize(
    ("source", "arguments", "message"),
    [
        (study("within", SCALE | {"name": "new"}), {}, "never seen 'new' .* It knows 'Q'"),
        (study("within", {"min": 1, "max": 7}), {}, "the study gives it others"),
        (study("within", SCALE), {"sensitivity": True}, "A fitted model has none"),
        (study("within", SCALE), {"method": "bio"}, "no language in it"),
        (world(9), {"pool": world(9)["people"]}, "to meet each question once.* Leave --pool out"),
        (world(9)["people"].assign(age=30), {}, "If it lists your participants, give it as --pool"),
    ],
)
def test_what_a_fitted_model_cannot_play_is_refused(play, source, arguments, message):
    with pytest.raises(InputError, match=message):
        play(source, **arguments)


def test_the_size_of_a_unit_changes_no_draw(play, tmp_path, monkeypatch):
    play(study("within", SCALE), "whole", people=9)
    monkeypatch.setattr("grail.studies.play.ANSWERS_PER_UNIT", 4)
    play(study("within", SCALE), "parts", people=9)
    assert (tmp_path / "whole/answers.csv").read_text() == (tmp_path / "parts/answers.csv").read_text()


def test_errors_of_answers_drawn_in_order_allow_for_a_person_repeating_themselves():
    """The second answer copies the first, so the two conditions' mean is worth one answer a person."""

    class Repeating:
        def play(self, studies, presentations, seed):
            decisions = []
            for first in presentations[::2]:
                answer = int(first.participant.source_id) % 11
                decisions += [
                    {"q": Decision(masses, str(answer))} for masses in (np.ones(11), np.eye(11)[answer])
                ]
            return decisions

    design = Design({"study": Study.parse(study("within", SCALE), "own")}, ["qa"])
    job = GameJob(
        Repeating(), Game(design, {"pool": seated(range(110))}, origin=Origin({"reads_text": False}))
    )
    question = analyse(job.finish(map(job.run, job.plan())), design)["questions"]["q"]
    assert question["cells"][0]["se"] == pytest.approx((10 / 109) ** 0.5, rel=0.01)
    assert question["spread"]["sd_difference"] == pytest.approx(0, abs=1e-9)


def test_a_replay_keeps_the_design_and_sees_no_real_answer(play, tmp_path):
    data = world(300, seed=1)
    results = play(data, "one")
    drawn, real = (load_answers(each).table() for each in (tmp_path / "one", data))
    pd.testing.assert_frame_equal(drawn.drop(columns="answer"), real.drop(columns="answer"))
    means = drawn["answer"].astype(float).groupby(drawn["f"]).mean()
    assert means["b"] - means["a"] == pytest.approx(EFFECT, abs=0.25)
    assert results.to_frame()["mean"].item() == pytest.approx(means.mean())
    play({"answers": data["answers"].assign(answer=7.25), "people": data["people"]}, "other")
    assert (tmp_path / "one/answers.csv").read_text() == (tmp_path / "other/answers.csv").read_text()


def test_an_interrupted_replay_resumes_with_the_same_draws(play, tmp_path, monkeypatch):
    play(world(12), "whole")
    draw, calls = replay.draw_answers, []

    def failing(*arguments):
        calls.append(None)
        if len(calls) == 3:
            raise KeyboardInterrupt
        return draw(*arguments)

    monkeypatch.setattr(replay, "draw_answers", failing)
    monkeypatch.setitem(replay.ROWS_PER_UNIT, "names", 6)
    with pytest.raises(KeyboardInterrupt):
        play(world(12), "parts")
    play(world(12), "parts")
    assert len(calls) == 4 + 1
    assert (tmp_path / "whole/answers.csv").read_text() == (tmp_path / "parts/answers.csv").read_text()


def test_a_replay_that_another_process_opens_gives_the_same_draws(play, model, tmp_path):
    play(world(12), "local", people=7)
    resources = LocalResources(Store(tmp_path / "replies"))
    request = {"model": resources.add(api.Model(model)), "data_id": "data", "people": 7}
    resources._inputs["data"] = load_answers(world(12))
    sent = ReplaySpec.from_request(request, resources).model_dump_json()
    assert (
        ReplaySpec.model_validate_json(sent).run_locally(resources, Store(tmp_path / "sent"))["people"] == 7
    )
    assert (tmp_path / "local/answers.csv").read_text() == (tmp_path / "sent/answers.csv").read_text()


def test_real_answers_in_the_folder_are_never_replaced(play, tmp_path):
    (tmp_path / "out").mkdir()
    world(9)["answers"].to_csv(real := tmp_path / "out/answers.csv", index=False)
    before = real.read_text()
    with pytest.raises(InputError, match=r"answers\.csv that no game wrote"):
        play(world(9), overwrite=True)
    results = play(study("within", SCALE), people=6, overwrite=True)
    assert re.search("were not written", results["warnings"][-1]) and real.read_text() == before
    for _ in range(2):
        assert "were not written" not in str(
            play(study("within", SCALE), "own", people=6, overwrite=True)["warnings"]
        )


def test_a_tuned_model_plays_a_built_in_game_in_its_words_after_a_backstory(tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    settings = {"respondents": {"language": {"tokens": 200, "precision": "float32"}}}
    tuned = api.train(world(8), tmp_path / "tuned", model=tiny_model(), config=settings)
    language, prompts = tuned.respondent.fitted.model, []
    score = language.score
    monkeypatch.setattr(
        language,
        "score",
        lambda texts, *more, **options: prompts.extend(texts) or score(texts, *more, **options),
    )
    (tmp_path / "bank.jsonl").write_text(
        '{"persona_id": 1, "backstory": "I keep bees.", "traits": {"party": "Democrat"}}'
    )
    pool = pd.DataFrame({"person_id": ["a"], "party": "Democrat"})
    results = api.play_game(
        "dictator-2019", model=tuned, pool=pool, personas=tmp_path / "bank.jsonl", out=tmp_path / "out"
    )
    assert [prompt.count("Answer (0 to 10):") for prompt in prompts] == [1, 2]
    assert re.search(r"(?s)I keep bees.*party: Democrat.*The year is 2019.*DEMOCRAT\?", prompts[1])
    assert "REPUBLICAN?" in prompts[1] and results["unknown"] == []
    assert (
        results["questions"]["sent"]["gaps"][0]["value"] is not None and results["answers"]["valid_mass"] < 1
    )
