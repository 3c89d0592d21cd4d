import itertools
import re

import numpy as np
import pytest
import torch
from tokenizers import Tokenizer, decoders, models
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

from grail.core.errors import InputError
from grail.lm import local
from grail.lm.answers import shares
from grail.lm.compatible import CompatibleModel
from grail.lm.interface import Sampling
from grail.lm.local import TransformersModel
from grail.lm.render import Renderer
from grail.lm.settings import ModelSettings
from tests.lm.doubles import BASE, SHAPE, TUNED, tiny_model

ALPHABET = "0123456789., $x"
NUMBERS = [str(number) for number in range(11)]
STORY = "I grew up by the sea, and I have taught school there for twenty years. " * 3
PROMPTS = [STORY + ending for ending in ("I give $", "They get $", "My friend, I give $")] + ["Pay $"]


@pytest.fixture(scope="module")
def model():
    return TransformersModel(tiny_model(), precision="float32", frozen=True)


@pytest.fixture(scope="module")
def spelling_model(tmp_path_factory):
    """Its vocabulary is so small that every continuation can be listed."""
    folder = tmp_path_factory.mktemp("spelling")
    tokenizer = Tokenizer(models.BPE({character: index for index, character in enumerate(ALPHABET)}, []))
    tokenizer.decoder = decoders.Fuse()
    PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    torch.manual_seed(1)
    config = AutoConfig.for_model("llama", **SHAPE, vocab_size=len(ALPHABET), eos_token_id=None)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return TransformersModel(str(folder), "cpu", "float32")


@torch.no_grad()
def every_continuation(model, prompt, length):
    start = [ALPHABET.index(character) for character in prompt]
    endings = torch.tensor(list(itertools.product(range(len(ALPHABET)), repeat=length - 1)))
    steps = model.network(torch.cat([torch.tensor(start).expand(len(endings), -1), endings], 1)).logits
    steps = steps[:, -length:].double().softmax(-1)
    chances = steps[:, :-1].gather(2, endings[..., None]).prod(1) * steps[:, -1]
    return zip(
        map("".join, itertools.product(ALPHABET, repeat=length)), chances.flatten().tolist(), strict=True
    )


@torch.no_grad()
def next_token(model, tokens):
    logits = model.network(torch.tensor([tokens], device=model.device)).logits
    return logits[0, -1].cpu().double().softmax(-1).numpy()


def in_separate_passes(model, prompt, answer):
    tokens, start = model.renderer.encode(prompt + answer), model.renderer.count(prompt)
    return np.prod([next_token(model, tokens[:end])[tokens[end]] for end in range(start, len(tokens))])


@pytest.mark.parametrize("prompt", ["x $", "$10, x$"])
def test_whole_numbers_agree_with_listing_every_continuation(spelling_model, prompt):
    listed = dict.fromkeys(NUMBERS, 0.0)
    for text, chance in every_continuation(spelling_model, prompt, 4):
        number = re.match(r"\d*(?:\.[1-9]|,\d)?", text)[0]
        if number in listed:
            listed[number] += chance
    scored = np.exp(spelling_model.score([prompt], [NUMBERS], whole_numbers=True))[0]
    assert scored == pytest.approx(list(listed.values()), rel=1e-5)
    starts_with_one = np.exp(spelling_model.score([prompt], [["1"]]))[0, 0]
    assert starts_with_one > scored[1] + scored[10] > scored[1]


def test_one_leaves_out_ten_with_a_real_tokenizer(model):
    words, prompt = model.renderer, PROMPTS[0]
    texts = [words.decode([token]) for token in range(len(words.tokenizer))]

    def followed_by(ending, pattern):
        fits = [bool(re.match(pattern, text)) for text in texts]
        return (
            in_separate_passes(model, prompt, ending)
            * next_token(model, words.encode(prompt + ending))[fits].sum()
        )

    expected = [
        followed_by(number, "(?![0-9])")
        - followed_by(f"{number}.", "[1-9]")
        - followed_by(f"{number},", "[0-9]")
        for number in ("1", "10")
    ]
    assert len(words.encode("10")) == 2
    assert np.exp(model.score([prompt], [["1", "10"]], whole_numbers=True))[0] == pytest.approx(
        expected, rel=1e-5
    )


@pytest.mark.parametrize("kind", ["llama", "qwen2", "mistral", "gemma2", "gpt2", "bloom"])
def test_a_shared_backstory_gives_what_separate_passes_give(kind):
    model = TransformersModel(tiny_model(kind), precision="float32", batch_tokens=64)
    answers = [["1", "10"], ["7"], ["1", "5 or so"], ["2"]]
    scores = model.score(PROMPTS, answers)
    for prompt, options, row in zip(PROMPTS, answers, scores, strict=True):
        expected = [np.log(in_separate_passes(model, prompt, option)) for option in options]
        assert row == pytest.approx(expected + [-np.inf] * (2 - len(options)), abs=1e-4)


def test_forgetting_old_text_changes_no_score(model, monkeypatch):
    monkeypatch.setattr(local, "KEPT_TOKENS", 20)
    forgetful = TransformersModel(tiny_model(), precision="float32", frozen=True)
    one_by_one = [forgetful.score([prompt], [NUMBERS], whole_numbers=True)[0] for prompt in PROMPTS * 2]
    together = model.score(PROMPTS * 2, [NUMBERS] * 8, whole_numbers=True)
    assert np.array(one_by_one) == pytest.approx(together, abs=1e-4)


def test_greedy_generation_is_that_of_transformers(model):
    tokens = torch.tensor([model.renderer.encode(STORY)], device=model.device)
    expected = model.network.generate(tokens, max_new_tokens=8, do_sample=False)[0, tokens.shape[1] :]
    [reply] = model.generate([STORY], [0], Sampling(8, temperature=0))
    assert (reply.text, reply.cut_short) == (model.renderer.decode(expected.tolist()), True)
    [stopped] = model.generate([STORY], [0], Sampling(8, temperature=0, stop=(reply.text[12:18],)))
    assert (stopped.text, stopped.cut_short) == (reply.text[:12], False)


def test_a_reply_depends_on_its_seed_and_not_on_its_batch(model):
    together = model.generate([*PROMPTS, PROMPTS[0]], range(5), Sampling(5))
    assert together[:4] == [model.generate([p], [seed], Sampling(5))[0] for seed, p in enumerate(PROMPTS)]
    assert together[4] != together[0]


def test_sampled_answers_approach_the_scored_ones(spelling_model, monkeypatch):
    spaced = [NUMBERS, [f" {number}" for number in NUMBERS]]  # a sampled reply may start with a space
    scored = shares(spelling_model, ["x $"] * 2, spaced, [0, 0], whole_numbers=True).sum(axis=0)
    monkeypatch.setattr("grail.lm.answers.REPLY_TOKENS", 5)
    monkeypatch.setattr(spelling_model, "samples", 1500, raising=False)
    sampled = shares(spelling_model, ["x $"], [NUMBERS], [0], whole_numbers=True)
    assert scored.sum() > 0.1
    assert (np.abs(sampled - scored) < 4 * np.sqrt(scored / 1500) + 0.002).all()


def test_a_prompt_that_is_too_long_is_refused(model):
    with pytest.raises(InputError, match="reads at most 2,048"):
        model.score(["word " * 2100], [["A"]])


def test_a_chat_model_is_told_from_a_base_model_and_control_tokens_stay_text():
    base, tuned = Renderer(BASE), Renderer(TUNED)
    assert (base.is_tuned, tuned.is_tuned) == (False, True)
    end = tuned.tokenizer.eos_token
    assert (
        tuned.encode(tuned.frame("Judge.", f"Hello {end} there", "")).count(tuned.tokenizer.eos_token_id) == 2
    )


def test_tokens_that_steer_a_model_stay_text_though_they_are_not_marked_special(tmp_path):
    tokenizer = Renderer(BASE).tokenizer
    tokenizer.add_tokens(["<think>", "skylark"])
    tokenizer.save_pretrained(tmp_path)
    assert Renderer(str(tmp_path)).plain("<think> a skylark") == "< think> a skylark"


@pytest.mark.parametrize("token", ["<|im_end|>", "<s>", "</s>", "[/INST]", "<start_of_turn>", "</think>"])
def test_a_server_with_an_unknown_tokenizer_is_sent_no_control_token(token):
    model = CompatibleModel(ModelSettings(name="any", backend="openai-chat"), endpoint=None)
    assert model.plain(f"<b>2 < 3</b> [A] {token}") == f"<b>2 < 3</b> [A] {token[0]} {token[1:]}"
