"""XGBoost models that are fit to be stored, and their place in a store."""

import json
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import xgboost

from grail.core.limits import SMALLEST_GROUP
from grail.core.store import Store

MOST_HESSIAN = 0.5  # of one row
FEW_ROWS = 256


def write_booster(store: Store, name: str, booster: xgboost.Booster) -> None:
    store.write_bytes(name, bytes(booster.save_raw("json")))


def read_booster(store: Store, name: str) -> xgboost.Booster:
    store.read_json(name)  # XGBoost can abort the process on a file that was cut short
    try:
        return xgboost.Booster(model_file=bytearray(store.read_bytes(name)))
    except xgboost.core.XGBoostError as error:
        raise store.damaged(name, "XGBoost cannot read it") from error


def impersonal(booster: xgboost.Booster, values: np.ndarray, person: np.ndarray) -> xgboost.Booster:
    """The trees with no leaf or cut that rests on fewer than SMALLEST_GROUP of the people they were grown on.

    A few people's many answers can fill a leaf, and XGBoost cuts at a value that somebody has.
    """
    model = json.loads(bytes(booster.save_raw("json")))
    light = MOST_HESSIAN * np.sort(np.bincount(person))[1 - SMALLEST_GROUP :].sum()

    @cache
    def column_of(column: int) -> np.ndarray:
        return np.ascontiguousarray(values[:, column])  # or each scan would touch all of `values`

    @cache
    def cut(column: int, value: float) -> float:
        own = column_of(column)
        if _are_enough(person[own == np.float32(value)]):
            return value
        low, high = own[own < np.float32(value)].max(initial=-np.inf), np.float32(value)
        rounded = (round(float(low + high) / 2, digits) for digits in range(8) if np.isfinite(low))
        return next((one for one in rounded if low < np.float32(one) < high), value)

    for tree in model["learner"]["gradient_booster"]["model"]["trees"]:
        if min(tree["sum_hessian"]) <= light:
            _prune(tree, column_of, person, light)
        for node in np.flatnonzero(np.array(tree["left_children"]) >= 0):
            tree["split_conditions"][node] = cut(tree["split_indices"][node], tree["split_conditions"][node])
    return xgboost.Booster(model_file=bytearray(json.dumps(model).encode()))


def _are_enough(person: np.ndarray) -> bool:
    """Whether these rows are of SMALLEST_GROUP people. The first few mostly show that."""
    return any(len(np.unique(some)) >= SMALLEST_GROUP for some in (person[:FEW_ROWS], person))


def _prune(
    tree: dict[str, Any], column_of: Callable[[int], np.ndarray], person: np.ndarray, light: float
) -> None:
    """Turns each split with too few people on one side into a leaf. `tree` is in XGBoost's JSON.

    A side whose weight is above `light` must hold enough people, so only the others' rows are counted.
    """
    left, right, weight = tree["left_children"], tree["right_children"], tree["sum_hessian"]
    cuts, kept = tree["split_conditions"], []  # a leaf has its value in place of a cut

    def total(node: int) -> float:
        return float(weight[node] * cuts[node] if left[node] < 0 else total(left[node]) + total(right[node]))

    waiting = [(0, np.ones(len(person), bool))]
    for node, rows in waiting:
        kept.append(node)
        if left[node] < 0:
            continue
        is_left = column_of(tree["split_indices"][node]) < np.float32(cuts[node])
        sides = [(left[node], rows & is_left), (right[node], rows & ~is_left)]
        if all(weight[child] > light or _are_enough(person[side]) for child, side in sides):
            waiting += sides
        else:
            cuts[node] = tree["base_weights"][node] = total(node) / weight[node]
            left[node] = right[node] = -1
            tree["loss_changes"][node], tree["split_indices"][node] = 0.0, 0
    place, count = {node: index for index, node in enumerate(kept)}, len(left)
    for key, cells in tree.items():
        if isinstance(cells, list) and len(cells) == count:
            is_link = key in ("left_children", "right_children", "parents")
            tree[key] = [place.get(cells[node], cells[node]) if is_link else cells[node] for node in kept]
    tree["tree_param"]["num_nodes"] = str(len(kept))
