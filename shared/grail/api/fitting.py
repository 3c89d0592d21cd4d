"""`run`, `train` and `compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.lock import locks_out
from grail.core.protocols import Policy
from grail.core.store import Store
from grail.evaluation.cross_validation import SplitName, choose_split
from grail.jobs import job
from grail.jobs.answers import RespondentFolds
from grail.jobs.comparison import Comparison, Policies, parse_policies
from grail.jobs.config import Config, ConfigSource
from grail.jobs.fitting import result_header, run_stages
from grail.jobs.identity import recipe_revisions
from grail.jobs.model import PARTS, Model
from grail.jobs.resources import LocalResources
from grail.jobs.respondents import parse_respondents
from grail.jobs.scenarios import chosen_scenarios
from grail.jobs.train import TrainingSpec
from grail.lm.settings import Budget
from grail.logs.audit import audit
from grail.logs.dataset import Dataset
from grail.logs.reading import Data, holds, load
from grail.logs.splits import Moment
from grail.logs.tables import csv_bytes
from grail.logs.whole import audit_whole, has_log, load_whole
from grail.report.choices import comparison_report, run_report
from grail.report.comparison_tables import latex, long_table
from grail.report.page import versions
from grail.report.results import ComparisonRecord, Results, ScoresRecord


@locks_out
def run(
    data: Data,
    out: str | Path,
    *,
    policy: str | Policy | None = None,
    respondent: Any = None,
    hold_out: str | None = None,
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

    Answers are scored for `respondent`, a family's name or your own class or object, on held-out people.
    `hold_out` may instead be "questions", "studies", a trait or condition, or `"country=Spain,Italy"`.
    """
    chosen = Config.layered(
        config, policy=policy, respondent=respondent, hold_out=hold_out, model=model, **settings
    )
    folder = job.reserve(out, [*job.REPORTED, "model"], overwrite=overwrite)
    dataset = load_whole(data)
    findings = audit_whole(dataset).enforce(override_audit)
    folds = None
    if dataset.answers is None or has_log(dataset):
        folds = choose_split(dataset, split, chosen.given().get("folds"), test_from, seed)
    else:
        _check_no_time(split, test_from)
    described = folds and folds.describe(dataset)
    work = job.work_folder(folder, _request(dataset, chosen, seed, folder) | {"split": described})
    draft = job.new_draft(folder)
    results = run_stages(dataset, chosen, folds, findings, seed, draft / "model", work)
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
    what: Literal["choices", "answers"] | None = None,
    hold_out: str | None = None,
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

    On a data set with answers and no events, or with `what="answers"`, `policies` names respondents, and the
    verdict is about the first. `hold_out` is as in `run`, and the smallest `subsample` serves for all.
    """
    folder = job.reserve(out, [*job.REPORTED, "tables.csv", "tables.tex"], overwrite=overwrite)
    if what not in (None, "choices", "answers"):
        raise InputError(f"'{what}' cannot be compared. Use choices or answers.")
    if what == "answers" or (what is None and holds(data) - {"people"} == {"answers"}):
        _check_no_time(split, test_from)
        if same_within is not None or max_cost is not None:
            raise InputError(
                "--same-within and --max-cost are for choices. Remove them to compare respondents."
            )
        scores = _compare_answers(
            data, policies, folder, model, hold_out, folds, subsample or {}, seed, override_audit
        )
        return _publish_comparison(folder, scores, run_report(scores))
    if hold_out:
        raise InputError("--hold-out is for answers. Give --respondent to compare on those.")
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
    return _publish_comparison(folder, results, comparison_report(results))


def _publish_comparison(folder: Store, results: ComparisonRecord | ScoresRecord, report: str) -> Results:
    draft = job.new_draft(folder)
    draft.write_bytes("tables.csv", csv_bytes(long_table(results)))
    draft.write_bytes("tables.tex", latex(results).encode())
    return job.publish(folder, results, report, draft)


def _compare_answers(
    data: Data,
    respondents: Any,
    folder: Store,
    model: str | None,
    hold_out: str | None,
    folds: int | None,
    subsample: Mapping[str, int],
    seed: int,
    override_audit: bool,
) -> ScoresRecord:
    recipes, dataset, hold_out = parse_respondents(respondents, model), load_whole(data), hold_out or "people"
    if dataset.answers is None or not len(dataset.answers.known):
        raise InputError(f"{dataset.name} has no answers, so there are no respondents to compare.")
    if any(name not in recipes or count < SMALLEST_GROUP for name, count in subsample.items()):
        raise InputError(
            f"--subsample takes one of {', '.join(recipes)}, and {SMALLEST_GROUP} people or more."
        )
    findings, people = audit_whole(dataset).enforce(override_audit), min(subsample.values(), default=None)
    validation = RespondentFolds(dataset.answers, recipes, hold_out, folds, people, seed)
    work = job.work_folder(folder, {"data": dataset.fingerprint, "split": [hold_out, folds], "seed": seed})
    settings = {name: dict(recipe.settings) or "the defaults" for name, recipe in recipes.items()}
    return {
        **result_header("compare", dataset, findings, validation.split, seed),
        "answers": validation.score(work, draw=False),
        "config": {"respondents": settings, "hold_out": hold_out},
    }


def _check_no_time(split: str, test_from: Moment | None) -> None:
    if split != "people" or test_from is not None:
        raise InputError(
            "Answers are not split by time. Use --hold-out with a column, such as a survey's wave."
        )
