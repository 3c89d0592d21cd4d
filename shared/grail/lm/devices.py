"""Where a model runs, and in which precision."""

import logging
import os
import shutil
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import torch

from grail.core.errors import GrailError, InputError

OUT_OF_MEMORY = (
    "Use a smaller model or shorter prompts, or stop what else holds the memory. To prompt a model that is "
    'larger than one GPU, set device_map = "auto" in its settings, or use a server. To train one, lower '
    'micro_batch_size under [training], or set weights = "lora" under [language].'
)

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
    """Whether compiling the layers can pay. On a processor it cannot: matrix products take all the time."""
    if device.type != "cuda":
        return False
    lack = missing_build_tool() if find_spec("triton") else "That needs Triton."
    if lack:
        log.info("The model's layers are not compiled, and so are slower. %s", lack)
    return not lack and torch.cuda.get_device_capability(device) >= (8, 0)


def missing_build_tool() -> str | None:
    """What Triton lacks here, with the remedy. It builds a C extension before it runs any kernel."""
    if not (os.environ.get("CC") or shutil.which("gcc") or shutil.which("clang")):
        return "Triton needs a C compiler. Install gcc, or name another in the variable CC."
    if not Path(sysconfig.get_config_var("INCLUDEPY"), "Python.h").exists():
        package = f"python{sys.version_info.major}.{sys.version_info.minor}"
        return (
            f"Triton needs Python's headers, and Python.h is missing. Install {package}-dev (Debian, Ubuntu) "
            f"or {package}-devel (Fedora, Red Hat), or use a Python from uv or conda, which has them."
        )
    return None


def is_out_of_memory(error: BaseException) -> bool:
    # On a processor, PyTorch raises a plain RuntimeError.
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "can't allocate memory" in str(error)


@contextmanager
def explaining_failures() -> Iterator[None]:
    """Says what to do when memory runs out, or when a library turns to Triton and that cannot build."""
    try:
        yield
    except GrailError:
        raise
    except Exception as error:
        if is_out_of_memory(error):
            cause = ". ".join(str(error).split(". ")[:3])
            raise GrailError(f"The model ran out of memory. {OUT_OF_MEMORY}\n({cause})") from error
        if "triton" in traceback.format_exc() and (lack := missing_build_tool()):
            raise GrailError(f"A GPU kernel could not be built. {lack}") from error
        raise
