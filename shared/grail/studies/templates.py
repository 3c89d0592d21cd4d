"""A study's texts. Only `{name}`, `{name.upper}` and doubled braces have a meaning, and nothing is run."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Annotated

import pydantic

from grail.core import limits
from grail.core.errors import InputError
from grail.core.text import column_name, first_few
from grail.studies.expressions import Value, words

UPPER = ".upper"
PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
SPACED = re.compile(r"\{\{|\}\}|\{([^{}]*)\}( ?)")


def checked_name(typed: str) -> str:
    """Spelt as a pool's headers are, since a trait names one."""
    name = column_name(typed)
    if not re.fullmatch(r"[^\W_][^{}]*", name) or name.endswith(UPPER):
        raise ValueError(f"'{typed[:60]}' cannot be a name. Start with a letter or a digit. Use no braces.")
    return name


Name = Annotated[str, pydantic.AfterValidator(checked_name)]


def fill(template: str, values: Mapping[str, Value]) -> str:
    """The template with its placeholders filled: in one pass, so that no value is read as a template.

    An empty value leaves no double space, which would tell a control from its treatment.
    """

    def replacement(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        value = words(values.get(_name(found[1])))
        if not value and template[found.start() - 1 : found.start()] in ("", " ", "\n"):
            return ""
        return (value.upper() if column_name(found[1]).endswith(UPPER) else value) + found[2]

    filled_length(template, lambda name: len(words(values.get(name))))
    return SPACED.sub(replacement, template).strip()


def filled_length(template: str, length_of: Callable[[str], int]) -> int:
    """Counted before the text is made, since a short template can repeat a long value many times."""
    used = (each for each in PLACEHOLDER.finditer(template) if each[1] is not None)
    length = len(template) + sum(length_of(_name(each[1])) - len(each[0]) for each in used)
    if length > limits.MOST_TEXT_CHARACTERS:
        raise InputError(
            f"the text {template[:30]!r}… has more than {limits.MOST_TEXT_CHARACTERS:,} characters once it "
            "is filled in. Shorten it, or the levels and traits that it uses."
        )
    return length


def placeholders(texts: Iterable[str], known: Collection[str] | None = None) -> set[str]:
    """The names that the texts use, which must be among the `known` ones if those are given."""
    found = {_name(each[1]) for text in texts for each in PLACEHOLDER.finditer(text) if each[1] is not None}
    if known is not None and (unknown := sorted(name for name in found if name not in known)):
        raise ValueError(
            f"{{{unknown[0][:60]}}} is not a name that this text can use "
            f"({first_few(known) or 'none'}). List it under [factors] or [traits]. For a plain brace, "
            "write two."
        )
    return found


def escaped(text: str) -> str:
    """A template that gives exactly this text."""
    return text.replace("{", "{{").replace("}", "}}")


def wording(original: str, paraphrases: list[str], number: int) -> str:
    """A text with no paraphrase of that number stays as it is."""
    return paraphrases[number - 1] if 0 < number <= len(paraphrases) else original


def _name(placeholder: str) -> str:
    return column_name(placeholder).removesuffix(UPPER)
