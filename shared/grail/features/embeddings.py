"""Frozen sentence embeddings, computed once for each text."""

import threading
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from grail.core.pretrained import loading
from grail.core.progress import track
from grail.core.records import batches

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FEWEST_KEPT = 100_000  # texts. The largest catalogue stays whole, and a server's memory stays bounded.


class _Embedder:
    def __init__(self, model: str) -> None:
        self._model, self._room = model, FEWEST_KEPT
        self._known: dict[str, np.ndarray] = {}
        self._busy = threading.Lock()

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        with self._busy:
            known, self._room = self._known, max(self._room, 2 * len(texts))
            if len(known) > self._room:
                known.clear()
            new = sorted({text for text in texts if text not in known}, key=lambda text: (len(text), text))
            for rows in track(batches(len(new), 256), "Embedding titles"):
                vectors = _load(self._model).encode(
                    new[rows], normalize_embeddings=True, show_progress_bar=False
                )
                known.update(zip(new[rows], vectors, strict=True))
            return np.stack([known[text] for text in texts])


_embedder = cache(_Embedder)


def embed(texts: Sequence[str], model: str) -> np.ndarray:
    """[N, D] vectors of length one."""
    return _embedder(model).embed(texts)


def titles(items: pd.DataFrame) -> pd.Series:
    """Each item's title, missing where it has none."""
    return items["title"] if "title" in items else pd.Series(index=items.index, dtype="str")


@cache
def _load(model: str) -> Any:
    from sentence_transformers import SentenceTransformer  # slow, and logs without titles never need it

    with loading(model):
        return SentenceTransformer(model, model_kwargs={"use_safetensors": True})
