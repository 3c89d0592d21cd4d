"""Candidate-aware nearest neighbours: how like this moment are those in which an option was chosen?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import Field, PositiveInt
from scipy import sparse

from grail.core.progress import track
from grail.core.protocols import StoredPolicy
from grail.core.records import Choices, Slates, States, batches
from grail.core.settings import Settings
from grail.core.store import Store
from grail.features.embeddings import Documents, TextFeatures, Vectors, fit_vectors, load_vectors
from grail.policies.baselines import Calibration, PositionPolicy, UniformPolicy
from grail.policies.notes import FitNotes
from grail.policies.registry import POLICIES, Context, Family, load_policy, save_policy

QUERIES_AT_ONCE = 1024


class NeighbourSettings(Settings):
    """[knn]. docs/reference/policies.md explains each."""

    features: TextFeatures = "tfidf"
    k: tuple[PositiveInt, ...] = Field(default=(1, 2, 3, 4, 5, 10, 25, 50), min_length=1)
    position: bool = True  # similar texts say nothing of position, so its pull is fitted beside them


@dataclass(frozen=True, eq=False)
class Picks:
    """The training choices, each as the vectors of its person, history and option, side by side."""

    vectors: sparse.csr_matrix
    item_id: np.ndarray

    def scores(
        self,
        queries: sparse.csr_matrix,
        item_id: np.ndarray,
        ks: Sequence[int],
        people: tuple[np.ndarray, np.ndarray] | None = None,
    ) -> np.ndarray:
        """[K, Q] the summed similarity of the k nearest picks of the same item.

        Given the `people` of the queries and of the picks, nobody is their own neighbour.
        """
        scores = np.zeros((len(ks), len(item_id)))
        asked = {item: rows for item, rows in _by_item(item_id).items() if item in self._rows}
        for item, rows in track(asked.items(), "Finding neighbours"):
            picks = self._rows[item]
            for part in (rows[some] for some in batches(len(rows), QUERIES_AT_ONCE)):
                similarity = (queries[part] @ self.vectors[picks].T).toarray()
                if people:
                    similarity[people[0][part, None] == people[1][picks]] = 0
                sums = -np.sort(-similarity, axis=1).cumsum(axis=1)
                scores[:, part] = sums[:, np.minimum(ks, len(picks)) - 1].T
        return scores

    @cached_property
    def _rows(self) -> dict[str, np.ndarray]:
        return _by_item(self.item_id)


@POLICIES.register("knn")
@dataclass(frozen=True, eq=False)
class NeighbourPolicy(Family):
    """The paper's KNN baseline (Appendix C.1), with calibrated probabilities."""

    vectors: Vectors
    picks: Picks
    k: int
    calibration: Calibration
    prior: StoredPolicy  # what is expected of a slate before its text is read
    can_decline: bool
    Settings = NeighbourSettings
    personal_data = "every training choice, with its person's attributes and earlier steps"

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Self:
        """k and the calibration come from scoring each training person against all the others."""
        settings: NeighbourSettings = context.settings
        documents = Documents.of(choices.states, choices.slates, choices.can_decline)
        vectors = fit_vectors(settings.features, documents.corpus, context.embedding_model, context.seed)
        queries, chosen = _queries(documents, vectors), choices.one_hot[documents.allowed]
        picks, person = Picks(queries[chosen], documents.item_id[chosen]), choices.states.person
        held_out = picks.scores(queries, documents.item_id, settings.k, (person[documents.slate], person))
        prior = PositionPolicy.of(choices) if settings.position else UniformPolicy(choices.can_decline)
        expected, tried = prior.probabilities(choices.states, choices.slates), []
        for k, scores in zip(settings.k, held_out, strict=True):
            sample = documents.spread(scores), expected, choices.one_hot
            calibration = Calibration.fit(*sample)
            tried.append((calibration.log_loss(*sample), k, calibration))
        _, k, calibration = min(tried, key=lambda each: each[:2])
        return cls(vectors, picks, k, calibration, prior, choices.can_decline)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        documents = Documents.of(states, slates, self.can_decline)
        [scores] = self.picks.scores(_queries(documents, self.vectors), documents.item_id, [self.k])
        return self.calibration.probabilities(
            documents.spread(scores), self.prior.probabilities(states, slates)
        )

    def notes(self) -> FitNotes:
        return {"chosen": {"k": self.k}}

    def save(self, store: Store) -> None:
        self.vectors.save(store)
        matrix = self.picks.vectors
        arrays = {"data": matrix.data, "indices": matrix.indices, "indptr": matrix.indptr}
        store.write_arrays("picks.safetensors", {**arrays, "shape": np.array(matrix.shape)})
        store.write_table("picks.parquet", pd.DataFrame({"item_id": self.picks.item_id}))
        save_policy(self.prior, store / "prior")
        store.write_json(
            "knn.json",
            {"k": self.k, "calibration": self.calibration.model_dump(), "can_decline": self.can_decline},
        )

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored, arrays = store.read_json("knn.json"), store.read_arrays("picks.safetensors")
        matrix = sparse.csr_matrix((arrays["data"], arrays["indices"], arrays["indptr"]), arrays["shape"])
        picks = Picks(matrix, store.read_table("picks.parquet")["item_id"].to_numpy())
        calibration = Calibration.parse(stored["calibration"], store.location)
        return cls(
            load_vectors(store),
            picks,
            stored["k"],
            calibration,
            load_policy(store / "prior"),
            stored["can_decline"],
        )


def _queries(documents: Documents, vectors: Vectors) -> sparse.csr_matrix:
    contexts, options = documents.encode(vectors)
    return sparse.hstack([contexts[documents.slate], options], format="csr")


def _by_item(item_id: np.ndarray) -> dict[str, np.ndarray]:
    return dict(pd.Series(item_id).groupby(item_id).indices)
