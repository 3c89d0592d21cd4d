"""The work of `run`, `compare` and `evaluate` on answers: respondents predict what they were not fitted to.

Predictions are tables with a row for each option of each answer, and a column for each respondent and view.
"""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from grail.core.answers import UNKNOWN, Answers, Respondent, Unknown
from grail.core.errors import InputError
from grail.core.limits import SMALLEST_GROUP
from grail.core.pretrained import digest
from grail.core.randomness import id_keys, uniform
from grail.core.store import Store
from grail.evaluation.answers import Scorer, Scores
from grail.evaluation.cross_validation import CrossValidator, Fold
from grail.evaluation.new_questions import OtherQuestions
from grail.evaluation.self_play import compare_drawn
from grail.evaluation.verdict import comparison, verdict
from grail.jobs import job
from grail.jobs.model import SHARES as STORED_SHARES
from grail.jobs.model import HeldOut, Model
from grail.jobs.respondents import RespondentRecipe, option_chances
from grail.logs.answer_splits import AnswerFolds
from grail.logs.splits import DEFAULT_FOLDS, UNTESTED, SplitRecord
from grail.report.results import AnswerScores, AnswerVerdict
from grail.respondents.drawing import draw_answers
from grail.respondents.model import RespondentModel

UNIFORM, SHARES, OTHER_QUESTIONS = "uniform", "shares", "other questions"
SIMPLE = (UNIFORM, OTHER_QUESTIONS, SHARES, "logit", "trees")
GIVEN, BLIND, DRAWN = "given", "blind", "drawn"  # a column's view: of the answers it may see, or of none
MANY_ANSWERS = 20_000  # from which fewer folds and draws are precise enough
FEWER_FOLDS, REPLICATES = 3, 3
LANGUAGE_ANSWERS, LANGUAGE_PEOPLE = 500, 10  # that a language model is scored on: about, and at least
FEW_UNITS = 10

log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Predictions:
    """What respondents gave the answers in `rows`. A respondent's columns are NaN where it cannot answer."""

    answers: Answers
    rows: np.ndarray
    fold: np.ndarray  # for each of `rows`
    table: pd.DataFrame
    notes: list[str]
    weights: dict[str, dict[str, float]]
    unknown: list[Unknown]


class RespondentFolds:
    """Cross-validates respondents on the same folds. The first is the one that is judged."""

    def __init__(
        self,
        answers: Answers,
        recipes: Mapping[str, RespondentRecipe],
        hold_out: str,
        folds: int | None,
        people: int | None,
        seed: int,
    ) -> None:
        """None stands for the default number of `folds`, and of `people` to score."""
        self._answers, self._recipes, self._seed, self._notes = (
            answers,
            _without_members(recipes),
            seed,
            list[str](),
        )
        self._main, self._names = next(iter(recipes)), list(recipes)
        is_slow = any(recipe.backbone for recipe in recipes.values())
        count = DEFAULT_FOLDS if is_slow or len(answers.known) < MANY_ANSWERS else FEWER_FOLDS
        if hold_out == "people":  # changing partners may link everyone in a session
            count = max(min(count, len(np.unique(answers.clusters[answers.person[answers.known]]))), 2)
        self._split = AnswerFolds.of(answers, hold_out, count if folds is None else folds, seed)
        self.split = self._split.describe()
        self._is_named = self._split.count == 1
        fold = np.where(answers.option == UNKNOWN, UNTESTED, self._split.fold)
        if is_slow and folds is None and not self._is_named:
            fold[fold > 0] = UNTESTED
            self.split["description"] += (
                " Only the first was scored, as a language model is slow to fit. Give --folds to score all."
            )
        self._fold = np.where(
            _sample(answers, fold != UNTESTED, people, is_slow, seed, self._notes), fold, UNTESTED
        )
        self._rows = np.flatnonzero(self._fold != UNTESTED)
        self._row_of_case = self._rows[answers.options_of(self._rows)[0]]

    def score(self, work: Store, *, draw: bool) -> AnswerScores:
        """With `draw`, the first respondent also plays the held-out people's part from start to end."""
        draw = draw and self._split.cluster is not None
        log.info("Comparing %s on held-out %s", ", ".join(self._names), self._split.by)
        validator = CrossValidator(self._fold[self._row_of_case], self._seed, "Cross-validating respondents")
        # Keys follow from what decides a part, so a repeated command may add or drop respondents.
        cases = hashlib.sha256(self._fold.tobytes()).hexdigest()
        is_plain = all(one.is_family and not one.reads_text for one in self._recipes.values())
        validator.add(OTHER_QUESTIONS, partial(self._guess, is_plain), digest([cases, is_plain]))
        for name, recipe in self._recipes.items():
            method = partial(self._fit_and_predict, name, recipe, draw and name == self._main)
            validator.add(name, method, digest([name, recipe.key(), cases, draw and name == self._main]))
        parts = job.run_job(validator, work)
        facts = [part.attrs for part in parts[self._main]]
        # A respondent that was asked for by name comes before a pool's member of that name.
        tables = {name: pd.concat(parts.pop(name)).sort_index() for name in list(parts)}
        own = [table.loc[:, [_respondent(one) == name for one in table]] for name, table in tables.items()]
        table = pd.concat([*own, *tables.values()], axis="columns")
        for name, recipe in self._recipes.items():
            if not recipe.is_family and not hasattr(recipe.source, "fit"):
                self._notes.append(
                    f"{name} has no fit. If it learned from these people, its scores flatter it."
                )
        weights = _mean_weights([one["weights"] for one in facts if one.get("weights")])
        unknown = _merged(found for one in facts for found in one.get("unknown", []))
        table = table.loc[:, ~table.columns.duplicated()]
        found = Predictions(
            self._answers, self._rows, self._fold[self._rows], table, self._notes, weights, unknown
        )
        by = "" if self._split.by == "people" else self._split.by
        unit = self._split.unit if by and not self._is_named else None
        return _scores(found, self._names, self.split, _tested_on(by), self._seed, by, unit)

    def _parts(self, fold: Fold) -> tuple[Answers, Answers, np.ndarray]:
        """The answers to fit to, those that predictions may see, and the places among these to predict."""
        answers, rows = self._answers, np.unique(self._row_of_case[fold.rows])
        training = answers.subset(self._split.training(fold.number))
        context = np.flatnonzero(np.isin(answers.unit, answers.unit[rows]))
        # Nobody has answered a held-out question, so no answer to one may help with another.
        is_new = ~np.isin(answers.question[context], training.question[training.known])
        return (
            training,
            answers.subset(context).blanked(np.flatnonzero(is_new)),
            np.searchsorted(context, rows),
        )

    def _guess(self, is_plain: bool, fold: Fold) -> pd.DataFrame:
        """The baseline for new questions. It is not needed if there are none, and nothing reads text."""
        training, context, rows = self._parts(fold)
        if is_plain and _common_questions(training)[context.question[rows]].all():
            return pd.DataFrame(
                np.float32("nan"), fold.rows, [f"{view} {OTHER_QUESTIONS}" for view in (GIVEN, BLIND)]
            )
        return _predict({OTHER_QUESTIONS: OtherQuestions(training, fold.seed)}, context, rows)

    def _fit_and_predict(self, name: str, recipe: RespondentRecipe, draw: bool, fold: Fold) -> pd.DataFrame:
        training, context, rows = self._parts(fold)
        if (
            recipe.is_family
            and not recipe.reads_text
            and not _common_questions(training)[context.question[rows]].any()
        ):
            return pd.DataFrame(np.float32("nan"), fold.rows, [f"{view} {name}" for view in (GIVEN, BLIND)])
        fitted = recipe.fit(training, fold.seed, fold.scratch)
        members = fitted.members if isinstance(fitted, RespondentModel) else {}
        part = _predict({**members, name: fitted}, context, rows)
        if draw:
            part = part.assign(
                **_draw(fitted, context, rows, _replicates(self._rows, recipe.reads_text), fold.seed)
            )
        if isinstance(fitted, RespondentModel):
            part.attrs = {"weights": fitted.weights, "unknown": fitted.unknown(context.subset(rows))}
        return part


def evaluate_respondents(
    models: Mapping[str, Model], answers: Answers, split: SplitRecord, tested_on: str, seed: int
) -> AnswerScores:
    """Scores fitted models on `answers`. The baselines and the verdict are the first's."""
    (main, model), notes = next(iter(models.items())), list[str]()
    answers = model.respondent.on_scale(answers)
    for other in models.values():
        other.respondent.check_known([answers.questions[place] for place in np.unique(answers.question)])
    respondents: dict[str, Respondent] = dict(model.respondent.members)
    if model.store.exists(STORED_SHARES):
        respondents[SHARES] = RespondentModel.load(model.store / STORED_SHARES)
    respondents |= {name: one.respondent for name, one in models.items()}
    is_slow = any(one.manifest["respondent"]["backbone"] for one in models.values())
    rows = np.flatnonzero(_sample(answers, answers.option != UNKNOWN, None, is_slow, seed, notes))
    if not len(rows):
        raise InputError(f"Every answer in {answers.name} is blank, so there is nothing to score.")
    if not np.isin(answers.question[rows], _places(model.respondent, answers)).all():
        respondents[OTHER_QUESTIONS] = OtherQuestions(answers, seed)
    table = _predict(respondents, answers, rows)
    table = table.assign(**_draw(model.respondent, answers, rows, _replicates(rows, is_slow), seed))
    weights, unknown = _mean_weights([model.respondent.weights]), model.respondent.unknown(answers)
    found = Predictions(answers, rows, np.zeros(len(rows), int), table, notes, weights, unknown)
    return _scores(found, [main, *models], split, tested_on, seed)


def held_out_summary(scores: AnswerScores) -> HeldOut:
    """What a model's folder keeps of its scores."""
    respondents, main, baseline = scores["given_answers"]["respondents"], scores["main"], scores["baseline"]
    return {
        "by": scores["split"]["by"],
        "people": scores["people"],
        "log_loss": respondents[main]["log_loss"]["value"],
        "baseline": baseline,
        "baseline_log_loss": respondents[baseline]["log_loss"]["value"],
        "minus_baseline": respondents[main]["minus"][baseline]["log_loss"],
        "headline": scores["verdict"]["headline"],
    }


def _without_members(recipes: Mapping[str, RespondentRecipe]) -> dict[str, RespondentRecipe]:
    """Those that need a fit of their own. One fit of `auto` gives its members too."""
    from grail.respondents.auto import MEMBERS, Auto  # slow to import

    pools = [one for one in recipes.values() if one.source is Auto]
    pooled = {SHARES, *MEMBERS} - {name for one in pools for name in one.settings} if pools else set()
    return {
        name: one
        for index, (name, one) in enumerate(recipes.items())
        if index == 0 or name != one.name or name not in pooled or one.settings
    }


def _sample(
    answers: Answers, tested: np.ndarray, people: int | None, is_slow: bool, seed: int, notes: list[str]
) -> np.ndarray:
    """[N] the tested rows of about so many people, with groups whole. It says so in `notes`."""
    present = np.unique(answers.person[tested])
    if people is None and is_slow:
        people = max(round(LANGUAGE_ANSWERS * len(present) / max(tested.sum(), 1)), LANGUAGE_PEOPLE)
    if people is None or people >= len(present):
        return tested
    turn = uniform(seed, "scored people", id_keys(answers.people.index[answers.clusters]))
    kept = tested & (turn <= np.sort(turn[present])[people - 1])[answers.person]
    count = len(np.unique(answers.person[kept]))
    notes.append(f"Every respondent was scored on the same random {count:,} of {len(present):,} people.")
    return np.asarray(kept)


def _common_questions(answers: Answers) -> np.ndarray:
    """[Q] whether enough people answered each question for it to be learnt, or reported on."""
    people = pd.Series(answers.person[answers.known]).groupby(answers.question[answers.known]).nunique()
    return np.isin(np.arange(len(answers.questions)), people.index[people >= SMALLEST_GROUP])


def _places(model: RespondentModel, answers: Answers) -> np.ndarray:
    """The questions of `answers` that a model was fitted to."""
    return np.flatnonzero(
        np.isin([one.name for one in answers.questions], [one.name for one in model.questions])
    )


def _can_answer(respondent: Respondent, answers: Answers, rows: np.ndarray) -> np.ndarray:
    if isinstance(respondent, RespondentModel) and not respondent.reads_text:
        return np.isin(answers.question[rows], _places(respondent, answers))
    return np.ones(len(rows), bool)


def _predict(respondents: Mapping[str, Respondent], answers: Answers, rows: np.ndarray) -> pd.DataFrame:
    """Each respondent's chances, given the answers that may be seen and knowing none."""
    place, blank, columns = answers.options_of(rows)[0], answers.blanked(), {}
    sees = _sees_answers(answers, rows)
    for name, respondent in respondents.items():
        able = _can_answer(respondent, answers, rows)
        for view, visible in {BLIND: blank, GIVEN: answers}.items():
            chances = columns[f"{view} {name}"] = np.full(len(place), np.nan, np.float32)
            is_same = view == GIVEN and not sees
            chances[able[place]] = (
                columns[f"{BLIND} {name}"][able[place]]
                if is_same
                else option_chances(respondent, visible, rows[able])
            )
    return pd.DataFrame(columns)


def _sees_answers(answers: Answers, rows: np.ndarray) -> bool:
    start, end = (edge[rows] for edge in answers.spans)
    is_known = answers.option != UNKNOWN
    before = np.r_[0, is_known.cumsum()]
    return bool((before[end] - before[start] > (is_known[rows] & (rows < end))).any())


def _replicates(rows: np.ndarray, is_slow: bool) -> int:
    return 1 if is_slow or len(rows) >= MANY_ANSWERS else REPLICATES


def _draw(
    respondent: Respondent, answers: Answers, rows: np.ndarray, replicates: int, seed: int
) -> dict[str, np.ndarray]:
    """Columns that repeat each row's drawn option, or UNKNOWN, for each of its options."""
    able, place = _can_answer(respondent, answers, rows), answers.options_of(rows)[0]
    design, drawn = answers.subset(rows[able]), np.full((replicates, len(rows)), UNKNOWN, np.float32)
    for replicate in range(replicates if able.any() else 0):
        drawn[replicate, able] = draw_answers(respondent, design, seed, replicate)[0].option
    return {f"{DRAWN} {replicate}": options[place] for replicate, options in enumerate(drawn)}


def _respondent(column: str) -> str:
    return column.partition(" ")[2]


def _mean_weights(fits: Sequence[Mapping[str, Mapping[str, float]]]) -> dict[str, dict[str, float]]:
    kinds = dict.fromkeys(kind for fit in fits for kind in fit)
    return {kind: pd.DataFrame([fit[kind] for fit in fits if kind in fit]).mean().to_dict() for kind in kinds}


def _merged(unknown: Iterable[Unknown]) -> list[Unknown]:
    """Each thing once, as the fold that had most of it tells it."""
    worst = {
        (one["kind"], one["name"], one["cause"]): one for one in sorted(unknown, key=lambda one: one["share"])
    }
    return sorted(worst.values(), key=lambda one: -one["share"])


def _tested_on(by: str) -> str:
    what = by or "people" if by in ("", "questions", "studies") else f"values of '{by}'"
    return f"{what} it was not trained on"


def _scores(
    found: Predictions,
    asked: Sequence[str],
    split: SplitRecord,
    tested_on: str,
    seed: int,
    by: str = "",
    unit: np.ndarray | None = None,
) -> AnswerScores:
    """`asked` are the respondents that the user named, of which the first is judged if it can answer."""
    found, main, names, unable = _comparable(found, asked)
    answers, table = found.answers.subset(found.rows), found.table
    scorer = Scorer(answers, found.fold, seed, by, None if unit is None else unit[found.rows])
    even = 1 / answers.sizes[answers.question[answers.options_of(np.arange(len(answers)))[0]]]
    baseline = next(
        name for name in (SHARES, OTHER_QUESTIONS, UNIFORM) if name != main and name in (UNIFORM, *names)
    )
    chances = [
        {UNIFORM: even} | {name: table[f"{view} {name}"].to_numpy() for name in names}
        for view in (GIVEN, BLIND)
    ]
    differ = any(not np.array_equal(chances[0][name], chances[1][name]) for name in names)
    given = scorer.score(chances[0], main, baseline)
    blind = scorer.score(chances[1], main, baseline) if differ else given
    words = _verdict(main, baseline, given, blind if differ else None, tested_on)
    resampled = "people" if "group" not in answers.rows else "groups"
    if unit is not None:
        resampled = by if by in ("questions", "studies") else f"values of '{by}'"
    if scorer.units.people < FEW_UNITS:
        words["reasons"].append(
            f"Intervals are wide, since the {resampled} number only {scorer.units.people}."
        )
    if asked[0] in unable:
        words["reasons"][:0] = [
            "Only a language model can: give --model. The baselines below show what it has to beat.",
            words["headline"],
        ]
        words |= {
            "headline": f"{asked[0]} cannot answer a question that it has never seen.",
            "beats_baseline": False,
            "beats_best_baseline": False,
        }
    scores: AnswerScores = {
        "main": main,
        "baseline": baseline,
        "split": split,
        "people": len(answers.people),
        "answers": len(answers),
        "questions": len(np.unique(answers.question)),
        "resampled": resampled,
        "units": scorer.units.people,
        "verdict": words,
        "uses_answers": differ,
        "given_answers": given,
        "no_answers": blind,
        "weights": found.weights,
        "unknown": found.unknown,
        "unable": unable,
        "notes": found.notes,
    }
    if drawn := [one for one in table if one.startswith(f"{DRAWN} ") and main == asked[0]]:
        first = answers.options_of(np.arange(len(answers)))[1] == 0
        scores["self_play"] = compare_drawn(
            answers, table.loc[first, drawn].fillna(UNKNOWN).to_numpy(int).T, seed
        )
    return scores


def _comparable(found: Predictions, asked: Sequence[str]) -> tuple[Predictions, str, list[str], list[str]]:
    """Predictions with no gaps, the respondent to judge, all that are scored, and those that cannot answer.

    Answers that the judged one cannot give are left out. The others' gaps are filled from other questions.
    """
    answers, table, notes = found.answers, found.table, list(found.notes)
    names = [_respondent(column) for column in table if column.startswith(f"{GIVEN} ")]
    place, option = answers.options_of(found.rows)
    able = {name: table[f"{GIVEN} {name}"].notna().to_numpy()[option == 0] for name in names}
    main = next((name for name in asked if name in able and able[name].any()), OTHER_QUESTIONS)
    kept = (
        able[main] & _common_questions(answers.subset(found.rows[able[main]]))[answers.question[found.rows]]
    )
    if not kept.any():
        raise InputError(
            f"No held-out question has answers from {SMALLEST_GROUP} people, so none can be scored."
        )
    if not kept.all():
        notes.append(
            f"{(~kept).mean():.1%} of the held-out answers are not scored: {main} had never seen their "
            f"question, or fewer than {SMALLEST_GROUP} people answered it."
        )
    table = table[kept[place]]
    unable = [name for name in dict.fromkeys(asked) if not (name in able and able[name][kept].any())]
    scored = [name for name in names if able[name][kept].any() and name != OTHER_QUESTIONS]
    if partly := [name for name in scored if not able[name][kept].all()]:
        notes.append(
            f"On questions that they had never seen, {', '.join(partly)} guess from other questions."
        )
        fills = {
            f"{view} {name}": table[f"{view} {OTHER_QUESTIONS}"] for view in (GIVEN, BLIND) for name in partly
        }
        table = table.assign(**{column: table[column].fillna(fill) for column, fill in fills.items()})
    if SHARES not in scored and OTHER_QUESTIONS in able and able[OTHER_QUESTIONS][kept].all():
        scored.append(OTHER_QUESTIONS)
    ranks = {name: rank for rank, name in enumerate(SIMPLE)}
    scored.sort(key=lambda name: (name == main, ranks.get(name, len(SIMPLE))))
    return (
        replace(found, rows=found.rows[kept], fold=found.fold[kept], table=table, notes=notes),
        main,
        scored,
        unable,
    )


def _verdict(main: str, baseline: str, given: Scores, blind: Scores | None, tested_on: str) -> AnswerVerdict:
    scores = given["respondents"]
    losses = {name: one["log_loss"]["value"] for name, one in scores.items()}
    gaps = {name: gap["log_loss"] for name, gap in scores[main]["minus"].items()}
    where = f"{tested_on}, and given the answers that may be seen" if blind else tested_on
    found = verdict(main, losses, gaps, where, baseline, SIMPLE, baseline)
    if blind:
        own, rival = blind["respondents"][main], blind["respondents"][baseline]
        found["reasons"].append(
            f"Knowing no answer, as at the start of a simulation, {main} has {own['log_loss']['value']:.3f}. "
            + comparison(
                f"The baseline of {baseline}", rival["log_loss"]["value"], own["minus"][baseline]["log_loss"]
            )
        )
    return {
        "headline": found["headline"],
        "reasons": found["reasons"],
        "best_baseline": found["best_baseline"],
        "beats_baseline": found["beats_position"],
        "beats_best_baseline": found["beats_best_baseline"],
    }
