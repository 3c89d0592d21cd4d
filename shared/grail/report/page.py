"""Rendering a report's page from its template, and the look and embedding that all plots share."""

import base64
import io
import platform
import re
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, partial, wraps
from importlib.metadata import distributions
from typing import Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from grail.core.text import printable

LIBRARIES = ("grail-sim", "numpy", "pandas", "torch", "transformers", "sentence-transformers")
WIDE, NARROW = 9, 4  # inches
INK = "#1d2733"
# Told apart with any common colour blindness.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98", "#6b5b00"]
GREY = COLOURS[6]
STYLE = {
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",  # the browser has more alphabets than Matplotlib's fonts
    "svg.hashsalt": "grail",
    "text.parse_math": False,  # "$15" is a price
    "text.usetex": False,  # whatever the user's matplotlibrc says
}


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
    """A number as the page shows it. What rounds to zero has no minus sign."""
    return "–" if value is None else format(value, re.sub(r"^(\+?)(?=,?\.)", r"\1z", spec)).replace("-", "−")


def versions(*more: str) -> dict[str, str]:
    """The versions of Python and the libraries, which a reader needs to repeat a run."""
    found = {name: next(iter(distributions(name=name)), None) for name in (*LIBRARIES, *more)}
    stated = {name: one.version if one else "not installed" for name, one in found.items()}
    return {"python": platform.python_version()} | stated


class Picture(NamedTuple):
    """Addresses for `<img src>` that hold the picture itself."""

    address: str
    narrow: str | None = None  # for a phone, on which a wide plot's lettering would be too small


class Mark(NamedTuple):
    """A row of `intervals`. The estimate has `value`, `low` and `high`, and may have `human`."""

    label: str
    estimate: Mapping[str, Any]
    colour: str = COLOURS[0]


def embedded(draw: Callable[..., Figure]) -> Callable[..., Picture]:
    @wraps(draw)
    def as_picture(*arguments: Any) -> Picture:
        return Picture(_address(partial(draw, *arguments)))

    return as_picture


def embedded_wide(draw: Callable[..., Figure]) -> Callable[..., Picture]:
    """Embeds a plot as wide as the page. It is drawn twice, for screen and phone, with `width` in inches."""

    @wraps(draw)
    def as_picture(*arguments: Any, **options: Any) -> Picture:
        drawings = (partial(draw, *arguments, **options, width=width) for width in (WIDE, NARROW))
        return Picture(*map(_address, drawings))

    return as_picture


@embedded_wide
def intervals(marks: Sequence[Mark], axis: str, title: str = "", *, width: float) -> Figure:
    """A row for each estimate, around a line at zero."""
    labels = [wrapped(mark.label, round(4.8 * width)) for mark in marks]
    row_height = 0.36 if any("\n" in label for label in labels) else 0.27
    has_people = any(mark.estimate.get("human") is not None for mark in marks)
    figure = Figure((width, 0.85 + 0.25 * (bool(title) + has_people) + row_height * len(marks)))
    axes = figure.subplots()
    axes.axvline(0, color=INK, linewidth=0.6)
    dots = {}
    for row, (_, estimate, colour) in enumerate(marks):
        if estimate["low"] is not None:
            axes.plot([estimate["low"], estimate["high"]], [row, row], color=colour, linewidth=2)
        if estimate["value"] is not None:
            (dots["Simulated"],) = axes.plot(estimate["value"], row, "o", color=colour)
        if estimate.get("human") is not None:
            (dots["People"],) = axes.plot(estimate["human"], row, "D", color=COLOURS[1])
    axes.set_yticks(range(len(marks)), labels)
    axes.locator_params("x", nbins=round(width) - 1)
    axes.set(xlabel=wrapped(axis, round(8.5 * width)), ylim=(len(marks) - 0.5, -0.5))
    sign(figure, title)
    if has_people:
        figure.legend(dots.values(), dots, loc="outside lower center", ncols=2)
    return figure


def sign(figure: Figure, title: str) -> None:
    """Titles a plot with whose answers it shows, so that a copy of it says so too."""
    if title:
        figure.suptitle(short(title, round(12 * figure.get_figwidth())), x=0.01, ha="left", size="medium")


def saved(gap: Mapping[str, Any]) -> dict[str, float | None]:
    """A difference in log-loss, turned so that more is better."""
    return {key: None if gap[key] is None else -gap[key] for key in ("value", "low", "high")}


def short(label: object, length: int = 28) -> str:
    """A label cut to `length` in the middle, since long ones often differ only at the end."""
    text = printable(" ".join(str(label).split()))  # a control character would spoil the SVG
    tail = length // 3
    return text if len(text) <= length else f"{text[: length - tail - 1]}…{text[-tail:]}"


def wrapped(label: object, length: int) -> str:
    """A label on one line or two."""
    text = short(label, 2 * length)
    lines = textwrap.wrap(text, length)
    return "\n".join(lines if len(lines) <= 2 else [text[:length], text[length:]])


def _address(draw: Callable[[], Figure]) -> str:
    picture = io.BytesIO()
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        # The browser sets the text, in its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        draw().savefig(picture, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"
