"""A bank that takes personas as they are finished, so that an interrupted command leaves them to use."""

import logging
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Self

from grail.core.personas import Persona
from grail.core.revisions import digest
from grail.core.store import Store
from grail.persona.bank import write_bank

ADDED = "added.json"
WRITING_SHARE = 0.05  # of the time, at most, since each write is of the whole bank

log = logging.getLogger(__name__)


class GrowingBank:
    """`notes` records which personas the unfinished command added, and on which `revisions` of its models.

    If the models have changed behind their names since, those personas are not kept, so that one command's
    personas never come from two models.
    """

    def __init__(self, path: Path, held: Sequence[Persona], notes: Store, revisions: list[str]) -> None:
        self._path, self._notes, self._revisions = path, notes, revisions
        earlier = notes.read_json(ADDED) if notes.exists(ADDED) else {"revisions": revisions, "stories": []}
        self._stories: list[str] = earlier["stories"] if earlier["revisions"] == revisions else []
        stale = set(earlier["stories"]) - set(self._stories)
        self.kept = [persona for persona in held if _story(persona) not in stale]
        if dropped := len(held) - len(self.kept):
            log.warning(
                "A model has changed since this command was interrupted, so the %d personas that it had "
                "added to %s are made again.",
                *(dropped, path),
            )
            write_bank(path, self.kept)
        self._new: list[Persona] = []
        self._written, self._next_write = 0, 0.0

    def add(self, personas: Sequence[Persona]) -> None:
        self._new += personas
        if time.monotonic() >= self._next_write:
            self._write()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        if error and self._new:
            self._write()
            log.warning("%s holds %d personas so far.", self._path, len(self.kept) + len(self._new))

    def _write(self) -> None:
        if len(self._new) == self._written:
            return
        began = time.monotonic()
        stories = [*self._stories, *map(_story, self._new)]
        self._notes.write_json(ADDED, {"revisions": self._revisions, "stories": stories})
        write_bank(self._path, [*self.kept, *self._new])
        self._written = len(self._new)
        self._next_write = began + (time.monotonic() - began) / WRITING_SHARE


def _story(persona: Persona) -> str:
    return digest([persona.persona_id, persona.backstory])
