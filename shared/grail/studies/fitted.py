"""Playing a study on a fitted `Respondent`, and finding what of the study it cannot see.

`RespondentSimulator` is the one adapter from an interview to `Answers`. A persona on a language model does
not go through it, since `Answers` has no place for open replies, variants or a critic.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from grail.core import answers as core
from grail.core.answers import DESIGN, Answers, Respondent, Unknown
from grail.core.errors import InputError
from grail.core.pretrained import digest
from grail.core.text import column_name, first_few, fold, quoted
from grail.studies import interview
from grail.studies.design import Variant
from grail.studies.export import condition_column, conditions_table, traits_table
from grail.studies.flow import ROOT, Flow
from grail.studies.interview import Query, Seen
from grail.studies.moderators import grouping
from grail.studies.origin import Unseen
from grail.studies.play import Participant, Presentation
from grail.studies.questions import Ask, Decision, Decisions, StudyQuestion
from grail.studies.study import Study
from grail.studies.templates import escaped, fill

SHARED = {
    ("trait", "absent"): "Traits that the model was fitted with are missing, and count as unknown",
    ("condition", "absent"): "Conditions that the model was fitted with are missing, and count as unknown",
    ("trait", "unused"): "Traits that change none of the model's answers",
    ("question", "new"): "Questions whose scale or wording is not the one that the model was fitted to",
}


@dataclass(frozen=True)
class RespondentSimulator:
    """A fitted respondent as a player. Each of a person's answers sees the drawn ones before it.

    One that `reads_text` gets each question in the study's words. Any other gets it by name. Free text is
    left blank, as is anything that is not one of a question's parts.
    """

    respondent: Respondent
    reads_text: bool
    known: Sequence[core.Question]  # those that it was fitted to
    window: int | None = None  # how many of the latest answers it reads, if not all
    remembers = True

    def play(
        self, studies: Mapping[str, Study], presentations: Sequence[Presentation], seed: int
    ) -> list[Decisions]:
        unasked = [] if self.reads_text else passed_over(next(iter(studies.values())), self.known)
        return interview.play(self, studies, presentations, seed, unasked)

    def answer(self, queries: Sequence[Query]) -> list[Decision]:
        by_variant: dict[Variant, list[int]] = defaultdict(list)
        for place, query in enumerate(queries):
            if self._can_answer(query):
                by_variant[query.presentation.variant].append(place)
        decisions = [Decision()] * len(queries)
        for places in by_variant.values():
            design, asked = self._design([queries[place] for place in places])
            chances = self.respondent.probabilities(design, asked)
            for place, row, question in zip(places, chances, design.question[asked], strict=True):
                options = design.questions[question].options
                decisions[place] = Decision(
                    _among_allowed(row[: len(options)], queries[place].ask), values=options
                )
        return decisions

    @cached_property
    def _by_name(self) -> dict[str, core.Question]:
        return by_name(self.known)

    def _can_answer(self, query: Query) -> bool:
        """Whether the respondent has a scale to answer on."""
        part = query.ask.question
        is_part = any(one.name == part.name for one in query.whole.parts)
        return is_part and _is_answerable(part, self._by_name)

    def _design(self, queries: Sequence[Query]) -> tuple[Answers, np.ndarray]:
        """What these people have answered so far, and the blank row of each one's query."""
        study, rows, conditions = queries[0].study, [], []
        named = {} if self.reads_text else by_name(as_known(study, self.known))
        questions = {one.name: one for one in named.values()}
        for query in queries:
            person_id, pages = query.presentation.participant.person_id, []
            for seen in [*query.seen, Seen("", query)]:
                if not seen.query:
                    pages.append(seen.text)
                elif (part := seen.query.ask.question).values or self._can_answer(seen.query):
                    own = named.get(part.name) or _worded(seen.query, pages, self._by_name)
                    questions[own.name], pages = own, []
                    is_listed = seen.reply and part.values
                    answer = own.options[part.values.index(seen.reply)] if is_listed else seen.reply or None
                    rows.append((person_id, own.name, answer))
                    conditions.append(seen.query.conditions)
        table = pd.DataFrame(rows, columns=["person_id", "question", "answer"])
        table["step"] = table.groupby("person_id").cumcount() + 1
        participants = [query.presentation.participant for query in queries]
        people = traits_table(participants)
        if not self.reads_text:
            table = table.join(conditions_table(study, pd.DataFrame(conditions, columns=list(study.levels))))
        elif queries[0].presentation.variant.method == "deepbind":
            people["backstory"] = pd.Series({one.person_id: one.backstory for one in participants})
        design = Answers.of(table, list(questions.values()), people)
        last = design.rows.reset_index().groupby("person")["index"].max().to_numpy()
        return design, last[design.people.index.get_indexer(people.index)]


def _among_allowed(chances: np.ndarray, ask: Ask) -> np.ndarray:
    """A respondent is not told which values are left, so its mass on the others is not an invalid answer."""
    kept = chances * np.array(ask.allowed) if len(ask.allowed) else chances
    return kept * (chances.sum() / kept.sum()) if kept.any() else kept


def _worded(query: Query, pages: Sequence[str], known: Mapping[str, core.Question]) -> core.Question:
    """The question as this person reads it. Its words decide its name, so that batching changes no draw."""
    year, question = query.presentation.variant.study_year, query.ask.question
    closed = question.closed(query.ask.text, partial(fill, values=query.values))
    closed = closed if closed.options else replace(known[question.name], text=closed.text)
    lead = [] if year is None else [f"The year is {year}."]
    text = " ".join(" ".join([*lead, *pages, query.instructions, closed.text]).split())
    return replace(closed, name=f"{question.name} {digest([text, closed.options])}", text=escaped(text))


def closed_parts(study: Study, known: Iterable[core.Question]) -> list[StudyQuestion]:
    """Those that are answered with an option or a number, unless they are `passed_over`."""
    unasked = passed_over(study, known)
    return [part for one in study.questions if one.name not in unasked for part in one.parts if part.outcomes]


def passed_over(study: Study, known: Iterable[core.Question]) -> list[str]:
    """The questions on a branch that a model which goes by names has not met, as too few real people took it.

    One that everyone is asked is refused instead, and so is a study of which the model knows nothing.
    """
    named = by_name(known)
    closed = [one for one in study.questions if any(part.outcomes for part in one.parts)]
    new = [one.name for one in closed if any(part.name not in named for part in one.parts)]
    if study.groups or len(new) == len(closed):
        return []
    return [name for name in new if name in study.paths.for_some]


def by_name(questions: Iterable[core.Question]) -> dict[str, core.Question]:
    """Under their names as a study spells them."""
    return {column_name(question.name): question for question in questions}


def as_known(study: Study, known: Sequence[core.Question]) -> list[core.Question]:
    """The closed questions, each as the `known` one whose name differs from its own in spelling at most."""
    named = by_name(known)
    return [
        one.as_fitted(named[one.name]) if one.name in named else one.closed(one.text, str)
        for one in closed_parts(study, known)
    ]


def _is_answerable(part: StudyQuestion, known: Mapping[str, core.Question]) -> bool:
    """An open number needs a short range of its own, or else the model's scale for it."""
    if part.values or not part.outcomes:
        return bool(part.values)
    return (part.name in known and known[part.name].numeric) or bool(part.closed(part.text, str).options)


def open_question_cautions(study: Study, known: Sequence[core.Question], reads_text: bool) -> list[str]:
    """A fitted respondent leaves open questions blank, which is refused where something depends on one."""
    named, unasked = by_name(known), [] if reads_text else passed_over(study, known)
    unanswered = [
        one
        for one in study.questions
        if one.name not in unasked and not all(_is_answerable(part, named) for part in one.parts)
    ]
    if len(unanswered) == sum(bool(one.parts) for one in study.questions):
        raise InputError(
            "A fitted respondent answers closed questions only, and the study has none. Give --model a "
            "language model."
        )
    used = (study.paths.read if reads_text else study.paths.in_logic) - set(study.paths.given)
    if needed := [one.name for one in unanswered if used & study.paths.gives(one.name)]:
        raise InputError(
            f"A fitted respondent answers closed questions only, and later logic or text depends on the open "
            f"question '{needed[0]}'. Change that, or give --model a language model."
        )
    names = quoted(one.name for one in unanswered)
    cautions = {
        f"A fitted respondent answers closed questions only, and left these blank: {names}.": names,
        f"The model has not met these questions, so no one was asked them: {quoted(unasked)}.": unasked,
    }
    return [caution for caution, applies in cautions.items() if applies]


def check_scales(parts: Iterable[StudyQuestion], known: Sequence[core.Question]) -> None:
    """Refuses a question whose scale is not the model's, since its answers would then mean something else."""
    scales = by_name(known)
    for question in parts:
        own = scales[question.name]
        theirs, ours = set(map(fold, own.options)), set(map(fold, question.as_fitted(own).options))
        is_same = not own.edges and (theirs == ours if own.declared else theirs <= ours)
        if not (is_same if question.values else own.numeric):
            raise InputError(
                f"The model knows '{question.name}' with the answers {first_few(own.options)}, and the "
                "study gives it others. Give it the same, or replay the data set with 'grail game DATA'."
            )


def find_unseen(
    unknown: Callable[[Answers], Sequence[Unknown]],
    study: Study,
    people: Sequence[Participant],
    known: Sequence[core.Question],
) -> tuple[list[Unknown], list[Unseen]]:
    """What a model that goes by names does not know of a study: in all, and for each question and level."""
    questions, traits = as_known(study, known), traits_table(people)
    places = defaultdict(list)
    for name, arms in _within_arms(study.paths, ROOT, {}):
        places[name].append(arms)
    levels = pd.DataFrame(
        [
            {"question": one.name} | each
            for one in questions
            for each in _some_conditions(study, one.name, places[column_name(one.name)])
        ],
        columns=["question", *study.levels],
    )
    table = conditions_table(study, levels).assign(question=levels["question"])
    table = table.assign(person_id=people[0].person_id, answer=None)
    everyone = traits.index.to_frame(index=False).assign(question=questions[0].name, answer=None)

    def found(rows: pd.DataFrame, kind: str) -> list[Unknown]:
        asked = set(rows["question"])
        every = unknown(Answers.of(rows, [one for one in questions if one.name in asked], traits))
        ignored = DESIGN if kind == "condition" else ()  # the rows stand for no time or group
        return [one for one in every if one["kind"] == kind and one["name"] not in ignored]

    def unknown_levels(rows: pd.DataFrame, name: str, among: Sequence[str]) -> list[str]:
        """By halves, since a table of stimuli has hundreds and most are known or unknown together."""
        column, rows = condition_column(name), rows[levels[name][rows.index].isin(among)]
        faults = [one for one in found(rows, "condition") if one["name"] == column] if len(rows) else []
        if not faults or len(among) == 1 or any(one["share"] == 1 for one in faults):
            return list(among) if faults else []
        half = len(among) // 2
        return unknown_levels(rows, name, among[:half]) + unknown_levels(rows, name, among[half:])

    unseen = [
        Unseen(kind="condition", question=column_name(question), name=name, level=level)
        for question, rows in table.groupby("question", sort=False)
        for name, among in study.levels.items()
        for level in unknown_levels(rows, name, among)
    ]
    for name, groups in study.traits.items():
        for group in groups:
            rows = everyone[[person.traits[name] == group for person in people]]
            if len(rows) and any(one["name"] == name for one in found(rows, "trait")):
                unseen += [
                    Unseen(kind="trait", question=one.name, name=name, level=group) for one in study.parts
                ]
    sources = pd.DataFrame({**one.traits, "source_id": one.source_id} for one in people)
    for name in study.moderators:
        by = sources["source_id"].map(grouping(sources.reindex(columns=["source_id", name]), name).members)
        for group, rows in everyone.groupby(by):
            if any(one["name"] == name and one["share"] > 0.5 for one in found(rows, "trait")):
                unseen += [
                    Unseen(kind="trait", question=one.name, name=name, level=group) for one in study.parts
                ]
    order = {name for one in study.paths.repetitions for name in one.order}  # no result rests on these
    unknown_conditions = [one for one in found(table, "condition") if one["name"] not in order]
    return unknown_conditions + found(everyone, "trait"), [one for one in unseen if one["name"] not in order]


def _within_arms(flow: Flow, name: str, arms: dict[str, str]) -> Iterator[tuple[str, dict[str, str]]]:
    """Each place of each part of a question, with the arms that it lies in."""
    if not (block := flow.blocks.get(name)):
        yield from ((part.name, arms) for part in flow.questions[name].parts)
        return
    own = dict(zip(block.free, block.arms, strict=False))
    for place, item in enumerate(block.items):
        yield from _within_arms(
            flow, item, arms | ({block.condition or name: own[place]} if place in own else {})
        )


def _some_conditions(
    study: Study, question: str, places: Sequence[Mapping[str, str]]
) -> list[dict[str, str]]:
    """Every combination of the factors, and every level that blocks may have set by this question."""
    on_the_way = study.paths.conditions_of[column_name(question)]
    own = {
        name: [one for one in levels if any(arms.get(name, one) == one for arms in places)] or levels
        for name, levels in study.paths.levels.items()
        if name in on_the_way
    }
    first = {name: levels[0] for name, levels in own.items()}
    crossed = [first | one for one in study.every_condition()]
    return crossed + [crossed[0] | {name: level} for name, levels in own.items() for level in levels[1:]]


def unknown_cautions(unknown: Sequence[Unknown], unseen: Sequence[Unseen] = ()) -> list[str]:
    """What the model cannot see, in sentences. What is alike for many names takes one."""
    cautions, shared = [], defaultdict(list)
    for name in dict.fromkeys(one["name"] for one in unseen):
        levels = quoted(dict.fromkeys(str(one["level"]) for one in unseen if one["name"] == name))
        questions = quoted(dict.fromkeys(str(one["question"]) for one in unseen if one["name"] == name))
        cautions.append(
            f"The model knows nothing of '{name}' at {levels}, for {questions}. No effect or gap that rests "
            "on that is estimated, and like answers there do not show that it makes no difference."
        )
    for one in unknown:
        if (one["kind"], one["cause"]) in SHARED:
            shared[SHARED[one["kind"], one["cause"]]].append(one["name"])
        elif all(one["name"] != other["name"] for other in unseen):
            cautions.append(one["message"])
    return cautions + [f"{lead}: {quoted(names)}." for lead, names in shared.items()]
