"""Hashes that cannot be matched to candidates without a key, which is kept apart from every result."""

import hmac
import os
import secrets
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np

from grail.core.errors import InputError

SHORTEST_KEY = 32  # characters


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
