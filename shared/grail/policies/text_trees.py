"""XGBoost over the prompt's text: a pairwise ranker of options, or a classifier of items."""

import itertools
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import xgboost
from pydantic import Field, PositiveFloat, PositiveInt
from scipy import sparse

from grail.core.boosters import read_booster, write_booster
from grail.core.errors import InputError
from grail.core.metrics import inner_folds
from grail.core.progress import track
from grail.core.records import Choices, Slates, States
from grail.core.settings import Settings
from grail.core.store import Store
from grail.features.embeddings import Documents, TextFeatures, Vectors, fit_vectors, load_vectors
from grail.policies.baselines import Calibration
from grail.policies.notes import FitNotes
from grail.policies.registry import POLICIES, Context, Family

FIXED = {"subsample": 0.8, "colsample_bytree": 0.7, "lambda": 0.7, "alpha": 0.1, "max_bin": 32}


class TreeSettings(Settings):
    """[xgboost]. docs/reference/policies.md explains each."""

    features: TextFeatures = "tfidf"
    objective: Literal["pairwise", "multi-class"] = "pairwise"
    learning_rate: tuple[PositiveFloat, ...] = Field(default=(0.03, 0.06), min_length=1)
    depth: tuple[PositiveInt, ...] = Field(default=(3, 4), min_length=1)
    rounds: PositiveInt = 350
    patience: PositiveInt = 50


@dataclass(frozen=True, eq=False)
class _Ranker:
    """Ranks options. Its matrix has a row for each open choice."""

    vectors: Vectors

    @property
    def objective(self) -> dict[str, Any]:
        return {"objective": "rank:pairwise", "eval_metric": "ndcg@5"}

    def matrix(self, documents: Documents, one_hot: np.ndarray | None = None) -> xgboost.DMatrix:
        contexts, options = documents.encode(self.vectors)
        slate = documents.slate
        contexts = contexts[slate]
        # What a numbered list shows and a bag of words loses, and what trees cannot multiply out.
        size, width = documents.allowed.sum(axis=1)[slate], options.shape[1]
        likeness = [part.multiply(options).sum(axis=1) for part in (contexts[:, :width], contexts[:, width:])]
        rows = sparse.hstack(
            [contexts, options, np.column_stack([documents.position, size, *likeness])], format="csr"
        )
        return xgboost.DMatrix(rows, None if one_hot is None else one_hot[documents.allowed], qid=slate)

    def scores(self, documents: Documents, margins: np.ndarray) -> np.ndarray:
        return documents.spread(margins)


@dataclass(frozen=True, eq=False)
class _Classifier:
    """Names the item, with a row for each slate. The last class is every item that was never seen chosen."""

    vectors: Vectors
    classes: pd.Index

    @property
    def objective(self) -> dict[str, Any]:
        return {"objective": "multi:softprob", "eval_metric": "mlogloss", "num_class": len(self.classes) + 1}

    def matrix(self, documents: Documents, one_hot: np.ndarray | None = None) -> xgboost.DMatrix:
        contexts, options = documents.encode(self.vectors)
        membership = sparse.csr_matrix(
            (np.ones(len(documents.slate)), (documents.slate, range(options.shape[0])))
        )
        labels = None if one_hot is None else self._class(documents)[one_hot[documents.allowed]]
        return xgboost.DMatrix(sparse.hstack([contexts, membership @ options], format="csr"), labels)

    def scores(self, documents: Documents, margins: np.ndarray) -> np.ndarray:
        return documents.spread(margins[documents.slate, self._class(documents)])

    def _class(self, documents: Documents) -> np.ndarray:
        return self.classes.get_indexer(documents.item_id) % (len(self.classes) + 1)


@POLICIES.register("xgboost")
@dataclass(frozen=True, eq=False)
class TreePolicy(Family):
    """The paper's XGBoost baseline (Appendix C.2), with calibrated probabilities."""

    form: _Ranker | _Classifier
    booster: xgboost.Booster
    chosen: dict[str, float]  # the point of the grid, and the rounds that early stopping kept
    calibration: Calibration
    can_decline: bool
    Settings = TreeSettings

    @classmethod
    def fit(cls, choices: Choices, context: Context) -> Self:
        """A fifth of the people decide the grid, the stop and the calibration. The last fit uses everyone."""
        settings, seed = context.settings, context.seed
        documents = Documents.of(choices.states, choices.slates, choices.can_decline)
        allowed = documents.shareable(choices.states)
        vectors = fit_vectors(settings.features, documents.corpus, context.embedding_model, seed, allowed)
        form: _Ranker | _Classifier = _Ranker(vectors)
        if settings.objective == "multi-class":
            picked = documents.item_id[choices.one_hot[documents.allowed]]
            form = _Classifier(vectors, pd.Index(np.unique(picked)))
        shared = FIXED | form.objective | {"seed": seed % 2**31}
        point, rounds, calibration = _search(form, shared, choices, settings, seed)
        booster = xgboost.train(shared | point, form.matrix(documents, choices.one_hot), rounds)
        return cls(form, booster, point | {"rounds": rounds}, calibration, choices.can_decline)

    def probabilities(self, states: States, slates: Slates) -> np.ndarray:
        documents = Documents.of(states, slates, self.can_decline)
        margins = self.booster.predict(self.form.matrix(documents), output_margin=True)
        return self.calibration.probabilities(self.form.scores(documents, margins), documents.allowed)

    def notes(self) -> FitNotes:
        return {"chosen": self.chosen}

    def save(self, store: Store) -> None:
        self.form.vectors.save(store)
        write_booster(store, "trees.json", self.booster)
        stored = {
            "classes": list(self.form.classes) if isinstance(self.form, _Classifier) else None,
            "chosen": self.chosen,
            "calibration": self.calibration.model_dump(),
            "can_decline": self.can_decline,
        }
        store.write_json("xgboost.json", stored)

    @classmethod
    def load(cls, store: Store, **_: Any) -> Self:
        stored, vectors = store.read_json("xgboost.json"), load_vectors(store)
        classes = stored.pop("classes")
        form = _Ranker(vectors) if classes is None else _Classifier(vectors, pd.Index(classes))
        calibration = Calibration.parse(stored.pop("calibration"), store.location)
        return cls(form, read_booster(store, "trees.json"), calibration=calibration, **stored)


def _search(
    form: _Ranker | _Classifier, shared: dict[str, Any], choices: Choices, settings: TreeSettings, seed: int
) -> tuple[dict[str, float], int, Calibration]:
    """The best point of the grid on held-out people, with its rounds and its calibration."""
    held = inner_folds(choices, seed) == 0
    if held.all():
        raise InputError("xgboost holds some people out, and there is only one. Use a log with more people.")
    inside, outside = choices[~held], choices[held]
    training = form.matrix(Documents.of(inside.states, inside.slates, inside.can_decline), inside.one_hot)
    documents = Documents.of(outside.states, outside.slates, outside.can_decline)
    held_out = form.matrix(documents, outside.one_hot)
    tried = []
    for rate, depth in track(
        list(itertools.product(settings.learning_rate, settings.depth)), "Fitting trees"
    ):
        point = {"learning_rate": rate, "max_depth": depth}
        booster = xgboost.train(
            shared | point,
            training,
            settings.rounds,
            evals=[(held_out, "held_out")],
            early_stopping_rounds=settings.patience,
            verbose_eval=False,
        )
        rounds = booster.best_iteration + 1
        margins = booster.predict(held_out, output_margin=True, iteration_range=(0, rounds))
        sample = form.scores(documents, margins), outside.allowed, outside.one_hot
        calibration = Calibration.fit(*sample)
        tried.append((calibration.log_loss(*sample), (point, rounds, calibration)))
    return min(tried, key=lambda each: each[0])[1]
