"""In a log with no positions, neither the order of the options nor the items' names may matter."""

import functools
import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.metrics import predict
from grail.core.records import Slates
from grail.core.store import Store
from grail.discriminator.storage import load_discriminator, save_discriminator
from grail.logs.reading import load
from grail.policies.registry import load_policy, save_policy
from grail.training.recipes import Recipe, fit_policy
from tests.lm.doubles import TUNED, tiny_model
from tests.policies.small_worlds import toy_model

PULL = {"air": 0.0, "bus": -1.0, "car": 1.0, "train": 0.3}
RENAMED = {"air": "z", "bus": "y", "car": "a", "train": "m"}
KNOWN_WORDS = {"air": "tea", "bus": "coffee", "car": "milk"}  # to the toy language model
LANGUAGE = ["language", "silicon", "reasoning"]
BRIEF = {"steps": 8, "trials": 0}
SMALL = ["position", "position-by-size", "most-frequent", "logit", "knn", "xgboost", "supervised", "grail"]


def trips(people=60, seed=0, names=None, home=-2):
    """Two trips each, by one of four modes. Some people stay at home."""
    draws, rows = np.random.default_rng(seed), []
    for person, step in np.ndindex(people, 2):
        cost = draws.uniform(0, 2, 4).round(2)
        pick = np.argmax(np.append(np.array(list(PULL.values())) - cost, home) + draws.gumbel(size=5))
        rows += [
            (f"s{seed}-{person}", step + 1, mode, int(n == pick), cost[n]) for n, mode in enumerate(PULL)
        ]
    events = pd.DataFrame(rows, columns=["person_id", "step", "item_id", "chosen", "cost"])
    return {"events": events.replace({"item_id": names or {}})}


def recipe(kind):
    if kind in LANGUAGE:
        values = {
            "training": {"steps": 1, "trials": 0, "batch_size": 2} if kind == "language" else {"steps": 0}
        }
        values |= {"reasoning": {"samples": 2, "completion_tokens": 2}}
        return Recipe(policy="supervised" if kind == "language" else kind, model=toy_model(), **values)
    trees = {"learning_rate": [0.3], "depth": [2], "rounds": 5}
    return Recipe(policy=kind, training=BRIEF, xgboost=trees)


@functools.cache
def fitted(kind):
    """The toy language model has four labels, and so none for staying at home."""
    return fit_policy(recipe(kind), load(trips(home=-99) if kind in LANGUAGE else trips()).choices())


def listed(choices, columns):
    """The options in those columns, as a log with positions would have them."""
    slates, history = choices.slates[:, columns], choices.states.history
    position = np.tile(np.arange(1, len(columns) + 1), (len(choices), 1))
    history = replace(history, position=np.where(history.position > 0, columns[0] + 1, 0))
    states = replace(choices.states, history=history)
    return replace(choices, states=states, slates=Slates(slates.item, slates.offer, position))


@pytest.mark.parametrize("kind", [*SMALL, *LANGUAGE])
def test_a_stored_policy_ignores_the_order_of_any_slate(kind, tmp_path):
    save_policy(fitted(kind).policy, Store(tmp_path))
    policy = load_policy(Store(tmp_path))
    others = load(trips(2, seed=1, names=KNOWN_WORDS if kind in LANGUAGE else None)).choices()
    for columns in ([2, 0, 3, 1], [3, 0, 2]):
        plain, moved = (predict(policy, listed(others, order)) for order in (sorted(columns), columns))
        np.testing.assert_allclose(moved[:, np.argsort(columns)], plain[:, :-1], atol=1e-6)
        np.testing.assert_allclose(moved.sum(axis=1), 1)
        assert plain[:, :-1].std(axis=1).max() > 1e-4


def test_a_language_models_liking_for_a_label_favours_no_option():
    choices = load(trips(3, names=RENAMED, home=-99)).choices()[::2]  # the toy model reads every option alike
    policy = fitted("silicon").policy
    assert np.ptp(predict(policy.policy, choices)[:, :-1], axis=1).min() > 0.01
    assert np.ptp(predict(policy, choices)[:, :-1], axis=1).max() < 1e-6


@pytest.mark.parametrize("kind", ["compact", "text"])
def test_a_stored_discriminator_ignores_the_order(kind, tmp_path):
    text = {"discriminator": "text", "discriminator_model": tiny_model(tokenizer=TUNED), "steps": 1}
    training = BRIEF | text | {"batch_size": 2} if kind == "text" else BRIEF
    trained = fit_policy(Recipe(training=training), load(trips(10)).choices()).discriminator
    save_discriminator(trained, Store(tmp_path))
    discriminator, others = load_discriminator(Store(tmp_path)), load(trips(1, seed=1)).choices()
    plain, moved = (
        discriminator.human_logits(one.states, one.slates).detach().numpy()
        for one in (listed(others, [0, 1, 2, 3]), listed(others, [3, 2, 1, 0]))
    )
    assert plain.std() > 0
    np.testing.assert_allclose(moved[:, 3::-1], plain[:, :4], atol=1e-6)


@pytest.mark.parametrize("kind", ["position", "most-frequent", "logit", "supervised", "grail"])
def test_renaming_the_items_changes_no_fit(kind):
    renamed = load(trips(names=RENAMED)).choices()
    columns = np.argsort(list(RENAMED.values()))
    np.testing.assert_allclose(
        predict(fit_policy(recipe(kind), renamed).policy, renamed)[:, :-1],
        predict(fitted(kind).policy, load(trips()).choices())[:, columns],
        atol=1e-6,
    )


@pytest.mark.parametrize("kind", ["position", "logit", "supervised"])
def test_each_items_constant_is_learned(kind):
    choices = load(trips(500)).choices()
    policy = fit_policy(Recipe(policy=kind, training={"steps": 80, "trials": 0}), choices).policy
    np.testing.assert_allclose(predict(policy, choices).mean(axis=0), choices.one_hot.mean(axis=0), atol=0.02)


def test_the_results_name_item_shares_and_no_position(tmp_path):
    settings = {"policy": "logit", "compare": [], "folds": 2, "refits": 1, "retrieval": {"trees": 1}}
    ran = api.run(trips(), tmp_path / "run", **settings)
    evaluated = api.evaluate(tmp_path / "run", trips(20, seed=1), tmp_path / "evaluate")
    api.compare(trips(), "logit", tmp_path / "compare", folds=2)
    for results in (ran, evaluated):
        assert results["choices"]["baseline"] == "item shares"
        assert [sorting["by"] for sorting in results["choices"]["shares"]] == ["item", "cost"]
        assert results["choices"]["policies"]["logit"]["order_sensitivity"]["value"] < 1e-6
    assert json.loads((tmp_path / "run/model/model.json").read_text())["has_positions"] is False
    for command in ("run", "evaluate", "compare"):
        page = (tmp_path / command / "report.html").read_text().partition("</style>")[2]
        assert "item shares alone" in page
        assert not re.search(r"(?<!choice from )\bposition\b", page, re.IGNORECASE)


def test_a_policy_that_knows_positions_invents_none(tmp_path):
    data = trips()
    events = data["events"]
    events["position"] = np.tile([1, 2, 3, 4], len(events) // 4)
    model = api.train(data, tmp_path / "model", policy="position", refits=0, retrieval={"trees": 1})
    assert api.predict(model, data)["probability"].std() > 0.1
    assert api.predict(model, trips(5, seed=1))["probability"].std() < 1e-9
