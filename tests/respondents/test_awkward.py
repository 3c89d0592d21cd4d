"""Respondents on the data that users bring: small pilots, undeclared scales, and changing partners."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import xgboost

from grail.core.answers import Answers, Question
from grail.core.boosters import impersonal
from grail.core.errors import InputError
from grail.jobs.respondents import predicted_answers
from grail.logs.answers import load_answers
from grail.respondents.examples import Examples
from grail.respondents.inputs import Inputs
from grail.respondents.model import fit_respondent
from tests.respondents.known_worlds import dilemmas
from tests.respondents.repeated_game import repeated_game


def table(**questions):
    rows = [(f"p{n:02d}", name, one) for name, given in questions.items() for n, one in enumerate(given)]
    return pd.DataFrame(rows, columns=["person_id", "question", "answer"], dtype="str")


def fitted(answers, family="shares"):
    return fit_respondent(load_answers(answers), family)


def test_a_small_pilot_does_not_make_its_commonest_answer_certain():
    pilot = table(vote=["Yes"] * 8 + ["No"] * 4, rating="123344445567", pet=["cat"] * 8 + ["dog", "emu"] * 2)
    found = predicted_answers(fitted(pilot), pilot.assign(answer=None))
    chances = found.groupby(["question", "answer"])["probability"].mean()
    assert chances["vote"].to_dict() == pytest.approx({"Yes": 2 / 3, "No": 1 / 3}, abs=0.03)
    assert list(chances["rating"].index) == list("1234567")
    assert chances["pet"].to_dict() == pytest.approx({"cat": 2 / 3, "(other)": 1 / 3}, abs=0.05)
    assert [one["name"] for one in found.attrs["unknown"]] == ["pet"]


def test_a_rare_answer_is_scored_and_does_not_reach_its_own_prediction():
    model = fitted(table(pet=["cat", "dog"] * 15, age=[30, 31, 32] * 10))
    later = table(pet=["emu", "cat", "dog"] * 2, age=[33, 30, 31] * 2)
    read = load_answers(later, model.questions)
    assert not read.remarks
    scored = model.on_scale(read)
    assert len(scored.known) == 12
    assert model.probabilities(scored, scored.known)[scored.known, scored.option].min() > 0.01
    found = predicted_answers(model, later)
    pd.testing.assert_frame_equal(found, predicted_answers(model, later.assign(answer=None)))
    assert {one["name"] for one in found.attrs["unknown"]} == {"pet", "age"}


@pytest.mark.parametrize("given", [[-99, 1, 2, 3, 2, 1], [7, 8, 9, 7, 8, 1]])
def test_a_code_or_another_scale_is_still_an_error(given):
    questions = fitted(table(rating=[1, 2, 3] * 10)).questions
    assert [one.check for one in load_answers(table(rating=given), questions).remarks] == ["off_the_scale"]


def test_a_new_question_with_blank_answers_is_refused_and_not_dropped():
    with pytest.raises(InputError, match="never seen 'new'"):
        predicted_answers(fitted(table(old="12" * 10)), table(old="12", new=[None, None]))


def test_the_rows_of_a_repeated_question_are_told_apart_whatever_the_conditions_are_called():
    once = table(buy="01" * 10)
    twice = once.merge(pd.DataFrame({"self": [1, 2], "probability": [0.2, 0.7]}), how="cross")
    found = predicted_answers(fitted(twice, "logit"), twice)
    assert (found.groupby(["person_id", "self", "probability_condition"])["probability"].sum() > 0.999).all()
    assert not found.duplicated(["person_id", "self", "answer"]).any()


def test_changing_partners_are_fitted_and_their_ids_are_not_kept():
    random = np.random.default_rng(0)
    rows = [
        (f"s{session}p{pair[seat]}", f"s{session}p{pair[1 - seat]}", f"{session} {turn} {min(pair)}", turn)
        for session in range(2)
        for turn in range(12)
        for pair in random.permutation(8).reshape(4, 2)
        for seat in (0, 1)
    ]
    moves = pd.DataFrame(rows, columns=["person_id", "partner", "group", "round"])
    answers = load_answers(moves.assign(question="move", answer=random.choice(["C", "D"], len(moves))))
    assert "partner" not in answers.conditions and "'partner'" in answers.remarks[0].message
    assert len(np.unique(answers.clusters)) == 2
    assert fit_respondent(answers, "logit").levels == {"move": {}}


def test_another_game_and_a_missing_partner_are_reported():
    answers = dilemmas([(5.0, 6.0, 2.0), (7.0, 11.0, 4.0), (6.0, 8.0, 5.0)], pairs=5, rounds=2)[0]
    inputs = Examples.of(answers, 0).inputs
    assert not inputs.unknown(answers)
    stag_hunt = replace(answers, conditions=answers.conditions.assign(reward=7.0, temptation=6.0))
    assert [(one["name"], one["cause"]) for one in inputs.unknown(stag_hunt)] == [("temptation", "beyond")]
    alone = replace(answers, rows=answers.rows.drop(columns="group"))
    assert [(one["name"], one["cause"]) for one in inputs.unknown(alone)] == [("group", "absent")]


def test_one_repeated_question_leaves_a_long_survey_with_one_example_for_each_person():
    survey = table(**{f"q{number}": "12" * 6 for number in range(25)})
    again = pd.concat([survey, survey[survey["question"] == "q0"]], ignore_index=True)
    once, twice = (Examples.of(load_answers(one), 0).encoded for one in (survey, again))
    np.testing.assert_allclose(twice, once, atol=1e-6)


def test_large_data_is_tuned_on_whole_groups_who_give_enough_answers_to_each_question(monkeypatch):
    moves = repeated_game(0, 200, rounds=2).table()
    moves.loc[moves["group"].astype(int).lt(10) & moves["round"].eq(2), "question"] = "rare"
    answers = Answers.of(moves, [Question(name, ("cooperate", "defect")) for name in ("move", "rare")])
    examples = Examples.of(answers, 0)

    def tuned():
        kept, held = (examples.targets[part.chosen].nonzero()[1] for part in examples.inner_folds(0)[0])
        assert not set(answers.unit[kept]) & set(answers.unit[held])
        return np.union1d(kept, held)

    assert len(tuned()) == len(answers)
    for name, value in {"MOST_TUNED": 200, "FEWEST_TUNED": 50, "FEWEST_TUNED_GROUPS": 5}.items():
        monkeypatch.setattr(f"grail.respondents.examples.{name}", value)
    common, rare = np.bincount(answers.question[rows := tuned()])
    assert 60 < common < 130 and rare == 20 and len(rows) == 4 * len(set(answers.unit[rows]))


def test_no_leaf_or_cut_of_the_trees_rests_on_a_few_people():
    random = np.random.default_rng(0)
    person, income = np.arange(30).repeat(40), random.normal(size=30).astype(np.float32)
    values = np.column_stack([income[person], random.integers(0, 2, len(person))]).astype(np.float32)
    matrix = xgboost.DMatrix(values, (random.integers(0, 2, 30)[person] + values[:, 1]) % 3)
    settings = {"objective": "multi:softprob", "num_class": 3, "max_depth": 4, "min_child_weight": 5}
    grown = xgboost.train(settings, matrix, 4)

    def smallest_leaf(booster):
        leaves = booster.predict(matrix, pred_leaf=True).reshape(len(person), -1)
        return min(pd.Series(person).groupby(leaf).nunique().min() for leaf in leaves.T)

    def incomes(booster):
        trees = json.loads(bytes(booster.save_raw("json")))["learner"]["gradient_booster"]["model"]["trees"]
        return set(income) & {np.float32(cut) for tree in trees for cut in tree["split_conditions"]}

    assert smallest_leaf(grown) < 5 and incomes(grown)
    stored = impersonal(grown, values, person)
    assert smallest_leaf(stored) >= 5 and not incomes(stored)
    # With a person for each row, no leaf is too small, and no moved cut changes a prediction.
    crowd = impersonal(grown, values, np.arange(len(person)))
    np.testing.assert_array_equal(crowd.predict(matrix), grown.predict(matrix))


def test_a_label_that_only_names_a_cell_is_read_off_the_cell_where_it_is_missing():
    game = repeated_game(0, 120, rounds=2)
    table = game.table()
    labelled = Answers.of(table.assign(treatment=table["temptation"].rank(method="dense")), game.questions)
    inputs, rows = Inputs.fit(labelled), np.arange(len(game))
    np.testing.assert_array_equal(inputs.encode(game, rows), inputs.encode(labelled, rows))
    assert inputs.circumstances.labels == ("treatment",) and inputs.unknown(game) == []
    elsewhere = Answers.of(table.assign(temptation=1.5), game.questions)
    assert [(one["name"], one["cause"]) for one in inputs.unknown(elsewhere)] == [("treatment", "absent")]
