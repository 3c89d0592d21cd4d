"""Simulated effects in worlds whose truth is known. The benchmark of coverage runs many more of each."""

from dataclasses import replace

import numpy as np
import pytest

from grail import api
from grail.core.errors import AuditError, InputError
from grail.core.protocols import Trajectories
from grail.logs.reading import load
from grail.outcomes.terms import lengths
from grail.simulation.rollouts import Population
from tests.benchmarks.coverage.simulated import DESIGNS, TRIAL
from tests.benchmarks.coverage.video_worlds import Feed, World

QUICK = {"policy": "position", "refits": 3, "retrieval": {"embedding_model": None, "trees": 2}}
FEEDS = [Feed().scenario("even"), Feed(pro=3).scenario("tilted")]


def precise(name, **changes):
    """With so little noise that one world shows a bias."""
    design = DESIGNS[name]
    return replace(design, world=replace(design.world, **{"noise": 0.03} | changes))


@pytest.mark.parametrize(
    "name",
    [
        "linear in the share",
        "dose, 3 steps against 9",
        "one session of four",
        "threshold",
        "saturating",
        "survey weights, and groups that differ",
    ],
)
def test_the_effect_is_right_whatever_its_form(name):
    for found in precise(name)(seed=0):
        assert found.value == pytest.approx(found.truth, rel=0.15, abs=0.004), found.estimand
        assert found.high - found.low < 0.4 * abs(found.truth) + 0.015, found.estimand


@pytest.mark.parametrize(
    "name", ["trial among other items, on which the effect depends", "two shares that act together"]
)
def test_the_effect_is_right_where_two_attributes_act_only_together(name):
    [found] = precise(name, people=600)(seed=0)
    assert found.low < found.truth < found.high < 2 * found.truth
    assert not found.checked  # the scenarios lie far from any arms


def test_with_declines_the_amount_watched_and_the_share_chosen_are_right():
    for found in precise("declines", people=200)(seed=0):
        assert found.low < found.truth < found.high < 2 * found.truth
        assert found.value == pytest.approx(found.truth, rel=0.25)


def test_where_the_log_cannot_tell_share_from_amount_the_interval_covers_both():
    [found] = precise("dose, longer than any logged session")(seed=0)
    assert found.low < found.truth / 2 < found.truth < found.high


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("trial, true effect overstated by a hidden cause", "imprecise"),
        ("trial, no effect and a hidden cause", "contradicted"),
        ("trial of something else, no effect and a hidden cause", "other arms"),
    ],
)
def test_a_wrong_effect_keeps_its_number_as_an_association(name, result):
    difference = DESIGNS[name].simulate(seed=0)
    assert difference["outcome"]["low"] > DESIGNS[name].truths["effect"]
    assert (difference["basis"], difference["check"]["result"]) == ("association", result)


@pytest.mark.parametrize(
    ("changes", "result"),
    [
        ({"people": 150}, "imprecise"),
        ({"arms": {"even": Feed(), "tilted": Feed(pro=1.7)}, "noise": 0.03}, "beyond arms"),
    ],
)
def test_a_right_effect_is_not_checked_by_a_trial_that_could_not_have_refuted_it(changes, result):
    design = DESIGNS["trial, true effect"]
    assert replace(design, world=replace(TRIAL, **changes)).simulate(seed=0)["check"]["result"] == result


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    data = replace(TRIAL, people=400, noise=0.05).data(seed=0)
    return api.train(data, tmp_path_factory.mktemp("model"), **QUICK), data


def test_a_right_effect_is_checked_whatever_the_number_simulated(trial, tmp_path):
    few, many = (api.simulate(*trial, tmp_path / str(n), scenario=FEEDS, people=n) for n in (10, 400))
    [difference] = many["differences"]
    assert difference["basis"] == "checked"
    assert difference["check"] == few["differences"][0]["check"]
    assert difference["outcome"]["low"] <= difference["check"]["trial"]["low"]
    assert "would lead to higher" in many["verdict"]["headline"]
    assert all(group["people"] >= 5 for group in few["differences"][0]["subgroups"])


def test_people_who_never_saw_a_slate_do_not_contradict_a_right_effect(trial, tmp_path):
    model, data = trial
    people, events = data["people"].copy(), data["events"]
    absent = people.index % 2 == 0
    people.loc[absent, "outcome_post"] = people["outcome_pre"] + 0.45
    people.loc[[1, 3], "arm"] = "pilot"
    halved = data | {
        "people": people,
        "events": events[events["person_id"].isin(people["person_id"][~absent])],
    }
    results = api.simulate(model, halved, tmp_path, scenario=FEEDS, people=10)
    [contrast] = results["randomised"]
    assert contrast["simulated"] == pytest.approx(contrast["estimate"], abs=0.05)
    assert results["differences"][0]["check"]["result"] == "beyond arms"
    assert "pilot" not in (tmp_path / "results.json").read_text()


def test_no_claim_is_made_about_lengths_that_the_log_lacks(trial, tmp_path):
    scenarios = [Feed(steps=2).scenario("short"), Feed(steps=9).scenario("long")]
    verdict = api.simulate(*trial, tmp_path, scenario=scenarios, people=15)["verdict"]
    assert verdict["headline"].startswith("The log cannot tell whether")
    assert any("Real people chose 6 items in all" in caution for caution in verdict["cautions"])


def test_a_blank_weight_stops_a_simulation(trial, tmp_path):
    model, data = trial
    weighted = data | {"people": data["people"].assign(weight=[np.nan] * 3 + [1.0] * 397)}
    with pytest.raises(InputError, match=r"3 of the 400 people in .* have no weight"):
        api.simulate(model, weighted, tmp_path, scenario=FEEDS)


def test_a_simulation_audits_its_log(trial, tmp_path):
    model, data = trial
    leaky = data | {"events": data["events"].assign(seconds=lambda events: 30.0 * events["chosen"])}
    with pytest.raises(AuditError, match="seconds"):
        api.simulate(model, leaky, tmp_path, scenario=FEEDS)
    api.simulate(model, leaky, tmp_path, scenario=FEEDS, people=10, override_audit=True)
    assert "The audit of this log failed and was overridden" in (tmp_path / "report.html").read_text()


def test_a_simulated_session_stands_in_for_the_first_and_the_others_stay():
    population = Population(load(World(lambda one: one.share, people=5, later_sessions=2).data(0)), seed=0)
    person = np.arange(5)
    simulated = population.real(person, steps=2).actions
    trajectories = Trajectories(population.starts(person), simulated)
    assert population.afterwards(lengths, trajectories).tolist() == [[2 + 12, 0]] * 5
    latest = population.afterwards(lambda states: states.history.same_session, trajectories)
    assert latest.tolist() == [[False] * (latest.shape[1] - 6) + [True] * 6] * 5
