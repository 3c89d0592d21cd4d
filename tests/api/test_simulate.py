import json

import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.simulation.scenario import Scenario
from grail.simulation.verdict import _largest_shift
from tests.benchmarks.simulation_study import one_world, summary
from tests.killing import kill_once
from tests.lm.doubles import TUNED, tiny_model
from tests.worlds import QUICK, save, shop, world

LOGIT = QUICK | {"policy": "logit", "predictor": {"model": "linear"}}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    data = save(world(people=100).data, folder / "data")
    api.train(data, folder / "model", **QUICK)
    return folder / "model", data


def rollouts(folder):
    table = pd.read_parquet(folder / "rollouts.parquet").assign(slate=lambda table: table["slate"].map(tuple))
    return table.sort_values(["scenario", "person_id", "replicate", "step"], ignore_index=True)


def test_the_simulated_effect_of_a_scenario_that_the_log_lacks():
    found = summary([one_world(seed, 600, **QUICK | {"training": {}}) for seed in range(3)])
    assert abs(found["relative_bias"]) < 0.2
    assert found["covers"] == found["excludes_zero"] == 1


def test_a_hidden_cause_gives_an_association_with_a_bound_below_its_strength(tmp_path):
    confounded = world(people=800, randomised=False, confounded=True)
    model = api.train(confounded.data, tmp_path / "model", **LOGIT)
    results = api.simulate(model, confounded.data, tmp_path / "out", scenario="example-world", people=400)
    [difference] = results["differences"]
    assert difference["outcome"]["low"] > 0
    assert difference["basis"] == "association"
    assert 0.1 < difference["sensitivity"]["bound"] <= confounded.confounding.strength
    assert "This is an association, not an effect" in (tmp_path / "out/report.html").read_text()


def test_randomised_arms_show_that_the_association_is_no_effect(tmp_path):
    data = world(people=1500, confounded=True).data
    boost = {"attribute": "stance", "value": "for"}
    scenarios = [
        Scenario(name=arm, arms=arm, retriever="random", horizon=6, boost=boost | {"factor": factor})
        for arm, factor in (("leans_against", 1 / 1.5), ("leans_for", 1.5))
    ]
    results = api.simulate(
        api.train(data, tmp_path / "model", **LOGIT), data, tmp_path / "out", scenario=scenarios, people=1500
    )
    [difference] = results["differences"]
    assert (
        difference["randomised"]["low"] < 0 < difference["randomised"]["high"] < difference["outcome"]["low"]
    )
    assert all(abs(contrast["estimate"]) < 0.01 for contrast in results["randomised"])
    assert difference["basis"] == "association"
    assert "Believe the trial" in (tmp_path / "out/report.html").read_text()


def test_a_rollout_records_the_chance_that_the_policy_gave_its_choice(fitted, tmp_path):
    api.simulate(*fitted, tmp_path, scenario="stance-3-1", people=30)
    steps = rollouts(tmp_path).query("scenario == scenario.iloc[0] and replicate == 0")
    shown = steps[["person_id", "step"]].assign(item_id=steps["slate"]).explode("item_id")
    shown["position"] = shown.groupby(level=0).cumcount() + 1
    shown["chosen"] = (shown["position"] == steps["position"].reindex(shown.index)).astype(int)
    data = world(people=100).data | {"events": shown.reset_index(drop=True)}
    both = steps.merge(api.predict(fitted[0], data), on=["person_id", "step", "position"])
    assert len(both) == len(steps) and both["probability_x"].std() > 0.01
    assert both["probability_x"].to_numpy() == pytest.approx(both["probability_y"].to_numpy(), abs=1e-6)


def test_rollouts_change_with_the_seed_and_not_with_the_batch_size(fitted, tmp_path):
    runs = {"whole": {}, "batched": {"batch_size": 37}, "reseeded": {"seed": 1}}
    whole, batched, _ = (
        api.simulate(*fitted, tmp_path / name, scenario="stance-3-1", people=120, **options)
        for name, options in runs.items()
    )
    pd.testing.assert_frame_equal(rollouts(tmp_path / "whole"), rollouts(tmp_path / "batched"), atol=1e-6)
    assert whole["differences"][0]["outcome"] == pytest.approx(batched["differences"][0]["outcome"])
    assert whole["replay"] == batched["replay"]
    assert not rollouts(tmp_path / "whole")["item_id"].equals(rollouts(tmp_path / "reseeded")["item_id"])

    table = rollouts(tmp_path / "whole")
    assert len(table) == 2 * 120 * 4
    assert all(row.slate[row.position - 1] == row.item_id for row in table.itertuples())
    shown = [
        one["exposure"]["stance"]["same as the current item"]["shown"]["value"] for one in whole["scenarios"]
    ]
    assert shown == pytest.approx([0.5, 0.75])


def test_a_killed_simulation_resumes_to_the_same_rollouts(fitted, grail, tmp_path):
    command = ("simulate", *fitted, "--scenario", "example-world", "--people", 200, "--batch-size", 25)
    kill_once("scenarios/people-0-25.parquet", tmp_path, *command, "--out", tmp_path / "broken")
    assert not (tmp_path / "broken/results.json").exists()
    assert "Simulating people: " in grail(*command, "--out", tmp_path / "broken").stderr
    whole = api.simulate(*fitted, tmp_path / "whole", scenario="example-world", people=200, batch_size=25)
    pd.testing.assert_frame_equal(
        rollouts(tmp_path / "broken"), rollouts(tmp_path / "whole"), check_exact=True
    )
    assert json.loads((tmp_path / "broken/results.json").read_text()) == json.loads(json.dumps(whole))
    assert {path.name for path in (tmp_path / "broken").iterdir()} == {
        "rollouts.parquet",
        "results.json",
        "report.html",
    }


def test_a_scenario_far_from_the_log_is_flagged_and_its_name_stays_text(fitted, tmp_path):
    far = Scenario(name="<b>far</b>", retriever="random", size=8, horizon=12)
    results = api.simulate(*fitted, tmp_path, scenario=far, people=10)
    support = {kind: found["value"] for kind, found in results["scenarios"][0]["support"].items()}
    assert (
        support["Slates of a size that the log lacks"],
        support["Steps past the longest logged session"],
    ) == (1, 0.5)
    assert any("leaves what the log supports" in caution for caution in results["verdict"]["cautions"])
    assert "<b>" not in (tmp_path / "report.html").read_text()


def test_a_users_own_recommender_for_people_who_have_no_events(fitted, tmp_path):
    (tmp_path / "mine.py").write_text(
        "def last(person, history, allowed, count):\n    return allowed[::-1]\n"
    )
    data = {name: getattr(world(5, people=8), name) for name in ("people", "items")}
    scenario = Scenario(retriever="custom", repeats=True)
    results = api.simulate(
        fitted[0], data, tmp_path / "out", scenario=scenario, recommender=f"{tmp_path}/mine.py:last", people=8
    )
    assert set(rollouts(tmp_path / "out")["slate"]) == {("v47", "v46", "v45", "v44")}
    assert any("This log has no slates" in caution for caution in results["verdict"]["cautions"])


@pytest.mark.parametrize("language", [False, True])
def test_a_log_with_prices_declines_and_no_outcome(tmp_path, language):
    events = shop(people=6, decline=-2.5)
    backbone = {"model": tiny_model(tokenizer=TUNED), "training": {"steps": 0}} if language else {}
    model = api.train(events, tmp_path / "model", **QUICK | backbone)
    results = api.simulate(model, events, tmp_path / "out", people=6)
    table = rollouts(tmp_path / "out")
    assert set(table["scenario"]) == {"as logged", "shuffled"}
    assert table["item_id"].isna().any() and table["outcome"].isna().all()
    assert any("no refits" in caution for caution in results["verdict"]["cautions"]) == language


def test_bad_requests(fitted, tmp_path):
    with pytest.raises(InputError, match="--people a number above 0"):
        api.simulate(*fitted, tmp_path, people=0)
    with pytest.raises(InputError, match="neither a file nor an example"):
        api.simulate(*fitted, tmp_path, scenario="nowhere.toml")
    with pytest.raises(InputError, match="two scenarios named 'balanced'"):
        api.simulate(*fitted, tmp_path, scenario=["example-world", "example-world"])


def test_a_log_of_events_alone_is_simulated_and_no_likeness_is_claimed(tmp_path):
    events = world(people=60).events
    model = api.train(events, tmp_path / "model", **LOGIT)
    results = api.simulate(model, events, tmp_path / "out", scenario="replay", people=60)
    assert results["verdict"]["headline"].startswith("The items have no attributes")
    assert rollouts(tmp_path / "out")["person_id"].nunique() == 60


def test_a_shift_towards_one_item_names_it_as_an_item():
    shift = {"chosen": {"value": 0.2, "low": 0.1, "high": 0.3}}
    for name, words in (("item", "go to the item “bus”"), ("mode", "go to items whose mode is “bus”")):
        assert words in _largest_shift({"exposure": {name: {"bus": shift}}}, "ours", "theirs")
