"""Comparing policies on the same slates."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from grail.core.limits import SMALLEST_GROUP
from grail.core.records import Choices
from grail.evaluation.intervals import Bootstrap
from grail.evaluation.levels import is_identifier, people_levels
from grail.evaluation.measures import calibration, choice_shares, probabilities_of, slate_measures
from grail.evaluation.verdict import SIMPLE, verdict
from grail.logs.splits import ByPeople

Measures = Mapping[str, Mapping[str, np.ndarray]]  # by policy, then by measure
PAIRED = ("log_loss", "top_1")
NOT_SUBGROUPS = ("outcome_post", "weight")


def compare_choices(
    choices: Choices,
    people: pd.DataFrame,
    scores: Mapping[str, pd.DataFrame],
    main: str,
    seed: int,
    tested_on: str = ByPeople.tested_on,
) -> dict[str, Any]:
    """`scores` has, for each policy, a row for each of `choices`. The verdict is about `main`."""
    person = choices.states.person
    bootstrap = Bootstrap(person, seed)
    probabilities = {name: probabilities_of(table) for name, table in scores.items()}
    measures = {name: slate_measures(chances, choices.chosen) for name, chances in probabilities.items()}
    policies = {}
    for name, table in scores.items():
        shift = table["order_shift"].to_numpy()
        tried = ~np.isnan(shift)
        rivals = [other for other in scores if other != name and (name == main or other in (main, *SIMPLE))]
        policies[name] = {
            **{measure: bootstrap.mean(values) for measure, values in measures[name].items()},
            "calibration": calibration(probabilities[name], choices, bootstrap),
            "order_sensitivity": Bootstrap(person[tried], seed).mean(shift[tried]),
            "minus": {
                other: {key: bootstrap.mean(measures[name][key] - measures[other][key]) for key in PAIRED}
                for other in rivals
            },
        }
    return {
        "main": main,
        "people": bootstrap.people,
        "slates": len(choices),
        "verdict": verdict(main, policies, tested_on),
        "policies": policies,
        "shares": choice_shares(choices, probabilities, bootstrap),
        "breakdowns": [
            {"by": name, "groups": list(_groups(level, person, measures, main, seed))}
            for name, level in _groupings(choices, people)
            if len(level.categories) > 1 or name in ("study", "slate size")
            if bootstrap.people >= SMALLEST_GROUP
        ],
    }


def _groupings(choices: Choices, people: pd.DataFrame) -> Iterator[tuple[str, pd.Categorical]]:
    """A level for each slate."""
    present, person = np.unique(choices.states.person, return_inverse=True)
    people = people.iloc[present].reset_index(drop=True)
    if "study" in people:
        yield "study", people_levels(people["study"], most=len(people))[person]
    yield "slate size", people_levels(pd.Series(choices.slates.sizes), person=person)
    for name, cells in people.drop(columns=["study", *NOT_SUBGROUPS], errors="ignore").items():
        if not is_identifier(cells):
            yield name, people_levels(cells, bins=3)[person]


def _groups(
    level: pd.Categorical, person: np.ndarray, measures: Measures, main: str, seed: int
) -> Iterator[dict[str, Any]]:
    for name in level.categories:
        rows = np.asarray(level == name)
        bootstrap = Bootstrap(person[rows], seed)
        losses = {policy: values["log_loss"][rows] for policy, values in measures.items()}
        yield {
            "level": name,
            "people": bootstrap.people,
            "slates": int(rows.sum()),
            **{
                key: {policy: bootstrap.mean(values[key][rows]) for policy, values in measures.items()}
                for key in PAIRED
            },
            "minus_position": bootstrap.mean(losses[main] - losses["position"]),
        }
