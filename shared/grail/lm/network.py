"""Loading a causal language model with transformers, and running it by transformers' own pass."""

import inspect
import logging
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint
from transformers.models.auto import modeling_auto

from grail.core.errors import InputError
from grail.core.pretrained import loading
from grail.lm.tree import Tokens

MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")  # whose out_proj PEFT refuses

DeviceMap = str | dict[str, str | int]

log = logging.getLogger(__name__)


def load_network(name: str, dtype: torch.dtype, device_map: DeviceMap) -> Any:
    with loading(name):
        kind, config = _architecture(name)
        network, report = kind.from_pretrained(
            name,
            config=config,
            dtype=dtype,
            device_map=device_map,
            use_safetensors=True,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise InputError(
            f"The files of '{name}' lack {len(missing):,} of a language model's weights, such as "
            f"{missing[0]}, so it would answer at random. Give a whole model that generates text."
        )
    if len(places := devices_of(network)) > 1:
        log.info("'%s' is spread over: %s.", name, ", ".join(sorted(places)))
    return network.eval()


def devices_of(network: Any) -> set[str]:
    return set(map(str, getattr(network, "hf_device_map", {"": network.device}).values()))


def text_model(network: Any) -> Any:
    """The layers between the tokens and the output layer. Llama 4 gives itself as its own decoder."""
    decoder = network.get_decoder()
    return network.model if decoder is network else decoder


def unadaptable(network: Any) -> list[str]:
    """Linear layers that LoRA cannot wrap: routers, which return several values, and Mamba's outputs."""
    names = [
        name
        for name, layer in network.named_modules()
        if name.endswith(".router")
        and isinstance(layer, torch.nn.Linear)
        and type(layer) is not torch.nn.Linear
    ]
    return [*names, "out_proj"] if network.config.model_type in MAMBAS else names


def count_parameters(name: str) -> int:
    """From its settings alone, without fetching a weight."""
    with loading(name), torch.device("meta"):
        kind, config = _architecture(name)
        return int(kind.from_config(config).num_parameters())


def _architecture(name: str) -> tuple[Any, Any]:
    """The class to load a model with, and its settings. One that also sees or hears nests its text model."""
    config = transformers.AutoConfig.from_pretrained(name)
    vision = getattr(getattr(config, "vision_config", None), "model_type", None)
    if modeling_auto.MODEL_MAPPING_NAMES.get(vision) == "TimmWrapperModel":  # a library for images alone
        return transformers.AutoModelForCausalLM, config.get_text_config()
    if vision and config.model_type not in modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES:
        return transformers.AutoModelForImageTextToText, config
    return transformers.AutoModelForCausalLM, config


class OwnPass:
    """The model's `forward` on one prompt at a time, with no padding, mask or cache. It is the reference."""

    def __init__(self, network: Any, dtype: torch.dtype) -> None:
        self._network, self._dtype = network, dtype
        can_skip = "logits_to_keep" in inspect.signature(network.forward).parameters
        self._options = {"use_cache": False} | ({"logits_to_keep": 1} if can_skip else {})

    def __call__(self, prompts: Sequence[Tokens], candidates: Tokens) -> torch.Tensor:
        """[B, C] With gradients, each prompt is read again on the way back, so that memory holds one."""

        def read(prompt: Tokens) -> torch.Tensor:
            return self.logits(prompt)[list(candidates)]

        if torch.is_grad_enabled():
            return torch.stack([checkpoint(read, prompt, use_reentrant=False) for prompt in prompts])
        return torch.stack([read(prompt) for prompt in prompts])

    def logits(self, prompt: Tokens) -> torch.Tensor:
        """[vocabulary] of the next token."""
        device = self._network.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self._dtype != self._network.dtype):
            output = self._network(input_ids=torch.tensor([list(prompt)], device=device), **self._options)
        return output.logits[0, -1].float()
