"""The audit of answers finds what is planted in the example survey, and passes honest data."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from grail.core.answers import UNKNOWN
from grail.examples.survey import FRAMED, example_survey
from grail.logs.answer_audit import audit_answers
from grail.logs.answers import load_answers
from grail.logs.description import Description

PEOPLE = 300


@pytest.fixture(scope="module")
def survey():
    return load_answers(example_survey(people=PEOPLE).data)


def found(answers, severities=("error", "warning")):
    findings = audit_answers(load_answers(answers)).findings
    return {(one.check, one.severity, one.column) for one in findings if one.severity in severities}


def of(survey, question, column="option"):
    return survey.rows[column][survey.keys()["question"] == question].to_numpy(float)


def test_the_example_is_sound_and_follows_its_truth(survey):
    assert not found(survey)
    made = example_survey(people=4000)
    shares = made.answers.groupby("question")["answer"].value_counts(normalize=True)
    expected = made.truth.groupby(["question", "answer"])["probability"].mean()
    assert (shares - expected).abs().max() < 0.025
    framed = made.answers[made.answers["question"] == FRAMED]
    means = framed["answer"].astype(float).groupby(framed["frame"]).mean()
    assert made.effect > 0.5 and means["fee"] - means["tax"] == pytest.approx(made.effect, abs=0.15)


LEAKS = {
    "a copy": lambda given, draws: given,
    "recoded as text": lambda given, draws: pd.array([f"c{7 * k % 11}" for k in given], dtype="str"),
    "with noise": lambda given, draws: -given + draws.normal(0, 0.1, PEOPLE),
    "wrong for a few": lambda given, draws: np.where(draws.random(PEOPLE) < 0.03, 0, given),
    "filled in for a third": lambda given, draws: np.where(draws.random(PEOPLE) < 0.33, given, np.nan),
    "in two bands": lambda given, draws: 1.0 * (given > 2),
    "blank for those against": lambda given, draws: np.where(given > 2, 1, np.nan),
}


@pytest.mark.parametrize("kind", LEAKS)
def test_a_trait_that_gives_an_answer_away_is_an_error(survey, kind):
    leaky = replace(
        survey, people=survey.people.assign(x=LEAKS[kind](of(survey, FRAMED), np.random.default_rng(0)))
    )
    assert found(leaky) == {("answer_leak", "error", "x")}
    assert not found(replace(leaky, description=Description.parse({"roles": {"before": ["x"]}}, "test")))


def test_a_copy_of_a_number_in_bins_is_an_error():
    numbers = np.random.default_rng(0).lognormal(size=PEOPLE)
    table = pd.DataFrame(
        {"person_id": range(PEOPLE), "question": "q", "answer": numbers, "log": np.log(numbers)}
    )
    assert found(table) == {("answer_leak", "error", "log")}


def test_scores_outliers_and_noise_are_no_errors(survey):
    draws = np.random.default_rng(0)
    score = of(survey, "bus_use") + of(survey, "bus_lanes") - of(survey, "parking")
    noise = {
        f"n{k}": np.where(draws.random(PEOPLE) < 0.1, draws.integers(0, 3, PEOPLE), np.nan) for k in range(20)
    }
    people = survey.people.assign(score=score, far=np.exp(8 * score), name=survey.people.index, **noise)
    assert not found(replace(survey, people=people), ["error"])


def test_earnings_give_the_move_away_within_their_payoff_table():
    draws, rows = np.random.default_rng(0), np.arange(1200)
    defects, table = draws.integers(0, 2, len(rows)), rows // 12 % 8
    earned = table + np.array([[2, 0], [3, 1]])[defects, defects[rows ^ 1]]
    moves = {
        "person_id": rows // 12 * 2 + rows % 2,
        "group": rows // 12,
        "round": rows % 12 // 2,
        "question": "move",
    }
    game = pd.DataFrame(moves | {"answer": np.array(["c", "d"])[defects], "sucker": table})
    assert found(game.assign(earned=earned)) == {("answer_leak", "error", "earned")}
    assert not found(game.assign(payoff=earned))


def test_duplicate_rows_are_found_with_their_place(survey):
    table = survey.table().query("question == 'levy'").reset_index(drop=True)
    [finding] = audit_answers(load_answers(pd.concat([table, table.head(2)]))).errors
    assert (
        finding.check == "duplicate_rows"
        and "2 of the rows" in finding.message
        and "row 301" in finding.message
    )
    again = pd.concat([table, table.head(40).assign(answer="7")])
    assert found(again) == {("duplicate_rows", "warning", None)}
    assert not found(again.assign(step=[1] * PEOPLE + [2] * 40))
    wide = pd.DataFrame({"person_id": [*range(60), 0], "q": np.arange(61) % 7})
    assert found(wide) == {("duplicate_rows", "error", None)}


@pytest.mark.parametrize(
    ("scale", "fine", "off"),
    [
        ({"min": 1, "max": 5}, 2, 987),
        ({"min": 0, "max": 0.9}, 0.5, 987),
        ({"options": "a|b"}, "a", "987"),
        ({"min": 1, "max": 5}, 2, "987 or so"),
    ],
)
def test_an_answer_off_the_scale_is_an_error_and_unknown(scale, fine, off):
    answers = pd.DataFrame({"person_id": list("abc"), "q": [fine, off, fine]})
    read = load_answers({"answers": answers, "questions": pd.DataFrame([{"question": "q", **scale}])})
    [finding] = audit_answers(read).errors
    assert finding.check == "off_the_scale" and "row 2" in finding.message and "987" not in finding.message
    assert list(read.option == UNKNOWN) == [False, True, False]


def test_straight_lining_and_copied_people_are_only_warnings():
    grid = np.random.default_rng(0).integers(1, 6, (80, 30))
    grid[:20], grid[21] = 3, grid[20]
    wide = pd.DataFrame(grid).add_prefix("q").rename_axis("person_id")
    assert found(wide) == {("straight_lining", "warning", None), ("duplicate_people", "warning", None)}


@pytest.mark.parametrize("name", ["twin-panel", "twin-outcomes", "partisan-games", "prisoners-dilemma"])
def test_real_answers_have_no_error(real_data, name):
    assert not found(real_data / name, ["error"])
