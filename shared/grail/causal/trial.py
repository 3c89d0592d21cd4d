"""A log read as a randomised trial: each person's arm, stratum, cluster and group."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.features.columns import as_text
from grail.logs.audit import Audit, audit
from grail.logs.dataset import Dataset
from grail.logs.findings import Finding
from grail.logs.tables import column_name
from grail.outcomes.inputs import assigned_together, numbers

EVERYONE = "all"  # the group, where none was asked for
NOT_GROUPS = ("arm", "outcome_post")
ABOUT_CHOICES = {"position_leak", "size_leak", "attribute_leak"}
# Checks of the audit that do not bear on an estimate. Undeclared clusters are reported with the result.
UNUSED_BY_EFFECTS = {"little_data", "missing_titles", "undeclared_clusters"}


@dataclass(frozen=True, eq=False)
class Trial:
    people: pd.DataFrame  # everyone with an arm: arm, stratum, cluster, group, weight, before, after, lost
    by: str | None
    strata: list[str] | None  # the columns within which arms were drawn; None if they were not
    cluster: str | None  # the column whose groups were assigned whole, as declared or as found
    measured_after: list[str]  # those of `by`, the strata and the weight that followed the treatment
    weighted: bool
    without_arm: int

    @property
    def randomised(self) -> bool:
        """Whether the design is randomised. Dropout can still cost a contrast that label."""
        return self.strata is not None and not self.measured_after

    @cached_property
    def assigned(self) -> pd.DataFrame:
        """The people for whom a contrast speaks. One who was lost with no weight counts as an average one."""
        people = self.people[self.people["weight"] != 0].dropna(subset="group")
        return people.fillna({"weight": people["weight"].mean()})

    @cached_property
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
            "weight": int(grouped["weight"].isna().sum()),
            "weight above 0": int((grouped["weight"] == 0).sum()),
        }
        return {lacking: count for lacking, count in counts.items() if count}

    def require_weights(self) -> None:
        if blank := self.left_out.get("weight"):
            raise InputError(
                f"The weight is blank for {blank:,} of the people who have an outcome. Fill it in, with 0 "
                "for anyone who is to be left out, or list weight in dataset.toml, under [roles], as ignore."
            )


def read_trial(dataset: Dataset, by: str | None = None, *, needs_arm: bool = True) -> Trial:
    """The log's trial. Without `needs_arm`, people with no arm are kept, as an arm with an empty name."""
    description = dataset.description
    people = dataset.people.iloc[dataset.members]
    by = None if by is None else _group_column(dataset, by)
    within, cluster = description.design.randomised_within, assigned_together(dataset)
    strata = None if within is None else description.our_names(within)
    if absent := [column for column in [*(strata or ()), cluster] if column and column not in people]:
        raise InputError(
            f"dataset.toml, [design], names '{absent[0]}', which is not a column of the people table, or is "
            "ignored. Strata and clusters are levels of a person's attribute."
        )
    later = description.our_names(description.roles.after)
    arms = people.reindex(columns=["arm"])["arm"].astype("str")
    table = pd.DataFrame(
        {
            "arm": arms if needs_arm else arms.fillna(""),
            "stratum": people.groupby(strata, dropna=False).ngroup() if strata else 0,
            "cluster": _clusters(people[cluster], arms) if cluster else np.arange(len(people)),
            "group": _in_order(people[by]) if by else EVERYONE,
            "weight": people.get("weight", 1.0),
            "before": np.nan if "outcome_pre" in later else numbers(dataset, "outcome_pre"),
            "after": numbers(dataset, "outcome_post"),
        },
        index=people.index,
    )
    # Panels often give a weight of 0 to those whom they lost, which must not hide the loss.
    table["weight"] = table["weight"].mask((table["weight"] == 0) & table["after"].isna())
    return Trial(
        people=table.assign(lost=table["after"].isna() | table["weight"].isna()).dropna(subset="arm"),
        by=by,
        strata=strata,
        cluster=cluster,
        measured_after=[name for name in later if name in people and name in (by, "weight", *(strata or ()))],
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
    """The values as text, in their natural order: 2 before 10."""
    return pd.Categorical(as_text(cells), as_text(cells.dropna().drop_duplicates().sort_values()))


def _clusters(cells: pd.Series, arms: pd.Series) -> pd.Series:
    """A number for each cluster. People with a blank one may all be together, so each arm's count as one."""
    return cells.groupby([cells, arms.where(cells.isna())], dropna=False).ngroup()


def audit_for_effects(dataset: Dataset, trial: Trial | None) -> Audit:
    """The audit, with errors that cannot bear on the contrasts of `trial` turned into warnings.

    Without a trial it is for an off-policy estimate, whose regressions read the whole log.
    """
    found = audit(dataset)
    findings = (finding for finding in found.findings if finding.check not in UNUSED_BY_EFFECTS)
    return replace(found, findings=tuple(_weighed(each, trial) if trial else each for each in findings))


def _weighed(finding: Finding, trial: Trial) -> Finding:
    used = {"outcome_pre", "outcome_post", "arm", "weight", trial.by, trial.cluster, *(trial.strata or ())}
    unused = finding.check == "outcome_leak" and finding.column not in used
    if finding.severity == "error" and (unused or finding.check in ABOUT_CHOICES):
        message = f"{finding.message} This does not bear on the contrasts between arms."
        return replace(finding, severity="warning", message=message)
    return finding
