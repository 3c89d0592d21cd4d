"""A folder or a bucket of JSON, Parquet and safetensors files, each written whole or not at all."""

import io
import json
import logging
import os
import re
import shutil
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import fsspec
import numpy as np
import pandas as pd
import pyarrow
import safetensors.numpy

from grail.core.errors import Damaged, GrailError, InputError, NotFound
from grail.core.install import require
from grail.core.runtime import stop_after_ctrl_c

PARTIAL = ".partial"
ASIDE = r"replaced-[0-9a-f]{32}"  # holds earlier files while they are replaced, beside a journal of that name
MANIFESTS = ("results.json", "model.json", "events.csv")  # what marks each kind of folder as whole

log = logging.getLogger(__name__)


def json_bytes(value: Any) -> bytes:
    return json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False).encode()


def array_bytes(arrays: Mapping[str, np.ndarray]) -> bytes:
    contiguous = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    return safetensors.numpy.save(contiguous)


class FileFacts(NamedTuple):
    size: int
    modified: float  # in seconds since 1970


class Store:
    """A folder on this machine, or an s3:// prefix, that holds a model or results."""

    def __init__(self, location: str | Path) -> None:
        self.location = str(location)
        if self.location.startswith("s3://"):
            require("cluster")
        try:
            # A cached listing would hide what other processes write.
            self._files, self._root = fsspec.core.url_to_fs(self.location, use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise InputError(
                f"Cannot open {location}: {error}. Give a folder, or an s3:// address."
            ) from error

    def __truediv__(self, name: str) -> "Store":
        return Store(f"{self.location.rstrip('/')}/{name}")

    @property
    def folder(self) -> Path | None:
        """Where it is on this machine, unless it is a bucket."""
        return Path(self._root) if "file" in self._files.protocol else None

    def check_writable(self) -> None:
        """Refuses a place that cannot be written, before long work. It makes no folder."""
        if self.folder is None:
            return
        nearest = next(path for path in (self.folder, *self.folder.parents) if os.path.lexists(path))
        if not nearest.is_dir():
            raise InputError(f"{nearest} is a file, where a folder is needed. Choose another --out.")
        if not os.access(nearest, os.W_OK | os.X_OK):
            raise InputError(f"You may not write in {nearest}. Choose another --out.")

    def exists(self, name: str) -> bool:
        return self._has(self._path(name))

    def names(self) -> list[str]:
        """Every file below this folder, relative to it."""
        return [path.removeprefix(self._root).lstrip("/") for path in self._files.find(self._root)]

    def listing(self) -> dict[str, FileFacts]:
        """As `names`, with each file's size and age."""
        return {
            path.removeprefix(self._root).lstrip("/"): FileFacts(
                facts["size"], facts["mtime"] if self.folder else facts["LastModified"].timestamp()
            )
            for path, facts in self._files.find(self._root, detail=True).items()
            if facts  # it has none if it was removed meanwhile
        }

    def remove(self, name: str) -> None:
        """Removes a file, or a folder with all it holds, if it is there."""
        if self.exists(name):
            self._files.rm(self._path(name), recursive=True)

    def remove_files(self, names: Sequence[str]) -> None:
        """Removes files, in one request where a bucket allows that."""
        if names:
            self._files.rm([self._path(name) for name in names])

    def read_bytes(self, name: str) -> bytes:
        try:
            return bytes(self._files.cat_file(self._path(name)))
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError) as error:
            raise NotFound(
                f"{self.location} has no {name}. Check the path, and that the folder is whole."
            ) from error

    def reading(self, name: str) -> BinaryIO:
        """Opens a file that is too large to hold in memory."""
        file: BinaryIO = self._files.open(self._path(name), "rb")
        return file

    def write_bytes(self, name: str, content: bytes) -> None:
        if "s3" in self._files.protocol:  # an object appears whole or not at all
            self._files.pipe_file(self._path(name), content)
            return
        with self.writing(name) as file:
            file.write(content)

    def create(self, name: str, content: bytes) -> None:
        """Raises `FileExistsError` if the name is taken. Most buckets decide that in the same request."""
        try:
            self._files.pipe_file(self._path(name), content, mode="create")
        except OSError as error:
            code = getattr(error.__cause__, "response", {}).get("Error", {}).get("Code")
            if code == "NotImplemented" and not self.exists(name):
                self.write_bytes(name, content)
            elif code in ("PreconditionFailed", "ConditionalRequestConflict", "NotImplemented"):
                raise FileExistsError(self._path(name)) from error
            else:
                raise

    @contextmanager
    def writing(self, name: str) -> Iterator[BinaryIO]:
        """Opens a file to write in parts. It takes its name only once it is whole."""
        path = self._path(name)
        draft = f"{path}.{uuid.uuid4().hex}{PARTIAL}"
        self._files.makedirs(path.rpartition("/")[0], exist_ok=True)
        try:
            with self._files.open(draft, "wb") as file:
                yield file
                if self.folder:  # or a power cut could leave the name with no content
                    file.flush()
                    os.fsync(file.fileno())
            self._files.mv(draft, path)
        except OSError as error:
            if error.errno and error.filename in (None, draft):  # a full disk's error names no file
                error.filename = path
            raise
        finally:
            if self._has(draft):
                self._files.rm_file(draft)

    def read_json(self, name: str) -> Any:
        try:
            return json.loads(self.read_bytes(name))
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
            raise self.damaged(name, error) from error

    def write_json(self, name: str, value: Any) -> None:
        self.write_bytes(name, json_bytes(value))

    def read_arrays(self, name: str) -> dict[str, np.ndarray]:
        try:
            return safetensors.numpy.load(self.read_bytes(name))
        except safetensors.SafetensorError as error:
            raise self.damaged(name, error) from error

    def write_arrays(self, name: str, arrays: Mapping[str, np.ndarray]) -> None:
        self.write_bytes(name, array_bytes(arrays))

    def read_table(self, name: str) -> pd.DataFrame:
        content = io.BytesIO(self.read_bytes(name))
        try:
            return pd.read_parquet(content)
        except (pyarrow.ArrowException, OSError) as error:
            raise self.damaged(name, "it is not a whole Parquet file") from error

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write_bytes(name, table.to_parquet())

    def read_manifest(self, name: str, newest_format: int) -> dict[str, Any]:
        """Reads the JSON file that marks a stored thing as whole, and checks its format version."""
        manifest: dict[str, Any] = self.read_json(name)
        if not isinstance(manifest, dict) or not isinstance(manifest.get("format_version"), int):
            place = f"{self.location}/{name}"
            raise Damaged(f"{place} was not written by GRAIL. Check the path.", place)
        if manifest["format_version"] > newest_format:
            raise InputError(
                f"{self.location}/{name} has format version {manifest['format_version']}, and this "
                f"GRAIL reads up to {newest_format}. Upgrade GRAIL."
            )
        return manifest

    def damaged(self, name: str, cause: object) -> Damaged:
        place = f"{self.location}/{name}".rstrip("/")
        return Damaged(
            f"{place} is damaged: {str(cause).rstrip('.')}. Copy it again, or make it anew.", place
        )

    @contextmanager
    def decoding(self, name: str = "") -> Iterator[None]:
        """Reports a file as damaged if building something from it fails, though it parsed."""
        try:
            yield
        except GrailError:
            raise
        except KeyError as error:
            raise self.damaged(name, f"it lacks {error}") from error
        except (TypeError, ValueError, IndexError, AttributeError) as error:
            raise self.damaged(name, f"it holds something unexpected ({error})") from error

    def take(self, draft: "Store", manifest: str, stale: Collection[str] = ()) -> None:
        """Moves in all that `draft` holds, and drops `stale`. If that stops midway, it is undone.

        The earlier manifest leaves first and the new one comes last, so a mixture never passes for whole.
        A journal lists the moves, for `recover` to undo them if this process is killed.
        """
        self.recover()
        entries = {name.partition("/")[0] for name in draft.names() if not name.endswith(PARTIAL)}
        aside = f"replaced-{uuid.uuid4().hex}"
        held = [name for name in (manifest, *sorted({*entries, *stale} - {manifest})) if self.exists(name)]
        earlier, new = self._movable(held), draft._movable([*sorted(entries - {manifest}), manifest])
        stop_after_ctrl_c()
        moves = [(self._path(name), self._path(f"{aside}/{name}")) for name in earlier]
        moves += [(draft._path(name), self._path(name)) for name in new]
        begun = []
        try:
            self.write_json(f"{aside}.json", {"manifest": manifest, "earlier": earlier, "new": new})
            for source, target in moves:
                begun.append((source, target))
                self._move(source, target)
        except BaseException:
            for source, target in reversed(begun):
                if self._has(target):
                    self._move(target, source)
            self._discard(aside)
            raise
        self._discard(aside)

    def interrupted(self) -> list[str]:
        """The replacements here that were begun and not cleared away."""
        names = {name.removesuffix(".json") for name in self._entries()}
        return sorted(name for name in names if re.fullmatch(ASIDE, name))

    def recover(self) -> None:
        """Puts back what a killed `take` had moved aside. Only the folder's one writer may call it."""
        for aside in self.interrupted():
            if not (journal := self._journal(aside)):
                continue
            manifest, earlier, new = journal
            if self.exists(manifest) and not self.exists(f"{aside}.json"):
                log.warning(
                    "%s/%s holds earlier results. Delete it if you do not need them.", self.location, aside
                )
                continue
            if not self.exists(manifest):  # with it, either no move was made or all were
                for name in set(new) - set(earlier):
                    self.remove(name)
                for name in reversed(earlier):
                    if self.exists(f"{aside}/{name}"):
                        self.remove(name)
                        self._move(self._path(f"{aside}/{name}"), self._path(name))
                log.warning(
                    "A command was killed while it moved results into %s. That has been undone.",
                    self.location,
                )
            self._discard(aside)

    def _journal(self, aside: str) -> tuple[str, list[str], list[str]] | None:
        """The manifest's name, and the names that were to move out and in."""
        if not self.exists(file := f"{aside}.json"):  # GRAIL 0.1.0 kept none, and moved the manifest first
            held = (self / aside)._entries()
            manifest = next((name for name in MANIFESTS if name in held), None)
            if manifest is None:
                return None
            return manifest, (self / aside)._movable([manifest, *sorted(set(held) - {manifest})]), []
        with self.decoding(file):
            stored = self.read_json(file)
            names = [stored["manifest"], *stored["earlier"], *stored["new"]]
            if not all(self._is_within(name) and self._is_within(f"{aside}/{name}") for name in names):
                raise self.damaged(file, "it names a file outside its folder")
            return stored["manifest"], stored["earlier"], stored["new"]

    def _is_within(self, name: str) -> bool:
        if {"", ".", ".."} & set(name.split("/")):
            return False
        return not self.folder or (self.folder / name).parent.resolve().is_relative_to(self.folder.resolve())

    def _discard(self, aside: str) -> None:
        self.remove(aside)
        self.remove(f"{aside}.json")

    def write_together(self, files: Mapping[str, bytes], manifest: str, stale: Collection[str] = ()) -> None:
        """Writes all of the files or none, as `take` does it."""
        draft = self / f"draft{PARTIAL}"
        draft.remove("")  # a killed command's
        try:
            for name, content in files.items():
                draft.write_bytes(name, content)
            self.take(draft, manifest, stale)
        finally:
            draft.remove("")

    def upload(self, folder: Path) -> None:
        """Copies in a local folder that another library has written."""
        Store(folder)._copy_to(self)

    def download(self, folder: Path) -> None:
        self._copy_to(Store(folder))

    def _copy_to(self, other: "Store") -> None:
        """Not fsspec's own copy, which reads the brackets in a name such as `run [2]` as a pattern."""
        for name in self.names():
            other._files.makedirs(other._path(name).rpartition("/")[0], exist_ok=True)
            with self.reading(name) as source, other._files.open(other._path(name), "wb") as target:
                shutil.copyfileobj(source, target)

    def _entries(self) -> list[str]:
        """The files and folders directly in this one."""
        try:
            return [path.rstrip("/").rpartition("/")[2] for path in self._files.ls(self._root, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []

    def _movable(self, entries: Sequence[str]) -> list[str]:
        if self.folder:
            return list(entries)
        names = self.names()  # a bucket has no folders to move
        return [name for entry in entries for name in names if name.partition("/")[0] == entry]

    def _move(self, source: str, target: str) -> None:
        self._files.makedirs(target.rpartition("/")[0], exist_ok=True)
        self._files.mv(source, target)

    def _has(self, path: str) -> bool:
        # On a local disk, fsspec takes a Ctrl-C to mean that the file is missing.
        return Path(path).exists() if "file" in self._files.protocol else bool(self._files.exists(path))

    def _path(self, name: str) -> str:
        return f"{self._root}/{name}"
