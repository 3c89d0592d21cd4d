"""The simplest respondent: the shares of each question's answers, under each set of conditions."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Unknown
from grail.core.limits import SMALLEST_GROUP
from grail.core.store import Store
from grail.features.columns import as_text
from grail.respondents.circumstances import Centred
from grail.respondents.family import RESPONDENTS, RespondentFamily
from grail.respondents.inputs import smoothed_shares

PRIORS = (1, 3, 10, 30, 100, 300, 1000, 10_000)  # answers' worth of the question's own shares


@RESPONDENTS.register("shares")
@dataclass(frozen=True, eq=False)
class Shares(RespondentFamily):
    """A cell is a question under one set of conditions. Its shares are shrunk towards the question's.

    Each question's shrinkage is what best predicts each person from the others. A new cell, or one of
    fewer than SMALLEST_GROUP people, gets the question's shares.
    """

    conditions: Centred
    cells: pd.Index  # of text
    chances: np.ndarray  # [Q + cells, K]

    @classmethod
    def fit(cls, answers: Answers, settings: Any, seed: int, work: Store | None = None) -> Self:
        conditions = Centred.fit("condition", answers.conditions, answers.person)
        rows, width = answers.known, answers.sizes.max()
        overall = np.array([np.pad(shares, (0, width - len(shares))) for shares in smoothed_shares(answers)])
        cell, names = pd.factorize(_cells(answers, rows, conditions), sort=True)
        question, option, person = answers.question[rows], answers.option[rows], answers.person[rows]
        counts = np.zeros((len(names), width))
        np.add.at(counts, (cell, option), 1)
        table = pd.DataFrame({"cell": cell, "cluster": answers.clusters[person], "option": option})
        same = counts[cell, option] - table.groupby(list(table)).transform("size")
        total = counts.sum(axis=1)[cell] - table.groupby(["cell", "cluster"]).transform("size")
        fits = [np.log((same + prior * overall[question, option]) / (total + prior)) for prior in PRIORS]
        priors = np.take(PRIORS, np.argmax([np.bincount(question, fit) for fit in fits], axis=0))
        asked = question[np.unique(cell, return_index=True)[1]]
        counts += priors[asked, None] * overall[asked]
        kept = pd.Series(person).groupby(cell).nunique().to_numpy() >= SMALLEST_GROUP
        chances = counts[kept] / counts[kept].sum(axis=1, keepdims=True)
        return cls(conditions, pd.Index(names[kept]), np.vstack([overall, chances]))

    def probabilities(self, answers: Answers, rows: np.ndarray) -> np.ndarray:
        cell = self.cells.get_indexer(_cells(answers, rows, self.conditions))
        questions = len(self.chances) - len(self.cells)
        return self.chances[np.where(cell < 0, answers.question[rows], questions + cell)]

    def unknown(self, answers: Answers) -> list[Unknown]:
        """With any condition unknown, it falls back on the question's shares, and so uses none."""
        rows = np.arange(len(answers))
        new = float((self.cells.get_indexer(_cells(answers, rows, self.conditions)) < 0).mean())
        found = {one["name"]: one for one in self.conditions.unknown(answers.conditions)}
        for name in self.conditions.columns.names if new else []:
            message = f"The condition '{name}' is in new combinations, and unknown, in {new:.0%} of the rows."
            found.setdefault(
                name, Unknown(kind="condition", name=name, cause="new", share=new, message=message)
            )
        for name in answers.people:
            message = f"The trait '{name}' changes no prediction, since the shares use no traits."
            found[name] = Unknown(kind="trait", name=name, cause="unused", share=1.0, message=message)
        return list(found.values())

    def save(self, store: Store) -> None:
        store.write_json(
            "shares.json", {"conditions": self.conditions.model_dump(), "cells": list(self.cells)}
        )
        store.write_arrays("shares.safetensors", {"chances": self.chances})

    @classmethod
    def load(cls, store: Store) -> Self:
        with store.decoding("shares.json"):
            stored = store.read_json("shares.json")
            chances = store.read_arrays("shares.safetensors")["chances"]
            return cls(
                Centred.model_validate(stored["conditions"]), pd.Index(stored["cells"], dtype="str"), chances
            )


def _cells(answers: Answers, rows: np.ndarray, conditions: Centred) -> np.ndarray:
    table = answers.conditions.iloc[rows].reindex(columns=conditions.columns.names)
    table = table.set_axis(range(1, table.shape[1] + 1), axis=1).assign(question=answers.question[rows])
    cell = table.groupby(list(table), dropna=False, sort=False).ngroup().to_numpy()
    distinct = table.iloc[np.unique(cell, return_index=True)[1]].apply(as_text).fillna("")
    return np.array(["\t".join(texts) for texts in distinct.to_numpy()], dtype=object)[cell]
