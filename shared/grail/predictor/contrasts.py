"""The difference in outcome between each pair of arms."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from statsmodels.regression.linear_model import OLS
from statsmodels.stats.multitest import multipletests

from grail.core.errors import InputError
from grail.core.progress import track
from grail.predictor.trial import Trial

COLUMNS = ["group", "treatment", "reference", "estimate", "se", "low", "high", "n", "p", "p_holm", "basis"]
NEGLIGIBLE = 1e-9


def arm_contrasts(trial: Trial, reference: str | None = None) -> pd.DataFrame:
    """A row for each pair of arms in each group. Of a pair, the first in the alphabet is the reference."""
    people = trial.analysed
    arms = sorted(people["arm"].unique(), key=lambda arm: (arm != reference, arm))
    if reference is not None and reference not in arms:
        raise InputError(f"There is no arm '{reference}'. Give --reference one of: {', '.join(arms)}.")
    pairs = [
        (group, second, first)
        for group, present in people.groupby("group", observed=True)["arm"].unique().items()
        for first, second in itertools.combinations([arm for arm in arms if arm in present], 2)
    ]
    if not pairs:
        raise InputError(f"No value of '{trial.by}' has people in two arms. Give --by another column.")
    rows = [_contrast(people, *pair, trial.randomised) for pair in track(pairs, "Comparing arms")]
    table = pd.DataFrame(rows).reindex(columns=COLUMNS)
    if (tested := table["p"].notna()).any():
        table.loc[tested, "p_holm"] = multipletests(table.loc[tested, "p"], method="holm")[1]
    return table


def _contrast(
    people: pd.DataFrame, group: str, treatment: str, reference: str, randomised: bool
) -> dict[str, Any]:
    """Arms are compared only in the strata that hold both. Where none does, the contrast is descriptive."""
    pair = (people["group"] == group) & people["arm"].isin([treatment, reference])
    shared = pair & (people["arm"].where(pair).groupby(people["stratum"]).transform("nunique") == 2)
    compared = shared if shared.any() else pair
    # Everyone else has a cell of their own, and so bears only on the slope of outcome_pre.
    cells = people.groupby(["group", "stratum", "arm"], observed=True).ngroup()
    blocks = cells.mask(compared, -1 - people["stratum"] if shared.any() else -1)
    treated = compared & (people["arm"] == treatment)
    return {
        "group": group,
        "treatment": treatment,
        "reference": reference,
        **_regress(people, treated, blocks),
        "n": int(compared.sum()),
        "basis": "randomised" if randomised and shared.any() else "descriptive",
    }


def _regress(people: pd.DataFrame, treated: pd.Series, blocks: pd.Series) -> dict[str, float]:
    """The coefficient of `treated` beside outcome_pre and a level for each block."""
    before, weight = people["before"], people["weight"] / people["weight"].mean()
    columns = {"after": people["after"], "treated": treated, "before": before, "unknown": before.isna()}
    table = pd.DataFrame(columns, dtype=float).fillna(0)
    # Taking out the blocks' means equals a column for each block, and there may be thousands.
    block_weight = weight.groupby(blocks).transform("sum")
    means = table.mul(weight, axis=0).groupby(blocks).transform("sum").div(block_weight, axis=0)
    within = (table - means).mul(np.sqrt(weight), axis=0)
    design = within.drop(columns="after").loc[:, lambda columns: columns.abs().max() > NEGLIGIBLE].to_numpy()
    if np.linalg.matrix_rank(design[:, 1:]) == np.linalg.matrix_rank(design):
        return {}  # outcome_pre alone tells the two arms apart
    fit = OLS(within["after"].to_numpy(), design).fit()
    influence = fit.model.pinv_wexog
    room = 1 - (weight / block_weight).to_numpy() - np.sum(influence.T * design, axis=1)
    bears = np.abs(influence[0]) > NEGLIGIBLE / len(design)
    estimate = fit.params[0]
    return {"estimate": estimate} | _inference(estimate, influence[0, bears], fit.resid[bears], room[bears])


def _inference(
    estimate: float, influence: np.ndarray, residuals: np.ndarray, room: np.ndarray
) -> dict[str, float]:
    """By HC2 errors. `room` is 1 less the leverage, and is none where one person makes up an arm."""
    if room.min() < NEGLIGIBLE or np.abs(residuals).max() < NEGLIGIBLE:
        return {}
    se = np.sqrt(np.sum((influence * residuals) ** 2 / room))
    # Satterthwaite's approximation, which widens the interval where a few people carry an arm.
    freedom = np.sum(influence**2) ** 2 / np.sum(influence**4 / room)
    low, high = stats.t.interval(0.95, freedom, estimate, se)
    return {"se": se, "low": low, "high": high, "p": 2 * stats.t.sf(abs(estimate / se), freedom)}
