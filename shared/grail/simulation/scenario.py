"""What a scenario file says."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from grail.core import limits
from grail.core.errors import InputError
from grail.core.settings import NamedOnce, Settings, faults_in, read_toml, respelt
from grail.core.text import column_name

LOWEST_TEMPERATURE = 0.05  # below it, the weights of low ranks underflow
REPLAY_SETTINGS = {
    "name",
    "description",
    "arms",
    "retriever",
    "horizon",
    "order",
    "sort_by",
    "decline_ends_session",
}


Value = Annotated[str, pydantic.StringConstraints(strip_whitespace=True)]
Values = Annotated[tuple[Value, ...], pydantic.AfterValidator(lambda values: tuple(dict.fromkeys(values)))]
Attribute = Annotated[str, pydantic.AfterValidator(column_name)]


class Filter(Settings):
    """An item that lacks the attribute passes `drop`, and fails `keep`, `min` and `max`."""

    attribute: Attribute
    keep: Values = ()
    drop: Values = ()
    min: float | None = None
    max: float | None = None

    @pydantic.model_validator(mode="after")
    def _says_something(self) -> Self:
        if not self.keep and not self.drop and self.min is None and self.max is None:
            raise ValueError("a filter needs keep, drop, min or max.")
        return self


class Quota(Settings):
    """Exact numbers for each slate. The places left over go to items with other values."""

    attribute: Attribute
    same: pydantic.NonNegativeInt | None = None  # items that share the current item's value
    # Items with each value.
    counts: Annotated[dict[Value, pydantic.NonNegativeInt], NamedOnce] = pydantic.Field(default_factory=dict)

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if (self.same is None) == (not self.counts):
            raise ValueError("give either same = 3, or counts = { a = 2, b = 2 }, and not both.")
        return self

    @property
    def places(self) -> int:
        return sum(self.counts.values()) if self.same is None else self.same


class Boost(Settings):
    """Multiplies the weight with which items that have this value are drawn."""

    attribute: Attribute
    value: Value
    factor: float = pydantic.Field(ge=1e-6, le=1e6)


class Scenario(Settings):
    name: Value = pydantic.Field(default="scenario", min_length=1)
    description: str = ""
    arms: Values = ()  # the arms of the log that ran this recommender
    retriever: Literal["learned", "transitions", "popularity", "random", "replay", "custom"] = "learned"
    size: int = pydantic.Field(default=4, ge=1, le=limits.MOST_SLATE_OPTIONS)
    horizon: int = pydantic.Field(default=5, ge=1, le=limits.MOST_HORIZON)  # slates in a session
    repeats: bool | None = None  # whether a session's earlier choices may return; unset: as the log shows
    decline_ends_session: bool = False
    temperature: float = pydantic.Field(default=0, ge=0)  # above 0, a draw has weight rank^(-1/temperature)
    # The retriever's top items that a temperature draws from.
    candidates: int = pydantic.Field(default=20, ge=1, le=limits.MOST_CANDIDATES)
    order: Literal["ranked", "shuffled", "ascending", "descending"] = "ranked"
    sort_by: Attribute | None = None
    filter: tuple[Filter, ...] = pydantic.Field(default=(), max_length=limits.MOST_RULES)
    quota: Quota | None = None
    boost: tuple[Boost, ...] = pydantic.Field(default=(), max_length=limits.MOST_RULES)

    @property
    def draws_items(self) -> bool:
        return self.retriever == "random" or self.temperature > 0

    @property
    def attributes(self) -> list[str]:
        """The attributes of items that it acts on."""
        rules: list[Quota | Boost | Filter | None] = [self.quota, *self.boost, *self.filter]
        return [rule.attribute for rule in rules if rule] + ([self.sort_by] if self.sort_by else [])

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        changed = self.model_dump(exclude_defaults=True).keys()
        if self.retriever == "replay" and (idle := changed - REPLAY_SETTINGS):
            raise ValueError(f"replay shows the logged slates, which '{min(idle)}' cannot change. Remove it.")
        if self.quota and self.quota.places > self.size:
            raise ValueError(
                f"the quota asks for {self.quota.places} items in a slate of {self.size}. Lower it, or "
                "raise size."
            )
        if (self.sort_by is None) == (self.order in ("ascending", "descending")):
            raise ValueError('order = "ascending" or "descending" goes with sort_by. Give both or neither.')
        return self

    @pydantic.model_validator(mode="after")
    def _consistent_draws(self) -> Self:
        if self.boost and not self.draws_items:
            raise ValueError(
                'a boost needs slates drawn at random. Set retriever = "random", or a temperature.'
            )
        if self.temperature and self.retriever == "random":
            raise ValueError("the random retriever has no ranks for a temperature to act on. Remove it.")
        if 0 < self.temperature < LOWEST_TEMPERATURE:
            raise ValueError(f"give temperature 0 for no randomness, or at least {LOWEST_TEMPERATURE}.")
        if self.temperature and self.candidates < self.size:
            raise ValueError(f"cannot draw {self.size} items from {self.candidates}. Raise candidates.")
        return self


def read_scenarios(path: str | Path) -> list[Scenario]:
    """One scenario, or each `[[scenario]]`, with the settings above them as its defaults."""
    given = read_toml(path)
    if not given:
        raise InputError(
            f'{path} has no settings. Write at least a retriever, such as retriever = "learned".'
        )
    with faults_in(str(path)):
        given = respelt(given, ["scenario"])
    sections = given.pop("scenario", None)
    shared = Scenario.layer(given, str(path))
    if sections is None:
        scenarios = [Scenario.parse({"name": Path(path).stem} | shared, str(path))]
    else:
        scenarios = []
        for number, own in enumerate(_sections(sections, path), start=1):
            source = f"{path}, scenario {number}"
            values = {"name": f"scenario {number}"} | shared | Scenario.layer(own, source)
            scenarios.append(Scenario.parse(values, source))
    check_together(scenarios, str(path))
    return scenarios


def check_together(scenarios: Sequence[Scenario], source: str) -> None:
    _check_count(len(scenarios), source)
    names = [scenario.name for scenario in scenarios]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{source} has two scenarios named '{twice[0]}'. Give each its own name.")
    if sum(scenario.size * scenario.horizon for scenario in scenarios) > limits.MOST_SHOWN_PER_PERSON:
        raise InputError(
            f"{source} would show each person more than {limits.MOST_SHOWN_PER_PERSON:,} items. Lower size "
            "or horizon, or compare fewer scenarios at once."
        )


def _check_count(count: int, source: str) -> None:
    if count > limits.MOST_SCENARIOS:
        raise InputError(f"{source} has more than {limits.MOST_SCENARIOS} scenarios. Compare fewer at once.")


def _sections(found: Any, path: str | Path) -> list[dict[str, Any]]:
    sections = found if isinstance(found, list) else [found]
    if not sections or not all(isinstance(section, dict) for section in sections):
        raise InputError(
            f'{path}: start each scenario with a line [[scenario]], and name it with name = "…".'
        )
    _check_count(len(sections), str(path))
    return sections
