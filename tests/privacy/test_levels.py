"""Groups of people in reports: none is small, and no name gives a rare value."""

import re

import numpy as np
import pandas as pd
import pytest

from grail.evaluation.levels import people_levels


def sizes(values, **options):
    return people_levels(pd.Series(values), **options).value_counts().to_dict()


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["f"] * 9 + ["m"] * 5, {"f": 9, "m": 5}),
        (["f"] * 9 + ["m"] * 6 + ["x"], {"f": 9, "m or (other)": 7}),
        (["f"] * 9 + ["m"] * 6 + [None], {"f": 9, "m or (missing)": 7}),
        (["f"] * 9 + ["x"] * 3 + [None] * 2, {"f": 9, "(other)": 5}),
        (["f"] * 9 + ["x"] + [None] * 6, {"f": 9, "(other)": 7}),
        (["f"] * 9 + [*"vwxyz"] + [None] * 5, {"f": 9, "(other)": 5, "(missing)": 5}),
        ([1.0] * 9 + [2.0] * 6 + [97.0], {"1": 9, "2 or (other)": 7}),
        ([1001.25] * 5 + [1001.3] * 5, {"1001.25": 5, "1001.3": 5}),
        (["x", "y", None], {"(other)": 3}),
        ([np.nan] * 6, {"(missing)": 6}),
    ],
)
def test_rare_values_are_pooled_until_no_group_is_small(values, expected):
    assert sizes(values) == expected


def test_people_are_counted_and_not_their_rows():
    values, person = ["usual"] * 10 + ["mine"] * 50, np.array([*range(10), *[10] * 50])
    assert sizes(values, person=person) == {"usual or (other)": 60}


def test_ranges_are_open_and_cut_at_round_numbers():
    assert sizes(np.arange(18.0, 78.0), bins=3) == {"up to 38": 21, "over 38, up to 57": 19, "over 57": 20}
    assert sizes([0.0] * 50 + [*range(1, 11)], bins=3) == {"up to 0": 50, "over 0": 10}


@pytest.mark.parametrize("people", [9, 12, 16, 40, 300])
def test_no_range_is_small_or_names_a_persons_value(people):
    for seed in range(5):
        draws = np.random.default_rng(seed)
        incomes = pd.Series(draws.lognormal(10, 1, people).round()).mask(draws.random(people) < 0.05)
        found = sizes(incomes)
        assert min(found.values()) >= 5 and sum(found.values()) == people
        assert all(int(cut) % 100 == 0 for cut in re.findall(r"\d+", " ".join(found)))
