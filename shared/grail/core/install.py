"""What this installation lacks, and the command that adds it."""

import json
import shlex
import sys
from importlib.metadata import distribution
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

from grail.core.errors import InputError

MODULES = {
    "cluster": ("grpc", "grpc_health", "grpc_reflection", "kafka", "prometheus_client", "s3fs"),
    "vllm": ("vllm",),
}
# The modules that `make install-small` leaves out, as in tools/small-excludes.txt, and what needs each.
LANGUAGE_MODELS, TITLES = "Language models", "Items' titles, and language models,"
NOT_IN_SMALL = {
    "torch": "Neural networks, language models, and most models of survey answers",
    "sentence_transformers": TITLES,
    "huggingface_hub": TITLES,
    "faiss": "Large catalogues",
    "gensim": "Word2Vec features",
    "datasets": "Data sets on the Hugging Face hub, and the policy 'reasoning',",
    **dict.fromkeys(["transformers", "accelerate", "peft", "trl", "openai"], LANGUAGE_MODELS),
}
WITHOUT_TITLES = 'To do without titles, write ignore = ["title"] under [roles] in dataset.toml. '


def has_pytorch() -> bool:
    return find_spec("torch") is not None


def small_install_lacks(module: str) -> str:
    """The message for one of `NOT_IN_SMALL` that could not be imported."""
    way_round = WITHOUT_TITLES if NOT_IN_SMALL[module] == TITLES else ""
    return (
        f"{NOT_IN_SMALL[module]} need more than GRAIL's small install ({module} is missing). {way_round}"
        f"Add the rest with `make install` in GRAIL's folder, or with:\n  {install_command()}"
    )


def require(extra: str) -> None:
    """Stops, saying how to install it, if an optional part of GRAIL is missing."""
    if missing := [module for module in MODULES[extra] if find_spec(module) is None]:
        raise InputError(
            f"This needs GRAIL's extra '{extra}' ({missing[0]} is missing). Install it with:\n"
            f"  {install_command(extra)}"
        )


def install_command(extra: str = "") -> str:
    """The command that installs GRAIL from this copy's origin. The name on PyPI could be anyone's."""
    pip, extras = f"{shlex.quote(sys.executable)} -m pip install", extra and f"[{extra}]"
    recorded = distribution("grail-sim").read_text("direct_url.json")
    if recorded is None:
        return f"{pip} '.{extras}'  # in GRAIL's folder"
    origin = json.loads(recorded)
    url = origin["url"]
    if origin.get("dir_info", {}).get("editable"):
        return f"{pip} --editable {shlex.quote(f'{unquote(urlsplit(url).path)}{extras}')}"
    if versioned := origin.get("vcs_info"):
        url = f"{versioned['vcs']}+{url}@{versioned['commit_id']}"
    return f"{pip} {shlex.quote(f'grail-sim{extras} @ {url}')}"
