import json

import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.examples.market import CoffeeMarket
from grail.logs.reading import load
from grail.simulation.recommender import typical_offers
from grail.simulation.scenario import Scenario, read_scenarios
from tests.simulation.markets import ask, fitted, rows_of
from tests.worlds import QUICK

FILE = """
total = { name = "<b>profit</b>", of = "Price", minus = 4 }

[[scenario]]
name = "=dearer"
change = { attribute = "price", items = ["Harbour"], plus = "2,5" }

[[scenario]]
name = "no summit"
drop = "summit"
by = "region"
"""
FEEDS = [
    {
        "name": name,
        "retriever": "random",
        "size": size,
        "horizon": 3,
        "total": {"name": "revenue", "of": "price"},
    }
    for name, size in (("one", 1), ("all", 3))
]


@pytest.fixture(scope="module")
def data():
    return CoffeeMarket(variety=0).data(0, 100)


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    return api.train(data, tmp_path_factory.mktemp("model"), policy="conditional-logit", config=QUICK)


def test_a_file_of_what_ifs_gives_a_table_a_report_and_a_verdict(model, data, tmp_path):
    (tmp_path / "plans.toml").write_text(FILE)
    results = api.simulate(model, data, tmp_path / "out", scenario=tmp_path / "plans.toml")
    table, page = pd.read_csv(tmp_path / "out/what_ifs.csv"), (tmp_path / "out/report.html").read_text()
    assert json.loads((tmp_path / "out/results.json").read_text())["members"] == {"conditional-logit": 1}
    assert table["change"].to_numpy() == pytest.approx(results.to_frame()["change"].to_numpy())
    assert list(table["scenario"].unique()) == ["'=dearer", "no summit"]
    assert set(table["segment"].dropna()) == {"region: north", "region: south"}
    shares = table[table["kind"] == "share"].groupby(["scenario", "segment"], dropna=False)["after"].sum()
    assert shares.to_numpy() == pytest.approx(1)
    profit = table[table["name"] == "<b>profit</b>"].iloc[0]
    assert profit["sum"] == pytest.approx(600 * profit["after"])
    assert "the share of harbour goes from" in results["verdict"]["headline"]
    assert "leaves the range of the data" in results["verdict"]["cautions"][0]
    assert "<b>profit" not in page and "&lt;b&gt;profit" in page
    assert [Scenario(**one["settings"]) for one in results["what_ifs"]] == read_scenarios(
        tmp_path / "plans.toml"
    )


def test_a_change_that_is_not_declared_random_is_called_an_association(model, data, tmp_path):
    change = {"change": {"attribute": "delivery_days", "to": 2}}
    declared = api.simulate(model, data, tmp_path / "a", scenario=change)
    bare = api.simulate(model, data | {"description": {}}, tmp_path / "b", scenario=change, people=50)
    assert declared["verdict"]["cautions"] == []
    assert "associations" in bare["verdict"]["cautions"][0]
    assert (declared["people"], bare["people"], bare["decisions"]) == (100, 50, 600)


def test_a_policy_that_promises_nothing_gives_no_what_if_and_only_amces(data, tmp_path):
    model = api.train(data, tmp_path / "model", policy="position", config=QUICK)
    with pytest.raises(InputError, match="position, cannot promise"):
        api.simulate(model, data, tmp_path / "out", scenario={"drop": "summit"})
    assert set(api.explain(model, data)["measure"]) == {"amce"}


def test_what_ifs_and_recommenders_are_not_mixed(model, data, tmp_path):
    with pytest.raises(InputError, match="Simulate them apart"):
        api.simulate(model, data, tmp_path, scenario=[{"drop": "summit"}, FEEDS[0]])


def test_under_recommenders_choices_and_totals_are_the_outcome(model, data, tmp_path):
    (tmp_path / "what_ifs.csv").write_text("from an earlier simulation")
    results = api.simulate(model, data, tmp_path, scenario=FEEDS, people=300, overwrite=True)
    assert not (tmp_path / "what_ifs.csv").exists()
    steps, log = pd.read_parquet(tmp_path / "rollouts.parquet"), load(data)
    usual = pd.Series(log.tables.offers["price"][typical_offers(log)[:-1]].to_numpy(), log.tables.items.index)
    for one in results["scenarios"]:
        chosen = steps["item_id"][steps["scenario"] == one["name"]].dropna()
        assert one["session"]["chosen"]["value"] == pytest.approx(len(chosen) / 300)
        assert one["totals"]["revenue"]["value"] == pytest.approx(chosen.map(usual).sum() / 300)
    assert "“revenue” in a session is higher under “all”" in results["verdict"]["headline"]
    assert "Up to 3 slates of 1, from the retriever “random”." in (tmp_path / "report.html").read_text()
    assert not any("No outcome" in text for text in results["verdict"]["cautions"])


def test_on_real_trips_a_drop_lowers_no_share_and_a_cost_raises_none(real_data):
    what_ifs, modes = fitted(real_data / "canada-travel"), {"air", "bus", "car", "train"}
    for mode in modes:
        rows = rows_of(ask(what_ifs, drop=mode))
        assert all(rows[other]["change"]["low"] >= 0 for other in modes - {mode})
        rows = rows_of(ask(what_ifs, change={"attribute": "cost", "items": mode, "times": 1.5}))
        assert rows[mode]["change"]["low"] < rows[mode]["change"]["high"] <= 0


def test_a_price_that_is_cut_below_zero_gets_a_caution(model, data, tmp_path):
    prices = data["events"]["price"]
    results = api.simulate(model, data, tmp_path, scenario={"change": {"attribute": "price", "plus": -7}})
    assert f"price negative for {(prices < 7).mean():.1%}" in " ".join(results["verdict"]["cautions"])
