"""Tiny random models with a real tokenizer, and a local server that answers as a test tells it to."""

import functools
import json
import tempfile
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

from grail.lm.interface import Reply

BASE, TUNED = "HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"
FOLDER = tempfile.TemporaryDirectory()
SHAPE = {
    "hidden_size": 16,
    "intermediate_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 8,
    "initializer_range": 0.3,
}
OWN_SHAPES = {
    "gpt2": {"n_embd": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.3},
    "bloom": {"hidden_size": 16, "n_layer": 2, "n_head": 2, "initializer_range": 0.3},
    "mistral": SHAPE | {"sliding_window": 8},
    "gemma2": SHAPE | {"sliding_window": 8},
}


@functools.cache
def tiny_model(kind="llama", tokenizer=BASE, **changes):
    """The folder of a random model."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

    folder = f"{tempfile.mkdtemp(dir=FOLDER.name)}/tiny-{kind}"
    words = AutoTokenizer.from_pretrained(tokenizer)
    words.save_pretrained(folder)
    ids = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    config = AutoConfig.for_model(kind, **OWN_SHAPES.get(kind, SHAPE) | changes, **ids)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


class Scripted:
    """A model whose behaviour is known: `weigh(prompt, answer)` and `say(prompt, seed)`."""

    name, parameters, is_tuned, samples = "scripted", None, False, 0

    def __init__(self, weigh=lambda prompt, answer: 0.05, say=lambda prompt, seed: "I am fine."):
        self.weigh, self.say = weigh, say
        self.scored, self.continued = [], []

    def plain(self, text):
        return text

    def frame(self, instruction, request, answer_start):
        return f"{instruction}\n\n{request}\n\n{answer_start}"

    def score(self, prompts, answers, *, whole_numbers=False):
        self.scored += prompts
        table = np.zeros((len(prompts), max(map(len, answers), default=0)))
        for row, prompt, options in zip(table, prompts, answers, strict=True):
            row[: len(options)] = [self.weigh(prompt, answer) for answer in options]
        with np.errstate(divide="ignore"):
            return np.log(table)

    def generate(self, prompts, seeds, sampling):
        self.continued += prompts
        return [Reply(self.say(prompt, seed)) for prompt, seed in zip(prompts, seeds, strict=True)]


def completion(text, finish_reason="stop"):
    choice = {"index": 0, "text": text, "finish_reason": finish_reason}
    usage = {"prompt_tokens": 50, "completion_tokens": 2}
    return 200, {}, json.dumps({"choices": [choice], "usage": usage})


@contextmanager
def serving(respond):
    """Gives the address of a server for which `respond(body)` returns status, headers and text."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            status, headers, text = respond(body | {"path": self.path, "key": self.headers["Authorization"]})
            self.send_response(status)
            for name, value in (
                {"Content-Type": "application/json", "Content-Length": len(text)} | headers
            ).items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(text.encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1"
        finally:
            server.shutdown()
