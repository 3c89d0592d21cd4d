"""Long tables whose rows are not simply the slates that were shown."""

import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.logs.reading import load

TRIPS = pd.DataFrame(
    {
        "person_id": [1, 1, 1, 2, 2, 2, 3, 3, 3],
        "item_id": ["ferry", "tram", "van"] * 3,
        "fare": [3, 2, -99, 4, 2, 7, -99, 1, 6],
        "chosen": [1, 0, 0, 0, 0, 1, 0, 0, 0],
    }
)
OFFERED = [1, 1, 0, 1, 1, 1, 0, 1, 1]
RATINGS = pd.DataFrame({"person_id": "p", "item_id": list("dcbae"), "time": [1, 2, 2, 2, 3], "chosen": 1})


@pytest.mark.parametrize("column", ["available", "AV", "Availability"])
def test_options_that_were_not_available_are_in_no_slate(column):
    dataset = load(TRIPS.assign(step=1, **{column: OFFERED}))
    assert dataset.actions["size"].tolist() == [2, 3, 2]
    assert dataset.tables.offers.to_dict("list") == {"fare": [3, 2, 4, 2, 7, 1, 6]}


def test_a_count_of_stock_stays_an_attribute():
    dataset = load(TRIPS.assign(step=1, fare=1, available=[4, 1, 0, 1, 1, 1, 0, 1, 1]))
    assert (dataset.actions["size"].tolist(), "available" in dataset.tables.offers) == ([3, 3, 3], True)


@pytest.mark.parametrize(
    ("offered", "message"),
    [([0, *OFFERED[1:]], "chosen, yet is not available"), ([1, None, *OFFERED[2:]], "empty cell")],
)
def test_availability_that_cannot_be_right_is_refused(offered, message):
    with pytest.raises(InputError, match=message):
        load(TRIPS.assign(step=1, available=offered))


def test_one_choice_for_each_person_or_session_needs_no_step():
    trips = TRIPS.assign(fare=1)
    assert load(trips).fingerprint == load(trips.assign(step=1)).fingerprint
    assert load(trips.assign(session=trips["person_id"], person_id=1)).actions["size"].tolist() == [3, 3, 3]


def test_several_choices_with_no_step_are_not_made_one_slate():
    events = TRIPS.assign(fare=1, person_id=1, item_id=range(9))
    with pytest.raises(InputError, match="no column 'step' or 'time'"):
        load({"events": events, "description": {"events": {"several": "each"}}})


@pytest.mark.parametrize("order", ["time", "step"])
@pytest.mark.parametrize("rules", [{}, {"several": "each"}, {"several": "first"}])
def test_ratings_that_share_a_time_are_history_and_no_slate(order, rules):
    dataset = load({"events": RATINGS.rename(columns={"time": order}), "description": {"events": rules}})
    assert len(dataset.scored) == 0
    assert list(dataset.tables.items.index[dataset.actions["item"]]) == list("dabce")
    history = dataset.states(dataset.actions.index.to_numpy()).history
    assert history.taken.sum(axis=1).tolist() == [0, 1, 1, 1, 4]


def test_tied_history_beside_real_slates():
    slate = pd.DataFrame(
        {"person_id": "p", "item_id": ["a", "z"], "time": 4, "position": [1, 2], "chosen": [0, 1]}
    )
    assert load(pd.concat([RATINGS, slate])).actions["size"].tolist() == [0, 0, 0, 0, 0, 2]
