"""Tables as survey tools, R, Windows and Excel write them."""

import gzip
import json

import openpyxl
import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs.reading import load, read_pool
from grail.logs.tables import read_table
from grail.logs.values import read_times
from tests.logs.saving import delimited, workbook

TAB_FILLED = "Compare:\n" + "\tone\n" * 9 + "Which?"


def rows(*lines):
    return [line.split("|") for line in lines]


def numbered(line):
    return [line.replace("#", str(number)) for number in (1, 2, 3)]


MODERN = "StartDate|Duration (in seconds)|ResponseId|RecipientEmail|Q_RecaptchaScore|"
MODERN += "Q2_Page Submit|PROLIFIC_PID|Q1"
MODERN_ROWS = numbered("2024-01-05 10:0#|6#|R_#|a#@example.org|0.9|4.#|x#|#")
EXPORTS = {
    "Qualtrics": rows(
        MODERN, f"Start Date|Duration|Response ID||||p|{TAB_FILLED}", '{"ImportId":"a"}|' * 7, *MODERN_ROWS
    ),
    "Qualtrics, tidied": rows(MODERN.replace(" ", "."), *MODERN_ROWS),
    "Qualtrics, 2017": rows(
        "ResponseID|ResponseSet|StartDate|LocationAccuracy|Q1",
        "ResponseID|ResponseSet|StartDate|LocationAccuracy|Rate it",
        "{'ImportId': 'responseId'}||||{'ImportId': 'QID1'}",
        *numbered("R_#|Default|2017-01-0#|-1|#"),
    ),
    "Qualtrics, legacy": rows(
        "V1|V3|V5|V8|Q5_1|Q1|",
        "ResponseID|Name|EmailAddress|StartDate|Timing-First Click|Rate it|",
        *numbered("R_#|Tester #|a#@example.org|2015-01-0#|2.#|#|"),
    ),
    "SurveyMonkey": rows(
        "Respondent ID|Collector ID|Start Date|IP Address|First Name|Custom Data 1|Q1",
        "||||||Response",
        *numbered("10#|7|01/2#/2024|192.0.2.#|Tester|c|#"),
    ),
    "Google Forms": rows("Timestamp|Username|Q1", *numbered("2024/03/12 10:1#:00 AM EST|a#@example.org|#")),
    "Prolific": rows(
        "Submission id|Participant id|Status|Started at|Time taken|Completion code|Total approvals|Q1",
        *numbered("s#|x#|APPROVED|2024-01-0#|30#|C1|9#|#"),
    ),
    "MTurk": rows(
        "HITId|HITTypeId|Title|Reward|WorkerId|WorkTimeInSeconds|LifetimeApprovalRate|Q1|Approve|Reject",
        *numbered("h|t|A survey|$0.50|W#|4#|100% (#/#)|#"),
    ),
}


def cells_of(path, key="person_id"):
    return read_table(path, "table", [key]).cells.fillna("").to_dict("list")


def saved(folder, text, name="people.csv", encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
@pytest.mark.parametrize("platform", EXPORTS)
def test_only_the_answers_of_an_export_reach_a_model_or_a_pool(tmp_path, platform, suffix):
    path = tmp_path / f"responses.{suffix}"
    delimited(path, EXPORTS[platform]) if suffix == "csv" else workbook(path, Sheet=EXPORTS[platform])
    uses = api.init(tmp_path).columns.set_index("use")["column"]
    bare = {"people": path, "description": {"columns": {"person_id": uses["person_id"]}}}
    assert load(bare).tables.people.to_dict("list") == {"q1": [1, 2, 3]}
    assert load(tmp_path).tables.people.to_dict("list") == {"q1": [1, 2, 3]}
    assert list(read_pool(tmp_path).cells) == ["person_id", "q1"]


def test_a_platforms_own_log_keeps_columns_of_those_names():
    events = pd.DataFrame({"timestamp": [5], "person_id": "p", "step": 1, "item_id": "a", "chosen": 1})
    others = {"name": "Tea", "status": "new", "reward": 2, "start_date": "May"}
    assert list(load(events.assign(**others)).tables.offers) == ["timestamp", *others]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_surveymonkeys_second_row_names_the_parts_of_a_question(tmp_path, suffix):
    export = rows("Respondent ID|Age|Pets|", "|Open-Ended Response|Cat|Dog", "1|30||Dog", "2|40|Cat|")
    path = tmp_path / f"a.{suffix}"
    delimited(path, export) if suffix == "csv" else workbook(path, Sheet=export)
    assert cells_of(path, "respondent_id") == {
        "respondent_id": ["1", "2"],
        "age": ["30", "40"],
        "pets_cat": ["", "Cat"],
        "pets_dog": ["Dog", ""],
    }


def test_ticked_options_are_not_decimals():
    ticks = ["1"] * 30 + ["1,3", "2,10", "2,1"]
    frame = pd.DataFrame({"person_id": range(33), "pets": ticks, "hours": ["2,2", *ticks[1:]]})
    found = load(frame.assign(ResponseId="R_1")).people
    assert set(found["pets"]) == set(ticks) and found["hours"].max() == 2.2
    assert load(frame.assign(pets=["1,2,3", *ticks[1:]])).people["pets"].nunique() == 5


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_small_western_file_reads_the_same_in_each_encoding(tmp_path, encoding):
    for word in ("Béziers", "Århus", "Straße", "5 à 10", "don’t", "£20", "€5", "18–24", "Peña", "naïve"):
        path = saved(tmp_path, f"person_id,x\r\n1,{word}\r\n", encoding=encoding)
        assert cells_of(path)["x"] == [word]


def test_one_accent_far_down_a_file_decides_its_encoding(tmp_path):
    path = saved(tmp_path, "person_id,x\n" + f"1,{'a' * 999}\n" * 300 + "2,thé\n", encoding="cp1252")
    assert cells_of(path)["x"][-1] == "thé"


@pytest.mark.parametrize(
    ("name", "text"),
    [("people.csv.gz", "person_id,x\n1,é\n"), ("people.jsonl.gz", json.dumps({"person_id": 1, "x": "é"}))],
)
def test_a_gzipped_table_is_found_and_read(tmp_path, name, text):
    packed = gzip.compress(text.encode())
    (tmp_path / name).write_bytes(packed)
    assert load(tmp_path).people.to_dict() == {"x": {"1": "é"}}
    (tmp_path / name).write_bytes(packed[:-9])
    with pytest.raises(InputError, match="file is whole"):
        load(tmp_path)


@pytest.mark.parametrize(
    "text",
    [
        '"","person_id","sex","age"\n"1",1e+05,NA,30\n"2",100001,"F",NA\n',
        '"person_id"\t"sex"\t"age"\n"1"\t1e+05\tNA\t30\n"2"\t100001\t"F"\tNA\n',
        '"person_id" "sex" "age"\n"a" 1e+05 NA 30\n"b" 100001 "F" NA\n',
        '"";"person_id";"sex";"age"\n"1";1e+05;NA;30\n"2";100001;"F";NA\n',
        "person_id\tsex\tage\n1\t1e+05\tNA\t30\n2\t100001\tF\tNA\n",
        "person_id,sex,age\n1e+05,NA,30\n100001,F,NA\n",
    ],
    ids=["write.csv", "tabs", "write.table", "write.csv2", "no quotes", "write_csv"],
)
def test_what_r_writes(tmp_path, text):
    assert read_pool(saved(tmp_path, text)).cells.fillna("").to_dict("list") == {
        "person_id": ["100000", "100001"],
        "sex": ["", "F"],
        "age": ["30", ""],
    }


def test_na_in_quotes_is_text(tmp_path):
    text = '"person_id","land","note"\n"1","NA","a,NA,\nNA,b"\n"2",NA,"say \\"NA\\" now"\n'
    found = cells_of(saved(tmp_path, text))
    assert (found["land"], found["note"]) == (["NA", ""], ["a,NA,\nNA,b", 'say "NA" now'])


@pytest.mark.parametrize("before", [0, 300])
@pytest.mark.parametrize(
    "titles", [['"Night walk', "Second", 'Vinyl 12"', "Fourth"], ['"Heroes" live', "b"], ['"Open', "b"]]
)
def test_a_lone_quote_in_a_tsv_is_text(tmp_path, before, titles):
    titles = ["Plain"] * before + titles
    text = "item_id\ttitle\n" + "".join(f"i{number}\t{title}\n" for number, title in enumerate(titles))
    assert cells_of(saved(tmp_path, text, "items.tsv"), "item_id")["title"] == titles


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize("title", ["a,b,c,d", "a;b;c;d", "a|b|c|d", TAB_FILLED, 'say "hi"', "two\nlines"])
def test_separators_and_quotes_inside_text(tmp_path, delimiter, title):
    delimited(
        tmp_path / "a.csv",
        [["item_id", "title"], ["1", title], ["2", "'a'"], ["3", "'b'"]],
        delimiter=delimiter,
    )
    assert cells_of(tmp_path / "a.csv", "item_id")["title"] == [title, "'a'", "'b'"]


def test_columns_that_share_a_heading_share_its_role(tmp_path):
    path = saved(tmp_path, "person_id,Q7,Q7,age\n1,yes,no,30\n")
    assert load(tmp_path).people.iloc[0].to_dict() == {"q7_(1)": "yes", "q7_(2)": "no", "age": 30}
    for role in ("ignore", "after"):
        assert list(load({"people": path, "description": {"roles": {role: ["Q7"]}}}).tables.people) == ["age"]
    with pytest.raises(InputError, match="two columns named 'arm'"):
        load({"people": path, "description": {"columns": {"arm": "Q7"}}})


def test_a_merged_cell_fills_its_rows(tmp_path):
    sheet = [
        ["Trial"],
        ["arm", "person_id", "a", "b"],
        ["x", 1, 5],
        [None, 2, 3, 4],
        ["y", 3],
        [None, 4],
        [None, 5],
    ]
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", Sheet=sheet))
    for span in ("A1:D1", "A3:A4", "A5:A6", "C3:D3"):
        book.active.merge_cells(span)
    book.save(tmp_path / "a.xlsx")
    found = cells_of(tmp_path / "a.xlsx")
    assert (found["arm"], found["b"]) == (["x", "x", "y", "y", ""], ["5", "4", "", "", ""])


def test_zones_by_name_and_by_offset():
    written = [
        "2024/03/12 10:15:30 AM EST",
        "2024/03/12 11:15:30 AM EDT",
        "2024/03/12 5:15:30 PM GMT+2",
        "2024/03/12 12:15:30 p.m. GMT-3",
        "2024/03/12 8:45:30 PM GMT+5:30",
        "2024-03-12 16:15:30 CET",
        "2024-03-12T17:15:30 UTC+02:00",
        "Tue Mar 12 08:15:30 PDT 2024",
        "Tue Mar 12 2024 16:15:30 GMT+0100 (Central European Standard Time)",
    ]
    times = read_times(read_table(pd.DataFrame({"time": written}), "log", ["time"]), "time")
    assert set(times) == {pd.Timestamp("2024-03-12 15:15:30Z").timestamp()}
    with pytest.raises(InputError, match="is not a time"):
        read_times(read_table(pd.DataFrame({"time": ["2024/03/12 10:15 XYZ"]}), "log", ["time"]), "time")


def qualtrics(folder, statuses):
    lines = rows(
        "StartDate|Status|ResponseId|ExternalReference|Q1|Q2|site",
        "Start Date|Response Type|Response ID|External Data Reference|Rate it|Where?|site",
        "|".join(json.dumps({"ImportId": one}) for one in ("a", "status", "b", "c", "QID1", "QID2", "site")),
    )
    ticks = ["Email", "Post", "Email,Post"]
    for row, status in enumerate(statuses):
        person = f"p{row}" if row else ""  # a preview has no panel's id
        lines.append(["2024-01-05", status, f"R_{row}", person, str(row % 3), ticks[row % 3], "Leeds"])
    pd.DataFrame(lines).to_csv(folder / "answers.csv", header=False, index=False)
    return folder / "answers.csv"


@pytest.mark.parametrize(("preview", "real"), [("Survey Preview", "IP Address"), ("1", "0")])
def test_previews_are_not_people(tmp_path, preview, real):
    path = qualtrics(tmp_path, [preview, *[real] * 12])
    audit = api.audit({"answers": path, "description": {"columns": {"person_id": "ExternalReference"}}})
    found = {finding.check: finding.message for finding in audit.findings}
    assert audit.people == 12 == len(read_pool(path, "ExternalReference").cells)
    assert "1 of the responses" in found["previews"] and "row 4" in found["previews"]
    assert "options in 'Q2'." in found["several_ticks"]


def test_an_export_of_previews_alone_is_refused(tmp_path):
    with pytest.raises(InputError, match="holds only previews and tests"):
        read_pool(qualtrics(tmp_path, ["Survey Preview", "Spam"]), "ResponseId")


def test_a_status_of_the_users_own_marks_no_preview():
    tidied = pd.DataFrame({"ResponseId": ["R_1", "R_2", "R_3"], "status": [0, 0, 1]})
    assert len(read_pool(tidied, "ResponseId").cells) == 3


def test_init_takes_embedded_data_for_no_question(tmp_path):
    qualtrics(tmp_path, ["IP Address"] * 12)
    assert '"site",  # guess: embedded data' in api.init(tmp_path).text


def test_the_group_that_qualtrics_computes_from_a_score_is_no_question():
    export = pd.DataFrame(
        {"ResponseId": ["R_1", "R_2"], "Q4_NPS_GROUP": ["Passive", "Promoter"], "Q4": [7, 9]}
    )
    assert list(read_pool(export, "ResponseId").cells) == ["person_id", "q4"]
