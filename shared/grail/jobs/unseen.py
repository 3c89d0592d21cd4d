"""What a model met in training, and how much of another log is new to it."""

import logging
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from grail.core.limits import SMALLEST_GROUP
from grail.core.randomness import id_keys
from grail.core.records import ABSENT
from grail.core.store import Store
from grail.features.columns import as_text
from grail.jobs.model import Model
from grail.logs.dataset import Dataset

KEYS, COLUMNS = "seen.safetensors", "seen.json"
ROWS = {"people": "people", "items": "items", "events": "rows of the events"}
MORE_OFTEN = 0.05  # empty than in training, to be worth a note

log = logging.getLogger(__name__)


def save_seen(dataset: Dataset, store: Store) -> None:
    """Items and categories are stored as plain hashes, which hide nothing. So rare ones are left out."""
    tables = _tables(dataset)
    tables["items"] = tables["items"].iloc[np.unique(dataset.events.options.item)]
    keys = {"items": id_keys(tables["items"].index)}
    empty_shares: dict[str, dict[str, float]] = {table: {} for table in tables}
    for table, name in ((kind, name) for kind, rows in tables.items() for name in rows):
        cells = tables[table][name]
        if cells.nunique(dropna=False) < 2:
            continue
        is_text = not pd.api.types.is_float_dtype(cells) and name != "title"
        if is_text:
            values = _public_values(table, cells, dataset)
            if cells[cells.isin(values)].is_unique:
                continue  # such as an address, which is new for everyone
            keys[f"{table}/{name}"] = id_keys(values)
        empty_shares[table][name] = float(cells.isna().mean())
    store.write_arrays(KEYS, {name: np.sort(values) for name, values in keys.items()})
    store.write_json(COLUMNS, empty_shares)


def unseen(model: Model, dataset: Dataset) -> dict[str, Any]:
    """Counts of new `people` and `items`, of what is new or missing in `columns`, and `notes` that say so.

    Without the model's key, the count of new people is None.
    """
    keys = model.store.read_arrays(KEYS)
    with model.store.decoding(KEYS):
        known_items = keys["items"]
    with model.store.decoding(COLUMNS):
        columns = list(_columns(model.store.read_json(COLUMNS), keys, dataset))
    known_people = model.knows(dataset)
    new_items, shown = (
        ~np.isin(id_keys(dataset.tables.items.index), known_items),
        dataset.events.options.item,
    )
    found = {
        "people": {
            "unseen": None if known_people is None else int((~known_people).sum()),
            "of": len(dataset.members),
        },
        "items": {"unseen": int(new_items.sum()), "of": len(new_items)},
        "events": {"unseen": int(new_items[shown].sum()), "of": len(shown)},
        "columns": columns,
    }
    return found | {"notes": [] if model.was_fitted_to(dataset) else list(_notes(found))}


def tell_unseen(model: Model, dataset: Dataset) -> dict[str, Any]:
    found = unseen(model, dataset)
    for note in found["notes"]:
        log.warning("Note: %s", note)
    return found


def _tables(dataset: Dataset) -> dict[str, pd.DataFrame]:
    tables = dataset.tables
    return {"people": tables.people.iloc[dataset.members], "items": tables.items, "events": tables.offers}


def _public_values(kind: str, cells: pd.Series, dataset: Dataset) -> pd.Index:
    """Those of a column that may be stored or quoted: any of an item's, and what enough people have."""
    if kind == "items":
        return pd.Index(cells.dropna().unique())
    if kind == "people":
        people = cells.value_counts()
    else:
        # A person's attribute may be repeated on each of their events.
        people = pd.Series(_person_of_offer(dataset)).replace(ABSENT, np.nan).groupby(cells).nunique()
    return people.index[people >= SMALLEST_GROUP]


def _person_of_offer(dataset: Dataset) -> np.ndarray:
    slates = dataset.actions.drop_duplicates("start")
    sizes = slates["size"].clip(lower=1).to_numpy()
    rows = np.repeat(slates["start"].to_numpy() - sizes.cumsum() + sizes, sizes) + np.arange(sizes.sum())
    person = np.full(len(dataset.tables.offers), ABSENT)
    person[dataset.events.options.offer[rows]] = slates["person"].to_numpy().repeat(sizes)
    return person


def _columns(
    empty_shares: dict[str, dict[str, float]], keys: dict[str, np.ndarray], dataset: Dataset
) -> Iterator[dict[str, Any]]:
    for kind, table in _tables(dataset).items():
        for name, share in empty_shares[kind].items() if len(table) else ():
            cells = table[name].dropna() if name in table else pd.Series()
            known = keys.get(f"{kind}/{name}")
            counts = as_text(cells.head(0) if known is None else cells).value_counts()
            new = counts[~np.isin(id_keys(counts.index), [] if known is None else known)]
            quotable = (
                new.index.intersection(_public_values(kind, as_text(cells), dataset)) if len(new) else []
            )
            yield {
                "table": kind,
                "column": name,
                "of": len(table),
                "absent": name not in table,
                "empty": len(table) - len(cells),
                "empty_share_in_training": share,
                "unseen": int(new.sum()),
                "example": quotable[0][:60] if len(quotable) else None,
            }


def _notes(found: dict[str, Any]) -> Iterator[str]:
    people, items, events = found["people"], found["items"], found["events"]
    if people["unseen"] is None:
        yield "Which people are new to the model is not known, because the key to its hashed ids is not here."
    elif people["unseen"]:
        yield (
            f"{people['unseen']:,} of the {people['of']:,} people are new to the model. It goes by their "
            "attributes and earlier steps."
        )
    if items["unseen"]:
        share = f", and make up {events['unseen'] / events['of']:.1%} of the events" if events["of"] else ""
        yield (
            f"{items['unseen']:,} of the {items['of']:,} items never appeared in training{share}. The model "
            "knows nothing of them but their titles and attributes."
        )
    for kind in ROWS:
        if absent := [one["column"] for one in found["columns"] if one["table"] == kind and one["absent"]]:
            yield f"The {kind} lack columns that training had, which count as unknown: {', '.join(absent)}."
    for column in (one for one in found["columns"] if not one["absent"]):
        name, rows, usual = column["column"], ROWS[column["table"]], column["empty_share_in_training"]
        if column["empty"] / column["of"] > (usual + MORE_OFTEN if usual else 0):
            yield (
                f"'{name}' is empty for {column['empty']:,} of the {column['of']:,} {rows}, against "
                f"{usual:.1%} in training. It counts as unknown there."
            )
        if column["unseen"]:
            example = f", such as '{column['example']}'" if column["example"] else ""
            had = "never had" if column["table"] == "items" else "had seldom or never"
            yield (
                f"{column['unseen']:,} of the {column['of']:,} {rows} have a value of '{name}' that training "
                f"{had}{example}. It counts as none of the known ones."
            )
