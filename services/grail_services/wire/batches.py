"""Bulk data as messages: batches of people, the values that answer them, rollouts and files.

A batch comes as described situations, or packed as arrays that point into an uploaded log.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow
import safetensors.numpy

from grail.core.errors import InputError
from grail.core.records import (
    ABSENT,
    DECLINED,
    HISTORY_WINDOW,
    History,
    NamedArrays,
    PackedSlates,
    Slates,
    SlateTrail,
    States,
    Tables,
)
from grail.core.store import array_bytes
from grail.logs.events import MAX_POSITION
from grail.v1.coordinator_pb2 import Chunk
from grail.v1.events_pb2 import Rollout, RolloutStep
from grail.v1.states_pb2 import Arrays, Batch, SlateValues
from grail_services.wire.situations import SituationReader

CHUNK_BYTES = 2**20
ROLLOUT_BATCH_BYTES = 200_000


def read_people(batch: Batch, log: Tables, most_cells: int, *, whole_catalogue: bool = False) -> States:
    if _is_packed(batch, most_cells):
        return read_states(unpack(batch.packed), log)
    for situation in batch.situations:
        situation.ClearField("slate")  # so that one description serves every service
    return SituationReader(log, whole_catalogue=whole_catalogue).read(batch.situations)[0]


def read_choosers(batch: Batch, log: Tables, most_cells: int) -> tuple[States, Slates]:
    if _is_packed(batch, most_cells):
        arrays = unpack(batch.packed)
        states = read_states(arrays, log)
        return replace(states, trail=_read_trail(arrays, states, most_cells)), read_slates(arrays, log)
    if not all(situation.slate for situation in batch.situations):
        raise InputError("Each person needs a slate.")
    return SituationReader(log).read(batch.situations)


def in_pieces(batch: Batch, options: int, most_cells: int) -> Iterator[Batch]:
    """Described people, about `options` options at a time. Arrays cost little to read, and stay whole."""
    if _is_packed(batch, most_cells):
        yield batch
        return
    piece, size = Batch(), 0
    for one in batch.situations:
        if size >= options:
            yield piece
            piece, size = Batch(), 0
        piece.situations.append(one)
        size += len(one.slate) + sum(len(action.slate) or 1 for action in one.history)
    yield piece


def check_cells(people: int, width: int, most_cells: int) -> None:
    """Refuses a batch that is too large. Padding lets a small message stand for a large one."""
    if people * width > most_cells:
        raise InputError(
            f"{people:,} people by {width:,} items is over the {most_cells:,} of a call. Send fewer at once."
        )


def slate_values(
    batch: Batch, name: str, values: np.ndarray, slates: Slates, can_decline: bool
) -> dict[str, Any]:
    """A reply's fields, in the form of its request. `values` is [B, M + 1]."""
    if batch.HasField("packed"):
        return {"packed": pack({name: values})}
    rows = zip(values.tolist(), slates.sizes.tolist(), strict=True)
    return {
        name: [
            SlateValues(options=row[:size], declining=row[-1] if can_decline else None) for row, size in rows
        ]
    }


def read_slate_values(replies: Iterable[Any], name: str, width: int) -> np.ndarray:
    """[B, width + 1] the values that `slate_values` put in some replies."""
    parts: list[Any] = []
    for reply in replies:
        if reply.HasField("packed"):
            parts.append(unpack(reply.packed)[name])
        parts += [
            [[*row.options, *[0] * (width - len(row.options)), row.declining]] for row in getattr(reply, name)
        ]
    return np.concatenate(parts)


def pack(arrays: Mapping[str, np.ndarray]) -> Arrays:
    return Arrays(safetensors=array_bytes(arrays))


def unpack(message: Arrays) -> NamedArrays:
    try:
        return safetensors.numpy.load(message.safetensors)
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            "The arrays are not in the safetensors format, with types that NumPy has."
        ) from error


def batch_arrays(states: States, slates: Slates | None = None) -> NamedArrays:
    arrays = {"person": states.person} | {
        f"history/{name}": array for name, array in vars(states.history).items()
    }
    arrays |= {f"slates/{name}": array for name, array in vars(slates).items()} if slates else {}
    return {name: array if array.dtype == bool else array.astype(np.int32) for name, array in arrays.items()}


def chooser_arrays(states: States, slates: Slates) -> NamedArrays:
    """As `batch_arrays`, with the slates behind the histories, which only a policy reads."""
    arrays, earlier = batch_arrays(states, slates), states.earlier_choices()
    more = vars(earlier.slates) | {"chosen": earlier.chosen, "rows": earlier.rows}
    return arrays | {
        f"earlier/{name}": one.astype(np.int32) for name, one in more.items() if len(earlier.chosen)
    }


def read_states(arrays: NamedArrays, tables: Tables) -> States:
    person = _array(arrays, "person", 0, len(tables.people) - 1, dimensions=1)
    return States(tables, person, History(**_columns(arrays, "history", History, tables)))


def read_slates(arrays: NamedArrays, tables: Tables, prefix: str = "slates", like: str = "person") -> Slates:
    slates = Slates(**_columns(arrays, prefix, Slates, tables, like))
    padded_on_the_right = np.arange(slates.item.shape[1]) < slates.sizes[:, None]
    if not slates.sizes.all() or (slates.shown != padded_on_the_right).any():
        raise InputError("Each slate needs an option, and is padded on the right.")
    return slates


def rollout_batches(steps: pyarrow.Table) -> Iterator[list[Rollout]]:
    """Rows of `rollouts.parquet` as messages. The same rows are always cut in the same places."""
    batch, size = list[Rollout](), 0
    for (person_id, replicate, outcome), rows in itertools.groupby(
        steps.to_pylist(), lambda row: (row["person_id"], row["replicate"], row["outcome"])
    ):
        taken = [
            RolloutStep(**{name: row[name] for name in ("slate", "item_id", "position", "probability")})
            for row in rows
        ]
        batch.append(Rollout(person_id=person_id, replicate=replicate, outcome=outcome, steps=taken))
        size += batch[-1].ByteSize()
        if size >= ROLLOUT_BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def chunks(name: str, file: BinaryIO) -> Iterator[Chunk]:
    """A file in pieces. There is at least one, so that an empty file arrives too."""
    yield Chunk(name=name, content=file.read(CHUNK_BYTES))
    while content := file.read(CHUNK_BYTES):
        yield Chunk(name=name, content=content)


def _read_trail(arrays: NamedArrays, states: States, most_cells: int) -> SlateTrail | None:
    if not any(name.startswith("earlier/") for name in arrays):
        return None
    chosen = _array(arrays, "earlier/chosen", DECLINED, MAX_POSITION, dimensions=1)
    slates = read_slates(arrays, states.tables, "earlier", like="earlier/chosen")
    rows = _array(arrays, "earlier/rows", ABSENT, len(chosen) - 1, dimensions=2)
    if len(rows) != len(states) or rows.shape[1] > states.history.item.shape[1]:
        raise InputError("'earlier/rows' needs a row for each person, and no more columns than the history.")
    if (chosen >= slates.sizes).any():
        raise InputError("'earlier/chosen' must name a column of its slate that holds an option, or be -1.")
    check_cells(len(rows), min(rows.shape[1], HISTORY_WINDOW) * slates.item.shape[1], most_cells)
    return SlateTrail(PackedSlates.of(slates, chosen), rows)


def _columns(
    arrays: NamedArrays, prefix: str, record: type, tables: Tables, like: str = "person"
) -> NamedArrays:
    ranges = {
        "item": (ABSENT, len(tables.items) - 1),
        "offer": (ABSENT, len(tables.offers) - 1),
        "position": (0, MAX_POSITION),
    }
    columns = {}
    for name in (field.name for field in fields(record)):
        array = _array(arrays, f"{prefix}/{name}", *ranges.get(name, (0, 1)), dimensions=2)
        columns[name] = array if name in ranges else array.astype(bool)
    if len({array.shape for array in columns.values()}) > 1 or len(array) != len(arrays[like]):
        raise InputError(f"The arrays of {prefix}/ need one shape, with a row for each of '{like}'.")
    return columns


def _array(arrays: NamedArrays, name: str, least: int, most: int, dimensions: int) -> np.ndarray:
    array = arrays.get(name)
    if array is None or array.ndim != dimensions or not array.size or array.dtype.kind not in "bi":
        raise InputError(
            f"The batch needs '{name}': whole numbers in {dimensions} dimensions, and not empty."
        )
    if array.min() < least or array.max() > most:
        raise InputError(f"'{name}' must lie from {least} to {most} for this log. Check data_id.")
    return array.astype(np.int32, copy=False)


def _is_packed(batch: Batch, most_cells: int) -> bool:
    if batch.HasField("packed") == bool(batch.situations):
        raise InputError("A batch needs either situations or packed arrays.")
    if batch.situations:
        widest = max(max(len(one.history), len(one.slate), 1) for one in batch.situations)
        check_cells(len(batch.situations), widest, most_cells)
        sizes = [len(action.slate) for one in batch.situations for action in one.history if action.slate]
        check_cells(len(sizes), max(sizes, default=0), most_cells)
    return batch.HasField("packed")
