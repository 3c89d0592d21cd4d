"""Comparing policies on the same slates."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.stats.proportion import proportion_confint

from grail.core.limits import SMALLEST_GROUP
from grail.core.records import Choices
from grail.evaluation.levels import is_identifier, people_levels
from grail.evaluation.measures import Bootstrap, calibration, choice_shares, probabilities_of, slate_measures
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


# MERGED: Tables of methods by study, each on people whom all of its methods answered for.
EVERYONE = "Everyone"


def leaderboards(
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
