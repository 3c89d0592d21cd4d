"""What a scenario says of a what-if: its changes, the options that it drops or adds, and its totals."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

import pydantic

from grail.core.settings import NamedOnce, Settings, Text
from grail.simulation.filters import Column, Criterion, Value, Values

Amount = float | Column | dict[Value, float]  # a number, an attribute, or a number for each item


class Selection(Settings):
    """Some of the options on people's slates, and by default all."""

    items: Values = ()
    where: Annotated[dict[Column, Criterion], NamedOnce] = pydantic.Field(default_factory=dict)

    def _whose(self) -> str:
        tests = " and ".join(f"{name} is {test}" for name, test in self.where.items())
        return (", ".join(self.items) or "every option") + (f" where {tests}" if tests else "")


class Change(Selection):
    """Adds to an attribute, multiplies it, or sets it."""

    attribute: Column
    plus: float | None = None
    times: float | None = None
    to: Text | None = None

    @pydantic.model_validator(mode="after")
    def _one_kind(self) -> Self:
        if [self.plus, self.times, self.to].count(None) != 2:
            raise ValueError("give one of plus = 2, times = 1.1 and to = 5, and no more than one.")
        return self

    def __str__(self) -> str:
        how = f"becomes {self.to}"
        if self.to is None:
            how = f"is multiplied by {self.times:g}" if self.plus is None else f"changes by {self.plus:+g}"
        return f"{self.attribute} {how} for {self._whose()}"


class Drop(Selection):
    """Takes options off the slates. A bare id stands for that item."""

    @pydantic.model_validator(mode="before")
    @classmethod
    def _bare_id(cls, given: Any) -> Any:
        return given if isinstance(given, Mapping | Drop) else {"items": given}

    @pydantic.model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.items and not self.where:
            raise ValueError('say what to drop, with items = ["a"] or with where.')
        return self

    def __str__(self) -> str:
        return f"{self._whose()} is dropped"


class Add(Settings):
    """Puts an item on the slates that lack it. A new one is a copy of the item that it is `like`."""

    item: Text
    like: Text | None = None
    everywhere: bool = False  # and not only on the slates that have its like
    attributes: Annotated[dict[Column, Text], NamedOnce] = pydantic.Field(default_factory=dict)
    where: Annotated[dict[Column, Criterion], NamedOnce] = pydantic.Field(default_factory=dict)

    def __str__(self) -> str:
        details = [f"like {self.like}"] if self.like else []
        details += [f"{name} {value}" for name, value in self.attributes.items()]
        details += [f"where {name} is {test}" for name, test in self.where.items()]
        return f"{self.item} is added" + (f" ({', '.join(details)})" if details else "")


class Total(Selection):
    """A sum over the options that are chosen, of (`of` − `minus`) × `times`. By default it counts them."""

    name: Text
    of: Amount = 1.0
    minus: Amount = 0.0
    times: Amount = 1.0
