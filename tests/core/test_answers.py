import itertools

import numpy as np
import pandas as pd
import pytest

from grail.core.answers import UNKNOWN, Answers, Question

QUESTIONS = [Question(name, ("1", "2", "Do not know"), (1.0, 2.0, None)) for name in "xy"]


def table():
    cells = itertools.product(["g", "h"], "ab", [1, 2], [("x", 1), ("y", 2)])
    rows = [(group + seat, group, turn, question, step, "1") for group, seat, turn, (question, step) in cells]
    return pd.DataFrame(rows, columns=["person_id", "group", "round", "question", "step", "answer"])


@pytest.mark.parametrize(
    ("dropped", "may_see"),
    [
        (["round", "step"], lambda me, other: me.person_id == other.person_id),
        (["round"], lambda me, other: me.person_id == other.person_id and other.step < me.step),
        (["step"], lambda me, other: me.group == other.group and other.round < me.round),
        ([], lambda me, other: me.group == other.group and (other.round, other.step) < (me.round, me.step)),
        (["group", "step"], lambda me, other: me.person_id == other.person_id and other.round < me.round),
    ],
)
def test_an_answer_sees_what_the_rule_allows_and_nothing_else(dropped, may_see):
    answers = Answers.of(table().drop(columns=dropped).sample(frac=1, random_state=0), QUESTIONS).blanked([3])
    pairs = itertools.permutations(answers.keys().itertuples(), 2)
    wanted = {(me.Index, other.Index) for me, other in pairs if may_see(me, other) and other.Index != 3}
    assert set(zip(*answers.seen(np.arange(len(answers))), strict=True)) == wanted


def test_people_whom_groups_link_are_one_cluster():
    seats = pd.DataFrame({"person_id": list("abbcde"), "group": ["1", "1", "2", "2", "3", None]})
    answers = Answers.of(seats.assign(question="x", answer="1"), QUESTIONS)
    assert answers.clusters.tolist() == [0, 0, 0, 3, 4]


def test_an_answer_is_read_by_its_spelling_its_number_or_its_bin():
    option, number = QUESTIONS[0].read(pd.Series(["2.0", "Do not know", None, "3"]))
    assert option.tolist() == [1, 2, UNKNOWN, UNKNOWN]
    np.testing.assert_array_equal(number, [2, np.nan, np.nan, np.nan])
    binned = Question("z", ("0.2", "7.5"), (0.2, 7.5), edges=(1.0,))
    assert [part.tolist() for part in binned.read(pd.Series(["0.4", "1", "90"]))] == [[0, 1, 1], [0.4, 1, 90]]


def test_the_order_of_the_rows_changes_nothing():
    assert Answers.of(table(), QUESTIONS).fingerprint == Answers.of(table()[::-1], QUESTIONS).fingerprint
