import re
import tomllib

import pandas as pd

from grail import api
from tests.docs.pages import blocks
from tests.docs.reader import Reader


def test_the_walk_through_works_as_written(tmp_path):
    steps, reader = blocks("docs/walk-throughs/auditor.md"), Reader(tmp_path)
    checked = next(number for number, block in enumerate(steps) if block.saved_as == "export/dataset.toml")
    reader.follow(steps[:checked])
    drafted, shown = map(tomllib.loads, ((tmp_path / "export/dataset.toml").read_text(), steps[checked].text))
    assert (drafted["files"], drafted["columns"]) == (shown["files"], shown["columns"])
    assert drafted["roles"]["after"] == shown["roles"]["after"]

    printed = reader.follow(steps[checked:])
    assert "beats the best simple baseline" in printed
    shares = dict(re.findall(r"^(balanced|tilted) +(0\.\d+)$", printed, re.MULTILINE))
    assert float(shares["tilted"]) > float(shares["balanced"]) + 0.03
    assert set(pd.read_csv(tmp_path / "arms.csv")["basis"]) == {"randomised"}
    assert set(pd.read_csv(tmp_path / "estimates.csv")["scenario"]) == {"balanced", "tilted"}
    assert all((tmp_path / name / "report.html").is_file() for name in ("run", "simulation"))

    (tmp_path / "export/dataset.toml").write_text(re.sub(r"after = \[.*", "", steps[checked].text))
    errors = [one for one in api.audit(tmp_path / "export").findings if one.severity == "error"]
    assert "watch_seconds" in errors[0].message
