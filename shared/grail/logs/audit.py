"""The audit: the checks of a data set that run before any fit."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NotRequired, TypedDict

import numpy as np
import pandas as pd
from scipy import stats

from grail.core.errors import AuditError
from grail.core.records import DECLINED
from grail.core.results import DisplayedRecord
from grail.logs.dataset import Dataset
from grail.logs.findings import SEVERITIES, Finding, FindingRecord
from grail.logs.leaks import attribute_leaks, outcome_leaks, position_bias, position_leak

# For telling that arms were assigned to clusters, in a log that does not say so.
AGREEMENT = 0.8  # from chance, 0, to constant, 1. Clusters reach it with one person in 20 misplaced.
FALSE_ALARMS = 0.001
FEWEST_PAIRS = 5  # a column that crosses the arms with fewer values than this names cells, not clusters
TIES = 1.5  # a trait of the clusters, such as their size, has a few values fewer than their ids

ENOUGH_PEOPLE, ENOUGH_SLATES, PLENTY_OF_SLATES = 50, 300, 2000

log = logging.getLogger(__name__)


class AuditRecord(TypedDict):
    people: int
    slates: int
    findings: list[FindingRecord]
    answers: NotRequired[int]
    overridden: NotRequired[bool]  # in results: whether the work went on despite an error


@dataclass(frozen=True, repr=False)
class Audit(DisplayedRecord):
    people: int
    slates: int
    findings: tuple[Finding, ...]
    answers: int | None = None  # those that are not blank, if the data set has answers

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def joined(self, answers: "Audit") -> "Audit":
        """This audit of a log, with that of the answers beside it."""
        found = sorted(
            dict.fromkeys((*self.findings, *answers.findings)), key=lambda one: SEVERITIES.index(one.severity)
        )
        return Audit(max(self.people, answers.people), self.slates, tuple(found), answers.answers)

    def enforce(self, override: bool) -> AuditRecord:
        """Stops on an error, unless overridden. Returns the record that results keep."""
        if self.errors and not override:
            listed = "".join(f"\n- {finding.message}" for finding in self.errors)
            raise AuditError(
                f"The audit failed.{listed}\nTo go on regardless, add --override-audit. Reports will say so."
            )
        for finding in self.findings:
            if finding.severity != "note":
                log.warning("Audit %s: %s", finding.severity, finding.message)
        return {**self.to_dict(), "overridden": bool(self.errors)}

    def to_dict(self) -> AuditRecord:
        """The audit as plain values, as `grail audit --json` prints it."""
        record = AuditRecord(
            people=self.people, slates=self.slates, findings=[f.record for f in self.findings]
        )
        return record if self.answers is None else {**record, "answers": self.answers}


def audit(dataset: Dataset) -> Audit:
    findings = [*dataset.remarks, *_amount(dataset), *undeclared_clusters(dataset)]
    description = dataset.description
    before = description.our_names((*description.roles.before, *description.design.columns))
    if len(dataset.scored):
        findings += [*_leaks(dataset, before), *_coverage(dataset)]
    findings += [*outcome_leaks(dataset, before), *_missing_titles(dataset)]
    findings.sort(key=lambda finding: SEVERITIES.index(finding.severity))
    slate_count = int((dataset.actions["repeat"].iloc[dataset.scored] == 0).sum())
    return Audit(len(dataset.members), slate_count, tuple(findings))


def _leaks(dataset: Dataset, before: list[str]) -> Iterator[Finding]:
    if dataset.events.has_positions:
        findings = [] if "position" in before else list(position_leak(dataset))
        yield from findings
        if any(finding.severity == "error" for finding in findings):
            return  # options that were appended differ from the rest in other ways too, which would mislead
        yield from position_bias(dataset.actions.iloc[dataset.scored])
    yield from attribute_leaks(dataset, before)


def _amount(dataset: Dataset) -> Iterator[Finding]:
    slates = len(dataset.scored)
    people = dataset.actions["person"].iloc[dataset.scored].nunique()
    if not slates:
        yield Finding("no_slates", "note", "No slate was recorded, so no model of choices can be fitted.")
    elif people < ENOUGH_PEOPLE or slates < ENOUGH_SLATES:
        yield Finding(
            "little_data",
            "warning",
            f"{slates:,} slates from {people:,} people is too little data to tell simulators apart. "
            f"Expect wide intervals below {ENOUGH_SLATES} slates or {ENOUGH_PEOPLE} people.",
        )
    elif slates < PLENTY_OF_SLATES:
        yield Finding(
            "little_data",
            "note",
            f"With {slates:,} slates, only strong patterns can be learned, and simple models often do best.",
        )


def _coverage(dataset: Dataset) -> Iterator[Finding]:
    actions = dataset.actions
    if not dataset.events.has_positions:
        message = (
            "The log has no positions, so no policy that is fitted to it depends on the order of options."
        )
        yield Finding("no_positions", "note", f"{message} The simplest baseline is each item's share.")
    if unrecorded := len(actions) - len(dataset.scored):
        message = f"{unrecorded:,} steps have no recorded slate. They count as history, and are not scored."
        yield Finding("unrecorded_slates", "note", message)
    if dataset.can_decline:
        share = (actions["chosen"].iloc[dataset.scored] == DECLINED).mean()
        message = f"Nothing was chosen from {share:.0%} of the slates. Declining counts as one more option."
        yield Finding("declines", "note", message)


def _missing_titles(dataset: Dataset) -> Iterator[Finding]:
    items = dataset.tables.items.iloc[np.unique(dataset.events.options.item)]
    missing = len(items) - (items["title"].count() if "title" in items else 0)
    if missing and missing == len(items):
        message = "No item has a title. Items are known by their ids and attributes alone."
        yield Finding("missing_titles", "note", message)
    elif missing:
        yield Finding(
            "missing_titles",
            "warning" if missing > 0.2 * len(items) else "note",
            f"{missing:,} of {len(items):,} items have no title. Those are known by id and attributes alone.",
        )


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
    """The column that names clusters: the arm is constant in its groups. Schools go before their classes."""
    assigned = arms.notna().to_numpy()
    arm = pd.factorize(arms[assigned])[0]
    stratum = np.zeros_like(arm) if strata is None else pd.factorize(strata[assigned])[0]
    labels = {
        str(name): pd.factorize(cells[assigned])[0]
        for name, cells in attributes.items()
        if _could_name_groups(cells)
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


def _could_name_groups(cells: pd.Series) -> bool:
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
    """Whether two arms hold several groups each, unlike a copy of the arm or a detail of one treatment."""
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
