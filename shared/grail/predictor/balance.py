"""Whether the arms began alike, and lost people alike.

Both checks shuffle arms within strata, which is exact for rare categories and small arms.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from grail.core.progress import track
from grail.core.randomness import generator
from grail.features.columns import Columns
from grail.predictor.inputs import sources
from grail.predictor.trial import Trial

SHUFFLES = 999
ALARM = 0.05


def balance(trial: Trial, attributes: pd.DataFrame, seed: int) -> dict[str, Any]:
    """For each attribute: the widest gap between arms in standard deviations, and a p-value that allows
    for the number of attributes."""
    people = trial.analysed
    attributes = attributes.loc[people.index].drop(columns=trial.strata or [], errors="ignore")
    columns = Columns.fit(attributes)
    tests = _unevenness(columns.encode(attributes), people, seed).assign(attribute=sources(columns))
    worst = tests.groupby("attribute", sort=False, as_index=False).agg({"gap": "max", "p": "min"})
    return {"attributes": worst.to_dict("records"), "uneven": worst["attribute"][worst["p"] < ALARM].tolist()}


def attrition(trial: Trial, seed: int) -> dict[str, Any]:
    """How many people of each arm have no `outcome_post`."""
    lost = trial.people["after"].isna()
    p = float(_unevenness(lost.to_numpy(float)[:, None], trial.people, seed)["p"].iloc[0])
    arms = lost.groupby(trial.people["arm"]).agg(people="size", lost="sum", share="mean").reset_index()
    return {"arms": arms.to_dict("records"), "lost": int(lost.sum()), "p": p, "uneven": p < ALARM}


def _unevenness(values: np.ndarray, people: pd.DataFrame, seed: int) -> pd.DataFrame:
    """`gap` and `p` for each column of `values` [N, K]. Each is judged against the worst of a shuffle."""
    people = people.reset_index(drop=True).sort_values("stratum", kind="stable")
    table, strata = pd.DataFrame(values[people.index], dtype=float), people["stratum"].to_numpy()
    centred = (table - table.groupby(strata).transform("mean")).to_numpy()
    spread = centred.std(axis=0)
    scores = centred / np.where(spread > 1e-9, spread, np.inf)
    arm = pd.factorize(people["arm"])[0]
    sizes = np.bincount(arm)

    def arm_means(arms: np.ndarray) -> np.ndarray:
        return sparse.coo_array((1 / sizes[arms], (arms, np.arange(len(arms))))) @ scores

    draws = generator(seed, "balance")
    shuffles = (
        arm[np.argsort(strata + draws.random(len(arm)))] for _ in track(range(SHUFFLES), "Shuffling arms")
    )
    worst = np.array([(sizes @ arm_means(shuffled) ** 2).max(initial=0) for shuffled in shuffles])
    means = arm_means(arm)
    as_uneven = (worst[:, None] >= sizes @ means**2 - 1e-9).sum(axis=0)
    return pd.DataFrame({"gap": np.ptp(means, axis=0), "p": (1 + as_uneven) / (1 + SHUFFLES)})
