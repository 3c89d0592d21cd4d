"""A checked log, the batches that stages take from it, and its stored form for other processes."""

import hashlib
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import pydantic

from grail.core.answers import Question
from grail.core.records import (
    ABSENT,
    DECLINED,
    HISTORY_WINDOW,
    Choices,
    History,
    PackedSlates,
    Scale,
    Slates,
    SlateTrail,
    States,
    Tables,
)
from grail.core.store import Store
from grail.logs.description import Description
from grail.logs.events import Events
from grail.logs.findings import Finding

if TYPE_CHECKING:
    from grail.logs.answers import AnswerSet

FORMAT_VERSION = 1
MANIFEST = "dataset.json"
INDEXES = {"people": "person_id", "items": "item_id", "offers": None}
INDEX = "(index)"
NEW_SLATES = "new-slates.parquet"


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    description: Description
    tables: Tables  # what a policy may see
    people: pd.DataFrame  # the rows of tables.people, with the columns that a policy may not see
    events: Events
    members: np.ndarray  # the rows of `people` that belong to this part of the log
    remarks: tuple[Finding, ...] = ()  # what reading the files turned up, for the audit
    answers: "AnswerSet | None" = None  # `load_whole` reads them

    @property
    def actions(self) -> pd.DataFrame:
        return self.events.actions

    @property
    def person_ids(self) -> pd.Index:
        return self.people.index[self.members]

    @cached_property
    def scored(self) -> np.ndarray:
        """The actions that have a recorded slate."""
        return np.flatnonzero(self.actions["size"] > 0)

    @cached_property
    def can_decline(self) -> bool:
        return bool((self.actions["chosen"] == DECLINED).any())

    def subset(self, members: np.ndarray) -> Self:
        """The part of the log that holds these rows of `people`, each of them whole."""
        actions, new = (
            rows[rows["person"].isin(members)].reset_index(drop=True)
            for rows in (self.actions, self.events.new_slates)
        )
        events = replace(self.events, actions=actions, new_slates=new)
        return replace(self, members=np.sort(members), events=events)

    def choices(self) -> Choices:
        rows, ordered = self.scored, self.events.has_positions
        chosen, time = self._column("chosen")[rows], self._column("time")[rows]
        return Choices(self.states(rows), self.slates(rows), chosen, self.can_decline, ordered, time)

    def slates(self, rows: np.ndarray) -> Slates:
        return self._packed.slates(rows)

    def states(self, rows: np.ndarray, window: int = HISTORY_WINDOW) -> States:
        """Each person as they were just before these actions."""
        ends, counts = rows - self._column("repeat")[rows], self._column("earlier")[rows]
        history = self.history(ends, counts, self._column("session_number")[rows], window)
        return States(self.tables, self._column("person")[rows], history, self.trail(ends, counts, window))

    def situations(self, slates: pd.DataFrame) -> tuple[States, Slates]:
        """Any rows of `every_slate`, with each person as they were just before."""
        person, start, size = (slates[name].to_numpy() for name in ("person", "start", "size"))
        ends = np.searchsorted(self._column("start"), start)
        counts = ends - np.searchsorted(self._column("person"), person)
        history = self.history(ends, counts, slates["session_number"].to_numpy(), HISTORY_WINDOW)
        packed = replace(self._packed, start=start, size=size)
        return States(self.tables, person, history, self.trail(ends, counts)), packed.slates(
            np.arange(len(size))
        )

    def every_slate(self) -> pd.DataFrame:
        """The recorded slates and the new ones, once each and in order, with the columns of the new ones."""
        new = self.events.new_slates
        answered = self.actions.iloc[self.scored].drop_duplicates("start").reindex(columns=new.columns)
        slates = pd.concat([answered, new]) if len(new) else answered
        return slates.sort_values("start", ignore_index=True)

    def trail(self, ends: np.ndarray, counts: np.ndarray, window: int = HISTORY_WINDOW) -> SlateTrail | None:
        """The slates of the actions that `history` gives."""
        if not len(self.scored):
            return None
        back = np.arange(
            np.clip(counts.max(initial=0), 1, min(window, HISTORY_WINDOW)), 0, -1, dtype=np.int32
        )
        rows = np.where(back <= counts[:, None], ends.astype(np.int32)[:, None] - back, ABSENT)
        rows[self._packed.size[rows] == 0] = ABSENT
        return SlateTrail(self._packed, rows)

    def history(self, ends: np.ndarray, counts: np.ndarray, sessions: np.ndarray, window: int) -> History:
        """The `counts` actions before each of `ends`, or the last `window` of them."""
        back = np.arange(np.clip(counts.max(initial=0), 1, window), 0, -1)
        taken = back <= counts[:, None]
        rows = (ends[:, None] - back)[taken]

        def spread(values: np.ndarray, padding: int) -> np.ndarray:
            padded = np.full(taken.shape, padding, dtype=np.int32)
            padded[taken] = values[rows]
            return padded

        return History(
            item=spread(self._column("item"), ABSENT),
            offer=spread(self._column("offer"), ABSENT),
            position=spread(self._column("position"), 0),
            declined=spread(self._column("chosen"), 0) == DECLINED,
            same_session=taken & (spread(self._column("session_number"), 0) == sessions[:, None]),
        )

    def keys(self, rows: np.ndarray | pd.DataFrame) -> pd.DataFrame:
        """`person_id`, `session` and `step` of these actions, or of these rows of `every_slate`."""
        actions = rows if isinstance(rows, pd.DataFrame) else self.actions.iloc[rows]
        return pd.DataFrame(
            {
                "person_id": self.people.index[actions["person"]],
                "session": actions["session"].astype("str").to_numpy(),
                "step": actions["step"].to_numpy(),
            }
        )

    @cached_property
    def fingerprint(self) -> str:
        """Changes with the content, and not with the file format or the order of the rows."""
        spelling: dict[str, Any] = dict.fromkeys(["name", "files", "columns", "missing", "answers"], True)
        spelling["events"] = {"day_first", "first_position", "time_is"}
        digest = hashlib.sha256(self.description.model_dump_json(exclude=spelling).encode())
        options = pd.DataFrame(vars(self.events.options))
        # What is derived stays out, so that a release's models still know their own logs.
        given = self.tables.offer_attributes, self.actions.drop(columns="shown", errors="ignore"), options
        new = [self.events.new_slates] if len(self.events.new_slates) else []
        for table in (self.people, self.tables.items, *given, *new):
            digest.update(repr(list(table.columns)).encode())
            digest.update(pd.util.hash_pandas_object(table).to_numpy().tobytes())
        digest.update(b"" if self.answers is None else self.answers.fingerprint.encode())
        return digest.hexdigest()[:16]

    @cached_property
    def _packed(self) -> PackedSlates:
        return PackedSlates(self.events.options, *map(self._column, ("start", "size", "chosen")))

    def _column(self, name: str) -> np.ndarray:
        return np.asarray(self.actions[name])


def save_tables(tables: Tables, store: Store) -> None:
    for name in INDEXES:
        _write(store, name, getattr(tables, name))
    store.write_json("scale.json", tables.scale.model_dump())


def load_tables(store: Store) -> Tables:
    tables = {name: _read(store, name, index) for name, index in INDEXES.items()}
    return Tables(**tables, scale=Scale(**store.read_json("scale.json")))


def save_dataset(dataset: Dataset, store: Store) -> None:
    save_tables(dataset.tables, store)
    _write(store, "people-in-full", dataset.people)
    store.write_table("actions.parquet", dataset.actions)
    if len(dataset.events.new_slates):
        store.write_table(NEW_SLATES, dataset.events.new_slates)
    store.write_arrays("options.safetensors", {**vars(dataset.events.options), "members": dataset.members})
    manifest = {
        "format_version": FORMAT_VERSION,
        "name": dataset.name,
        "description": dataset.description.model_dump(mode="json"),
        "has_positions": dataset.events.has_positions,
        "remarks": [remark.record for remark in dataset.remarks],
    }
    if (answers := dataset.answers) is not None:
        for name in ("people", "rows", "conditions"):
            _write(store, f"answers-{name}", getattr(answers, name))
        manifest["answers"] = {
            "questions": [asdict(question) for question in answers.questions],
            "remarks": [asdict(remark) for remark in answers.remarks],
        }
    store.write_json(MANIFEST, manifest)


def load_dataset(store: Store) -> Dataset:
    manifest, arrays = store.read_manifest(MANIFEST, FORMAT_VERSION), store.read_arrays("options.safetensors")
    members = arrays.pop("members")
    events = Events(Slates(**arrays), store.read_table("actions.parquet"), manifest["has_positions"])
    return Dataset(
        name=manifest["name"],
        description=Description.parse(manifest["description"], store.location),
        tables=load_tables(store),
        people=_read(store, "people-in-full", "person_id"),
        events=replace(events, new_slates=store.read_table(NEW_SLATES))
        if store.exists(NEW_SLATES)
        else events,
        members=members,
        remarks=tuple(Finding(**remark) for remark in manifest["remarks"]),
        answers=_read_answers(store, manifest) if "answers" in manifest else None,
    )


def _read_answers(store: Store, manifest: dict[str, Any]) -> "AnswerSet":
    from grail.logs.answers import AnswerSet  # which imports this module

    questions = pydantic.TypeAdapter(list[Question]).validate_python(manifest["answers"]["questions"])
    return AnswerSet(
        manifest["name"],
        tuple(questions),
        _read(store, "answers-people", "person_id"),
        _read(store, "answers-rows", None),
        _read(store, "answers-conditions", None),
        Description.parse(manifest["description"], store.location),
        tuple(Finding(**remark) for remark in manifest["answers"]["remarks"]),
    )


def _write(store: Store, name: str, table: pd.DataFrame) -> None:
    # Parquet keeps no rows for a table with no columns, so the index goes as one.
    store.write_table(f"{name}.parquet", table.reset_index(names=INDEX))


def _read(store: Store, name: str, index: str | None) -> pd.DataFrame:
    return store.read_table(f"{name}.parquet").set_index(INDEX).rename_axis(index)
