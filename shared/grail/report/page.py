"""Rendering a report from its template."""

import platform
import re
from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import jinja2

from grail.core.text import printable

LIBRARIES = ("grail-sim", "numpy", "pandas", "torch", "transformers", "sentence-transformers")


def render(template: str, **values: Any) -> str:
    return printable(environment().get_template(template).render(**values).replace("\r\n", "\n"))


@cache
def environment() -> jinja2.Environment:
    made = jinja2.Environment(
        loader=jinja2.PackageLoader("grail.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    made.filters |= {"number": number, "flat": flat}
    return made


def flat(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as one list, each under its whole path."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flat(value, f"{prefix}{key} · ")
        else:
            yield f"{prefix}{key}", value


def number(value: float | None, spec: str = ".3f") -> str:
    """What rounds to zero has no minus sign."""
    return "–" if value is None else format(value, re.sub(r"^(\+?)(?=,?\.)", r"\1z", spec)).replace("-", "−")


def versions(*more: str) -> dict[str, str]:
    """What a reader needs to install to repeat a run."""
    return {"python": platform.python_version()} | {name: version(name) for name in (*LIBRARIES, *more)}
