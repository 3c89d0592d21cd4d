"""`run`, `train`, `compare`, `evaluate` and `predict` on answers."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from grail import api
from grail.cli import app
from grail.core.errors import AuditError, InputError
from grail.core.store import Store
from grail.examples.survey import example_survey
from grail.logs.answers import load_answers
from grail.logs.dataset import load_dataset, save_dataset
from grail.logs.whole import load_whole
from grail.respondents import auto
from grail.respondents.family import RESPONDENTS, RespondentFamily
from tests.cheap_models import priced_world, quick_auto
from tests.lm.doubles import tiny_model

ASKED = ["bus_lanes", "parking", "listens", "levy"]
QUICK = {"respondent": "shares", "baselines": [], "folds": 2}


@pytest.fixture(autouse=True)
def no_plots(monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")


def survey(seed=0, people=60):
    data = example_survey(seed, people).data
    return data | {name: data[name][data[name]["question"].isin(ASKED)] for name in ("answers", "questions")}


def games(groups=24):
    """Pairs who play three rounds under one of four payoffs."""
    rows = pd.MultiIndex.from_product(
        [range(groups), ["a", "b"], [1, 2, 3]], names=["group", "seat", "round"]
    )
    table = rows.to_frame(index=False).assign(question="move", prize=lambda rows: rows["group"] % 4)
    moves = np.random.default_rng(0).choice(["cooperate", "defect"], len(table))
    return table.assign(person_id=table["group"].astype("str") + table.pop("seat"), answer=moves)


def even(answers, rows):
    sizes = answers.sizes[answers.question[rows], None]
    return (np.arange(answers.sizes.max()) < sizes) / sizes


class Spy:
    """Records what it is fitted to and shown, in a list that its copies share."""

    def __init__(self):
        calls = self.calls = []
        self.record = lambda *call: calls.append(call)

    def fit(self, answers):
        self.known = answers.table().iloc[answers.known]

    def probabilities(self, answers, rows):
        self.record(self.known, answers.table().iloc[rows], answers.table().iloc[answers.known])
        return even(answers, rows)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return api.train(survey(), tmp_path_factory.mktemp("model"), respondent="shares")


def test_run_fits_auto_once_a_fold_and_scores_its_members(tmp_path, monkeypatch):
    fits, fit = [], auto.Examples.of
    monkeypatch.setattr(auto.Examples, "of", lambda *given: fits.append(given) or fit(*given))
    with quick_auto() as settings:
        results = api.run(survey(people=300), tmp_path, **settings)
    answers, model = results["answers"], api.Model(tmp_path)
    given, blind = (answers[view]["respondents"] for view in ("given_answers", "no_answers"))
    assert len(fits) == 3 and list(given) == ["uniform", "shares", "logit", "trees", "network", "auto"]
    assert answers["verdict"]["beats_baseline"] and (answers["people"], answers["answers"]) == (300, 1200)
    assert given["auto"]["log_loss"]["value"] < blind["auto"]["log_loss"]["value"]
    assert given["shares"]["log_loss"] == blind["shares"]["log_loss"]
    assert set(answers["weights"]["some answers known"]) == {"logit", "trees", "network"}
    assert answers["self_play"]["correlations"]["pairs"] == 6
    assert model.manifest["respondent"]["scores"]["log_loss"] == given["auto"]["log_loss"]["value"]
    assert json.loads((tmp_path / "results.json").read_text())["answers"] == answers
    assert answers["verdict"]["headline"] in (tmp_path / "report.html").read_text()
    assert len(results.to_frame().query("respondent == 'auto' and measure == 'spread'")) == 2


@pytest.mark.parametrize(
    ("data", "hold_out", "apart", "resampled"),
    [
        (survey, "people", "person_id", (60, "people")),
        (survey, "area", "person_id", (3, "values of 'area'")),
        (survey, "area=village", "person_id", (None, "people")),
        (survey, "questions", "question", (4, "questions")),
        (games, "people", "group", (24, "groups")),
        (games, "prize", "prize", (4, "values of 'prize'")),
    ],
)
def test_nothing_that_is_tested_is_fitted_to(data, hold_out, apart, resampled, tmp_path):
    answers = api.compare(data(), [spy := Spy()], tmp_path, hold_out=hold_out, folds=2)["answers"]
    assert (answers["units"], answers["resampled"]) == (resampled[0] or answers["people"], resampled[1])
    for known, tested, visible in spy.calls:
        assert not set(known[apart]) & set(tested[apart])
        assert hold_out != "questions" or not set(visible["question"]) & set(tested["question"])
    blind = [tested for _, tested, visible in spy.calls if visible.empty]
    assert sum(map(len, blind)) == answers["answers"] and len(blind) == len(spy.calls) / 2
    assert "Spy" in set(pd.read_csv(tmp_path / "tables.csv")["method"])


def test_four_sessions_of_changing_partners_make_four_folds(tmp_path):
    sessions = games().assign(group=lambda rows: rows["group"] % 4)
    answers = api.compare(sessions, "shares", tmp_path)["answers"]
    assert (
        answers["split"]["folds"] == answers["units"] == 4
        and "number only 4" in answers["verdict"]["reasons"][-1]
    )


def test_with_no_language_it_claims_nothing_of_new_questions(tmp_path):
    results = api.run(survey(), tmp_path, hold_out="questions", **QUICK)
    answers = results["answers"]
    assert "cannot answer" in answers["verdict"]["headline"] and not answers["verdict"]["beats_baseline"]
    assert list(answers["given_answers"]["respondents"]) == ["uniform", "other questions"]
    assert results["model"]["respondent"]["scores"] is None


def test_a_language_model_answers_new_questions_for_a_sample(tmp_path):
    settings = {"respondents": {"language": {"tokens": 200}}, "scored_people": 6}
    results = api.run(survey(), tmp_path, model=tiny_model(), hold_out="questions", **settings)
    answers = results["answers"]
    assert (answers["main"], answers["baseline"], answers["people"]) == ("language", "other questions", 6)
    assert "random 6 of 60" in answers["notes"][0] and "Only the first" in answers["split"]["description"]
    assert results["model"]["respondent"]["backbone"] == tiny_model()


def test_a_question_of_one_held_out_value_is_left_out_and_said_to_be(tmp_path):
    data = survey()
    area = data["answers"]["person_id"].map(data["people"].set_index("person_id")["area"])
    data["answers"] = data["answers"][(data["answers"]["question"] != "levy") | (area == "village")]
    answers = api.run(data, tmp_path, hold_out="area", **QUICK | {"folds": 3})["answers"]
    assert (answers["questions"], answers["answers"]) == (3, 180) and "are not scored" in answers["notes"][0]


def test_every_option_of_every_row_is_predicted_as_it_is_spelt(trained, tmp_path):
    data = survey(1, 5)
    data["answers"] = data["answers"].assign(answer=None, frame="toll")
    table = api.predict(trained, data, tmp_path / "out.csv", what="answers")
    assert list(pd.read_csv(tmp_path / "out.csv")) == ["person_id", "question", "answer", "probability"]
    options = data["questions"].set_index("question")["options"].str.split("|")
    for (_, question), rows in table.groupby(["person_id", "question"]):
        assert rows["answer"].tolist() == options[question] and rows["probability"].sum() == pytest.approx(1)
    assert len(table) == 5 * options.str.len().sum()
    assert ("frame", "new") in {(one["name"], one["cause"]) for one in table.attrs["unknown"]}
    with pytest.raises(InputError, match="never seen"):
        api.predict(trained, example_survey(1, 5).data, what="answers")


def test_an_answer_that_training_never_met_is_scored_and_predicted(tmp_path):
    def pets(name, *kinds):
        ids = [f"{name}{row}" for row in range(20)]
        return pd.DataFrame({"person_id": ids, "question": "pet", "answer": np.resize(kinds, 20)})

    model, others = (
        api.train(pets("a", "cat", "dog"), tmp_path / "model", respondent="shares"),
        pets("b", "cat", "eel"),
    )
    table = api.predict(model, others, what="answers")
    assert set(table["answer"]) == {"cat", "dog", "eel"} and table.attrs["unknown"][0]["name"] == "pet"
    answers = api.evaluate(model, others, tmp_path / "out")["answers"]
    loss = answers["given_answers"]["respondents"]["shares"]["log_loss"]["value"]
    assert answers["answers"] == 20 and loss == pytest.approx(
        -np.log(table.merge(others)["probability"]).mean()
    )


def test_a_model_knows_whose_answers_it_was_fitted_to(trained, tmp_path):
    ours, everything = survey(), load_answers(example_survey(0, 80).data)
    fitted, keys = trained.was_fitted_to_answers(everything), everything.keys()
    assert np.array_equal(
        fitted, keys["question"].isin(ASKED) & keys["person_id"].isin(ours["people"]["person_id"])
    )
    with pytest.raises(AuditError, match="trained on 60 of these 80"):
        api.evaluate(trained, survey(0, 80), tmp_path)
    others = survey(1, 40)
    scores = api.evaluate([trained, trained], others, tmp_path)["answers"]["given_answers"]["respondents"]
    real = api.predict(trained, others).merge(others["answers"].astype({"answer": "str"}))
    assert scores["shares 2"]["log_loss"]["value"] == pytest.approx(-np.log(real["probability"]).mean())


def test_a_data_set_with_events_and_answers_gets_both(tmp_path):
    def both(name):
        log = priced_world(people=30)
        log = {kind: log[kind] for kind in ("events", "items", "people")}
        for kind in ("events", "people"):
            log[kind] = log[kind].assign(person_id=name + log[kind]["person_id"].astype("str"))
        moods = np.resize(["good", "bad", "good"], 30)
        return log | {"answers": log["people"][["person_id"]].assign(question="mood", answer=moods)}

    quick = QUICK | {
        "policy": "position",
        "compare": [],
        "refits": 0,
        "retrieval": {"embedding_model": None, "trees": 1},
    }
    results = api.run(both("a"), tmp_path / "run", **quick)
    assert {"policy", "respondent"} <= set(results["model"]["stages"])
    for scored in (results, api.evaluate(tmp_path / "run", both("b"), tmp_path / "others")):
        assert scored["choices"]["people"] == scored["answers"]["people"] == 30
    save_dataset(whole := load_whole(both("a")), store := Store(tmp_path / "stored"))
    assert load_dataset(store).fingerprint == whole.fingerprint != load_whole(both("b")).fingerprint


def test_your_own_family_is_saved_once_it_is_registered(tmp_path, monkeypatch):
    @dataclass
    class Even(RespondentFamily):
        fit = load = classmethod(lambda cls, *_: cls())
        probabilities = staticmethod(even)

        def save(self, store):
            pass

    with pytest.raises(InputError, match="cannot be saved"):
        api.train(survey(), tmp_path, respondent=Even)
    monkeypatch.setitem(RESPONDENTS._classes, "even", Even)
    assert isinstance(api.train(survey(), tmp_path, respondent=Even).respondent.fitted, Even)


def test_the_commands_take_answers(tmp_path):
    (data := tmp_path / "data").mkdir()
    for name, content in example_survey(0, 30).files().items():
        (data / name).write_bytes(content)
    for command, shown in [
        (f"train {data} --respondent shares --out {tmp_path}/model", "respondent"),
        (f"predict {tmp_path}/model {data} --what answers --out {tmp_path}/out.csv", "rows"),
        (
            f"compare {data} --respondent shares --hold-out area --out {tmp_path}/compared",
            "Knowing no answer",
        ),
    ]:
        assert shown in CliRunner().invoke(app, command.split(), catch_exceptions=False).stdout


class Unnormalised:
    def probabilities(self, answers, rows):
        return 2 * even(answers, rows)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"respondent": "forest"}, "no respondent 'forest'"),
        ({"respondent": "shares", "model": "lab/small"}, "uses no language model"),
        ({"respondents": {"auto": {"depth": 3}}}, "depth"),
        ({"respondents": {"language": {"model": "lab/small"}}}, "with --model"),
        ({"policy": "logit"}, "no use for --policy"),
        ({"hold_out": "planet"}, "cannot be held out"),
        ({"split": "time"}, "not split by time"),
        ({"respondent": Spy}, "is not a respondent"),
        (QUICK | {"respondent": Unnormalised()}, "sum to 1"),
    ],
)
def test_bad_requests_are_refused(settings, message, tmp_path):
    with pytest.raises(InputError, match=message):
        api.run(survey(), tmp_path, **settings)
