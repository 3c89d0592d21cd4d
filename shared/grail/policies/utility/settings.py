"""The table [utility], in which a modeller writes down a model."""

from typing import Annotated, Self

import pydantic

from grail.core.settings import NamedOnce, Settings
from grail.logs.description import ColumnName, ColumnNames

Names = tuple[str, ...]
ItemsByColumn = Annotated[dict[ColumnName, Names], NamedOnce]
DECLINING = "declining"  # its name among the alternatives


class UtilitySettings(Settings):
    """[utility]. docs/how-to/specify-a-logit.md explains each. What is unset is chosen from the data."""

    # With any of these four, the utility holds only what they list.
    constants: Names | None = None  # items
    generic: ColumnNames | None = None  # attributes with one coefficient
    specific: ItemsByColumn | None = None  # attributes, and the items on which each has its own
    traits: ItemsByColumn | None = None  # likewise for people's attributes
    log: ColumnNames = ()  # numbers that enter as log(1 + x)
    positions: bool | None = None
    penalty: bool = True

    random: ColumnNames | None = pydantic.Field(default=None, min_length=1)  # terms in which tastes differ
    correlated: bool = True
    draws: int | None = pydantic.Field(default=None, ge=16, le=2**14)
    nests: dict[str, Names] | None = None
    classes: int | None = pydantic.Field(default=None, ge=1, le=20)

    @property
    def is_written_out(self) -> bool:
        return any(part is not None for part in (self.constants, self.generic, self.specific, self.traits))

    @pydantic.model_validator(mode="after")
    def _nests_are_apart(self) -> Self:
        seen: set[str] = set()
        for name, members in (self.nests or {}).items():
            if twice := seen & {*members}:
                raise ValueError(f"'{min(twice)}' is in two nests. Keep it in one.")
            if DECLINING in members or not members:
                raise ValueError(f"the nest '{name}' must list items, and declining is in no nest.")
            seen |= {*members}
        return self
