"""The vLLM backends against the real thing, which install-vllm puts in build/vllm."""

import json
import re
import subprocess
import urllib.request

import numpy as np
import pandas as pd
import pytest

from grail.api import play_game
from grail.lm.backends import open_model
from grail.lm.interface import Sampling
from grail.lm.settings import model_settings
from tests.cluster.vllm_server import ENVIRONMENT, LEAN, PYTHON

ENGINE = {"max_model_len": 2048, "enforce_eager": True, "block_size": 32}
NUMBERS = [str(number) for number in range(11)]
GIVE = "Question: How much of your $10 do you share?\n\nAnswer: I give $"
PICK = "Question: Tea or coffee?\n(A) Tea\n(B) Coffee\n\nAnswer: ("
TOLERANCE = 1e-3  # of a probability, with float32 on both sides
IN_PROCESS = """
import json, sys
from grail.lm.backends import open_model
from grail.lm.interface import Sampling
from grail.lm.settings import model_settings

settings, prompt, answers = json.loads(sys.argv[1])
model = open_model(model_settings(settings))
scores = model.score([prompt], [answers], whole_numbers=True)
[reply] = model.generate([prompt], [0], Sampling(8, temperature=0))
print("Result:", json.dumps([scores.tolist(), reply.text]))
"""


@pytest.fixture(scope="module")
def stored(whole):
    """The settings of the model that the server has, to run it here."""
    return {"name": (whole.folder("policy") / "weights").location, "precision": "float32", "chat": False}


@pytest.fixture(scope="module")
def local(stored):
    return open_model(model_settings(stored))


@pytest.fixture(scope="module")
def server(whole, stored, plain_vllm):
    return {"name": whole.served.name, "tokenizer": stored["name"], "base_url": plain_vllm, "chat": False}


def served(server, backend):
    return open_model(model_settings(server, backend=backend))


def cache_counts(server):
    """How many tokens the server's prefix cache has held, and been asked for."""
    with urllib.request.urlopen(server["base_url"].replace("/v1", "/metrics")) as reply:
        text = reply.read().decode()
    lines = (rf"(?m)^vllm:prefix_cache_{name}_total\S* (\S+)$" for name in ("hits", "queries"))
    return np.array([float(re.search(line, text)[1]) for line in lines])


def test_the_engine_in_process_agrees_with_transformers(stored, local, record_property):
    settings = stored | {"backend": "vllm", "engine": ENGINE}
    command = [PYTHON, "-c", IN_PROCESS, json.dumps([settings, GIVE, NUMBERS])]
    done = subprocess.run(command, env=ENVIRONMENT | LEAN, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    scores, text = json.loads(re.search("Result: (.*)", done.stdout)[1])
    error = np.abs(np.exp(scores) - np.exp(local.score([GIVE], [NUMBERS], whole_numbers=True))).max()
    record_property("largest difference", error)
    assert error < TOLERANCE
    assert text == local.generate([GIVE], [0], Sampling(8, temperature=0))[0].text


def test_a_game_on_the_server_agrees_with_transformers(stored, server, tmp_path, record_property):
    persona = {"persona_id": "a", "backstory": "I grew up on a farm, and I still keep bees. " * 30}
    (tmp_path / "bank.jsonl").write_text(json.dumps(persona | {"traits": {"party": "Democrat"}}))
    pool = pd.DataFrame({"person_id": ["a"], "party": ["Democrat"]})
    models = {"local": stored, "served": server | {"backend": "vllm-server"}}
    tables, before = [], cache_counts(server)
    for name, model in models.items():
        out = tmp_path / name
        play_game(
            "dictator-2019",
            model=model,
            pool=pool,
            personas=tmp_path / "bank.jsonl",
            out=out,
        )
        tables.append(pd.read_csv(out / "decisions.csv").filter(regex="^p_|valid_mass"))
    error = (tables[0] - tables[1]).abs().to_numpy().max()
    record_property("largest difference", error)
    assert tables[0].shape == (2, 12) and error < TOLERANCE
    hits, queries = cache_counts(server) - before
    assert hits > 0.9 * queries


# An echo shows only 20 tokens after a number, so a little of what runs on is missed.
@pytest.mark.parametrize(("backend", "tolerance"), [("vllm-server", TOLERANCE), ("openai", 0.01)])
def test_scores_agree_with_transformers(server, local, backend, tolerance, record_property):
    model, errors = served(server, backend), []
    assert model.samples == 0
    for prompt, answers, whole in [
        (PICK, ["A", "B"], False),
        (GIVE, NUMBERS, True),
        (GIVE[:-2], [" 1", " 10"], True),
    ]:
        theirs, ours = (
            np.exp(each.score([prompt], [answers], whole_numbers=whole)) for each in (model, local)
        )
        errors.append(np.abs(theirs - ours).max())
    record_property("largest differences", errors)
    assert errors[0] < TOLERANCE and max(errors) < tolerance


@pytest.mark.parametrize("backend", ["vllm-server", "openai"])
def test_generation_follows_the_seed_the_limit_and_the_stop(server, local, backend):
    model, prompt = served(server, backend), "The days of the week are Monday, Tuesday,"
    for sampling in (Sampling(6, temperature=0), Sampling(6, temperature=0, stop=("Thursday",))):
        assert model.generate([prompt], [0], sampling) == local.generate([prompt], [0], sampling)
    first, again, other = model.generate(["When I was young,"] * 3, [1, 1, 2], Sampling(8))
    assert first == again != other
