import datetime

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs import values
from grail.logs.reading import load, read_pool, trait_cells
from grail.logs.tables import read_table, write_csv
from grail.logs.values import read_times
from tests.logs.importers.results import contents
from tests.logs.saving import SAVERS, rows_of, save_as, workbook

LOG = {
    "events": pd.DataFrame(
        {
            "person_id": ["007", "007", "007", "-x", "-x"],
            "step": [0, 1, 1, 1, 1],
            "position": [None, 1, 2, 1, 2],
            "item_id": ["thé", "thé", "NA", "NA", "thé"],
            "price": [None, 1.234, 1200.5, 3, 0.1],
            "chosen": [1, 0, 1, 1, 0],
        }
    ),
    "people": pd.DataFrame({"person_id": ["007", "-x"], "age": [30, None], "party": [None, "None"]}),
    "items": pd.DataFrame({"item_id": ["thé", "NA"], "title": ['Tea; "green", hot', "=Two\nlines"]}),
}


def column_of(tmp_path, cells, delimiter="\t"):
    rows = "".join(f"{number}{delimiter}{cell}\n" for number, cell in enumerate(cells))
    (tmp_path / "table.csv").write_text(f"id{delimiter}x\n{rows}")
    return read_table(tmp_path / "table.csv", "table", ["id"])


@pytest.mark.parametrize("form", SAVERS)
def test_a_log_is_the_same_in_every_format(tmp_path, form):
    for name, frame in LOG.items():
        save_as(form, frame, tmp_path, name)
    read, clean = load(tmp_path), load(LOG)
    assert read.person_ids.tolist() == ["-x", "007"]
    assert read.tables.offers["price"].dropna().tolist() == [3, 0.1, 1.234, 1200.5]
    for table in ("people", "items", "offers"):
        pd.testing.assert_frame_equal(getattr(read.tables, table), getattr(clean.tables, table))
    pd.testing.assert_frame_equal(read.actions, clean.actions)
    pool = read_pool(tmp_path)
    traits = [trait_cells(pool, name).fillna("").tolist() for name in ("person_id", "age", "party")]
    assert traits == [["007", "-x"], ["30", ""], ["", "None"]]


@pytest.mark.parametrize("form", ["german.csv", "qualtrics.csv", "titled.xlsx", "stata.dta", "lines.jsonl"])
def test_a_wide_table_is_the_same_in_every_format(tmp_path, form):
    trips = pd.DataFrame(
        {"person_id": ["01", "02"], "choice": ["car", "bus"], "price_bus": [2.5, 3], "price_car": [6, 7.25]}
    )
    api.import_wide(trips, tmp_path / "clean")
    api.import_wide(save_as(form, trips, tmp_path, "trips"), tmp_path / "out")
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


@pytest.mark.parametrize(("suffix", "write"), [("dta", pyreadstat.write_dta), ("sav", pyreadstat.write_sav)])
def test_labels_are_read_as_words_and_scales_as_numbers(tmp_path, suffix, write):
    people = pd.DataFrame(
        {"person_id": [1, 2, 3], "party": [1, 2, 1], "age": [30, 99, 90], "outcome_post": [1, 3, 9]}
    )
    labels = {
        "party": {1: "Democrat", 2: "Republican"},
        "age": {90: "90 or older", 99: "Refused"},
        "outcome_post": {1: "Against", 2: "Neutral", 3: "For", 9: "Don't know"},
    }
    write(people, tmp_path / f"people.{suffix}", variable_value_labels=labels)
    for chosen, names in (([2, 1], {1: "Yes", 2: "No"}), ([0, 1], {0: "Passed over", 1: "Clicked"})):
        events = pd.DataFrame({"person_id": 1, "step": 1, "item_id": [1, 2], "chosen": chosen})
        labels = {"chosen": names, "item_id": {1: "bus", 2: "car"}}
        write(events, tmp_path / f"events.{suffix}", variable_value_labels=labels)
        dataset = load(tmp_path)
        assert dataset.tables.items.index[dataset.actions["item"]].tolist() == ["car"]
    assert dataset.people.fillna(-1).to_dict("list") == {
        "party": ["Democrat", "Republican", "Democrat"],
        "age": [30, -1, 90],
        "outcome_post": [1, 3, -1],
    }


def test_statas_short_floats_and_padded_ids_read_as_they_are_shown(tmp_path):
    pd.DataFrame({"person_id": [7], "x": np.float32([1.1])}).to_stata(tmp_path / "a.dta", write_index=False)
    assert read_pool(tmp_path / "a.dta").cells["x"].item() == "1.1"
    pyreadstat.write_sav(
        pd.DataFrame({"person_id": [7]}), tmp_path / "a.sav", variable_format={"person_id": "N3"}
    )
    assert read_pool(tmp_path / "a.sav").cells["person_id"].item() == "007"


def test_a_qualtrics_export_keeps_the_columns_that_are_given_a_part(tmp_path):
    people = pd.DataFrame({"ResponseId": ["R_1"], "IPAddress": ["192.0.2.1"], "Finished": [1], "age": [30]})
    path = save_as("qualtrics.csv", people, tmp_path, "people")
    dataset = load({"people": path, "description": {"columns": {"person_id": "ResponseId"}}})
    assert dataset.people.to_dict() == {"age": {"R_1": 30}}
    assert "finished, ipaddress, startdate" in dataset.remarks[0].message
    assert "finished" in load(people.rename(columns={"ResponseId": "person_id"})).people


def test_excels_own_types(tmp_path):
    row = [7, 1, "tea", True, datetime.datetime(2024, 3, 1, 14, 5), None, "a note in the margin"]
    path = workbook(
        tmp_path / "events.xlsx", Sheet=[["PersonID", "Position", "ItemID", "Chosen", "Time"], row]
    )
    book = openpyxl.load_workbook(path)
    book.active["A2"].number_format = "000"
    book.save(path)
    dataset = load(tmp_path)
    assert dataset.person_ids.tolist() == ["007"]
    assert dataset.actions[["chosen", "time"]].to_numpy().tolist() == [[0, 1709301900]]


def test_sheets_are_told_apart_by_their_columns_and_then_by_name(tmp_path):
    path = workbook(tmp_path / "log.xlsx", **{name: rows_of(frame) for name, frame in LOG.items()})
    assert load(dict.fromkeys(LOG, path)).fingerprint == load(LOG).fingerprint
    with pytest.raises(InputError, match="several sheets: events, people"):
        read_pool(path)


@pytest.mark.parametrize("name", ["a.xlsx", "a.dta", "a.sav", "a.parquet", "a.jsonl", "a.json", "a.xls"])
def test_a_damaged_or_missing_file_is_named(tmp_path, name):
    with pytest.raises(InputError, match=name):
        read_pool(tmp_path / name)
    (tmp_path / name).write_text("person_id\n1\n")
    with pytest.raises(InputError, match=name):
        read_pool(tmp_path / name)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('person_id,town\n1,"York\n2,Hull\n', "row 2: a value starts with a double quote"),
        ("person_id,town\n1,York\n\n2,Hull, East\n", "row 4, has more cells than the header's 2"),
        ("person_id,town\n1,York\nSource: our panel\n", "row 3.*looks like a note"),
        ("person_id,town\n1.23457E+11,York\n", "row 2.*a spreadsheet has rewritten"),
        ("Wave 1\n\nWho;Town\n1;York\n", "no column 'person_id', only: who, town"),
    ],
)
def test_what_cannot_be_read_safely_is_named(tmp_path, text, message):
    (tmp_path / "pool.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_pool(tmp_path / "pool.csv")


@pytest.mark.parametrize(
    "text",
    ["person_id,age\n1,30\n\ufeffperson_id,age\n2,40\n", "V1,person_id\nResponseID,Your id?\nR_a,1\nR_b,2\n"],
    ids=["joined exports", "legacy qualtrics"],
)
def test_a_further_header_is_not_a_person(tmp_path, text):
    (tmp_path / "pool.csv").write_text(text)
    assert read_pool(tmp_path / "pool.csv").cells["person_id"].tolist() == ["1", "2"]


def test_what_grail_writes_reads_back(tmp_path):
    written = pd.DataFrame(
        {"person_id": ["-x", "007", "=1", "'-y", "1.0"], "note": ["=a", "-b", "@c", "'d", "-1"]}
    )
    write_csv(written, tmp_path / "pool.csv")
    assert read_pool(tmp_path / "pool.csv").cells.to_dict("list") == written.to_dict("list")


def test_a_gap_does_not_round_long_ids(tmp_path):
    frame = pd.DataFrame({"id": [1, 2], "long": pd.array([2**60 + 1, None]), "float": [12345678901.0, None]})
    for form in ("table.parquet", "lines.jsonl"):
        cells = read_table(save_as(form, frame, tmp_path, "ids"), "ids", ["id"]).cells
        assert cells.iloc[0].tolist() == ["1", str(2**60 + 1), "12345678901"]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1,234", "2"], ";", [1.234, 2]),
        (["1.234", "2"], ";", [1.234, 2]),
        (["1.234", "0,5"], ";", [1234, 0.5]),
        (["1,234", "0.5"], "\t", [1234, 0.5]),
        (["1 234 567,5", "−2"], ";", [1234567.5, -2]),
        (["$1,200.50", "($3)"], "\t", [1200.5, -3]),
        (["2,5-", "\uff13"], ";", [-2.5, 3]),
        (["2.5 kg", "3 kg"], "\t", [2.5, 3]),
        (["2 kg", "3 g"], "\t", ["2 kg", "3 g"]),
        (["TRUE", "false"], "\t", ["True", "False"]),
    ],
)
def test_attributes_as_people_write_them(tmp_path, cells, delimiter, expected):
    assert values.attributes(column_of(tmp_path, cells, delimiter), ["x"])["x"].tolist() == expected


def test_another_column_says_what_a_point_means(tmp_path):
    (tmp_path / "people.csv").write_text("person_id;income;weight\n1;1.200;0,5\n2;950;1\n")
    assert load(tmp_path).people["income"].tolist() == [1200, 950]


@pytest.mark.parametrize(
    ("cells", "message"), [(["1,234", "2"], "comma could start"), (["1", "#DIV/0!"], "spreadsheet's error")]
)
def test_doubtful_numbers_are_refused(tmp_path, cells, message):
    with pytest.raises(InputError, match=message):
        values.attributes(column_of(tmp_path, cells), ["x"])


def test_a_probability_can_be_a_percentage(tmp_path):
    assert values.probabilities(column_of(tmp_path, ["0.5%", "0.5"]), "x").tolist() == [0.005, 0.5]


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-01T15:05:00+01:00", "2024-03-21"],
        ["2024-03-01 14:05:00 UTC", "2024-03-21 00:00:00 UTC"],
        ["3/1/2024 2:05:00 PM", "3/21/2024"],
        ["3/1/24 14:05", "3/21/24 0:00"],
        ["01/03/2024 14:05", "21/03/2024 00:00"],
        ["01.03.2024 14:05", "21.03.2024"],
        ["2024/03/01 14:05", "2024/03/21"],
        ["1-Mar-24 14:05", "March 21, 2024"],
        ["20240301T140500Z", "20240321T000000Z"],
        ["1709301900", "1710979200"],
    ],
)
def test_times_as_people_write_them(tmp_path, cells):
    times = read_times(column_of(tmp_path, [*cells, "", "NA"]), "x")
    assert times.fillna(-1).tolist() == [1709301900, 1710979200, -1, -1]


def test_a_date_that_could_be_two_days_needs_a_setting(tmp_path):
    table = column_of(tmp_path, ["01/03/2024"])
    with pytest.raises(InputError, match=r"row 2.*day_first"):
        read_times(table, "x")
    assert [read_times(table, "x", first).item() for first in (True, False)] == [1709251200, 1704240000]


@pytest.mark.parametrize("cell", ["3/22/2024", "March 5", "today", "14:05", "31/02/2024", "45000"])
def test_a_time_that_does_not_fit_its_column_is_refused(tmp_path, cell):
    with pytest.raises(InputError, match=r"row 4.*is not a time"):
        read_times(column_of(tmp_path, ["21/03/2024", "22/03/2024", cell]), "x")
