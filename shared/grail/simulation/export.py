"""Rollouts as users read them: a row for each step, with ids."""

from typing import BinaryIO

import numpy as np
import pyarrow as pa
from pyarrow import parquet

from grail.core.records import ABSENT
from grail.simulation.rollouts import Rollouts

SCHEMA = pa.schema(
    {
        "scenario": pa.string(),
        "person_id": pa.string(),
        "replicate": pa.int64(),
        "step": pa.int64(),
        "slate": pa.list_(pa.string()),
        "item_id": pa.string(),
        "position": pa.int64(),
        "probability": pa.float64(),
        "outcome": pa.float64(),
    }
)


def steps_writer(file: BinaryIO) -> parquet.ParquetWriter:
    """Probabilities and outcomes seldom recur, so a dictionary of them would only cost time and room."""
    recurring = ["scenario", "person_id", "replicate", "step", "slate.list.element", "item_id", "position"]
    return parquet.ParquetWriter(file, SCHEMA, use_dictionary=recurring, write_statistics=["scenario"])


def steps_table(scenario: str, rollouts: Rollouts) -> pa.Table:
    start, actions = rollouts.trajectories.start, rollouts.trajectories.actions
    taken = actions.taken
    row, step = taken.nonzero()
    chosen, slates = actions[taken], rollouts.slates[taken]
    items, people = (pa.array(table.index) for table in (start.tables.items, start.tables.people))
    shown = slates != ABSENT
    offsets = np.append(0, shown.sum(axis=1).cumsum())
    columns = {
        "scenario": pa.repeat(scenario, len(row)),
        "person_id": people.take(start.person[row]),
        "replicate": rollouts.replicate[row],
        "step": step + 1,
        "slate": pa.ListArray.from_arrays(offsets, _ids(items, slates[shown])),
        "item_id": items.take(pa.array(chosen.item, mask=chosen.declined)),
        "position": pa.array(chosen.position, mask=chosen.declined),
        "probability": rollouts.probability[taken],
        "outcome": rollouts.outcome[row, 0] if rollouts.outcome.size else pa.nulls(len(row)),
    }
    return pa.table(columns).cast(SCHEMA)


def _ids(ids: pa.Array | pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    """In one piece, as the values of a list must be."""
    return pa.chunked_array(ids.take(rows)).combine_chunks()
