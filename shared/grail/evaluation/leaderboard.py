"""Tables of methods by study, each on people whom all of its methods answered for."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from grail.core.records import Choices
from grail.evaluation.intervals import Bootstrap
from grail.evaluation.levels import people_levels
from grail.evaluation.measures import calibration, slate_measures

EVERYONE = "Everyone"


def standings(
    choices: Choices,
    probabilities: Mapping[str, np.ndarray],
    people: pd.DataFrame,
    seed: int,
    certain: Collection[str] = (),
) -> list[dict[str, Any]]:
    """A table for everyone, then one for each subsample. A method's rows are NaN where it was not asked.

    The methods in `certain` give one answer and no probabilities, so only their accuracy is scored.
    """
    asked = {name: ~np.isnan(chances[:, 0]) for name, chances in probabilities.items()}
    samples = {int(rows.sum()): rows for rows in asked.values() if rows.any()}  # they are nested
    tables = []
    for size in sorted(samples, reverse=True):
        sample = samples[size]
        covering = {name: probabilities[name] for name, rows in asked.items() if rows[sample].all()}
        groups = [
            {
                "study": study,
                **_group(choices[rows], {n: p[rows] for n, p in covering.items()}, seed, certain),
            }
            for study, rows in _studies(sample, people, choices.states.person)
        ]
        tables.append({"subsample": size < len(choices), "groups": groups})
    return tables


def _studies(
    sample: np.ndarray, people: pd.DataFrame, person: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    yield EVERYONE, sample
    if "study" in people:
        cells = people["study"].astype("str").iloc[person[sample]]
        study = people_levels(cells, person=person[sample], most=len(cells))
        for name in study.categories if len(study.categories) > 1 else ():
            rows = sample.copy()
            rows[sample] = study == name
            yield name, rows


def _group(
    choices: Choices, probabilities: Mapping[str, np.ndarray], seed: int, certain: Collection[str]
) -> dict[str, Any]:
    bootstrap = Bootstrap(choices.states.person, seed)
    draws: dict[str, dict[str, np.ndarray]] = {}
    for name, chances in probabilities.items():
        measures = slate_measures(chances, choices.chosen)
        keys = ("top_1",) if name in certain else ("top_1", "log_loss")
        draws[name] = {key: bootstrap.means(measures[key])[:, 0] for key in keys}
    methods = {}
    for name, own in draws.items():
        described: dict[str, Any] = {key: bootstrap.estimate(values) for key, values in own.items()}
        if len(choices) == bootstrap.people:  # each person gives one answer, so hits are binomial
            hits = own["top_1"][0] * len(choices)
            low, high = proportion_confint(hits, len(choices), method="wilson")
            described["top_1"] |= {"low": float(low), "high": float(high)}
        if name not in certain:
            described["calibration"] = calibration(probabilities[name], choices, bootstrap)["error"]
        described["minus"] = {
            other: {key: bootstrap.estimate(own[key] - theirs[key]) for key in own if key in theirs}
            for other, theirs in draws.items()
            if other != name
        }
        methods[name] = described
    return {"people": bootstrap.people, "cases": len(choices), "methods": methods}
