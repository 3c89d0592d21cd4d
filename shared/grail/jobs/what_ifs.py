"""What-ifs as a job. A unit is one scenario, and the worker that takes it runs the models itself."""

import json
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated, Any, ClassVar, NotRequired, Self

import pandas as pd

from grail.core.errors import InputError, Unsupported
from grail.core.limits import SMALLEST_GROUP
from grail.core.store import Store
from grail.evaluation.verdict import POSITION, baseline_name
from grail.jobs.explaining import members_of
from grail.jobs.fitting import describe
from grail.jobs.model import tell_unseen
from grail.jobs.resources import Resources
from grail.jobs.spec import JOBS, AsGiven, JobSpec, Unchecked
from grail.logs.audit import AuditRecord, audit
from grail.logs.tables import csv_bytes
from grail.report.page import versions
from grail.report.results import Provenance, what_if_rows
from grail.simulation.scenario import Scenario
from grail.simulation.verdict import SimulationVerdict
from grail.simulation.what_if.market import Effort
from grail.simulation.what_if.outcome import WhatIfs
from grail.simulation.what_if.report import what_if_report
from grail.simulation.what_if.verdict import WhatIfFindings, what_if_verdict

WHAT_IFS = "what_ifs.csv"
MODEL_FACTS = ("policy", "data", "audit", "config", "seed", "warnings")


class WhatIfRecord(WhatIfFindings, Provenance):
    command: str
    kind: str
    people: int
    weighted: bool
    verdict: NotRequired[SimulationVerdict]  # added last, from the rest


@JOBS.register("what-if")
class WhatIfSpec(JobSpec):
    description = "Working out what-ifs"
    outside_parts: ClassVar = {"audit"}

    data_id: str
    scenarios: list[Annotated[Scenario, AsGiven]]
    people: int | None = None  # the most to sample
    audit: Annotated[AuditRecord, Unchecked]

    @classmethod
    def of(
        cls,
        resources: Resources,
        model_id: str,
        data_id: str,
        scenarios: list[Scenario],
        *,
        people: int | None = None,
        seed: int = 0,
        override_audit: bool = False,
    ) -> Self:
        """Audits the log, and refuses any scenario that the log or the model cannot answer."""
        dataset = resources.dataset(data_id)
        if not len(dataset.scored):
            raise InputError(f"{dataset.name} has no recorded slates, so a what-if has nothing to change.")
        if people is not None and people < SMALLEST_GROUP:
            raise InputError(f"Give --people at least {SMALLEST_GROUP}, as fewer could be identified.")
        findings = audit(dataset).enforce(override_audit)
        spec = cls(
            model_version=model_id,
            data_id=data_id,
            scenarios=scenarios,
            people=people,
            audit=findings,
            seed=seed,
        )
        what_ifs = spec._open(resources)
        for scenario in scenarios:
            what_ifs.check(scenario)
        return spec

    @classmethod
    def from_request(cls, request: Mapping[str, Any], resources: Resources) -> Self:
        raise Unsupported("Submit what-ifs as a simulation, with their scenario files.")

    def plan(self) -> list[str]:
        return [f"scenario-{number}" for number in range(len(self.scenarios))]

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        scenario = self.scenarios[self.plan().index(unit)]
        return pd.DataFrame({"result": [json.dumps(self._what_ifs.answer(scenario))]})

    def finish(self, parts: Iterable[pd.DataFrame]) -> WhatIfRecord:
        model, dataset = self._resources.model(self.model_version), self._resources.dataset(self.data_id)
        market, manifest = self._what_ifs.market, dict(model.manifest)
        members, baseline = market.members, baseline_name(model.manifest.get("has_positions", True))
        results: WhatIfRecord = {
            "command": "simulate",
            "kind": "what-if",
            "data": describe(dataset),
            "audit": self.audit,
            "model": {key: manifest[key] for key in MODEL_FACTS} | {"weighting": manifest.get("weighting")},
            "members": dict(zip(members.names, members.weights.tolist(), strict=True)),
            "left_out": [baseline if name == POSITION else name for name in members.left_out],
            "signs": members.signs,
            "can_decline": model.manifest["can_decline"],
            "people": market.people,
            "decisions": market.decisions,
            "weighted": "weight" in dataset.people,
            "unseen": tell_unseen(model, dataset),
            "what_ifs": [json.loads(part["result"].iloc[0]) for part in parts],
            "seed": self.seed,
            "versions": versions(),
        }
        results["verdict"] = what_if_verdict(results)
        self._draft.write_bytes(WHAT_IFS, csv_bytes(pd.DataFrame(what_if_rows(results))))
        return results

    def report(self, results: WhatIfRecord) -> str:
        return what_if_report(results)

    @cached_property
    def _what_ifs(self) -> WhatIfs:
        return self._open(self._resources)

    def _open(self, resources: Resources) -> WhatIfs:
        model = resources.model(self.model_version)
        dataset = model.counted(resources.dataset(self.data_id))
        effort = (
            Effort() if self.people is None else Effort(self.people, options=len(dataset.events.options.item))
        )
        return WhatIfs(
            members_of(model),
            dataset,
            can_decline=model.manifest["can_decline"],
            effort=effort,
            seed=self.seed,
        )
