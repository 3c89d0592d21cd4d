"""Whatever the architecture, scores, logits and gradients are those of transformers' own pass."""

import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from grail.core import weights
from grail.core.errors import InputError
from grail.lm.backends import open_model
from grail.lm.fast import attention, decoder
from grail.lm.fast.passes import SharedPrefixes
from grail.lm.interface import Reading
from grail.lm.local import TransformersModel
from grail.lm.settings import model_settings
from grail.policies.language import LanguagePolicy
from grail.policies.registry import LanguageSettings
from tests.lm.architectures import ARCHITECTURES, SIZE, WINDOW, published

STORY = np.random.default_rng(0).integers(1, 60, WINDOW + 30).tolist()
SHORT = [STORY[:20], [*STORY[:15], 3, 4], [7]]
LONG = [STORY, [*STORY[:-10], 5, 6, 7], *SHORT]
EVERY_TOKEN = list(range(SIZE))
# No pass of GRAIL's can give what these do. Any other architecture must not be slowed.
SLOW = {"phi3", "falcon_h1", "lfm2", "qwen3_5", "llama4"}


def own_logits(network, prompts):
    return torch.stack([network(torch.tensor([prompt])).logits[0, -1] for prompt in prompts])


@torch.no_grad()
def largest_error(model, network, prompts):
    found = np.concatenate(model.read([Reading(prompt, [()], EVERY_TOKEN) for prompt in prompts]))
    return np.abs(found - own_logits(network, prompts).log_softmax(1).numpy()).max()


def frozen(kind, precision="float32"):
    return TransformersModel(published(kind)[0], "cpu", precision, frozen=True)


def gradient_error(kind, trained):
    settings = LanguageSettings(weights=trained, device="cpu", precision="float32")
    policy = LanguagePolicy(published(kind)[0], settings, False)
    learning, results = list(weights.trainable(policy.network).values()), []
    for logits in (policy.model.next_token_logits(LONG, EVERY_TOKEN), own_logits(policy.model.network, LONG)):
        gradients = torch.autograd.grad(logits.log_softmax(1)[:, 1].sum(), learning, materialize_grads=True)
        results.append((logits.detach(), torch.cat([each.flatten() for each in gradients])))
    return max(float((found - right).norm() / right.norm()) for found, right in zip(*results, strict=True))


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_scores_and_gradients_are_the_models_own(kind, caplog):
    model, network = frozen(kind), published(kind)[1]
    assert max(largest_error(model, network, prompts) for prompts in (SHORT, LONG, SHORT)) < 1e-4
    assert ("slow" in caplog.text) == (kind in SLOW)
    assert gradient_error(kind, "lora") < 1e-3


def test_a_pass_that_is_wrong_only_past_a_window_is_given_up_only_there(monkeypatch, caplog):
    monkeypatch.setattr(SharedPrefixes, "_masks", lambda self, mask, depths: self._bias(mask))
    model, network = frozen("gemma3"), published("gemma3")[1]
    assert largest_error(model, network, SHORT) < 1e-4 and not caplog.text
    assert largest_error(model, network, LONG) < 1e-4
    assert "Prompts over 64 tokens are read by transformers' own pass" in caplog.text


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_fault_in_the_packed_layers_is_found_at_load_and_rounding_is_not(precision, monkeypatch, caplog):
    frozen("llama", precision)
    assert not caplog.text
    monkeypatch.setattr(decoder, "_rotate", lambda heads, cos, sin: heads)
    frozen("llama", precision)
    assert "does not match the model on a probe of 64 tokens" in caplog.text


def test_a_pass_with_right_logits_and_wrong_gradients_trains_nothing(monkeypatch, caplog):
    gather = attention._gather
    monkeypatch.setattr(attention, "_gather", lambda memory, *rest: gather(memory.detach(), *rest))
    assert gradient_error("llama", "all") < 1e-3
    assert "its gradients are off" in caplog.text


def test_a_model_spread_over_devices_gives_the_same_scores():
    folder, network = published("llama")
    places = dict.fromkeys(["model.embed_tokens", "model.layers.0", "model.norm", "model.rotary_emb"], "cpu")
    places |= {"model.layers.1": "disk", "lm_head": "cpu"}
    model = open_model(model_settings({"name": folder, "precision": "float32", "device_map": places}))
    assert model.network.model.layers[1].mlp.up_proj.weight.is_meta
    assert largest_error(model, network, LONG) < 1e-4


def test_a_model_whose_files_lack_weights_is_refused(tmp_path):
    file = shutil.copytree(published("llama")[0], tmp_path / "model") / "model.safetensors"
    save_file({name: each for name, each in load_file(file).items() if "lm_head" not in name}, file)
    with pytest.raises(InputError, match=r"lack 1 of .* lm_head"):
        TransformersModel(str(file.parent))
