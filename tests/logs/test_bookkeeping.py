"""Which columns of an export are the survey tool's own, and what the zones of its times mean."""

import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs.reading import load, read_pool
from grail.logs.tables import read_table
from grail.logs.values import read_times

QUALTRICS = {"ResponseId": "R_1", "StartDate": "2024-01-05"}
GOOGLE = {"Timestamp": "2024/01/05 1:00:00 PM GMT+2"}
DATES = {"start_date": "2024-01-05", "end_date": "2024-02-05"}


def people(columns):
    return pd.DataFrame(columns | {"person_id": ["a", "b"]})


@pytest.mark.parametrize(
    ("own", "real"),
    [
        ({}, {"response_id": 1, **DATES, "status": "retired", "progress": 2, "phone": "yes"}),
        ({}, {"timestamp": "2024-01-05 10:00:00", "name": "Emily", "phone": "iOS"}),
        ({}, {"id": 1, "start_time": 2, "completion_time": 3, "name": "Emily"}),
        (QUALTRICS, {"v1": 1, "v2": 2, "v3": 3, "q5_version": "A", "status": "single", "phone": "iOS"}),
        (QUALTRICS | {"Status": "IP Address", "Phone": "+1 202 555 0100"}, {"q1": 1}),
        (QUALTRICS | {f"Q5_{part}": "x" for part in ("Browser", "Version", "Operating System", "Resolution")},
         {"q6_version": "A"}),
        ({**DATES, "Progress": 100, "UserLanguage": "EN", "Duration (in seconds)": 60}, {"q1": 1}),
        (GOOGLE | {"What is your name?": "Ann", "Please enter your Prolific ID:": "x"},
         {"do_you_like_your_name": "yes"}),
        ({"Contact": "a@example.org"}, {"handle": "@a"}),
    ],
)  # fmt: skip
def test_real_columns_stay_and_the_tools_own_go(own, real):
    assert list(load(people(own | real)).tables.people) == list(real)
    assert list(read_pool(people(own | real)).cells) == [*real, "person_id"]


def test_google_forms_is_known_wherever_its_columns_stand():
    form = pd.DataFrame({"person_id": [1], "age": 30, "timestamp": "2024-01-05", "Email Address": "none"})
    assert list(load(form).tables.people) == ["age"]


def test_a_question_of_qualtrics_is_personal_by_its_wording(tmp_path):
    text = "person_id,StartDate,Q1,Q2\nId,Start Date,What is your Prolific ID?,Age\na,2024-01-05,x1,30\n"
    (tmp_path / "people.csv").write_text(text)
    assert load(tmp_path).tables.people.to_dict("list") == {"q2": [30]}


@pytest.mark.parametrize("line", ["[roles]\ncategorical", "[roles]\nbefore", "[missing]\nreal"])
def test_a_column_that_the_description_names_is_kept(tmp_path, line):
    people(QUALTRICS | {"Progress": 5}).to_csv(tmp_path / "people.csv", index=False)
    (tmp_path / "dataset.toml").write_text(f'{line} = ["Progress"]')
    assert list(load(tmp_path).tables.people) == ["progress"]
    assert list(read_pool(tmp_path).cells) == ["progress", "person_id"]


def test_addresses_are_left_out_with_a_note_unless_they_are_the_ids(caplog):
    table = pd.DataFrame({"person_id": ["a@example.org"], "contact": "b@example.org"})
    assert list(read_pool(table).cells) == ["person_id"]
    assert "E-mail addresses are left out: contact." in caplog.text
    assert any("left out: contact." in finding.message for finding in api.audit(table).findings)


def times_of(*written):
    return read_times(read_table(pd.DataFrame({"time": written}), "log", ["time"]), "time").tolist()


def test_a_named_zone_follows_the_change_of_clocks():
    in_utc = {
        "2024-07-01 14:05 ET": "2024-07-01 18:05",
        "2024-01-15 2:05 PM (PT)": "2024-01-15 22:05",
        "2024-03-10 01:30:00 America/New_York": "2024-03-10 06:30",
        "2024-03-10 14:05:00 America/New_York": "2024-03-10 18:05",
        "31/03/2024 01:30 Europe/Berlin": "2024-03-31 00:30",
        "31/03/2024 14:05 Europe/Berlin": "2024-03-31 12:05",
        "2024-10-27T02:30:00+01:00[Europe/Berlin]": "2024-10-27 01:30",
        "Mon Jul 01 2024 14:05:00 GMT+0530 (IST)": "2024-07-01 08:35",
        "2024/01/15 2:05:00 PM CST": "2024-01-15 20:05",
        "31/03/2024 14:05:00,125": "2024-03-31 14:05:00.125",
        "March 31, 2024 at 2:05 PM ET": "2024-03-31 18:05",
        "Wed Mar 27 14:05:00 +0200 2024": "2024-03-27 12:05",
        "31/12/9999 00:00": "9999-12-31",
        "2024-03-31T14:05:00,5Z": "2024-03-31 14:05:00.5",
    }
    assert times_of(*in_utc) == [pd.Timestamp(moment, tz="UTC").timestamp() for moment in in_utc.values()]


@pytest.mark.parametrize(
    ("written", "cause"),
    [
        ("2024-07-01 14:05 IST", "IST names several zones"),
        ("2024-07-01 14:05 CST", "CST names several zones"),
        ("2024-11-03 01:30 ET", "change of clocks"),
        ("2024-03-31 02:30 Europe/Berlin", "change of clocks"),
        ("2024-07-01 14:05 Europe/Nowhere", "is not a time"),
        ("2024-07-01 14:05 EDT America/New_York", "is not a time"),
        ("2024-02-31 14:05 ET", "is not a time"),
    ],
)
def test_a_time_that_is_not_one_moment_is_refused_with_its_cause(written, cause):
    with pytest.raises(InputError, match=cause):
        times_of(written)
