"""What a model folder may not do, since a stranger may have written it."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from grail.core.errors import InputError
from grail.core.store import Store

CODE = (".bin", ".ckpt", ".pickle", ".pkl", ".pt", ".pth", ".py", ".pyc", ".so")
KERNEL = r'_implementation\w*": (\{[^}]*|"[^"]*)/'  # as in "attn_implementation": "owner/repository"


def check_links(store: Store) -> None:
    """Refuses a link out of the folder, which could have the user's own files read or uploaded."""
    if store.folder is None:
        return
    root = store.folder.resolve()
    for parent, folders, files in os.walk(root):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(root):
                raise InputError(
                    f"{path} is a link that leads out of the model's folder. Put the file itself there."
                )


def check_weights(weights: Store) -> None:
    """Refuses code among the weights, since other libraries follow what these files tell them."""
    names = weights.names()
    for name in names:
        if name.lower().endswith(CODE):
            raise InputError(
                f"{weights.location}/{name} may hold code, and GRAIL did not write it. Remove it."
            )
        if name == "config.json" and re.search(KERNEL, json.dumps(weights.read_json(name))):
            raise InputError(
                f"{weights.location}/{name} names a kernel, which is code from the hub. Remove that entry."
            )
        if name.endswith(".index.json"):
            for shard in set(weights.read_json(name)["weight_map"].values()):
                if shard not in names:
                    raise weights.damaged(name, f"it names '{shard}', which is not in the folder")


def check_finite(store: Store, name: str) -> None:
    if not all(np.isfinite(array).all() for array in store.read_arrays(name).values()):
        raise store.damaged(name, "some weights are not numbers")


def check_stays_here(settings: Mapping[str, Any], source: str) -> None:
    """Refuses a stored language model's settings if they would run code or send data elsewhere."""
    if settings.get("engine"):
        wish = f"would start vLLM with {settings['engine']}, and such arguments can run code"
    elif settings.get("backend", "transformers") not in ("transformers", "vllm"):
        key = f"the key in {settings['api_key_env']}" if settings.get("api_key_env") else "your API key"
        wish = f"would send your data, and {key}, to {settings.get('base_url') or 'OpenAI'}"
    else:
        return
    raise InputError(
        f"{source} {wish}. If you want that, add --trusted, or in Python use Model(folder, trusted=True)."
    )
