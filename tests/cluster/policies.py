"""Language-model policies for a vLLM server to serve."""

from grail import api
from tests.lm.doubles import TUNED
from tests.policies.small_worlds import drinks

LOG = drinks(6, 2, favourite=3, declines=True)


def train(folder, policy, weights="lora", **settings):
    language = {"precision": "float32", "weights": weights}
    return api.train(LOG, folder, policy=policy, model=TUNED, language=language, **settings)


def supervised(folder, weights, learning_rate):
    training = {"steps": 2, "batch_size": 2, "trials": 0, "learning_rate": learning_rate}
    return train(folder, "supervised", weights, training=training)


def trained_policies(folder):
    thinking = {"training": {"steps": 0}, "reasoning": {"completion_tokens": 4, "samples": 4}}
    return {
        "adapter": supervised(folder / "adapter", "lora", 5e-5),
        "silicon": train(folder / "silicon", "silicon"),
        "reasoning": train(folder / "reasoning", "reasoning", **thinking),
    }
