"""Progress with time left, on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from tqdm.auto import tqdm

from grail.core.runtime import stop_after_ctrl_c
from grail.core.text import printable

Element = TypeVar("Element")
_is_hidden = False


def hide_progress() -> None:
    """Turns the bars off, for a server whose log a program reads."""
    global _is_hidden
    _is_hidden = True


def track(elements: Iterable[Element], description: str, total: int | None = None) -> Iterable[Element]:
    for element in _bar(elements, description, total):
        stop_after_ctrl_c()
        yield element


@contextmanager
def meter(description: str) -> Iterator[Callable[[int, int], None]]:
    """A bar for work that is done elsewhere. Tell it how much is done, and of how much."""
    with _bar(None, description, 1) as bar:

        def show(done: int, total: int) -> None:
            stop_after_ctrl_c()
            bar.total = total
            bar.update(done - bar.n)

        yield show


def _bar(elements: Iterable[Element] | None, description: str, total: int | None) -> Any:
    """Shows once the work has lasted long enough to need it. A log file gets fewer updates."""
    seconds = 1 if sys.stderr.isatty() else 15
    return tqdm(
        elements,
        printable(description),
        total,
        leave=False,
        disable=_is_hidden,
        delay=seconds,
        mininterval=seconds,
        smoothing=0,
        bar_format="{desc}: {n_fmt}/{total_fmt} |{bar:20}| {elapsed} spent, {remaining} left",
    )
