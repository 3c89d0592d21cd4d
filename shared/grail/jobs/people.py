"""Which people a model was trained on, as keyed hashes of their ids."""

import logging
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from grail.core.keyed_hashes import ensure_key, key_file, keyed_hashes, read_key
from grail.core.randomness import id_keys
from grail.core.store import Store

FILE = "people.safetensors"

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrainingPeople:
    hashes: np.ndarray  # sorted, so their order says nothing
    salt: str  # the log's fingerprint, so that two models do not show whom they have in common
    check: np.ndarray | None  # tells the right key from another. Format 1 had no key.

    @classmethod
    def of(cls, ids: pd.Index, salt: str) -> Self:
        """With no hashes where there is no key and none can be made."""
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
