"""Tastes that follow a trait, and what else must not take the credit for a price's effect."""

import functools

import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from grail.core.metrics import predict
from grail.core.store import Store
from grail.logs.reading import load
from grail.policies.registry import load_policy, save_policy
from grail.policies.utility import terms
from tests.policies.tastes import fit, market
from tests.simulation.markets import ask, fitted, rows_of

PEOPLE, STEPS = 400, 6
IDS = np.char.add("p", np.arange(PEOPLE).astype(str))


def events_of(draws, utility, items, **columns):
    noisy = utility + draws.gumbel(size=utility.shape)
    columns |= {"person_id": IDS[:, None, None], "step": np.arange(STEPS)[:, None], "item_id": items}
    columns["chosen"] = 1 * (noisy == noisy.max(axis=2, keepdims=True))
    return pd.DataFrame({name: np.broadcast_to(one, utility.shape).ravel() for name, one in columns.items()})


@functools.cache
def divided_market():
    """Students mind the price more, and so do the young. Only students care for the colour."""
    draws = np.random.default_rng(0)
    is_student, age = draws.random((PEOPLE, 1, 1)) < 0.4, draws.integers(20, 61, (PEOPLE, 1, 1))
    price, is_red = draws.uniform(2, 6, (PEOPLE, STEPS, 3)), draws.random((PEOPLE, STEPS, 3)) < 0.4
    taste = -0.8 - 0.7 * is_student + 0.025 * (age - 40)
    utility = taste * price + 1.2 * is_student * is_red
    events = events_of(draws, utility, ["a", "b", "c"], price=price, colour=np.where(is_red, "red", "blue"))
    people = {"person_id": IDS, "job": np.where(is_student, "student", "other").ravel(), "age": age.ravel()}
    return {"events": events, "people": pd.DataFrame(people)}, utility, taste, is_student


def test_flags_give_the_same_fit_whether_they_are_held_sparsely_or_densely(monkeypatch):
    choices, found = load(divided_market()[0]).choices(), []
    for cells in (0, np.inf):
        monkeypatch.setattr(terms, "MOST_DENSE_FLAGS", cells)
        policy = fit("conditional-logit", choices)
        assert any(term.level and term.by for term in policy.terms)
        found.append(predict(policy, choices))
    np.testing.assert_allclose(*found, atol=1e-6)


def test_options_give_the_same_chances_whether_or_not_they_share_rows(monkeypatch):
    choices, found = load(divided_market()[0]).choices(), []
    policy = fit("conditional-logit", choices)
    for options in (0, np.inf):
        monkeypatch.setattr(terms, "FEW_OPTIONS", options)
        found.append(predict(policy, choices))
    np.testing.assert_allclose(*found, atol=1e-12)


def test_a_what_if_for_some_people_follows_their_own_taste():
    data, utility, taste, is_student = divided_market()
    change = {"attribute": "price", "items": "a", "plus": 1, "where": {"job": "student"}}
    found = rows_of(ask(fitted(data), change=change))["a"]["change"]
    truth = (softmax(utility + taste * is_student * [1, 0, 0], 2) - softmax(utility, 2))[..., 0].mean()
    assert found["low"] < truth < found["high"] and found["value"] == pytest.approx(truth, rel=0.1)


@pytest.mark.parametrize("family", ["conditional-logit", "mixed-logit"])
def test_a_taste_is_reported_for_the_average_person_and_is_stored(family, tmp_path):
    data, _, taste, is_student = divided_market()
    choices = load(data).choices()
    policy = fit(family, choices, draws=16)
    table = policy.estimates().table
    truth = {"price": taste.mean(), "colour = red": 1.2 * is_student.mean(), "price × age": 0.025}
    for name in table.index[table["kind"] == "interaction"].drop("price × age"):
        truth[name] = (-0.7 if name.startswith("price") else 1.2) * (1 if "student" in name else -1)
    rows = table.loc[list(truth)]
    assert len(rows) == 5 and (abs(rows["estimate"] - list(truth.values())) < 3 * rows["error"]).all(), rows
    save_policy(policy, Store(tmp_path))
    assert predict(load_policy(Store(tmp_path)), choices) == pytest.approx(predict(policy, choices))


def test_tastes_that_differ_by_chance_are_not_tied_to_traits():
    events = market(people=200, tastes="normal")
    traits = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 10))).add_prefix("trait")
    people = traits.assign(person_id=events["person_id"].unique())
    assert not any(term.by for term in fit("conditional-logit", {"events": events, "people": people}).terms)


def test_in_a_log_with_times_earlier_sales_do_not_hide_the_effect_of_a_price():
    draws = np.random.default_rng(0)
    item = draws.random((PEOPLE, STEPS, 40)).argsort()[..., :4]
    quality = draws.normal(size=40)[item]
    price = 6 + 1.2 * quality + draws.uniform(-1, 1, item.shape)
    time = np.sort(draws.uniform(0, 1e4, (PEOPLE, STEPS, 1)), axis=1)
    events = events_of(draws, 1.5 * quality - 0.8 * price, item, price=price, time=time)
    assert fit("conditional-logit", events).coefficients()["price"] == pytest.approx(-0.8, abs=0.15)


def test_the_attributes_of_a_few_fixed_profiles_are_not_hidden_by_their_constants():
    draws = np.random.default_rng(0)
    item = draws.random((PEOPLE, STEPS, 16)).argsort()[..., :3]
    price, is_red = 2 + item % 4, item // 8 == 1
    colour = np.where(is_red, "red", "blue")
    events = events_of(draws, 0.5 * is_red - 0.6 * price, item, price=price, colour=colour)
    rows = fit("conditional-logit", events).estimates().table.query("kind != 'constant'")
    assert abs(rows["estimate"]).to_numpy() == pytest.approx([0.6, 0.5], abs=0.12), rows


def test_an_interval_allows_for_an_item_whose_buyers_mind_its_price_more():
    draws = np.random.default_rng(0)
    price, slopes = draws.uniform(-2, 2, (PEOPLE, STEPS, 3)), np.array([-1.1, -0.4, -0.4])
    what_ifs = fitted(events_of(draws, slopes * price, ["a", "b", "c"], price=price + 4))
    found = rows_of(ask(what_ifs, change={"attribute": "price", "items": "a", "plus": 0.5}))["a"]["change"]
    truth = softmax(slopes * (price + np.array([0.5, 0, 0])), 2) - softmax(slopes * price, 2)
    assert found["low"] < truth[..., 0].mean() < found["high"]
