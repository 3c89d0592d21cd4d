"""A study's texts. Only `{name}`, `{name.upper}` and doubled braces have a meaning, and nothing is run."""

import re
from collections.abc import Collection, Iterable, Mapping

from grail.core.errors import InputError
from grail.core.limits import MOST_TEXT_CHARACTERS
from grail.core.names import column_name

PLACEHOLDER = re.compile(r"\{\{|\}\}|\{([^{}]*)\}")
UPPER = ".upper"


def fill(template: str, values: Mapping[str, str]) -> str:
    """In one pass, so that a value is never itself read as a template."""

    def replacement(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0][0]
        value = values[_name(found[1])]
        return value.upper() if column_name(found[1]).endswith(UPPER) else value

    filled_length(template, {name: len(value) for name, value in values.items()})
    return PLACEHOLDER.sub(replacement, template).strip()


def filled_length(template: str, lengths: Mapping[str, int]) -> int:
    """Counted before the text is made, since a short template can repeat a long value many times."""
    used = (each for each in PLACEHOLDER.finditer(template) if each[1] is not None)
    length = len(template) + sum(lengths[_name(each[1])] - len(each[0]) for each in used)
    if length > MOST_TEXT_CHARACTERS:
        raise InputError(
            f"the text {template[:30]!r}… has more than {MOST_TEXT_CHARACTERS:,} characters once it is "
            "filled in. Shorten it, or the levels and traits that it uses."
        )
    return length


def placeholders(texts: Iterable[str], known: Collection[str]) -> set[str]:
    found = {_name(each[1]) for text in texts for each in PLACEHOLDER.finditer(text) if each[1] is not None}
    if unknown := sorted(found - set(known)):
        raise ValueError(
            f"{{{unknown[0][:60]}}} is not a name that this text can use ({', '.join(known) or 'none'}). "
            "List it under [factors] or [traits]. For a plain brace, write two."
        )
    return found


def _name(placeholder: str) -> str:
    return column_name(placeholder).removesuffix(UPPER)
