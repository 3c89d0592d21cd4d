"""Drawing answers one after another, each given the drawn ones before it.

Independent draws would lose the correlations between one person's answers.
"""

import numpy as np
import pandas as pd

from grail.core.answers import UNKNOWN, Answers, Respondent
from grail.core.progress import track
from grail.core.randomness import sample, uniform


def draw_answers(
    respondent: Respondent, design: Answers, seed: int, replicate: int = 0
) -> tuple[Answers, np.ndarray]:
    """Every row of `design` with a drawn answer, and [N, K] the chances that it was drawn from.

    No answer in `design` is seen. A draw is keyed by person, question and time, so it is the same whoever
    else is in the batch. A row with no chances, as when a server gives no valid reply, stays blank.
    """
    drawn, keys = design.blanked(), row_keys(design)
    chances = np.zeros((len(design), design.sizes.max()))
    for rows in track(waves(design, seed, replicate), "Drawing answers"):
        chances[rows] = respondent.probabilities(drawn, rows)
        options = sample(chances[rows], uniform(seed, "answer", keys[rows], replicate))
        drawn = drawn.answered(rows, np.where(chances[rows].any(axis=1), options, UNKNOWN))
    return drawn, chances


def waves(design: Answers, seed: int, replicate: int = 0) -> list[np.ndarray]:
    """The rows in sets that can be drawn together. With no order in the data, each person's is random."""
    time = design.spans[1] if design.ordered else uniform(seed, "order", row_keys(design), replicate)
    turn = pd.Series(time).groupby(design.unit).rank(method="dense")
    return [rows for _, rows in sorted(turn.groupby(turn).indices.items())]


def row_keys(design: Answers) -> np.ndarray:
    """[N] a key for each row, from its person, question, group and time."""
    keys = design.keys()
    keys = keys.astype({name: float for name in ("round", "step") if name in keys})
    keys["repeat"] = keys.groupby(list(keys), dropna=False, sort=False).cumcount()
    return pd.util.hash_pandas_object(keys, index=False).to_numpy()
