"""What the audit says."""

from dataclasses import dataclass
from typing import Literal

Severity = Literal["error", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "note")
REMEDY = {
    "column": "In dataset.toml, under [roles], list it as after if it was recorded afterwards, or as before "
    "if it was known beforehand.",
    "position": "This happens when the chosen item was added to slates that lacked it, or when options were "
    "sorted by outcome. Export the slates as they were shown, and keep a choice from outside its slate as a "
    'step with one row and no position. If they are as shown, put before = ["position"] in dataset.toml, '
    "under [roles].",
}


@dataclass(frozen=True)
class Finding:
    """Results and models keep it, so its message may quote no person's id or value."""

    check: str
    severity: Severity
    message: str
    column: str | None = None  # the attribute that it is about
