import json

import pandas as pd
import pytest
from statsmodels.datasets import modechoice
from typer.testing import CliRunner

from grail import api
from grail.cli import app
from grail.core.errors import InputError
from grail.logs.reading import load
from tests.logs.importers.results import contents, people, steps, table

TRIPS = """person_id,age,purpose,choice,price_bus,price_car,time_bus,time_car
1,30,work,car,2.5,6,40,20
1,30,shop,bus,1.5,4,15,10
2,45,work,bus,2.5,7,50,30
"""
VIDEOS = """person_id,item_1,item_2,item_3,choice
1,a,b,c,b
1,c,,a,a
1,a,b,c,z
1,a,b,c,none
1,a,b,c,
"""


@pytest.fixture
def convert(tmp_path):
    def run(text, out="out", **settings):
        (tmp_path / "wide.csv").write_text(text, encoding="utf-8")
        return api.import_wide(tmp_path / "wide.csv", tmp_path / out, **settings)

    return run


def test_columns_go_to_options_decisions_and_people(convert, tmp_path):
    assert "set at random" in " ".join(str(convert(TRIPS)).split())
    assert (tmp_path / "out" / "events.csv").read_text().splitlines()[:5] == [
        "person_id,step,item_id,chosen,price,time_attribute,purpose",
        "1,1,bus,0,2.5,40,work",
        "1,1,car,1,6.0,20,work",
        "1,2,bus,1,1.5,15,shop",
        "1,2,car,0,4.0,10,shop",
    ]
    assert people(tmp_path / "out") == {"1": {"age": "30"}, "2": {"age": "45"}}
    assert list(load(tmp_path / "out").tables.offers) == ["price", "time_attribute", "purpose"]


@pytest.mark.parametrize(
    "saved",
    [
        TRIPS.replace("_bus", ".bus").replace("_car", ".car"),
        TRIPS.replace("price_bus,price_car,time_bus,time_car", "BUS_PRICE,CAR_PRICE,Time (bus),Time (car)"),
        "Trips\n\n" + TRIPS.replace(",", ";").replace(".", ","),
        TRIPS.replace("2,45,work,bus", "2,45,work, Bus ").replace("1,30,shop", "1,,shop") + ",,,,,,,\n",
    ],
    ids=["dots", "option first", "spreadsheet", "typed"],
)
def test_other_spellings_give_the_same_data_set(convert, tmp_path, saved):
    convert(TRIPS, "clean", options=["bus", "car"])
    convert(saved, options=["bus", "car"])
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_codes_availability_and_order(convert, tmp_path):
    text = """id,task,mode,bus_av,red_bus_av,car_av,bus_cost,red_bus_cost,car_cost
1,4,1,1,0,0,1,2,3
1,2,3,1,1,0,1,2,3
1,1,2.0,1,1,0,1,2,3
1,3,3,0,1,1,1,2,3
"""
    summary = convert(text, person="ID", choice="mode", step="task", options=["1=bus", "2=red bus", "3=car"])
    assert steps(tmp_path / "out", "1") == ["bus [red bus]", "(car)", "red bus [car]", "(bus)"]
    assert [row["cost"] for row in table(tmp_path / "out", "events")] == ["1", "2", "", "2", "3", ""]
    assert (summary["slates"], summary["outside_slate"], summary["one_option"]) == (2, 1, 1)


def test_an_option_with_no_attributes_filled_in_was_not_offered(convert, tmp_path):
    text = "choice,price1,price2,price3\n1,5,6,NA\n3,5,NA,7\n2,5,6,7\n"
    summary = convert(text, one_row_each=True)
    assert [steps(tmp_path / "out", person) for person in "123"] == [["[1] 2"], ["1 [3]"], ["1 [2] 3"]]
    assert summary["not_offered"] == 2


def test_item_columns_keep_their_places(convert, tmp_path):
    summary = convert(VIDEOS, declined="none")
    assert steps(tmp_path / "out", "1") == ["a [b] c", "c [a]", "(z)", "a b c"]
    assert [row["position"] for row in table(tmp_path / "out", "events")][3:6] == ["1", "3", ""]
    assert [summary[name] for name in ("slates", "declined", "outside_slate", "no_choice")] == [3, 1, 1, 1]
    assert (
        json.loads((tmp_path / "out" / "import.json").read_text())["counts"]["no_choice"]["first"] == "row 6"
    )


def test_ids_that_pandas_saved_as_decimals(convert, tmp_path):
    convert("person_id,item_1,item_2,choice\n7.0,11,12.0,12\n7.0,12,,12.0\n")
    assert steps(tmp_path / "out", "7") == ["11 [12]", "[12]"]


def test_a_number_that_could_be_an_item_or_a_place_needs_a_rule(convert, tmp_path):
    text = "person_id,film1,film2,title1,title2,choice\n1,2,1,=Two,One,1\n"
    with pytest.raises(InputError, match=r"row 2, column 'choice'.*--choice-is"):
        convert(text, item="film")
    convert(text, "item", item="film", choice_is="item")
    convert(text, "place", item="film", choice_is="place")
    assert [steps(tmp_path / name, "1") for name in ("item", "place")] == [["2 [1]"], ["[2] 1"]]
    assert [row["title"] for row in table(tmp_path / "item", "items")] == ["One", "'=Two"]


def test_positions_and_roles(convert, tmp_path):
    text = "person_id,choice,position_a,position_b,liked_a,liked_b,time\n1,a,2,1,5,,x\n1,b,1,2,,4,y\n"
    convert(text, description={"roles": {"after": ["liked"], "ignore": ["time"]}})
    dataset = load(tmp_path / "out")
    assert dataset.actions[["size", "position"]].to_numpy().tolist() == [[2, 2], [2, 2]]
    assert dataset.tables.offers.columns.empty


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (TRIPS.replace("person_id", "id"), {}, "no column 'person_id'.*--person"),
        (TRIPS, {"step": "task"}, "no column 'task'"),
        (TRIPS.replace("shop,bus", "shop,buss"), {}, "row 3, column 'choice'.*'buss'"),
        (TRIPS.replace("purpose", "price_air"), {}, "column 'price_air'.*--options"),
        (TRIPS, {"options": ["1", "2"]}, "row 2, column 'choice'.*1=car"),
        (TRIPS, {"declined": "none"}, "never holds 'none'"),
        (TRIPS, {"step": "age"}, "row 3, column 'age'.*--session"),
        (TRIPS.replace("purpose", "arm"), {}, "row 3, column 'arm'.*one arm"),
        (TRIPS.replace("\n2,", "\n1.23E+15,"), {}, "row 4, column 'person_id'.*spreadsheet"),
        (TRIPS.replace("1.5", "cheap"), {}, "row 3, column 'price_bus'.*categorical"),
        (TRIPS, {"available": "open"}, "--available"),
        ("person_id,item_1,item_2,choice\n1,a,b,1\n1,a,,2\n", {}, "row 3, column 'choice'.*no item"),
    ],
)
def test_bad_input_is_named_and_nothing_is_written(convert, tmp_path, text, settings, message):
    with pytest.raises(InputError, match=message):
        convert(text, **settings)
    assert not (tmp_path / "out").exists()


def test_earlier_files_are_replaced_only_when_asked_and_never_the_input(convert, tmp_path):
    out = tmp_path / "out"
    out.mkdir()
    (out / "items.tsv").write_text("item_id\nold\n")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(InputError, match=r"already holds items\.tsv.*--overwrite"):
        convert(TRIPS)
    convert(TRIPS, overwrite=True)
    assert set(contents(out)) == {"events.csv", "people.csv", "dataset.toml", "notes.txt"}
    (out / "events.csv").write_text(TRIPS)
    with pytest.raises(InputError, match="would replace the input"):
        api.import_wide(out / "events.csv", out, overwrite=True)
    assert (out / "events.csv").read_text() == TRIPS


def test_real_travel_choices_come_back_as_their_long_table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    long = modechoice.load_pandas().data.astype(int)
    modes = {1: "air", 2: "train", 3: "bus", 4: "car"}
    wide = long.pivot(index=["individual", "hinc"], columns="mode", values=["invc", "invt"])
    wide.columns = [f"{name}.{modes[mode]}" for name, mode in wide.columns]
    wide["mode"] = long["mode"][long["choice"] == 1].to_numpy()
    wide.to_csv(tmp_path / "wide.csv")
    flags = "--person individual --choice mode --options 1=air,2=train,3=bus,4=car"
    done = CliRunner().invoke(app, f"import wide wide.csv {flags} --out out")
    assert done.exit_code == 0, done.exception
    events = pd.read_csv(tmp_path / "out" / "events.csv").sort_values("person_id", kind="stable")
    assert events["item_id"].tolist() == long["mode"].map(modes).tolist()
    assert (events[["chosen", "invc", "invt"]].to_numpy() == long[["choice", "invc", "invt"]]).all(axis=None)
    audit = api.audit(tmp_path / "out")
    assert (audit.people, audit.slates, audit.errors) == (210, 210, [])


@pytest.mark.parametrize("code", ["0", "-99", "999", "None", "no choice", "Don't know"])
@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("person_id,choice,price_a,price_b\n1,1,5,6\n2,{},5,6\n", {"options": ["1=a", "2=b"]}),
        ("person_id,choice,item_1,item_2\n1,a,a,b\n2,{},a,b\n", {}),
    ],
)
def test_a_code_for_no_choice_is_no_item(convert, tmp_path, text, settings, code):
    summary = convert(text.format(code), **settings)
    assert list(load(tmp_path / "out").tables.items.index) == ["a", "b"]
    assert (summary["steps"], summary[f"no_choice_{code}"]) == (1, 1)
    convert(text.format(code), "declined", declined=code, **settings)
    assert steps(tmp_path / "declined", "2") == ["a b"]


def test_zeros_that_pad_short_slates_are_no_item_and_a_real_item_0_stays(convert, tmp_path):
    header = "person_id,item_1,item_2,item_3,choice\n"
    convert(header + "1,7,8,0,8\n1,7,0,0,7\n1,7,8,9,0\n")
    assert steps(tmp_path / "out", "1") == ["7 [8]", "[7]"]
    convert(header + "1,0,7,8,0\n1,7,8,0,8\n", "real")
    assert steps(tmp_path / "real", "1") == ["[0] 7 8", "7 [8] 0"]


def test_the_design_and_what_is_known_before_are_written_with_the_new_names(convert, tmp_path):
    described = {"roles": {"before": ["time"]}, "design": {"randomised_within": [], "cluster": "age"}}
    convert(TRIPS, description=described)
    description = load(tmp_path / "out").description
    assert description.roles.before == ("time_attribute",)
    assert description.design.model_dump() == described["design"] | {"randomised_within": ()}


def test_declared_codes_become_empty_cells_and_spare_the_items(convert, tmp_path):
    text = "person_id,age,choice,item_1,item_2,price_1,price_2\n" + "".join(
        f"{person},{30 + person if person else -99},9,9,4,{2 if person else 77},3\n" for person in range(12)
    )
    with pytest.raises(InputError, match=r"-99\] in 'age'"):
        convert(text)
    convert(text, description={"missing": {"codes": [-99, 9], "columns": {"price": [77]}}})
    assert people(tmp_path / "out")["0"] == {"age": ""}
    assert steps(tmp_path / "out", "0") == ["[9] 4"]
    assert [row["price"] for row in table(tmp_path / "out", "events")][:3] == ["", "3", "2"]
