"""Loading a model from the Hugging Face hub or a folder, and telling its revision."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from safetensors import SafetensorError

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.store import Store

SIGHTINGS, SIGHTING_FORMAT = "servers", 1
ROUNDING = 0.05  # how far one server's log probabilities may differ between two askings, on average
LEAST_LOG_PROBABILITY = -50
INHERITED_PINS = "GRAIL_INHERITED_PINS"
MARKS = ("config.json", "modules.json", "tokenizer_config.json")  # a model or a tokenizer has one of them

Pin = Callable[
    [str, str | None], str | None
]  # a model's pinned commit. One that has none takes the one given.

_permitted: set[str] | None = None
_pin: Pin | None = None
_pinned: dict[str, str] = json.loads(os.environ.get(INHERITED_PINS, "{}"))


def permit_only(names: Iterable[str]) -> None:
    """Limits the models that this process loads, since an untrusted model folder may name any path."""
    global _permitted
    _permitted = set(map(lasting_name, names))


def check_permitted(name: str) -> None:
    if _permitted is not None and lasting_name(name) not in _permitted:
        raise InputError(
            f"This cluster does not load the model '{name}'. Its operator can add that to models.allowed."
        )


def pin_with(pin: Pin | None) -> None:
    """From now on, this process loads each model of the hub at the commit that `pin` gives."""
    global _pin
    _pin = pin
    _pinned.clear()


def pinned(name: str) -> str | None:
    """The commit to load, which first use decides. None for a folder, or where nothing is pinned."""
    if _pin is None or Path(name).is_dir():
        return _pinned.get(name)
    check_permitted(name)
    if name not in _pinned and (commit := _pin(name, None) or _pin(name, hub_commit(name))):
        _pinned.setdefault(name, commit)
    return _pinned.get(name)


def pins_to_inherit() -> dict[str, str]:
    """The environment in which a child process loads the commits that this one has used."""
    return {INHERITED_PINS: json.dumps(_pinned)}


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


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def files_digest(store: Store, entries: Collection[str] | None = None) -> str:
    """A digest of the names and contents of a folder's files that are not hidden: all, or `entries`."""
    names = [
        name
        for name in sorted(store.names())
        if "/." not in f"/{name}" and (entries is None or name.partition("/")[0] in entries)
    ]
    return digest({name: _file_digest(store, name) for name in track(names, f"Reading {store.location}")})


def pretrained_revision(name: str, *, ask_hub: bool = True) -> str | None:
    """A folder's contents, or the commit that a name on the hub loads. None if there is no such model.

    Loading a model brings the hub's local cache up to date, so after that there is no need to ask the hub.
    """
    check_permitted(name)
    if Path(name).is_dir():
        return files_digest(Store(name)) if any(Path(name, file).is_file() for file in MARKS) else None
    if _pin is None:
        return hub_commit(name, ask_hub=ask_hub)
    if ask_hub:
        return pinned(name)
    return _pinned.get(name) or _pin(name, None) or hub_commit(name, ask_hub=False)


def hub_commit(name: str, *, ask_hub: bool = True) -> str | None:
    """The latest commit of a model on the hub, or else the one in the local cache."""
    from huggingface_hub import hf_hub_download  # slow to import

    for file in MARKS:
        try:
            return Path(hf_hub_download(name, file, local_files_only=not ask_hub)).parent.name
        except (OSError, ValueError) as error:  # loading it will say what is wrong
            if ask_hub and isinstance(error, FileNotFoundError):  # the hub is out of reach
                break
    return None


def pretrained_revisions(names: Iterable[str | None], *, ask_hub: bool = True) -> dict[str, str | None]:
    return {name: pretrained_revision(name, ask_hub=ask_hub) for name in sorted(set(filter(None, names)))}


class Sightings:
    """The revisions seen at a place whose weights cannot be read, such as a server, told apart by answers."""

    def __init__(self, store: Store, place: Any) -> None:
        self._root, self._store, self._place = store, store / SIGHTINGS / digest(place), digest(place)

    def recognise(self, facts: Any, log_probabilities: ArrayLike = ()) -> str:
        """The revision that had these facts and gave these answers, to within rounding, or a new one."""
        answers = np.maximum(np.ravel(log_probabilities), LEAST_LOG_PROBABILITY)
        met = {"facts": digest(facts), "answers": answers.tolist()}
        known = {
            name.removesuffix(".json"): self._store.read_manifest(name, SIGHTING_FORMAT)
            for name in self._names()
        }
        same = (revision for revision, earlier in known.items() if _is_same(earlier, met))
        if (revision := next(same, None)) is None:
            revision = digest([self._place, met, sorted(known)])
            self._store.write_json(f"{revision}.json", {"format_version": SIGHTING_FORMAT, **met})
        if not known:
            self._store.write_json("first", revision)
        if revision != self.marked("last"):
            self._store.write_json("last", revision)
        return revision

    def marked(self, which: str) -> str | None:
        """The revision that was met `first`, or `last`."""
        return self._store.read_json(which) if self._store.exists(which) else None

    def are_unrecorded(self) -> bool:
        """Whether the store has files and no sighting of any place, as a cache of GRAIL 0.1.0 has."""
        return not self._root.exists(SIGHTINGS) and bool(self._root.names())

    def _names(self) -> list[str]:
        return sorted(name for name in self._store.names() if name.endswith(".json"))


def _is_same(earlier: dict[str, Any], met: dict[str, Any]) -> bool:
    if earlier["facts"] != met["facts"] or len(earlier["answers"]) != len(met["answers"]):
        return False
    return bool(
        np.abs(np.subtract(earlier["answers"], met["answers"])).sum() <= ROUNDING * len(met["answers"])
    )


def _file_digest(store: Store, name: str) -> str:
    if store.folder:
        found = (store.folder / name).stat()
        if found.st_size > 2**24:  # a language model's weights take seconds to read, so that is done once
            return _large_file_digest(store.folder / name, found.st_ino, found.st_size, found.st_ctime_ns)
    return hashlib.sha256(store.read_bytes(name)).hexdigest()


@lru_cache
def _large_file_digest(path: Path, *unchanged_while: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
