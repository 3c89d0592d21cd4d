"""The part of the audit that bears on an estimate."""

from dataclasses import replace

from grail.logs.audit import Audit, audit
from grail.logs.dataset import Dataset
from grail.logs.findings import Finding
from grail.predictor.trial import Trial

ABOUT_CHOICES = {"position_leak", "size_leak", "attribute_leak"}
UNUSED_BY_EFFECTS = {
    "little_data",
    "missing_titles",
    "undeclared_clusters",
}  # the last is said with the result


def audit_for_effects(dataset: Dataset, trial: Trial | None) -> Audit:
    """For the contrasts of a `trial`, which read no choices and few attributes, other errors are warnings.

    Without one it is for an off-policy estimate, whose regressions read the whole log.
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
