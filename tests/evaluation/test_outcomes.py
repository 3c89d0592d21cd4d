import json

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from grail.core.errors import InputError
from grail.evaluation.outcomes import cross_validate_outcomes, score_outcomes
from grail.examples.world import NOISE, example_world
from grail.logs.reading import load
from grail.outcomes.fitting import fit_predictor
from grail.outcomes.predictor import predicted_outcomes
from grail.outcomes.settings import PredictorSettings
from tests.sections import section

LINEAR = PredictorSettings(model="linear", refits=0)


def test_on_the_wage_panel_errors_are_small_and_intervals_cover(real_data):
    results = cross_validate_outcomes(load(real_data / "wage-panel"))
    assert results["errors"]["predictor"]["rmse"]["value"] <= 0.127
    assert results["errors"]["no_change"]["rmse"]["value"] == pytest.approx(0.1333, abs=1e-4)
    assert 0.88 <= results["intervals"]["coverage"]["value"] <= 0.92


def test_in_the_example_world_the_predictor_reaches_the_noise_and_the_report_says_so():
    results = json.loads(json.dumps(cross_validate_outcomes(load(example_world().data)), allow_nan=False))
    direction = results["change"]["direction"]["scores"]
    assert results["errors"]["predictor"]["rmse"]["value"] == pytest.approx(NOISE, rel=0.08)
    assert direction["predictor"]["accuracy"]["low"] > direction["most_common"]["accuracy"]["high"]
    page = section("outcomes.html", results)
    assert "is more exact than assuming no change" in page
    assert "Most common direction" in page


def test_outcomes_that_are_noise_are_not_predicted_even_by_a_model_that_can_memorise():
    draws = np.random.default_rng(0)
    people = pd.DataFrame(draws.normal(size=(120, 6)), columns=[*"abcde", "outcome_post"])
    results = cross_validate_outcomes(
        load(people.rename_axis("person_id")), PredictorSettings(model="xgboost"), 3
    )
    assert results["errors"]["predictor"]["r2"]["value"] < 0
    assert results["intervals"]["coverage"]["high"] > 0.9
    assert "more exact" not in section("outcomes.html", results)
    assert results["change"] is None


def test_a_fitted_predictor_is_scored_on_other_people():
    predictor = fit_predictor(load(example_world(0, people=200).data), LINEAR)
    world = example_world(1, people=150)
    world.people.loc[:49, "outcome_post"] = np.nan
    results = score_outcomes(predictor, load(world.data))
    rows = predicted_outcomes(predictor, load(world.data)).merge(world.people).dropna()
    actual, predicted = rows["outcome_post"], rows["prediction"]
    assert {name: found["value"] for name, found in results["errors"]["predictor"].items()} == pytest.approx(
        {
            "mae": metrics.mean_absolute_error(actual, predicted),
            "rmse": metrics.root_mean_squared_error(actual, predicted),
            "r2": metrics.r2_score(actual, predicted),
        }
    )
    change = (actual - rows["outcome_pre"]).round(6)
    down, up = (change <= -0.05).sum(), (change >= 0.05).sum()
    confusion = results["change"]["direction"]["scores"]["no_change"]["confusion"]
    assert confusion == [[0, down, 0], [0, 100 - down - up, 0], [0, up, 0]]
    assert "For 100 people," in section("outcomes.html", results)
    with pytest.raises(InputError, match="has an outcome_post to score"):
        score_outcomes(predictor, load(world.data | {"people": world.people.drop(columns="outcome_post")}))


def test_the_smallest_log_can_be_split_in_two():
    world = example_world(0, people=30)
    world.people.loc[:9, "outcome_pre"] = np.nan
    results = cross_validate_outcomes(load(world.data), folds=2)
    assert results["people"] == 30
    assert results["errors"]["predictor"]["rmse"]["value"] < 0.25
