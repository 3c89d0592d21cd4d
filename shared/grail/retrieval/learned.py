"""Trees that rank candidates, and how they are stored."""

from dataclasses import dataclass, field

import numpy as np
import xgboost

from grail.core.boosters import read_booster, write_booster
from grail.core.records import ABSENT, States
from grail.core.retrieval import Query, Ranking
from grail.core.store import Store
from grail.retrieval.candidates import Candidates
from grail.retrieval.content import Attributes, Content, Searched
from grail.retrieval.counts import Counts, in_batches, with_repeats
from grail.retrieval.settings import RetrievalSettings

FORMAT_VERSION = 2
MANIFEST = "retriever.json"
CANDIDATES_AT_ONCE = 32_000


@dataclass(eq=False)
class LearnedRetriever:
    settings: RetrievalSettings
    repeats: bool  # whether a session's earlier choices may return, unless a query says
    counts: Counts
    attributes: Attributes
    vectors: dict[str, np.ndarray]  # by title, so that only new titles need the embedding model
    trees: xgboost.Booster
    searched: Searched | None  # of the catalogue that it was fitted to
    prepared: Candidates | None = field(default=None, repr=False)  # for the catalogue last asked about

    def retrieve(self, states: States, query: Query) -> Ranking:
        candidates, query = self._candidates(states), with_repeats(query, self.repeats)

        def rank(batch: States) -> Ranking:
            items = candidates.propose(batch, query)
            scores, real = np.zeros(items.shape), items != ABSENT
            if real.any():
                features = candidates.features(batch, items)
                scores[real] = self.trees.inplace_predict(features, predict_type="margin")
            return Ranking.best(items, scores, query.count)

        return in_batches(rank, states, CANDIDATES_AT_ONCE // max(query.count, self.settings.candidates) + 1)

    def save(self, store: Store) -> None:
        store.remove(MANIFEST)  # a save that is cut short must not leave old and new files looking whole
        self.counts.save(store)
        write_booster(store, "trees.json", self.trees)
        store.write_json("titles.json", list(self.vectors))
        arrays = {"vectors": np.array([*self.vectors.values()], np.float32)}
        store.write_arrays("titles.safetensors", arrays | (vars(self.searched) if self.searched else {}))
        manifest = {
            "format_version": 1 if self.counts.depths is None else FORMAT_VERSION,
            "settings": self.settings.model_dump(),
            "repeats": self.repeats,
            "attributes": self.attributes.model_dump(),
        }
        store.write_json(MANIFEST, manifest)

    def _candidates(self, states: States) -> Candidates:
        items, prepared = states.tables.items, self.prepared
        if prepared is None or not (prepared.content.items is items or prepared.content.items.equals(items)):
            content = Content.of(items, self.attributes, self.settings, self.vectors, self.searched)
            prepared = self.prepared = Candidates(self.counts.over(items.index), content, self.settings)
        return prepared


def load_retriever(store: Store) -> LearnedRetriever:
    manifest, source = store.read_manifest(MANIFEST, FORMAT_VERSION), f"{store.location}/{MANIFEST}"
    arrays = store.read_arrays("titles.safetensors")
    vectors = arrays.pop("vectors")
    return LearnedRetriever(
        settings=RetrievalSettings.parse(manifest["settings"], source),
        repeats=manifest["repeats"],
        counts=Counts.load(store, manifest["format_version"]),
        attributes=Attributes.parse(manifest["attributes"], source),
        vectors=dict(zip(store.read_json("titles.json"), vectors, strict=True)),
        trees=read_booster(store, "trees.json"),
        searched=Searched(**arrays) if arrays else None,
    )
