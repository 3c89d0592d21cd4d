import numpy as np
import pandas as pd
import pytest

from grail.logs.propensities import slate_propensities
from grail.logs.reading import load


def test_estimates_allow_for_a_platform_that_never_shows_a_chosen_item_again():
    draws, rows = np.random.default_rng(0), []
    weights = np.linspace(1, 3, 12)
    for person in range(600):
        open_to_show = weights.copy()
        for step in range(3):
            slate = np.argsort(-open_to_show / draws.exponential(size=12))[: 3 + person % 2]
            drawn = open_to_show[slate]
            chance = np.prod(drawn / (open_to_show.sum() - drawn.cumsum() + drawn))
            rows += [(person, step, place + 1, item, place == 0, chance) for place, item in enumerate(slate)]
            open_to_show[slate[0]] = 0
    events = pd.DataFrame(rows, columns=["person_id", "step", "position", "item_id", "chosen", "propensity"])
    logged, estimated = (
        slate_propensities(dataset, dataset.scored)
        for dataset in map(load, [events, events.drop(columns="propensity")])
    )
    errors = np.log(estimated[0] / logged[0])
    assert (logged[1], estimated[1]) == ("logged", "estimated")
    assert errors.mean() == pytest.approx(0, abs=0.02)
    assert errors.std() < 0.15
