import shlex

import pandas as pd

from grail.cli import app
from tests.docs.pages import blocks


def test_the_walk_through_works_as_written(tmp_path, monkeypatch, capsys):
    """Its commands run in this process, since starting each would take longer than its work."""
    monkeypatch.chdir(tmp_path)
    for block in blocks("docs/walk-throughs/modeller.md"):
        if block.saved_as:
            (tmp_path / block.saved_as).write_text(block.text)
        else:
            program, *arguments = shlex.split(block.text)
            assert program == "grail" and not app(arguments, standalone_mode=False)
    assert "What drives the choice?" in (tmp_path / "run/report.html").read_text()
    paid = pd.read_csv(tmp_path / "why.csv").query("measure == 'willingness_to_pay'").set_index("attribute")
    for attribute, truth in {"beans": 1.5, "delivery_days": 0.5}.items():
        low, high = sorted(paid.loc[attribute, ["low", "high"]].abs())
        assert low < truth < high
    budget = (
        pd.read_csv(tmp_path / "plans/what_ifs.csv").set_index(["scenario", "name"]).loc["a budget blend"]
    )
    assert 0.25 < budget["after"]["budget"] < 0.35
    assert budget["change_high"]["profit"] < 0
    told = " ".join(capsys.readouterr().out.split())
    assert "substitute sensibly: logit" in told and "leaves the range of the data" in told
