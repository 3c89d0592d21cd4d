"""The checks that run before any fit."""

import logging
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from grail.core.display import DisplayedRecord
from grail.core.errors import AuditError
from grail.core.records import DECLINED
from grail.logs.attribute_checks import attribute_leaks
from grail.logs.clusters import undeclared_clusters
from grail.logs.dataset import Dataset
from grail.logs.findings import SEVERITIES, Finding
from grail.logs.outcome_checks import outcome_leaks
from grail.logs.position_checks import position_bias, position_leak

ENOUGH_PEOPLE, ENOUGH_SLATES, PLENTY_OF_SLATES = 50, 300, 2000

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False)
class Audit(DisplayedRecord):
    people: int
    slates: int
    findings: tuple[Finding, ...]

    @property
    def errors(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.severity == "error"]

    def enforce(self, override: bool) -> dict[str, Any]:
        """Stops on an error, unless overridden. Returns the record that results keep."""
        if self.errors and not override:
            listed = "".join(f"\n- {finding.message}" for finding in self.errors)
            raise AuditError(
                f"The audit failed.{listed}\nTo go on regardless, add --override-audit. Reports will say so."
            )
        for finding in self.findings:
            if finding.severity != "note":
                log.warning("Audit %s: %s", finding.severity, finding.message)
        return self.to_dict() | {"overridden": bool(self.errors)}

    def to_dict(self) -> dict[str, Any]:
        return {**asdict(self), "findings": [asdict(finding) for finding in self.findings]}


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
