"""Where a model runs, and in which precision."""

import torch

from grail.core.errors import InputError


def choose_device(name: str = "auto") -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    if name.startswith("cuda") and not torch.cuda.is_available():
        raise InputError(f"The device '{name}' was asked for, but PyTorch sees no GPU. Use 'cpu' or 'auto'.")
    try:
        return torch.device(name)
    except RuntimeError as error:
        raise InputError(f"'{name}' is not a device. Use 'auto', 'cpu', 'cuda' or 'cuda:1'.") from error


def choose_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is several times slower than float32."""
    if precision != "auto":
        return {"float32": torch.float32, "bfloat16": torch.bfloat16}[precision]
    if device.type == "cuda":
        fast = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        capabilities = torch.cpu.get_capabilities()
        fast = device.type == "cpu" and any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16"))
    return torch.bfloat16 if fast else torch.float32
