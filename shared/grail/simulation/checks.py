"""Rollouts on the logged slates, against what the same people really did."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

from grail.causal.contrasts import arm_contrasts
from grail.causal.trial import Trial, read_trial, supports_effects
from grail.core.limits import SMALLEST_GROUP
from grail.core.protocols import Trajectories
from grail.core.randomness import assign_folds, derive_seed
from grail.core.text import as_spelt_in
from grail.evaluation.measures import Bootstrap, Estimate
from grail.features.columns import FLAGS, Columns, with_absent
from grail.logs.dataset import Dataset
from grail.simulation.exposure import Attribute
from grail.simulation.scenario import Scenario

FOLDS = 4
FEWEST_PEOPLE = 20
LISTED_POSITIONS = 10


def replay_check(
    real: Trajectories,
    replicates: Sequence[Trajectories],
    attributes: Sequence[Attribute],
    seed: int,
    *,
    ordered: bool = True,
) -> dict[str, Any]:
    """Each replicate holds the people of `real`, in the same order. Positions count if `ordered`."""
    actual = dict(_occupancy(real, attributes, ordered))
    simulated = [dict(_occupancy(replicate, attributes, ordered)) for replicate in replicates]
    occupancy = [
        {
            "by": name,
            "distance": float(np.mean([_distance(actual[name], one[name]) for one in simulated])),
            "by_chance": float(
                np.mean(
                    [_distance(one[name], two[name]) for one, two in itertools.combinations(simulated, 2)]
                )
            ),
        }
        for name in actual
    ]
    enough = len(real.start) >= FEWEST_PEOPLE
    return {
        "occupancy": occupancy,
        "auc": _auc([real, *replicates], attributes, ordered, seed) if enough else None,
    }


def _pairs(
    trajectories: Trajectories, attributes: Sequence[Attribute], ordered: bool
) -> Iterator[tuple[str, np.ndarray, int]]:
    """[steps taken, 2] the level before a step and the level chosen, with 0 for none, and their number."""
    actions, items_before = trajectories.actions, trajectories.items_before()
    if ordered:
        places = np.hstack([trajectories.start.history.position[:, -1:], actions.position])
        pairs = np.stack([places[:, :-1], places[:, 1:]], axis=2)[actions.taken]
        yield "position", pairs.clip(max=LISTED_POSITIONS), LISTED_POSITIONS + 1
    items = np.stack([items_before, actions.item], axis=2)[actions.taken]
    for attribute in attributes:
        yield attribute.name, attribute.codes[items] + 1, len(attribute.levels) + 1


def _occupancy(
    trajectories: Trajectories, attributes: Sequence[Attribute], ordered: bool
) -> Iterator[tuple[str, np.ndarray]]:
    for name, pairs, count in _pairs(trajectories, attributes, ordered):
        yield name, np.bincount(pairs @ [count, 1], minlength=count**2) / len(pairs)


def _distance(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.abs(one - other).sum() / 2)


def _auc(sets: Sequence[Trajectories], attributes: Sequence[Attribute], ordered: bool, seed: int) -> Estimate:
    """Of a classifier that learns from the steps of some people, and scores the others' whole sessions."""
    start = sets[0].start
    people = start.tables.people.iloc[start.person]
    traits = Columns.fit(people, flags=FLAGS).encode(people)
    offers = with_absent(Columns.fit(start.tables.offers, flags=FLAGS).encode(start.tables.offers))
    features = np.vstack([_features(one, attributes, ordered, traits, offers) for one in sets])
    source, row, _ = np.nonzero([one.actions.taken for one in sets])
    fold = assign_folds(people.index, FOLDS, derive_seed(seed, "replay"))[row]
    scores = np.zeros((len(sets), len(start)))
    for held in (fold == number for number in range(FOLDS)):
        classifier = HistGradientBoostingClassifier(
            max_iter=50,
            max_depth=4,
            l2_regularization=5,
            early_stopping=False,
            class_weight="balanced",
            random_state=0,
        )
        classifier.fit(features[~held], source[~held] == 0)
        np.add.at(scores, (source[held], row[held]), classifier.decision_function(features[held]))
    real, simulated = scores[0], scores[1:]
    above = stats.percentileofscore(simulated.ravel(), real, kind="mean") / 100
    below = 1 - stats.percentileofscore(real, simulated.ravel(), kind="mean").reshape(simulated.shape) / 100
    # DeLong's terms: each person bears on the AUC through their real session and their simulated ones.
    return Bootstrap(start.person, seed).mean(above + below.mean(axis=0) - above.mean())


def _features(
    trajectories: Trajectories,
    attributes: Sequence[Attribute],
    ordered: bool,
    traits: np.ndarray,
    offers: np.ndarray,
) -> np.ndarray:
    """The slates are left out: a logged slate follows the real choice before it, and would give that away."""
    actions = trajectories.actions
    row, step = actions.taken.nonzero()
    columns = [traits[row], offers[actions.offer[row, step]], step]
    for _, pairs, count in _pairs(trajectories, attributes, ordered):
        columns += [pairs, pairs[:, 0] == pairs[:, 1], pairs[:, 1:] == np.arange(count)]
    return np.column_stack(columns).astype(np.float32)


# MERGED: A log's randomised arms, beside what the simulator makes of them.
MARGIN = 1 / 3  # of a simulated effect: how far from it the trial may leave the truth
ALIGNED = 0.9  # the least cosine between what the arms change in people's choices and what a scenario does
REACH = 0.5  # how far a scenario may lie beyond two arms, as a share of the distance between them
ASIDE = 0.25  # how far it may lie off the line through them, in the same unit

Contrast = dict[str, Any]


@dataclass(frozen=True, eq=False)
class SimulatedArms:
    """Both tables have the column `outcome`, and the others are the exposure."""

    replayed: pd.DataFrame  # by person_id, of people who were shown their own logged slates again
    scenarios: pd.DataFrame  # the means of the same people under each scenario


def has_randomised_arms(dataset: Dataset) -> bool:
    return supports_effects(dataset) and read_trial(dataset).randomised


def randomised_arms(dataset: Dataset, simulated: SimulatedArms | None) -> list[Contrast]:
    """Each randomised contrast, with the `simulated` one and whether the trial `contradicts` that."""
    if not supports_effects(dataset):
        return []
    trial = read_trial(dataset)
    after = trial.people["after"]
    replayed = simulated.replayed["outcome"].reindex(after.index) if simulated else after * np.nan
    predicted, gaps = (
        _contrasts(replace(trial, people=trial.people.assign(after=outcome)))
        for outcome in (replayed.where(after.notna()), after - replayed)
    )
    rows = []
    for pair, contrast in _randomised(trial).items():
        size, gap = predicted.get(pair, {}).get("estimate"), gaps.get(pair, {})
        clear = size is not None and gap.get("p_holm") is not None and gap["p_holm"] < 0.05
        contradicts = bool(clear and abs(gap["estimate"]) > MARGIN * abs(size or 0))
        rows.append(contrast | {"simulated": size, "contradicts": contradicts})
    return rows


def equivalence(
    dataset: Dataset, arms: Sequence[Contrast], simulated: SimulatedArms | None, index: int
) -> dict[str, Any]:
    """The test of scenario `index` less the first. Its `result` is "passed", or says why not.

    Of the pairs of arms that differ as the scenarios do, the most precise is scaled to their size. The
    simulated effect passes if that whole interval lies within MARGIN of it.
    """
    tried = [contrast for contrast in arms if contrast["simulated"] is not None and contrast["se"]]
    if simulated is None or not tried:
        return {"result": "no arms"}
    ends = simulated.scenarios.iloc[[0, index]]
    claim, places = ends["outcome"].diff().iloc[-1], ends.drop(columns="outcome").to_numpy()
    people = read_trial(dataset).analysed
    aligned = []
    for contrast in tried:
        start, end = _exposures(people, simulated.replayed.drop(columns="outcome"), contrast)
        if _are_aligned(end - start, places[1] - places[0]):
            aligned.append((contrast, _along(start, end, places)))
    near = [(contrast, along[1] - along[0]) for contrast, along in aligned if along is not None]
    if not near:
        return {"result": "beyond arms" if aligned else "other arms"}
    contrast, scale = min(near, key=lambda found: found[0]["se"] * abs(found[1]))
    low, high = sorted(float(scale * contrast[end]) for end in ("low", "high"))
    margin = float(MARGIN * abs(claim))
    if any(one["contradicts"] for one in arms) or low > claim + margin or high < claim - margin:
        result = "contradicted"
    else:
        result = "passed" if claim - margin < low and high < claim + margin else "imprecise"
    return {
        "result": result,
        "treatment": contrast["treatment"],
        "reference": contrast["reference"],
        "scale": float(scale),
        "trial": {"value": float(scale * contrast["estimate"]), "low": low, "high": high},
        "simulated": float(claim),
        "margin": margin,
    }


def labelled(difference: Mapping[str, Any], check: Mapping[str, Any]) -> dict[str, Any]:
    """An effect is known only as well as the trial that checks it, so its interval takes in the trial's."""
    outcome = difference["outcome"]
    if check["result"] != "passed":
        return {"basis": "association", "check": check}
    if outcome["low"] is not None:
        trial = check["trial"]
        outcome = outcome | {
            "low": min(outcome["low"], trial["low"]),
            "high": max(outcome["high"], trial["high"]),
        }
    return {"basis": "checked", "check": check, "outcome": outcome}


def randomised_difference(dataset: Dataset, scenario: Scenario, reference: Scenario) -> Contrast | None:
    """Between the arms that two scenarios say they imitate."""
    if not supports_effects(dataset):
        return None
    trial = read_trial(dataset)
    known = set(trial.people["arm"].dropna())
    names = {as_spelt_in(known, arm): each.name for each in (scenario, reference) for arm in each.arms}
    pooled = trial.people.assign(arm=trial.people["arm"].map(names)).dropna(subset="arm")
    return _randomised(replace(trial, people=pooled), reference.name).get((scenario.name, reference.name))


def unknown_arms(dataset: Dataset, scenarios: Sequence[Scenario]) -> list[str]:
    known = set(dataset.people["arm"].dropna()) if "arm" in dataset.people else set()
    return [arm for scenario in scenarios for arm in scenario.arms if as_spelt_in(known, arm) not in known]


def _exposures(people: pd.DataFrame, exposure: pd.DataFrame, contrast: Contrast) -> np.ndarray:
    """[2, E] the means of the reference and the treatment, over the blocks that hold both."""
    pair = [contrast["reference"], contrast["treatment"]]
    people = people[people["arm"].isin(pair) & people.index.isin(exposure.index)]
    people = people[people.groupby("stratum")["arm"].transform("nunique") == 2]
    block, cell = (people.groupby(by)["weight"].transform("sum") for by in (["stratum"], ["stratum", "arm"]))
    weights = (people["weight"] * block / cell / people["weight"].sum()).to_numpy()
    return (
        np.array([weights * (people["arm"] == arm) for arm in pair]) @ exposure.loc[people.index].to_numpy()
    )


def _are_aligned(arms: np.ndarray, scenarios: np.ndarray) -> bool:
    return bool(abs(arms @ scenarios) > ALIGNED * np.linalg.norm(arms) * np.linalg.norm(scenarios))


def _along(start: np.ndarray, end: np.ndarray, places: np.ndarray) -> np.ndarray | None:
    """Where two scenarios lie between arms at 0 and 1, or None if either is far from them."""
    arms = end - start
    along = (places - start) @ arms / (arms @ arms)
    aside = np.linalg.norm(places - start - np.outer(along, arms), axis=1) / np.linalg.norm(arms)
    return along if np.abs(along - 0.5).max() <= 0.5 + REACH and aside.max() <= ASIDE else None


def _randomised(trial: Trial, reference: str | None = None) -> dict[tuple[str, str], Contrast]:
    return {pair: row for pair, row in _contrasts(trial, reference).items() if row["basis"] == "randomised"}


def _contrasts(trial: Trial, reference: str | None = None) -> dict[tuple[str, str], Contrast]:
    if not trial.randomised or trial.analysed["arm"].nunique() < 2:
        return {}
    table = arm_contrasts(trial, reference).dropna(subset="estimate")
    table = table[table[["n_treatment", "n_reference"]].min(axis="columns") >= SMALLEST_GROUP]
    rows = table.astype(object).where(table.notna(), None).to_dict("records")
    return {(row["treatment"], row["reference"]): row for row in rows}
