"""`evaluate` and `predict`: fitted models on other people, or on later steps."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, NotRequired, get_args

import pandas as pd

from grail.core.answers import Answers
from grail.core.errors import InputError
from grail.core.lock import locks_out, locks_out_file
from grail.core.protocols import Policy
from grail.evaluation.choices import ChoiceScores, Fits, compare_choices, score
from grail.evaluation.cross_validation import SplitName, check_split
from grail.evaluation.outcomes import score_outcomes
from grail.evaluation.recall import predicted_slates
from grail.evaluation.verdict import baseline_name
from grail.jobs import job
from grail.jobs.answers import evaluate_respondents
from grail.jobs.fitting import result_header
from grail.jobs.model import BASELINES, Manifest, Model, PolicyEntries, Unseen, tell_unseen
from grail.jobs.predicting import predicted_choices
from grail.jobs.respondents import predicted_answers
from grail.logs.dataset import Dataset
from grail.logs.findings import Finding
from grail.logs.reading import Data, holds, load
from grail.logs.splits import UNTESTED, ByPeople, ByTime, Moment, SplitRecord
from grail.logs.tables import check_free, write_csv
from grail.logs.whole import audit_whole, has_log, load_whole
from grail.outcomes.predictor import predicted_outcomes
from grail.policies.baselines import UniformPolicy
from grail.policies.notes import note_warnings, notes_of, pooled
from grail.report.choices import run_report
from grail.report.results import Results, ScoresRecord

ModelSource = str | Path | Model
What = Literal["choices", "slates", "outcomes", "answers"]
OTHER_PEOPLE = "Models that were fitted to other people were scored."
OTHER_ANSWERS = "Models were scored on other people, or other questions, than they were fitted to."
MAYBE_SEEN = "people that it may have been trained on"
UNCHECKED = "The models may have been fitted to some of these people."


class EvaluationRecord(ScoresRecord):
    unseen: NotRequired[Unseen]  # of a log. `answers` lists what is unknown in those.
    models: dict[str, Manifest]


@locks_out
def evaluate(
    models: ModelSource | Sequence[ModelSource],
    data: Data,
    out: str | Path,
    *,
    split: SplitName = "people",
    test_from: Moment | None = None,
    seed: int = 0,
    override_audit: bool = False,
    overwrite: bool = False,
) -> Results:
    """Compares fitted models on a log or on answers. The verdict and the baselines are the first's.

    So are the outcome scores and `unseen`.

    With `split="time"`, the log may hold people whom the models know. Only steps from `test_from` on are
    scored, by default all that are later than the models' training logs.
    """
    check_split(split, test_from)
    folder = job.reserve(out, job.REPORTED, overwrite=overwrite)
    sources = [models] if isinstance(models, ModelSource) else models
    opened = [source if isinstance(source, Model) else Model(source) for source in sources]
    if not opened:
        raise InputError("Give at least one model to evaluate.")
    first, held = opened[0], holds(data)
    reads_answers = "answers" in held and (first.has("respondent") or held == {"answers"})
    dataset = (
        load_whole(data, first.respondent.questions, first.attributes)
        if reads_answers
        else load(data, attributes=first.attributes)
    )
    reads_log = not reads_answers or (has_log(dataset) and first.manifest["stages"] != ["respondent"])
    named = _named(opened, [model.manifest.get("policy", "model") for model in opened], BASELINES)
    later = ByTime.after(_trained_until(named), dataset, test_from) if split == "time" else None
    overlap = [] if later or not reads_log else list(_shared_people(named, dataset))
    if dataset.answers is not None:
        overlap += _shared_answers(opened, dataset.answers)
        dataset = replace(
            dataset, answers=replace(dataset.answers, remarks=(*dataset.answers.remarks, *overlap))
        )
    unchecked = list(dict.fromkeys(one.message for one in overlap if one.check == "unchecked_people"))
    findings = audit_whole(replace(dataset, remarks=(*dataset.remarks, *overlap))).enforce(override_audit)
    by_people = SplitRecord(by="people", description=UNCHECKED if unchecked else OTHER_PEOPLE)
    results: EvaluationRecord = {
        **result_header("evaluate", dataset, findings, later.describe(dataset) if later else by_people, seed),
        "models": {},
    }
    if reads_log:
        _score_log(named, dataset, later, unchecked, results)
    if dataset.answers is not None:
        families = [model.manifest["respondent"]["family"] for model in opened]
        respondents = _named(opened, families, ["shares", *first.respondent.members])
        tested_on = MAYBE_SEEN if unchecked else "answers it was not trained on"
        described = SplitRecord(by="people", description=UNCHECKED if unchecked else OTHER_ANSWERS)
        results["answers"] = evaluate_respondents(respondents, dataset.answers, described, tested_on, seed)
        results["answers"]["verdict"]["reasons"] += unchecked
        named, results["split"] = (named, results["split"]) if reads_log else (respondents, described)
    results["models"] = {name: {**one.manifest, "folder": one.store.location} for name, one in named.items()}
    return job.publish(folder, results, run_report(results))


def _score_log(
    named: dict[str, Model],
    dataset: Dataset,
    later: ByTime | None,
    unchecked: list[str],
    results: EvaluationRecord,
) -> None:
    """Adds what is new to the first model, and the scores of outcomes and choices."""
    first, seed, findings = next(iter(named.values())), results["seed"], results["audit"]
    results["unseen"] = tell_unseen(first, dataset)
    findings["findings"] += [Finding("unseen", "note", note).record for note in results["unseen"]["notes"]]
    if first.has("predictor") and "outcome_post" in dataset.people:
        scored = _newcomers(dataset, later, first) if later else dataset
        if scored is not None and dataset.people["outcome_post"].iloc[scored.members].notna().any():
            results["outcomes"] = score_outcomes(first.predictor, scored, seed)
        if later:
            results["split"]["description"] += " Outcomes are scored only for people new to the model."
        if scored is None:
            if not first.has("policy"):
                raise InputError(f"{_no_key(first)} Without that, no outcome can be scored by time.")
            results["split"]["description"] += f" Here none was. {_no_key(first)}"
    if "outcomes" not in results or (first.has("policy") and len(dataset.scored)):
        tested_on = MAYBE_SEEN if unchecked else (later or ByPeople).tested_on
        results["choices"] = _compare(named, dataset, later, seed, tested_on)
        results["choices"]["verdict"]["reasons"] += unchecked


def _named(models: Sequence[Model], kinds: Sequence[str], baselines: Sequence[str]) -> dict[str, Model]:
    """The models, named by kind, and numbered where that would not tell them apart."""
    clashes = [kinds.count(kind) > 1 or (index and kind in baselines) for index, kind in enumerate(kinds)]
    names = [f"{kind} {index + 1}" if clashes[index] else kind for index, kind in enumerate(kinds)]
    return dict(zip(names, models, strict=True))


def _shared_people(models: dict[str, Model], dataset: Dataset) -> Iterator[Finding]:
    for model in models.values():
        known = model.people.among(dataset.person_ids)
        if known is None:
            doubt = "This is its own training log, so" if model.was_fitted_to(dataset) else "If any are here,"
            yield Finding("unchecked_people", "warning", f"{_no_key(model)} {doubt} its scores flatter it.")
        elif known.any():
            yield Finding(
                "shared_people",
                "error",
                f"{known.sum():,} of these {len(known):,} people are on both sides of the evaluation: "
                f"'{model.store.location}' was trained on them, so its scores would flatter it. Evaluate on "
                "other people. If they only share ids, give them ids of their own.",
            )


def _shared_answers(models: Sequence[Model], answers: Answers) -> Iterator[Finding]:
    """The same people may come again, with questions that the model was not fitted to."""
    for model in models:
        fitted = model.was_fitted_to_answers(answers)
        if fitted is None:
            yield Finding(
                "unchecked_people", "warning", f"{_no_key(model)} If any are here, its scores flatter it."
            )
        elif shared := len(set(answers.person[answers.known[fitted[answers.known]]])):
            yield Finding(
                "shared_people",
                "error",
                f"'{model.store.location}' was trained on {shared:,} of these {len(answers.people):,} "
                "people, and on questions that they answer here, so its scores would flatter it. Evaluate "
                "on other people. If they only share ids, give them ids of their own.",
            )


def _no_key(model: Model) -> str:
    return (
        f"GRAIL could not check for people seen in training by '{model.store.location}': that takes the key "
        "that it was trained with, which GRAIL_KEY_FILE can point to."
    )


def _trained_until(models: dict[str, Model]) -> float:
    times = []
    for model in models.values():
        if (time := model.manifest["trained_until"]) is None:
            raise InputError(
                f"{model.store.location} was trained on a log with no 'time', so no step is known to be "
                "later. Train it on a log that has times, or evaluate it on other people."
            )
        times.append(time)
    return max(times)


def _newcomers(dataset: Dataset, later: ByTime, model: Model) -> Dataset | None:
    """The tested people whose outcome the model cannot have learned, or None without its key."""
    if (known := model.knows(dataset)) is None:
        return None
    tested = later.of_people(dataset)[dataset.members] != UNTESTED
    return dataset.subset(dataset.members[tested & ~known])


def _compare(
    models: dict[str, Model], dataset: Dataset, later: ByTime | None, seed: int, tested_on: str
) -> ChoiceScores:
    if not len(dataset.scored):
        raise InputError(f"{dataset.name} has no recorded slates to evaluate on. Give a log that has them.")
    main, first = next(iter(models.items()))
    ordered = dataset.events.has_positions
    own = {name: model.adapted(model.policy, has_positions=ordered) for name, model in models.items()}
    for model in models.values():
        if dataset.can_decline and not model.manifest["can_decline"]:
            raise InputError(
                f"People decline slates in {dataset.name}, and {model.store.location} was trained on a log "
                "where nobody did. Train on a log that has declines, or remove them here."
            )
    can_decline = any(model.manifest["can_decline"] for model in models.values())
    counting = next((model for model in models.values() if model.ledger), first)
    choices = replace(counting.counted(dataset).choices(), can_decline=can_decline)
    if later:
        choices = choices[later.of_actions(dataset)[dataset.scored] != UNTESTED]
    policies: dict[str, Policy] = {"uniform": UniformPolicy(can_decline)}
    policies |= {name: first.adapted(first.baseline(name), has_positions=ordered) for name in BASELINES} | own
    scores = {name: score(policy, choices, seed) for name, policy in policies.items()}
    fits: dict[str, Fits] = {}
    for name in policies:
        manifest: PolicyEntries = models[name].manifest if name in models else {}
        notes = pooled([notes_of(policies[name], choices)])
        fits[name] = {
            "policy": manifest.get("policy", name),
            "backbone": manifest.get("backbone"),
            "training": [training] if (training := manifest.get("training")) else [],
            "warnings": [*note_warnings(name, notes), *manifest.get("warnings", [])],
            "notes": notes,
        }
    baseline = baseline_name(first.manifest.get("has_positions", True))
    return compare_choices(choices, dataset.people, scores, main, seed, tested_on, baseline, fits)


@locks_out_file
def predict(
    model: str | Path | Model,
    data: Data,
    out: str | Path | None = None,
    *,
    what: What = "choices",
    size: int = 4,
    overwrite: bool = False,
) -> pd.DataFrame:
    """The chance of each logged option, the likeliest `size` items at each step, or each person's outcome.

    Slates need no `chosen` yet: the column may be absent, or blank after a person's known steps.
    With `what="answers"`, the chance of each option of each row of the answers, blank ones included. That is
    also what a model of answers alone gives by default.
    """
    if what not in get_args(What):
        raise InputError(f"'{what}' cannot be predicted. Use: {', '.join(get_args(What))}.")
    if out is not None:
        check_free(out, overwrite=overwrite)
    model = model if isinstance(model, Model) else Model(model)
    if what == "answers" or (what == "choices" and model.manifest["stages"] == ["respondent"]):
        table = predicted_answers(model.respondent, data)
    else:
        dataset = load(data, needs_chosen=what != "choices", attributes=model.attributes)
        if what == "choices":
            table = predicted_choices(model, dataset)
        elif what == "slates":
            table = predicted_slates(model.retriever, dataset, size)
        else:
            table = predicted_outcomes(model.predictor, dataset)
        table.attrs["unseen"] = tell_unseen(model, dataset)
    if out is not None:
        write_csv(table, out)
    return table
