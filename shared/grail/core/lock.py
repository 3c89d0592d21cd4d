"""The lock on --out, which lets one command at a time write a folder or a file."""

import functools
import hashlib
import inspect
import logging
import math
import os
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from filelock import FileLock, Timeout

from grail.core.errors import GrailError, InputError, InUse, NotFound
from grail.core.store import MANIFESTS, Store, json_bytes

BUSY = "Another command is writing to {}. Wait for it to end, or choose another --out."
LEASE_SECONDS = 60.0
RENEWALS = 6  # in that time

LOCK = ".grail.lock"

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Lock = Callable[[str | Path], AbstractContextManager[None]]

log = logging.getLogger(__name__)


@contextmanager
def locked(out: str | Path) -> Iterator[None]:
    """Holds a folder or a bucket's prefix, and first undoes a replacement that was killed midway there."""
    store = Store(out)
    store.check_writable()
    with _holding(store.folder / LOCK, out) if store.folder else leased(store / LOCK, out):
        store.recover()
        yield


def recover(folder: str | Path) -> None:
    """Undoes a replacement that was killed midway, so that a reader can open the earlier results."""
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
    """Locks a file, which the system releases however the process ends. Leaves no file or empty folder."""
    made = [folder for folder in path.parents if not folder.exists()]
    lock = FileLock(path, blocking=False)
    try:
        lock.acquire()
    except Timeout:
        raise InUse(BUSY.format(out)) from None
    try:
        yield
    finally:
        if os.name == "posix":  # while it is held, or the next holder's file could be the one removed
            path.unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):  # from the first that is not empty
            for folder in made:
                folder.rmdir()


@contextmanager
def leased(leases: Store, out: str | Path) -> Iterator[None]:
    """Locks a bucket by a lease that is renewed until the end. Leases are numbered, and the newest counts."""
    holder, ended = uuid.uuid4().hex, threading.Event()
    with _sign_of_life(holder):
        name = _claim(leases, holder, out)
        renewing = threading.Thread(target=_renew, args=(leases, name, holder, ended), daemon=True)
        renewing.start()
        try:
            yield
        finally:
            ended.set()
            renewing.join()
            if is_ours := _holds(leases, holder):
                leases.remove("")
    if not is_ours:
        raise GrailError(
            f"This command lost touch with {out} for {LEASE_SECONDS:.0f} seconds, and another wrote there "
            "meanwhile. The results may be mixed, so repeat one of them with --overwrite."
        )


def _claim(leases: Store, holder: str, out: str | Path) -> str:
    busy = BUSY.format(out)
    number, last = _newest(leases)
    if last and (left := last["until"] - time.time()) > 0 and not _was_killed_here(last["holder"]):
        raise InUse(f"{busy} If it was killed on another machine, try again in {math.ceil(left)} seconds.")
    try:
        leases.create(name := f"{number + 1}.json", _lease(holder))
    except FileExistsError:
        raise InUse(busy) from None
    return name


def _renew(leases: Store, name: str, holder: str, ended: threading.Event) -> None:
    while not ended.wait(LEASE_SECONDS / RENEWALS):
        try:
            if not _holds(leases, holder):
                return
            leases.write_bytes(name, _lease(holder))
        except Exception as error:  # each kind of bucket has its own, and the next try may succeed
            log.warning("Warning: could not renew the lock in %s: %s", leases.location, error)


def _lease(holder: str) -> bytes:
    return json_bytes({"holder": holder, "until": time.time() + LEASE_SECONDS})


def _holds(leases: Store, holder: str) -> bool:
    return _newest(leases)[1].get("holder") == holder


def _newest(leases: Store) -> tuple[int, dict[str, Any]]:
    stems = (name.removesuffix(".json") for name in leases.names())
    number = max((int(stem) for stem in stems if stem.isdecimal()), default=0)
    try:
        return number, leases.read_json(f"{number}.json")
    except NotFound:  # there is none, or it has just been given up
        return 0, {}


@contextmanager
def _sign_of_life(holder: str) -> Iterator[None]:
    """A local lock, by which a command on the same machine need not wait out a killed holder's lease."""
    try:
        with FileLock(_local_path(holder)):
            yield
    finally:
        _local_path(holder).unlink(missing_ok=True)


def _was_killed_here(holder: str) -> bool:
    if not _local_path(holder).exists():
        return False
    try:
        with FileLock(_local_path(holder), blocking=False):
            return True
    except (Timeout, PermissionError):  # it lives, or is another account's
        return False


def _local_path(holder: str) -> Path:
    return Path(tempfile.gettempdir(), f"grail-{hashlib.sha256(holder.encode()).hexdigest()[:32]}.lock")
