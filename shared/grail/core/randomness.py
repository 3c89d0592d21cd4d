"""Random draws that depend on their keys alone, never on batch size, order or worker."""

import hashlib
from collections.abc import Iterable

import numpy as np
import pandas as pd


def derive_seed(seed: int, *labels: str | int) -> int:
    """A seed of its own for each use, such as `derive_seed(seed, "fold", 3)`."""
    text = "\0".join(map(str, (seed, *labels)))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest()) >> 1


def generator(seed: int, *labels: str | int) -> np.random.Generator:
    return np.random.default_rng(derive_seed(seed, *labels))


def id_keys(ids: Iterable[str]) -> np.ndarray:
    """An integer key for each id, the same in every process."""
    listed = ids if isinstance(ids, pd.Index) else list(ids)
    return pd.util.hash_array(np.asarray(listed, dtype=object), categorize=False)


def uniform(seed: int, purpose: str, *keys: np.ndarray | int) -> np.ndarray:
    """A draw in (0, 1) for each element of the broadcast keys, such as person, replicate and step."""
    state = np.array([derive_seed(seed, purpose)], dtype=np.uint64)
    for key in keys:
        state = _mix(state + np.asarray(key).astype(np.uint64, copy=False))
    return ((state >> np.uint64(12)) + 0.5) / 2.0**52


def sample(probabilities: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The column that each row's uniform draw falls in."""
    cumulative = probabilities.cumsum(axis=1, dtype=np.float64)
    return (cumulative < draws[:, None] * cumulative[:, -1:]).sum(axis=1)


def _mix(state: np.ndarray) -> np.ndarray:
    """One round of SplitMix64, in place. NumPy's generators cannot be keyed element by element."""
    state += np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> np.uint64(shift)
        state *= np.uint64(factor)
    state ^= state >> np.uint64(31)
    return state


def assign_folds(ids: pd.Index, folds: int, seed: int, strata: pd.DataFrame | None = None) -> np.ndarray:
    """A fold for each person, dealt round in a random order so that every stratum is spread evenly."""
    keys = [] if strata is None else [pd.factorize(cells, sort=True)[0] for _, cells in strata.items()]
    order = np.lexsort([uniform(seed, "folds", id_keys(ids)), *reversed(keys)])
    return np.argsort(order) % folds
