import json
from math import inf

import pandas as pd

from grail.api import match_personas
from grail.personas.categories import bracket

BRACKETS = {
    "$50-75k": (50_000, 75_000),
    "$50 – $75K a year": (50_000, 75_000),
    "$50k-75": (50_000, 75_000),
    "50 to 75 thousand dollars": (50_000, 75_000),
    "Between £50 and 75,000": (50_000, 75_000),
    "$50 to under $75,000": (50_000, 75_000),
    "50.000 - 74.999 €": (50_000, 75_000),
    "50 000-74 999": (50_000, 75_000),
    "$70-79,999": (70_000, 80_000),
    "12.5-15k": (12_500, 15_000),
    "1 to 2 million": (1e6, 2e6),
    "$1.125-1.5M": (1_125_000, 1.5e6),
    "$500-1.5m": (500_000, 1.5e6),
    "$500k to $1 million": (500_000, 1e6),
    "$0-25k": (0, 25_000),
    "$500 to $30k": (500, 30_000),
    "$500-1,000": (500, 1000),
    "$1 to $9,999": (1, 10_000),
    "under 25K": (-inf, 25_000),
    "$24,999 or less": (-inf, 25_000),
    "$1m+": (1e6, inf),
    "18-29": (18, 30),
    "Aged 18 to under 30": (18, 30),
    "17 or younger": (-inf, 18),
    "75-50": None,
    "34.125": None,
    "2 more": None,
}


def test_a_bracket_is_read_as_its_writer_meant_it():
    assert {text: bracket(text) for text in BRACKETS} == BRACKETS


def test_brackets_that_share_a_unit_find_their_personas(tmp_path):
    incomes = ["Below 40K", "$40-80k", "$80-120k", "$120k and up"]
    lines = [
        {"persona_id": income, "backstory": "Hello.", "traits": {"income": income}} for income in incomes
    ]
    (tmp_path / "bank.jsonl").write_text("\n".join(map(json.dumps, lines)))
    pool = pd.DataFrame(
        {"person_id": ["x", "y", "z"], "income": ["$125-175k", "$90-99,999", "45 to 50 thousand"]}
    )
    pairs = match_personas(pool, tmp_path / "bank.jsonl").pairs
    assert pairs["persona_id"].tolist() == incomes[:0:-1]
    assert pairs["weight"].tolist() == [1, 1, 1]
