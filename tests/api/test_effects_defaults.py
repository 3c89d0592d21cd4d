"""What `effects` does with blanks, weights, clusters and leaks."""

import numpy as np
import pandas as pd
import pytest

from grail.api.simulation import effects
from grail.core.errors import AuditError, InputError
from grail.logs.reading import load
from grail.outcomes.fitting import inverse_propensity_weights
from tests.causal import trial_worlds as worlds


@pytest.fixture
def draws():
    return np.random.default_rng(1000)


def estimates(data, **options):
    return effects(data, scenario=worlds.TILTED, **options).set_index("estimator")


def covers(table, truth):
    return bool(((table["low"] < truth) & (truth < table["high"])).all())


def test_a_blank_propensity_leaves_out_that_person_alone(draws, caplog):
    data, truth = worlds.feed(draws)
    without = data | {name: data[name].query("person_id > 0") for name in ("events", "people")}
    data["events"].loc[0, "propensity"] = np.nan
    table, same = estimates(data), ["estimate", "low", "high", "difference", "n", "propensities"]
    pd.testing.assert_frame_equal(table[same], estimates(without)[same])
    assert covers(table, truth) and set(table["blank_propensity"]) == {1}
    assert "blank propensity: 1 of the people" in caplog.text

    dataset = load(data)
    weights, source = inverse_propensity_weights(dataset)
    assert source == "logged" and dataset.person_ids[weights == 0].tolist() == ["0"]


def test_intervals_hold_everyones_mean_when_one_kind_of_person_has_the_blanks(draws):
    data, truth = worlds.feed(draws, people=1500, personal=0)
    data["people"].loc[:499, "outcome_post"] += 1
    data["events"].loc[:999, "propensity"] = np.nan
    table = estimates(data).drop("clipped")
    assert table["estimate"].to_numpy() == pytest.approx(truth, abs=0.1)
    assert covers(table, truth + 1 / 3)


def test_intervals_allow_for_slates_whose_propensities_are_the_blank_ones(draws):
    data, truth = worlds.feed(draws, people=6000, personal=0)
    events = data["events"]
    events.loc[events["item_id"].isin(list("ace")) & (draws.random(12000) < 0.15), "propensity"] = np.nan
    table = estimates(data)
    assert set(table["caveat"]) == {"incomplete overlap"} and covers(table, truth)


def test_estimates_never_replace_logged_propensities(draws):
    data, _ = worlds.feed(draws, people=100)
    data["events"].loc[::2, "propensity"] = np.nan
    with pytest.raises(InputError, match="100 people have a slate with a blank propensity"):
        estimates(data)


def test_a_personalised_platform_with_no_propensities_is_refused(draws):
    data, _ = worlds.feed(draws, people=1000, steps=4, personal=1.5)
    with pytest.raises(InputError, match="depends on their earlier slates"):
        estimates(data | {"events": data["events"].drop(columns="propensity")})


def test_off_policy_estimates_use_survey_weights(draws):
    data, truth = worlds.feed(draws, people=2000, weighted=True)
    table = estimates(data).drop("clipped")
    assert table["estimate"].to_numpy() == pytest.approx(truth, abs=0.12)  # unweighted, it is 0.4 lower


def test_off_policy_errors_allow_for_clusters(draws):
    data, _ = worlds.feed(draws, schools=12)
    clustered, singly = (
        estimates(data | {"description": each, "people": data["people"].drop(columns=dropped)})
        for each, dropped in ((data["description"], []), ({}, ["school"]))
    )
    assert clustered.loc["self_normalised", "se"] > 2 * singly.loc["self_normalised", "se"]


def test_off_policy_estimates_are_marked_when_arms_lost_unequally(draws):
    data, _ = worlds.feed(draws)
    data["people"]["arm"] = np.resize(["a", "b"], 600)
    data["people"].loc[:200:2, "outcome_post"] = np.nan
    assert set(estimates(data)["caveat"]) == {"unequal dropout"}


def test_a_blank_weight_stops_unless_the_person_has_no_outcome(draws):
    data, _ = worlds.survey_weights(draws)
    data["people"].loc[:2, "weight"] = np.nan
    with pytest.raises(InputError, match="weight is blank for 3 of the people"):
        effects(data)
    data["people"].loc[:2, "outcome_post"] = np.nan
    assert effects(data)["n"].item() == 497


def test_the_audit_stops_only_the_estimates_that_a_leak_bears_on(draws, caplog):
    data, _ = worlds.feed(draws)
    people = data["people"].assign(arm=np.resize(["a", "b"], 600))
    leaky = data | {"people": people.assign(score=10 * people["outcome_post"] + 3)}
    assert effects(leaky)["audit_overridden"].tolist() == [False]
    assert "does not bear on the contrasts" in caplog.text
    for options in ({"scenario": worlds.TILTED}, {"by": "score"}):
        with pytest.raises(AuditError, match="score"):
            effects(leaky, **options)
    assert estimates(leaky, override_audit=True)["audit_overridden"].all()


def test_the_table_leaves_out_small_arms_and_says_so(draws, caplog):
    data, _ = worlds.binary(draws)
    data["people"].loc[:2, "arm"] = "pilot"
    table = effects(data)
    assert len(table) == 1 and "pilot" not in table.to_csv()
    assert "fewer than 5 people on a side are not shown: 2" in caplog.text
