import json

import numpy as np
import pandas as pd
import pytest

from grail.core.answers import Answers, Question
from grail.evaluation.self_play import compare_drawn
from grail.report.self_play import self_play_section
from tests.respondents.repeated_game import MOVE, repeated_game

SCALE = tuple("12345")


def survey(seed, loadings, people=1500):
    """Answers that share one hidden factor, as far as each question's loading says."""
    random = np.random.default_rng(seed)
    latent = random.normal(size=(people, 1)) * loadings
    latent += random.normal(size=latent.shape) * np.sqrt(1 - np.square(loadings))
    wide = pd.DataFrame(np.digitize(latent, [-1.2, -0.4, 0.4, 1.2]) + 1).add_prefix("q").astype(str)
    table = wide.assign(person_id=[f"p{one}" for one in wide.index]).melt(
        "person_id", None, "question", "answer"
    )
    return Answers.of(table, [Question(name, SCALE, (1, 2, 3, 4, 5)) for name in wide])


def moves(cooperates, **conditions):
    """From [pairs, rounds]. Both players of a pair move alike."""
    pair, round_, seat = np.indices((*cooperates.shape, 2)).reshape(3, -1)
    table = {"person_id": (2 * pair + seat).astype(str), "group": pair.astype(str), "round": round_ + 1.0}
    answer = np.where(cooperates[pair, round_], "cooperate", "defect")
    more = {name: np.asarray(values)[pair] for name, values in conditions.items()}
    return Answers.of(pd.DataFrame(table | more).assign(question="move", answer=answer), [MOVE])


@pytest.mark.parametrize(("share", "agrees"), [(1, True), (0.5, True), (0, False)])
def test_the_strength_of_correlations_is_recovered(share, agrees):
    loadings = np.array([0.8, 0.7, -0.7, 0.6, -0.5, 0.3, 0.1])
    drawn = survey(1, loadings * np.sqrt(share)).option
    found = compare_drawn(survey(0, loadings), drawn[None])["correlations"]
    assert found["pairs"] == 21 and found["attainable"] > 0.98
    assert found["strength"]["low"] < share < found["strength"]["high"] < found["strength"]["low"] + 0.25
    assert (found["agreement"]["value"] > 0.95) == agrees


def test_no_claim_is_made_of_correlations_that_are_noise():
    real = survey(0, np.zeros(6), people=300)
    found = compare_drawn(real, real.option[None])
    assert found["correlations"]["agreement"] is found["correlations"]["strength"] is None
    assert "sampling noise" in self_play_section(found)


def test_the_course_is_that_of_each_cell_and_round():
    real = repeated_game(0, pairs=120, rounds=4)
    found = compare_drawn(real, np.array([np.zeros(len(real), int), real.option]))
    [course] = json.loads(json.dumps(found, allow_nan=False))["courses"]
    table = real.table().assign(cooperates=real.option == 0)
    truth = table.pivot_table("cooperates", "temptation", "round").to_numpy()
    assert (course["measure"], course["cells"][0]["cell"]) == ("share of cooperate", "temptation 1.1")
    levels = [cell["levels"] for cell in course["cells"]]
    np.testing.assert_allclose([[one["real"]["value"] for one in own] for own in levels], truth)
    np.testing.assert_allclose([[one["drawn"] for one in own] for own in levels], (1 + truth) / 2)
    assert course["error"] == pytest.approx((1 - truth.mean()) / 2) == course["round_error"]
    rates = truth.mean(axis=1)
    assert course["guess_error"] == pytest.approx(np.abs((rates.sum() - rates) / 5 - rates).mean())
    assert "move, over the rounds" in self_play_section(found)


def test_intervals_count_a_pair_as_one_and_keep_their_width_where_all_agree():
    cooperates = np.column_stack([np.arange(100) < 50, np.ones(100, bool)])
    real = moves(cooperates)
    split, agreed = compare_drawn(real, real.option[None])["courses"][0]["cells"][0]["levels"]
    # Wilson's intervals for 50 and for 100 of 100
    assert (split["real"]["low"], split["real"]["high"]) == pytest.approx((0.404, 0.596), abs=0.003)
    assert agreed["real"]["low"] == pytest.approx(0.963, abs=0.001) and agreed["gap"]["high"] > 0.03


def test_nothing_is_shown_of_fewer_than_five_people():
    real = moves(np.ones((12, 3), bool), room=["<big>"] * 10 + ["secret"] * 2)
    real = real.blanked(np.flatnonzero((real.rows["round"] == 3) & (real.unit > 1)))
    found = compare_drawn(real, np.zeros((1, len(real)), int))
    assert [(cell["cell"], cell["rounds"]) for cell in found["courses"][0]["cells"]] == [
        ("room <big>", [1, 2])
    ]
    assert "room &lt;big&gt;" in self_play_section(found)
    cooperates = np.repeat([[True], [False]], [10, 2], axis=0).repeat(3, axis=1)
    real = moves(cooperates, room=["big"] * 10 + ["secret"] * 2)
    [total] = compare_drawn(real, real.option[None])["shares"]
    assert (total["people"], total["options"]["cooperate"]["real"]["value"]) == (20, 1)
    given = ["a"] * 20 + ["b"] * 6 + ["secret"] * 2
    table = pd.DataFrame({"person_id": map(str, range(28)), "question": "q", "answer": given})
    real = Answers.of(table, [Question("q", ("a", "b", "secret"), declared=False)])
    options = compare_drawn(real, real.option[None])["shares"][0]["options"]
    assert {name: round(28 * one["real"]["value"]) for name, one in options.items()} == {
        "a": 20,
        "(other)": 8,
    }
