import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.core.records import History
from grail.core.store import Store
from grail.examples.world import example_world, true_outcome
from grail.logs.reading import load
from grail.outcomes.fitting import fit_predictor, inverse_propensity_weights, supports_outcomes
from grail.outcomes.inputs import final_states
from grail.outcomes.predictor import load_predictor, predicted_outcomes
from grail.outcomes.settings import PredictorSettings
from tests.causal import trial_worlds

LINEAR = PredictorSettings(model="linear", refits=0)


@pytest.fixture(scope="module")
def world():
    return example_world(0)


@pytest.fixture(scope="module")
def dataset(world):
    return load(world.data)


@pytest.fixture(scope="module")
def predictor(dataset):
    return fit_predictor(dataset)


def survey(description=None, **columns):
    people = pd.DataFrame(columns).rename_axis("person_id").reset_index()
    return load({"people": people, "description": description})


def watching_only(states, stance):
    """Everyone watches as many items as in the log, and all have this stance."""
    alike = np.flatnonzero(states.tables.items["stance"] == stance)
    items = np.random.default_rng(0).choice(alike, states.history.item.shape)
    never = np.zeros(items.shape, dtype=bool)
    return replace(
        states, history=History(items, np.full_like(items, -1), np.ones_like(items), never, ~never)
    )


def test_final_states_hold_each_whole_history_and_none_for_a_person_with_no_events():
    events = pd.DataFrame({"person_id": ["a"] * 25 + ["c"], "step": range(26), "item_id": "x", "chosen": 1})
    dataset = load({"events": events, "people": pd.DataFrame({"person_id": list("abcd")})})
    assert final_states(dataset).history.taken.sum(axis=1).tolist() == [25, 0, 1, 0]


@pytest.mark.parametrize("model", ["linear", "knn", "xgboost"])
def test_no_model_flattens_the_effect_of_what_was_watched(dataset, model):
    predictor = fit_predictor(dataset, PredictorSettings(model=model))
    pro, anti = (watching_only(final_states(dataset), stance) for stance in ("for", "against"))
    main, *refits = (predictor.expected(pro) - predictor.expected(anti)).mean(axis=1)
    assert main == pytest.approx((true_outcome(pro) - true_outcome(anti)).mean(), rel=0.2)
    assert len(refits) == 20
    assert 0.005 < np.std(refits) < 0.03  # least squares has a standard error of 0.011 here


def test_the_linear_model_is_kept_unless_another_is_clearly_better(predictor):
    draws = np.random.default_rng(0)
    age = draws.uniform(-1, 1, 400)
    curved = survey(age=age, outcome_post=age**2 + draws.normal(0, 0.1, 400))
    assert predictor.summary()["model"] == "linear"
    assert fit_predictor(curved, PredictorSettings(refits=0)).summary()["model"] != "linear"


@pytest.mark.parametrize("model", ["linear", "knn", "xgboost"])
def test_a_stored_predictor_gives_the_same_answers_in_batches_of_any_size(dataset, model, tmp_path):
    fitted = fit_predictor(dataset.subset(np.arange(100)), PredictorSettings(model=model, refits=2))
    fitted.save(Store(tmp_path))
    loaded, states = load_predictor(Store(tmp_path)), final_states(dataset)[100:130]
    singly = np.hstack([loaded.expected(states[row : row + 1]) for row in range(len(states))])
    assert np.array_equal(singly, fitted.expected(states))
    pd.testing.assert_frame_equal(predicted_outcomes(loaded, dataset), predicted_outcomes(fitted, dataset))
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".safetensors"}


def test_a_newer_format_is_refused(predictor, tmp_path):
    predictor.save(Store(tmp_path))
    manifest = tmp_path / "predictor.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="Upgrade"):
        load_predictor(Store(tmp_path))


def test_predictions_stay_inside_the_scale_and_chances_add_up(predictor, dataset):
    table = predicted_outcomes(predictor, dataset)
    assert list(table)[:7] == ["person_id", "prediction", "low", "high", "p_down", "p_same", "p_up"]
    assert table.eval("0 <= low <= prediction <= high <= 1").all()
    assert table.eval("p_down + p_same + p_up").to_numpy() == pytest.approx(1)
    assert table.eval("p_same + p_small + p_medium + p_large").to_numpy() == pytest.approx(1)
    at_the_floor = dataset.people["outcome_pre"].to_numpy() < 0.05
    assert at_the_floor.any()
    assert (table["p_down"][at_the_floor] == 0).all()


def test_arms_and_later_answers_do_not_reach_a_model_of_trajectories(predictor, world, dataset):
    blind = load(world.data | {"people": world.people.drop(columns=["arm", "outcome_post"])})
    pd.testing.assert_frame_equal(
        predicted_outcomes(predictor, blind), predicted_outcomes(predictor, dataset)
    )


def test_another_log_may_have_new_categories_new_items_and_gaps(predictor, caplog):
    other = example_world(5, people=400)
    people = other.people.assign(interest="gardening").drop(columns="age")
    people.loc[:199, "outcome_pre"] = np.nan
    renamed = {
        name: getattr(other, name).assign(item_id=lambda t: "new" + t["item_id"])
        for name in ("events", "items")
    }
    table = predicted_outcomes(predictor, load(other.data | renamed | {"people": people}))
    covered = people["outcome_post"].between(table["low"], table["high"])
    assert covered[:200].mean() == pytest.approx(0.9, abs=0.06)
    assert covered[200:].mean() == pytest.approx(0.9, abs=0.06)
    assert table["p_up"].isna().tolist() == people["outcome_pre"].isna().tolist()
    assert "fitted with age, which this log lacks" in caplog.text


def test_without_events_the_arm_is_the_exposure_and_without_a_scale_nothing_is_clipped():
    treated = np.arange(200) % 2
    after = 40 + 5 * treated + np.random.default_rng(0).normal(size=200)
    dataset = survey(arm=np.array(["a", "b"])[treated], outcome_post=after)
    predictor = fit_predictor(dataset, LINEAR)
    means = (
        predicted_outcomes(predictor, dataset)["prediction"].groupby(dataset.people["arm"].to_numpy()).mean()
    )
    assert means.to_numpy() == pytest.approx([40, 45], abs=0.3)
    assert not predictor.uses_trajectory


def test_a_log_of_outcomes_alone_predicts_their_mean():
    dataset = survey(outcome_post=np.arange(30.0))
    assert predicted_outcomes(fit_predictor(dataset), dataset)["prediction"].to_numpy() == pytest.approx(14.5)


def test_on_a_scale_with_few_steps_most_people_are_expected_to_stay():
    draws = np.random.default_rng(0)
    before = draws.integers(2, 7, 600)
    after = before + draws.choice([-1, 0, 1], 600, p=[0.1, 0.7, 0.2])
    dataset = survey({"outcome": {"min": 1, "max": 7}}, outcome_pre=before, outcome_post=after)
    chances = predicted_outcomes(fit_predictor(dataset, LINEAR), dataset)[["p_down", "p_same", "p_up"]]
    assert chances.mean().to_numpy() == pytest.approx([0.1, 0.7, 0.2], abs=0.05)
    coarse = fit_predictor(dataset, LINEAR.model_copy(update={"thresholds": (2, 3, 4)}))
    assert predicted_outcomes(coarse, dataset)["p_same"].mean() > 0.98


@pytest.mark.parametrize(
    ("columns", "reason"),
    [
        ({"age": range(40)}, "No person has an outcome_post"),
        ({"outcome_post": range(12)}, "needs 30 people with an outcome_post, and has 12"),
        ({"outcome_post": [1] * 40}, "same outcome_post"),
    ],
)
def test_a_log_that_cannot_be_fitted_is_told_why(columns, reason):
    assert not supports_outcomes(survey(**columns))
    with pytest.raises(InputError, match=reason):
        fit_predictor(survey(**columns))


def test_an_outcome_pre_that_was_measured_afterwards_is_no_starting_point():
    after = np.random.default_rng(0).normal(size=100)
    dataset = survey({"roles": {"after": ["outcome_pre"]}}, outcome_pre=after, outcome_post=after)
    assert predicted_outcomes(fit_predictor(dataset, LINEAR), dataset)["prediction"].nunique() == 1


def test_auto_never_keeps_a_row_for_each_person(predictor):
    assert set(predictor.summary()["candidates"]) == {"linear", "xgboost"}


def test_every_category_that_five_people_hold_is_used():
    draws = np.random.default_rng(0)
    town, levels = np.arange(600) % 60, draws.normal(size=60)
    dataset = survey(town=[f"t{one}" for one in town], outcome_post=levels[town] + draws.normal(0, 0.3, 600))
    predicted = predicted_outcomes(fit_predictor(dataset, LINEAR), dataset)["prediction"]
    assert np.sqrt(np.mean((predicted - levels[town[dataset.people.index.astype(int)]]) ** 2)) < 0.15


def test_a_cluster_with_no_weight_is_never_all_of_a_refit():
    school = np.arange(90) % 3
    dataset = survey(
        {"design": {"cluster": "school"}},
        school=school,
        weight=1.0 * (school == 0),
        outcome_post=np.arange(90.0),
    )
    assert np.isfinite(
        fit_predictor(dataset, PredictorSettings(model="linear")).expected(final_states(dataset))
    ).all()


def test_thresholds_must_rise():
    with pytest.raises(InputError, match="thresholds must be above 0 and rise"):
        PredictorSettings.parse({"thresholds": [0.2, 0.1, 0.3]}, "settings")


def test_weights_from_logged_propensities_undo_a_slanted_recommender(dataset):
    slanted = dataset.subset(np.flatnonzero(dataset.people["arm"] == "leans_for"))
    shown_for = (dataset.tables.items["stance"].to_numpy()[slanted.choices().slates.item] == "for").reshape(
        -1, 24
    )
    weights, source = inverse_propensity_weights(slanted)
    assert source == "logged"
    assert shown_for.mean() > 0.58
    assert np.average(shown_for.mean(axis=1), weights=weights) == pytest.approx(0.5, abs=0.025)


def test_estimated_weights_balance_arms_and_change_the_fit():
    draws = np.random.default_rng(0)
    age = draws.normal(size=1500)
    treated = draws.random(1500) < 1 / (1 + np.exp(-age))
    dataset = survey(age=age, arm=np.where(treated, "a", "b"), outcome_post=age**2)
    weights, source = inverse_propensity_weights(dataset)
    in_a, ages = dataset.people["arm"] == "a", dataset.people["age"]
    assert source == "estimated"
    assert ages[in_a].mean() > 0.3
    assert np.average(ages[in_a], weights=weights[in_a]) == pytest.approx(0, abs=0.12)
    weighted = LINEAR.model_copy(update={"inverse_propensity": True})
    fits = [fit_predictor(dataset, each).expected(final_states(dataset)) for each in (LINEAR, weighted)]
    assert not np.allclose(*fits)
    with pytest.raises(InputError, match="need a propensity for every slate, or an arm"):
        fit_predictor(survey(outcome_post=age), weighted)


def test_exposure_is_the_same_alone_as_among_the_inputs_when_a_column_is_absent(predictor, world):
    states = final_states(load(world.data | {"items": world.items.drop(columns="stance")}))
    inputs = predictor.manifest.inputs
    np.testing.assert_array_equal(
        predictor.exposure(states)[:, :-2], inputs.encode(states)[:, inputs.exposure]
    )


def test_refits_resample_clusters_whether_they_are_declared_or_not():
    data, _ = trial_worlds.clusters(np.random.default_rng(0))
    undeclared, _ = trial_worlds.clusters(np.random.default_rng(0), declared=False)
    settings = PredictorSettings(model="linear", refits=3)
    one, other = (
        fit_predictor(load(each), settings).regression.linear.coefficients for each in (data, undeclared)
    )
    assert len(one) > 1 and one == pytest.approx(other)
