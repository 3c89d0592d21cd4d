"""Loading a causal language model with transformers, placing it on GPUs, and running its own `forward`."""

import inspect
import logging
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from torch.utils.checkpoint import checkpoint
from transformers.models.auto import modeling_auto

from grail.core.errors import InputError
from grail.core.install import require
from grail.core.pretrained import loading, pinned
from grail.lm.devices import choose_device, choose_dtype
from grail.lm.fast.tree import Tokens
from grail.lm.settings import ModelSettings

MAMBAS = ("falcon_h1", "falcon_mamba", "mamba", "mamba2", "nemotron_h")  # whose out_proj PEFT refuses
WORKING_BYTES = 2.5e9  # beside the weights: CUDA itself, activations, and keys and values
WORKING_SHARE = 0.15  # of the weights, more of the same
VLLM_SHARE = 0.9  # of a card, that vLLM and the critic may take together
UTILIZATION = "gpu_memory_utilization"

DeviceMap = str | dict[str, str | int]

log = logging.getLogger(__name__)


def load_network(name: str, dtype: torch.dtype, device_map: DeviceMap) -> Any:
    with loading(name):
        kind, config = _architecture(name)
        network, report = kind.from_pretrained(
            name,
            config=config,
            revision=pinned(name),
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
    """A model's size, from its settings alone, without fetching a weight."""
    with loading(name), torch.device("meta"):
        kind, config = _architecture(name)
        return int(kind.from_config(config).num_parameters())


def _architecture(name: str) -> tuple[Any, Any]:
    """The class to load a model with, and its settings. One that also sees or hears nests its text model."""
    config = transformers.AutoConfig.from_pretrained(name, revision=pinned(name))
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

    def __call__(self, prompts: Sequence[Tokens], candidates: Tokens | None) -> torch.Tensor:
        """[B, C] With gradients, each prompt is read again on the way back, so that memory holds one."""

        def read(prompt: Tokens) -> torch.Tensor:
            return self.logits(prompt)[slice(None) if candidates is None else list(candidates)]

        if torch.is_grad_enabled():
            return torch.stack([checkpoint(read, prompt, use_reentrant=False) for prompt in prompts])
        return torch.stack([read(prompt) for prompt in prompts])

    def logits(self, prompt: Tokens) -> torch.Tensor:
        """[vocabulary] of the next token."""
        device = self._network.device
        with torch.autocast(device.type, torch.bfloat16, enabled=self._dtype != self._network.dtype):
            output = self._network(input_ids=torch.tensor([list(prompt)], device=device), **self._options)
        return output.logits[0, -1].float()


def device_map(settings: ModelSettings) -> DeviceMap | None:
    """Where a model goes, unless the settings say: the first GPU with room for it, or else all of them."""
    if settings.device_map or settings.device != "auto":
        return settings.device_map
    device = choose_device()
    if device.type != "cuda" or torch.cuda.device_count() == 1:
        return None
    needed = _bytes_needed(settings.name, choose_dtype(device, settings.precision).itemsize)
    for card in range(torch.cuda.device_count()):
        if torch.cuda.mem_get_info(card)[0] >= needed:
            return {"": card}
    return "auto"


def share_gpu(model: ModelSettings, critic: ModelSettings) -> tuple[ModelSettings, ModelSettings]:
    """Settings that give the critic what it needs of a GPU and the model the rest, if the user set none."""
    is_elsewhere = critic.backend != "vllm" and critic.device not in ("auto", "cuda", "cuda:0")
    if is_elsewhere or not (card := _card_bytes()):
        return model, critic
    needed = _bytes_needed(critic.name, 4 if critic.precision == "float32" else 2)
    share = critic.engine.get(UTILIZATION, needed / card)
    if share > VLLM_SHARE / 2 and critic.backend != "vllm" and torch.cuda.device_count() > 1:
        return model, critic  # it will find another card, or be spread over them
    if share >= VLLM_SHARE and UTILIZATION not in model.engine:
        raise InputError(
            f"The critic '{critic.name}' needs about {share * card / 1e9:.0f} GB of a GPU with "
            f"{card / 1e9:.0f}, which leaves none for the model. Use a smaller critic, or one on a server."
        )
    # With its full context, which may be 128,000 tokens, vLLM would not start in so little memory.
    return (
        _with_engine(model, {UTILIZATION: round(VLLM_SHARE - share, 3)}),
        _with_engine(critic, {UTILIZATION: round(share, 3), "max_model_len": -1}),
    )


def _with_engine(settings: ModelSettings, defaults: dict[str, float]) -> ModelSettings:
    if settings.backend != "vllm":
        return settings
    return settings.model_copy(update={"engine": defaults | settings.engine})


def _bytes_needed(name: str, weight_bytes: int) -> float:
    return count_parameters(name) * weight_bytes * (1 + WORKING_SHARE) + WORKING_BYTES


def _card_bytes() -> int:
    """A GPU's memory, or 0. Asked through vLLM, which cannot fork its engine once PyTorch has asked."""
    require("vllm")
    from vllm.platforms import current_platform

    return current_platform.get_device_total_memory() if current_platform.is_cuda_alike() else 0
