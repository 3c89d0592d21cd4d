"""Rollouts as users read them: a row for each step, with ids."""

import numpy as np
import pyarrow as pa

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


def steps_table(scenario: str, rollouts: Rollouts) -> pa.Table:
    start, actions = rollouts.trajectories.start, rollouts.trajectories.actions
    row, step = actions.taken.nonzero()
    chosen, slates = actions[row, step], rollouts.slates[row, step]
    items, shown = start.tables.items.index, slates != ABSENT
    offsets = np.append(0, shown.sum(axis=1).cumsum())
    columns = {
        "scenario": [scenario] * len(row),
        "person_id": start.tables.people.index[start.person[row]].to_numpy(),
        "replicate": rollouts.replicate[row],
        "step": step + 1,
        "slate": pa.ListArray.from_arrays(offsets, pa.array(items[slates[shown]].to_numpy(), pa.string())),
        "item_id": pa.array(items[chosen.item].to_numpy(), pa.string(), mask=chosen.declined),
        "position": pa.array(chosen.position, mask=chosen.declined),
        "probability": rollouts.probability[row, step],
        "outcome": rollouts.outcome[row, 0] if rollouts.outcome.size else pa.nulls(len(row)),
    }
    return pa.table(columns, SCHEMA)
