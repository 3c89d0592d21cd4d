"""Typed settings, and reading them from TOML."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TextIO

import pydantic

from grail.core.decoding import decoded
from grail.core.errors import InputError
from grail.core.limits import MOST_SETTINGS_CHARACTERS
from grail.core.tidying import located, tidied
from grail.core.toml import parse_toml

PROBLEMS_SHOWN = 8


class Settings(pydantic.BaseModel):
    """Frozen values that refuse unknown keys, so that a misspelt setting cannot pass unnoticed."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _as_meant(cls, values: Any) -> Any:
        return tidied(values, cls)

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str) -> Self:
        with faults_in(source):
            return cls.model_validate(values)

    @classmethod
    def read(cls, path: str | Path) -> Self:
        return cls.parse(read_toml(path), str(path))

    @classmethod
    def layer(cls, values: Mapping[str, Any], source: str) -> dict[str, Any]:
        """Some of the settings, in our own spelling, so that they can be merged with others."""
        with faults_in(source):
            return dict(tidied(values, cls))

    @classmethod
    def read_layer(cls, path: str | Path) -> dict[str, Any]:
        return cls.layer(read_toml(path), str(path))


def _all_kept(given: Any, validate: pydantic.ValidatorFunctionWrapHandler) -> Any:
    if len(kept := validate(given)) < len(given):
        raise ValueError("a name is given twice, in two spellings. Keep one.")
    return kept


NamedOnce = pydantic.WrapValidator(_all_kept)  # for a section whose keys are changed as they are validated


@contextmanager
def faults_in(source: str) -> Iterator[None]:
    """Says which file a wrong value came from."""
    try:
        yield
    except pydantic.ValidationError as error:
        problems = [located(each["loc"], each["msg"]) for each in error.errors()[:PROBLEMS_SHOWN]]
        raise InputError(f"{source}: {'; '.join(problems).replace('Value error, ', '')}") from error
    except ValueError as error:
        raise InputError(f"{source}: {error}") from error


@contextmanager
def open_text(path: str | Path) -> Iterator[TextIO]:
    try:
        with decoded(Path(path).open("rb", buffering=0)) as file:
            yield file
    except UnicodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def read_text(path: str | Path) -> str:
    with open_text(path) as file:
        return file.read()


def read_toml(path: str | Path) -> dict[str, Any]:
    with open_text(path) as file:
        text = file.read(MOST_SETTINGS_CHARACTERS + 1)
    if len(text) > MOST_SETTINGS_CHARACTERS:
        raise InputError(
            f"{path} has more than {MOST_SETTINGS_CHARACTERS:,} characters, which is too many for a TOML "
            "file. Check the path."
        )
    return parse_toml(text, str(path))


def merged(values: Mapping[str, Any], more: Mapping[str, Any]) -> dict[str, Any]:
    """Section by section, with `more` going first."""
    both = dict(values)
    for key, value in more.items():
        are_sections = isinstance(value, Mapping) and isinstance(both.get(key), Mapping)
        both[key] = merged(both[key], value) if are_sections else value
    return both
