import numpy as np
import pandas as pd
import pytest

from grail.core.errors import GrailError, InputError
from grail.core.records import ABSENT, DECLINED, States
from grail.core.retrieval import Query
from grail.logs.reading import load
from grail.retrieval.baselines import (
    PopularityRetriever,
    RandomRetriever,
    ReplayRetriever,
    TransitionRetriever,
)
from grail.retrieval.counts import Counts
from grail.retrieval.custom import CallableRetriever, import_recommender
from grail.retrieval.fitting import fit_retriever
from tests.retrieval.logs import QUICK, everyone, named, ring, sequences


def test_counts_rank_as_worked_out_by_hand():
    log = sequences(["ab", "ab", "ac", "ed", "ed", "ed", "ec", "ed"])
    counts, states = Counts.of(log), log.states(np.array([0, 1]))

    def top(retriever):
        return ["".join(row) for row in named(log, retriever.retrieve(states, Query(3)).item)]

    assert top(PopularityRetriever(counts, repeats=False)) == ["eab", "dbc"]
    assert top(TransitionRetriever(counts, repeats=False)) == ["eab", "bcd"]


@pytest.mark.parametrize(
    "make",
    [
        lambda log: PopularityRetriever(Counts.of(log), True),
        lambda log: TransitionRetriever(Counts.of(log), True),
        lambda log: RandomRetriever(0),
        lambda log: CallableRetriever(lambda *_: log.tables.items.index),
        lambda log: fit_retriever(log, QUICK, 0),
    ],
)
def test_every_retriever_returns_all_that_a_query_allows_and_no_more(make):
    log = ring(20)
    states = everyone(log)
    ranking = make(log).retrieve(states, Query(8, np.arange(30) % 5 == 0, repeats=False))
    for items, scores, history in zip(ranking.item, ranking.score, states.history.item, strict=True):
        expected = set(range(0, 30, 5)) - set(history)
        assert set(items[: len(expected)]) == expected and (items[len(expected) :] == ABSENT).all()
        assert list(scores) == sorted(scores, reverse=True)


def test_the_random_retriever_is_uniform_and_keyed():
    states = everyone(ring(600))
    items = RandomRetriever(0).retrieve(states, Query(2)).item
    assert np.abs(np.bincount(items.ravel()) - 200).max() < 60
    assert np.array_equal(RandomRetriever(0).retrieve(states[7:9], Query(2)).item, items[7:9])


@pytest.fixture
def slate_log():
    steps = [
        ("p", 1, "ab", "a"),
        ("p", 1, "cde", ""),
        ("p", 1, "ea", "e"),
        ("p", 2, "bd", "d"),
        ("q", 1, "dc", ""),
    ]
    rows = [
        (person, session, step, position, item, int(item == chosen))
        for step, (person, session, slate, chosen) in enumerate(steps)
        for position, item in enumerate(slate, start=1)
    ]
    return load(pd.DataFrame(rows, columns=["person_id", "session", "step", "position", "item_id", "chosen"]))


def test_replay_gives_each_logged_state_its_own_slate(slate_log):
    choices = slate_log.choices()
    replayed = ReplayRetriever(slate_log).slates(choices.states)
    assert all(np.array_equal(array, getattr(choices.slates, name)) for name, array in vars(replayed).items())
    ranking = ReplayRetriever(slate_log).retrieve(choices.states, Query(2, np.arange(5) != 2))
    assert list(map("".join, named(slate_log, ranking.item))) == ["ab", "de", "ea", "bd", "d"]


@pytest.mark.parametrize("choice", [1, DECLINED])
def test_replay_goes_on_whatever_is_chosen_and_stops_with_the_session(slate_log, choice):
    replay, states, shown = ReplayRetriever(slate_log), slate_log.states(np.array([0, 4])), []
    for _ in range(4):
        slates = replay.slates(states)
        shown.append(list(map("".join, named(slate_log, slates.item))))
        states = states.after(slates, np.full(2, choice))
    assert shown == [["ab", "dc"], ["cde", ""], ["ea", ""], ["", ""]]


def test_replay_needs_slates_and_their_own_people(slate_log):
    with pytest.raises(InputError, match="no slates"):
        ReplayRetriever(ring(5))
    history = slate_log.states(np.array([1])).history
    with pytest.raises(InputError, match="their own log"):
        ReplayRetriever(slate_log).slates(States(slate_log.tables, np.array([1]), history))


def test_a_function_is_told_the_person_their_history_and_what_is_allowed():
    log, calls = sequences(["abcd"]), []

    def recommend(*arguments):
        calls.append(arguments)
        return ["a", "d", "d", "c"]

    ranking = CallableRetriever(recommend, repeats=False).retrieve(log.states(np.array([2])), Query(2))
    assert calls == [({"person_id": "p0000"}, ["a", "b"], ["c", "d"], 2)]
    assert named(log, ranking.item) == [["d", "c"]]


@pytest.mark.parametrize(
    ("recommend", "message"),
    [
        (lambda *_: ["a", "z"], "'z', which is not an item"),
        (lambda *_: None, "returned NoneType"),
        (lambda *_: "ab", "returned str"),
        (lambda *_: {"a", "b"}, "returned set"),
        (lambda *_: 1 / 0, "p0000.*ZeroDivisionError"),
    ],
)
def test_a_faulty_function_is_explained(recommend, message):
    with pytest.raises(GrailError, match=message):
        CallableRetriever(recommend).retrieve(everyone(sequences(["ab"])), Query(2))


def test_a_function_is_loaded_by_file_or_module(tmp_path):
    path = tmp_path / "mine.py"
    path.write_text("TOP = 1\ndef recommend(person, history, allowed, count):\n    return allowed[:TOP]\n")
    assert import_recommender(f"{path}:recommend")({}, [], ["a", "b"], 2) == ["a"]
    assert import_recommender("tests.retrieval.logs:ring") is ring
    problems = {
        str(path): "file.py:function",
        f"{path}:other": "no function",
        "absent.py:f": "does not exist",
    }
    for name, message in problems.items():
        with pytest.raises(InputError, match=message):
            import_recommender(name)
