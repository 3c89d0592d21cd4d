"""Whether a platform chose slates by who was looking, which estimated propensities do not allow for."""

import numpy as np
import pandas as pd
from scipy import stats

from grail.features.columns import Columns
from grail.predictor.inputs import sources

FALSE_ALARMS = 0.001
MOST_FLAGS = 20


def personalised_by(
    ratios: np.ndarray, person: np.ndarray, people: pd.DataFrame, arms: pd.Series
) -> str | None:
    """What foretells the slates' importance ratios, in words, or None.

    With the right propensities, a ratio averages 1 whatever came before it. `person` gives each slate's row
    of `people` and `arms`, with a person's slates in order.
    """
    arm = arms.to_numpy()
    turn = pd.Series(person).groupby(person).cumcount().to_numpy()
    surprise = ratios - pd.Series(ratios).groupby([arm[person], turn]).transform("mean").to_numpy()
    surprise[np.abs(surprise) < 1e-9] = 0
    earlier = pd.Series(surprise).groupby(person).cumsum().to_numpy() - surprise
    columns = Columns.fit(people, flags=MOST_FLAGS)
    traits = pd.DataFrame(columns.encode(people), dtype=float)
    traits -= traits.groupby(arm).transform("mean")
    scores = np.column_stack(
        [np.bincount(person, surprise * earlier), np.bincount(person, surprise)[:, None] * traits]
    )
    evidence = np.abs(scores.sum(axis=0)) / np.linalg.norm(scores, axis=0).clip(min=1e-12)
    if evidence.max() < stats.norm.isf(FALSE_ALARMS / 2 / len(evidence)):
        return None
    return ["their earlier slates", *(f"their '{name}'" for name in sources(columns))][evidence.argmax()]
