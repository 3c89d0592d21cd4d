"""Logs in which a column with many categories decides the choice, with the true probabilities."""

import numpy as np
import pandas as pd
from scipy.special import softmax

SIZE = 5


def categorical(where, categories, people, steps=4, seed=0):
    """The category is the person's town, the item's brand or id, the offer's seller, or the slate's query.

    Worlds that differ only in `seed` have other people, and the same rule.
    """
    rule, draws, slates = np.random.default_rng(0), np.random.default_rng(seed + 1), people * steps
    count = {"brand": 4 * categories, "id": categories}.get(where, SIZE)
    item = (draws.integers(count, size=(slates, 1)) + _apart(draws, slates, count)) % count
    person, ids = np.arange(people).repeat(steps), [f"s{seed}-{number}" for number in range(people)]
    tables = {
        "people": pd.DataFrame({"person_id": ids}),
        "items": pd.DataFrame({"item_id": _words("i", np.arange(count))}),
    }
    quality, favourite, offers = rule.normal(0, 2, categories), rule.integers(SIZE, size=categories), {}
    if where == "town":
        town = draws.integers(categories, size=people)
        tables["people"]["town"] = _words("t", town)
        utility = 2.5 * (item == favourite[town[person], None])
    elif where == "query":
        query = draws.integers(categories, size=slates)
        offers["query"], utility = _words("q", query.repeat(SIZE)), 2.5 * (item == favourite[query, None])
    elif where == "seller":
        seller = draws.integers(categories, size=item.shape)
        offers["seller"], utility = _words("s", seller.ravel()), quality[seller]
    else:
        utility = quality[item % categories]
        if where == "brand":
            tables["items"]["brand"] = _words("b", np.arange(count) % categories)
    chosen = (utility + draws.gumbel(size=item.shape)).argmax(axis=1)
    events = {
        "person_id": np.array(ids)[person].repeat(SIZE),
        "step": np.tile(np.arange(1, steps + 1).repeat(SIZE), people),
        "position": np.tile(np.arange(1, SIZE + 1), slates),
        "item_id": _words("i", item.ravel()),
        "chosen": (np.arange(SIZE) == chosen[:, None]).ravel().astype(int),
    }
    best = -np.log(softmax(utility, axis=1)[np.arange(slates), chosen]).mean()
    return tables | {"events": pd.DataFrame(events | offers)}, best


def _apart(draws, slates, count):
    """Distinct offsets in each row, in random order."""
    gaps = draws.integers(1, count // SIZE + 1, size=(slates, SIZE))
    return draws.permuted(gaps.cumsum(axis=1), axis=1)


def _words(prefix, numbers):
    return [f"{prefix}{number}" for number in numbers]
