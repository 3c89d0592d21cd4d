"""Reading any tool's answers, and the verdict on them."""

import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from tests.validation.worlds import estimate, validated, world

EFFECT = "frame: loss - gain"
LABELS = np.array(["Disagree", "Neither agree nor disagree", "Agree"])


def standings(results):
    return {check["aspect"]: check["standing"] for check in results["questions"]["q0"]["checks"]}


def test_too_few_people_are_not_agreement_and_enough_are():
    good = world(people=3000, bias=0, spread=1)
    few, many = (validated(good.simulated, good.real(range(100, end))) for end in (130, 2100))
    assert set(standings(few).values()) == {"undecided"} and few["verdict"]["standing"] == "undecided"
    assert set(standings(many).values()) == {"agrees"} and many["verdict"]["standing"] == "agrees"


def test_each_fault_is_measured():
    poor = world(people=3000, effect=0.8)
    results = validated(poor.simulated, poor.real(range(1000)))
    checks = {check["aspect"]: check for check in results["questions"]["q0"]["checks"]}
    sd = np.hypot(1, 0.4)
    for aspect, truth in {"mean": 0.5 / sd, "spread": np.hypot(0.7, 0.1) / sd, "effect": 0.2 - 0.8}.items():
        assert checks[aspect]["low"] < truth < checks[aspect]["high"], aspect
    assert set(standings(results).values()) == {"differs"}
    assert results["questions"]["q0"]["correlation"]["value"] == pytest.approx(0.7, abs=0.04)
    corrected = estimate(results, "corrected", EFFECT)
    assert corrected["low"] < 0.8 < corrected["high"] and corrected["worth"] > 1200


def test_a_subgroup_that_is_wrong_shows_though_the_mean_is_right():
    good = world(people=3000, bias=0, spread=1)
    shift = good.people["area"].map({"city": 0.5, "town": -0.5, "village": 0})
    results = validated(
        good.simulated.assign(answer=good.simulated["answer"] + shift), good.real(range(1500))
    )
    assert (standings(results)["mean"], standings(results)["subgroups"]) == ("agrees", "differs")
    worst = max(results["questions"]["q0"]["subgroups"], key=lambda group: group["value"])
    assert (worst["level"], worst["value"]) == ("city", pytest.approx(0.5, abs=0.1))


def test_draws_count_as_one_person_however_many_they_are():
    one = world(people=300)
    again = pd.concat([one.simulated, *[one.simulated[one.simulated["answer"] > 1]] * 4])
    plain, repeated = (validated(table, one.real(range(80))) for table in (one.simulated, again))
    for basis in ("simulated", "corrected"):
        ends = [
            estimate(results, basis)[["estimate", "low", "high", "n"]].tolist()
            for results in (plain, repeated)
        ]
        assert ends[0] == pytest.approx(ends[1])


def test_other_spellings_are_read_and_faulty_answers_are_counted():
    ids = [f"p{number}" for number in range(60)]
    real = pd.DataFrame({"person_id": ids, "Like it": np.resize(LABELS, 60), "Score": np.arange(60) % 11})
    questions = pd.DataFrame(
        {
            "question": ["Like it", "Score"],
            "options": ["|".join(LABELS), None],
            "min": [None, 0],
            "max": [None, 10],
        }
    )
    likes = ['"agree."', " AGREE", "disagree", "As a model, I cannot say", None, "Agree"]
    scores = ["7.0", "3 - somewhat", "2.6", "11", "N/A", "$7.4"]
    simulated = pd.DataFrame(
        {
            "Person ID": ids * 2,
            "question": ["like_it"] * 60 + ["SCORE"] * 60,
            "answer": likes * 10 + scores * 10,
        }
    )
    results = validated(simulated, {"answers": real, "questions": questions})
    assert estimate(results, "simulated", "share:Agree", "Like it")["estimate"] == pytest.approx(0.75)
    assert estimate(results, "simulated", "", "Score")["estimate"] == pytest.approx(5)
    assert estimate(results, "simulated", "share:3", "Score")["estimate"] == pytest.approx(0.5)
    assert [(one["blank"], one["off_scale"]) for one in results["questions"].values()] == [(10, 10)] * 2


def test_conditions_may_be_in_either_source_alone():
    one = world(effect=1)
    without = validated(one.simulated.drop(columns="frame"), one.real(range(200)))
    assert {row["basis"] for row in without["questions"]["q0"]["estimates"] if row["factor"]} == {"real"}
    assert any("'frame'" in caution for caution in without["verdict"]["cautions"])
    pooled = validated(one.simulated, one.truth[:200].drop(columns="frame"))
    assert estimate(pooled, "corrected")["estimate"] == pytest.approx(
        estimate(without, "corrected")["estimate"]
    )


def test_means_are_compared_at_the_real_mix_of_conditions():
    one = world(people=2000, bias=0, spread=1)
    simulated = pd.concat(
        one.simulated.assign(dose=dose, answer=one.simulated["answer"] + dose) for dose in (0, 2, 9)
    )
    dose = 2 * (one.truth.index % 10 == 0)
    results = validated(simulated, one.truth.assign(dose=dose, answer=one.truth["answer"] + dose)[:1000])
    assert standings(results)["mean"] == standings(results)["effect"] == "agrees"
    assert estimate(results, "corrected")["low"] < 0.2 < estimate(results, "corrected")["high"]


def test_groups_and_repeated_answers_add_no_false_precision():
    one = world(people=300)

    def in_pairs(table):
        twins = pd.concat(
            table.assign(person_id=table["person_id"] + seat, group=table["person_id"]) for seat in "ab"
        )
        return pd.concat(twins.assign(round=number) for number in (1, 2, 3))

    alone, paired = (
        validated(one.simulated, one.truth[:80]),
        validated(*map(in_pairs, (one.simulated, one.truth[:80]))),
    )
    for basis in ("real", "corrected"):
        assert estimate(paired, basis)["high"] == pytest.approx(estimate(alone, basis)["high"])


def test_survey_weights_decide_whom_the_estimates_speak_for():
    one = world(people=2000)
    is_city = one.people["area"] == "city"
    real = one.truth.assign(answer=one.truth["answer"] + 2 * is_city)[:400]
    results = validated(one.simulated, {"answers": real, "people": one.people.assign(weight=1 + is_city)})
    assert estimate(results, "corrected")["low"] < 1 < estimate(results, "corrected")["high"] < 1.3


def test_bad_input_is_explained(tmp_path):
    one = world(people=50)
    for simulated, message in (
        (one.simulated.assign(question="other"), "answers none of the questions"),
        (one.simulated.assign(answer="no idea"), "off their question's scale"),
        (tmp_path / "absent.csv", "does not exist"),
    ):
        with pytest.raises(InputError, match=message):
            validated(simulated, one.truth)


def test_the_verdict_names_the_question_that_differs_and_warns_of_ticks():
    good = world(people=600, questions=2, bias=0, spread=1)
    ticks = pd.DataFrame({"person_id": good.people["person_id"], "question": "ticks"})
    ticks["answer"] = ["Email", "Post", "Email,Post"] * 200
    simulated = good.simulated.assign(answer=lambda rows: rows["answer"] + (rows["question"] == "q1"))
    real = good.real(range(300))
    real["answers"] = pd.concat([real["answers"], ticks[:300]])
    verdict = validated(pd.concat([simulated, ticks]), real)["verdict"]
    assert verdict["headline"].endswith("on 1 of the 3 questions: 'q1'.")
    assert "1 differs," in verdict["reasons"][0] and "several options in 'ticks'" in str(verdict["cautions"])
