"""Which GPUs hold a model that is only prompted, and how a model and its critic share one."""

import torch

from grail.core.errors import InputError
from grail.core.extras import require
from grail.lm.devices import choose_device, choose_dtype
from grail.lm.network import DeviceMap, count_parameters
from grail.lm.settings import ModelSettings

WORKING_BYTES = 2.5e9  # beside the weights: CUDA itself, activations, and keys and values
WORKING_SHARE = 0.15  # of the weights, more of the same
VLLM_SHARE = 0.9  # of a card, that vLLM and the critic may take together
UTILIZATION = "gpu_memory_utilization"


def device_map(settings: ModelSettings) -> DeviceMap | None:
    """Unless the settings say: the first GPU with room for the model, or else all of them together."""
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
    """The critic gets what it needs, and the model the rest. A share that the user has set stands."""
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
    """0 without a GPU. Asked through vLLM, which can no longer fork its engine once PyTorch has asked."""
    require("vllm")
    from vllm.platforms import current_platform

    return current_platform.get_device_total_memory() if current_platform.is_cuda_alike() else 0
