import datetime
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd
from hypothesis import given
from hypothesis import strategies as st

from grail.core.errors import InputError
from grail.logs import values
from grail.logs.audit import audit
from grail.logs.reading import load
from grail.logs.tables import read_table, write_csv
from grail.logs.values import read_times
from tests.logs.saving import SAVERS, delimited, save_as
from tests.properties.strategies import SEEDS, events, seeded

TEXT = st.text("0017-+=@.,;|\t\n\"' aNAé觉", min_size=1, max_size=8).map(str.strip).filter(bool)
FORMS = st.sampled_from(list(SAVERS))
EACH = {"events": {"several": "each"}}


@contextmanager
def scratch():
    with tempfile.TemporaryDirectory() as name:
        yield Path(name)


def column_of(cells, delimiter):
    with scratch() as folder:
        delimited(folder / "table.csv", [["id", "x"], *enumerate(cells)], delimiter=delimiter)
        return read_table(folder / "table.csv", "table", ["id"])


@seeded(100)
@given(st.lists(TEXT, min_size=1, max_size=6), FORMS)
def test_ids_are_read_as_they_were_written(ids, form):
    with scratch() as folder:
        path = save_as(form, pd.DataFrame({"person_id": ids, "age": 30}), folder, "people")
        assert read_table(path, "people", ["person_id"]).cells["person_id"].tolist() == ids


@seeded(60)
@given(st.lists(st.tuples(TEXT, TEXT.filter(lambda text: text[0] != "'")), min_size=1, max_size=6))
def test_a_table_that_grail_wrote_reads_back(rows):
    written = pd.DataFrame(rows, columns=["item_id", "title"])
    with scratch() as folder:
        write_csv(written, folder / "items.csv")
        read = read_table(folder / "items.csv", "items", ["item_id"]).cells
    assert read.to_dict("list") == written.to_dict("list")


@seeded(25)
@given(events(), FORMS, SEEDS)
def test_neither_format_nor_order_of_rows_changes_a_log(table, form, seed):
    with scratch() as folder:
        path = save_as(form, table.sample(frac=1, random_state=seed % 2**32), folder, "events")
        saved = load({"events": path, "description": EACH})
    assert saved.fingerprint == load({"events": table, "description": EACH}).fingerprint


@seeded(25)
@given(events())
def test_every_click_and_decline_becomes_one_action(table):
    expected = []
    for (person, session, step), slate in table.groupby(["person_id", "session", "step"]):
        for item in slate["item_id"][slate["chosen"] == 1].tolist() or [None]:
            expected.append((person, str(session), step, item or ""))
    dataset = load({"events": table, "description": EACH})
    names = [*dataset.tables.items.index, ""]
    found = dataset.keys(dataset.actions.index).assign(item=[names[row] for row in dataset.actions["item"]])
    assert sorted(found.itertuples(index=False, name=None)) == sorted(expected)


@seeded(80)
@given(
    st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=5),
    st.sampled_from([".", ".,", ",", ",.", ", ", ".'"]),
    st.sampled_from(",;\t"),
)
def test_numbers_mean_the_same_in_every_country(cents, marks, delimiter):
    spelling = str.maketrans({".": marks[0], ",": marks[1:]})
    table = column_of([f"{amount / 100:,.2f}".translate(spelling) for amount in cents], delimiter)
    assert values.numbers(table, "x").tolist() == [amount / 100 for amount in cents]


@seeded(80)
@given(
    st.lists(
        st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2035, 1, 1)), min_size=1, max_size=4
    ),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%m/%d/%Y", "%m/%d/%y", "%d.%m.%Y", "%d-%b-%Y"]),
    st.sampled_from([" %H:%M:%S", " %I:%M:%S %p"]),
)
def test_a_time_is_read_rightly_or_asks_which_comes_first(moments, date, clock):
    table = column_of([moment.strftime(date + clock) for moment in moments], ",")
    try:
        times = read_times(table, "x")
    except InputError as error:
        assert "day_first" in str(error)
        assert all(moment.day <= 12 for moment in moments)
        times = read_times(table, "x", day_first=date.startswith("%d"))
    assert times.tolist() == [
        moment.replace(microsecond=0, tzinfo=datetime.UTC).timestamp() for moment in moments
    ]


@seeded(80)
@given(events(), FORMS, st.data())
def test_a_damaged_file_is_read_or_refused_and_never_crashes(table, form, data):
    with scratch() as folder:
        path = save_as(form, table, folder, "events")
        content = path.read_bytes()
        start = data.draw(st.integers(0, 1000)) * len(content) // 1000
        damage = data.draw(st.binary(max_size=3) | TEXT.map(str.encode))
        path.write_bytes(
            content[:start] + damage + content[start + data.draw(st.sampled_from([len(damage), 10**6])) :]
        )
        with suppress(InputError):
            assert audit(load({"events": path, "description": EACH})).people > 0
