"""`validate` from files to files, on a game's folder, and what `power` makes of it."""

import json

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import AuditError, InputError
from tests.studies import test_fitted
from tests.validation.worlds import estimate, obstacles, validated, world


@pytest.fixture(scope="module")
def folder(tmp_path_factory, grail):
    folder, one = tmp_path_factory.mktemp("validate"), world(effect=0.5)
    named = {"frame": {"loss": "=<b>loss"}}
    one.simulated.replace(named).to_csv(folder / "simulated.csv", index=False)
    (folder / "real").mkdir()
    one.truth[:150].replace(named).to_csv(folder / "real/answers.csv", index=False)
    done = grail("validate", folder / "simulated.csv", folder / "real", "--out", folder / "out")
    assert "The simulation differs from the real people" in done.stdout, done.stderr
    return folder


def test_the_three_files_are_written_and_text_stays_text(folder):
    table = pd.read_csv(folder / "out/estimates.csv", keep_default_na=False)
    assert list(table)[:7] == ["question", "contrast", "basis", "estimate", "low", "high", "n"]
    assert table.query("contrast == ''")[["basis", "n"]].to_numpy().tolist() == [
        ["simulated", 1000],
        ["real", 150],
        ["corrected", 150],
    ]
    assert json.loads((folder / "out/results.json").read_text())["worth"]["with_simulation"] > 200
    page = (folder / "out/report.html").read_text()
    assert "&lt;b&gt;loss" in page and "<b>" not in page


def test_nothing_is_replaced_and_a_failed_audit_stops_it(folder, tmp_path):
    with pytest.raises(InputError, match="already holds results"):
        api.validate(folder / "simulated.csv", folder / "real", folder / "out")
    with pytest.raises(InputError, match="is one of the inputs"):
        api.validate(folder / "simulated.csv", folder / "real", folder / "real")
    twice = pd.concat([pd.read_csv(folder / "real/answers.csv")] * 2, ignore_index=True)
    with pytest.raises(AuditError, match="repeat an earlier row"):
        api.validate(folder / "simulated.csv", twice, tmp_path)


def test_power_counts_what_the_simulation_is_worth(folder):
    plan = api.sample_size(folder / "out", effect=0.3)
    assert plan["sd"] == pytest.approx(1.03, abs=0.12)
    worth = plan["with_simulation"] / (1 - 0.7**2 * (1 - plan["with_simulation"] / 1000))
    assert worth == pytest.approx(plan["as_designed"], rel=0.15)
    beyond_the_pool = api.sample_size(folder / "out", effect=0.1)
    assert beyond_the_pool["with_simulation"] == beyond_the_pool["as_designed"] > 1000


def test_a_model_corrects_only_with_answers_that_it_was_not_fitted_to(tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    data = test_fitted.world(300)

    def part(start, stop):
        return data | {"answers": data["answers"][2 * start : 2 * stop]}

    api.train(part(0, 80), tmp_path / "model", respondent="logit")
    api.play_game(data, model=tmp_path / "model", out=tmp_path / "game")
    copy = pd.read_csv(tmp_path / "game/answers.csv")
    for source in (tmp_path / "game", tmp_path / "game/answers.csv", copy):
        assert obstacles(validated(source, part(10, 80))) == ["fitted"]
    mixed = validated(tmp_path / "game", part(40, 150))["questions"]["Q"]
    assert {row["n"] for row in mixed["estimates"] if row["basis"] == "corrected"} == {70}

    monkeypatch.setenv("GRAIL_KEY", "another key, which is not the one of the model")
    api.play_game(data, model=tmp_path / "model", out=tmp_path / "keyless")
    for source in (tmp_path / "keyless", pd.read_csv(tmp_path / "keyless/answers.csv")):
        assert obstacles(validated(source, part(80, 150))) == ["unknown"]


@pytest.fixture(scope="module")
def replayed(tmp_path_factory):
    """A replay's folder and everyone's real answers, half of whose variance a trait explains."""
    folder, draws = tmp_path_factory.mktemp("replayed"), np.random.default_rng(0)

    def survey(prefix, count):
        ids, level = [f"{prefix}{number}" for number in range(count)], draws.normal(size=count)
        answer = np.round(5 + level + draws.normal(size=count)).clip(0, 10)
        people = pd.DataFrame(
            {"person_id": ids, "level": level, "shift": draws.choice(["day", "night"], count)}
        )
        return {
            "answers": pd.DataFrame({"person_id": ids, "question": "Q", "answer": answer}),
            "people": people,
        }

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("grail.report.page._address", lambda draw: "")
        api.train(survey("earlier", 2000), folder / "model", respondent="logit")
        data = survey("new", 1500)
        data["people"]["weight"], data["answers"]["frame"] = [1, 2] * 750, draws.choice(["a", "b"], 1500)
        api.play_game(data, model=folder / "model", out=folder / "game")
    return folder / "game", data["answers"], data["people"]


def test_a_replay_corrects_by_its_chances_and_keeps_its_weights(replayed):
    game, answers, people = replayed
    pilot = {"answers": answers[:300], "people": people[:300]}
    results, by_draws = (
        validated(game, pilot),
        validated({"answers": game / "answers.csv", "people": people}, pilot),
    )
    corrected = estimate(results, "corrected", question="Q")
    assert corrected["low"] < 5 < corrected["high"]
    assert estimate(by_draws, "corrected", question="Q")["worth"] < 420 < corrected["worth"] < 560
    assert pd.read_csv(game / "people.csv", dtype=str)["weight"].value_counts().to_dict() == {
        "1": 750,
        "2": 750,
    }
    assert "not fitted to every level of 'frame'" in str(results["verdict"]["cautions"])


def test_a_games_table_brings_its_peoples_traits_to_the_balance_test(replayed):
    game, answers, people = replayed
    volunteers = answers[people["shift"] == "night"][:100]
    assert obstacles(validated(game / "answers.csv", volunteers)) == ["unbalanced"]


def test_power_takes_a_replay_and_any_spelling_of_its_question(replayed):
    plan = api.sample_size(replayed[0], effect=0.5, question="q")
    assert (plan["question"], plan["sd"]) == ("Q", pytest.approx(2**0.5, abs=0.15))
    assert plan["sd"] == pytest.approx(pd.read_csv(replayed[0] / "answers.csv")["answer"].std(), abs=0.02)


def test_a_trait_that_tells_the_answer_does_not_stop_it(tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    one = world(people=300)
    real = one.real(range(100), people=one.people.assign(before=one.truth["answer"] + 0.01))
    results = api.validate(one.simulated, real, tmp_path)
    assert "answer_leak" in str(results["audit"]) and obstacles(results) == [None]


def test_a_pilots_questions_are_put_to_a_list_of_participants(replayed, tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    game, answers, people = replayed
    pilot, model = {"answers": answers[:300], "people": people[:300]}, game.parent / "model"
    pool = people.assign(frame=answers["frame"], Q=answers["answer"])
    api.play_game(pilot, model=model, pool=pool, out=tmp_path / "out")
    for name in ("answers.csv", "people.csv"):  # as if everyone's design had been written out
        pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "out" / name), pd.read_csv(game / name))
    assert obstacles(validated(tmp_path / "out", pilot)) == [None]
    for lacking, message in [
        (people, "no column 'frame', which data has as a condition"),
        (pool.assign(frame=pool["frame"][1:]), "column 'frame': the level is empty"),
    ]:
        with pytest.raises(InputError, match=message):
            api.play_game(pilot, model=model, pool=lacking, out=tmp_path / "refused")


def test_power_assumes_no_correlation_that_nothing_measured(folder, replayed):
    for results in (replayed[0], folder / "out"):
        plan = api.sample_size(results, effect=0.5)
        assert plan["correlation"] == 0 and plan["within"] >= plan["per_group"]


def test_power_plans_for_every_arm_of_the_pilot(replayed, tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    game, answers, people = replayed
    answers = answers[:300].assign(frame=["a", "b", "c"] * 100)
    repeated = pd.concat([answers.assign(topic=topic) for topic in "wxyz"], ignore_index=True)  # no arms
    data = {"answers": repeated, "people": people[:300]}
    api.play_game(data, model=game.parent / "model", out=tmp_path / "game")
    api.validate(tmp_path / "game", data, tmp_path / "checked")
    for results in ("game", "checked"):
        plan = api.sample_size(tmp_path / results, effect=0.5)
        assert (plan["conditions"], plan["as_designed"]) == (3, 3 * plan["per_group"])


def test_the_table_of_estimates_gives_each_questions_words(tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    one, questions = world(people=60), pd.DataFrame({"question": ["q0"], "text": ["Is the <bus> late?"]})
    api.validate(one.simulated, one.real(range(30), questions=questions), tmp_path)
    assert "Is the &lt;bus&gt; late?" in (tmp_path / "report.html").read_text().partition("</table>")[0]
