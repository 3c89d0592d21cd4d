import json

import pytest
from typer.testing import CliRunner

from grail import api
from grail.cli import app
from grail.core.errors import InputError
from grail.logs.reading import load
from tests.logs.importers.results import contents, people, steps

A, B, C = "a" * 11, "-" + "b" * 10, "c" * 5 + "123456"
SURVEY = "urlid,Party,use,before,after\n1,Democrat,None,0.25,0.5\n2,Republican,Daily,0.75,\n"


def session(person, videos=(A + "000001", B + "000007"), **changes):
    fields = {"sessionID": f"s{person}", "urlid": person, "topicID": f"{A}_spring_31_4_p", "vids": videos}
    return fields | changes


@pytest.fixture
def convert(tmp_path):
    def run(sessions, survey=None, out="out", **settings):
        (tmp_path / "sessions.json").write_text(json.dumps(sessions))
        if survey is not None:
            settings["survey"] = tmp_path / "survey.csv"
            settings["survey"].write_text(survey, encoding="utf-8")
        return api.import_sessions(tmp_path / "sessions.json", tmp_path / out, **settings)

    return run


def test_sessions_become_history_and_abandoned_ones_are_counted(convert, tmp_path):
    sessions = [
        session("1", [A + "000001", C, B + "000123"], sessionFinished=False),
        session(2, [{}], topicID=f"{B}_spring_22_12_a"),
        session("3", A, topicID="pilot"),
        session(None),
        session("3", A, topicID="pilot"),
    ]
    summary = convert(sessions)
    assert steps(tmp_path / "out", "1") == [f"({A})", f"({C})", f"({B})"]
    assert people(tmp_path / "out") == {"1": {"arm": "pro_31"}, "2": {"arm": "anti_22"}, "3": {"arm": ""}}
    names = ("records", "sessions", "unfinished", "no_video", "no_person", "repeated", "steps")
    assert [summary[name] for name in names] == [5, 2, 1, 1, 1, 1, 4]


def test_a_persons_sessions_go_by_time(convert, tmp_path):
    late = session("1", [A], sessionID="a", startTime=1_600_000_009_000)
    early = session("1", [B], sessionID="b", startTime=1_600_000_001_000, topicID=f"{B}_spring_22_1_a")
    summary = convert([late, early])
    assert load(tmp_path / "out").actions["session"].tolist() == ["b", "a"]
    assert people(tmp_path / "out")["1"]["arm"] == "anti_22"
    assert "several arms: 1" in str(summary)


def test_display_orders_are_slates_and_a_missing_choice_is_not_added(convert, tmp_path):
    shown = {"0": [C, B + "000007"], "step_1": [A, B], "2": [A, B], "sidebar": [A]}
    summary = convert([session("1", [A, B + "000007", C], displayOrders=shown)])
    assert steps(tmp_path / "out", "1") == [f"({A})", f"{C} [{B}]", f"({C})"]
    assert [summary[name] for name in ("slates", "outside_slate", "last_slate", "unknown_step")] == [1] * 4


def test_the_survey_is_joined_by_urlid(convert, tmp_path):
    survey = SURVEY + "9,Democrat,Daily,n/a,oops\n,Democrat,Daily,0,0\n1,Democrat,None,0.25,0.5\n"
    summary = convert([session("3"), session("2"), session("1")], survey, pre="Before", post="after")
    found = {name: list(row.values()) for name, row in people(tmp_path / "out").items()}
    assert list(people(tmp_path / "out")["1"]) == ["arm", "party", "use", "outcome_pre", "outcome_post"]
    assert found == {
        "1": ["pro_31", "Democrat", "None", "0.25", "0.5"],
        "2": ["pro_31", "Republican", "Daily", "0.75", ""],
        "3": ["pro_31", "", "", "", ""],
    }
    names = ("survey_rows", "surveyed", "unsurveyed", "survey_no_session", "survey_no_key", "survey_repeated")
    assert [summary[name] for name in names] == [5, 2, 1, 1, 1, 1]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffWave 1\n\n" + SURVEY.replace(",", ";").replace(".", ","),
        SURVEY.replace("\n1,", "\n1.0,").replace("\n2,", "\n2.0,"),
        SURVEY.replace(
            "\n", "\nLink,Party?,Use?,Now?,Now?\n" + ",".join(['"{""ImportId"":""Q""}"'] * 5) + "\n", 1
        ),
    ],
    ids=["spreadsheet", "pandas", "qualtrics"],
)
def test_a_survey_as_people_save_it(convert, tmp_path, saved):
    sessions = [session("1"), session("2")]
    convert(sessions, SURVEY, "clean", pre="before", post="after")
    summary = convert(sessions, saved, pre="before", post="after")
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")
    assert summary["survey_rows"] == 2


def test_the_description_hides_later_answers_from_policies(convert, tmp_path):
    description = {
        "columns": {"person_id": "Link", "arm": "group"},
        "roles": {"after": ["liked"], "ignore": ["address"]},
        "design": {"randomised_within": []},
    }
    convert([session("1")], "link,group,age,liked,address\n1,treated,30,yes,here\n", description=description)
    dataset = load(tmp_path / "out")
    assert people(tmp_path / "out")["1"] == {"age": "30", "liked": "yes", "arm": "treated"}
    assert list(dataset.tables.people) == ["age"]
    assert dataset.description.design.randomised_within == ()


def test_two_different_survey_rows_need_a_rule(convert, tmp_path):
    survey = SURVEY + "1,Independent,None,0,0\n"
    with pytest.raises(InputError, match=r"survey\.csv, row 4, column 'urlid'.*--repeats"):
        convert([session("1")], survey)
    convert([session("1")], survey, repeats="last")
    assert people(tmp_path / "out")["1"]["party"] == "Independent"


@pytest.mark.parametrize(
    ("sessions", "settings", "message"),
    [
        ([session("1"), session("2", ["short"])], {}, "record 2, field 'vids': 'short' is not a video id"),
        ([session("1"), session("1", [C])], {}, "record 2, field 'sessionID'"),
        ({"s1": session("1")}, {}, "not a list of records"),
        ([session("1", [])], {}, "No session"),
        ([session("1")], {"post": "after"}, "--survey"),
        ([session("7")], {"survey": SURVEY}, "no value is the urlid of a session.*--key"),
        ([session("1")], {"survey": SURVEY, "post": "later"}, "no column 'later'"),
        ([session("1")], {"survey": SURVEY, "post": "party"}, "row 2, column 'party'.*not a number"),
        ([session("1")], {"survey": SURVEY, "description": {"roles": {"ignore": ["ip"]}}}, "names 'ip'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(convert, tmp_path, sessions, settings, message):
    with pytest.raises(InputError, match=message):
        convert(sessions, **settings)
    assert not (tmp_path / "out").exists()


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sessions.jsonl").write_text(json.dumps(session("1")) + "\n\n" + json.dumps(session("2", [])))
    (tmp_path / "survey.csv").write_text(SURVEY.replace("urlid", "link"))
    survey = "--survey survey.csv --key link --pre before --post after"
    done = CliRunner().invoke(app, f"import sessions sessions.jsonl {survey} --out out")
    assert done.exit_code == 0, done.exception
    assert "1  sessions in which no video was played" in done.stdout
    assert people(tmp_path / "out")["1"]["outcome_post"] == "0.5"


def test_the_real_sample(real_data, tmp_path):
    path = real_data / "formats" / "platform-sessions.json"
    raw = json.loads(path.read_text())
    summary = api.import_sessions(path, tmp_path)
    for record in raw:
        assert steps(tmp_path, record["urlid"]) == [f"({video[:11]})" for video in record["vids"] if video]
    assert summary["no_video"] == sum(record["vids"] == [{}] for record in raw) > 0
    assert all(person["arm"] for person in people(tmp_path).values())
    audit = api.audit(tmp_path)
    assert (audit.people, audit.slates, audit.errors) == (len(raw), 0, [])
