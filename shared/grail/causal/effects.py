"""What a log's arms show, with the checks that say whether to believe it."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import pandas as pd
from scipy import sparse

from grail.causal.contrasts import (
    ALARM,
    NO_SHARED_STRATUM,
    UNEQUAL_DROPOUT,
    Contrast,
    arm_contrasts,
    as_records,
    attrition_bounds,
)
from grail.causal.trial import Trial, effects_obstacle, read_trial
from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.progress import track
from grail.core.randomness import generator
from grail.features.columns import Columns
from grail.logs.audit import undeclared_message
from grail.logs.dataset import Dataset
from grail.outcomes.inputs import sources

SHUFFLES = 999

MOST_FLAGS = 20  # the commonest categories of an attribute. The rest are tested as one.


class Imbalance(TypedDict):
    attribute: str
    gap: float  # the widest between arms, in standard deviations
    p: float  # allows for the number of attributes


class Balance(TypedDict):
    attributes: list[Imbalance]
    uneven: list[str]


class Attrition(TypedDict):
    arms: list[dict[str, str | float]]  # rows of a table: arm, people, lost, share
    lost: int
    p: float
    uneven: bool


class ArmEffects(TypedDict):
    outcome: dict[str, str | float | None]  # the `Scale`
    by: str | None
    randomised_within: list[str] | None
    cluster: str | None
    clusters: int | None
    adjusted: bool
    weighted: bool
    people: int
    left_out: dict[str, int]
    contrasts: list[Contrast]  # each also with the columns of `attrition_bounds`
    balance: Balance
    attrition: Attrition
    warnings: list[str]


def arm_effects(
    dataset: Dataset, by: str | None = None, reference: str | None = None, seed: int = 0
) -> ArmEffects:
    """The contrasts between arms of SMALLEST_GROUP people or more, with checks of balance and dropout."""
    if obstacle := effects_obstacle(dataset):
        raise InputError(obstacle)
    trial = read_trial(dataset, by)
    contrasts = arm_contrasts(trial, reference)
    too_small = contrasts[["n_treatment", "n_reference"]].min(axis="columns") < SMALLEST_GROUP
    shown = contrasts[~too_small]
    shown = shown.join(attrition_bounds(trial, shown))
    results: ArmEffects = {
        "outcome": dataset.tables.scale.model_dump(),
        "by": trial.by,
        "randomised_within": trial.strata,
        "cluster": trial.cluster,
        "clusters": trial.analysed["cluster"].nunique() if trial.cluster else None,
        "adjusted": bool(trial.analysed["before"].notna().any()),
        "weighted": trial.weighted,
        "people": len(trial.analysed),
        "left_out": trial.left_out,
        "contrasts": as_records(shown),
        "balance": balance(trial, dataset.tables.people, seed),
        "attrition": _attrition(trial, float(contrasts["attrition_p"].min())),
        "warnings": [*_left_out(dataset, trial, shown), *cluster_notes(dataset, trial)],
    }
    results["warnings"] += _doubts(trial, shown, results)
    if too_small.any():
        results["warnings"].append(
            f"Contrasts with fewer than {SMALLEST_GROUP} people on a side are not shown: {too_small.sum():,}."
        )
    return results


def balance(trial: Trial, attributes: pd.DataFrame, seed: int) -> Balance:
    """Whether the arms began alike. Arms and traits of only a few people are left out.

    Arms are shuffled as they were assigned, within strata and by cluster, which is exact for small ones.
    """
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
    return {
        "attributes": worst.to_dict("records"),
        "uneven": worst["attribute"][worst["p"] < ALARM].tolist(),
    }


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


def cluster_notes(dataset: Dataset, trial: Trial) -> Iterator[str]:
    if trial.cluster is None:
        return
    cells = dataset.people.loc[trial.analysed.index, trial.cluster]
    if dataset.description.design.cluster is None:
        yield undeclared_message(trial.cluster)
    elif mixed := int((trial.analysed["arm"].groupby(cells).nunique() > 1).sum()):
        yield (
            f"{mixed:,} of the {cells.nunique():,} clusters in '{trial.cluster}' hold more than one arm, so "
            "they were not assigned whole. The errors still allow for them."
        )
    if blank := int(cells.isna().sum()):
        yield f"'{trial.cluster}' is blank for {blank:,} people. In each arm, they count as one cluster."


def _attrition(trial: Trial, p: float) -> Attrition:
    lost = trial.assigned["lost"]
    arms = lost.groupby(trial.assigned["arm"]).agg(people="size", lost="sum", share="mean").reset_index()
    shown = arms[arms["people"] >= SMALLEST_GROUP]
    return {"arms": shown.to_dict("records"), "lost": int(lost.sum()), "p": p, "uneven": p < ALARM}


def _left_out(dataset: Dataset, trial: Trial, contrasts: pd.DataFrame) -> Iterator[str]:
    for what, count in trial.left_out.items():
        yield f"Left out, with no {what}: {count:,} of the people."
    if "outcome_pre" in dataset.people and "outcome_pre" not in dataset.tables.people:
        yield "outcome_pre was measured after the treatment, so nothing is adjusted for it."
    if trial.analysed["before"].notna().any() and not contrasts["adjusted"].all():
        yield "Some contrasts are not adjusted for outcome_pre: it was not measured alike in their two arms."
    sizes = trial.analysed.groupby(["group", "arm"], observed=True).size()
    if any(
        row.n < sizes[row.group, row.treatment] + sizes[row.group, row.reference]
        for row in contrasts.itertuples()
    ):
        yield "Some strata lack an arm. A contrast speaks only for the strata that hold both of its arms."


def _doubts(trial: Trial, contrasts: pd.DataFrame, results: ArmEffects) -> Iterator[str]:
    caveats = set(contrasts["caveat"])
    if trial.strata is None:
        yield (
            "The contrasts are descriptive: dataset.toml does not say, under [design], that arms were drawn "
            "at random."
        )
    elif trial.measured_after:
        yield f"The contrasts are descriptive: '{trial.measured_after[0]}' was measured after the treatment."
    if NO_SHARED_STRATUM in caveats:
        yield "Some contrasts are descriptive: their two arms were never drawn in the same stratum."
    if contrasts["se"].isna().any():
        too_few = "clusters" if trial.cluster else "people"
        yield f"Some contrasts have no interval: they rest on too few {too_few}, or on equal outcomes."
    if uneven := results["balance"]["uneven"]:
        yield f"The arms differed beforehand by more than chance in: {', '.join(uneven)}."
    clear = contrasts[(contrasts["basis"] == "randomised") & (contrasts["p_holm"] < ALARM)]
    if fragile := int(((clear["bound_ci_low"] < 0) & (clear["bound_ci_high"] > 0)).sum()):
        yield (
            f"Dropout could account for {fragile:,} of the clear contrasts: the interval around the bounds "
            "holds zero."
        )
    if UNEQUAL_DROPOUT in caveats:
        yield (
            "Arms lost different shares of their people, so those who stayed are no longer alike by design. "
            "Their contrasts are associations, marked descriptive. Read the bounds for the effect."
        )
    elif results["attrition"]["uneven"]:
        yield "The arms lost different shares of their people, which can bias any contrast."
