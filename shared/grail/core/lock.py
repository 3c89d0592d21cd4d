"""The lock on --out, which lets one command at a time write a folder or a file."""

import functools
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

from filelock import FileLock, Timeout

from grail.core.errors import InputError, InUse
from grail.core.lease import leased
from grail.core.store import MANIFESTS, Store

LOCK = ".grail.lock"

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Lock = Callable[[str | Path], AbstractContextManager[None]]


@contextmanager
def locked(out: str | Path) -> Iterator[None]:
    """Holds a folder or a bucket's prefix, and first undoes a replacement that was killed midway there."""
    store = Store(out)
    store.check_writable()
    with _holding(store.folder / LOCK, out) if store.folder else leased(store / LOCK, out):
        store.recover()
        yield


def recover(folder: str | Path) -> None:
    """For a reader, so that results that a killed command was replacing open without another command."""
    store = Store(folder)
    if not any(map(store.exists, MANIFESTS)) and store.interrupted():
        with suppress(InputError), locked(folder):  # in use or read-only, which reading it will show
            pass


@contextmanager
def locked_file(out: str | Path) -> Iterator[None]:
    """Holds one file. Other commands may write others in its folder."""
    path = Path(out).absolute()
    if path.exists() and not path.is_file():  # which the command is about to refuse
        yield
        return
    Store(path.parent).check_writable()
    with _holding(path.parent / f".{path.name}{LOCK}", out):
        yield


def locks_out(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Holds the folder in the function's argument `out` for as long as it runs."""
    return _locking(function, locked)


def locks_out_file(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Holds the file in the function's argument `out`, if one is given, for as long as it runs."""
    return _locking(function, locked_file)


def _locking(function: Callable[Arguments, Returned], lock: Lock) -> Callable[Arguments, Returned]:
    @functools.wraps(function)
    def holding(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        given = inspect.signature(function).bind(*args, **kwargs).arguments
        writes = given.get("out") is not None and not given.get("dry_run")
        with lock(given["out"]) if writes else nullcontext():
            return function(*args, **kwargs)

    return holding


@contextmanager
def _holding(path: Path, out: str | Path) -> Iterator[None]:
    """The system releases it when the process ends, however it ends. It leaves no file or empty folder."""
    made = [folder for folder in path.parents if not folder.exists()]
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InUse(
            f"Another command is writing to {out}. Wait for it to end, or choose another --out."
        ) from None
    try:
        yield
    finally:
        if os.name == "posix":  # while it is held, or the next holder's file could be the one removed
            path.unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # from the first that is not empty
            for folder in made:
                folder.rmdir()
