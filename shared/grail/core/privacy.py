"""Keyed hashes, which nobody can match to ids without the user's key. No result holds that key."""

import hmac
import logging
import os
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.randomness import id_keys
from grail.core.store import Store

SHORTEST_KEY = 32  # characters

FILE = "people.safetensors"

log = logging.getLogger(__name__)


def key_file() -> Path:
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    return Path(os.environ.get("GRAIL_KEY_FILE") or f"{config}/grail/key").expanduser()


def read_key() -> bytes | None:
    """The user's key, or None if they have none."""
    if given := os.environ.get("GRAIL_KEY"):
        return _checked(given.encode(), "GRAIL_KEY")
    path = key_file()
    if not os.path.exists(path):  # noqa: PTH110  Path.exists raises under a home that may not be entered
        return None
    try:
        return _checked(path.read_bytes(), str(path))
    except OSError as error:
        raise InputError(
            f"Cannot read the key in {path}: {error.strerror}. Point GRAIL_KEY_FILE at a file of your own."
        ) from error


def ensure_key() -> bytes:
    """The user's key, which is made on first use. Raises OSError where it cannot be written."""
    if key := read_key():
        return key
    path = key_file()
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A link appears whole and replaces nothing, so processes that start together end with one key.
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):  # mode 600
        print(secrets.token_hex(32), file=draft, flush=True)
        os.fsync(draft.fileno())
        path.hardlink_to(draft.name)
    return _checked(path.read_bytes(), str(path))


def keyed_hashes(key: bytes, salt: str, texts: Iterable[str]) -> np.ndarray:
    """64 bits of each text's HMAC-SHA256. Those of different salts cannot be matched with each other."""
    salted = hmac.digest(key, salt.encode(), "sha256")
    digests = b"".join(hmac.digest(salted, text.encode(), "sha256")[:8] for text in texts)
    return np.frombuffer(digests, dtype="<u8")


def _checked(key: bytes, source: str) -> bytes:
    if len(key.strip()) < SHORTEST_KEY:
        raise InputError(
            f"The key in {source} is short enough to guess. Give {SHORTEST_KEY} random characters or more, "
            "or remove it and GRAIL makes one."
        )
    return key.strip()


@dataclass(frozen=True, eq=False)
class TrainingPeople:
    """The people that a model was trained on, as keyed hashes of their ids."""

    hashes: np.ndarray  # sorted, so their order says nothing
    salt: str  # the log's fingerprint, so that two models do not show whom they have in common
    check: np.ndarray | None  # tells the right key from another. Format 1 had no key.

    @classmethod
    def of(cls, ids: pd.Index, salt: str) -> Self:
        """Hashes the ids, or keeps none where there is no key and none can be made."""
        try:
            key = ensure_key()
        except OSError as error:
            log.warning(
                "Warning: Cannot write a key to %s: %s. The model will keep no trace of its people's ids, so "
                "evaluate cannot check for them. Set GRAIL_KEY_FILE or GRAIL_KEY to keep that check.",
                key_file(),
                error.strerror,
            )
            return cls(np.zeros(0, np.uint64), salt, np.zeros(0, np.uint64))
        return cls(np.sort(keyed_hashes(key, salt, ids)), salt, _check(key, salt))

    def among(self, ids: pd.Index) -> np.ndarray | None:
        """Whether each of these people was trained on, or None if the key is not here."""
        if self.check is None:
            return np.isin(id_keys(ids), self.hashes)
        key = read_key()
        if key is None or not np.array_equal(_check(key, self.salt), self.check):
            return None
        return np.isin(keyed_hashes(key, self.salt, ids), self.hashes)

    def save(self, store: Store) -> None:
        store.write_arrays(
            FILE, {"keys": self.hashes} | ({} if self.check is None else {"check": self.check})
        )

    @classmethod
    def load(cls, store: Store, salt: str, format_version: int) -> Self:
        with store.decoding(FILE):
            arrays = store.read_arrays(FILE)
            return cls(arrays["keys"], salt, None if format_version == 1 else arrays["check"])


def _check(key: bytes, salt: str) -> np.ndarray:
    return keyed_hashes(key, salt, [""])  # no id is empty
