"""Policies trained here, on a real vLLM server."""

import json

import numpy as np
import pandas as pd
import pytest

from grail import api
from tests.action.small_worlds import drinks
from tests.cluster.vllm_server import running

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOLERANCE = 1e-3  # of a probability, with float32 on both sides
UNSURE = 0.95  # two policies that are sure of one answer would agree whatever the server did
LOG = drinks(6, 2, favourite=3, declines=True)
NEW = drinks(2, 2, seed=1)


def train(folder, policy, weights="lora", **settings):
    language = {"precision": "float32", "weights": weights}
    return api.train(LOG, folder, policy=policy, model=MODEL, language=language, **settings)


def supervised(folder, weights, learning_rate):
    training = {"steps": 2, "batch_size": 2, "trials": 0, "learning_rate": learning_rate}
    return train(folder, "supervised", weights, training=training)


def chances(model, server=None):
    table = api.predict(api.Model(model.store.location, server=server), NEW)
    return table.filter(["probability", "p_decline"]).to_numpy()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    thinking = {"training": {"steps": 0}, "reasoning": {"completion_tokens": 4, "samples": 4}}
    return {
        "adapter": supervised(folder / "adapter", "lora", 5e-5),
        "silicon": train(folder / "silicon", "silicon"),
        "reasoning": train(folder / "reasoning", "reasoning", **thinking),
    }


@pytest.fixture(scope="module")
def server(models, tmp_path_factory):
    arguments = [*models["adapter"].served.arguments(), models["reasoning"].served.arguments()[-1]]
    with running(arguments, tmp_path_factory.mktemp("vllm")) as address:
        yield f"{address}/v1"


def test_an_adapter_gives_the_same_probabilities_as_in_process(models, server, record_property):
    trained, untrained = chances(models["adapter"]), chances(models["silicon"])
    error = np.abs(chances(models["adapter"], server) - trained).max()
    training = np.abs(trained - untrained).max()
    record_property("largest difference, and how far training moved", [error, training])
    assert trained.max() < UNSURE
    assert error < TOLERANCE and training > 50 * TOLERANCE
    assert np.abs(chances(models["silicon"], server) - untrained).max() < TOLERANCE


def test_reasoning_thinks_and_answers_on_the_server(models, server):
    model = api.Model(models["reasoning"].store.location, server=server)
    api.predict(model, NEW)
    notes = model.policy.notes()
    assert notes["replies"] == 16 and notes["unparsed"] < 8
    assert "Your earlier thoughts" in notes["traces"][-1]["prompt"]


def test_simulate_draws_the_same_choices_on_the_server(models, server, grail, tmp_path):
    folder, data = models["adapter"].store.location, tmp_path / "data"
    data.mkdir()
    for name in ("events", "people"):
        NEW[name].to_csv(data / f"{name}.csv", index=False)
    api.simulate(folder, data, tmp_path / "local")
    done = grail("simulate", folder, data, "--server", server, "--out", tmp_path / "served")
    assert done.returncode == 0, done.stderr
    local, served = (pd.read_parquet(tmp_path / name / "rollouts.parquet") for name in ("local", "served"))
    assert len(local) and json.loads((tmp_path / "served/results.json").read_text())["people"] == 2
    pd.testing.assert_frame_equal(local, served, atol=TOLERANCE)


def test_a_model_with_all_weights_trained_is_served_from_its_folder(models, tmp_path, record_property):
    model = supervised(tmp_path / "model", "all", 2e-6)
    trained = chances(model)
    assert trained.max() < UNSURE
    with running(model.served.arguments(), tmp_path) as address:
        error = np.abs(chances(model, f"{address}/v1") - trained).max()
    record_property("largest difference", error)
    assert error < TOLERANCE and np.abs(trained - chances(models["silicon"])).max() > 50 * TOLERANCE
