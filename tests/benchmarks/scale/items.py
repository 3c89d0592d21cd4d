"""The learned retriever on a tenth of the items, and then on all: python -m tests.benchmarks.scale.items [N]

The log has 100,000 choices at both sizes. Titles are made-up words, and a title's vector is the sum of its
words' random vectors, so the time to embed them is left out. `fit` ends with a saved retriever, and
`retrieve` is a new process that loads it and ranks for 10,000 states.
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from grail.core.records import batches
from grail.core.retrieval import Query, among
from grail.core.store import Store
from grail.logs.reading import load
from grail.retrieval.content import Attributes, Content
from grail.retrieval.fitting import fit_retriever, later_steps
from grail.retrieval.learned import load_retriever
from grail.retrieval.settings import RetrievalSettings
from tests.benchmarks.children import apart, figures

ITEMS = 1_000_000
PEOPLE, STEPS, STATES = 20_000, 5, 10_000
DIMENSIONS = 384  # as the default embedding model's
TOPICS, WORDS_PER_TOPIC, TOPICAL_WORDS, OTHER_WORDS = 500, 40, 4, 2
CHECKED_TITLES = 500


def title_words(count):
    """Item n is about topic n % TOPICS. Its other words come from any topic."""
    draws = np.random.default_rng(0)
    first = (np.arange(count) % TOPICS * WORDS_PER_TOPIC)[:, None]
    topical = first + draws.integers(WORDS_PER_TOPIC, size=(count, TOPICAL_WORDS))
    return np.hstack([topical, draws.integers(TOPICS * WORDS_PER_TOPIC, size=(count, OTHER_WORDS))])


def title_vectors(words):
    """A word's vector is half its topic's and half its own."""
    draws = np.random.default_rng(1)
    meanings = draws.normal(size=(TOPICS, DIMENSIONS)).repeat(WORDS_PER_TOPIC, axis=0)
    meanings = (meanings / 2 + draws.normal(size=meanings.shape)).astype(np.float32)
    vectors = np.empty((len(words), DIMENSIONS), dtype=np.float32)
    for rows in batches(len(words), 1000):
        sums = meanings[words[rows]].sum(axis=1)
        vectors[rows] = sums / np.linalg.norm(sums, axis=1, keepdims=True)
    return vectors


def write_log(folder, count):
    """People keep to a topic, and favour its first items."""
    draws, ids = np.random.default_rng(2), np.array([f"i{number:08d}" for number in range(count)])
    titles = [" ".join(f"w{word}" for word in words) for words in title_words(count).tolist()]
    rank = ((count // TOPICS) ** draws.random((PEOPLE, STEPS))).astype(int) - 1
    events = {
        "person_id": np.arange(PEOPLE).repeat(STEPS),
        "step": np.tile(np.arange(STEPS), PEOPLE),
        "item_id": ids[rank * TOPICS + draws.integers(TOPICS, size=(PEOPLE, 1))].ravel(),
        "chosen": 1,
    }
    items = {"item_id": ids, "title": titles, "minutes": draws.integers(1, 60, count)}
    folder.mkdir()
    pd.DataFrame(events).to_csv(folder / "events.csv", index=False)
    pd.DataFrame(items).to_csv(folder / "items.csv", index=False)


def stopwatch():
    wall, cpu = time.perf_counter(), time.process_time()
    return lambda: figures(
        time.perf_counter() - wall, time.process_time() - cpu, resource.getrusage(resource.RUSAGE_SELF)
    )


def fit(folder):
    log, settings = load(folder), RetrievalSettings()
    items = log.tables.items
    known = dict(zip(items["title"], title_vectors(title_words(len(items))), strict=True))
    elapsed = stopwatch()
    content = Content.of(items, Attributes.of(items), settings, known)
    searched = elapsed()
    del known
    fit_retriever(log, settings, 0, content).save(Store(folder / "retriever"))
    return {"neighbours": searched, "fit": elapsed(), "recall": recall(content, settings.neighbours)}


def recall(content, count):
    """The share of a title's exact nearest that the approximate search ranks among as many."""
    rows = np.random.default_rng(3).choice(len(content.items), CHECKED_TITLES, replace=False)
    found = []
    for some in np.array_split(rows, 10):
        cosines = content.vectors[some] @ content.vectors.T
        cosines[np.arange(len(some)), some] = -1
        exact = np.argpartition(cosines, -count, axis=1)[:, -count:]
        found.append(among(exact, content.near[some, :count]))
    return round(float(np.mean(found)), 3)


def retrieve(folder):
    log = load(folder)
    states = log.states(later_steps(log)[:STATES])
    elapsed = stopwatch()
    retriever = load_retriever(Store(folder / "retriever"))
    retriever.retrieve(states[:1], Query(4))
    loaded, elapsed = elapsed(), stopwatch()
    assert (retriever.retrieve(states, Query(4)).item >= 0).all()
    return {"load": loaded, "retrieve": elapsed()}


def at_size(count):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name) / "log"
        apart(write_log, folder, count)
        return {"items": count, **apart(fit, folder), **apart(retrieve, folder)}


def main(items=ITEMS):
    print(json.dumps([at_size(count) for count in (items // 10, items)], indent=1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
