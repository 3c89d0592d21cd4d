"""Folds of answers keep apart what they claim to."""

import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.logs.answer_splits import AnswerFolds
from grail.logs.answers import load_answers


@pytest.fixture(scope="module")
def answers():
    """Sets of four people, who play in pairs and then change partners. Some sets span two countries."""
    rows = [
        (
            f"p{k:02d}",
            f"{turn}-{k // 4}-{(k + turn) % 4 // 2}",
            1,
            f"q{turn}",
            k % 3,
            f"price{(k + turn) % 3}",
        )
        for k in range(60)
        for turn in (0, 1)
    ]
    table = pd.DataFrame(rows, columns=["person_id", "group", "round", "question", "answer", "price"])
    people = pd.DataFrame(
        {"person_id": table["person_id"].unique(), "country": [f"c{k // 10}" for k in range(60)]}
    )
    questions = pd.DataFrame({"question": ["q0", "q1"], "study": ["one", "two"]})
    return load_answers({"answers": table, "people": people, "questions": questions})


@pytest.mark.parametrize(
    ("hold_out", "count", "apart"),
    [
        ("people", 5, ["person_id", "group"]),
        ("Country", 5, ["country", "person_id", "group"]),
        ("price", 3, ["price"]),
        ("questions", 2, ["question"]),
        ("studies", 2, ["question"]),
    ],
)
def test_each_row_is_tested_once_and_never_trains_for_its_like(answers, hold_out, count, apart):
    folds, table = AnswerFolds.of(answers, hold_out), answers.table().join(answers.people, on="person_id")
    assert folds.count == count and set(folds.fold) == set(range(count))
    for fold in range(count):
        tested, training = table[folds.tested(fold)], table[folds.training(fold)]
        assert len(training) and not any(set(tested[column]) & set(training[column]) for column in apart)
    assert ("not new" in folds.describe()["description"]) == ("person_id" not in apart)


def test_named_values_are_the_only_fold(answers):
    folds, country = AnswerFolds.of(answers, "country=C0, c1"), answers.people["country"].iloc[answers.person]
    assert folds.count == 1 and np.array_equal(folds.tested(0), country.isin(["c0", "c1"]))


def test_the_seed_decides_the_folds(answers):
    first, same, other = (AnswerFolds.of(answers, seed=seed).fold for seed in (0, 0, 1))
    assert (first == same).all() and (first != other).any()


@pytest.mark.parametrize(
    ("hold_out", "count", "message"),
    [
        ("people", 16, "Cannot split 15 separate groups"),
        ("city", 5, "Use one of: people, questions, studies, price, country"),
        ("country=c9", 5, "No answer has 'c9'"),
        ("questions=q0,q1", 5, "leaves no answer to train on"),
    ],
)
def test_impossible_folds_are_refused(answers, hold_out, count, message):
    with pytest.raises(InputError, match=message):
        AnswerFolds.of(answers, hold_out, count)
