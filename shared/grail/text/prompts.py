"""The one prompt for a choice, in any domain."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial

import pandas as pd

from grail.core.errors import InputError
from grail.core.records import ABSENT, History, Scale, Slates, States, Tables

INSTRUCTION = "Predict which option this person picks. Reply with its label."
ANSWER_START = "They pick option"
DECLINE_TEXT = "None of these"
RECENT_ACTIONS = 5


@dataclass(frozen=True)
class Situation:
    """One person before one slate, as lines of text."""

    viewer: tuple[str, ...]
    history: tuple[str, ...]  # newest last
    current: str | None
    options: tuple[str, ...]
    thoughts: tuple[str, ...] = ()  # of a reasoning policy, at the steps before

    def text(self, labels: Sequence[str]) -> str:
        """What changes least between a person's steps comes first, so that a prefix cache can reuse it."""
        lines = [f"Person: {'; '.join(self.viewer)}"] if self.viewer else []
        if self.history:
            lines += ["Earlier, oldest first:", *(f"- {action}" for action in self.history)]
        if self.current:
            lines.append(f"Current: {self.current}")
        if self.thoughts:
            lines += ["Your earlier thoughts:", *(f"- {thought}" for thought in self.thoughts)]
        options = (f"{label}. {option}" for label, option in zip(labels, self.options, strict=True))
        return "\n".join([*lines, "Options:", *options])

    def shorter(self) -> "Situation | None":
        """Without its least useful line, or None when only the options are left."""
        if self.thoughts:
            return replace(self, thoughts=self.thoughts[1:])
        if self.history:
            return replace(self, history=self.history[1:])
        if self.viewer:
            return replace(self, viewer=self.viewer[:-1])
        return replace(self, current=None) if self.current else None


def fit_prompt(
    situation: Situation, write: Callable[[Situation], str], count: Callable[[str], int], budget: int
) -> str:
    """The fullest prompt within `budget` tokens. Options are never cut."""
    while (tokens := count(prompt := write(situation))) > budget:
        shorter = situation.shorter()
        if shorter is None:
            raise InputError(
                f"The {len(situation.options)} options of a slate need {tokens:,} tokens, and the budget is "
                f"{budget:,}. Raise prompt_tokens as far as the model's context allows, or list long "
                "attributes in dataset.toml, under [roles], as ignore."
            )
        situation = shorter
    return prompt


def situations(states: States, slates: Slates, can_decline: bool) -> Iterator[Situation]:
    tables = states.tables
    # People and items recur, and reading a row of a table is slow.
    name = cache(partial(_name, tables))
    facts = cache(lambda item: _facts(tables.items.iloc[item].drop("title", errors="ignore")))
    viewer = cache(lambda person: _viewer(tables.people.iloc[person], tables.scale))
    for row, person in enumerate(states.person):
        shown = slates[row, : slates.sizes[row]]
        options = [
            _option(name(item), facts(item) + _offer(tables, offer))
            for item, offer in zip(shown.item, shown.offer, strict=True)
        ]
        history = states.history[row, :]
        history = history[history.taken.nonzero()[0][-RECENT_ACTIONS - 1 :]]
        actions = [_action(name, history, index) for index in range(len(history.item))]
        has_current = bool(actions) and history.item[-1] != ABSENT and history.same_session[-1]
        yield Situation(
            viewer=viewer(person),
            current=actions.pop() if has_current else None,
            history=tuple(actions[-RECENT_ACTIONS:]),
            options=(*options, DECLINE_TEXT) if can_decline else tuple(options),
        )


def _viewer(person: pd.Series, scale: Scale) -> tuple[str, ...]:
    facts = _facts(person.drop("outcome_pre", errors="ignore"))
    if pd.isna(person.get("outcome_pre")):
        return facts
    ends = [
        f"{name if value is None else _value(value)} = {meaning}"
        for name, value, meaning in (("lowest", scale.min, scale.low), ("highest", scale.max, scale.high))
        if meaning
    ]
    key = f" ({', '.join(ends)})" if ends else ""
    return (_one_line(f"{scale.name}: {person['outcome_pre']:.3g}{key}"), *facts)


def _action(name: Callable[[int], str], history: History, index: int) -> str:
    if history.declined[index]:
        return "picked nothing"
    place = f" (listed #{history.position[index]})" if history.position[index] else ""
    return name(history.item[index]) + place


def _option(name: str, facts: tuple[str, ...]) -> str:
    return name + (f" ({', '.join(facts)})" if facts else "")


def _offer(tables: Tables, offer: int) -> tuple[str, ...]:
    return () if offer == ABSENT or tables.offers.empty else _facts(tables.offers.iloc[offer])


def _name(tables: Tables, item: int) -> str:
    title = tables.items["title"].iloc[item] if "title" in tables.items else None
    return _one_line(tables.items.index[item] if pd.isna(title) else str(title))


def _facts(row: pd.Series) -> tuple[str, ...]:
    return tuple(
        _one_line(f"{name.replace('_', ' ')}: {_value(value)}") for name, value in row.dropna().items()
    )


def _value(value: str | float) -> str:
    return value if isinstance(value, str) else f"{round(value, 4):.10g}"


def _one_line(text: str) -> str:
    """A line break in a title could pass for another option."""
    return " ".join(text.split())
