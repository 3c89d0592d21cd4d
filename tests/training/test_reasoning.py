from pathlib import Path

import numpy as np
import pytest

from grail.core import weights
from grail.core.errors import InputError
from grail.core.metrics import predict
from grail.core.store import Store
from grail.jobs.config import Config
from grail.training import grpo
from grail.training.grpo import UNPARSED, ReasoningTrainer, RewardFunction
from grail.training.reasoning import StoredReasoningPolicy
from grail.training.recipes import Recipe, fit_policy
from tests.policies.small_worlds import drink_choices, toy_model

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


def recipe(reward="discriminator", language=None, reasoning=None, **training):
    values = {
        "policy": "reasoning",
        "model": toy_model(),
        "language": language or {},
        "reasoning": {"reward": reward, "completion_tokens": 2, **(reasoning or {})},
        "training": {"batch_size": 8, "micro_batch_size": 32, "learning_rate": 0.01, **training},
    }
    return Recipe.parse(values, "test")


def shares(policy, favourite):
    return predict(policy, drink_choices(8, 2, favourite=favourite, seed=1)).mean(axis=0)


@pytest.mark.parametrize("favourite", [2, 3])
def test_the_discriminators_reward_rises_as_the_policy_learns_what_people_pick(favourite, tmp_path):
    choices, language = drink_choices(favourite=favourite), {"precision": "float32"}  # on every processor
    learning = recipe(language=language, steps=60, learning_rate=0.005, checks=5)
    fitted = fit_policy(learning, choices, scratch=Store(tmp_path))
    first, *_, last = fitted.training["checks"]
    assert last["reward"] > first["reward"] + 0.15 and last["unparsed"] < first["unparsed"] - 0.2
    # It starts at 1.386, knowing nothing, and learns to tell the young policy from people.
    assert min(check["discriminator_loss"] for check in fitted.training["checks"]) < 1.3
    before = shares(fit_policy(recipe(language=language, steps=0), choices).policy, favourite)
    after = shares(fitted.policy, favourite)
    assert after.argmax() == favourite - 1 and after.max() > before[favourite - 1] + 0.15
    fitted.policy.save(Store(tmp_path / "policy"))
    np.testing.assert_allclose(
        shares(StoredReasoningPolicy.load(Store(tmp_path / "policy")), favourite), after
    )


def test_the_accuracy_reward_rises_with_all_weights_trained_and_the_kl_weight_adapts():
    settings = {"language": {"weights": "all"}, "reasoning": {"kl_horizon": 32}, "kl_target": 1e-3}
    fitted = fit_policy(recipe("accuracy", steps=12, checks=4, **settings), drink_choices(favourite=2))
    first, *_, last = fitted.training["checks"]
    assert last["reward"] > first["reward"] + 0.2 and "discriminator_loss" not in last
    assert last["kl"] > 1e-3 and last["kl_weight"] > 2 * first["kl_weight"]


def test_cross_entropy_teaches_where_the_reward_is_flat(monkeypatch):
    monkeypatch.setattr(
        RewardFunction, "rewards", lambda self, choices, options: (np.zeros(options.shape), {"unparsed": 0})
    )
    fitted = fit_policy(recipe("accuracy", steps=8, cross_entropy=1), drink_choices(favourite=3))
    assert shares(fitted.policy, 3)[2] > 0.5
    assert "taught reasoning nothing" in fitted.warnings[0]


def test_an_interrupted_run_resumes_to_the_same_weights(tmp_path, monkeypatch):
    choices, mixed = drink_choices(declines=True), recipe("mixture", steps=4, checks=4, checkpoint_seconds=0)
    whole = fit_policy(mixed, choices, scratch=Store(tmp_path / "whole"))
    save, prompts = grpo._Recorder._save, []

    def save_then_stop(recorder):
        save(recorder)
        if len(recorder._steps) == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(grpo._Recorder, "_save", save_then_stop)
        fit_policy(mixed, choices, scratch=Store(tmp_path / "cut"))
    replies = ReasoningTrainer._replies
    monkeypatch.setattr(
        ReasoningTrainer, "_replies", lambda *given: prompts.append(given[1]) or replies(*given)
    )
    resumed = fit_policy(mixed, choices, scratch=Store(tmp_path / "cut"))
    assert len(prompts) == 2 and any("Your earlier thoughts" in prompt for prompt in prompts[0])
    assert resumed.training == whole.training
    ours, theirs = (weights.get_weights(one.policy._language.network) for one in (resumed, whole))
    assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)


def test_an_unparsed_answer_earns_nothing_and_declining_is_the_last_label():
    choices = drink_choices(20, declines=True)
    choices = choices[choices.chosen == -1][:1]
    rewards, measures = RewardFunction(None, 0, mixed=False).rewards(choices, np.array([[3, UNPARSED, 0, 3]]))
    assert rewards.tolist() == [[1, 0, 0, 1]] and measures == {"unparsed": 0.25, "accuracy": 0.5}


@pytest.mark.parametrize(("others", "gains"), [([1, 2], True), ([1, 1], False)])
def test_the_mixture_turns_from_accuracy_once_the_policy_is_surer_than_it_is_right(others, gains):
    choices, reward = drink_choices(1, 1), RewardFunction(None, 0, mixed=True)
    wrong = [(choices.chosen[0] + step) % 3 for step in others]
    reward.rewards(choices, np.array([[choices.chosen[0], *wrong * (1 if gains else 2)]]))
    assert reward.accuracy_weight > 0.5 if gains else reward.accuracy_weight < 0.5


@pytest.mark.parametrize("name", ["table-9", "table-10"])
def test_the_papers_settings_train(name):
    """On a processor, so without vLLM, and cut down in size alone."""
    smaller = {
        "language": {"precision": "float32"},
        "reasoning": {"vllm": False, "completion_tokens": 2, "epochs": 1},
        "training": {"batch_size": 4},
    }
    config = Config.layered(CONFIGS / f"{name}.toml", model=toy_model(), **smaller)
    checks = fit_policy(config, drink_choices(4, 2)).training["checks"]
    assert [check["step"] for check in checks] == [1, 2]
    assert ("discriminator_loss" in checks[-1]) == (name == "table-10")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"averaging": 0.5}, "no use for these settings of .training.: averaging"),
        ({"micro_batch_size": 5}, "32 replies"),
        ({"reasoning": {"vllm": True}, "language": {"device": "cpu"}}, "GPU only"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        fit_policy(recipe(**settings), drink_choices(2))
