import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

from grail import api
from grail.core.errors import InputError
from grail.core.metrics import inner_splits, items_turn_over, log_losses, predict
from grail.core.randomness import sample
from grail.core.store import Store
from grail.jobs.config import Config
from grail.logs.reading import load
from grail.policies.pool import HeldOut
from grail.policies.registry import load_policy
from grail.policies.utility import family
from grail.policies.utility.specification import specify
from grail.training.recipes import Recipe, fit_policy
from tests.policies.tastes import market
from tests.worlds import shop

QUICK = {"auto": {"members": ["position", "logit", "trees"]}, "trees": {"rounds": 20}}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    settings = {"folds": 2, "compare": [], "refits": 1, "retrieval": {"trees": 1}}
    return folder, api.run(shop(people=60, decline=-3), folder, **QUICK, **settings)


def weighting(random_utility=(), **logits):
    """Of members that each see some of two causes of 4,000 choices. `logits` gives the weights on them."""
    draws = np.random.default_rng(0)
    causes = draws.normal(size=(3, 4000, 4))  # the third causes nothing
    chosen = sample(softmax(causes[0] + causes[1], axis=1), draws.random(4000))
    chances = {name: softmax(np.tensordot(own, causes, 1), axis=1) for name, own in logits.items()}
    return HeldOut(chances, np.ones((4000, 4), bool), chosen).weighting(list(random_utility), {})


def test_the_true_model_takes_the_weight_and_a_useless_one_gets_none():
    members = weighting(true=[1, 1, 0], half=[1, 0, 0], noise=[0, 0, 3])["members"]
    assert members["true"]["weight"] == pytest.approx(1, abs=0.05)
    assert members["half"]["weight"] == members["noise"]["weight"] == members["noise"]["worth"] == 0


def test_members_that_know_different_things_beat_each_alone():
    found = weighting(first=[0.85, 0, 0], second=[0, 0.85, 0])
    for member in found["members"].values():
        assert found["log_loss"] < member["log_loss"] - 0.1 and member["worth"] > 0.1


def test_what_ifs_are_weighted_among_the_random_utility_members_alone():
    found = weighting(["half", "noise"], true=[1, 1, 0], half=[0.85, 0, 0], noise=[0, 0, 3])
    weights = {name: member["utility_weight"] for name, member in found["members"].items()}
    assert weights == pytest.approx({"true": 0, "half": 1, "noise": 0}, abs=0.03)
    assert found["utility_log_loss"] > found["log_loss"] + 0.1


def test_inner_splits_keep_people_whole_or_go_forward_in_time():
    choices = load(shop(people=30)).choices()
    choices = replace(choices, time=np.random.default_rng(0).integers(50, size=len(choices)).astype(float))
    by_person, forward = (inner_splits(choices, 0, forward=one) for one in (False, True))
    assert sorted(np.concatenate([held for _, held in by_person])) == list(range(len(choices)))
    assert not any(
        {*choices.states.person[kept]} & {*choices.states.person[held]} for kept, held in by_person
    )
    assert len(forward) == 3
    assert all(choices.time[kept].max() < choices.time[held].min() for kept, held in forward)


def test_items_turn_over_only_where_new_ones_keep_coming():
    events = shop(people=10, steps=20).eval("time = step")
    assert not items_turn_over(load(events).choices())
    fleeting = events.assign(item_id=events["item_id"] + "-" + (events["step"] // 4).astype(str))
    assert items_turn_over(load(fleeting).choices())


def test_a_split_by_time_weights_the_pool_on_later_slates(tmp_path):
    events = shop(people=10, steps=25).eval("time = step")
    settings = {
        "compare": [],
        "refits": 0,
        "retrieval": {"trees": 1},
        "auto": {"members": ["position", "logit"]},
    }
    results = api.run(events, tmp_path, split="time", **settings)
    [tested] = results["choices"]["policies"]["auto"]["notes"]["weightings"]
    assert (tested["slates"], results["model"]["weighting"]["slates"]) == (90, 120)


@pytest.mark.parametrize(
    ("given", "policy"),
    [
        ({}, "auto"),
        ({"training": {}, "regularise": True, "folds": 2}, "auto"),
        ({"training": {"steps": 5}}, "grail"),
        ({"regularise": False}, "grail"),
        ({"policy": "auto", "training": {"steps": 5}}, "auto"),
    ],
)
def test_auto_is_the_default_unless_a_setting_trains_one_network(given, policy):
    config = Config.layered(given)
    assert config.policy == Config.layered(config.given()).policy == policy
    assert "grail" in config.recipes()


def test_the_results_and_the_report_say_what_each_member_gave(run):
    folder, results = run
    members = results.to_frame("members").set_index("member")
    assert members["weight"].idxmax() == "logit" and members["weight"].sum() == pytest.approx(1, abs=0.1)
    assert members.loc["position", "minus_pool"] > 0.1
    assert all(one["minus_pool"]["high"] > 0 for one in results["choices"]["policies"]["auto"]["members"])
    assert "What did each member of auto contribute?" in (folder / "report.html").read_text()


def test_a_stored_pool_keeps_every_member_and_its_refits_keep_the_weights(run):
    model, choices = api.Model(run[0]), load(shop(1, people=10, decline=-3)).choices()
    policy, [refit] = model.policy, model.refits
    assert list(policy.members) == QUICK["auto"]["members"] and policy.for_what_ifs() is None
    assert refit.weights == {name: weight for name, weight in policy.weights.items() if weight}
    assert 1e-3 < np.abs(predict(refit, choices) - predict(policy, choices)).max() < 0.3


@pytest.mark.parametrize("damage", ["../../baselines/logit", -1])
def test_a_damaged_pool_is_refused(run, tmp_path, damage):
    store = Store(tmp_path)
    store.upload(run[0] / "model/policy")
    stored = json.loads((tmp_path / "pool.json").read_text())
    if isinstance(damage, str):
        stored["members"].append(damage)
    else:
        stored["weighting"]["members"]["logit"]["weight"] = damage
    store.write_json("pool.json", stored)
    with pytest.raises(InputError, match=r"unknown member|weights are not"):
        load_policy(store)


def test_only_a_fit_with_the_same_settings_stands_in_for_a_member():
    rows = Config(signs={"price": "free"}).recipes()
    assert rows["auto"].fits_alike(rows["supervised"]) and not Config().fits_alike(rows["logit"])
    assert not Config(policy="auto", training={"first_penalty": 18}).fits_alike(Recipe(policy="supervised"))
    assert not Config(trees={"depth": 2}).fits_alike(Recipe(policy="trees"))


def test_the_logits_of_a_pool_share_one_search_and_are_as_they_would_be_alone(monkeypatch):
    names, searches = ["conditional-logit", "mixed-logit", "latent-class"], []
    choices = load(market(people=40)).choices()
    monkeypatch.setattr(family, "specify", lambda *asked: searches.append(asked) or specify(*asked))
    members = fit_policy(Recipe(auto={"members": names}), choices).policy.members
    assert len(searches) == 1
    for name in names:
        alone = fit_policy(Recipe(policy=name), replace(choices)).policy
        np.testing.assert_array_equal(members[name].parameters, alone.parameters)
    signed = fit_policy(Recipe(policy=names[0], signs={"price": "free"}), choices).policy
    assert any(term.sign for term in members[names[0]].terms) and not any(term.sign for term in signed.terms)


def test_grail_joins_on_request_and_brings_its_discriminator():
    recipe = Recipe(policy="auto", auto={"members": ["position"], "also": ["grail"]}, training={"steps": 5})
    fitted = fit_policy(recipe, load(shop(people=25)).choices())
    assert list(fitted.policy.members) == ["position", "grail"] and fitted.discriminator


def test_one_persons_log_is_pooled_without_the_members_that_need_more():
    seen, unseen = (load(shop(seed, people=1, steps=60)).choices() for seed in (0, 1))
    policy = fit_policy(Recipe(), seen).policy
    assert {"trees", "supervised"} <= set(policy.left_out)
    assert log_losses(predict(policy, unseen), unseen.chosen).mean() < np.log(3) - 0.1


@pytest.mark.parametrize("member", ["auto", "knn", "silicon", "logti"])
def test_a_member_that_cannot_be_pooled_is_refused(member):
    with pytest.raises(InputError, match=f"'{member}' cannot be in the pool"):
        Config.layered({"auto": {"also": [member]}})
