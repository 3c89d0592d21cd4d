import functools

import numpy as np
import pytest

from grail.core.metrics import log_losses, predict
from grail.core.store import Store
from grail.logs.reading import load
from grail.policies.registry import load_policy, save_policy
from grail.training.recipes import Recipe, fit_policy
from tests.lm.doubles import TUNED, tiny_model
from tests.worlds import shop, world

KINDS = ["position", "logit", "supervised", "grail", "lora", "all"]


def recipe(kind, steps=3, **language):
    if kind in ("lora", "all"):
        training = {"steps": steps, "trials": 0, "learning_rate": 0.01, "batch_size": 2}
        return Recipe(
            model=tiny_model(tokenizer=TUNED), language={"weights": kind, **language}, training=training
        )
    return Recipe(policy=kind, training={"steps": 10 * steps, "trials": 0})


def log_with_secrets():
    data = world(people=12, steps=3).data
    draws = np.random.default_rng(0)
    data["events"]["rating"] = draws.random(len(data["events"]))
    data["people"]["regret"] = draws.random(12)
    data["description"]["roles"] = {"after": ["rating", "regret"]}
    return data


@functools.cache
def fitted(kind):
    return fit_policy(recipe(kind), load(log_with_secrets()).choices()).policy


def at_step_two(kind, data):
    dataset = load(data)
    return predict(fitted(kind), dataset.choices())[dataset.actions["step"] == 2]


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_that_a_policy_must_not_see_changes_a_prediction(kind):
    data = log_with_secrets()
    events, people = data["events"], data["people"]
    now_or_later = events["step"] >= 2
    events["chosen"] = events["chosen"].mask(now_or_later, (events["position"] == 4).astype(int))
    events.loc[events["step"] == 3, "item_id"] = np.tile(["v00", "v01", "v02", "v03"], 12)
    events["propensity"], events["rating"] = 0.5, events["chosen"] * 9.0
    people["outcome_post"], people["arm"], people["regret"] = 1 - people["outcome_post"], "another", 7.0
    np.testing.assert_allclose(at_step_two(kind, data), at_step_two(kind, log_with_secrets()), atol=1e-6)


@pytest.mark.parametrize("kind", ["logit", "grail", "lora"])
def test_an_earlier_choice_does_change_a_prediction(kind):
    data = log_with_secrets()
    events = data["events"]
    events["chosen"] = events["chosen"].mask(events["step"] == 1, (events["position"] == 4).astype(int))
    assert np.abs(at_step_two(kind, data) - at_step_two(kind, log_with_secrets())).max() > 1e-5


@pytest.mark.parametrize("kind", KINDS)
def test_a_stored_policy_predicts_as_it_did(kind, tmp_path):
    choices = load(log_with_secrets()).choices()[:8]
    save_policy(fitted(kind), Store(tmp_path))
    np.testing.assert_allclose(
        predict(load_policy(Store(tmp_path)), choices), predict(fitted(kind), choices), atol=1e-6
    )
    assert {path.suffix for path in tmp_path.rglob("*.*")} <= {".json", ".safetensors", ".jinja"}


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("kind", ["lora", "all"])
def test_loading_rounds_no_trained_weight(kind, precision, tmp_path):
    choices = load(log_with_secrets()).choices()[:4]
    policy = fit_policy(recipe(kind, steps=1, precision=precision), choices).policy
    save_policy(policy, Store(tmp_path))
    loaded = load_policy(Store(tmp_path))  # which may sum in another order, since it keeps shared text
    np.testing.assert_allclose(predict(loaded, choices), predict(policy, choices), atol=1e-6, rtol=0)


@pytest.mark.parametrize("kind", ["grail", "lora"])
def test_a_slate_of_a_hundred_options(kind):
    choices = load(shop(people=2, steps=2, size=100)).choices()
    before, after = (predict(fit_policy(recipe(kind, steps), choices).policy, choices) for steps in (0, 2))
    assert after.shape == (4, 101)
    np.testing.assert_allclose(after[:, :100].sum(axis=1), 1, atol=1e-6)
    assert after[:, :100].min() > 0
    assert len(np.unique(after[0, :100])) > 90
    assert np.abs(after - before).max() > 1e-4


@pytest.mark.parametrize("kind", ["logit", "grail", "lora"])
def test_a_prediction_does_not_depend_on_wider_slates_in_its_batch(kind):
    events = shop(people=4, size=5, decline=-2)
    narrow = (events["step"] == 1) & (events["position"] > 3)
    dataset = load(events[~narrow])
    policy = fit_policy(recipe(kind), dataset.choices()).policy
    together = predict(policy, dataset.choices())[0]
    alone = policy.probabilities(dataset.states(np.array([0])), dataset.slates(np.array([0])))[0]
    np.testing.assert_allclose(together, [*alone[:3], 0, 0, alone[3]], atol=1e-5)
    assert alone[3] > 0


@pytest.mark.parametrize("policy", ["logit", "supervised", "grail"])
def test_prices_and_declines_are_learned_without_text(policy):
    seen, unseen = (load(shop(seed, people=150, decline=-3)).choices() for seed in (0, 1))
    price = unseen.states.tables.offers["price"].to_numpy()[unseen.slates.offer]
    truth = np.exp(np.column_stack([-1.5 * price, np.full(len(price), -3)]))
    best = log_losses(truth / truth.sum(axis=1, keepdims=True), unseen.chosen).mean()
    position, ours = (
        log_losses(predict(fit_policy(Recipe(policy=name), seen).policy, unseen), unseen.chosen).mean()
        for name in ("position", policy)
    )
    assert (position - ours) / (position - best) > 0.75
