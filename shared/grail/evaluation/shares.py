"""The share of choices that go to each position, and to each level of an attribute."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from grail.core.records import Choices
from grail.evaluation.intervals import Bootstrap
from grail.evaluation.levels import MOST_LEVELS, is_identifier, levels, people_levels

LISTED_POSITIONS = 10


def choice_shares(
    choices: Choices, probabilities: Mapping[str, np.ndarray], bootstrap: Bootstrap
) -> list[dict[str, Any]]:
    """For each way of sorting options: real and simulated shares, and the total variation between them."""
    results = []
    for name, level in _sortings(choices):
        names = [*level.categories, *(["(declined)"] if choices.can_decline else [])]
        if len(names) < 2:
            continue
        codes = np.full(choices.one_hot.shape, len(names) - 1)
        codes[:, :-1][choices.slates.shown] = level.codes
        real = by_level(choices.one_hot, codes, len(names))
        simulated = {
            policy: by_level(chances, codes, len(names)) for policy, chances in probabilities.items()
        }
        results.append(
            {
                "by": name,
                "levels": names,
                "real": [bootstrap.estimate(draws) for draws in bootstrap.means(real).T],
                "simulated": {policy: shares.mean(axis=0).tolist() for policy, shares in simulated.items()},
                "distance": {
                    policy: bootstrap.distance((shares - real) / 2) for policy, shares in simulated.items()
                },
            }
        )
    return results


def by_level(values: np.ndarray, codes: np.ndarray, count: int) -> np.ndarray:
    """[N, count] each row's values, summed by their codes."""
    cells = codes + count * np.arange(len(codes))[:, None]
    return np.bincount(cells.ravel(), values.ravel(), len(codes) * count).reshape(-1, count)


def _sortings(choices: Choices) -> Iterator[tuple[str, pd.Categorical]]:
    """A level for each option that was shown. Position comes first, if the log has any."""
    tables, shown = choices.states.tables, choices.slates[choices.slates.shown]
    if choices.ordered:
        places = [*map(str, range(1, LISTED_POSITIONS + 1)), f"{LISTED_POSITIONS + 1} or later"]
        position = pd.Categorical.from_codes(shown.position.clip(max=len(places)) - 1, places)
        yield "position", position.remove_unused_categories()
    if len(np.unique(shown.item)) <= MOST_LEVELS:
        yield "item", levels(tables.items.index.to_series().iloc[shown.item])
    for name, cells in tables.items.drop(columns="title", errors="ignore").items():
        if not is_identifier(cells.iloc[shown.item]):
            yield name, levels(cells.iloc[shown.item].reset_index(drop=True))
    # An offer's column may describe the person, as a query does.
    person = choices.states.person.repeat(choices.slates.sizes)
    for name, cells in tables.offers.items():
        if not is_identifier(cells.iloc[shown.offer]):
            yield name, people_levels(cells.iloc[shown.offer], person=person)
