"""Rendering a report from its template."""

import platform
import re
from importlib.metadata import version
from typing import Any

import jinja2

LIBRARIES = ("grail-sim", "numpy", "pandas", "torch", "transformers", "sentence-transformers")


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("grail.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = number
    return environment.get_template(template).render(**values)


def number(value: float | None, spec: str = ".3f") -> str:
    """What rounds to zero has no minus sign."""
    return "–" if value is None else format(value, re.sub(r"^(\+?)(?=,?\.)", r"\1z", spec)).replace("-", "−")


def versions(*more: str) -> dict[str, str]:
    """What a reader needs to install to repeat a run."""
    return {"python": platform.python_version()} | {name: version(name) for name in (*LIBRARIES, *more)}
