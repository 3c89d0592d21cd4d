"""A Ctrl-C counts even where a library swallows it."""

import os
import signal
from contextlib import suppress

import pytest

from grail.core import runtime
from grail.core.progress import meter, track
from grail.core.store import Store


@pytest.fixture
def swallow_ctrl_c(monkeypatch):
    monkeypatch.setattr(runtime, "_was_pressed", False)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    runtime.remember_ctrl_c()

    def swallow():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGINT)

    yield swallow
    signal.signal(signal.SIGINT, earlier)


def test_work_stops_at_its_next_step(swallow_ctrl_c):
    done = []
    with pytest.raises(KeyboardInterrupt):
        for step in track(range(3), "Working"):
            swallow_ctrl_c()
            done.append(step)
    assert done == [0]


def test_waiting_for_work_elsewhere_stops(swallow_ctrl_c):
    with meter("Waiting") as show:
        show(0, 2)
        swallow_ctrl_c()
        with pytest.raises(KeyboardInterrupt):
            show(1, 2)


def test_earlier_results_are_not_replaced(swallow_ctrl_c, tmp_path):
    store = Store(tmp_path)
    store.write_together({"results.json": b"earlier"}, "results.json")
    swallow_ctrl_c()
    with pytest.raises(KeyboardInterrupt):
        store.write_together({"results.json": b"later"}, "results.json")
    assert store.names() == ["results.json"] and store.read_bytes("results.json") == b"earlier"


def test_an_interrupted_look_does_not_report_a_file_missing(tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    store = Store(tmp_path)
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr(os, "stat", interrupted)
        store.exists("results.json")
