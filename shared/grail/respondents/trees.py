"""Boosted trees for each question, which begin from its shares."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import xgboost
from scipy import sparse

from grail.core.boosters import impersonal, read_booster, write_booster
from grail.core.store import Store
from grail.respondents.examples import Batch, Examples, Supervised
from grail.respondents.family import RESPONDENTS
from grail.respondents.inputs import Inputs

MOST_CLASSES = 12  # past which options are joined, since each class takes a tree in every round
MOST_ROUNDS, PATIENCE = 150, 5
BINS = 32  # of each input
FEWEST_ANSWERS = 40  # below which a question keeps its shares
ANSWERS_PER_COLUMN, FEWEST_COLUMNS = 100, 16


@dataclass(frozen=True, eq=False)
class Forest:
    """One question's trees, and the inputs that they read."""

    booster: xgboost.Booster
    columns: np.ndarray


@RESPONDENTS.register("trees")
@dataclass(frozen=True, eq=False)
class Trees(Supervised):
    inputs: Inputs
    forests: dict[int, Forest]  # by question

    @classmethod
    def tune(cls, examples: Examples, held_out: Batch, settings: Any, seed: int) -> Self:
        batch = examples.sample(seed)
        grown = {
            int(q): _grow(examples.inputs, batch, q, MOST_ROUNDS, held_out)
            for q in np.unique(held_out.question)
        }
        return cls(examples.inputs, {question: forest for question, forest in grown.items() if forest})

    @classmethod
    def refit(cls, examples: Examples, tuned: list[Self], settings: Any, seed: int) -> Self:
        batch, forests = examples.sample(seed), {}
        for question in range(len(examples.inputs.sizes)):
            rounds = [
                one.forests[question].booster.num_boosted_rounds() for one in tuned if question in one.forests
            ]
            if rounds and (forest := _grow(examples.inputs, batch, question, round(1.1 * np.median(rounds)))):
                asked = batch.question == question
                read, person = np.ix_(batch.example[asked], forest.columns), examples.answers.person
                booster = impersonal(forest.booster, batch.inputs[read], person[batch.row[asked]])
                forests[question] = Forest(booster, forest.columns)
        return cls(examples.inputs, forests)

    def logits(self, encoded: np.ndarray, example: np.ndarray, question: np.ndarray) -> np.ndarray:
        logits = self.inputs.padded(self.inputs.log_shares[None], np.zeros_like(question), question)
        for asked in self.forests.keys() & set(np.unique(question).tolist()):
            forest, rows = self.forests[asked], np.flatnonzero(question == asked)
            classes = _classes(self.inputs, asked)
            zero = np.zeros((len(rows), 1 if classes.max() == 1 else classes.max() + 1), dtype=np.float32)
            values = encoded[np.ix_(example[rows], forest.columns)]
            margins = forest.booster.inplace_predict(values, predict_type="margin", base_margin=zero)
            margins = np.column_stack([zero, margins]) if classes.max() == 1 else margins
            logits[rows, : len(classes)] += margins[:, classes]
        return logits

    def write(self, store: Store) -> None:
        store.write_json(
            "trees.json", {question: one.columns.tolist() for question, one in self.forests.items()}
        )
        for question, forest in self.forests.items():
            write_booster(store, f"trees/{question}.json", forest.booster)

    @classmethod
    def read(cls, store: Store, inputs: Inputs) -> Self:
        with store.decoding("trees.json"):
            columns = {
                int(question): np.array(kept) for question, kept in store.read_json("trees.json").items()
            }
        return cls(
            inputs, {q: Forest(read_booster(store, f"trees/{q}.json"), kept) for q, kept in columns.items()}
        )


def _grow(
    inputs: Inputs, batch: Batch, question: int, rounds: int, held_out: Batch | None = None
) -> Forest | None:
    classes, asked = _classes(inputs, question), batch.question == question
    count = asked.sum() / batch.repeats
    if count < FEWEST_ANSWERS or not classes.any():
        return None
    log_shares = np.log(np.bincount(classes, inputs.shares[question]))
    start = log_shares[1:] - log_shares[0] if len(log_shares) == 2 else log_shares
    most = max(FEWEST_COLUMNS, int(count // ANSWERS_PER_COLUMN))
    columns = _telling(batch.inputs[batch.example[asked]], classes[batch.option[asked]], most)
    if not len(columns):
        return None

    def matrix(part: Batch) -> xgboost.DMatrix:
        rows = part.question == question
        values, margins = part.inputs[np.ix_(part.example[rows], columns)], np.tile(start, (rows.sum(), 1))
        # The rows to learn from are kept as bins alone, in an eighth of the memory.
        kind = partial(xgboost.QuantileDMatrix, max_bin=BINS) if part is batch else xgboost.DMatrix
        return kind(values, classes[part.option[rows]], base_margin=margins)

    objective = (
        {"objective": "multi:softprob", "num_class": len(start)}
        if len(start) > 1
        else {"objective": "binary:logistic"}
    )
    parameters = {
        "max_depth": 4 if count > 3000 else 3,
        "eta": 0.3,
        "max_bin": BINS,
        "lambda": 20 * batch.repeats,
        "min_child_weight": 5 * batch.repeats,
        **objective,
    }
    if held_out is None:
        return Forest(xgboost.train(parameters, matrix(batch), rounds), columns)
    checked = [(matrix(held_out), "held_out")]
    booster = xgboost.train(
        parameters, matrix(batch), rounds, evals=checked, early_stopping_rounds=PATIENCE, verbose_eval=False
    )
    return Forest(booster[: booster.best_iteration + 1], columns)


def _classes(inputs: Inputs, question: int) -> np.ndarray:
    """[K] each option's class. On a long scale neighbours are joined, and otherwise the rarest options."""
    shares, values = np.array(inputs.shares[question]), np.array(inputs.values[question], dtype=float)
    if len(shares) <= MOST_CLASSES:
        return np.arange(len(shares))
    if not len(values):
        return np.minimum(np.argsort(np.argsort(-shares, kind="stable")), MOST_CLASSES - 1)
    bands = np.where(np.isnan(values), -1, (shares.cumsum() - shares / 2) * MOST_CLASSES // 2)
    return np.unique(bands, return_inverse=True)[1]


def _telling(values: np.ndarray, classes: np.ndarray, most: int) -> np.ndarray:
    """The `most` columns whose means differ most between the classes, for their spread."""
    members = sparse.csr_array((np.ones(len(classes), np.float32), (classes, np.arange(len(classes)))))
    values -= values.mean(axis=0)
    between = ((members @ values) ** 2 / np.maximum(members.sum(axis=1), 1)[:, None]).sum(axis=0)
    total = np.einsum("ij,ij->j", values, values)
    varying = np.flatnonzero(np.ptp(values, axis=0) > 0)
    return np.sort(varying[np.argsort(-between[varying] / total[varying], kind="stable")[:most]])
