"""Drafts of dataset.toml. Each export is the same log under other names, and must load as that log."""

import tomllib

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from grail import api
from grail.cli import app
from grail.core.errors import InputError
from grail.examples.world import example_world
from grail.logs.reading import load, read_pool
from grail.logs.whole import load_whole
from tests.worlds import save, shop

SURVEY = {"person_id": "id", "outcome_pre": "support_pre", "outcome_post": "support_post", "arm": "Condition"}
CLICKS = {"person_id": "User ID", "item_id": "videoId", "position": "Rank", "chosen": "is_click"}


@pytest.fixture
def plain():
    world = example_world(0, 30, steps=3)
    events = world.events.drop(columns=["propensity", "session"], errors="ignore").dropna(subset="position")
    events["time"] = pd.Timestamp("2024-03-01") + pd.to_timedelta(events["step"], unit="h")
    return {"events": events, "people": world.people, "items": world.items}


def drafted(folder):
    draft = api.init(folder)
    assert draft.problem is None and (folder / "dataset.toml").read_text(encoding="utf-8") == draft.text
    return tomllib.loads(draft.text), load(folder)


def assert_same(log, expected):
    for name in ("people", "items", "offers"):
        pd.testing.assert_frame_equal(getattr(log.tables, name), getattr(expected.tables, name))
    pd.testing.assert_frame_equal(log.people[expected.people.columns], expected.people)
    pd.testing.assert_frame_equal(log.actions, expected.actions)


def test_a_log_in_our_own_names_needs_no_guess(plain, tmp_path):
    description, log = drafted(save(plain, tmp_path))
    assert description == {
        "roles": {"after": [], "ignore": [], "categorical": []},
        "outcome": {},
        "design": {},
    }
    assert log.fingerprint == load(plain).fingerprint


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".jsonl"])
def test_a_platforms_export_loads_as_the_plain_log(plain, tmp_path, suffix):
    events, draws = plain["events"], np.random.default_rng(0)
    export = {
        "Impressions 2024": events.assign(
            event_id=np.arange(len(events)),
            position=events["position"] - 1,
            step="r" + (events["person_id"] + (9 - events["step"]).astype(str)),
            time=events["time"].astype(str),
            dwell=events["chosen"] * draws.integers(5, 90, len(events)),
        ).rename(columns=CLICKS | {"step": "request_id", "time": "Timestamp"}),
        "users": plain["people"].rename(columns=SURVEY).assign(email="a@example.org", mood_post=3),
        "catalogue": plain["items"].rename(columns={"item_id": "id", "title": "name"}),
        "budget": pd.DataFrame({"month": ["May", "June"], "spent": [3, 4]}),
    }
    for name, table in export.items():
        path = tmp_path / (name + suffix)
        if suffix == ".csv":
            path.write_text("Exported today\n\n" + table.to_csv(index=False, sep=";"), encoding="utf-8-sig")
        elif suffix == ".xlsx":
            table.to_excel(path, index=False)
        else:
            table.to_json(path, orient="records", lines=True)
    description, log = drafted(tmp_path)
    assert_same(log, load(plain))
    assert description["roles"]["after"] == ["dwell", "mood_post"]
    assert description["roles"]["ignore"] == ["event_id", "email"]
    assert description["outcome"] == description["design"] == {}
    lines = (tmp_path / "dataset.toml").read_text(encoding="utf-8").splitlines()
    assert f"# budget{suffix} is not used." in lines[1]
    settings = [line for line in lines if line[:1] not in "#[]" and not line.endswith(("[", "[]"))]
    assert len(settings) == 20 and all("  # guess: " in line for line in settings)


def test_ids_that_are_small_numbers_do_not_swap_the_people_and_the_items(tmp_path):
    events = shop(people=3).rename(columns={"person_id": "customer", "item_id": "product", "step": "trial"})
    for key in ("customer", "product"):
        events[key] = pd.factorize(events[key])[0] + 1
    ids = pd.DataFrame({"id": [1, 2, 3]})
    tables = {"log": events, "a_products": ids.assign(size=5), "customers": ids.assign(age=30), "days": ids}
    description, log = drafted(save(tables, tmp_path))
    assert (list(log.tables.people), list(log.tables.items)) == (["age"], ["size"])
    assert "days.csv" not in description["files"].values()


def test_names_in_another_language_are_told_by_their_values(plain, tmp_path):
    names = {"person_id": "Kunde", "item_id": "Film", "chosen": "gewählt", "time": "Zeitpunkt"}
    plain["events"] = plain["events"].drop(columns="step")
    _, log = drafted(save({kind: table.rename(columns=names) for kind, table in plain.items()}, tmp_path))
    assert_same(log, load(plain))


def test_request_numbers_that_do_not_rise_leave_the_order_to_time(plain, tmp_path):
    export = plain["events"].assign(step=100 - plain["events"]["step"]).rename(columns={"step": "request_id"})
    _, log = drafted(save({"feed": export}, tmp_path))
    assert_same(log, load(plain["events"]))


def test_several_clicks_are_counted_and_codes_are_not_measures(tmp_path):
    events = shop(people=4).assign(store_id=lambda rows: rows.index % 2)
    events.loc[:2, "chosen"] = 1
    description, log = drafted(save({"events": events}, tmp_path))
    assert description["events"] == {"several": "each"} and len(log.actions) == 20 + 2
    assert description["roles"]["categorical"] == ["store_id"]


def test_a_survey_stands_alone_without_its_tools_columns(plain, tmp_path):
    people = plain["people"].rename(columns=SURVEY | {"person_id": "ResponseId"})
    survey = people.assign(StartDate="2024-03-01", IPAddress="192.0.2.1", Finished=1)
    _, log = drafted(save({"Levy_March 4, 2024": survey}, tmp_path))
    assert_same(log, load({"people": plain["people"]}))


def test_what_cannot_be_guessed_is_asked_for(tmp_path):
    save({"events": shop(people=3).rename(columns={"item_id": 'the\x1b"thing'})}, tmp_path)
    done = CliRunner().invoke(app, ["init", str(tmp_path)])
    assert done.exit_code == 0 and "do not load with it yet" in done.output
    path = tmp_path / "dataset.toml"
    path.write_text(path.read_text().replace('# item_id = ""', r'item_id = "the\u001b\"thing"'))
    assert len(load(tmp_path).tables.items) == 3


@pytest.mark.parametrize("tables", [["people"], ["people", "events", "items"]], ids=["trial", "log"])
@pytest.mark.parametrize("is_named", [False, True], ids=["drafted", "named"])
def test_people_in_a_file_called_answers_are_still_people(plain, tmp_path, tables, is_named):
    data = {name: plain[name] for name in tables}
    (save(data, tmp_path) / "people.csv").rename(tmp_path / "answers.csv")
    if is_named:
        save({"description": {"files": {"people": "answers.csv"}}}, tmp_path)
    else:
        assert drafted(tmp_path)[0]["files"] == {"people": "answers.csv"}
    whole = load_whole(tmp_path)
    assert whole.answers is None
    assert_same(whole, load(data))


def test_wide_answers_serve_as_a_pool_with_their_weights(tmp_path):
    (tmp_path / "answers.csv").write_text("id,q1,wgt\na,1,0.5\nb,2,1.5\nc,2,1\n")
    assert drafted(tmp_path)[1].people["weight"].tolist() == [0.5, 1.5, 1]
    assert list(read_pool(tmp_path).cells) == ["person_id", "q1", "weight"]
    assert [question.name for question in load_whole(tmp_path).answers.questions] == ["q1"]


def test_long_answers_are_no_table_of_people(tmp_path):
    (tmp_path / "answers.csv").write_text("person_id,question,answer\na,q1,1\nb,q1,2\n")
    with pytest.raises(InputError, match="holds answers"):
        load(tmp_path)


def test_an_earlier_description_stays_unless_asked(tmp_path):
    save({"events": shop(people=3), "description": {"name": "mine"}}, tmp_path)
    with pytest.raises(InputError, match="--overwrite"):
        api.init(tmp_path)
    assert api.init(tmp_path, tmp_path / "draft.toml").slates == 15
    assert load(tmp_path).name == "mine"
    assert api.init(tmp_path, overwrite=True).to_frame().set_index("column")["use"]["price"] == "attribute"
    assert load(tmp_path).name != "mine"


def test_a_folder_with_nothing_to_go_on_says_why(tmp_path):
    (tmp_path / "log.xls").write_bytes(b"old")
    with pytest.raises(InputError, match=r"grail import wide[\s\S]*log\.xls: It cannot be read"):
        api.init(tmp_path)
    assert not (tmp_path / "dataset.toml").exists()


@pytest.mark.parametrize("name", ["absent.csv", "../events.csv"])
def test_only_files_in_the_folder_can_be_named(tmp_path, name):
    save({"events": shop(people=3)}, tmp_path)
    with pytest.raises(InputError, match="its folder has no such file"):
        load(save({"description": {"files": {"events": name}}}, tmp_path / "inner"))


@pytest.mark.parametrize("name", ["youtube-wage", "youtube-gun-sessions", "wage-panel"])
def test_the_real_logs_load_from_a_draft_as_from_their_own_description(real_data, tmp_path, name):
    draft = api.init(real_data / name, tmp_path / "dataset.toml")
    tables = {path.stem: path for path in (real_data / name).glob("*.csv")}
    assert "guess:" not in draft.text
    assert_same(load(tables | {"description": tmp_path / "dataset.toml"}), load(real_data / name))
