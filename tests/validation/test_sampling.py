"""When real answers may correct simulated ones, in worlds that break each assumption."""

import numpy as np
import pandas as pd
import pytest

from grail.validation.pairing import read_pair
from grail.validation.sampling import samples
from tests.validation.worlds import estimate, obstacles, validated, world

WORLD, MANY = world(), world(people=500, questions=12)
DRAWS = np.random.default_rng(0)


def found(simulated, real, **options):
    return samples(read_pair(simulated, real), **options)


def test_a_random_part_corrects_a_biased_simulation():
    results = validated(WORLD.simulated, WORLD.real(range(100)))
    simulated, real, corrected = (estimate(results, basis) for basis in ("simulated", "real", "corrected"))
    assert corrected["low"] < 0 < corrected["high"] < simulated["low"]
    assert corrected["high"] - corrected["low"] < 0.85 * (real["high"] - real["low"])
    assert corrected["n"] == 100 and 140 < corrected["worth"] < 240


def test_a_random_part_is_rarely_rejected_among_many_questions_and_traits():
    rare = {f"rare {number}": DRAWS.choice(["no", "yes"], 500, p=[0.985, 0.015]) for number in range(20)}
    people = MANY.people.assign(**rare, wealth=np.exp(5 * DRAWS.normal(size=500)))
    paired = read_pair(MANY.simulated, MANY.real(range(500), people=people))
    rejected = 0
    for _ in range(6):
        part = DRAWS.permutation(500)[:60]
        questions = [type(one)(**vars(one) | {"real": one.real.of(part)}) for one in paired.questions]
        rejected += any(
            one.obstacle for one in samples(type(paired)(**vars(paired) | {"questions": questions}))
        )
    assert rejected <= 1


@pytest.mark.parametrize(
    ("keenness", "cause"),
    [
        (WORLD.people["age"] / 25, "'age'"),
        (1.5 * (WORLD.people["area"] == "city"), "'area'"),
        (WORLD.simulated["answer"], "their simulated answers"),
        (2.5 * (WORLD.simulated["answer"] - 0.5).abs(), "their simulated answers"),
    ],
)
def test_volunteers_are_not_corrected(keenness, cause):
    keys = keenness.to_numpy() + np.random.default_rng(1).gumbel(size=1000)
    results = validated(WORLD.simulated, WORLD.real(np.argsort(-keys)[:100]))
    assert cause in results["questions"]["q0"]["correction"]["reason"]
    assert {row["basis"] for row in results["questions"]["q0"]["estimates"]} == {"simulated", "real"}


def test_one_selective_question_spoils_only_the_questions_that_share_its_people():
    rank = MANY.simulated.groupby("question")["answer"].rank()
    own = np.where(MANY.truth["question"] == "q3", rank > 400, DRAWS.random(len(rank)) < 0.2)
    apart = found(MANY.simulated, MANY.truth[own])
    assert [one.obstacle for one in apart].count("unbalanced") == 1
    shared = MANY.truth[
        MANY.truth["person_id"].isin(MANY.truth["person_id"][own & (MANY.truth["question"] == "q3")])
    ]
    assert all(one.obstacle == "unbalanced" for one in found(MANY.simulated, shared))


def test_a_selection_too_weak_for_any_one_question_shows_in_all_together():
    keys = 0.3 * MANY.simulated["answer"] + np.random.default_rng(2).gumbel(size=len(MANY.truth))
    tested = found(MANY.simulated, MANY.truth[keys.groupby(MANY.truth["question"]).rank() > 400])
    assert np.median([one.balance_p for one in tested]) > 0.05
    assert all(one.obstacle == "unbalanced" for one in tested)


@pytest.mark.parametrize("copied", ["exactly", "with a little noise", "for half of them"])
def test_answers_that_copy_the_real_ones_correct_nothing(copied):
    answers = WORLD.truth["answer"] + (copied == "with a little noise") * DRAWS.normal(0, 0.05, 1000)
    is_copy = WORLD.truth.index < (50 if copied == "for half of them" else 100)
    simulated = WORLD.simulated.assign(answer=WORLD.simulated["answer"].mask(is_copy, answers))
    assert [one.obstacle for one in found(simulated, WORLD.real(range(100)))] == ["copied"]


def test_a_perfect_copy_is_not_called_agreement():
    results = validated(WORLD.truth, WORLD.real(range(600)))
    assert results["verdict"]["standing"] == "undecided"
    assert "no independent check" in results["verdict"]["headline"]


def numbered(table):
    return table.assign(person_id=table["person_id"].str[1:].astype(int) + 1)


def test_ids_that_may_coincide_get_a_caution_and_those_that_do_correct_nothing():
    other = world(seed=1, people=100)
    simulated, strangers = numbered(WORLD.simulated), numbered(other.truth)
    results = validated(simulated, strangers)
    assert "numbered in a row" in str(results["verdict"]["cautions"])
    real, corrected = (estimate(results, basis)[["low", "high"]].tolist() for basis in ("real", "corrected"))
    assert corrected == pytest.approx(real, abs=0.03)
    assert "numbered in a row" not in str(validated(simulated, numbered(WORLD.truth[:100]))["verdict"])
    described = {"answers": WORLD.simulated, "people": WORLD.people}
    results = validated(described, other.real(range(100)))
    assert (obstacles(results), results["shared_people"]) == (["other people"], 0)


def test_real_people_who_were_not_simulated_are_left_out_of_a_correction():
    outsiders = WORLD.truth[:100].assign(
        person_id=lambda rows: "x" + rows["person_id"], answer=lambda rows: rows["answer"] + 3
    )
    results = validated(WORLD.simulated, pd.concat([WORLD.truth[:100], outsiders]))
    assert estimate(results, "real")["low"] > 1
    assert estimate(results, "corrected")["low"] < 0 < estimate(results, "corrected")["high"]
    assert obstacles(validated(WORLD.simulated, outsiders)) == ["few"]


def test_other_obstacles():
    assert found(WORLD.simulated, WORLD.truth)[0].obstacle == "everyone"
    assert found(WORLD.simulated, WORLD.truth[:100], correct=False)[0].obstacle == "asked"
    weighted = WORLD.real(range(100), people=WORLD.people[:100].assign(weight=[1, 2] * 50))
    assert found(WORLD.simulated, weighted)[0].obstacle == "weights"


def test_people_who_chose_their_own_condition_get_no_corrected_effect():
    simulated = pd.concat([WORLD.simulated.assign(frame=frame) for frame in ("gain", "loss")])
    real = WORLD.truth.assign(frame=np.where(WORLD.simulated["answer"] > 0.5, "loss", "gain"))[:200]
    rows = validated(simulated, real)["questions"]["q0"]["estimates"]
    assert [row["contrast"] for row in rows if row["basis"] == "corrected"] == [""]


def test_an_undeclared_scale_is_not_cut_down_to_what_a_few_real_people_gave():
    level = WORLD.simulated["answer"]
    colours = WORLD.simulated.assign(answer=np.select([level > 1, level > 0.5], ["green", "red"], "blue"))
    results = validated(colours, WORLD.truth[:100].assign(answer=["red", "blue"] * 50))
    assert estimate(results, "simulated", "share:green")["estimate"] == pytest.approx((level > 1).mean())
    assert estimate(results, "real", "share:green")["estimate"] == 0
    results = validated(WORLD.simulated.assign(answer=1 * (level > 2)), WORLD.truth[:100].assign(answer=0))
    assert estimate(results, "corrected")[["low", "high"]].tolist() == pytest.approx([0, 0.04], abs=0.005)


def test_an_arm_that_is_listed_for_everyone_is_corrected():
    one = world(effect=0.5)
    real = {
        "answers": one.truth.drop(columns="frame")[:200],
        "people": one.people.assign(arm=one.truth["frame"]),
    }
    found = estimate(validated(one.simulated.drop(columns="frame"), real), "corrected", "arm: loss - gain")
    assert found["low"] < 0.5 < found["high"] and found["worth"] > 250
