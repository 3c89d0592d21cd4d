"""Progress with time left, on standard error."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from tqdm.auto import tqdm

Element = TypeVar("Element")


def track(elements: Iterable[Element], description: str, total: int | None = None) -> Iterable[Element]:
    """Shows a bar once the work has lasted long enough to need one. A log file gets fewer updates."""
    seconds = 1 if sys.stderr.isatty() else 15
    return tqdm(
        elements,
        description,
        total,
        leave=False,
        delay=seconds,
        mininterval=seconds,
        smoothing=0,
        bar_format="{desc}: {n_fmt}/{total_fmt} |{bar:20}| {elapsed} spent, {remaining} left",
    )
