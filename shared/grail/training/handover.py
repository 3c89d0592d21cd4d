"""Handing slates and settings to training processes, through a temporary folder."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from grail.core.records import Choices, History, Slates, States
from grail.core.store import Store
from grail.logs.dataset import load_tables, save_tables
from grail.training.descent import branch, nest


@contextmanager
def handed_over(task: Mapping[str, Any], choices: Choices, scratch: Store | None) -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="grail-") as folder:
        store, states = Store(folder), choices.states
        save_tables(states.tables, store)
        arrays = nest(history=vars(states.history), slates=vars(choices.slates))
        store.write_arrays("choices.safetensors", dict(arrays, person=states.person, chosen=choices.chosen))
        store.write_json(
            "task.json",
            {"task": task, "can_decline": choices.can_decline, "scratch": scratch and scratch.location},
        )
        yield Path(folder)


def take_over(folder: Path) -> tuple[dict[str, Any], Choices, Store | None]:
    store = Store(folder)
    given, arrays = store.read_json("task.json"), store.read_arrays("choices.safetensors")
    states = States(load_tables(store), arrays["person"], History(**branch(arrays, "history")))
    choices = Choices(states, Slates(**branch(arrays, "slates")), arrays["chosen"], given["can_decline"])
    return given["task"], choices, Store(given["scratch"]) if given["scratch"] else None
