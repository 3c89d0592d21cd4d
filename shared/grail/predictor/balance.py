"""Whether the arms began alike.

The check shuffles arms as they were assigned, within strata and by whole clusters, which is exact for rare
categories and small arms.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.limits import SMALLEST_GROUP
from grail.core.progress import track
from grail.core.randomness import generator
from grail.features.columns import Columns
from grail.predictor.inputs import sources
from grail.predictor.trial import Trial

SHUFFLES = 999
ALARM = 0.05
MOST_FLAGS = 20  # the commonest categories of an attribute. The rest are tested as one.


def balance(trial: Trial, attributes: pd.DataFrame, seed: int) -> dict[str, Any]:
    """For each attribute: the widest gap between arms in standard deviations, and a p-value that allows
    for the number of attributes. Arms and traits of only a few people are left out."""
    people = trial.analysed
    people = people[people.groupby("arm")["arm"].transform("size") >= SMALLEST_GROUP]
    design = attributes.columns.intersection([*(trial.strata or ()), trial.cluster])
    attributes = attributes.loc[people.index].drop(columns=design)
    columns = Columns.fit(attributes, flags=MOST_FLAGS)
    values = columns.encode(attributes)
    common = [len(column) - np.unique_counts(column).counts.max() >= SMALLEST_GROUP for column in values.T]
    if people["arm"].nunique() < 2 or not any(common):
        return {"attributes": [], "uneven": []}
    tests = _unevenness(values[:, common], people, seed).assign(attribute=np.array(sources(columns))[common])
    worst = tests.groupby("attribute", sort=False, as_index=False).agg({"gap": "max", "p": "min"})
    return {"attributes": worst.to_dict("records"), "uneven": worst["attribute"][worst["p"] < ALARM].tolist()}


def _unevenness(values: np.ndarray, people: pd.DataFrame, seed: int) -> pd.DataFrame:
    """`gap` and `p` for each column of `values` [N, K]. Each is judged against the worst of a shuffle."""
    table = pd.DataFrame(values, people.index, dtype=float)
    centred = table - table.groupby(people["stratum"]).transform("mean")
    spread = centred.std(ddof=0)
    clusters = (centred / spread.where(spread > 1e-9, np.inf)).groupby(
        [people["stratum"], people["cluster"], people["arm"]]
    )
    sums, sizes = clusters.sum(), clusters.size().to_numpy()
    scores, strata = sums.to_numpy(), sums.index.get_level_values("stratum").to_numpy()
    arm = pd.factorize(sums.index.get_level_values("arm"))[0]
    # A trait of whole clusters varies more between arms than a person's own, and would hide the others.
    scale = np.sqrt(np.sum(scores**2, axis=0) / len(people)).clip(min=1e-9)

    def arm_means(arms: np.ndarray) -> np.ndarray:
        shares = 1 / np.bincount(arms, sizes)[arms]
        return sparse.csc_array((shares, arms, np.arange(len(arms) + 1))) @ scores

    def unevenness(arms: np.ndarray) -> np.ndarray:
        return np.bincount(arms, sizes) @ (arm_means(arms) / scale) ** 2

    draws = generator(seed, "balance")
    shuffles = (
        arm[np.argsort(strata + draws.random(len(arm)))] for _ in track(range(SHUFFLES), "Shuffling arms")
    )
    worst = np.array([unevenness(shuffled).max() for shuffled in shuffles])
    as_uneven = (worst[:, None] >= unevenness(arm) - 1e-9).sum(axis=0)
    return pd.DataFrame({"gap": np.ptp(arm_means(arm), axis=0), "p": (1 + as_uneven) / (1 + SHUFFLES)})
