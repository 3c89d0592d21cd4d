import pytest

from grail.core.errors import InputError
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
