"""A fitted respondent in a group: the moves that it sees, and what of a game it cannot see."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from grail.core.answers import Answers, Question, Unknown
from grail.core.text import column_name
from grail.studies.export import conditions_table, traits_table
from grail.studies.expressions import names_in, words
from grail.studies.fitted import RespondentSimulator, as_known, by_name, unknown_cautions
from grail.studies.groups.flow import AFTER, BEFORE
from grail.studies.groups.rules import GROUP, MATCH, ROLE, ROUND, STAGE
from grail.studies.interview import Move, Query
from grail.studies.origin import Unseen
from grail.studies.play import Participant
from grail.studies.questions import Decision, StudyQuestion
from grail.studies.study import Study


@dataclass(frozen=True)
class GroupRespondent(RespondentSimulator):
    """Sees a game as a data set has it: with `group`, `round`, `step` and the terms as conditions.

    As in a data set, a move sees only its own group's moves, and an answer outside the game only the person's
    other such answers. One that `reads_text` reads what a person would instead.
    """

    @classmethod
    def of(cls, simulator: RespondentSimulator) -> Self:
        return cls(simulator.respondent, simulator.reads_text, simulator.known, simulator.window)

    def answer(self, queries: Sequence[Query]) -> list[Decision]:
        decisions: dict[Query, Decision] = {}
        for is_move in (True, False):
            alike = [one for one in queries if (ROUND in one.conditions) == is_move]
            decisions.update(zip(alike, super().answer(alike), strict=True))
        return [decisions[one] for one in queries]

    def _design(self, queries: Sequence[Query]) -> tuple[Answers, np.ndarray]:
        if self.reads_text:
            return super()._design(queries)
        if ROUND not in queries[0].conditions:
            return super()._design([_without_moves(one) for one in queries])
        study, rows = queries[0].study, []
        known = by_name(as_known(study, self.known))
        people = [replace(one.presentation.participant, person_id=f"{at}") for at, one in enumerate(queries)]
        # Each is a group of its own, since each was told other things.
        for place, query in enumerate(queries):
            own_id = query.presentation.participant.person_id
            latest = _latest(query.observed, known, self.window)
            for move in [*latest, Move(own_id, query.ask.question.name, None, query.conditions)]:
                if move.question in known:
                    person_id = f"{place}" if move.person_id == own_id else f"{place} {move.person_id}"
                    keys = {"person_id": person_id, "question": known[move.question].name, GROUP: f"{place}"}
                    rows.append({**move.conditions, **keys, "answer": move.reply})
        design = Answers.of(_long(study, pd.DataFrame(rows)), list(known.values()), traits_table(people))
        last = design.rows.reset_index().groupby("person")["index"].max().to_numpy()
        return design, last[design.people.index.get_indexer([one.person_id for one in people])]


def _latest(moves: Sequence[Move], known: Collection[str], count: int | None) -> Sequence[Move]:
    """The latest whole rounds with `count` answers to `known` questions. So a move's cost stops growing."""
    if count is None:
        return moves
    start = len(moves)
    for _, of_a_round in itertools.groupby(reversed(moves), lambda move: move.conditions[ROUND]):
        if count <= 0:
            break
        for move in of_a_round:
            start, count = start - 1, count - (move.question in known)
    return moves[start:]


def _without_moves(query: Query) -> Query:
    outside = (one for one in query.seen if one.query and ROUND not in one.query.conditions)
    return replace(query, seen=tuple(outside))


def _long(study: Study, rows: pd.DataFrame) -> pd.DataFrame:
    """A term that does not apply is there and blank, which a model tells from one that is missing."""
    conditions = conditions_table(study, rows.reindex(columns=list(study.levels)))
    return rows[["person_id", "question", "answer", GROUP]].join(
        [rows[[ROUND, STAGE]].astype(float), conditions]
    )


def asked_of(study: Study, roles: Sequence[str]) -> list[StudyQuestion]:
    """The closed questions that someone in these roles may meet."""
    flow = study.game
    questions = [*flow.questions_in(BEFORE), *flow.moves_of(roles), *flow.questions_in(AFTER)]
    return [part for one in questions for part in one.parts if part.outcomes]


def blind_spots(
    unknown: Callable[[Answers], Sequence[Unknown]],
    study: Study,
    roles: Sequence[str],
    people: Sequence[Participant],
    known: Sequence[Question],
) -> tuple[list[Unseen], list[str]]:
    """The factors' levels that a model which goes by names cannot see, and what to say of all that it cannot.

    It sees a level that only sets terms, such as a payoff table, if it knows those terms.
    """
    flow, asked = study.game, {part.name for part in asked_of(study, roles)}
    questions = [one for one in as_known(study, known) if column_name(one.name) in asked]
    if not questions:
        return [], []
    traits, found, blind = traits_table(people), list[Unknown](), set[tuple[str, str]]()
    through_terms, set_by = {name for name in study.factors if flow.sets_terms_only(name)}, _set_by(study)
    first = {name: levels[0] for name, levels in flow.levels.items() if name in (*flow.arms, MATCH)}
    first |= {"person_id": people[0].person_id, GROUP: "1", ROUND: "1", STAGE: "1"}
    for condition in study.every_condition():
        terms = flow.rules.terms(study.factor_values(condition))
        own = first | {name: words(value) for name, value in terms.items() if value is not None} | condition
        rows = pd.DataFrame(own | {"question": one.name, ROLE: role} for one in questions for role in roles)
        table = _long(study, rows.assign(answer=None))
        for fault in unknown(Answers.of(table, questions, traits)):
            if fault["kind"] != "trait" and fault["name"] not in through_terms:
                found.append(fault)
                blind |= {(name, condition[name]) for name in set_by.get(fault["name"], ())}
    alone = Answers.of(table.drop(columns=GROUP), questions, traits)
    everyone = traits.index.to_frame(index=False).assign(question=questions[0].name, answer=None)
    found += [one for one in unknown(Answers.of(everyone, questions, traits)) if one["kind"] == "trait"]
    unseen = [
        Unseen(kind="condition", question=column_name(one.name), name=name, level=level)
        for name, level in sorted(blind)
        for one in questions
    ]
    found = list({(one["kind"], one["name"], one["cause"]): one for one in found}.values())
    cautions = unknown_cautions([one for one in found if one["name"] != ROLE], unseen)
    if not any(one["name"] == GROUP for one in unknown(alone)):
        cautions.append(
            "The model was not fitted to people who played together, with the columns group and round. It "
            "does not respond to what its partners do."
        )
    elif flow.rules.partners != "fixed" or flow.rules.matches > 1:
        cautions.append(
            "A fitted respondent sees only the moves of the group and match that it is in, as in a data set. "
            "It learns nothing from earlier partners or matches."
        )
    return unseen, cautions


def _set_by(study: Study) -> dict[str, set[str]]:
    """For each factor and term, the factors that decide it."""
    factors = {name: {name} for name in study.factors}
    for term, expression in study.game.rules.term_expressions.items():
        used = (name if name in factors else name.partition(".")[0] for name in names_in(expression or "0"))
        factors[term] = set().union(*(factors[name] for name in used))
    return factors
