"""Packed prompts give what transformers gives for each alone. With a GPU, these tests run on it too."""

import functools

import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

from grail.core import weights
from grail.lm import local
from grail.lm.fast import attention, decoder, passes
from grail.lm.fast.tree import TokenTree
from grail.lm.interface import Reading
from grail.policies.language import LanguagePolicy
from grail.policies.registry import LanguageSettings
from tests.lm.architectures import published
from tests.lm.doubles import tiny_model

CANDIDATES = [5, 17, 40]
# Precision, and the relative error that it may bring.
PLACES = [("cpu", "float32", 1e-4), ("cpu", "bfloat16", 0.06)]
if torch.cuda.is_available():
    PLACES += [("cuda", "float32", 1e-4), ("cuda", "bfloat16", 0.06)]


def branching_prompts(seed=0):
    """Long and short runs, a prompt inside another, a repeat, and one that shares nothing."""
    draws = np.random.default_rng(seed)
    start, middle, *ends = (draws.integers(1, 60, size).tolist() for size in (150, 40, 3, 30, 1, 60))
    return [start + middle + end for end in ends] + [start + ends[1], start, start, ends[3]]


def policy(kind, trained, device, precision):
    changes = {"sliding_window": None} if kind == "mistral" else {}
    # A tiny tokenizer, since a real one takes longer to load than all the rest.
    folder = tiny_model(kind, published("llama")[0], initializer_range=0.15, **changes)
    made = LanguagePolicy(
        folder, LanguageSettings(weights=trained, device=device, precision=precision), False
    )
    draws = np.random.default_rng(0)  # a new adapter is zero, and would hide its own faults
    adapter = {name: each for name, each in weights.trainable(made.network).items() if "lora_B" in name}
    for weight in adapter.values():
        weight.data.copy_(torch.tensor(draws.normal(0, 0.05, weight.shape)))
    return made


def with_gradients(made, logits):
    (logits * torch.linspace(-1, 2, logits.numel(), device=logits.device).view_as(logits)).sum().backward()
    trained = weights.trainable(made.network).values()
    return logits.detach().cpu(), torch.cat([weight.grad.flatten().cpu() for weight in trained])


@functools.cache
def expected(kind, trained):
    plain = policy(kind, trained, "cpu", "float32")
    alone = [plain.network(torch.tensor([one])).logits[0, -1, CANDIDATES] for one in branching_prompts()]
    return with_gradients(plain, torch.stack(alone))


def errors(kind, trained, device, precision):
    ours = policy(kind, trained, device, precision)
    packed = ours.model.next_token_logits(branching_prompts(), CANDIDATES)
    pairs = zip(with_gradients(ours, packed), expected(kind, trained), strict=True)
    return [float((found - right).norm() / right.norm()) for found, right in pairs]


@pytest.mark.parametrize(("device", "precision", "tolerance"), PLACES)
@pytest.mark.parametrize("trained", ["lora", "all"])
@pytest.mark.parametrize("kind", ["llama", "qwen2", "qwen3", "mistral", "gemma2"])
def test_logits_and_gradients_are_those_of_transformers(kind, trained, device, precision, tolerance):
    assert max(errors(kind, trained, device, precision)) < tolerance


@pytest.mark.parametrize(("device", "precision", "tolerance"), PLACES)
@pytest.mark.parametrize("kind", ["qwen2", "gemma2"])
def test_so_they_are_when_a_batch_does_not_fit_in_memory(kind, device, precision, tolerance, monkeypatch):
    monkeypatch.setattr(passes.Passes, "tokens_with_gradients", lambda _: 250)
    monkeypatch.setattr(attention, "KEPT_SCORES", 100)
    assert max(errors(kind, "all", device, precision)) < tolerance


@pytest.mark.parametrize(("device", "precision", "tolerance"), PLACES[-1:])
@pytest.mark.parametrize("trained", ["lora", "all"])
def test_and_when_passes_are_large_enough_to_compile(trained, device, precision, tolerance, monkeypatch):
    monkeypatch.setattr(decoder, "COMPILED_FROM", 200)  # the prompts' pass, and not the probe's
    if device == "cpu":  # where nothing is compiled, so this traces the same graphs and makes no kernels
        layers = (decoder._before, decoder._after)
        traced = [torch.compile(each, dynamic=True, fullgraph=True, backend="aot_eager") for each in layers]
        monkeypatch.setattr(decoder, "_compiled", lambda: traced)
        monkeypatch.setattr(local, "can_compile", lambda _: True)
    assert max(errors("qwen2", trained, device, precision)) < tolerance
    made, prompts = policy("qwen2", trained, device, precision), branching_prompts()
    learning = made.model.next_token_logits(prompts, CANDIDATES)
    with torch.no_grad():
        assert (
            made.model.next_token_logits(prompts, CANDIDATES) - learning
        ).norm() < tolerance * learning.norm()


@pytest.mark.parametrize(("device", "precision", "tolerance"), PLACES)
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("kind", ["llama", "qwen2"])
def test_without_gradients_each_kernel_gives_them(kind, fused, device, precision, tolerance, monkeypatch):
    monkeypatch.setattr(attention, "_fuses_well", lambda _: fused)
    model, right = policy(kind, "lora", device, precision).model, expected(kind, "lora")[0]
    model.freeze()
    with torch.no_grad():
        model.next_token_logits([branching_prompts()[0][:140]], CANDIDATES)  # the rest is read behind it
        found = model.next_token_logits(branching_prompts()[:-1], CANDIDATES).cpu()
    assert model._shares(1) and (found - right[:-1]).norm() < tolerance * right[:-1].norm()


@pytest.mark.parametrize("device", sorted({place[0] for place in PLACES}))
@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize("bias", [0, 14, -14, 30, 100])  # which give scores of 0, ±200, 900 and 10,000
@torch.no_grad()
def test_large_scores_keep_their_differences_in_bfloat16(bias, fused, device, monkeypatch):
    monkeypatch.setattr(attention, "_fuses_well", lambda _: fused)
    tree, draws = TokenTree(), torch.Generator().manual_seed(0)
    nodes = range(tree.add(list(range(400))) + 1)
    queries, memory = (torch.randn(400, *shape, generator=draws) for shape in ((4, 64), (2, 2, 64)))
    queries[..., :8], memory[:, 0, :, :8] = bias, abs(bias)  # as Qwen's biases do
    queries, memory = queries.bfloat16(), memory.bfloat16()
    heads = (each.double().transpose(0, 1) for each in (queries, *memory.unbind(1)))
    right = scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True).transpose(0, 1).flatten(1)
    planned = attention.TreeAttention(tree, nodes, torch.device(device), torch.bfloat16)
    found = planned(queries.to(device), memory.flatten(1).to(device), 1 / 8).cpu()
    assert (found - right).norm() / right.norm() < 0.01


def test_the_peak_of_a_row_is_found_whatever_its_signs():
    rows = [[-3, -0.5, -900], [-7, 2, 0.25], [-torch.inf, -4000, -2000], [-torch.inf, 0, -1], [-1, -0.0, -2]]
    assert attention._peaks(torch.tensor(rows).bfloat16()).flatten().tolist() == [-0.5, 2, -2000, 0, 0]


def test_tokens_share_a_mask_where_they_share_a_backstory():
    tree = TokenTree()
    ends = [tree.add([person] * 1500) for person in range(2)]
    for end in ends:
        for token in range(30):
            tree.add([token + 2], end)
    pieces = attention._pieces(tree, tree.runs(range(3000, 3060)), 256, attention.CALL_COST["cpu"])
    assert list(pieces) == [range(3000, 3030), range(3030, 3060)]


def test_a_tree_holds_shared_text_once_and_each_node_sees_its_own_prompt():
    tree, prompts = TokenTree(), branching_prompts()
    ends = [tree.add(prompt) for prompt in prompts]
    assert len(tree) == 150 + 40 + 3 + 30 + 1 + 60 + 30 + 60
    visible, mask = tree.ancestry(range(170, len(tree)))
    for prompt, end in zip(prompts, ends, strict=True):
        assert np.array(tree.tokens)[tree.path(end)].tolist() == prompt
        assert end < 170 or visible[mask[end - 170]].tolist() == tree.path(end).tolist()


def test_answers_are_read_more_finely_than_bfloat16_holds_a_logit():
    folder = tiny_model("llama", published("llama")[0], initializer_range=0.15)
    model, prompt = local.TransformersModel(folder, "cpu", "bfloat16", frozen=True), branching_prompts()[0]
    ((read,),) = model.read([Reading(prompt, [()], CANDIDATES)])
    with torch.no_grad():
        (exact,) = model.next_token_logits([prompt], CANDIDATES).numpy()
    assert np.diff(read) == pytest.approx(np.diff(exact), abs=1e-5)
