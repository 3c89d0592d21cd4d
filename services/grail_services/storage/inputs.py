"""Uploads, under ids that their content decides."""

import hashlib
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from grail.core.errors import InputError, NotFound
from grail.core.store import Store
from grail.jobs import model
from grail.logs import dataset
from grail.logs.reading import load
from grail_services.storage.ids import DATA, FILE, MODEL, checked, make_id

FORMAT_VERSION = 1
FILE_MANIFEST = "file.json"
MANIFESTS = {DATA: dataset.MANIFEST, MODEL: model.MANIFEST, FILE: FILE_MANIFEST}


class Inputs:
    def __init__(self, store: Store) -> None:
        self.store = store

    def add_data(self, folder: Path) -> str:
        """The log takes the folder's name."""
        data_id = _content_id("data", folder, folder.name)
        if not self.store.exists(f"{data_id}/{dataset.MANIFEST}"):
            with without_prefix(folder.parent):
                dataset.save_dataset(load(folder), self.store / data_id)
        return data_id

    def add_model(self, folder: Path) -> str:
        model_id, local = _content_id("model", folder), Store(folder)
        if not self.store.exists(f"{model_id}/{model.MANIFEST}"):
            with without_prefix(folder.parent):
                local.read_manifest(model.MANIFEST, model.FORMAT_VERSION)
            manifest = local.read_bytes(model.MANIFEST)
            local.remove(model.MANIFEST)
            (self.store / model_id).upload(folder)
            self.store.write_bytes(f"{model_id}/{model.MANIFEST}", manifest)
        return model_id

    def add_file(self, folder: Path) -> str:
        path, *others = folder.iterdir()
        if others:
            raise InputError("An upload of this kind holds one file.")
        file_id = _content_id("file", folder)
        self.store.write_bytes(f"{file_id}/content", path.read_bytes())
        self.store.write_json(
            f"{file_id}/{FILE_MANIFEST}", {"format_version": FORMAT_VERSION, "name": path.name}
        )
        return file_id

    def folder(self, input_id: str, form: str) -> Store:
        if not self.store.exists(f"{checked(input_id, form)}/{MANIFESTS[form]}"):
            raise NotFound(f"This cluster holds no {input_id}. Upload it again.")
        return self.store / input_id

    def model(self, model_id: str) -> model.Model:
        return model.Model(self.folder(model_id, MODEL).location)

    def fetch(self, file_id: str, into: Path) -> Path:
        """Under its own name, whose ending says how to read it."""
        stored = self.folder(file_id, FILE)
        path = into / file_id / stored.read_manifest(FILE_MANIFEST, FORMAT_VERSION)["name"]
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(stored.read_bytes("content"))
        return path


@contextmanager
def without_prefix(folder: Path) -> Iterator[None]:
    """Messages then name a file as its owner knows it, and not where our copy was."""
    try:
        yield
    except InputError as error:
        raise InputError(re.sub(rf"{re.escape(str(folder))}/({FILE}/)?", "", str(error))) from error


def _content_id(kind: str, folder: Path, name: str = "") -> str:
    digests = {}
    for path in sorted(path for path in folder.rglob("*") if path.is_file()):
        with path.open("rb") as file:
            digests[path.relative_to(folder).as_posix()] = hashlib.file_digest(file, "sha256").hexdigest()
    return make_id(kind, json.dumps([name, digests]).encode())
