"""Any set of policies on the same folds."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.core.store import Store
from grail.jobs import job
from grail.jobs.comparison import Comparison
from grail.jobs.entrants import Policies, entrants
from grail.jobs.fitting import describe
from grail.lm.spending import Budget
from grail.logs.audit import audit
from grail.logs.export import csv_bytes
from grail.logs.reading import Data, load
from grail.report.comparison import comparison_report
from grail.report.comparison_tables import latex, long_table
from grail.report.page import versions

log = logging.getLogger(__name__)


def compare(
    data: Data,
    policies: Policies,
    out: str | Path,
    *,
    model: str | None = None,
    folds: int = 5,
    subsample: Mapping[str, int] | None = None,
    same_within: float | None = None,
    max_cost: float | None = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes `report.html`, `tables.csv`, `tables.tex`, and `results.json`, which it returns.

    `subsample` gives, by a policy's name, the number of people to score it on. The same call resumes.
    """
    recipes, dataset, folder = entrants(policies, model), load(data), Store(out)
    if same_within is not None and not same_within > 0:
        raise InputError(f"--same-within is {same_within}. Give the least change that counts, above 0.")
    findings = audit(dataset).enforce(override_audit)
    if not len(dataset.scored):
        raise InputError(f"{dataset.name} has no recorded slates, so there are no policies to compare.")
    request = {"data": dataset.fingerprint, "folds": folds, "same_within": same_within, "seed": seed}
    work = job.claim(folder, request, overwrite=overwrite)
    comparison = Comparison(dataset, recipes, subsample or {}, folds, seed, same_within, Budget(max_cost))
    log.info("Comparing %s on %d folds of people", ", ".join(recipes), folds)
    results: dict[str, Any] = {"command": "compare", "data": describe(dataset), "audit": findings}
    results |= job.run_job(comparison, work) | {"seed": seed, "versions": versions("xgboost", "trl")}
    folder.write_bytes("tables.csv", csv_bytes(long_table(results)))
    folder.write_bytes("tables.tex", latex(results).encode())
    return job.publish(folder, results, comparison_report(results))
