"""A stored retriever holds moves, and nothing that links one person's moves into a session."""

import pandas as pd

from grail.core.retrieval import Query
from grail.core.store import Store
from grail.logs.reading import load
from grail.retrieval.fitting import fit_retriever
from grail.retrieval.learned import load_retriever
from tests.compatibility.store import STORED
from tests.retrieval.logs import QUICK, everyone, sequences

USUAL = [list("abcd")] * 5


def stored(sessions, folder):
    fit_retriever(sequences(sessions), QUICK, 0).counts.save(Store(folder))
    return {path.stem: pd.read_parquet(path).to_dict("list") for path in folder.glob("*.parquet")}


def test_different_sessions_with_the_same_moves_are_stored_alike(tmp_path):
    ours = stored([*USUAL, *[list("pqmrs")] * 4, *[list("tumvw")] * 4], tmp_path / "ours")
    crossed = stored([*USUAL, *[list("pqmvw")] * 4, *[list("tumrs")] * 4], tmp_path / "crossed")
    assert ours == crossed and sum(ours["moves"]["count"]) == 5 * 4 + 8 * 5


def test_what_five_people_share_is_kept(tmp_path):
    ours = stored([*[list("pqmrs")] * 5, *[list("tumvw")] * 5], tmp_path / "ours")
    crossed = stored([*[list("pqmvw")] * 5, *[list("tumrs")] * 5], tmp_path / "crossed")
    assert ours["moves"] == crossed["moves"]
    assert all(ours[name] != crossed[name] for name in ("moves-by-previous", "together"))


def test_one_persons_habit_is_not_taken_for_many_peoples(tmp_path):
    habit, plain = stored([*USUAL, list("xyz" * 8)], tmp_path / "habit"), stored(USUAL, tmp_path / "plain")
    assert all(habit[name] == plain[name] for name in ("moves-by-previous", "depths"))
    assert max(habit["moves-by-depth"]["current"]) == max(plain["moves-by-depth"]["current"])


def test_a_retriever_of_the_first_format_can_be_saved_again(tmp_path):
    first, states = load_retriever(Store(STORED / "1/run/model/retriever")), everyone(load(STORED / "1/log"))
    first.save(Store(tmp_path))
    before, after = (one.retrieve(states, Query(4)) for one in (first, load_retriever(Store(tmp_path))))
    assert (before.item == after.item).all() and (before.score == after.score).all()
