"""`run`, `train` and `compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from grail.core.errors import InputError
from grail.core.lock import locks_out
from grail.core.protocols import Policy
from grail.core.store import Store
from grail.evaluation.cross_validation import SplitName, choose_split
from grail.jobs import job
from grail.jobs.comparison import Comparison, Policies, parse_policies
from grail.jobs.config import Config, ConfigSource
from grail.jobs.fitting import result_header, run_stages
from grail.jobs.identity import recipe_revisions
from grail.jobs.model import PARTS, Model
from grail.jobs.resources import LocalResources
from grail.jobs.scenarios import chosen_scenarios
from grail.jobs.train import TrainingSpec
from grail.lm.settings import Budget
from grail.logs.audit import audit
from grail.logs.dataset import Dataset
from grail.logs.reading import Data, load
from grail.logs.splits import Moment
from grail.logs.tables import csv_bytes
from grail.logs.whole import load_whole
from grail.report.choices import comparison_report, run_report
from grail.report.comparison_tables import latex, long_table
from grail.report.page import versions
from grail.report.results import Results


@locks_out
def run(
    data: Data,
    out: str | Path,
    *,
    policy: str | Policy | None = None,
    model: str | None = None,
    config: ConfigSource = None,
    split: SplitName = "people",
    test_from: Moment | None = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Results:
    """Audits, cross-validates and fits. Writes `report.html`, `model/`, and `results.json`, which it returns.

    `config` is a TOML file or a dictionary. Any of its settings can also be given by keyword. With
    `split="time"`, the steps from `test_from` on are tested, by default the latest fifth. The model that is
    written is always fitted to the whole log. Unless a `policy`, a `model` or `rollouts` is given, a default
    policy that is clearly worse than a baseline gives way to the best, as `results["model"]["kept"]` says.

    `policy` may be your own object, as in `compare`. It is the one judged, but no code is ever saved: the
    model then holds the best of GRAIL's policies, and `kept` says so.
    """
    chosen = Config.layered(config, policy=policy, model=model, **settings)
    folder = job.reserve(out, [*job.REPORTED, "model"], overwrite=overwrite)
    dataset = load(data)
    findings = audit(dataset).enforce(override_audit)
    folds = choose_split(dataset, split, chosen.given().get("folds"), test_from, seed)
    header = result_header("run", dataset, findings, folds.describe(dataset), seed)
    work = job.work_folder(folder, _request(dataset, chosen, seed, folder) | {"split": header["split"]})
    draft = job.new_draft(folder)
    results = run_stages(dataset, chosen, folds, header, draft / "model", work)
    return job.publish(folder, results, run_report(results), draft)


@locks_out
def train(
    data: Data,
    out: str | Path,
    *,
    policy: str | None = None,
    respondent: Any = None,
    model: str | None = None,
    config: ConfigSource = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> Model:
    """Audits, then fits every stage that the data supports. The same call resumes after an interruption.

    For answers, `respondent` is a family's name or your own registered `RespondentFamily`. It is `auto` by
    default, or `language` if a `model` is given.
    """
    chosen = Config.layered(config, policy=policy, respondent=respondent, model=model, **settings)
    if chosen.own is not None:
        raise InputError(
            f"{chosen.policy} cannot be saved, as a model holds no code. Score it with run or compare."
        )
    folder = job.reserve(out, PARTS, overwrite=overwrite)
    resources = LocalResources(job.replies_folder(folder))
    data_id = resources.add(load_whole(data))
    spec = TrainingSpec.of(
        resources, data_id, chosen, chosen.rollouts, override_audit=override_audit, seed=seed
    )
    return spec.run_locally(resources, folder)


def _request(dataset: Dataset, config: Config, seed: int, out: Store) -> dict[str, Any]:
    rollouts = [one.model_dump(mode="json") for one in chosen_scenarios(config.rollouts or [])]
    return {
        "data": dataset.fingerprint,
        "config": config.identity(),
        "models": recipe_revisions(config, dataset, job.replies_folder(out)),
        "seed": seed,
        "rollouts": rollouts,
    }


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

    A policy may be your own object, with `probabilities(states, slates)` and usually `fit(choices)`.
    `subsample` gives, by a policy's name, the number of people to score it on. The same call resumes.
    There are 5 `folds` of people by default. With `split="time"`, the steps from `test_from` on are tested.
    """
    folder = job.reserve(out, [*job.REPORTED, "tables.csv", "tables.tex"], overwrite=overwrite)
    recipes, dataset = parse_policies(policies, model), load(data)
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
    results = comparison.run(result_header("compare", dataset, findings, described, seed), work)
    results["versions"] = versions("xgboost", "trl")
    draft = job.new_draft(folder)
    draft.write_bytes("tables.csv", csv_bytes(long_table(results)))
    draft.write_bytes("tables.tex", latex(results).encode())
    return job.publish(folder, results, comparison_report(results), draft)
