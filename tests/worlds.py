"""Small logs for tests. They have no titles, so that no embedding model is loaded."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from grail.core.randomness import sample
from grail.examples.world import example_world

QUICK = {"training": {"steps": 40}, "refits": 3, "retrieval": {"embedding_model": None, "trees": 5}}


def world(seed=0, people=200, **options):
    made = example_world(seed, people, **options)
    return replace(made, items=made.items.drop(columns="title"))


def shop(seed=0, people=60, steps=5, size=3, pull=1.5, decline=None):
    """Events of people who prefer a low price. `decline` is the utility of buying nothing."""
    draws, count = np.random.default_rng(seed), people * steps
    price = draws.uniform(1, 4, (count, size)).round(2)
    utility = np.column_stack([-pull * price, np.full(count, -np.inf if decline is None else decline)])
    chosen = sample(softmax(utility, axis=1), draws.random(count))
    slate, column = np.divmod(np.arange(count * size), size)
    item = draws.random((count, size)).argsort(axis=1).ravel()
    return pd.DataFrame(
        {
            "person_id": [f"s{seed}-{number:03d}" for number in slate // steps],
            "step": slate % steps + 1,
            "position": column + 1,
            "item_id": [f"brand{number}" for number in item],
            "price": price.ravel(),
            "chosen": (column == chosen[slate]).astype(int),
        }
    )


def save(data, folder):
    import tomli_w

    folder.mkdir(parents=True, exist_ok=True)
    for name, table in data.items():
        if name == "description":
            (folder / "dataset.toml").write_text(tomli_w.dumps(table))
        else:
            table.to_csv(folder / f"{name}.csv", index=False)
    return folder
