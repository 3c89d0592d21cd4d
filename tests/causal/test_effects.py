import json

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from grail import api
from grail.causal.contrasts import arm_contrasts
from grail.causal.effects import arm_effects
from grail.causal.trial import read_trial
from grail.core.errors import InputError
from grail.logs.reading import load
from tests.sections import section

RANDOMISED = {"design": {"randomised_within": []}}
PUBLISHED = {
    ("1", "pro_31", "pro_22"): 0.0053,
    ("3", "anti_31", "anti_22"): 0.0312,
    ("2", "pro_31", "pro_22"): 0.0036,
    ("2", "anti_31", "anti_22"): 0.0464,
    ("2", "anti_31", "pro_31"): 0.0623,
    ("2", "anti_22", "pro_22"): 0.0195,
}


@pytest.fixture
def people():
    draws = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "person_id": range(600),
            "arm": draws.choice(["a", "b", "c"], 600),
            "site": draws.choice([2, 10], 600),
            "outcome_pre": draws.normal(size=600),
        }
    )
    return table.assign(outcome_post=table["outcome_pre"] + (table["arm"] == "b") + draws.normal(size=600))


def effects(people, description=RANDOMISED, **options):
    results = arm_effects(load({"people": people, "description": description}), **options)
    return json.loads(json.dumps(results, allow_nan=False))


def contrasts(people, description=RANDOMISED, **options):
    return pd.DataFrame(effects(people, description, **options)["contrasts"])


def test_the_wage_trial_gives_its_published_effects(real_data):
    results = arm_effects(load(real_data / "wage-panel"), by="tercile")
    found = {}
    for row in results["contrasts"]:
        found[row["group"], row["treatment"], row["reference"]] = row["estimate"]
        found[row["group"], row["reference"], row["treatment"]] = -row["estimate"]
    assert {key: found[key] for key in PUBLISHED} == pytest.approx(PUBLISHED, abs=0.004)
    assert {row["basis"] for row in results["contrasts"]} == {"randomised"}
    assert results["warnings"] == []


def test_contrasts_are_those_of_a_weighted_regression_on_cells_with_robust_errors(people):
    people["weight"] = np.random.default_rng(1).uniform(0.2, 3, len(people))
    fit = smf.wls("outcome_post ~ 0 + C(site):arm + outcome_pre", people, weights=people["weight"]).fit(
        cov_type="HC2"
    )
    table = contrasts(people, by="Site")
    assert table["group"].tolist() == ["2"] * 3 + ["10"] * 3
    for row in table.itertuples():
        cells = (
            fit.params.index == f"C(site)[{row.group}]:arm[{arm}]" for arm in (row.treatment, row.reference)
        )
        expected = fit.t_test(next(cells).astype(float) - next(cells))
        assert (row.estimate, row.se) == pytest.approx((expected.effect.item(), expected.sd.item()))
    ordered = table.sort_values("p")
    assert ordered["p_holm"].tolist() == pytest.approx(
        (ordered["p"] * np.arange(6, 0, -1)).cummax().clip(upper=1).tolist()
    )


def test_arms_are_compared_only_where_both_were_drawn(people):
    people = people[(people["arm"] == "b") | ((people["arm"] == "a") == (people["site"] == 2))].copy()
    people["outcome_post"] += 5 * (people["site"] == 10)
    table = contrasts(people, {"design": {"randomised_within": ["site"]}}).set_index(
        ["treatment", "reference"]
    )
    assert table["basis"].tolist() == ["randomised", "descriptive", "randomised"]
    assert table["estimate"].tolist() == pytest.approx([1, 5, -1], abs=0.4)
    assert table.loc[("b", "a"), "n"] == (people["site"] == 2).sum()


def test_matched_pairs_get_the_error_of_their_differences():
    after = np.random.default_rng(0).normal(size=(40, 2)) + np.arange(40)[:, None]
    pairs = pd.DataFrame({"pair": np.arange(80) // 2, "arm": ["a", "b"] * 40, "outcome_post": after.ravel()})
    [row] = effects(pairs.rename_axis("person_id"), {"design": {"randomised_within": ["pair"]}})["contrasts"]
    assert row["se"] == pytest.approx(pd.Series(after[:, 1] - after[:, 0]).sem())


@pytest.mark.parametrize("description", [{}, RANDOMISED | {"roles": {"after": ["site"]}}])
def test_without_a_design_or_within_a_later_measure_contrasts_are_descriptive(people, description):
    results = effects(people, description, by="site")
    assert {row["basis"] for row in results["contrasts"]} == {"descriptive"}
    assert "descriptive" in results["warnings"][0]


def test_the_checks_pass_a_clean_trial_and_catch_a_broken_one(people):
    assert effects(people)["warnings"] == []
    people["age"] = np.arange(600) % 40 + 8.0 * (people["arm"] == "c")
    people.loc[(people["arm"] == "a") & (people.index < 150), "outcome_post"] = np.nan
    results = effects(people)
    assert results["balance"]["uneven"] == ["age"]
    assert results["attrition"]["uneven"]
    assert results["left_out"] == {"outcome_post": results["attrition"]["arms"][0]["lost"]}


def test_people_without_an_earlier_answer_are_kept(people):
    people.loc[:99, "outcome_pre"] = np.nan
    first = contrasts(people, reference="b").iloc[0]
    assert (first["treatment"], first["reference"], first["n"]) == ("a", "b", (people["arm"] != "c").sum())
    assert first["low"] < -1 < first["high"]


@pytest.mark.parametrize("also_blank", [0, 0.2])
def test_an_arm_without_earlier_answers_is_compared_unadjusted(people, also_blank):
    # Elsewhere it is those with the highest outcomes who lack one, which must not be read into arm a.
    blank = (people["arm"] == "a") | (people["outcome_post"].rank(pct=True, ascending=False) <= also_blank)
    results = effects(people.assign(outcome_pre=people["outcome_pre"].mask(blank)))
    first, means = results["contrasts"][0], people.groupby("arm")["outcome_post"].mean()
    assert first["estimate"] == pytest.approx(means["b"] - means["a"])
    assert first["low"] < 1 < first["high"] and not first["adjusted"]
    assert any("not adjusted for outcome_pre" in warning for warning in results["warnings"])
    assert not any("no interval" in warning for warning in results["warnings"])


def test_the_table_of_effects_leaves_out_small_groups(people, tmp_path):
    people["site"] = people["site"].mask(people.index < 8, 4)
    api.effects({"people": people}, tmp_path / "effects.csv", by="site")
    assert set(pd.read_csv(tmp_path / "effects.csv")["group"]) == {2, 10}
    with pytest.raises(InputError, match="No contrast has 5 people on each side"):
        api.effects({"people": people.head(8)})


def test_a_small_arm_widens_the_interval_however_large_the_other_is():
    after = np.random.default_rng(0).normal(size=500)
    people = pd.DataFrame({"arm": ["a"] * 497 + ["b"] * 3, "outcome_post": after})
    row = arm_contrasts(read_trial(load({"people": people.rename_axis("person_id")}))).iloc[0]
    assert (row["high"] - row["estimate"]) / row["se"] == pytest.approx(4.3, abs=0.1)  # t on 2 degrees


def test_an_arm_of_one_person_has_no_interval(people):
    people.loc[0, "arm"] = "d"
    table = arm_contrasts(read_trial(load({"people": people})))
    assert table["se"].isna().sum() == 3
    assert table["se"].isna().tolist() == (table["treatment"] == "d").tolist()


@pytest.mark.parametrize(
    ("dropped", "options", "message"),
    [
        (["arm"], {}, "needs an arm column"),
        (["outcome_post"], {}, "needs an outcome_post column"),
        ([], {"by": "town"}, "Give --by an attribute of people: site, outcome_pre"),
        ([], {"by": "outcome_post"}, "Cannot compare arms by"),
        ([], {"by": "outcome_pre"}, "No value of 'outcome_pre' has people in two arms"),
        ([], {"reference": "z"}, "one of: a, b, c"),
    ],
)
def test_bad_input_is_explained(people, dropped, options, message):
    with pytest.raises(InputError, match=message):
        effects(people.drop(columns=dropped), **options)


def test_the_report_claims_an_effect_only_for_randomised_arms_and_keeps_text_as_text(people):
    people["arm"] = people["arm"].replace("b", "b<i>")
    people.loc[0, ["arm"]], people.loc[1, "outcome_post"] = "d", np.nan
    randomised, descriptive = (
        section("effects.html", effects(people, each, by="site")) for each in (RANDOMISED, {})
    )
    clear = (contrasts(people, by="site")["p_holm"] < 0.05).sum()
    assert f"The arm changed outcome in {clear} of 6 randomised contrasts" in randomised
    assert "b&lt;i&gt;" in randomised
    assert "They are not effects" in descriptive
