import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.core.records import ABSENT, DECLINED
from grail.logs.reading import load
from grail.logs.splits import person_folds
from tests.worlds import save, shop, world

EVENTS = """person_id,step,position,item_id,price,chosen
007,0,,tea,,1
007,1,1,tea,1.5,0
007,1,2,NA,2.25,1
007,2,1,tea,1.5,0
007,2,2,NA,2,0
-x,1,1,NA,3,1
-x,1,2,tea,1,0
"""


def read(tmp_path, events=EVENTS, **others):
    (tmp_path / "events.csv").write_bytes(events.encode() if isinstance(events, str) else events)
    for name, text in others.items():
        (tmp_path / ("dataset.toml" if name == "description" else f"{name}.csv")).write_text(text)
    return load(tmp_path)


def test_slates_declines_and_history(tmp_path):
    dataset = read(tmp_path)
    choices = dataset.choices()
    assert dataset.person_ids.tolist() == ["-x", "007"]
    assert dataset.tables.items.index.tolist() == ["NA", "tea"]
    assert choices.chosen.tolist() == [0, 1, DECLINED]
    assert choices.can_decline
    assert choices.states.history.item.tolist() == [[ABSENT, ABSENT], [ABSENT, 1], [1, 0]]
    assert dataset.tables.offers["price"].to_numpy()[choices.slates.offer].tolist() == [
        [3, 1],
        [1.5, 2.25],
        [1.5, 2],
    ]


HEADER, *ROWS = EVENTS.splitlines()
AS_SAVED = {
    "windows": "\ufeff" + EVENTS.replace("\n", "\r\n"),
    "semicolons": EVENTS.replace(",", ";").replace(".", ","),
    "title and empty rows": f"Export of clicks\n\n{EVENTS},,,,,\n\n",
    "headers": EVENTS.replace("person_id", "Person ID").replace("chosen", " CHOSEN"),
    "yes and no": EVENTS.replace(",1\n", ",Yes\n").replace(",0\n", ",no\n"),
    "reversed": "\n".join([HEADER, *reversed(ROWS)]),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_file_as_people_save_it_equals_the_clean_one(tmp_path, form):
    assert read(tmp_path, AS_SAVED[form]).fingerprint == read(tmp_path).fingerprint


def test_csv_parquet_and_dataframes_are_one_log(tmp_path):
    data = world(people=20).data
    folder = save(data, tmp_path)
    from_csv = load(folder).fingerprint
    for name in ("events", "people", "items"):
        (folder / f"{name}.csv").unlink()
        data[name].to_parquet(folder / f"{name}.parquet")
    assert from_csv == load(folder).fingerprint == load(data).fingerprint
    assert from_csv != load(world(1, people=20).data).fingerprint


def test_own_column_names(tmp_path):
    clean = read(tmp_path).fingerprint
    renamed = read(tmp_path, EVENTS.replace("person_id", "User"), description='[columns]\nperson_id = "User"')
    assert renamed.fingerprint == clean


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("2.25,1", "2.25,maybe", r"events.csv, row 4, column 'chosen': found 'maybe'. Write 1 or 0"),
        ("007,1,1,tea,1.5,0", "007,1,1,tea,1.5,1", r"row 3, column 'chosen'.*several = \"first\""),
        ("007,2,2", "007,2,1", r"row \d, column 'position'.*appears twice"),
        ("007,2,2", "007,2,0", r"row 6, column 'position'.*Count positions from 1"),
        ("-x,1,1", ",1,1", r"row 7, column 'person_id'.*the id is empty"),
        ("-x,1,1", "-x,one,1", r"row 7, column 'step'.*'one' is not a number"),
        ("item_id", "video", r"has no column 'item_id'.*\[columns\]"),
    ],
)
def test_bad_input_names_the_file_row_column_and_remedy(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, EVENTS.replace(old, new))


def test_a_row_of_totals_is_not_taken_for_a_person(tmp_path):
    with pytest.raises(InputError, match=r"people.csv, row 4, column 'person_id': 'Total' looks like a row"):
        read(tmp_path, people="person_id,age\n007,30\n-x,40\nTotal,70\n")
    assert len(read(tmp_path, people="person_id,age\n007,30\nTotal,70\n-x,40\n").people) == 3


def test_a_misspelt_role_cannot_leave_a_column_visible(tmp_path):
    with pytest.raises(InputError, match="names the column 'prize'"):
        read(tmp_path, description='[roles]\nafter = ["prize"]')


@pytest.mark.parametrize(("several", "chosen"), [("first", [0, 0, DECLINED]), ("each", [0, 0, 1, DECLINED])])
def test_several_clicks(tmp_path, several, chosen):
    events = EVENTS.replace("007,1,1,tea,1.5,0", "007,1,1,tea,1.5,1")
    choices = read(tmp_path, events, description=f'[events]\nseveral = "{several}"').choices()
    assert choices.chosen.tolist() == chosen
    assert choices.states.history.taken.sum(axis=1).tolist()[1:-1] == [1] * (len(chosen) - 2)


def test_folds_are_spread_evenly_within_each_study():
    events = shop(people=60)
    people = pd.DataFrame({"person_id": events["person_id"].unique(), "study": ["a"] * 10 + ["b"] * 50})
    dataset = load({"events": events, "people": people})
    folds = person_folds(dataset, 5, seed=0)
    assert pd.crosstab(dataset.people["study"].to_numpy(), folds).to_numpy().tolist() == [[2] * 5, [10] * 5]
    assert not np.array_equal(folds, person_folds(dataset, 5, seed=1))


TIMED = """person_id,time,position,item_id,chosen
p,21/03/2024 09:00,1,tea,1
p,21/03/2024 09:00,2,cocoa,0
p,02/04/2024 08:00,1,tea,0
p,02/04/2024 08:00,2,cocoa,0
p,02/03/2024 10:00,1,tea,0
p,02/03/2024 10:00,2,cocoa,1
"""


def test_without_numbered_steps_time_orders_the_slates(tmp_path):
    by_time = read(tmp_path, TIMED)
    assert by_time.actions[["step", "chosen"]].to_numpy().tolist() == [[1, 1], [2, 0], [3, DECLINED]]
    requests = pd.read_csv(tmp_path / "events.csv").assign(step=["b1", "b1", "a7", "a7", "c3", "c3"])
    assert load(requests).fingerprint == by_time.fingerprint


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("10:00,2", "10:01,2", r"row 7, column 'time'.*the rows of a slate need one time"),
        ("02/04/2024 08:00", "", r"row 4, column 'time'.*Fill it in"),
        ("time", "when", "no column 'step' or 'time'"),
    ],
)
def test_times_that_do_not_make_slates_are_refused(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, TIMED.replace(old, new))


def test_steps_that_run_against_time_are_pointed_out(tmp_path):
    read(tmp_path, TIMED)
    dataset = load(pd.read_csv(tmp_path / "events.csv").assign(step=[1, 1, 2, 2, 3, 3]))
    assert dataset.actions["chosen"].tolist() == [0, DECLINED, 1]
    assert [remark.check for remark in dataset.remarks] == ["step_order"]


def test_sessions_go_by_time_and_then_by_number():
    events = pd.DataFrame({"session": ["s10", "s2", "s30"], "time": [5, 5, 1]})
    events = events.assign(person_id="p", step=1, item_id="tea", chosen=1)
    assert load(events).actions["session"].tolist() == ["s30", "s2", "s10"]
    assert load(events.drop(columns="time")).actions["session"].tolist() == ["s2", "s10", "s30"]


@pytest.mark.parametrize(("several", "chosen"), [("first", [2]), ("each", [2, 0])])
def test_clicks_go_by_their_times(several, chosen):
    events = pd.DataFrame({"item_id": ["a", "b", "c"], "chosen": [1, 0, 1], "time": [9, None, 4]})
    data = {"events": events.assign(person_id="p", step=1), "description": {"events": {"several": several}}}
    assert load(data).actions["chosen"].tolist() == chosen


def test_missing_attributes_as_programs_write_them(tmp_path):
    people = "person_id,age,town,arm,pet\n007,NA,NULL,NA,NA\n-x,40,York,a,NA\n"
    dataset = read(tmp_path, people=people, items="item_id,colour\ntea,green\n")
    assert dataset.people.isna().to_numpy().tolist() == [[False, False, False, True], [True] * 4]
    assert dataset.tables.items["colour"].isna().tolist() == [True, False]
    assert [remark.check for remark in dataset.remarks] == ["unlisted_items"]


def test_numbers_that_are_read_as_categories_are_pointed_out(tmp_path):
    [remark] = read(tmp_path, people="person_id,age\n007,30\n-x,40\ny,about 50\n").remarks
    assert (remark.check, "text, in 1 rows" in remark.message) == ("mixed_column", True)


def test_ids_that_lost_their_zeros_in_one_table_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"'007' has other leading zeros"):
        read(tmp_path, people="person_id,age\n7,30\n-x,40\n")


def test_two_spellings_of_one_value_are_pointed_out(tmp_path):
    people = "person_id,arm\n007,Control\n-x,control.\n"
    remarks = read(tmp_path, EVENTS.replace("-x,1,2,tea", "-x,1,2,Tea"), people=people).remarks
    assert [remark.message.partition(", which")[0] for remark in remarks] == [
        "'item_id' holds both 'Tea' and 'tea'",
        "'arm' holds values that differ only in capitals, spaces or a full stop",
    ]


@pytest.mark.parametrize("holders", [4, 5])
def test_a_remark_quotes_no_person_and_no_value_that_few_hold(holders):
    ids = [f"secret{number}" for number in range(20)]
    people = pd.DataFrame({"person_id": ids, "town": "York", "age": "30"})
    people.loc[: holders - 1, ["town", "age"]] = ["york", "thirty"]
    events = pd.DataFrame({"person_id": [*ids, *["SECRET0"] * 9], "session": ["secret"] * 28 + ["Secret"]})
    events = events.assign(step=range(29), item_id="tea", chosen=1, query=["tea"] * 20 + ["Tea"] * 9)
    remarks = load({"people": people, "events": events}).remarks
    said = " ".join(remark.message for remark in remarks)
    assert len(remarks) == 6 and "secret" not in said.lower() and "Tea" not in said
    assert ("york" in said, "thirty" in said) == (holders == 5,) * 2


@pytest.mark.parametrize(
    ("description", "message"),
    [
        ('[design]\ncluster = "school"', "names the column 'school'"),
        ('[roles]\nbefore = ["prize"]', "names the column 'prize'"),
        ('[roles]\nbefore = ["price"]\nafter = ["Price"]', "both before and after"),
    ],
)
def test_a_description_that_does_not_fit_the_tables_is_refused(tmp_path, description, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, description=description)
