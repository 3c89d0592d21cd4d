"""What to say when an optional part of GRAIL is not installed."""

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


def require(extra: str) -> None:
    if missing := [module for module in MODULES[extra] if find_spec(module) is None]:
        raise InputError(
            f"This needs GRAIL's extra '{extra}' ({missing[0]} is missing). Install it with:\n"
            f"  {install_command(extra)}"
        )


def install_command(extra: str) -> str:
    """From where this copy came. GRAIL is not on PyPI, where its name could be someone else's."""
    pip = f"{shlex.quote(sys.executable)} -m pip install"
    recorded = distribution("grail-sim").read_text("direct_url.json")
    if recorded is None:
        return f"{pip} '.[{extra}]'  # in GRAIL's folder"
    origin = json.loads(recorded)
    url = origin["url"]
    if origin.get("dir_info", {}).get("editable"):
        return f"{pip} --editable {shlex.quote(f'{unquote(urlsplit(url).path)}[{extra}]')}"
    if versioned := origin.get("vcs_info"):
        url = f"{versioned['vcs']}+{url}@{versioned['commit_id']}"
    return f"{pip} {shlex.quote(f'grail-sim[{extra}] @ {url}')}"
