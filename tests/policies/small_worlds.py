"""Small logs with a known rule, and a language model small enough to learn one by trial and error."""

import functools
import tempfile

import numpy as np
import pandas as pd

from grail.logs.reading import load

FOLDER = tempfile.TemporaryDirectory()
WORDS = ["[UNK]", "[END]", "A", "B", "C", "D", "tea", "coffee", "milk", "</think>", "because"]
DRINKS = ["tea", "coffee", "milk"]
SCALE = {"name": "thirst", "min": 0, "max": 1, "low": "not thirsty", "high": "parched"}


def drinks(people=40, steps=3, *, favourite=None, declines=False, seed=0):
    """People mostly take the drink they like. Given `favourite`, they mostly take that position instead."""
    draws, events = np.random.default_rng(seed), []
    ids = [f"s{seed}-{number}" for number in range(people)]
    likes = draws.choice(DRINKS, people)
    for person, liked in zip(ids, likes, strict=True):
        for step in range(1, steps + 1):
            shown = draws.permutation(DRINKS).tolist()
            usual = favourite - 1 if favourite else shown.index(liked)
            pick = usual if draws.random() < 0.8 else draws.integers(4 if declines else 3)
            events += [
                (person, step, place + 1, item, int(place == pick)) for place, item in enumerate(shown)
            ]
    before = draws.uniform(0.2, 0.8, people).round(2)
    return {
        "events": pd.DataFrame(events, columns=["person_id", "step", "position", "item_id", "chosen"]),
        "people": pd.DataFrame(
            {
                "person_id": ids,
                "likes": likes,
                "study": np.resize(["north", "south"], people),
                "outcome_pre": before,
                "outcome_post": before + np.select([likes == "tea", likes == "milk"], [-0.15, 0.15]),
            }
        ),
        "description": {"outcome": SCALE, "roles": {"before": ["likes"]}},  # which fixes the outcome
    }


def drink_choices(*arguments, **settings):
    return load(drinks(*arguments, **settings)).choices()


@functools.cache
def toy_model():
    """The folder of a random model that knows eleven words, so that a label comes up by chance."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    folder = f"{FOLDER.name}/toy"
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, "[UNK]"))
    words.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    PreTrainedTokenizerFast(tokenizer_object=words, unk_token="[UNK]", eos_token="[END]").save_pretrained(
        folder
    )
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=len(WORDS), bos_token_id=1, eos_token_id=1, initializer_range=0.2, **shape
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    return folder
