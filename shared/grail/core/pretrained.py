"""Loading from the Hugging Face hub or from a folder."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from grail.core.errors import InputError

_permitted: set[str] | None = None


def permit_only(names: Iterable[str]) -> None:
    """For a process that opens other people's model folders, any of which may name any path."""
    global _permitted
    _permitted = set(map(lasting_name, names))


def check_permitted(name: str) -> None:
    if _permitted is not None and lasting_name(name) not in _permitted:
        raise InputError(
            f"This cluster does not load the model '{name}'. Its operator can add that to models.allowed."
        )


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Refuses a model's own code, and says what to do about a wrong name or an unreachable hub."""
    from transformers import dynamic_module_utils as remote_code  # slow to import

    check_permitted(name)
    # Given any time to wait, transformers asks at the terminal whether to run that code.
    patience, remote_code.TIME_OUT_REMOTE_CODE = remote_code.TIME_OUT_REMOTE_CODE, 0
    try:
        yield
    except (OSError, ValueError, SafetensorError) as error:
        if "trust_remote_code" in str(error):
            raise InputError(
                f"The model '{name}' needs code of its own, which GRAIL does not run. Use another model."
            ) from error
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model '{name}': {cause}\nGive a name on the Hugging Face hub, or a folder that "
            "holds the model with safetensors weights. The first use of a name needs the network."
        ) from error
    finally:
        remote_code.TIME_OUT_REMOTE_CODE = patience


def lasting_name(name: str) -> str:
    """A model's name as it is stored: a folder's must hold from any working directory."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name
