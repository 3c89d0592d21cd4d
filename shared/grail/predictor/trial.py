"""The people of a log as a trial: who is in which arm, stratum and group."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.features.columns import as_text
from grail.logs.dataset import Dataset
from grail.logs.tables import column_name
from grail.predictor.trajectories import numbers

EVERYONE = "all"  # the group, where none was asked for
NOT_GROUPS = ("arm", "outcome_post")


@dataclass(frozen=True, eq=False)
class Trial:
    people: pd.DataFrame  # everyone with an arm: arm, stratum, group, weight, before, after
    by: str | None
    strata: list[str] | None  # the columns within which arms were drawn; None if they were not
    groups_precede_arms: bool
    weighted: bool
    without_arm: int

    @property
    def randomised(self) -> bool:
        return self.strata is not None and self.groups_precede_arms

    @property
    def analysed(self) -> pd.DataFrame:
        return self.people[self.people["weight"] > 0].dropna(subset=["after", "group"])

    @property
    def left_out(self) -> dict[str, int]:
        """How many people the contrasts leave out, each under the first thing that they lack."""
        answered = self.people.dropna(subset="after")
        grouped = answered.dropna(subset="group")
        counts = {
            "arm": self.without_arm,
            "outcome_post": len(self.people) - len(answered),
            str(self.by): len(answered) - len(grouped),
            "weight above 0": len(grouped) - len(self.analysed),
        }
        return {lacking: count for lacking, count in counts.items() if count}


def read_trial(dataset: Dataset, by: str | None = None, *, needs_arm: bool = True) -> Trial:
    """Unless it `needs_arm`, the people who have none are kept, as an arm with an empty name."""
    description = dataset.description
    people = dataset.people.iloc[dataset.members]
    by = None if by is None else _group_column(dataset, by)
    within = description.design.randomised_within
    strata = None if within is None else description.our_names(within)
    if absent := [column for column in strata or () if column not in people]:
        raise InputError(
            f"dataset.toml, [design], names '{absent[0]}', which is not a column of the people table, or is "
            "ignored. Arms are drawn within levels of a person's attribute."
        )
    arms = people.reindex(columns=["arm"])["arm"].astype("str")
    table = pd.DataFrame(
        {
            "arm": arms if needs_arm else arms.fillna(""),
            "stratum": people.groupby(strata, dropna=False).ngroup() if strata else 0,
            "group": _in_order(people[by]) if by else EVERYONE,
            "weight": people.get("weight", 1.0),
            "before": numbers(dataset, "outcome_pre"),
            "after": numbers(dataset, "outcome_post"),
        },
        index=people.index,
    )
    return Trial(
        people=table.dropna(subset="arm"),
        by=by,
        strata=strata,
        groups_precede_arms=by not in description.our_names(description.roles.after),
        weighted="weight" in people,
        without_arm=int(table["arm"].isna().sum()),
    )


def effects_obstacle(dataset: Dataset) -> str | None:
    """Why this log has no arms to compare, or None."""
    people = dataset.people.iloc[dataset.members]
    if "arm" not in people:
        return "Comparing arms needs an arm column in the people table."
    answered = ~np.isnan(numbers(dataset, "outcome_post"))
    if not answered.any():
        return "Comparing arms needs an outcome_post column in the people table, with values."
    if people["arm"][answered & (people.get("weight", 1.0) > 0)].nunique() < 2:
        return "Fewer than two arms have people with an outcome_post, so there is nothing to compare."
    return None


def supports_effects(dataset: Dataset) -> bool:
    return effects_obstacle(dataset) is None


def _group_column(dataset: Dataset, written: str) -> str:
    [column] = dataset.description.our_names((column_name(written),))
    usable = dataset.people.columns.difference(NOT_GROUPS, sort=False)
    if column not in usable:
        raise InputError(
            f"Cannot compare arms by '{written}'. Give --by an attribute of people: {', '.join(usable)}."
        )
    return column


def _in_order(cells: pd.Series) -> pd.Categorical:
    """As text, with 2 before 10."""
    return pd.Categorical(as_text(cells), as_text(cells.dropna().drop_duplicates().sort_values()))
