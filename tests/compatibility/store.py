"""Stores each kind of result and model in today's formats, with what they give, where that is missing.

python -m tests.compatibility.store

Each module of `kinds` has `write()`, which fills the working folder, and `answers(folder)`, which gives
tables from what was stored there. Both run in that folder, so that no path of this machine is stored.
"""

import contextlib
import importlib
import pkgutil
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.worlds import save

STORED = Path(__file__).with_name("stored")
RELEASES = ["0.1.0", "unreleased"]  # that wrote the folders whose names start with 1, 2 and so on
KINDS = [module.name for module in pkgutil.iter_modules([Path(__file__).with_name("kinds")])]


def release_of(folder):
    return RELEASES[int(folder.name.partition("-")[0]) - 1]


def answers(folder):
    """They come from a copy, since opening a cache or a cluster's store may write to it."""
    with TemporaryDirectory() as scratch, contextlib.chdir(shutil.copytree(folder, Path(scratch, "copy"))):
        return _kind(folder).answers(Path())


def store(folder):
    with TemporaryDirectory() as scratch:
        with contextlib.chdir(scratch):
            _kind(folder).write()
        shutil.copytree(scratch, folder, ignore=shutil.ignore_patterns("report.html"))
    save(answers(folder), folder / "expected")
    print(f"Wrote {folder}")


def _kind(folder):
    return importlib.import_module(f"tests.compatibility.kinds.{folder.name.partition('-')[2] or 'run'}")


if __name__ == "__main__":
    for kind in KINDS:
        if not (missing := STORED / f"{len(RELEASES)}-{kind}".removesuffix("-run")).exists():
            store(missing)
