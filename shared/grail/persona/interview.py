"""What a persona is asked: the life interview, and the survey of its traits."""

from pathlib import Path
from typing import Annotated, Self

import pydantic

from grail.core.errors import InputError
from grail.core.names import column_name
from grail.core.settings import Settings, read_toml
from grail.lm.answers import LETTERS

BUILT_IN = Path(__file__).with_name("interview.toml")
Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]


class Trait(Settings):
    question: Text
    options: list[Text] = pydantic.Field(min_length=2, max_length=len(LETTERS))

    @pydantic.model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({option.casefold() for option in self.options}) < len(self.options):
            raise ValueError("an option is listed twice. Remove one.")
        return self


class Interview(Settings):
    questions: list[Text] = pydantic.Field(min_length=1)
    traits: dict[Annotated[str, pydantic.AfterValidator(column_name)], Trait]


def read_interview(path: str | Path | None = None) -> Interview:
    """A file's questions replace the built-in ones. Its traits are added, or replace their namesakes."""
    built_in = Interview.read(BUILT_IN)
    if path is None:
        return built_in
    if not (given := read_toml(path)):
        raise InputError(f"{path} is empty. Give it questions, traits or both.")
    own = Interview.parse({"questions": built_in.questions, "traits": {}} | given, str(path))
    return Interview(questions=own.questions, traits=built_in.traits | own.traits)
