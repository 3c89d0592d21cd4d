"""Models on logs that hold what training never did, or lack what it had."""

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.jobs.model import unseen
from grail.logs.reading import load
from grail.outcomes.fitting import fit_predictor
from grail.outcomes.predictor import predicted_outcomes
from grail.outcomes.settings import PredictorSettings
from grail.simulation.scenario import Scenario
from tests.cheap_models import CHEAP, SETTINGS, STAGES, open_cheap_models, priced_world, write_cheap_policies
from tests.worlds import world

ATTRIBUTES = {
    "people": ["age", "interest", "outcome_pre"],
    "items": ["topic", "stance", "channel", "minutes"],
    "events": ["price", "badge"],
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    api.train(priced_world(), folder / "model", **SETTINGS, **STAGES)
    return open_cheap_models(folder / "model", write_cheap_policies(folder / "policies"))


def others():
    return priced_world(1, people=4)


def renamed(data, prefix="qq-"):
    """The prefix is no word, because an id can be part of the text that a policy reads."""
    return data | {
        name: data[name].assign(item_id=prefix + data[name]["item_id"]) for name in ("events", "items")
    }


def changed(data, change):
    return data | {name: change(data[name], columns) for name, columns in ATTRIBUTES.items()}


def strange():
    """Some of everything."""
    data = others()
    for name in ("events", "items"):
        data[name]["item_id"] = data[name]["item_id"].str.replace("v1", "new")
    data["people"] = data["people"].assign(interest=["cats", "cats", "energy", None], age=[30, None, 40, 50])
    data["items"] = data["items"].drop(columns="minutes").replace({"channel": {"north": "west"}})
    data["events"] = data["events"].assign(
        badge=7, price=data["events"]["price"].mask(lambda price: price > 4)
    )
    return data


@pytest.fixture(scope="module")
def logs():
    empty = changed(others(), lambda table, columns: table.assign(**dict.fromkeys(columns, np.nan)))
    absent = changed(others(), lambda table, columns: table.drop(columns=columns))
    made = {"plain": others(), "empty": empty, "absent": absent, "strange": strange()}
    made |= {"new items": renamed(others()), "other new items": renamed(others(), "zz-")}
    return {name: load(data) for name, data in made.items()}


@pytest.mark.parametrize("policy", CHEAP)
def test_every_policy_gives_every_option_a_chance(models, logs, policy):
    tables = {name: api.predict(models[policy], log) for name, log in logs.items()}
    for table in tables.values():
        assert len(table) == 4 * 3 * 4 and table["probability"].min() > 0.005
        np.testing.assert_allclose(table.groupby(["person_id", "step"])["probability"].sum(), 1, atol=1e-6)
    chances = {name: table["probability"] for name, table in tables.items()}
    np.testing.assert_allclose(chances["empty"], chances["absent"], atol=1e-6)
    np.testing.assert_allclose(chances["new items"], chances["other new items"], atol=1e-6)


def test_new_items_are_judged_by_their_attributes(models, logs):
    known, new = (api.predict(models["logit"], logs[name])["probability"] for name in ("plain", "new items"))
    blind = api.predict(models["logit"], logs["absent"])["probability"]
    assert (new - known).abs().mean() < 0.1 * (blind - known).abs().mean()


def test_slates_are_full_and_outcomes_stay_on_the_scale(models, logs):
    for log in logs.values():
        slates = api.predict(models["grail"], log, what="slates", size=3)
        assert slates.groupby(["person_id", "step"])["item_id"].nunique().tolist() == [3] * 4 * 2
        outcomes = api.predict(models["grail"], log, what="outcomes")
        assert len(outcomes.query("0 <= low <= prediction <= high <= 1 and low < high")) == 4


def test_a_person_of_whom_nothing_is_known_is_average_with_a_wider_interval(models, logs):
    known, unknown = (
        api.predict(models["grail"], logs[name], what="outcomes") for name in ("plain", "absent")
    )
    mean = priced_world()["people"]["outcome_post"].mean()
    assert unknown["prediction"].tolist() == pytest.approx([mean] * 4, abs=0.01)
    assert (unknown["high"] - unknown["low"]).min() > (known["high"] - known["low"]).max()


def test_a_gap_that_was_rare_in_training_does_not_move_the_outcome_when_it_is_common():
    data = world(people=200).data
    data["events"]["price"] = np.random.default_rng(0).uniform(1, 2, len(data["events"]))
    data["events"].loc[:3, "price"] = np.nan
    data["people"].loc[0, "outcome_post"] = data["people"].loc[0, "outcome_pre"] + 0.15
    predictor = fit_predictor(load(data), PredictorSettings(model="linear", refits=0))
    priced, unpriced = (
        predicted_outcomes(predictor, load(data | {"events": events}))["prediction"]
        for events in (data["events"], data["events"].assign(price=np.nan))
    )
    assert abs(unpriced.mean() - priced.mean()) < 0.02


def test_what_is_new_is_counted(models, logs):
    found, events = unseen(models["grail"], logs["strange"]), strange()["events"]
    assert (found["people"], found["items"]) == ({"unseen": 4, "of": 4}, {"unseen": 10, "of": 48})
    assert found["events"] == {"unseen": events["item_id"].str.startswith("new").sum(), "of": 48}
    columns = pd.DataFrame(found["columns"]).set_index("column")
    assert columns["unseen"][columns["unseen"] > 0].to_dict() == {"interest": 2, "channel": 16, "badge": 48}
    empty = {"age": 1, "interest": 1, "minutes": 48, "price": events["price"].isna().sum()}
    assert columns["empty"][columns["empty"] > 0].to_dict() == empty
    assert columns.index[columns["absent"]].tolist() == ["minutes"]
    assert len(found["notes"]) == 2 + 3 + 4
    assert unseen(models["grail"], load(priced_world()))["notes"] == []


def test_words_where_training_had_numbers_are_refused(models):
    data = others()
    data["items"]["minutes"] = "long"
    for what in ("choices", "slates", "outcomes"):
        with pytest.raises(InputError, match="'minutes' held numbers"):
            api.predict(models["grail"], data, what=what)


def test_every_policy_is_evaluated_and_the_report_says_what_was_new(models, logs, tmp_path):
    results = api.evaluate(list(models.values()), logs["strange"], tmp_path)
    losses = [policy["log_loss"]["value"] for policy in results["choices"]["policies"].values()]
    assert len(losses) >= len(CHEAP) and max(losses) < 2
    assert results["unseen"]["items"]["unseen"] == 10
    assert "10 of the 48 items never appeared in training" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("policy", CHEAP)
def test_every_policy_simulates_and_can_choose_new_items(models, logs, policy, tmp_path, monkeypatch):
    monkeypatch.setattr("grail.jobs.simulate.simulation_report", lambda results: "")  # figures are slow
    scenario = Scenario(name="any", retriever="random", horizon=2)
    api.simulate(models[policy], logs["strange"], tmp_path, scenario=scenario, people=24)
    rollouts = pd.read_parquet(tmp_path / "rollouts.parquet")
    assert rollouts["item_id"].str.startswith("new").any()


def test_a_scenario_that_needs_counts_refuses_a_catalogue_that_is_all_new(models, logs, tmp_path):
    with pytest.raises(InputError, match="none of these items was chosen"):
        api.simulate(models["grail"], logs["new items"], tmp_path, scenario="popular")
