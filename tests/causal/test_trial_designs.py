"""Blocks, clusters and dropout, against values worked out another way."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import linalg

from grail.causal.contrasts import arm_contrasts, attrition_bounds
from grail.causal.effects import arm_effects
from grail.causal.trial import read_trial
from grail.core.errors import InputError
from grail.logs.audit import cluster_column, undeclared_clusters
from grail.logs.reading import load
from tests.benchmarks.coverage.scoring import coverage
from tests.benchmarks.coverage.trials import DESIGNS
from tests.causal import trial_worlds as worlds
from tests.sections import section


@pytest.fixture
def draws():
    return np.random.default_rng(1000)


def contrast(data):
    return arm_contrasts(read_trial(load(data))).iloc[0]


def test_blocks_count_by_their_size_and_not_by_how_evenly_they_were_split(draws):
    data, _ = worlds.unequal_blocks(draws)
    cells = data["people"].groupby(["site", "arm"])["outcome_post"]
    shares = data["people"]["site"].value_counts(normalize=True)
    means, variances = cells.mean().unstack(), (cells.sem() ** 2).unstack()
    row = contrast(data)
    assert row["estimate"] == pytest.approx(shares @ (means["new"] - means["control"]))
    assert row["se"] == pytest.approx(np.sqrt(shares**2 @ variances.sum(axis="columns")))


def test_with_survey_weights_a_blocks_size_is_its_weight(draws):
    data, _ = worlds.unequal_blocks(draws, weighted=True)
    people = data["people"].eval("total = weight * outcome_post")
    sums = people.groupby(["site", "arm"])[["total", "weight"]].sum()
    means = (sums["total"] / sums["weight"]).unstack()
    sizes = people.groupby("site")["weight"].sum()
    assert contrast(data)["estimate"] == pytest.approx(
        np.average(means["new"] - means["control"], weights=sizes)
    )


def test_small_blocks_count_by_size_too_and_those_that_lack_an_arm_are_left_out(draws):
    data, _ = worlds.small_blocks(draws)
    people = data["people"].query("block >= 6")
    means = people.groupby(["block", "arm"])["outcome_post"].mean().unstack()
    results = arm_effects(load(data))
    [row] = results["contrasts"]
    expected = np.average(means["new"] - means["control"], weights=people.groupby("block").size())
    assert (row["estimate"], row["n"]) == pytest.approx((expected, len(people)))
    assert "Some strata lack an arm" in results["warnings"][0]


def test_clusters_get_cr2_errors_and_bell_mccaffrey_degrees_of_freedom(draws):
    data, _ = worlds.clusters(draws, count=8, treated_count=3, spread=0.8)
    people = data["people"]
    design = np.column_stack([people["arm"] == "new", np.ones(len(people)), people["outcome_pre"]])
    influence = np.linalg.pinv(design)
    leftover = np.eye(len(people)) - design @ influence
    scores = np.array(
        [
            influence[0, rows] @ linalg.inv(linalg.sqrtm(leftover[np.ix_(rows, rows)])) @ leftover[rows]
            for rows in people.groupby("school").indices.values()
        ]
    )
    spread = np.linalg.eigvalsh(scores @ scores.T)
    outcomes = people["outcome_post"].to_numpy()
    expected = [
        influence[0] @ outcomes,
        np.linalg.norm(scores @ outcomes),
        spread.sum() ** 2 / (spread @ spread),
    ]
    assert contrast(data)[["estimate", "se", "df"]].tolist() == pytest.approx(expected)


def test_an_arm_of_one_cluster_has_no_interval(draws):
    row = contrast(worlds.clusters(draws, count=5, treated_count=1)[0])
    assert np.isnan(row["se"]) and np.isfinite(row["estimate"])


def test_undeclared_clusters_get_the_same_interval_and_are_named(draws):
    data, _ = worlds.clusters(draws)
    undeclared = load(data | {"description": {"design": {"randomised_within": []}}})
    results = arm_effects(undeclared)
    assert results["contrasts"][0]["low"] == pytest.approx(contrast(data)["low"])
    assert (results["cluster"], results["clusters"]) == ("school", 20)
    assert [finding.message for finding in undeclared_clusters(undeclared)] == results["warnings"][:1]
    assert not list(undeclared_clusters(load(data)))


def test_the_column_that_was_assigned_is_found_among_its_classes_and_traits(draws):
    school = np.arange(600) // 30
    arms = pd.Series(draws.permutation(20)[school] % 2)
    arms[::40] = 1 - arms[::40]  # a few people changed arm
    columns = {"class": np.arange(600) // 10, "staff": np.arange(20).clip(max=18)[school], "school": school}
    table = pd.DataFrame(columns, dtype=float).astype({"school": "str"})
    assert cluster_column(arms, table) == "school"
    assert (
        cluster_column(pd.Series(np.arange(200) // 2 % 2), pd.DataFrame({"home": np.arange(200) // 2}))
        == "home"
    )


def test_ids_and_columns_that_follow_from_the_arm_are_not_clusters(draws):
    arms, sex = pd.Series(draws.choice(list("abcd"), 600)), pd.Series(draws.choice(list("fm"), 600))
    columns = {
        "id": np.arange(600).clip(max=597),
        "copy": arms.str.upper(),
        "treated": arms != "a",
        "sex": sex,
        "cell": arms + sex,
        "video": pd.Series(draws.choice(list("xyz"), 600)).where(arms == "b"),
        "minutes": (10 * arms.map(ord) + draws.normal(size=600)).round(1),
        "postcode": draws.integers(400, size=600),
    }
    assert cluster_column(arms, pd.DataFrame(columns)) is None
    rare = pd.Series(draws.random(600) < 0.03)
    assert cluster_column(rare, pd.DataFrame(columns)) is None


def test_balance_and_attrition_allow_for_clusters(draws):
    data, _ = worlds.clusters(draws)
    people = data["people"]
    level = draws.normal(size=20)[people["school"]] + 0.4 * (people["arm"] == "new")
    people["income"] = level + draws.normal(0, 0.3, 600)
    unlucky = people["school"].isin(people.query("arm == 'new'")["school"].unique()[:2])
    people.loc[unlucky & (people.index % 10 > 0), "outcome_post"] = np.nan
    whole = arm_effects(load(data))
    singly = arm_effects(load({"people": people.drop(columns="school")}))
    assert (whole["balance"]["uneven"], whole["attrition"]["uneven"]) == ([], False)
    assert "income" in singly["balance"]["uneven"] and singly["attrition"]["uneven"]


def test_unequal_dropout_costs_the_label_and_gives_lees_bounds():
    """The control arm keeps 80 of 100, so the 20 highest or lowest of the other's 100 are trimmed."""
    outcome = np.concatenate([np.arange(100.0), np.arange(80.0), np.full(20, np.nan)])
    results = json.loads(json.dumps(arm_effects(load(worlds.trial(np.arange(200) < 100, outcome)))))
    [row] = results["contrasts"]
    assert (row["basis"], row["caveat"]) == ("descriptive", "unequal dropout")
    assert row["low"] < row["estimate"] == pytest.approx(10)
    assert (row["attrition_treatment"], row["attrition_reference"]) == pytest.approx((0, 0.2))
    assert (row["bound_low"], row["bound_high"]) == pytest.approx((0, 20))
    assert row["bound_ci_low"] < 0 and row["bound_ci_high"] > 20
    page = section("effects.html", results)
    assert "are associations" in page and "Bounds on the effect" in page


def test_a_weight_of_zero_for_those_who_were_lost_does_not_hide_them():
    outcome = np.concatenate([np.arange(100.0), np.arange(70.0), np.full(30, np.nan)])
    data = worlds.trial(np.arange(200) < 100, outcome)
    data["people"]["weight"] = 1.0 * data["people"]["outcome_post"].notna()
    [row] = arm_effects(load(data))["contrasts"]
    assert (row["caveat"], row["attrition_reference"]) == ("unequal dropout", pytest.approx(0.3))


def test_a_gap_in_losses_too_small_to_detect_is_said_to_matter_if_it_could():
    outcome = np.concatenate([np.linspace(-1, 1, 100) + 0.2, np.linspace(-1, 1, 100)])
    outcome[[*range(4), *range(5, 200, 10)]] = np.nan
    results = arm_effects(load(worlds.trial(np.arange(200) < 100, outcome)))
    assert results["contrasts"][0]["basis"] == "randomised"
    assert "Dropout could account for 1 of the clear contrasts" in results["warnings"][-1]


def test_bounds_turn_round_with_the_reference(draws):
    trial = read_trial(load(worlds.dropout(draws)[0]))
    one, other = (attrition_bounds(trial, arm_contrasts(trial, arm)).iloc[0] for arm in ("control", "new"))
    ends = ["bound_ci_low", "bound_low", "bound_high", "bound_ci_high"]
    assert one[ends].tolist() == pytest.approx((-other[ends[::-1]]).tolist())
    assert one[ends].is_monotonic_increasing


def test_only_the_contrasts_of_an_arm_that_lost_more_lose_the_label_in_every_group():
    arm = np.resize(list("abc"), 900)
    people = pd.DataFrame({"arm": arm, "site": np.arange(900) < 30, "outcome_post": np.sin(np.arange(900))})
    people.loc[(people.index // 3 % 10 == 0) | ((arm == "c") & (people.index > 600)), "outcome_post"] = np.nan
    data = {"people": people.rename_axis("person_id"), "description": {"design": {"randomised_within": []}}}
    table = arm_contrasts(read_trial(load(data), "site"))
    assert (table["basis"] == "descriptive").tolist() == (table["treatment"] == "c").tolist()
    assert len(table) == 6


def test_an_outcome_pre_that_was_measured_after_is_not_adjusted_for(draws):
    data, _ = worlds.measured_after(draws)
    means = data["people"].groupby("arm")["outcome_post"].mean()
    results = arm_effects(load(data))
    assert results["contrasts"][0]["estimate"] == pytest.approx(means["new"] - means["control"])
    assert not results["adjusted"]


def test_strata_that_were_measured_after_are_not_a_design(draws):
    data, _ = worlds.unequal_blocks(draws)
    data["description"]["roles"]["after"] = ["site"]
    assert contrast(data)["basis"] == "descriptive"


def test_results_hold_no_arm_or_trait_of_fewer_than_five(draws):
    data, _ = worlds.binary(draws)
    people = data["people"].assign(rare=np.arange(200) < 3, age=draws.normal(size=200))
    people.loc[196:, "arm"] = "secret"
    results = arm_effects(load(data | {"people": people}))
    assert "secret" not in json.dumps(results)
    assert [row["attribute"] for row in results["balance"]["attributes"]] == ["age"]
    tiny = arm_effects(load(data | {"people": people.groupby("arm").head(4)}))
    assert tiny["contrasts"] == tiny["attrition"]["arms"] == []
    assert "too small to compare" in section("effects.html", tiny)


def test_a_cluster_must_be_a_column_of_the_people(draws):
    data, _ = worlds.binary(draws)
    with pytest.raises(InputError, match=r"names.*'school'"):
        contrast(data | {"description": {"design": {"cluster": "school"}}})


@pytest.mark.parametrize(
    "design", ["100 pairs, survey weights", "20 clusters, undeclared", "unequal dropout"]
)
def test_intervals_cover_the_truth(design):
    """A sound 95% interval misses more than 3 of 15 once in 180 runs. The benchmark has many more worlds."""
    assert coverage(DESIGNS[design], range(15))["covered"].item() >= 12 / 15
