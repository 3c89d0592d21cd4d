"""How often a retriever's top items hold what the person chose next."""

from typing import Any

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.progress import track
from grail.core.randomness import derive_seed, generator
from grail.core.records import ABSENT, batches
from grail.core.retrieval import Query, Retriever
from grail.logs.dataset import Dataset
from grail.logs.splits import Split, as_split
from grail.retrieval.baselines import PopularityRetriever, RandomRetriever, TransitionRetriever
from grail.retrieval.fitting import (
    FEWEST_PEOPLE,
    fit_retriever,
    item_content,
    later_steps,
    supports_retrieval,
)
from grail.retrieval.settings import RetrievalSettings

SIZES = (1, 4, 10)
HEADLINE_SIZE = 4
RESAMPLES = 1000
BATCH = 4096


def cross_validate_retrieval(
    dataset: Dataset, settings: RetrievalSettings, folds: int | Split, seed: int
) -> dict[str, Any]:
    """Recall of the learned retriever and its baselines, on the same folds, with 95% intervals."""
    if not supports_retrieval(dataset):
        raise InputError(
            f"{dataset.name} cannot test a retriever. That takes two items or more, and {FEWEST_PEOPLE} "
            "people who chose something after a session's first step."
        )
    split = as_split(folds, seed)
    if obstacle := recall_obstacle(dataset, split):
        raise InputError(obstacle)
    # A slate that holds the whole catalogue cannot miss.
    sizes = [size for size in SIZES if size < len(dataset.tables.items)]
    content, parts, repeats = item_content(dataset, settings), [], []
    rows = _later_choices(dataset)
    tested_in = split.of_actions(dataset)[rows]
    for fold in track(range(split.count), "Testing retrieval"):
        known = split.training(dataset, fold)
        same_items = known.tables.items is dataset.tables.items
        learned = fit_retriever(
            known, settings, derive_seed(seed, "fold", fold), content if same_items else None
        )
        retrievers: dict[str, Retriever] = {
            "learned": learned,
            "transitions": TransitionRetriever(learned.counts, learned.repeats),
            "popularity": PopularityRetriever(learned.counts, learned.repeats),
            "random": RandomRetriever(seed, learned.repeats),
        }
        parts.append(_hits(retrievers, dataset, rows[tested_in == fold], sizes))
        repeats.append(learned.repeats)
    hits = pd.concat(parts)
    return {
        "folds": split.count,
        "people": hits.index.nunique(),
        "choices": len(hits),
        "items": len(dataset.tables.items),
        "folds_excluding_seen": repeats.count(False),
        "sizes": sizes,
        "headline_size": max(size for size in sizes if size <= HEADLINE_SIZE),
        **_estimates(hits, seed),
    }


def recall_obstacle(dataset: Dataset, split: Split) -> str | None:
    """Why this split cannot test a retriever, or None. Folds of people always can."""
    if split.count > 1 or (
        supports_retrieval(split.training(dataset, 0))
        and 0 in split.of_actions(dataset)[_later_choices(dataset)]
    ):
        return None
    return (
        f"Retrieval was not scored. That takes choices after a session's first step, by {FEWEST_PEOPLE} "
        "people before the split and by someone after it."
    )


def predicted_slates(retriever: Retriever, dataset: Dataset, size: int) -> pd.DataFrame:
    """The top items at each step after a session's first, from earlier steps. Fewer if too few are left."""
    if size < 1:
        raise InputError("Give --size a number above 0.")
    rows = later_steps(dataset)
    rows = rows[dataset.actions["repeat"].to_numpy()[rows] == 0]
    if not len(rows):
        raise InputError(f"{dataset.name} has no step after a session's first, so no slate to predict.")
    items = _top_items(retriever, dataset, rows, min(size, len(dataset.tables.items)))
    step, column = np.nonzero(items != ABSENT)
    return dataset.keys(rows[step]).assign(
        rank=column + 1, item_id=dataset.tables.items.index[items[step, column]]
    )


def _top_items(retriever: Retriever, dataset: Dataset, rows: np.ndarray, size: int) -> np.ndarray:
    items = np.full((len(rows), size), ABSENT)
    for batch in track(batches(len(rows), BATCH), "Retrieving"):
        items[batch] = retriever.retrieve(dataset.states(rows[batch]), Query(size)).item
    return items


def _later_choices(dataset: Dataset) -> np.ndarray:
    rows = later_steps(dataset)
    return rows[dataset.actions["item"].to_numpy()[rows] != ABSENT]


def _hits(
    retrievers: dict[str, Retriever], dataset: Dataset, rows: np.ndarray, sizes: list[int]
) -> pd.DataFrame:
    """By person, a row for each of these actions and a column for each retriever and size."""
    actions = dataset.actions.iloc[rows]
    columns: dict[tuple[str, str], np.ndarray] = {}
    for name, retriever in retrievers.items():
        found = _top_items(retriever, dataset, rows, max(sizes)) == actions[["item"]].to_numpy()
        columns |= {(name, str(size)): found[:, :size].any(axis=1) for size in sizes}
    return pd.DataFrame(columns, index=actions["person"])


def _estimates(hits: pd.DataFrame, seed: int) -> dict[str, Any]:
    """One set of resampled people serves every column, so the differences are paired."""
    by_person = hits.groupby(level=0)
    found, choices = by_person.sum().to_numpy(float), by_person.size().to_numpy(float)
    draws, people = generator(seed, "recall"), len(choices)
    weights = (np.bincount(draws.integers(people, size=people), minlength=people) for _ in range(RESAMPLES))
    resampled = pd.DataFrame(
        [weight @ found / (weight @ choices) for weight in weights], columns=hits.columns
    )
    recall, names = hits.mean(), hits.columns.unique(0)
    return {
        "recall": {name: _intervals(recall[name], resampled[name]) for name in names},
        "learned_minus": {
            name: _intervals(recall["learned"] - recall[name], resampled["learned"] - resampled[name])
            for name in names.drop("learned")
        },
    }


def _intervals(values: pd.Series, resampled: pd.DataFrame) -> dict[str, dict[str, float]]:
    bounds = {"value": values, "low": resampled.quantile(0.025), "high": resampled.quantile(0.975)}
    return dict(pd.DataFrame(bounds).to_dict("index"))
