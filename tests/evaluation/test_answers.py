"""The measures of respondents, in worlds whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from grail.core.answers import Answers, Question
from grail.core.randomness import sample
from grail.evaluation.answers import Resamples, Scorer
from grail.evaluation.new_questions import OtherQuestions

PEOPLE, POINTS = 1500, np.arange(5.0)
SCALE = {"options": tuple("01234"), "values": tuple(POINTS)}


@pytest.fixture(scope="module")
def world():
    """A rating that a trait and a random frame move, and a colour that nothing moves."""
    draws = np.random.default_rng(0)
    ids = pd.Index([f"p{row:04}" for row in range(PEOPLE)], name="person_id")
    is_old, is_gain = draws.random((2, PEOPLE)) < 0.5
    truth = softmax(np.outer(is_old + 0.5 * is_gain - 0.75, POINTS), axis=1)
    rating = sample(truth, draws.random(PEOPLE))
    given = {"rating": rating, "colour": draws.choice(["red", "blue"], PEOPLE, p=[0.7, 0.3])}
    frame = np.where(is_gain, "gain", "base")
    table = pd.concat(
        pd.DataFrame({"person_id": ids, "question": name, "answer": cells.astype(str), "frame": frame})
        for name, cells in given.items()
    )
    people = pd.DataFrame({"age": np.where(is_old, "old", "young")}, ids)
    answers = Answers.of(table, [Question("rating", **SCALE), Question("colour", ("red", "blue"))], people)
    ratings = {
        "truth": truth,
        "shares": np.tile(np.bincount(rating) / PEOPLE, (PEOPLE, 1)),
        "typical": 0.998 * np.eye(5)[(truth @ POINTS).round().astype(int)] + 0.0004,
    }
    chances = {
        name: np.hstack([one, np.tile([0.7, 0.3], (PEOPLE, 1))]).ravel() for name, one in ratings.items()
    }
    scores = Scorer(answers, np.zeros(len(answers), int), 0).score(chances, "truth", "shares")
    return (
        scores,
        pd.DataFrame({"real": rating, "mean": truth @ POINTS, "frame": frame, "age": is_old}),
        truth,
    )


def test_the_measures_are_those_of_a_direct_calculation(world):
    scores, table, truth = world
    own, [effect] = (
        scores["respondents"]["truth"],
        [one for one in scores["effects"] if one["question"] == "rating"],
    )
    by_question = {group["level"]: group for group in scores["breakdowns"][-1]["groups"]}
    assert by_question["rating"]["log_loss"]["truth"] == pytest.approx(
        -np.log(truth[range(PEOPLE), table["real"]]).mean()
    )
    assert own["log_loss"]["value"] == pytest.approx(
        np.mean([one["log_loss"]["truth"] for one in by_question.values()])
    )
    gaps = truth.mean(axis=0) - np.bincount(table["real"]) / PEOPLE
    assert by_question["rating"]["distance"]["truth"] == pytest.approx(np.abs(gaps).sum() / 2)
    assert own["correlation"]["value"] == pytest.approx(table["real"].corr(table["mean"]) / 2)  # 0 on colour
    means = table.groupby("frame").mean().diff().loc["gain"]
    assert (effect["level"], effect["reference"], effect["outcome"]) == ("gain", "base", "mean")
    assert effect["real"]["value"] == pytest.approx(means["real"])
    assert effect["predicted"]["truth"]["value"] == pytest.approx(means["mean"])


def test_the_truth_passes_every_measure_and_each_fault_fails_its_own(world):
    truth, shares, typical = world[0]["respondents"].values()
    assert truth["minus"]["shares"]["log_loss"]["high"] < 0
    assert truth["spread"]["low"] < 1 < truth["spread"]["high"] and typical["spread"]["high"] < 0.9
    for measure in ("distance", "subgroup_error", "effect_error"):
        assert truth[measure]["low"] == 0
    assert truth["calibration"]["error"]["low"] == 0 < typical["calibration"]["error"]["low"]
    assert shares["distance"]["low"] == shares["correlation"]["value"] == 0 < typical["distance"]["low"]
    assert shares["subgroup_error"]["low"] > 0 and shares["effect_error"]["low"] > 0


def test_intervals_cover_with_only_five_held_out_units():
    draws, unit = np.random.default_rng(0), np.arange(5).repeat(20)
    resamples = Resamples(unit, 0)
    found = [resamples.mean(draws.normal(size=5)[unit] + draws.normal(size=100)) for _ in range(400)]
    assert 0.92 < np.mean([one["low"] < 0 < one["high"] for one in found]) < 0.98


def test_the_baseline_for_a_new_question_learns_habits_and_never_its_answers():
    draws = np.random.default_rng(0)
    habit = draws.choice(5, 200, p=[0.05, 0.05, 0.2, 0.5, 0.2])
    given = np.where(draws.random((4, 200)) < 0.6, habit, draws.integers(5, size=(4, 200)))
    table = pd.DataFrame(given.T.astype(str), columns=list("abcd")).rename_axis("person_id").reset_index()
    long = table.melt("person_id", var_name="question", value_name="answer").astype("str")
    answers = Answers.of(long, [Question(name, **SCALE) for name in "abcd"])
    new = np.flatnonzero(answers.question == 3)
    baseline = OtherQuestions(answers.blanked(new), 0)
    seeing, blind = (baseline.probabilities(one, new) for one in (answers, answers.blanked()))
    losses = [-np.log(one[range(200), answers.option[new]]).mean() for one in (seeing, blind)]
    assert losses[0] + 0.1 < losses[1] < np.log(5) - 0.05
    assert np.array_equal(baseline.probabilities(answers.answered(new, 0), new), seeing)
