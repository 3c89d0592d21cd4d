"""Texts as vectors of length one: TF-IDF, Word2Vec or sentence embeddings."""

import zlib
from collections.abc import Collection, Sequence
from typing import Literal, Protocol, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.preprocessing import normalize

from grail.core.limits import SMALLEST_GROUP
from grail.core.records import batches
from grail.core.store import Store
from grail.text.embeddings import embed

Features = Literal["tfidf", "word2vec", "sentence-transformers"]
WORD = r"\w+"  # the libraries' default drops single digits, such as ratings
PEOPLE_AT_ONCE = 5000
WORD2VEC = {"vector_size": 128, "window": 5, "min_count": 1, "epochs": 10}


class Vectors(Protocol):
    def __call__(self, texts: Sequence[str]) -> sparse.csr_matrix: ...

    def save(self, store: Store) -> None: ...


class TermVectors:
    """A text is the sum of its terms' vectors. TF-IDF gives each term an axis of its own."""

    def __init__(self, terms: Sequence[str], weights: np.ndarray) -> None:
        self._terms, self._weights = list(terms), weights.astype(np.float32)
        self._counter = CountVectorizer(
            vocabulary=self._terms, token_pattern=WORD, ngram_range=(1, 2), dtype=np.float32
        )

    @classmethod
    def tfidf(cls, texts: Sequence[str], allowed: Collection[str] | None = None) -> Self:
        """Pairs of words keep a value with its attribute, as in "party Democrat"."""
        fitted = TfidfVectorizer(token_pattern=WORD, ngram_range=(1, 2)).fit(texts)
        terms = fitted.get_feature_names_out()
        kept = [allowed is None or term in allowed for term in terms]
        return cls(terms[kept], fitted.idf_[kept])

    @classmethod
    def word2vec(cls, texts: Sequence[str], seed: int, allowed: Collection[str] | None = None) -> Self:
        from gensim.models import Word2Vec  # slow to import

        words = CountVectorizer(token_pattern=WORD).build_analyzer()
        # One worker and a fixed hash, or the vectors would differ from run to run.
        model = Word2Vec(
            [[word for word in words(text) if allowed is None or word in allowed] for text in texts],
            **WORD2VEC,
            seed=seed % 2**32,
            workers=1,
            hashfxn=lambda word: zlib.crc32(word.encode()),
        )
        return cls(model.wv.index_to_key, model.wv.vectors)

    def __call__(self, texts: Sequence[str]) -> sparse.csr_matrix:
        counts = self._counter.transform(texts)
        summed = counts.multiply(self._weights) if self._weights.ndim == 1 else counts @ self._weights
        return normalize(sparse.csr_matrix(summed))

    def save(self, store: Store) -> None:
        store.write_arrays("terms.safetensors", {"weights": self._weights})
        store.write_json("vectors.json", {"terms": self._terms})


class SentenceVectors:
    def __init__(self, model: str) -> None:
        self._model = model

    def __call__(self, texts: Sequence[str]) -> sparse.csr_matrix:
        return sparse.csr_matrix(embed(texts, self._model))

    def save(self, store: Store) -> None:
        store.write_json("vectors.json", {"model": self._model})


def fit_vectors(
    features: Features,
    texts: Sequence[str],
    embedding_model: str,
    seed: int,
    allowed: Collection[str] | None = None,
) -> Vectors:
    """Given the `allowed` terms, no other is stored."""
    if features == "tfidf":
        return TermVectors.tfidf(texts, allowed)
    if features == "word2vec":
        return TermVectors.word2vec(texts, seed, allowed)
    return SentenceVectors(embedding_model)


def shared_terms(texts: Sequence[str], person: np.ndarray, public: Sequence[str]) -> set[str]:
    """The words and pairs of words in the `public` texts, and those in the texts of enough people."""
    counter = CountVectorizer(token_pattern=WORD, ngram_range=(1, 2), binary=True)
    index, distinct = pd.factorize(np.array(texts, dtype=object))
    terms = counter.fit_transform(distinct)
    read = sparse.csr_matrix((np.ones(len(index)), (person, index)))
    people = sum((read[rows] @ terms).getnnz(axis=0) for rows in batches(read.shape[0], PEOPLE_AT_ONCE))
    analyse = counter.build_analyzer()
    return set(counter.get_feature_names_out()[people >= SMALLEST_GROUP]).union(*map(analyse, public))


def load_vectors(store: Store) -> Vectors:
    stored = store.read_json("vectors.json")
    if "model" in stored:
        return SentenceVectors(stored["model"])
    return TermVectors(stored["terms"], store.read_arrays("terms.safetensors")["weights"])
