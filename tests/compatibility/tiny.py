"""A random language model that is small enough to store, and a server that needs no socket."""

import json
import string
import zlib
from contextlib import contextmanager
from unittest import mock

import openai
import pandas as pd
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from grail.lm.interface import Sampling

BASE = "base"
# It opens a thought and leaves out the first token, so each prompt format reads it differently.
TEMPLATE = (
    "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant: <think>{% endif %}"
)
# A reply's name in the cache holds the address, so that cannot be a port that happens to be free.
ON_SERVER = {"name": "served", "base_url": "http://server.invalid/v1", "retries": 0}
SERVERS = {
    "scored": ON_SERVER | {"backend": "openai", "name": "echoing"},
    "chat": ON_SERVER | {"backend": "openai-chat", "name": "hosted"},
    "vllm": ON_SERVER | {"backend": "vllm-server", "tokenizer": BASE},
}


def write_base():
    labels = [("Ġ", letter) for letter in string.ascii_uppercase]
    tokens = ["<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, labels)]
    words = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, labels))
    words.pre_tokenizer, words.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    words.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 0)])
    special = {"bos_token": "<s>", "eos_token": "</s>", "pad_token": "</s>"}
    PreTrainedTokenizerFast(tokenizer_object=words, chat_template=TEMPLATE, **special).save_pretrained(BASE)
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    ids = {"vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 1, "max_position_embeddings": 8192}
    torch.manual_seed(0)
    config = LlamaConfig(**shape, **ids, initializer_range=0.5, tie_word_embeddings=True)
    LlamaForCausalLM(config).save_pretrained(BASE)


@torch.no_grad()
def shake(model):
    """Moves the weights that training would, so that answers depend on what is stored."""
    torch.manual_seed(0)
    for weight in model.network.parameters():
        if weight.requires_grad:
            weight += 0.3 * torch.randn_like(weight)
    return model


def ask(served):
    """One request of each kind that a cache keeps."""
    return pd.DataFrame(
        {
            "scored": served["scored"].score(["Tea?"], [[" Yes", " No"]])[0],
            "chat": [reply.text for reply in served["chat"].generate(["Why?"] * 2, [1, 2], Sampling(8))],
            "vllm": [reply.text for reply in served["vllm"].generate(["<s>Why?"] * 2, [1, 2], Sampling(8))],
            "vllm_scored": served["vllm"].score(["<s>Tea?"], [[" A", " B"]])[0],
        }
    )


@contextmanager
def stand_in_server(*, is_up=True):
    """It passes for OpenAI's own, with a model that takes no `reasoning_effort`. Refusing that is free."""

    def respond(client, path, body=None, **_):
        if "reasoning_effort" in (body or {}):
            refusal = {"message": "Unsupported parameter.", "param": "reasoning_effort"}
            raise openai.BadRequestError("Refused.", response=mock.MagicMock(status_code=400), body=refusal)
        if not is_up:
            raise openai.APIConnectionError(request=mock.MagicMock())
        return json.dumps({"choices": _choices(body)} if body else {"data": []}).encode()

    with (
        mock.patch.multiple(openai.OpenAI, post=respond, get=respond),
        mock.patch("grail.lm.endpoint.Endpoint.address", "https://api.openai.com/v1", create=True),
    ):
        yield


def _choices(body):
    def score(value):
        return -1 - zlib.crc32(str(value).encode()) % 100 / 100

    if "logprob_token_ids" in body:
        scores = {
            "top_logprobs": [{f"token_id:{token}": score(token) for token in body["logprob_token_ids"]}]
        }
        return [{"index": index, "logprobs": scores} for index in range(len(body["prompt"]))]
    if body.get("echo"):
        tokens = [*body["prompt"], "."]
        scores = {"tokens": tokens, "token_logprobs": list(map(score, tokens)), "top_logprobs": [{".": -1}]}
        return [{"logprobs": scores}]
    text = f"Because of seed {body['seed']}."
    return [
        ({"message": {"content": text}} if "messages" in body else {"text": text}) | {"finish_reason": "stop"}
    ]
