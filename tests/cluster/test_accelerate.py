"""Training reasoning in several processes, as on several GPUs. Here they share the processor."""

from grail.core.metrics import predict
from grail.training.recipes import Recipe, fit_policy
from tests.policies.small_worlds import drink_choices, toy_model


def test_two_processes_learn_one_policy():
    values = {
        "policy": "reasoning",
        "model": toy_model(),
        "language": {"device": "cpu"},
        "reasoning": {"reward": "mixture", "completion_tokens": 2, "processes": 2},
        "training": {"steps": 16, "checks": 4, "batch_size": 8, "micro_batch_size": 8, "learning_rate": 0.01},
    }
    values["training"]["cross_entropy"] = 0.1
    choices = drink_choices(favourite=3)
    fitted = fit_policy(Recipe.parse(values, "test"), choices)
    first, *_, last = fitted.training["checks"]
    assert last["step"] == 16 and last["accuracy"] > first["accuracy"] + 0.15
    assert predict(fitted.policy, choices[:12]).mean(axis=0).argmax() == 2
