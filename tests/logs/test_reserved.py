"""Attributes of options that have a reserved name, and timestamps that only look like them."""

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.logs.reading import load


def trips(people=60, steps=3, modes=("air", "bus", "car")):
    """People lose 0.05 of utility for each minute."""
    random = np.random.default_rng(0)
    keys = [range(people), range(1, steps + 1), modes]
    rows = pd.MultiIndex.from_product(keys, names=["person_id", "step", "item_id"]).to_frame(index=False)
    rows["time"] = random.integers(10, 90, len(rows))
    utility = (random.gumbel(size=len(rows)) - 0.05 * rows["time"]).groupby(rows.index // len(modes))
    return rows.assign(chosen=(utility.rank(ascending=False) == 1).astype(int))


def read(events, /, **description):
    return load({"events": events, "description": description})


TRIPS = trips()
PLACE = TRIPS.index % 3 + 1
ATTRIBUTES = {
    "several trips": TRIPS,
    "with positions": TRIPS.assign(position=PLACE),
    "one trip": trips(steps=1),
    "no step": trips(steps=1).drop(columns="step"),
    "pairs": trips(modes=("bus", "car")),
    "pairs, of which the longer is liked": trips(modes=("bus", "car")).eval("time = 100 - time"),
    "two levels": TRIPS.assign(time=np.where(TRIPS["time"] > 50, 40, 20)),
    "long decimals": TRIPS.assign(time=TRIPS["time"] * 1000 / 7),
    "a unit": TRIPS.assign(time=TRIPS["time"].astype(str) + " min"),
    "words": TRIPS.assign(time=np.where(TRIPS["time"] > 50, "evening", "morning")),
    "blanks": TRIPS.assign(time=TRIPS["time"].mask(TRIPS["item_id"] == "car")),
}
TIMESTAMPS = {
    "one for each slate": TRIPS["step"] * 10,
    "a later click": TRIPS["step"] * 10 + TRIPS["chosen"] * TRIPS["time"],
    "each row shown in turn": TRIPS["step"] * 10 + PLACE,
    "each row loaded at random": TRIPS["step"] * 100 + TRIPS["time"],
    "steps that are numbered out of order": TRIPS["step"] * -100 + TRIPS["time"] + 400,
    "open tabs, on the log's own clock": TRIPS["person_id"] * 1000 + TRIPS["time"],
    "seconds since 1970": TRIPS["time"] + 1_700_000_000,
    "dates": pd.Timestamp("2024-03-01") + pd.to_timedelta(TRIPS["time"], unit="s"),
    "seconds spent on each option": TRIPS["time"] + 100 * TRIPS["chosen"],
}


@pytest.mark.parametrize("events", ATTRIBUTES.values(), ids=ATTRIBUTES)
def test_a_time_that_describes_options_reads_as_under_any_other_name(events):
    dataset, renamed = load(events), load(events.rename(columns={"time": "minutes"}))
    assert dataset.tables.offers["time"].equals(renamed.tables.offers["minutes"])
    assert dataset.actions.equals(renamed.actions)
    assert [one.check for one in dataset.remarks] == ["time_attribute"]


@pytest.mark.parametrize("time", TIMESTAMPS.values(), ids=TIMESTAMPS)
def test_a_timestamp_stays_one_though_it_differs_in_a_slate(time):
    dataset = load(TRIPS.assign(time=time, position=PLACE))
    assert "time" not in dataset.tables.offers and dataset.actions["time"].notna().all()


@pytest.mark.parametrize("time", [PLACE * 100 + TRIPS["time"], "1:" + (TRIPS["time"] // 2 + 10).astype(str)])
def test_a_time_that_could_be_either_is_refused_until_it_is_declared(time):
    events = TRIPS.assign(time=time, position=PLACE)
    with pytest.raises(InputError, match=r"column 'time'.*could be either.*time_is"):
        load(events)
    assert "time" in read(events, events={"time_is": "attribute"}).tables.offers
    assert "time" not in read(events, events={"time_is": "timestamp"}).tables.offers


def test_the_description_applies_to_a_time_that_is_an_attribute():
    coded = TRIPS.assign(time=TRIPS["time"].mask(TRIPS.index == 0, -99))
    assert read(coded, missing={"codes": [-99]}).tables.offers["time"].isna().sum() == 1
    assert "time" not in read(TRIPS, roles={"after": ["time"]}).tables.offers
    assert "time_attribute" in read(TRIPS.assign(day=1), columns={"time": "day"}).tables.offers


def test_a_model_learns_from_the_time_and_reads_it_so_in_new_slates(tmp_path):
    events = trips(people=200)
    api.train(events, tmp_path / "model", policy="conditional-logit")
    new = pd.DataFrame(
        {"person_id": "new", "step": [1, 1, 2, 2], "item_id": ["bus", "car"] * 2, "time": [10, 40, 80, 50]}
    )
    assert "time" not in load(new, needs_chosen=False).tables.offers  # alone, it could be a clock
    chances = api.predict(tmp_path / "model", new)["probability"]
    assert chances.tolist() == pytest.approx([0.82, 0.18, 0.18, 0.82], abs=0.07)


def test_a_draft_keeps_the_steps_and_shows_the_time_as_an_attribute(tmp_path):
    TRIPS.rename(columns={"step": "trial", "item_id": "mode"}).to_csv(tmp_path / "events.csv", index=False)
    uses = api.init(tmp_path).columns.set_index("column")["use"]
    assert (uses["trial"], uses["time"]) == ("step", "attribute")
    assert "time" in load(tmp_path).tables.offers


KINDS = np.where(TRIPS["time"] > 50, "late", "early")


@pytest.mark.parametrize(
    "columns",
    [
        {"arm": KINDS},
        {"session": KINDS},
        {"session": KINDS, "position": PLACE},
        {"position": KINDS},
        {"position": TRIPS["time"] // 30 + 1},
        {"propensity": TRIPS["time"]},
        {"propensity": TRIPS["time"] / 100},
    ],
)
def test_another_reserved_name_on_an_attribute_is_refused_with_the_remedy(columns):
    with pytest.raises(InputError, match=f"column '{next(iter(columns))}'.*attribute of the options, rename"):
        load(TRIPS.drop(columns="time").assign(**columns))


def test_arms_and_sessions_that_are_what_they_say_pass():
    events = TRIPS.drop(columns="time")
    for arm in (events["person_id"] % 2, "arm " + events["item_id"]):
        assert [one.check for one in load(events.assign(arm=arm)).remarks] == ["misplaced_column"]
    until_a_purchase = events.assign(session=events["step"], step=1, position=PLACE)
    assert len(load(until_a_purchase.eval("chosen = chosen * (session == 3)")).scored) == 180
    items = pd.DataFrame({"item_id": ["air", "bus", "car"], "arm": list("xyx")})
    assert "The items have a column 'arm'" in load({"events": events, "items": items}).remarks[0].message
