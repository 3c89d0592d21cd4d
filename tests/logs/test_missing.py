"""Codes and words for no answer, and the labels of Stata and SPSS."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs.reading import load, read_pool, trait_cells
from grail.personas.categories import read_mapped_pool

SCALE = [1, 2, 3, 4, 5] * 4


def people(**columns):
    frame = pd.DataFrame(columns)
    return frame.assign(person_id=[f"p{number:02}" for number in frame.index])


def read(frame, **description):
    return (
        load({"people": frame, "description": description}).people.astype(object).fillna(-1).to_dict("list")
    )


def labelled(folder, labels, suffix="sav", formats=None, **columns):
    write = pyreadstat.write_sav if suffix == "sav" else pyreadstat.write_dta
    write(
        people(**columns), folder / f"people.{suffix}", variable_value_labels=labels, variable_format=formats
    )
    return folder / f"people.{suffix}"


def test_words_for_no_answer_leave_a_column_of_numbers():
    words = ["Don’t know", "DK/NA", "Prefer not to say", "I'd rather not answer", "Not sure", "Keine Angabe"]
    words += ["Don't know/Refused (VOL.)", "-9. Refused", "CONSENT_REVOKED", "Decline to state"]
    found = read(people(age=["30", *words], outcome_post=["4", *words]))
    assert found == {"age": [30] + [-1] * 10, "outcome_post": [4] + [-1] * 10}


def test_among_words_they_are_answers_but_a_revoked_cell_is_not():
    found = read(people(x=["DK", "Not sure", "None", "DATA_EXPIRED"], y=["Oslo", "-99", "{}", "Refused"]))
    assert found == {"x": ["DK", "Not sure", "None", -1], "y": ["Oslo", -1, -1, "Refused"]}


@pytest.mark.parametrize(
    ("column", "given", "code"),
    [
        ("outcome_post", [3, 4, 5], -99),
        ("outcome_post", SCALE, 99),
        ("outcome_pre", [*SCALE, 9, 9], 9),
        ("age", list(range(18, 90)), 999),
        ("age", list(range(18, 90)), -1),
        ("income", list(range(0, 90_000, 5000)), -9),
        ("skipped", [-99], -99),
        ("change", [-3, 0, 2], -999),
    ],
)
def test_a_code_far_off_the_scale_stops_until_it_is_declared(column, given, code):
    frame = people(**{column: [*given, code]})
    with pytest.raises(InputError, match=rf"\[{code}\] in '{column}'.*\[missing\], as codes = \[{code}\]"):
        read(frame)
    blanked = [-1 if value == code else value for value in frame[column]]
    assert read(frame, missing={"codes": [code]})[column] == blanked
    assert read(frame, missing={"columns": {column: [code]}})[column] == blanked
    assert read(frame, missing={"codes": [code], "real": [column]})[column][-1] == code


@pytest.mark.parametrize(
    "given",
    [[18, 45, 99], [0, 5, 99, 100], [-1, 0, 1] * 9, [-1, 1] * 12, [-120, -99, 40], [*SCALE, 6, 7, 8, 9, 9]],
)
def test_real_values_that_resemble_codes_stay(given):
    assert load(people(x=given, outcome_post=given)).people.to_dict("list") == {
        "x": given,
        "outcome_post": given,
    }


def test_a_declared_code_spares_ids_and_follows_a_renamed_column():
    frame = pd.DataFrame({"id": [98, 99], "q1": ["99,0", "3"], "party": ["no reply.", "Green"]})
    found = load(
        {
            "people": frame,
            "description": {
                "columns": {"person_id": "id", "outcome_post": "q1"},
                "missing": {"codes": [98, "No reply"], "columns": {"Q1": [99]}},
            },
        }
    ).people
    assert found.astype(object).fillna(-1).to_dict("index") == {
        "98": {"party": -1, "outcome_post": -1},
        "99": {"party": "Green", "outcome_post": 3},
    }


def test_a_price_can_be_999_and_not_minus_99():
    events = pd.DataFrame({"person_id": "p", "step": 1, "item_id": list("abc"), "chosen": [1, 0, 0]})
    assert load(events.assign(price=[20, 30, 999])).tables.offers["price"].max() == 999
    with pytest.raises(InputError, match=r"\[-99\] in 'price'"):
        load(events.assign(price=[20, 30, -99]))


def test_init_drafts_the_codes_and_a_pool_leaves_them_out(tmp_path):
    people(trust_post=[3, 4, 5, -99], income=[0, 9000, -99, 100]).to_csv(tmp_path / "people.csv", index=False)
    assert trait_cells(read_pool(tmp_path), "income").fillna("").tolist() == ["0", "9000", "", "100"]
    assert read_mapped_pool(tmp_path, {"income": {"-99": "a loss"}}).cells["income"].iloc[2] == "a loss"
    assert api.init(tmp_path).problem is None
    assert load(tmp_path).people.count().to_dict() == {"income": 3, "outcome_post": 3}


@pytest.mark.parametrize("suffix", ["dta", "sav"])
def test_labelled_codes_are_missing_and_points_of_a_scale_are_not(tmp_path, suffix):
    labels = {
        "outcome_post": {1: "low", 7: "high", 9: "Not sure", 98: "Don't know/Refused"},
        "party": {1: "Left", 2: "Right", 9: "Refused"},
        "middle": {1: "No", 3: "Not sure", 5: "Yes"},
        "offer": {0: "Refused", 1: "Accepted"},
    }
    columns = {"outcome_post": [3, 98, 9], "party": [1, 9, 2], "middle": [2, 3, 5], "offer": [0, 1, 0]}
    assert read(labelled(tmp_path, labels, suffix, **columns)) == {
        "party": ["Left", -1, "Right"],
        "middle": [2, 3, 5],
        "offer": ["Refused", "Accepted", "Refused"],
        "outcome_post": [3, -1, -1],
    }


def test_a_negative_code_with_a_label_in_another_language_is_not_a_value(tmp_path):
    path = labelled(tmp_path, {"x": {-2: "Ei vastausta", 0: "vähän", 10: "paljon"}}, x=[0, 4, -2])
    with pytest.raises(InputError, match=r"\[-2\] in 'x'"):
        read(path)
    assert read(labelled(tmp_path, {"x": {-2: "vähän", 2: "paljon"}}, x=[0, 1, -2])) == {"x": [0, 1, -2]}


def test_values_that_share_a_label_stay_apart(tmp_path):
    labels = {"view": {1: "against", 2: "..", 3: "..", 4: "for"}, "job": {1: "Other", 2: "Other", 3: "Cook"}}
    assert read(labelled(tmp_path, labels, view=[1, 2, 3], job=[1, 2, 3])) == {
        "view": [1, 2, 3],
        "job": ["Other (1)", "Other (2)", "Cook"],
    }


FROM_ZERO = {1: "0", 2: "1", 3: "2"}


@pytest.mark.parametrize(
    ("before", "after", "given"),
    [
        (FROM_ZERO | {1: "0 - none"}, FROM_ZERO | {1: "0 - none"}, [2, 2, 3]),
        (FROM_ZERO, {}, [2, 2, 3]),
        (FROM_ZERO, {}, [1, 1, 2]),
        (FROM_ZERO, {11: "0", 12: "1", 13: "2"}, [12, 12, 13]),
        ({1: "low", 2: "mid", 3: "high"}, {3: "Low", 2: "Mid", 1: "High"}, [2, 2, 1]),
    ],
)
def test_both_waves_have_one_scale(tmp_path, before, after, given):
    is_plain = given == [1, 1, 2]  # the numbers of the first wave's labels, which its 0 gives away
    labels = {"outcome_pre": before} | ({"outcome_post": after} if after else {})
    path = labelled(
        tmp_path, labels, outcome_pre=[1, 2, 3, 1], outcome_post=[*given, 0 if is_plain else None]
    )
    found = read(path)
    assert np.subtract(found["outcome_post"], found["outcome_pre"])[:3].tolist() == [1, 0, 0]


def test_waves_whose_ends_are_swapped_are_refused(tmp_path):
    labels = {"outcome_pre": {1: "low", 7: "high"}, "outcome_post": {7: "low", 1: "high"}}
    with pytest.raises(InputError, match="same scale"):
        read(labelled(tmp_path, labels, outcome_pre=[2, 3], outcome_post=[4, 5]))


@pytest.mark.parametrize(
    ("suffix", "form", "day"),
    [("sav", "DATE11", 13928630400), ("dta", "%td", 23436), ("dta", "%tc", 2024870400000)],
)
def test_an_odd_date_does_not_stop_the_file(tmp_path, suffix, form, day):
    path = labelled(tmp_path, {}, suffix, {"born": form}, born=[day, 9e15, None])
    assert read_pool(path).cells["born"].fillna("").tolist() == ["2024-03-01", "9000000000000000", ""]
