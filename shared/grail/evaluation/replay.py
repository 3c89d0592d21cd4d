"""Rollouts on the logged slates, against what the same people really did."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import stats
from sklearn.ensemble import HistGradientBoostingClassifier

from grail.core.randomness import derive_seed
from grail.core.rollouts import Trajectories
from grail.core.splits import assign_folds
from grail.evaluation.exposure import Attribute
from grail.evaluation.intervals import Bootstrap, Estimate
from grail.features.columns import FLAGS, Columns
from grail.features.items import with_absent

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
