"""Batches as arrays that point into an uploaded log."""

from collections.abc import Mapping
from dataclasses import fields

import numpy as np
import safetensors.numpy

from grail.core.errors import InputError
from grail.core.records import ABSENT, History, Slates, States, Tables
from grail.core.store import array_bytes
from grail.logs.events import MAX_POSITION
from grail.v1.states_pb2 import Arrays

Named = dict[str, np.ndarray]


def pack(arrays: Mapping[str, np.ndarray]) -> Arrays:
    return Arrays(safetensors=array_bytes(arrays))


def unpack(message: Arrays) -> Named:
    try:
        return safetensors.numpy.load(message.safetensors)
    except (safetensors.SafetensorError, KeyError) as error:
        raise InputError(
            "The arrays are not in the safetensors format, with types that NumPy has."
        ) from error


def batch_arrays(states: States, slates: Slates | None = None) -> Named:
    arrays = {"person": states.person} | {
        f"history/{name}": array for name, array in vars(states.history).items()
    }
    arrays |= {f"slates/{name}": array for name, array in vars(slates).items()} if slates else {}
    return {name: array if array.dtype == bool else array.astype(np.int32) for name, array in arrays.items()}


def read_states(arrays: Named, tables: Tables) -> States:
    person = _array(arrays, "person", 0, len(tables.people) - 1, dimensions=1)
    return States(tables, person, History(**_columns(arrays, "history", History, tables)))


def read_slates(arrays: Named, tables: Tables) -> Slates:
    slates = Slates(**_columns(arrays, "slates", Slates, tables))
    padded_on_the_right = np.arange(slates.item.shape[1]) < slates.sizes[:, None]
    if not slates.sizes.all() or (slates.shown != padded_on_the_right).any():
        raise InputError("Each slate needs an option, and is padded on the right.")
    return slates


def _columns(arrays: Named, prefix: str, record: type, tables: Tables) -> Named:
    ranges = {
        "item": (ABSENT, len(tables.items) - 1),
        "offer": (ABSENT, len(tables.offers) - 1),
        "position": (0, MAX_POSITION),
    }
    columns = {}
    for name in (field.name for field in fields(record)):
        array = _array(arrays, f"{prefix}/{name}", *ranges.get(name, (0, 1)), dimensions=2)
        columns[name] = array if name in ranges else array.astype(bool)
    if len({array.shape for array in columns.values()}) > 1 or len(array) != len(arrays["person"]):
        raise InputError(f"The arrays of {prefix}/ need one shape, with a row for each person.")
    return columns


def _array(arrays: Named, name: str, least: int, most: int, dimensions: int) -> np.ndarray:
    array = arrays.get(name)
    if array is None or array.ndim != dimensions or not array.size or array.dtype.kind not in "bi":
        raise InputError(
            f"The batch needs '{name}': whole numbers in {dimensions} dimensions, and not empty."
        )
    if array.min() < least or array.max() > most:
        raise InputError(f"'{name}' must lie from {least} to {most} for this log. Check data_id.")
    return array.astype(np.int32, copy=False)
