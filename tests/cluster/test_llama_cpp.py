"""Sampling on real llama.cpp and Ollama servers, which install-programs puts in build.

Both serve one tiny random model. Most of its probability lies outside the 40 tokens that they would keep.
"""

import os
import socket
import subprocess
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import torch

from grail.core.errors import InputError
from grail.lm.backends import open_model
from grail.lm.interface import Sampling
from grail.lm.local import TransformersModel
from grail.lm.settings import model_settings
from tests.lm.doubles import TUNED, tiny_model

BUILD = Path(__file__).resolve().parents[2] / "build"
OLLAMA, LLAMA_CPP = BUILD / "ollama/bin/ollama", BUILD / "llama.cpp/bin/llama-server"
PROMPT, CONTEXT, DRAWS = "The days of the week are Monday,", 256, 40
# As a published model's would, this wraps each prompt, and narrows the draws.
MODELFILE = """FROM {folder}
TEMPLATE "<|im_start|>user {{{{ .Prompt }}}}<|im_end|><|im_start|>assistant"
PARAMETER top_k 20
PARAMETER min_p 0.1
PARAMETER num_thread 1
"""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def running(command, port, log, environment=None):
    address, deadline = f"http://127.0.0.1:{port}/v1", time.monotonic() + 120
    with (
        log.open("w") as output,
        subprocess.Popen(command, env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            while True:
                with suppress(OSError), urllib.request.urlopen(f"{address}/models"):
                    break
                assert server.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
                time.sleep(0.2)
            yield address
        finally:
            server.terminate()


@pytest.fixture(scope="module")
def folder():
    return tiny_model(
        tokenizer=TUNED, hidden_size=64, head_dim=32, intermediate_size=64, initializer_range=0.2
    )


@pytest.fixture(scope="module")
def servers(folder, tmp_path_factory):
    """Ollama converts the model to GGUF, and llama.cpp reads that file too."""
    home, port = tmp_path_factory.mktemp("servers"), free_port()
    own = {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1", "OLLAMA_CONTEXT_LENGTH": str(CONTEXT)}
    environment = os.environ | own | {"HOME": str(home), "OLLAMA_MODELS": str(home / "models")}
    (home / "Modelfile").write_text(MODELFILE.format(folder=folder))
    with running([OLLAMA, "serve"], port, home / "ollama.log", environment) as ollama:
        subprocess.run([OLLAMA, "create", "tiny"], cwd=home, env=environment, check=True, capture_output=True)
        [weights] = [file for file in home.glob("models/blobs/*") if file.read_bytes().startswith(b"GGUF")]
        port = free_port()
        options = f"--host 127.0.0.1 --port {port} --ctx-size {CONTEXT} --parallel 1 --threads 1 --offline"
        with running([LLAMA_CPP, "--model", weights, *options.split()], port, home / "llama.log") as llama:
            yield {"ollama": ollama, "llama.cpp": llama}


@pytest.fixture(scope="module")
def local(folder):
    return TransformersModel(folder, "cpu", "float32")


@pytest.fixture(params=["llama.cpp", "ollama"])
def served(request, servers):
    address = servers[request.param]
    return lambda backend: open_model(model_settings("tiny", backend=backend, base_url=address))


def test_a_raw_prompt_is_continued_as_transformers_does(served, local):
    model, greedy = served("openai"), Sampling(3, temperature=0)
    assert model.samples == 20  # neither echoes a prompt
    [expected] = local.generate([PROMPT], [0], greedy)
    assert model.generate([PROMPT], [0], greedy) == [expected]
    stopped = Sampling(3, temperature=0, stop=(expected.text[-3:],))
    assert model.generate([PROMPT], [0], stopped) == local.generate([PROMPT], [0], stopped)


def test_draws_come_from_the_whole_distribution(served, local, record_property):
    with torch.no_grad():
        logits = local.network(torch.tensor([local.renderer.encode(PROMPT)])).logits[0, -1]
    chances, likeliest = logits.softmax(0).topk(40)
    top, expected = {local.renderer.decode([token]) for token in likeliest.tolist()}, float(chances.sum())
    replies = served("openai").generate([PROMPT] * DRAWS, range(DRAWS), Sampling(1))
    share = np.mean([reply.text in top for reply in replies])
    record_property("share in the top 40, and its expectation", (share, expected))
    assert expected < 0.5 and abs(share - expected) < 4 * np.sqrt(expected * (1 - expected) / DRAWS)


def test_a_chat_is_not_narrowed_either_and_follows_its_limit_and_seed(served):
    model = served("openai-chat")
    replies = model.generate([PROMPT] * DRAWS, range(DRAWS), Sampling(1))
    assert len({reply.text for reply in replies}) > 30
    assert all(reply.cut_short and len(reply.text.split()) <= 1 for reply in replies)
    assert model.generate([PROMPT], [7], Sampling(1)) == [replies[7]]


@pytest.mark.parametrize("backend", ["openai", "openai-chat"])
def test_a_prompt_that_is_too_long_is_refused_and_not_cut(served, backend):
    with pytest.raises(InputError, match="context"):
        served(backend).generate(["word " * 2 * CONTEXT], [0], Sampling(1))
