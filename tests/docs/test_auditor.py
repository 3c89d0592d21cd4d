import re

import pandas as pd

from tests.docs.pages import blocks
from tests.docs.reader import Reader


def test_the_walk_through_works_as_written(tmp_path):
    printed = Reader(tmp_path).follow(blocks("docs/auditor.md"))
    assert "grail beats" in printed
    shares = dict(re.findall(r"^(balanced|tilted) +(0\.\d+)$", printed, re.MULTILINE))
    assert float(shares["tilted"]) > float(shares["balanced"]) + 0.03
    assert set(pd.read_csv(tmp_path / "arms.csv")["basis"]) == {"randomised"}
    assert set(pd.read_csv(tmp_path / "estimates.csv")["scenario"]) == {"balanced", "tilted"}
    assert all((tmp_path / name / "report.html").is_file() for name in ("run", "simulation"))
