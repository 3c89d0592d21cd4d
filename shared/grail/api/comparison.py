"""Any set of policies on the same folds."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.core.lock import locks_out
from grail.evaluation.baseline import baseline_name, renamed
from grail.jobs import job
from grail.jobs.comparison import Comparison
from grail.jobs.cross_validation import SplitName, choose_split
from grail.jobs.entrants import Policies, entrants
from grail.jobs.fitting import describe
from grail.jobs.identity import recipe_revisions
from grail.lm.spending import Budget
from grail.logs.audit import audit
from grail.logs.export import csv_bytes
from grail.logs.reading import Data, load
from grail.logs.time_split import Moment
from grail.report.comparison import comparison_report
from grail.report.comparison_tables import latex, long_table
from grail.report.page import versions
from grail.report.results import Results

log = logging.getLogger(__name__)


@locks_out
def compare(
    data: Data,
    policies: Policies,
    out: str | Path,
    *,
    model: str | None = None,
    folds: int | None = None,
    split: SplitName = "people",
    test_from: Moment | None = None,
    subsample: Mapping[str, int] | None = None,
    same_within: float | None = None,
    max_cost: float | None = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
) -> Results:
    """Writes `report.html`, `tables.csv`, `tables.tex`, and `results.json`, which it returns.

    `subsample` gives, by a policy's name, the number of people to score it on. The same call resumes.
    There are 5 `folds` of people by default. With `split="time"`, the steps from `test_from` on are tested.
    """
    folder = job.reserve(out, [*job.REPORTED, "tables.csv", "tables.tex"], overwrite=overwrite)
    recipes, dataset = entrants(policies, model), load(data)
    if same_within is not None and not same_within > 0:
        raise InputError(f"--same-within is {same_within}. Give the least change that counts, above 0.")
    findings = audit(dataset).enforce(override_audit)
    if not len(dataset.scored):
        raise InputError(f"{dataset.name} has no recorded slates, so there are no policies to compare.")
    if not dataset.events.has_positions:
        del recipes["position-by-size"]
    chosen = choose_split(dataset, split, folds, test_from, seed)
    described = chosen.describe(dataset)
    request = {"data": dataset.fingerprint, "split": described, "same_within": same_within, "seed": seed}
    work = job.work_folder(folder, request)
    budget, replies = Budget(max_cost), job.replies_folder(folder)
    revisions = {name: recipe_revisions(recipe, dataset, replies, budget) for name, recipe in recipes.items()}
    comparison = Comparison(dataset, recipes, subsample or {}, chosen, seed, same_within, budget, revisions)
    names = renamed(recipes, baseline_name(dataset.events.has_positions))
    log.info("Comparing %s in a split by %s", ", ".join(names), split)
    results: dict[str, Any] = {
        "command": "compare",
        "data": describe(dataset),
        "audit": findings,
        "split": described,
    }
    results |= job.run_job(comparison, work) | {"seed": seed, "versions": versions("xgboost", "trl")}
    draft = job.new_draft(folder)
    draft.write_bytes("tables.csv", csv_bytes(long_table(results)))
    draft.write_bytes("tables.tex", latex(results).encode())
    return job.publish(folder, results, comparison_report(results), draft)
