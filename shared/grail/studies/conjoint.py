"""A `[conjoint]` section: tasks of profiles whose attributes are drawn at random, within restrictions.

Profiles are never listed. Attributes that restrictions tie together are drawn again until they are allowed,
so an allowed profile's chance is in proportion to the product of its levels' weights.
"""

import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from random import Random
from typing import Annotated, Any, Self

import pydantic

from grail.core import limits
from grail.core.errors import InputError
from grail.core.randomness import derive_seed
from grail.core.settings import NamedOnce, Text
from grail.core.text import as_spelt_in, first_few, fold
from grail.studies.blocks import Occasion, Repetition
from grail.studies.expressions import Expression, check_literals, evaluate, is_true, names_in
from grail.studies.questions import StudyQuestion
from grail.studies.templates import Name, checked_name

TASK, PROFILES, RATING = "task", "profiles", "rating"
ALLOWED = 5  # profiles that must turn up in `MOST_PROFILE_DRAWS`, so that drawing one is quick

Profile = dict[str, str]
Levels = Annotated[list[Text], pydantic.Field(min_length=2, max_length=limits.MOST_LEVELS)]
Weights = Annotated[dict[Text, pydantic.PositiveFloat], NamedOnce]


@dataclass(frozen=True)
class Rule:
    """A restriction, or a forbidden combination."""

    place: str
    attributes: tuple[str, ...]
    allows: Callable[..., bool]  # given a level of each


class Conjoint(Repetition):
    """Tasks in which a person chooses among profiles, or rates them."""

    # Each attribute as it is shown, and its levels. The first is the reference.
    attributes: dict[Text, Levels] = pydantic.Field(min_length=1, max_length=limits.MOST_ATTRIBUTES)
    tasks: int = pydantic.Field(default=5, ge=1, le=limits.MOST_TASKS)
    profiles: int = pydantic.Field(default=2, ge=1, le=limits.MOST_PROFILES)
    label: Text = "Profile"  # before each profile's number
    choice: Name | None = None  # the question whose options are the profiles, and perhaps "neither"
    # Each rating's name, and its question for each profile.
    ratings: Annotated[dict[Name, list[Name]], NamedOnce] = pydantic.Field(default_factory=dict)
    weights: Annotated[dict[Name, Weights], NamedOnce] = pydantic.Field(default_factory=dict)  # default: 1
    restrictions: list[Expression] = pydantic.Field(default_factory=list, max_length=limits.MOST_RULES)
    forbidden: list[dict[Name, list[Text]]] = pydantic.Field(
        default_factory=list, max_length=limits.MOST_RULES
    )
    shuffle: bool = False  # whether each person has the attributes in an order of their own

    @pydantic.field_validator("ratings", mode="before")
    @classmethod
    def _one_rating(cls, ratings: Any) -> Any:
        listed = [ratings] if isinstance(ratings, str) else ratings
        return ({RATING: listed} if listed else {}) if isinstance(listed, list) else listed

    @pydantic.model_validator(mode="after")
    def _is_whole(self) -> Self:
        if len(self.domains) < len(self.attributes):
            raise ValueError("attributes: one is given twice, in two spellings. Keep one.")
        for name, levels in self.domains.items():
            if len(set(map(fold, levels))) < len(levels):
                raise ValueError(f"attributes.{name}: a level is listed twice. To favour one, use weights.")
        if len(set(self.names)) < len(self.names):
            twice = next(name for name in self.names if self.names.count(name) > 1)
            raise ValueError(f"attributes: the name '{twice}' is taken. Call that attribute something else.")
        if not self.outcomes:
            raise ValueError('name the questions about the profiles, as choice = "…" or ratings = ["…"].')
        if len(set(self.outcomes)) < len(self.outcomes) or self.choice in self.ratings:
            raise ValueError("a question is named twice among choice and ratings. Name it once.")
        for name, questions in self.ratings.items():
            if len(questions) != self.profiles:
                raise ValueError(f"ratings: give '{name}' a question for each of {self.profiles} profiles.")
        self._check_possible()
        return self

    @cached_property
    def domains(self) -> dict[str, list[str]]:
        """The levels of each attribute, under its name as a column."""
        return {checked_name(shown): levels for shown, levels in self.attributes.items()}

    @property
    def shown(self) -> dict[str, str]:
        return dict(zip(self.domains, self.attributes, strict=True))

    def column(self, attribute: str, profile: int) -> str:
        """Where one profile's level is recorded. Profiles count from 0."""
        return attribute if self.profiles == 1 else f"{attribute}_{profile + 1}"

    @property
    def names(self) -> list[str]:
        return [PROFILES, *(f"profile_{n + 1}" for n in range(self.profiles)), *self._columns, *self.order]

    @property
    def levels(self) -> dict[str, list[str]]:
        return self.order | {column: self.domains[name] for column, (name, _) in self._columns.items()}

    @property
    def order(self) -> dict[str, list[str]]:
        rows = {f"{name}_row": _counted(len(self.domains)) for name in self.domains if self.shuffle}
        return {TASK: _counted(self.tasks), **rows}

    @property
    def outcomes(self) -> list[str]:
        return [*filter(None, [self.choice]), *itertools.chain(*self.ratings.values())]

    @property
    def times(self) -> int:
        return self.tasks

    @property
    def longest(self) -> int:
        lines = sum(len(shown) + max(map(len, levels)) + 3 for shown, levels in self.attributes.items())
        return self.profiles * (len(self.label) + 6 + lines)

    @property
    def restricted(self) -> list[tuple[str, str]]:
        """The pairs of attributes that are not drawn independently."""
        pairs = (itertools.combinations(rule.attributes, 2) for rule in self.rules)
        return list(dict.fromkeys(itertools.chain(*pairs)))

    def check(self, parts: Mapping[str, StudyQuestion]) -> None:
        if self.choice and len(parts[self.choice].values) - self.profiles not in (0, 1):
            raise ValueError(
                f"give the choice '{self.choice}' an option for each of {self.profiles} profiles, in their "
                "order, and at most one more, for none of them."
            )
        for name, questions in self.ratings.items():
            if any(parts[one].values != parts[questions[0]].values for one in questions):
                raise ValueError(f"give the questions of '{name}' the same answers, since they are pooled.")

    def occasions(self, seed: int, person_id: str, turn: int) -> list[Occasion]:
        order = list(self.domains)
        if self.shuffle:  # once for each person, as a changing order is tiring to read
            order.sort(key=lambda name: derive_seed(seed, person_id, "order", name))
        rows = {f"{name}_row": str(order.index(name) + 1) for name in self.domains if self.shuffle}
        occasions, shown = [], self.shown
        for task in _counted(self.tasks):
            random = Random(derive_seed(seed, person_id, task))
            profiles = [self._profile(random) for _ in range(self.profiles)]
            texts = ["\n".join(f"{shown[name]}: {one[name]}" for name in order) for one in profiles]
            headed = (f"{self.label} {number}\n{text}" for number, text in enumerate(texts, 1))
            words = {f"profile_{number}": text for number, text in enumerate(texts, 1)}
            words[PROFILES] = "\n\n".join(headed) if self.profiles > 1 else texts[0]
            levels = {column: profiles[at][name] for column, (name, at) in self._columns.items()}
            conditions = {TASK: task, **levels, **rows}
            occasions.append(Occasion(words | conditions, conditions))
        return occasions

    @cached_property
    def rules(self) -> list[Rule]:
        required = (
            self._required(f"restrictions (number {n})", one) for n, one in enumerate(self.restrictions, 1)
        )
        banned = (self._banned(f"forbidden (number {n})", one) for n, one in enumerate(self.forbidden, 1))
        return [*required, *banned]

    @cached_property
    def _columns(self) -> dict[str, tuple[str, int]]:
        return {self.column(name, at): (name, at) for at in range(self.profiles) for name in self.domains}

    @cached_property
    def _cumulative(self) -> dict[str, list[float]]:
        given = {
            name: dict(zip(self._spelt("weights", name, list(own)), own.values(), strict=True))
            for name, own in self.weights.items()
        }
        weights = {
            name: [given.get(name, {}).get(one, 1) for one in own] for name, own in self.domains.items()
        }
        return {name: list(itertools.accumulate(w / max(own) for w in own)) for name, own in weights.items()}

    @cached_property
    def _groups(self) -> list[tuple[list[str], list[Rule]]]:
        """The attributes that are drawn together, each set with its rules."""
        groups = [{name} for name in self.domains]
        for rule in self.rules:
            tied = [group for group in groups if not group.isdisjoint(rule.attributes)]
            groups = [group for group in groups if group not in tied] + [set().union(*tied)]
        return [
            (self._in_order(group), [rule for rule in self.rules if rule.attributes[0] in group])
            for group in groups
        ]

    def _profile(self, random: Random) -> Profile:
        profile: Profile = {}
        for names, rules in self._groups:
            profile |= next(one for one in self._draws(random, names) if _is_allowed(one, rules))
        return profile

    def _draws(self, random: Random, names: Sequence[str]) -> Iterator[Profile]:
        while True:
            yield {
                one: random.choices(self.domains[one], cum_weights=self._cumulative[one])[0] for one in names
            }

    def _check_possible(self) -> None:
        """Blames the first rule with which, and with those before it, the design fails."""
        for names, rules in self._groups:
            if self._fault(names, rules):
                for count, rule in enumerate(rules, 1):
                    if fault := self._fault(names, rules[:count]):
                        others = "with the rules before it, " if count > 1 else ""
                        raise ValueError(f"{rule.place}: {others}{fault}")

    def _fault(self, names: Sequence[str], rules: Sequence[Rule]) -> str | None:
        def allowed(fixed: Profile, count: int) -> list[Profile]:
            draws = itertools.islice(self._draws(Random(0), names), limits.MOST_PROFILE_DRAWS)
            return list(itertools.islice((one for one in draws if _is_allowed(one | fixed, rules)), count))

        if len(allowed({}, ALLOWED)) < ALLOWED:
            return f"it allows no profile, or under {ALLOWED} in {limits.MOST_PROFILE_DRAWS:,}. Loosen it."
        for name in names if rules else ():
            for level in self.domains[name]:
                if not allowed({name: level}, 1):
                    return (
                        f"it allows no profile whose {name} is '{level[:60]}'. Loosen it, or drop that level."
                    )
        return None

    def _required(self, place: str, expression: str) -> Rule:
        for name in sorted(names_in(expression)):
            self._spelt(place, name, [])
        if not (names := tuple(self._in_order(names_in(expression)))):
            raise ValueError(f"{place}: it names no attribute. Write names without quotes.")
        try:
            check_literals(expression, self.domains)
        except ValueError as error:
            raise ValueError(f"{place}: {error}") from error

        @cache
        def allows(*levels: str) -> bool:
            try:
                return is_true(evaluate(expression, dict(zip(names, levels, strict=True))))
            except InputError as error:
                raise InputError(f"conjoint: {place}: {error}") from error

        return Rule(place, names, allows)

    def _banned(self, place: str, combination: Mapping[str, list[str]]) -> Rule:
        banned = {name: set(self._spelt(place, name, levels)) for name, levels in combination.items()}
        if len(banned) < 2 or not all(banned.values()):
            raise ValueError(f'{place}: give levels of two or more attributes, as in {{ a = "x", b = "y" }}.')
        names = tuple(self._in_order(banned))
        sets = [banned[name] for name in names]
        return Rule(place, names, lambda *levels: not all(map(set.__contains__, sets, levels)))

    def _spelt(self, place: str, attribute: str, levels: Sequence[str]) -> list[str]:
        """The levels as the attribute lists them."""
        if not (known := self.domains.get(attribute)):
            raise ValueError(f"{place}: '{attribute[:60]}' is none of: {first_few(self.domains)}.")
        spelt = [as_spelt_in(known, level) for level in levels]
        if unknown := [level for level in spelt if level not in known]:
            raise ValueError(f"{place}: '{unknown[0][:60]}' is none of: {first_few(known)}.")
        return spelt

    def _in_order(self, names: Collection[str]) -> list[str]:
        return [name for name in self.domains if name in names]


def _is_allowed(profile: Profile, rules: Sequence[Rule]) -> bool:
    return all(rule.allows(*map(profile.get, rule.attributes)) for rule in rules)


def _counted(count: int) -> list[str]:
    return [str(number + 1) for number in range(count)]
