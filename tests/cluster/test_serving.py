"""Policies trained here, on a real vLLM server."""

import json

import numpy as np
import pandas as pd

from grail import api
from tests.policies.small_worlds import drinks

TOLERANCE = 1e-3  # of a probability, with float32 on both sides
UNSURE = 0.95  # two policies that are sure of one answer would agree whatever the server did
NEW = drinks(2, 2, seed=1)


def chances(model, server=None):
    table = api.predict(api.Model(model.store.location, server=server), NEW)
    return table.filter(["probability", "p_decline"]).to_numpy()


def test_an_adapter_gives_the_same_probabilities_as_in_process(policies, vllm, record_property):
    trained, untrained = chances(policies["adapter"]), chances(policies["silicon"])
    error = np.abs(chances(policies["adapter"], vllm) - trained).max()
    training = np.abs(trained - untrained).max()
    record_property("largest difference, and how far training moved", [error, training])
    assert trained.max() < UNSURE
    assert error < TOLERANCE and training > 50 * TOLERANCE
    assert np.abs(chances(policies["silicon"], vllm) - untrained).max() < TOLERANCE


def test_reasoning_thinks_and_answers_on_the_server(policies, vllm):
    model = api.Model(policies["reasoning"].store.location, server=vllm)
    api.predict(model, NEW)
    notes = model.policy.notes()
    assert notes["replies"] == 16 and notes["unparsed"] < 8
    assert "Your earlier thoughts" in notes["traces"][-1]["prompt"]


def test_simulate_draws_the_same_choices_on_the_server(policies, vllm, grail, tmp_path):
    folder, data = policies["adapter"].store.location, tmp_path / "data"
    data.mkdir()
    for name in ("events", "people"):
        NEW[name].to_csv(data / f"{name}.csv", index=False)
    api.simulate(folder, data, tmp_path / "local")
    done = grail("simulate", folder, data, "--server", vllm, "--out", tmp_path / "served")
    assert done.returncode == 0, done.stderr
    local, served = (pd.read_parquet(tmp_path / name / "rollouts.parquet") for name in ("local", "served"))
    assert len(local) and json.loads((tmp_path / "served/results.json").read_text())["people"] == 2
    pd.testing.assert_frame_equal(local, served, atol=TOLERANCE)


def test_a_model_with_all_weights_trained_is_served_from_its_folder(
    policies, whole, plain_vllm, record_property
):
    trained = chances(whole)
    assert trained.max() < UNSURE
    error = np.abs(chances(whole, plain_vllm) - trained).max()
    record_property("largest difference", error)
    assert error < TOLERANCE and np.abs(trained - chances(policies["silicon"])).max() > 50 * TOLERANCE
