import json

import pandas as pd

from tests.docs.pages import blocks
from tests.docs.reader import Reader


def test_the_walk_through_works_as_written(tmp_path):
    printed = Reader(tmp_path).follow(blocks("docs/walk-throughs/experimenter.md"))
    matched = pd.read_csv(tmp_path / "matched.csv", index_col="person_id")["persona_id"].to_dict()
    assert matched == {"p1": "nurse", "p2": "welder", "p3": "grocer", "p4": "farmer"}
    decisions = pd.read_csv(tmp_path / "pilot/decisions.csv")
    assert dict(zip(decisions["person_id"], decisions["persona_id"], strict=True)) == matched
    assert len(json.loads((tmp_path / "pilot/results.json").read_text())["sensitivity"]) == 3
    assert "Gap, " in printed and "To detect 0.5 in 'given'" in printed
