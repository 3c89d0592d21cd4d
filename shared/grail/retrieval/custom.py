"""A user's own recommender: loading it, calling it, and telling when its code has changed."""

import ast
import hashlib
import runpy
import sys
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from grail.core.errors import GrailError, InputError
from grail.core.pretrained import digest
from grail.core.records import ABSENT, States
from grail.core.retrieval import Query, Ranking, seen_items

# (person, history, allowed, count) to item ids, best first
Recommend = Callable[[dict[str, Any], list[str], list[str], int], Iterable[str]]

INSTALLED = {"site-packages", "dist-packages"}


@dataclass(frozen=True)
class CallableRetriever:
    """Asks a function about one person at a time. Items that the query does not allow are passed over."""

    recommend: Recommend
    repeats: bool = True

    def retrieve(self, states: States, query: Query) -> Ranking:
        ids = states.tables.items.index
        names, permitted = ids.to_numpy(), query.allowed_of(len(ids))
        row_of = {name: row for row, name in enumerate(names)}
        repeats = self.repeats if query.repeats is None else query.repeats
        people = states.tables.people.iloc[states.person].reset_index().to_dict("records")
        item = np.full((len(states), query.count), ABSENT)
        score = np.full(item.shape, -np.inf)
        histories = zip(people, states.history.item, seen_items(states.history), strict=True)
        for row, (person, chosen, seen) in enumerate(histories):
            allowed = permitted.copy()
            allowed[seen[seen != ABSENT]] &= repeats
            answer = self._ask(person, names[chosen[chosen != ABSENT]], names[allowed], query.count)
            rows = _rows(answer, row_of)
            ranks = np.flatnonzero(allowed[rows])[: query.count]
            item[row, : len(ranks)], score[row, : len(ranks)] = rows[ranks], -ranks
        return Ranking(item, score)

    def _ask(self, person: dict[str, Any], history: np.ndarray, allowed: np.ndarray, count: int) -> list[str]:
        try:
            answer = self.recommend(person, history.tolist(), allowed.tolist(), count)
            if isinstance(answer, Iterable) and not isinstance(answer, str | bytes | Set | Mapping):
                return [str(item) for item in answer]
        except Exception as error:
            raise GrailError(
                f"Your recommender failed for the person '{person['person_id']}' with {error!r}. It is "
                "called as recommend(person, history, allowed, count)."
            ) from error
        raise InputError(
            f"Your recommender returned {type(answer).__name__}. Return a list of item ids, best first."
        )


def import_recommender(name: str) -> Recommend:
    """Runs the code that `file.py:function` or `module:function` names. Never pass it text from a file."""
    source, _, function = name.rpartition(":")
    if not source or not function.isidentifier():
        raise InputError(f"Name the recommender as file.py:function or module:function, not '{name}'.")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"{source} does not exist. Check the path of the recommender.")
    try:
        found = runpy.run_path(source).get(function) if source.endswith(".py") else resolve_name(name)
    except Exception as error:
        raise InputError(f"Cannot load the recommender '{name}': {error!r}") from error
    if not callable(found):
        raise InputError(f"{source} has no function '{function}'. Check the name of the recommender.")
    return found


def _rows(answer: list[str], row_of: dict[str, int]) -> np.ndarray:
    if unknown := [item for item in answer if item not in row_of]:
        raise InputError(
            f"Your recommender returned '{unknown[0][:60]}', which is not an item. Return ids from `allowed`."
        )
    return np.array([row_of[item] for item in dict.fromkeys(answer)], dtype=int)


def recommender_revision(recommender: str | Recommend | None) -> str | None:
    """A digest of the recommender's code. Call it after loading, which may add to the path of imports.

    It covers the named file or package, and all that this imports: the user's own code by its text, and an
    installed library by when it was installed. A function object has no source that could vouch for its
    state, so each call gives it a new revision.
    """
    if recommender is None:
        return None
    if not isinstance(recommender, str):
        return uuid.uuid4().hex
    source = recommender.rpartition(":")[0]
    waiting = [Path(source)] if source.endswith(".py") else _files(source.partition(".")[0], is_own=True)
    if not waiting:
        return uuid.uuid4().hex
    found: dict[str, str] = {}
    imported = {*sys.stdlib_module_names, "grail"}
    while waiting:
        path = waiting.pop()
        found[str(path.resolve())] = hashlib.sha256(content := path.read_bytes()).hexdigest()
        for name in set(_imports(content) if path.suffix == ".py" else ()) - imported:
            imported.add(name)
            waiting += _files(name)
            found |= {str(place): str(place.stat().st_mtime_ns) for place in _installed(name)}
    return digest([recommender, found])


def _imports(source: bytes) -> Iterator[str]:
    """Top-level names, wherever in the file they are imported."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # then it cannot have been run
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _files(name: str, *, is_own: bool = False) -> list[Path]:
    """The code of a module or of a whole package."""
    places = [place for place in _places(name) if is_own or not INSTALLED & set(place.parts)]
    found = (file for place in places for file in (place.rglob("*") if place.is_dir() else [place]))
    return [file for file in found if file.suffix in (".py", ".so", ".pyd") and file.is_file()]


def _installed(name: str) -> list[Path]:
    places = [place for place in _places(name) if INSTALLED & set(place.parts)]
    files = (place / "__init__.py" if place.is_dir() else place for place in places)
    return [file for file in files if file.is_file()]


def _places(name: str) -> list[Path]:
    try:
        spec = find_spec(name)
    except ValueError:  # it was made in memory, as a notebook's __main__ is
        return []
    if spec is None:
        return []
    return [Path(place) for place in spec.submodule_search_locations or filter(None, [spec.origin])]
