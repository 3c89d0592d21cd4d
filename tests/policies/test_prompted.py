import json
import re

import numpy as np
import pytest

from grail import api
from grail.core.errors import InputError
from grail.core.metrics import predict
from grail.logs.reading import load
from grail.outcomes.inputs import final_states
from grail.policies import silicon
from grail.policies.reasoning import CLOSING, ReasoningPolicy, ReasoningSettings
from grail.policies.silicon import PromptedPolicy
from tests.lm.doubles import Scripted, serving
from tests.policies.small_worlds import SCALE, drink_choices, drinks, toy_model

QUICK = {"refits": 0, "predictor": {"model": "linear", "refits": 0}}


def option_text(prompt, answer):
    return re.search(rf"^{answer.strip()}\. (.*)$", prompt, re.MULTILINE)[1]


def test_silicon_maps_labels_to_options_and_declining():
    choices = drink_choices(3, declines=True, steps=20)
    weights = {"tea": 0.3, "coffee": 0.1, "milk": 0.05, "None of these": 0.05}
    policy = PromptedPolicy(Scripted(lambda *asked: weights[option_text(*asked)]), can_decline=True)
    chances = predict(policy, choices)
    is_tea = choices.states.tables.items.index.to_numpy()[choices.slates.item] == "tea"
    assert np.allclose(chances[:, :-1][is_tea], 0.6) and np.allclose(chances[:, -1], 0.1)
    assert policy.notes() == {"prompts": 60, "valid_mass": pytest.approx(30)}


@pytest.mark.parametrize(("low", "high", "direction"), [("calm", "parched", 2), ("parched", "calm", 0)])
def test_the_direction_question_follows_the_scale(low, high, direction):
    log = drinks(2) | {"description": {"outcome": SCALE | {"low": low, "high": high}}}
    model = Scripted(lambda *asked: 0.8 if "parched" in option_text(*asked) else 0.1)
    policy = PromptedPolicy(model, can_decline=False)
    policy.kind = "silicon"
    assert (silicon.directions(policy, final_states(load(log))).argmax(axis=1) == direction).all()
    assert f"0 = {low}, 1 = {high}" in model.scored[0]


def thinker(answer=lambda seed: " A", **settings):
    def say(prompt, seed):
        return answer(seed) if prompt.endswith(CLOSING) else f"thought {seed % 10**6}"

    return ReasoningPolicy(Scripted(say=say), ReasoningSettings(**settings), False, None, seed=0)


def test_reasoning_smooths_frequencies_and_counts_what_does_not_parse():
    answers = iter([" A", " A", "B", " Z", " hmm"])
    policy = thinker(lambda seed: next(answers), samples=5)
    [chances] = predict(policy, drink_choices(1, 1))
    np.testing.assert_allclose(chances, np.array([2.5, 1.5, 0.5, 0]) / 4.5)
    notes = policy.notes()
    assert (notes["replies"], notes["unparsed"]) == (5, 2)
    assert [reply["option"] for reply in notes["traces"][0]["replies"]] == [0, 0, 1, None, None]


def test_memory_is_short_and_stays_within_a_person_and_a_session():
    log = drinks(2, 5)
    log["events"]["session"] = np.where(log["events"]["step"] < 5, "1", "2")
    policy = thinker(samples=1, memory=2)
    policy.batch_size = 1
    predict(policy, load(log).choices())
    remembered = [re.findall(r"- (thought \d+)", prompt) for prompt in policy.model.continued[::2]]
    thought = [re.findall(r"<think>(thought \d+)", prompt)[0] for prompt in policy.model.continued[1::2]]
    assert remembered[:6] == [[], thought[:1], thought[:2], thought[1:3], [], []]


def test_batch_size_changes_nothing_of_reasoning():
    choices, results = drink_choices(3, 4), []
    for size in (1, 5, 12):
        policy = thinker(lambda seed: " " + "ABC"[seed % 3])
        policy.batch_size = size
        results.append(predict(policy, choices))
    assert (results[0] == results[1]).all() and (results[0] == results[2]).all()
    assert len(np.unique(results[0], axis=0)) > 3


@pytest.mark.parametrize("policy", ["silicon", "reasoning"])
def test_run_predict_and_evaluate(policy, tmp_path):
    config = QUICK | {"compare": [], "folds": 2}
    if policy == "reasoning":
        config |= {"training": {"steps": 1}, "reasoning": {"completion_tokens": 2, "samples": 4}}
    results = api.run(drinks(6, 2), tmp_path / "run", policy=policy, model=toy_model(), config=config)
    assert results["choices"]["policies"][policy]["log_loss"]["value"] > 0
    new = drinks(3, 2, seed=1)
    table = api.predict(tmp_path / "run", new)
    assert np.allclose(table.groupby(["person_id", "step"])["probability"].sum(), 1)
    scores = api.evaluate(tmp_path / "run", new, tmp_path / "scores")["choices"]["policies"][policy]
    chosen = table["probability"][new["events"]["chosen"] == 1]
    assert scores["log_loss"]["value"] == pytest.approx(-np.log(chosen).mean())
    for folder in ("run", "scores"):
        assert ("named no option" in (tmp_path / folder / "report.html").read_text()) == (
            policy == "reasoning"
        )


def test_a_server_without_the_weights_is_refused_with_the_command_that_serves_them(tmp_path):
    def train(name, seed):
        settings = {"training": {"steps": 0}, "language": {"lora_rank": 4}, "seed": seed}
        return api.train(drinks(4), tmp_path / name, policy="supervised", model=toy_model(), **settings)

    first, second = train("first", 0).served, train("second", 1).served
    assert first.name != second.name
    assert f"--max-lora-rank 8 --lora-modules {first.name}={tmp_path}/first/policy/weights" in first.command()
    missing = serving(lambda body: (404, {}, json.dumps({"error": {"message": "no such model"}})))
    with missing as address, pytest.raises(InputError, match=re.escape(first.command())):
        api.predict(api.Model(tmp_path / "first", server=address), drinks(1))


def test_a_server_is_refused_for_a_policy_with_no_language_model(tmp_path):
    model = api.train(drinks(4), tmp_path, policy="position", **QUICK)
    with pytest.raises(InputError, match="holds no language model"):
        model.served.command()
