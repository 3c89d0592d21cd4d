"""Fixed strategies: an expression for each move. They stand for no one, and need no model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import pydantic

from grail.core.errors import InputError
from grail.core.randomness import uniform
from grail.core.settings import Settings, faults_in, keyword
from grail.core.text import first_few, fold
from grail.studies.expressions import Answer, Value, evaluate, number, words
from grail.studies.groups.flow import BEFORE, RANDOM, GroupFlow
from grail.studies.groups.rules import ROUND, Reference, Strategy, StrategyName
from grail.studies.interview import Query
from grail.studies.questions import Decision, StudyQuestion
from grail.studies.study import Study

ALWAYS = "always-"
# When each defects, in a question whose options are "cooperate" and "defect".
RECIPROCATORS = {
    "tit-for-tat": "'defect' in {previous.others}",
    "grim": "'defect' in {history.others}",
    "win-stay-lose-shift": "({previous} == 'defect') != ('defect' in {previous.others})",
}


class StrategyFile(Settings):
    """Strategies that are kept apart from a study."""

    strategies: Annotated[dict[StrategyName, Strategy], pydantic.Field(min_length=1)]


def strategies_for(study: Study, more: Mapping[str, dict[str, str]]) -> dict[str, dict[str, str]]:
    """By name: the built-in ones that suit the game's moves, the study's own, and `more`."""
    moves = [part for one in study.game.moves_of(study.game.rules.seats) for part in one.parts if part.values]
    found: dict[str, dict[str, str]] = {}
    for part in moves:
        found.setdefault(RANDOM, {})[part.name] = repr(part.values)
        for value in part.values:
            found.setdefault(f"{ALWAYS}{value}", {})[part.name] = repr(value)
        for name, defects in (
            RECIPROCATORS.items() if {*map(fold, part.values)} == {"cooperate", "defect"} else ()
        ):
            for time in ("previous.others", "history.others", "previous"):
                defects = defects.replace(f"{{{time}}}", f"value({f'{time}.{part.name}'!r})")
            found.setdefault(name, {})[part.name] = f"'defect' if {defects} else 'cooperate'"
    for name, strategy in {**study.strategies, **more}.items():
        found.pop(keyword(name, found), None)
        found[name] = strategy
    return found


def check_playable(flow: GroupFlow, name: str, strategy: Mapping[str, str], roles: Sequence[str]) -> None:
    """Refuses a strategy that would leave blank what the game or another player goes by."""
    with faults_in("--players"):
        flow.check_strategy(name, strategy)
    shared = {used.name for used in (Reference.of(one, flow.rules) for one in flow.read) if used.scope}
    asked = [one for one in flow.moves_of(roles) if flow.is_read(one) or flow.gives(one.name) & {*strategy}]
    asked += [one for one in flow.questions_in(BEFORE) if flow.gives(one.name) & (shared | flow.in_rules)]
    needed = [part.name for one in asked for part in one.parts] + sorted(shared & flow.traits)
    if lacking := [one for one in needed if one not in strategy]:
        seat = f" as the {' or '.join(roles)}" if flow.rules.roles else ""
        advice = f", or name its role, as in {flow.rules.roles[-1]}={name}" if flow.rules.roles else ""
        raise InputError(
            f"The strategy '{name}' has nothing for '{lacking[0]}', which the game needs of it{seat}. Give "
            f"it an expression for that{advice}."
        )


@dataclass(frozen=True)
class StrategyPlayer:
    """Answers each query by its seat's strategy. What that has no expression for is left blank."""

    remembers = True

    def answer(self, queries: Sequence[Query]) -> list[Decision]:
        return list(map(self._decide, queries))

    def _decide(self, query: Query) -> Decision:
        part, seat = query.ask.question, query.presentation.seat
        if not (seat and seat.strategy and (expression := seat.strategy.get(part.name))):
            return Decision()
        chosen = evaluate(expression, {**query.values, RANDOM: uniform(query.seed, RANDOM).item()})
        if not part.values:
            if not part.outcomes:
                return Decision(reply=words(chosen) or None)
            stated = tuple(map(words, chosen if isinstance(chosen, list | tuple) else [chosen]))
            if not (
                decision := part.valid(Decision(np.ones(len(stated)) / len(stated), values=stated))
            ).values:
                raise _broken(query, expression, chosen, "it is not a number that the question allows")
            return decision
        masses = np.zeros(len(part.values))
        for one in chosen if isinstance(chosen, list | tuple) else [chosen]:  # of a list, any at random
            masses += _is_each(part, one)
        masses *= np.array(query.ask.allowed) if len(query.ask.allowed) else 1
        if not masses.any():
            allowed = [
                one
                for at, one in enumerate(part.values)
                if not len(query.ask.allowed) or query.ask.allowed[at]
            ]
            raise _broken(query, expression, chosen, f"the answers are: {first_few(allowed)}")
        return Decision(masses / masses.sum())


def _broken(query: Query, expression: str, chosen: Value, rule: str) -> InputError:
    when = f" in round {query.conditions[ROUND]}" if ROUND in query.conditions else ""
    return InputError(
        f"The strategy \"{expression[:100]}\" gave '{words(chosen)[:60]}' for "
        f"'{query.ask.question.name}'{when}, where {rule}. Mend it."
    )


def _is_each(part: StudyQuestion, chosen: Value) -> list[bool]:
    """Which of the question's values this is: by its text, or else by its number."""
    text = chosen.text if isinstance(chosen, Answer) else words(chosen)
    if text in part.values:
        return [value == text for value in part.values]
    amount = number(chosen)
    return [fold(one) == fold(text) or (amount is not None and number(one) == amount) for one in part.values]
