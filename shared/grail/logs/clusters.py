"""Whether arms were assigned to whole groups of people, in a log that does not say so."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import stats

from grail.logs.dataset import Dataset
from grail.logs.findings import Finding

AGREEMENT = 0.8  # from chance, 0, to constant, 1. Clusters reach it with one person in 20 misplaced.
FALSE_ALARMS = 0.001
FEWEST_PAIRS = 5  # a column that crosses the arms with fewer values than this names cells, not clusters
TIES = 1.5  # a trait of the clusters, such as their size, has a few values fewer than their ids


def undeclared_clusters(dataset: Dataset) -> Iterator[Finding]:
    if column := undeclared_cluster_column(dataset):
        yield Finding("undeclared_clusters", "warning", undeclared_message(column))


def undeclared_message(column: str) -> str:
    return (
        f"People with the same '{column}' share an arm, far beyond chance, so effects take its groups for "
        f'clusters that were assigned whole. If they were, add cluster = "{column}" to dataset.toml, under '
        "[design]. If the column followed from the arm, list it under [roles], as after."
    )


def undeclared_cluster_column(dataset: Dataset) -> str | None:
    description, people = dataset.description, dataset.people.iloc[dataset.members]
    if description.design.cluster is not None or "arm" not in people:
        return None
    within = people.columns.intersection(description.our_names(description.design.randomised_within or ()))
    strata = people.groupby(list(within), dropna=False).ngroup() if len(within) else None
    known_before = people.columns.intersection([*dataset.tables.people, "study"])
    return cluster_column(people["arm"], people[known_before.drop("outcome_pre", errors="ignore")], strata)


def cluster_column(arms: pd.Series, attributes: pd.DataFrame, strata: pd.Series | None = None) -> str | None:
    """The attribute within whose groups the arm is constant. Of classes in schools, it is the schools."""
    assigned = arms.notna().to_numpy()
    arm = pd.factorize(arms[assigned])[0]
    stratum = np.zeros_like(arm) if strata is None else pd.factorize(strata[assigned])[0]
    labels = {
        str(name): pd.factorize(cells[assigned])[0] for name, cells in attributes.items() if _names(cells)
    }
    groups = {
        name: codes.max() + 1
        for name, codes in labels.items()
        if _constant_within(codes, arm, stratum, FALSE_ALARMS / len(labels))
        and _divides_arms(codes, arm)
        and not any(_names_cells(codes, arm, other) for other in labels.values())
    }
    coarsest = [name for name, count in groups.items() if count <= TIES * min(groups.values())]
    return max(coarsest, key=lambda name: (attributes[name].dtype == "str", groups[name]), default=None)


def _names(cells: pd.Series) -> bool:
    """Text and whole numbers can name groups. Fractions are measurements."""
    return not pd.api.types.is_float_dtype(cells) or bool((cells.dropna() % 1 == 0).all())


def _constant_within(codes: np.ndarray, arm: np.ndarray, stratum: np.ndarray, alarm: float) -> bool:
    """Whether people share an arm with the rest of their group, more than their stratum explains."""
    codes, arm, stratum = codes[codes >= 0], arm[codes >= 0], stratum[codes >= 0]
    sizes = _how_many_share(stratum, codes)
    if not (together := sizes > 1).any():
        return False
    agreed = np.mean((_how_many_share(stratum, codes, arm) - 1)[together] / (sizes[together] - 1))
    shares = pd.Series(_how_many_share(stratum, arm) / _how_many_share(stratum)).groupby(stratum)
    by_chance, at_most = (shares.transform(how)[together].mean() for how in ("mean", "max"))
    followers = round(np.sum(1 - 1 / sizes))  # everyone but the first of each group
    unlikely = stats.binom.sf(np.floor(agreed * followers) - 1, followers, at_most) < alarm
    return bool(unlikely and agreed - by_chance >= AGREEMENT * (1 - by_chance))


def _divides_arms(codes: np.ndarray, arm: np.ndarray) -> bool:
    """A copy of the arm has one value in each, and a detail of the treatment has several in just one."""
    counts = pd.DataFrame({"group": codes, "arm": arm})[codes >= 0].value_counts().reset_index()
    return bool((counts.drop_duplicates("group")["arm"].value_counts() > 1).sum() > 1)


def _names_cells(codes: np.ndarray, arm: np.ndarray, other: np.ndarray) -> bool:
    """Whether the column only joins the arm to another, as in 'treated women'."""
    if other.max() + 1 >= FEWEST_PAIRS:
        return False
    crossed = _how_many_share(other, arm)
    if (crossed == _how_many_share(other)).all():
        return False  # the other column is itself constant within arms
    return bool((crossed == _how_many_share(other, arm, codes)).all())


def _how_many_share(*columns: np.ndarray) -> np.ndarray:
    """For each person, how many have the same code in all of these columns. A blank is -1."""
    key = np.zeros(len(columns[0]), dtype=np.int64)
    for codes in columns:
        key = pd.factorize(key * (codes.max(initial=0) + 2) + codes + 1)[0]
    return np.bincount(key)[key]
