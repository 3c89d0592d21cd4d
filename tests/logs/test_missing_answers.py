"""Telling real answers from what only looks like them, and the other way round."""

import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.logs.reading import load, read_pool, trait_cells
from tests.logs.test_missing import SCALE, labelled, people, read

CHILDREN = [0] * 30 + [1] * 25 + [2] * 25 + [3] * 10 + [4] * 4 + [5] * 2


@pytest.mark.parametrize(
    ("labels", "code"),
    [
        ({1: "Accepted", 2: "Countered", 3: "Declined"}, 3),
        ({1: "Accepted", 2: "Countered", 3: "Refused"}, 3),
        ({10: "Accepted", 20: "Countered", 30: "Declined"}, 30),
        ({0: "Undecided", 1: "Biden", 2: "Trump"}, 0),
    ],
)
def test_an_outcome_asks_about_a_label_that_could_be_an_answer(tmp_path, labels, code):
    given, both = [*labels, 99], labels | {99: "Refusal"}
    path = labelled(tmp_path, {"outcome_post": both, "x": both}, outcome_post=given, x=given)
    with pytest.raises(InputError, match=rf"{code} has the label '{labels[code]}.*real = "):
        read(path)
    kept = read(path, missing={"real": ["outcome_post"]})
    assert kept == {"outcome_post": [*labels, -1], "x": [*labels.values(), -1]}
    dropped = read(path, missing={"columns": {"outcome_post": [code]}})["outcome_post"]
    assert dropped == [-1 if value in (code, 99) else value for value in given]


def test_not_sure_next_to_an_attributes_scale_is_missing_unless_real(tmp_path):
    path = labelled(tmp_path, {"x": {1: "low", 7: "high", 8: "Not sure"}}, x=[1, 4, 8])
    assert read(path)["x"] == [1, 4, -1]
    assert read(path, missing={"real": ["x"]})["x"] == [1, 4, 8]


@pytest.mark.parametrize(
    ("column", "given", "code"),
    [
        ("outcome_post", [-2, -1, 0, 1, 2] * 4, -9),
        ("outcome_post", list(range(-3, 4)) * 4, -9),
        ("outcome_post", list(range(11)) * 3, -1),
        ("outcome_post", list(range(11)) * 3, 88),
        ("outcome_post", SCALE, 9),
        ("outcome_post", [0, 1] * 10, 9),
        ("education", SCALE, 9),
        ("trust", list(range(11)) * 3, 77),
        ("children", [*CHILDREN, *[9] * 6], 9),
    ],
)
def test_a_code_beyond_a_short_scale_stops(column, given, code):
    frame = people(**{column: [*given, code]})
    with pytest.raises(InputError, match=rf"\[{code}\] in '{column}'"):
        load(frame)
    kept = load({"people": frame, "description": {"missing": {"codes": [code]}}}).people[column]
    assert kept.mean() == pytest.approx(np.mean([value for value in given if value != code]))


def test_codes_among_the_stars_of_a_log_stop():
    stars = [*SCALE, -9, 999]
    events = pd.DataFrame({"person_id": "p", "step": range(22), "item_id": "a", "chosen": 1, "stars": stars})
    with pytest.raises(InputError, match=r"\[-9, 999\] in 'stars'"):
        load(events)


@pytest.mark.parametrize(
    ("column", "given"),
    [
        ("children", [*CHILDREN, 8]),
        ("children", [0, 1, 2, 3, 4, 5] * 5 + [9]),
        ("outcome_post", [*CHILDREN, 9]),
        ("visits", [*np.random.default_rng(0).poisson(5, 199), 88]),
        ("hours", [0, 3, 5, 10, 20, 25] * 7 + [88]),
        ("outcome_post", [-1, *CHILDREN]),
        ("outcome_post", [-1, 0, 1, 2] * 6),
    ],
)
def test_honest_counts_and_changes_stay(column, given):
    frame = people(**{column: given})
    assert load(frame).people[column].sum() == sum(given)
    assert trait_cells(read_pool(frame), column).notna().all()


@pytest.mark.parametrize("age", ["30", "NA", ""])
def test_bare_na_is_missing_with_a_note_whatever_the_other_columns_hold(tmp_path, caplog, age):
    path = tmp_path / "people.csv"
    path.write_text(f"person_id,region,age\nNA,NA,{age}\nb,EU,40\n")
    assert read(path, missing={"real": ["region"]})["region"] == ["NA", "EU"]
    assert not caplog.text
    assert read(path)["region"] == [-1, "EU"]
    assert 'real = ["region"]' in caplog.text
    (tmp_path / "dataset.toml").write_text('[missing]\nreal = ["region"]')
    assert trait_cells(read_pool(tmp_path), "region").tolist() == ["NA", "EU"]


def test_declared_codes_spare_the_design():
    frame = people(**dict.fromkeys(["arm", "study", "weight", "school", "block", "home_id", "x"], (1, 9)))
    design = {"cluster": "school", "randomised_within": ["block"]}
    found = read(frame, missing={"codes": [9]}, design=design)
    assert [column for column, cells in found.items() if -1 in cells] == ["x"]
    assert read(frame, missing={"columns": {"arm": [9]}})["arm"] == ["1", -1]


def test_a_few_words_do_not_make_a_scale_a_category():
    for word in ("Don't remember", "I prefer not to answer this question", "Can't recall"):
        assert read(people(x=[*"12345", word]))["x"] == [1, 2, 3, 4, 5, -1]
    frame = people(x=[*"12345", "No idea, sorry"])
    with pytest.raises(InputError, match=r"'No idea, sorry' is not a number.*\[missing\].*categorical"):
        read(frame)
    assert read(frame, missing={"codes": ["No idea, sorry"]})["x"] == [1, 2, 3, 4, 5, -1]
    for top in ("5+", "10 or more"):
        assert read(people(x=[*"1234", top]))["x"] == [*"1234", top]
