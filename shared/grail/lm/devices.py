"""Where a model runs, and in which precision."""

import logging
import os
import shutil
from functools import cache
from importlib.util import find_spec

import torch

from grail.core.errors import InputError

log = logging.getLogger(__name__)


def choose_device(name: str = "auto") -> torch.device:
    # No two packed batches have the same size, and fixed segments would leave gigabytes in gaps between them.
    if "PYTORCH_ALLOC_CONF" not in os.environ:
        os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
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


@cache
def can_compile(device: torch.device) -> bool:
    """On a processor, matrix products take nearly all the time, and compiling cannot shorten those."""
    if device.type != "cuda":
        return False
    has_tools = find_spec("triton") and (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang"))
    if not has_tools:
        log.info(
            "The model's layers are not compiled, and so are slower. That needs Triton and a C compiler."
        )
    return bool(has_tools) and torch.cuda.get_device_capability(device) >= (8, 0)
