from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf

from grail import api
from grail.core.errors import InputError
from grail.examples import market
from grail.explanation.amces import amces
from grail.explanation.coefficients import fieller
from grail.explanation.explain import explain
from grail.logs.reading import load
from grail.report.explanation import effects_table
from grail.simulation.what_if.options import Options
from tests.simulation.markets import fitted
from tests.worlds import QUICK

PLAIN = market.CoffeeMarket(variety=0)


def explained(data, policy="conditional-logit", price=None, **settings):
    dataset, members = load(data), fitted(data, policy, **settings).market.members
    return effects_table(explain(members, dataset, can_decline=dataset.can_decline, price=price))


def row(table, measure, attribute, level="", reference=None):
    rows = table.query("measure == @measure and attribute == @attribute and level == @level")
    [found] = (rows if reference is None else rows[rows["reference"] == reference]).itertuples()
    return found


def holds(found, truth):
    """Within three standard errors or so, of an interval that says something."""
    return abs(found.estimate - truth) < 0.75 * (found.high - found.low) < abs(truth)


def test_each_measure_finds_the_truth():
    table, draws = explained(PLAIN.data(0, 500)), np.random.default_rng(0)
    shelves, tastes = PLAIN.shelves(draws, 50_000), PLAIN.tastes(draws, 50_000)

    def shares(**edits):
        return PLAIN.chances(replace(shelves, **edits), tastes).mean(axis=0)

    assert holds(row(table, "coefficient", "price"), market.PRICE)
    assert holds(row(table, "willingness_to_pay", "delivery_days"), -market.DAY / market.PRICE)
    assert holds(row(table, "willingness_to_pay", "beans", "organic"), -market.ORGANIC / market.PRICE)
    elasticities = (shares(price=shelves.price * [1, 1.001, 1]) / shares() - 1) / 0.001
    assert holds(row(table, "elasticity", "price", "harbour", ""), elasticities[1])
    assert holds(row(table, "elasticity", "price", "(declined)", "harbour"), elasticities[3])
    gains = [
        (shares(organic=shelves.organic | own) - shares(organic=shelves.organic & ~own))[:3][own]
        for own in np.eye(3, dtype=bool)
    ]
    assert holds(
        row(table, "amce", "beans", "organic", "conventional"), np.sum(gains) / market.IN_STOCK.sum()
    )
    assert set(table["attribute"][table["causal"]]) == {"price", "delivery_days", "beans", "roast"}


def test_the_spread_of_tastes_is_found():
    table = explained(
        market.CoffeeMarket().data(0, 300), "mixed-logit", utility={"random": "roast", "draws": 32}
    )
    [roast] = table.query("measure == 'coefficient' and attribute == 'roast'").itertuples()
    assert 0.4 < roast.spread_low < market.DARK_SPREAD < roast.spread_high < 1.6
    assert 0.3 < roast.share_positive < 0.7


def test_among_many_items_the_elasticity_is_of_any_option():
    data = PLAIN.data(0, 300)
    events = data["events"]
    named = explained(data).query("measure == 'elasticity' and attribute == 'price' and reference == ''")
    events = events.assign(item_id=events["item_id"] + events["step"].astype(str))
    pooled = row(explained(data | {"events": events}), "elasticity", "price", "(any option)", "")
    assert pooled.estimate == pytest.approx(named["estimate"].mean(), rel=0.2)


def test_a_price_under_another_name_must_be_named():
    events = PLAIN.data(0, 100)["events"].rename(columns={"price": "Euros"})
    assert "willingness_to_pay" not in set(explained(events)["measure"])
    assert row(explained(events, price="Euros"), "willingness_to_pay", "delivery_days").estimate < 0
    with pytest.raises(InputError, match="--price: 'roast' is not a number"):
        explained(events, price="roast")


def test_a_ratio_is_covered_or_not_given_where_its_divisor_is_weak():
    covariance = np.array([[1, 0.5], [0.5, 1]])
    pairs = np.random.default_rng(0).multivariate_normal([6, 2.5], covariance, 2000)
    _, low, high = np.array([fieller(pair, covariance, 1.96) for pair in pairs], dtype=float).T
    assert np.isnan(low).mean() == pytest.approx(0.295, abs=0.03)
    assert 0.01 < np.mean((low > 2.4) | (high < 2.4)) < 0.06


def test_the_file_has_the_promised_columns_and_levels_as_they_were_spelt(tmp_path):
    events = PLAIN.data(0, 60)["events"]
    events["roast"] = events["roast"].map({"dark": "Très Dark <i>", "light": "None"})
    model = api.train(events, tmp_path / "model", policy="conditional-logit", config=QUICK)
    api.explain(model, events, tmp_path / "why.csv", report=tmp_path / "why.html")
    table, page = (
        pd.read_csv(tmp_path / "why.csv", keep_default_na=False),
        (tmp_path / "why.html").read_text(),
    )
    assert list(table.columns[:7]) == [
        "attribute",
        "level",
        "reference",
        "measure",
        "estimate",
        "low",
        "high",
    ]
    assert set(table["measure"]) == {"amce", "elasticity", "willingness_to_pay", "coefficient"}
    assert row(table, "amce", "roast", "Très Dark <i>").reference == "None"
    assert not table["causal"].any()
    assert "These are associations" in page and "<i>" not in page
    with pytest.raises(InputError, match="already exists"):
        api.explain(model, events, tmp_path / "why.csv")


def test_an_option_of_none_is_no_profile_and_no_restriction():
    draws = np.random.default_rng(0)
    person, step, option = np.indices((100, 4, 3)).reshape(3, -1)
    events = pd.DataFrame({"person_id": person, "step": step, "item_id": option})
    events["chosen"] = 1 * (option == draws.integers(3, size=400).repeat(3))
    for name in ("colour", "shape"):
        events[name] = pd.Series(draws.choice(["a", "b"], len(events))).where(option < 2)
    dataset = load(events)
    rows, restrictions = amces(Options.logged(dataset, dataset.scored), np.ones(100), [])
    expected = smf.ols("chosen ~ colour + shape", events.dropna()).fit().params.iloc[1:]
    assert [row["estimate"] for row in rows] == pytest.approx(list(expected)) and not restrictions


def travel_amces(chances, modes=2):
    """Minutes are drawn with each mode's own `chances` and change nothing. People prefer the odd modes."""
    draws = np.random.default_rng(0)
    person, step, kind = np.indices((300, 8, 2)).reshape(3, -1)
    mode = 2 * draws.integers(modes // 2, size=len(kind)) + kind
    minutes = np.where(kind, *(draws.choice([30, 60, 90], len(kind), p=own) for own in chances))
    wifi = draws.integers(2, size=len(kind))
    lead = np.diff(wifi.reshape(-1, 2)).ravel()
    chosen = kind == (draws.random(len(lead)) < 0.75 + 0.2 * lead).repeat(2)
    events = pd.DataFrame({"person_id": person, "step": step, "item_id": mode, "chosen": 1 * chosen})
    dataset = load(events.assign(minutes=minutes, wifi=wifi))
    rows, _ = amces(Options.logged(dataset, dataset.scored), np.ones(300), ["minutes", "wifi"])
    table = pd.DataFrame(rows)
    assert holds(row(table, "amce", "wifi", "1"), 0.2)
    return table.query("attribute == 'minutes'")


def test_items_with_levels_of_their_own_get_amces_of_their_own():
    table = travel_amces([(0.5, 0.5, 0), (0, 0.5, 0.5)])
    assert table[["item", "level", "reference"]].to_numpy().tolist() == [["0", "90", "60"], ["1", "60", "30"]]
    assert table["estimate"].to_numpy() == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    ("chances", "modes"), [([(0.7, 0.2, 0.1), (0.1, 0.2, 0.7)], 2), ([(0.5, 0.5, 0), (0, 0.5, 0.5)], 40)]
)
def test_a_level_gets_no_credit_for_the_items_that_have_it_most(chances, modes):
    table = travel_amces(chances, modes)
    assert table["estimate"].to_numpy() == pytest.approx([0, 0], abs=0.06)
    assert set(table["item"]) == {""} and table["note"].str.startswith("Within items").all()
