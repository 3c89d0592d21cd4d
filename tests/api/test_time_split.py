import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from grail import api
from grail.cli import app
from grail.core.errors import InputError
from grail.core.metrics import log_losses, predict
from grail.core.store import Store
from grail.evaluation import outcomes, recall
from grail.evaluation.cross_validation import Fold
from grail.jobs.fitting import PolicyFolds
from grail.logs.reading import load
from grail.logs.splits import ByTime
from grail.outcomes.settings import PredictorSettings
from grail.retrieval.settings import RetrievalSettings
from grail.training.recipes import Recipe
from tests.cheap_models import SETTINGS, fit_cheap_policy, priced_world
from tests.worlds import save, shop

CUT = "2024-03-11"
KEYS = ["person_id", "step", "item_id"]
BRIEF = {"policy": "position", "compare": [], "refits": 0, "retrieval": {"embedding_model": None, "trees": 3}}


def timed_world():
    """Five people start each day, and take a step on each of three days."""
    data = priced_world(people=80)
    events = data["events"]
    day = pd.factorize(events["person_id"])[0] // 5 + events["step"] - 1
    events["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(day, unit="D")
    return data


def with_another_future(data):
    events, people = data["events"].copy(), data["people"].copy()
    later = events["time"] >= CUT
    events.loc[later, "chosen"] = (events["position"] == 3).astype(int)
    events.loc[later, "price"] *= 100
    events.loc[later, "badge"] = "new"
    events.loc[later, "item_id"] = "a" + events["item_id"]
    people.loc[people["person_id"].isin(events["person_id"][later]), "outcome_post"] = 0.01
    more = data["items"].assign(item_id="a" + data["items"]["item_id"], minutes=500.0, channel="west")
    return data | {"events": events, "people": people, "items": pd.concat([more, data["items"]])}


def stored(fitted, folder):
    fitted.save(store := Store(folder))
    return {name: store.read_bytes(name) for name in store.names()}


@pytest.mark.parametrize("policy", ["most-frequent", "logit", "knn", "xgboost", "grail"])
def test_another_future_leaves_the_fitted_policy_as_it_was(policy, tmp_path):
    fits, data = [], timed_world()
    for index, log in enumerate(map(load, (data, with_another_future(data)))):
        folds = PolicyFolds(log, ByTime.of(log, CUT), reorder=False)
        fold = Fold(0, np.arange(len(folds.choices)), 0, Store(tmp_path / f"work{index}"))
        fitted, _ = folds.fit_and_score(Recipe(policy=policy, **SETTINGS), fold)
        fits.append(stored(fitted, tmp_path / str(index)))
    assert fits[0] == fits[1]


@pytest.mark.parametrize(
    ("module", "fit", "test", "settings"),
    [
        (recall, "fit_retriever", recall.cross_validate_retrieval, RetrievalSettings(**BRIEF["retrieval"])),
        (outcomes, "fit_part", outcomes.cross_validate_outcomes, PredictorSettings(model="linear")),
    ],
)
def test_another_future_leaves_the_other_stages_as_they_were(
    module, fit, test, settings, monkeypatch, tmp_path
):
    fits, really_fit, data = [], getattr(module, fit), timed_world()
    monkeypatch.setattr(module, fit, lambda *given: fits.append(really_fit(*given)) or fits[-1])
    scores = [
        test(log, settings, ByTime.of(log, CUT), 0) for log in map(load, (data, with_another_future(data)))
    ]
    assert stored(fits[0], tmp_path / "one") == stored(fits[1], tmp_path / "other")
    assert scores[0] != scores[1]


def test_the_scores_are_those_of_training_on_an_earlier_export(tmp_path):
    data = timed_world()
    results = api.compare(data, "logit", tmp_path, split="time", test_from=CUT)
    events, log = data["events"], load(data)
    policy = fit_cheap_policy("logit", data | {"events": events[events["time"] < CUT]})
    later = log.choices()[(events.groupby(["person_id", "step"])["time"].first() >= CUT).to_numpy()]
    assert later.states.history.taken.sum(axis=1).max() == 2
    scored = results["choices"][0]["groups"][0]
    assert (scored["people"], scored["cases"]) == (40, 105)
    expected = log_losses(predict(policy, later), later.chosen).mean()
    assert scored["methods"]["logit"]["log_loss"]["value"] == pytest.approx(expected)
    assert results["opinions"]["tables"][0]["groups"][0]["people"] == 40
    page = (tmp_path / "report.html").read_text()
    assert results["split"]["description"] in page and "folds" not in page


def test_a_run_says_how_it_was_split_and_fits_the_model_to_everything(tmp_path):
    api.run(timed_world(), tmp_path, split="time", test_from=CUT, **BRIEF)
    results, page = (
        json.loads((tmp_path / "results.json").read_text()),
        (tmp_path / "report.html").read_text(),
    )
    assert results["split"].pop("description") in page
    assert results["split"] == {
        "by": "time",
        "test_from": "2024-03-11T00:00:00Z",
        "training_steps": 135,
        "tested_steps": 105,
        "unused_steps": 0,
        "tested_people": 40,
        "new_people": 30,
    }
    assert (results["choices"]["slates"], results["retrieval"]["choices"], results["outcomes"]["people"]) == (
        105,
        75,
        40,
    )
    assert "--split time --test-from 2024-03-11T00:00:00Z" in page
    assert "folds" not in page and "people it was not trained on" not in page
    assert len(api.Model(tmp_path).trained_on) == 80


def test_a_fitted_model_is_scored_only_on_steps_later_than_its_log(tmp_path):
    data = timed_world()
    events, people = data["events"], data["people"]
    past = events[events["time"] < CUT]
    earlier = data | {"events": past, "people": people[people["person_id"].isin(past["person_id"])]}
    model = api.train(earlier, tmp_path / "model", **BRIEF | {"policy": "logit"}, predictor={"refits": 0})
    results = api.evaluate(model, data, tmp_path / "later", split="time")
    assert (results["split"]["trained_until"], results["split"]["test_from"]) == (
        "2024-03-10T00:00:00Z",
        "2024-03-11T00:00:00Z",
    )
    assert (results["choices"]["slates"], results["outcomes"]["people"]) == (105, 30)
    table = api.predict(model, data).merge(events[(events["time"] >= CUT) & (events["chosen"] == 1)][KEYS])
    loss = results["choices"]["policies"]["logit"]["log_loss"]["value"]
    assert loss == pytest.approx(-np.log(table["probability"]).mean())
    for log, options, message in [
        (data, {"test_from": "2024-03-10"}, "would score steps that were learned"),
        (earlier, {}, "nothing to test: the training log runs to 2024-03-10"),
    ]:
        with pytest.raises(InputError, match=message):
            api.evaluate(model, log, tmp_path / "refused", split="time", **options)
    untimed = api.train(shop(people=6), tmp_path / "untimed", **BRIEF)
    with pytest.raises(InputError, match="trained on a log with no 'time'"):
        api.evaluate([model, untimed], data, tmp_path / "refused", split="time")


def test_a_change_of_habit_shows_in_time_and_hides_among_people(tmp_path):
    events = shop(steps=5).assign(time=lambda rows: rows["step"])
    turned = shop(1, pull=-1.5).assign(person_id=events["person_id"], time=events["time"])
    events = events.mask(events["time"] == 5, turned)
    arguments = ["compare", str(save({"events": events}, tmp_path / "data")), "--policy", "logit"]
    gaps = {}
    for split in ("people", "time"):
        done = CliRunner().invoke(app, [*arguments, "--split", split, "--out", str(tmp_path / split)])
        assert ("the 240 steps before 5" in done.output) == (split == "time")
        results = json.loads((tmp_path / split / "results.json").read_text())
        assert results["split"]["by"] == split
        gaps[split] = results["choices"][0]["groups"][0]["methods"]["logit"]["minus"]["position"]["log_loss"]
    assert gaps["people"]["high"] < 0 < gaps["time"]["low"]


def test_stages_that_the_split_cannot_test_are_named_and_still_fitted(tmp_path):
    data = priced_world()
    data["events"]["time"] = data["events"]["step"]
    results = api.run(data, tmp_path, split="time", test_from=2, **BRIEF)
    assert not {"outcomes", "retrieval"} & set(results)
    assert all(
        f"{what} not scored" in results["split"]["description"] for what in ("Outcomes were", "Retrieval was")
    )
    assert results["model"]["stages"] == ["policy", "retriever", "predictor"]


@pytest.mark.parametrize(
    ("time", "options", "message"),
    [
        ({}, {}, "has no 'time'"),
        ({"time": np.nan}, {}, "has no 'time'"),
        ({"time": "2024-03-01"}, {}, "none is later than another"),
        (
            {"time": lambda rows: rows["step"]},
            {"test_from": 1},
            "nothing to train on. The log runs from 1 to 5",
        ),
        ({"time": lambda rows: rows["step"]}, {"test_from": CUT}, "nothing to test"),
        ({"time": lambda rows: rows["step"]}, {"test_from": "03/04/2024"}, "Write 2024-03-31"),
        ({}, {"folds": 3}, "has no folds"),
        ({}, {"split": "people", "test_from": 3}, "Add --split time"),
        ({}, {"split": "date"}, "Use: people, time"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(time, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        api.run(shop(people=6).assign(**time), tmp_path, **{"split": "time"} | options)
