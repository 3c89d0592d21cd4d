"""`validate` from files to files, on a game's folder, and what `power` makes of it."""

import json

import pandas as pd
import pytest

from grail import api
from grail.core.errors import AuditError, InputError
from tests.studies import test_fitted
from tests.validation.worlds import obstacles, validated, world


@pytest.fixture(scope="module")
def folder(tmp_path_factory, grail):
    folder, one = tmp_path_factory.mktemp("validate"), world(effect=0.5)
    named = {"frame": {"loss": "=<b>loss"}}
    one.simulated.replace(named).to_csv(folder / "simulated.csv", index=False)
    (folder / "real").mkdir()
    one.truth[:150].replace(named).to_csv(folder / "real/answers.csv", index=False)
    done = grail("validate", folder / "simulated.csv", folder / "real", "--out", folder / "out")
    assert "The simulation differs from the real people" in done.stdout, done.stderr
    return folder


def test_the_three_files_are_written_and_text_stays_text(folder):
    table = pd.read_csv(folder / "out/estimates.csv", keep_default_na=False)
    assert list(table)[:7] == ["question", "contrast", "basis", "estimate", "low", "high", "n"]
    assert table.query("contrast == ''")[["basis", "n"]].to_numpy().tolist() == [
        ["simulated", 1000],
        ["real", 150],
        ["corrected", 150],
    ]
    assert json.loads((folder / "out/results.json").read_text())["worth"]["with_simulation"] > 200
    page = (folder / "out/report.html").read_text()
    assert "&lt;b&gt;loss" in page and "<b>" not in page


def test_nothing_is_replaced_and_a_failed_audit_stops_it(folder, tmp_path):
    with pytest.raises(InputError, match="already holds results"):
        api.validate(folder / "simulated.csv", folder / "real", folder / "out")
    with pytest.raises(InputError, match="is one of the inputs"):
        api.validate(folder / "simulated.csv", folder / "real", folder / "real")
    twice = pd.concat([pd.read_csv(folder / "real/answers.csv")] * 2, ignore_index=True)
    with pytest.raises(AuditError, match="repeat an earlier row"):
        api.validate(folder / "simulated.csv", twice, tmp_path)


def test_power_counts_what_the_simulation_is_worth(folder):
    plan = api.sample_size(folder / "out", effect=0.3)
    assert plan["sd"] == pytest.approx(1.03, abs=0.12)
    worth = plan["with_simulation"] / (1 - 0.7**2 * (1 - plan["with_simulation"] / 1000))
    assert worth == pytest.approx(plan["as_designed"], rel=0.15)
    beyond_the_pool = api.sample_size(folder / "out", effect=0.1)
    assert beyond_the_pool["with_simulation"] == beyond_the_pool["as_designed"] > 1000


def test_a_model_corrects_only_with_answers_that_it_was_not_fitted_to(tmp_path, monkeypatch):
    monkeypatch.setattr("grail.report.page._address", lambda draw: "")
    data = test_fitted.world(300)

    def part(start, stop):
        return data | {"answers": data["answers"][2 * start : 2 * stop]}

    api.train(part(0, 80), tmp_path / "model", respondent="logit")
    api.play_game(data, model=tmp_path / "model", out=tmp_path / "game")
    for source in (tmp_path / "game", tmp_path / "game/answers.csv"):
        assert obstacles(validated(source, part(10, 80))) == ["fitted"]
    mixed = validated(tmp_path / "game", part(40, 150))["questions"]["q"]
    assert {row["n"] for row in mixed["estimates"] if row["basis"] == "corrected"} == {70}

    monkeypatch.setenv("GRAIL_KEY", "another key, which is not the one of the model")
    api.play_game(data, model=tmp_path / "model", out=tmp_path / "keyless")
    assert obstacles(validated(tmp_path / "keyless", part(80, 150))) == ["unknown"]
