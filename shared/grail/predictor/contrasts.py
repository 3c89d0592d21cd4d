"""The difference in outcome between each pair of arms."""

import itertools
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.progress import track
from grail.predictor.attrition import unequal_losses
from grail.predictor.difference import Difference, Pair
from grail.predictor.holm import holm
from grail.predictor.trial import Trial

COLUMNS = ["group", "treatment", "reference", "estimate", "se", "low", "high", "n", "p", "p_holm", "basis"]
COLUMNS += ["caveat", "df", "n_treatment", "n_reference", "attrition_p"]

# Why a contrast is descriptive
NOT_RANDOMISED = "not declared random"
MEASURED_AFTER = "depends on a later measure"
NO_SHARED_STRATUM = "no stratum holds both arms"
UNEQUAL_DROPOUT = "unequal dropout"


def arm_contrasts(trial: Trial, reference: str | None = None) -> pd.DataFrame:
    """A row for each pair of arms in each group. Of a pair, the first in the alphabet is the reference."""
    people = trial.analysed
    arms = sorted(people["arm"].unique(), key=lambda arm: (arm != reference, arm))
    if reference is not None and reference not in arms:
        raise InputError(f"There is no arm '{reference}'. Give --reference one of: {', '.join(arms)}.")
    pairs = [
        Pair(str(group), second, first)
        for group, present in people.groupby("group", observed=True)["arm"].unique().items()
        for first, second in itertools.combinations([arm for arm in arms if arm in present], 2)
    ]
    if not pairs:
        raise InputError(f"No value of '{trial.by}' has people in two arms. Give --by another column.")
    losses = unequal_losses(trial, pairs)
    rows = [
        _contrast(trial, pair, unequal)
        for pair, unequal in zip(track(pairs, "Comparing arms"), losses["unequal"], strict=True)
    ]
    table = pd.DataFrame(rows).assign(attrition_p=losses["p"])
    return table.assign(p_holm=holm(table["p"]))[COLUMNS]


def _contrast(trial: Trial, pair: Pair, unequal: bool) -> dict[str, Any]:
    """Arms are compared only in the strata that hold both. Where none does, the contrast is descriptive."""
    difference = Difference.of(trial.analysed, pair, trial.assigned, adjust=True)
    found = difference.estimate(trial.analysed["after"].to_numpy(float))
    caveats = {
        NOT_RANDOMISED: trial.strata is None,
        MEASURED_AFTER: bool(trial.measured_after),
        NO_SHARED_STRATUM: not difference.within_blocks,
        UNEQUAL_DROPOUT: unequal,
    }
    caveat = next((caveat for caveat, applies in caveats.items() if applies), None)
    return asdict(pair) | {
        "estimate": found.value,
        "se": found.se,
        "low": found.value - found.margin,
        "high": found.value + found.margin,
        "n": np.count_nonzero(difference.side),
        "p": found.p,
        "basis": "descriptive" if caveat else "randomised",
        "caveat": caveat,
        "df": found.df,
        "n_treatment": np.count_nonzero(difference.side > 0),
        "n_reference": np.count_nonzero(difference.side < 0),
    }
