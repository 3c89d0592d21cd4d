"""What a fitted model expects of people."""

from pathlib import Path
from typing import Literal, get_args

import pandas as pd

from grail.action.notes import log_warnings
from grail.core import metrics
from grail.core.errors import InputError
from grail.core.lock import locks_out_file
from grail.core.records import Choices
from grail.evaluation.recall import predicted_slates
from grail.jobs.model import Model
from grail.jobs.unseen import tell_unseen
from grail.logs.dataset import Dataset
from grail.logs.export import check_free, write_csv
from grail.logs.reading import Data, load
from grail.predictor.model import predicted_outcomes

What = Literal["choices", "slates", "outcomes"]


@locks_out_file
def predict(
    model: str | Path | Model,
    data: Data,
    out: str | Path | None = None,
    *,
    what: What = "choices",
    size: int = 4,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The chance of each logged option, the likeliest `size` items at each step, or each person's outcome."""
    if what not in get_args(What):
        raise InputError(f"'{what}' cannot be predicted. Use: {', '.join(get_args(What))}.")
    if out is not None:
        check_free(out, overwrite=overwrite)
    model, dataset = model if isinstance(model, Model) else Model(model), load(data)
    if what == "choices":
        table = _choices(model, dataset)
    elif what == "slates":
        table = predicted_slates(model.retriever, dataset, size)
    else:
        table = predicted_outcomes(model.predictor, dataset)
    table.attrs["unseen"] = tell_unseen(model, dataset)
    if out is not None:
        write_csv(table, out)
    return table


def _choices(model: Model, dataset: Dataset) -> pd.DataFrame:
    policy = model.adapted(model.policy, has_positions=dataset.events.has_positions)
    rows = dataset.scored[dataset.actions["repeat"].to_numpy()[dataset.scored] == 0]
    if not len(rows):
        raise InputError(f"{dataset.name} has no slates to predict choices from. Give events with positions.")
    slates, chosen = dataset.slates(rows), dataset.actions["chosen"].to_numpy()[rows]
    chances = metrics.predict(policy, Choices(dataset.states(rows), slates, chosen, dataset.can_decline))
    log_warnings(policy)
    slate, column = slates.shown.nonzero()
    table = dataset.keys(rows[slate]).assign(
        position=slates.position[slate, column],
        item_id=dataset.tables.items.index[slates.item[slate, column]],
        probability=chances[slate, column],
    )
    return table.assign(p_decline=chances[slate, -1]) if model.manifest["can_decline"] else table
