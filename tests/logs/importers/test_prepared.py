import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pyarrow.parquet
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs.reading import load
from tests.logs.importers.results import contents, people, steps, table


def option(video):
    return {"id": video, "title": f"About {video}", "channel_title": "News"}


def row(person="p1", step=0, watched="abe", slate="bcdf", **changes):
    choice = watched[step + 1]
    return {
        "participant_id": person,
        "session_id": f"s-{person}",
        "step_index": step,
        "current_video_id": watched[step],
        "next_video_id": choice,
        "gold_index": slate.find(choice) + 1 or -1,
        "slate_items_json": [option(video) for video in slate],
        "slate_source": "tree_metadata",
        "watched_vids_json": list(watched),
        "issue": "minimum_wage",
        "age": "30",
        "mw_index_w1": "0.25",
        "mw_index_w2": "0.5",
    } | changes


def appended(person, slate):
    options = [*map(option, slate), {"id": "z", "title": "z"}]
    return row(person, watched="az", slate=f"{slate}z", slate_items_json=options)


def gun_row(person):
    return row(person, issue="gun_control", gun_index="0.2", gun_index_2="0.25", later="0.4")


def convert(rows, out, **settings):
    return api.import_prepared(pd.DataFrame(rows), out, **settings)


def test_a_slate_belongs_to_the_step_after_its_video(tmp_path):
    summary = convert([row(step=2, watched="abeg", slate="cdgf"), row(watched="abeg")], tmp_path)
    assert steps(tmp_path, "p1") == ["(a)", "[b] c d f", "(e)", "c d [g] f"]
    assert [summary[name] for name in ("rows", "slates", "opening", "no_slate")] == [2, 2, 1, 1]
    assert people(tmp_path)["p1"] == {
        "issue": "minimum_wage", "age": "30", "outcome_pre": "0.25", "outcome_post": "0.5",
    }  # fmt: skip
    assert {"item_id": "c", "title": "About c", "channel": "News"} in table(tmp_path, "items")
    assert load(tmp_path).description.outcome.high == "strongly opposes raising it"


def test_a_choice_outside_its_slate_is_history(tmp_path):
    summary = convert([row(watched="az"), row("p2")], tmp_path)
    assert steps(tmp_path, "p1") == ["(a)", "(z)"]
    assert (summary["outside_slate"], summary["slates"]) == (1, 1)
    assert "1  choices that were not in their slate (first: row 1)" in str(summary)


def test_the_papers_appended_choices_are_taken_out_unless_asked_for(tmp_path):
    rows = [appended(f"p{number}", "bcdf" if number % 2 else "b") for number in range(40)]
    rows += [row("last of three", watched="ad", slate="bcd"), appended("last of four", "bcd")]
    summary = convert(rows, tmp_path / "clean")
    assert (summary["outside_slate"], summary["slates"]) == (40, 2)
    assert not api.audit(tmp_path / "clean").errors
    convert(rows, tmp_path / "published", keep_appended=True)
    assert steps(tmp_path / "published", "p1") == ["(a)", "b c d f [z]"]
    assert [finding.check for finding in api.audit(tmp_path / "published").errors] == ["position_leak"]


def test_every_file_format_gives_the_same_data_set(tmp_path):
    rows = [row(educ=3), row("p2", watched="ac", age=None)]
    frame = pd.DataFrame(rows)
    text = frame.assign(**{name: frame[name].map(json.dumps) for name in frame if name.endswith("_json")})
    (tmp_path / "parts").mkdir()
    frame[:1].to_parquet(tmp_path / "parts" / "train.parquet")
    frame[1:].to_parquet(tmp_path / "parts" / "validation.parquet")
    frame.to_parquet(tmp_path / "lists.parquet")
    text.to_parquet(tmp_path / "text.parquet")
    text.to_csv(tmp_path / "rows.csv", sep=";", encoding="utf-8-sig")
    frame.to_json(tmp_path / "rows.jsonl", orient="records", lines=True)
    convert(rows, tmp_path / "expected")
    for name in ("parts", "lists.parquet", "text.parquet", "rows.csv", "rows.jsonl"):
        api.import_prepared(tmp_path / name, tmp_path / "out", overwrite=True)
        assert contents(tmp_path / "out") == contents(tmp_path / "expected"), name


def test_only_answers_known_beforehand_become_attributes(tmp_path):
    summary = convert([row(minwage15_w2="1", region="West", q26="Woman")], tmp_path, keep=["Region"])
    person = people(tmp_path)["p1"]
    assert (person["region"], person["gender"]) == ("West", "Woman")
    assert "minwage15_w2" not in person
    assert "minwage15_w2" in str(summary)


def test_the_second_gun_index_is_no_outcome(tmp_path):
    rows = [row(), gun_row("p2")]
    convert(rows, tmp_path / "both")
    found = people(tmp_path / "both")
    assert [(found[name]["outcome_pre"], found[name]["outcome_post"]) for name in found] == [
        ("0.25", "0.5"),
        ("0.2", ""),
    ]
    summary = convert(rows, tmp_path / "gun", issue="gun_control", post="later")
    assert summary["other_issue"] == 1
    assert people(tmp_path / "gun")["p2"]["outcome_post"] == "0.4"


def test_repeated_rows_and_second_answers_are_counted(tmp_path):
    summary = convert([row(session_id="t", mw_index_w1="0.75"), row(), row()], tmp_path)
    assert (summary["repeated"], summary["other_answers"], summary["slates"]) == (1, 1, 2)
    assert people(tmp_path)["p1"]["outcome_pre"] == "0.25"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (row("p2", gold_index=0), "row 2, column 'gold_index'.*Count from 1"),
        (row("p2", gold_index=2), "row 2, column 'gold_index'.*agree"),
        (row("p2", step_index=1), "row 2, column 'step_index'.*watched_vids_json"),
        (row("p2", slate_items_json="[{'id': 'b'}]"), "row 2, column 'slate_items_json'.*not a JSON list"),
        (row("p2", slate_items_json=[{"title": "b"}]), "row 2, column 'slate_items_json'.*no id"),
        (row("p2", mw_index_w1="7"), "row 2, column 'mw_index_w1'.*outside the scale"),
        (row("p2", next_video_id="#NAME?"), "row 2, column 'next_video_id'.*spreadsheet"),
        (row(slate="cbdf"), "row 2, column 'step_index': row 1 has another slate"),
        (gun_row("p1") | {"session_id": "t"}, "row 2, column 'issue'.*--issue"),
    ],
)
def test_bad_rows_are_named_and_nothing_is_written(tmp_path, second, message):
    with pytest.raises(InputError, match=message):
        convert([row(), second], tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A local server with the few routes of the hub that a download uses."""
    files = {f"data/{name}.parquet": pd.DataFrame([row(name)]).to_parquet() for name in ("train", "test")}
    commit = "0" * 40

    class Hub(BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            listing = [
                {"type": "file", "path": name, "size": len(content), "oid": hashlib.sha1(content).hexdigest()}
                for name, content in files.items()
            ]
            if "/resolve/" in path:
                body = files[path.partition(f"{commit}/")[2]]
            else:
                body = json.dumps(listing if "/tree/" in path else {"id": "lab/rows", "sha": commit}).encode()
            self.send_response(200 if "lab/rows" in path else 404)
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            if self.command == "GET":
                self.wfile.write(body)

        do_HEAD = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        monkeypatch.setenv("HF_HUB_OFFLINE", "0")
        yield
        server.shutdown()


def test_a_hub_name_brings_every_split(hub, grail, tmp_path):
    done = grail("import", "prepared", "lab/rows", "--out", tmp_path / "out")
    assert done.returncode == 0, done.stderr
    assert set(people(tmp_path / "out")) == {"train", "test"}
    missing = grail("import", "prepared", "lab/other", "--out", tmp_path / "other")
    assert missing.returncode == 2
    assert "'lab/other' is not a file" in missing.stderr


def test_the_real_sample(real_data, tmp_path):
    path = real_data / "formats" / "grail-hub-rows.parquet"
    raw = pyarrow.parquet.read_table(path).to_pylist()
    api.import_prepared(path, tmp_path)
    for record in raw:
        expected = [f"({video})" for video in record["watched_vids_json"]]
        expected[record["step_index"] + 1] = " ".join(
            f"[{item['id']}]" if place == record["gold_index"] else item["id"]
            for place, item in enumerate(record["slate_items_json"], 1)
        )
        assert steps(tmp_path, record["participant_id"]) == expected
        before = people(tmp_path)[record["participant_id"]]["outcome_pre"]
        assert float(before) == pytest.approx(float(record["mw_index_w1"] or record["gun_index"]))
    audit = api.audit(tmp_path)
    assert (audit.people, audit.slates, audit.errors) == (len(raw), len(raw), [])
