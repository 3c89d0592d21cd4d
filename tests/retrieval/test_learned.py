from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

from grail.core.errors import InputError
from grail.core.records import ABSENT
from grail.core.retrieval import Query, among, seen_items
from grail.core.store import Store
from grail.logs.reading import load
from grail.retrieval import content
from grail.retrieval import content as neighbours
from grail.retrieval.content import nearest
from grail.retrieval.fitting import fit_retriever, later_steps, supports_retrieval
from grail.retrieval.learned import load_retriever
from grail.retrieval.settings import RetrievalSettings
from tests.retrieval.logs import QUICK, everyone, named, ring, ring_items, sequences, travel


@pytest.fixture(scope="module")
def fitted():
    return fit_retriever(ring(), QUICK, 0)


def test_a_saved_retriever_ranks_as_it_did(fitted, tmp_path):
    fitted.save(Store(tmp_path))
    states = everyone(ring(20, seed=1))
    before, after = (one.retrieve(states, Query(5)) for one in (fitted, load_retriever(Store(tmp_path))))
    assert np.array_equal(before.item, after.item) and np.array_equal(before.score, after.score)
    assert {path.suffix for path in tmp_path.iterdir()} == {".json", ".parquet", ".safetensors"}


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("retriever.json", '{"format_version": 99}', "Upgrade"),
        ("trees.json", "", "trees.json is damaged"),
        ("trees.json", "{}", "trees.json is damaged"),
    ],
)
def test_a_folder_that_cannot_be_used_is_explained(fitted, tmp_path, name, text, message):
    fitted.save(Store(tmp_path))
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        load_retriever(Store(tmp_path))


def test_it_works_by_id_on_a_log_with_other_rows_and_new_items(fitted):
    items = pd.concat([pd.DataFrame({"item_id": ["a-new", "b-new"]}), ring_items().iloc[5:]])
    other = sequences([["i10", "i11", "i12"], ["i21", "i20", "i19"], ["i08", "a-new", "b-new"]], items)
    ranking = fitted.retrieve(other.states(np.array([2, 5, 8])), Query(25))
    assert [row[0] for row in named(other, ranking.item[:2])] == ["i12", "i19"]
    assert "b-new" in named(other, ranking.item)[2]
    assert (ranking.item != ABSENT).all()


def test_changed_attributes_are_reported(fitted, caplog):
    fitted.retrieve(everyone(ring(5, items=ring_items().drop(columns="side"))), Query(1))
    assert "side" in caplog.text
    with pytest.raises(InputError, match="'length' held numbers"):
        fitted.retrieve(everyone(ring(5, items=ring_items().assign(length="long"))), Query(1))


def test_a_state_is_ranked_the_same_in_any_batch(fitted):
    log = ring(4, seed=2)
    together = fitted.retrieve(everyone(log), Query(6))
    for row in range(len(log.actions)):
        alone = fitted.retrieve(log.states(np.array([row])), Query(6))
        assert np.array_equal(alone.item[0], together.item[row])
        assert np.array_equal(alone.score[0], together.score[row])
    assert fitted.retrieve(everyone(log)[:0], Query(6)).item.shape == (0, 6)


def test_seen_items_are_left_out_only_where_people_do_not_return(fitted):
    states = everyone(ring(20))
    assert not among(fitted.retrieve(states, Query(30)).item, seen_items(states.history)).any()
    assert (fitted.retrieve(states, Query(30, repeats=True)).item != ABSENT).all()

    log = travel()
    rows = later_steps(log)
    ranking = fit_retriever(log, QUICK, 0).retrieve(log.states(rows), Query(4))
    assert (np.sort(ranking.item) == [ABSENT, 0, 1, 2]).all()
    assert (ranking.item[:, 0] == log.actions["item"].iloc[rows]).mean() > 0.8


def test_counts_come_from_other_people():
    # Every transition occurs once. Counted in sample, it would mark the answer and look certain.
    paths = np.random.default_rng(0).permutation(600).reshape(200, 3).astype(str)
    log = sequences(paths)
    scores = fit_retriever(log, QUICK, 0).retrieve(log.states(later_steps(log)), Query(1)).score
    assert scores.max() < -4


def test_new_items_are_found_by_title_beside_untitled_ones(monkeypatch, tmp_path):
    asked = []

    def embed(texts, model):
        asked.extend(texts)
        return np.eye(100, dtype=np.float32)[[int(text.split()[1]) for text in texts]]

    def log(topics):
        ids = [[f"{topic}-{part}" for part in range(3)] for topic in topics]
        titles = {f"{topic}-{part}": f"topic {topic} part {part}" for topic in topics for part in range(3)}
        items = pd.DataFrame((titles | {"blank": None}).items(), columns=["item_id", "title"])
        return sequences([*ids, ["blank", ids[0][0]]], items)

    monkeypatch.setattr(content, "embed", embed)
    fit_retriever(log(range(80)), RetrievalSettings(trees=30), 0).save(Store(tmp_path))
    asked.clear()
    other = log(range(70, 100))
    rows = later_steps(other)
    top = load_retriever(Store(tmp_path)).retrieve(other.states(rows), Query(2)).item
    found = (top == other.actions[["item"]].to_numpy()[rows]).any(axis=1)
    assert found[20:60].all() and (top != ABSENT).all()
    assert {int(text.split()[1]) for text in asked} == set(range(80, 100))


def test_exact_and_approximate_search_agree_with_brute_force(monkeypatch):
    monkeypatch.setattr(neighbours, "REGION_SIZE", 3)  # so that there are more regions than are probed
    draws = np.random.default_rng(0)
    topics = draws.normal(size=(200, 16)).repeat(50, axis=0)
    vectors = (topics + 0.4 * draws.normal(size=topics.shape)).astype("f")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    truth = np.argsort(-vectors[::20] @ vectors.T, axis=1)[:, 1:6]
    assert among(nearest(vectors, 5, exact_limit=10_000).item[::20], truth).mean() > 0.999
    assert among(nearest(vectors, 5, exact_limit=100).item[::20], truth).mean() > 0.95
    for limit in (0, 100):
        assert nearest(vectors[:2], 2, limit).item.tolist() == [[1, ABSENT], [0, ABSENT]]
    alike = nearest(vectors[[0] * 600], 3, exact_limit=0).item  # which leaves cells empty
    assert (alike != ABSENT).all() and (alike != np.arange(600)[:, None]).all()


def test_stored_neighbours_serve_only_the_same_titles(monkeypatch, tmp_path):
    def log(shift):
        return ring(30, items=ring_items().assign(title=[f"part {(n + shift) % 30}" for n in range(30)]))

    def embed(texts, model):
        angles = np.array([float(text.split()[1]) for text in texts]) ** 2
        return np.column_stack([np.cos(angles), np.sin(angles)]).astype("f")

    monkeypatch.setattr(content, "embed", embed)
    fitted = fit_retriever(log(0), RetrievalSettings(trees=5), 0)
    fitted.save(Store(tmp_path))
    monkeypatch.setattr(content, "nearest", search := Mock(wraps=nearest))
    loaded, states = load_retriever(Store(tmp_path)), everyone(log(0))
    np.testing.assert_array_equal(*(one.retrieve(states, Query(30)).item for one in (loaded, fitted)))
    assert search.call_count == 0
    loaded.retrieve(everyone(log(1)), Query(1))
    assert search.call_count == 1


def test_logs_without_sequences_are_not_supported():
    people_only = load(pd.DataFrame({"person_id": ["a", "b"]}))
    assert supports_retrieval(ring(5)) and supports_retrieval(travel())
    assert not supports_retrieval(people_only)
    assert not supports_retrieval(sequences([["a"], ["b"]] * 10))
    with pytest.raises(InputError, match="no chosen items"):
        fit_retriever(people_only, QUICK, 0)
