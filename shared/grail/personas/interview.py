"""What a persona is asked: the life interview, and the survey of its traits."""

from pathlib import Path
from typing import Annotated, Self

import pydantic

from grail.core.errors import InputError
from grail.core.limits import MOST_CHOICE_OPTIONS, MOST_QUESTIONS, MOST_TRAITS
from grail.core.settings import NamedOnce, Settings
from grail.core.text import column_name
from grail.studies.study import Text

BUILT_IN = Path(__file__).with_name("interview.toml")
Name = Annotated[str, pydantic.AfterValidator(column_name)]


class Trait(Settings):
    question: Text
    options: list[Text] = pydantic.Field(min_length=2, max_length=MOST_CHOICE_OPTIONS)

    @pydantic.model_validator(mode="after")
    def _distinct(self) -> Self:
        if len({option.casefold() for option in self.options}) < len(self.options):
            raise ValueError("an option is listed twice. Remove one.")
        return self


class Interview(Settings):
    questions: list[Text] = pydantic.Field(min_length=1, max_length=MOST_QUESTIONS)
    traits: Annotated[dict[Name, Trait], pydantic.Field(max_length=MOST_TRAITS), NamedOnce]


def read_interview(path: str | Path | None = None) -> Interview:
    """A file's questions replace the built-in ones. Its traits are added, or replace their namesakes."""
    built_in = Interview.read(BUILT_IN)
    if path is None:
        return built_in
    if not (given := Interview.read_layer(path)):
        raise InputError(f"{path} is empty. Give it questions, traits or both.")
    own = Interview.parse({"questions": built_in.questions, "traits": {}} | given, str(path))
    return Interview.parse({"questions": own.questions, "traits": built_in.traits | own.traits}, str(path))
