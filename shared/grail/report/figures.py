"""The look that all plots share, and embedding one in a page."""

import base64
import io
from collections.abc import Callable
from functools import wraps
from typing import ParamSpec

import matplotlib
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

Arguments = ParamSpec("Arguments")

INK = "#1d2733"
# Told apart with any common colour blindness.
COLOURS = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#8a8f98", "#6b5b00"]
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
}


def embedded(draw: Callable[Arguments, Figure]) -> Callable[Arguments, str]:
    """Makes a function that draws a figure return an address for `<img src>` that holds the picture."""

    @wraps(draw)
    def as_address(*args: Arguments.args, **kwargs: Arguments.kwargs) -> str:
        picture = io.BytesIO()
        with matplotlib.rc_context(STYLE):  # type: ignore[arg-type]
            draw(*args, **kwargs).savefig(picture, format="svg", metadata={"Date": None})
        return f"data:image/svg+xml;base64,{base64.b64encode(picture.getvalue()).decode()}"

    return as_address


def short(label: str, length: int = 28) -> str:
    label = " ".join(str(label).split())
    return label if len(label) <= length else f"{label[: length - 1]}…"
