"""Loading from the Hugging Face hub or from a folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grail.core.errors import InputError


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turns the libraries' errors for a wrong name or an unreachable hub into one that says what to do."""
    try:
        yield
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"Cannot load the model '{name}': {cause}\nGive a name on the Hugging Face hub, or a folder that "
            "holds the model with safetensors weights. The first use of a name needs the network."
        ) from error


def lasting_name(name: str) -> str:
    """A model's name as it is stored: a folder's must hold from any working directory."""
    return str(Path(name).resolve()) if Path(name).is_dir() else name
