"""A split by time is described without the moment at which one person acted."""

import pandas as pd
import pytest

from grail.logs.reading import load
from grail.logs.splits import ByTime, last_time


def log(times):
    people = [f"p{row}" for row in range(len(times))]
    return load(pd.DataFrame({"person_id": people, "step": 1, "item_id": "a", "chosen": 1, "time": times}))


def moment(text):
    return pd.Timestamp(text, tz="UTC").timestamp()


MARCH = [f"2024-03-{day:02d} 23:17:42" for day in (1, 10, 20, 25, 31)]


@pytest.mark.parametrize(
    ("times", "expected"),
    [
        (MARCH, moment("2024-03-31 23:59:59")),
        ([*MARCH, *MARCH[-1:] * 4], moment(MARCH[-1])),
        (["2024-03-31 09:00:00", "2024-03-31 14:05:12"], moment("2024-03-31 14:05:59")),
        ([0, 12_345], 12_399),
        ([1, 2, 3], 3),
    ],
)
def test_the_end_of_training_is_rounded_up_unless_five_people_share_it(times, expected):
    assert last_time(log(times)) == expected


def test_the_start_of_a_test_is_round_and_splits_the_log_as_before():
    split = ByTime.of(log(MARCH))
    assert split.test_from == moment("2024-03-31") and (split.of_actions(log(MARCH)) == 0).sum() == 1


def test_a_test_can_start_on_the_day_after_training():
    until, later = last_time(log(MARCH)), log([*MARCH, "2024-04-01 00:00:07"])
    for test_from in (None, "2024-04-01"):
        assert ByTime.after(until, later, test_from).test_from == moment("2024-04-01")
