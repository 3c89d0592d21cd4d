"""`validate` as a job. It takes seconds, so it has one unit."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self

import pandas as pd

from grail.core.store import Store
from grail.jobs.resources import Resources
from grail.jobs.spec import JOBS, JobSpec
from grail.logs.answer_audit import audit_answers
from grail.logs.audit import AuditRecord
from grail.logs.tables import csv_bytes
from grail.validation.paired import Paired
from grail.validation.pairing import read_pair
from grail.validation.report import validation_report
from grail.validation.results import ESTIMATES, ValidationRecord, estimates_table, validation


@JOBS.register("validation")
class ValidationSpec(JobSpec):
    """Its inputs are raw files or folders, since the simulated answers are read on the real ones' scales."""

    simulated_id: str
    real_id: str
    correct: bool = True
    override_audit: bool = False

    @classmethod
    def from_request(cls, request: Mapping[str, Any], resources: Resources) -> Self:
        spec = super().from_request(request, resources)
        spec._read(resources)  # so that bad input is refused at once
        return spec

    def plan(self) -> list[str]:
        return ["all"]

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        results = validation(*self._read(self._resources), correct=self.correct)
        return pd.DataFrame({"results": [json.dumps(results)]})

    def finish(self, parts: Iterable[pd.DataFrame]) -> ValidationRecord:
        [results] = (json.loads(part["results"][0]) for part in parts)
        self._draft.write_bytes(ESTIMATES, csv_bytes(estimates_table(results)))
        return results

    def report(self, results: ValidationRecord) -> str:
        return validation_report(results)

    def _read(self, resources: Resources) -> tuple[Paired, AuditRecord]:
        paired = read_pair(resources.file(self.simulated_id), resources.file(self.real_id))
        audit = audit_answers(paired.real)
        # Nothing is fitted here, so a column that gives an answer away biases no estimate.
        findings = (
            replace(one, severity="warning") if one.check == "answer_leak" else one for one in audit.findings
        )
        return paired, replace(audit, findings=tuple(findings)).enforce(self.override_audit)
