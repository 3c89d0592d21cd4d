"""The source code that a user's recommender runs, so that a job can tell when it has changed."""

import ast
import hashlib
import sys
import uuid
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path

from grail.core.revisions import digest
from grail.retrieval.custom import Recommend

INSTALLED = {"site-packages", "dist-packages"}


def recommender_revision(recommender: str | Recommend | None) -> str | None:
    """Call it once the recommender is loaded, since loading may add to the path that imports search.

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
