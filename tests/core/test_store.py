import itertools

import pytest

from grail.core.errors import InputError
from grail.core.lock import locked, recover
from grail.core.store import Store


def test_a_failed_write_leaves_the_earlier_file_whole(tmp_path):
    store = Store(tmp_path)
    store.write_bytes("results", b"old")
    with pytest.raises(OSError, match="full"), store.writing("results") as file:
        file.write(b"half of the n")
        raise OSError("the disk is full")
    assert store.names() == ["results"]
    assert store.read_bytes("results") == b"old"


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    store = Store(tmp_path)
    store.write_json("model.json", {"format_version": 2})
    with pytest.raises(InputError, match="Upgrade GRAIL"):
        store.read_manifest("model.json", 1)


OLD = {
    "results.json": b"old",
    "model/a": b"old",
    "model/gone": b"old",
    "stale/b": b"old",
    "notes.txt": b"mine",
}
NEW = {"results.json": b"new", "model/a": b"new", "model/c": b"new", "report.html": b"new"}


def filled(store, files):
    for name, content in files.items():
        store.write_bytes(name, content)
    return store


def held(store):
    return {name: store.read_bytes(name) for name in store.names() if not name.startswith("draft/")}


@pytest.mark.parametrize("bucket", ["", "memory://"], ids=["folder", "bucket"])
@pytest.mark.parametrize("is_done", [False, True], ids=["before a move", "after a move"])
def test_a_replacement_that_stops_at_any_move_is_undone(tmp_path, monkeypatch, bucket, is_done):
    out = filled(Store(f"{bucket}{tmp_path}"), OLD)
    draft, move = filled(out / "draft", NEW), Store._move
    for last in itertools.count():
        moves = itertools.count()

        def interrupted(self, source, target, last=last, moves=moves):
            stops = next(moves) == last
            if is_done or not stops:
                move(self, source, target)
            # What a killed process would leave never passes for whole while it is a mixture.
            assert not out.exists("results.json") or {out.read_bytes("results.json")} == {
                content for name, content in held(out).items() if name in OLD | NEW
            } - {b"mine"}
            if stops:
                raise KeyboardInterrupt

        monkeypatch.setattr(Store, "_move", interrupted)
        try:
            out.take(draft, "results.json", stale=["stale"])
            break
        except KeyboardInterrupt:
            assert (held(out), held(draft)) == (OLD, NEW)
    assert last >= 6 and held(out) == NEW | {"notes.txt": b"mine"}


def test_brackets_in_a_folders_name_are_not_a_pattern(tmp_path):
    filled(Store(tmp_path / "made [1]"), NEW)
    store = Store(tmp_path / "run [2]")
    store.upload(tmp_path / "made [1]")
    store.download(tmp_path / "copy [3]")
    assert held(Store(tmp_path / "copy [3]")) == NEW


def killed_at_each_change(monkeypatch, store, action):
    """What the folder holds before each file or folder is moved or removed, as a kill would leave it."""
    states = []

    def watched(method):
        def call(*arguments):
            states.append({name: store.read_bytes(name) for name in store.names()})
            return method(*arguments)

        return call

    with monkeypatch.context() as patch:
        patch.setattr(Store, "_move", watched(Store._move))
        patch.setattr(Store, "remove", watched(Store.remove))
        action()
    return states


@pytest.mark.parametrize("bucket", ["", "memory://"], ids=["folder", "bucket"])
@pytest.mark.parametrize("before", [OLD, {"notes.txt": b"mine"}], ids=["replacing", "first results"])
def test_a_kill_at_any_move_is_recovered_and_so_is_a_kill_in_that(tmp_path, monkeypatch, bucket, before):
    out = filled(Store(f"{bucket}{tmp_path}/out"), before)
    draft, places, ends = filled(out / "draft", NEW), itertools.count(), []
    for state in killed_at_each_change(monkeypatch, out, lambda: out.take(draft, "results.json", ["stale"])):
        whole = NEW | {"notes.txt": b"mine"} if state.get("results.json") == b"new" else before
        left = filled(Store(f"{bucket}{tmp_path}/{next(places)}"), state)
        for again in killed_at_each_change(monkeypatch, left, left.recover):
            with locked(place := f"{bucket}{tmp_path}/{next(places)}"):
                filled(Store(place), again)
            with locked(place):
                pass
            assert held(Store(place)) == whole
        assert held(left) == whole
        ends.append(whole == before)
    assert sum(ends) >= 3 and not ends[-1]


def test_files_put_aside_with_no_journal_are_kept_beside_later_results(tmp_path, caplog):
    both = OLD | {f"replaced-{'a' * 32}/results.json": b"the only copy"}
    out = filled(Store(tmp_path), both)
    out.recover()
    assert held(out) == both
    assert "holds earlier results" in caplog.text


def test_files_put_aside_with_no_journal_come_back_for_a_reader(tmp_path):
    aside = f"replaced-{'a' * 32}"
    mixed = {f"{aside}/{name}": content for name, content in OLD.items() if name != "notes.txt"}
    out = filled(Store(tmp_path), mixed | {"model/c": b"new", "notes.txt": b"mine", "replaced-1/x": b"mine"})
    recover(tmp_path)
    assert held(out) == OLD | {"replaced-1/x": b"mine"}


@pytest.mark.parametrize("name", ["../mine", "link/mine", ""])
def test_a_journal_cannot_remove_what_is_outside_its_folder(tmp_path, name):
    (tmp_path / "mine").write_text("mine")
    out = Store(tmp_path / "out")
    out.write_json(f"replaced-{'a' * 32}.json", {"manifest": "results.json", "earlier": [], "new": [name]})
    (tmp_path / "out/link").symlink_to(tmp_path)
    with pytest.raises(InputError, match="outside its folder"):
        out.recover()
    assert (tmp_path / "mine").exists()
