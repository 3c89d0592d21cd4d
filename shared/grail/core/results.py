"""How a result shows at a prompt and in a notebook, and becomes a DataFrame."""

import textwrap
from abc import ABC, abstractmethod
from collections.abc import Mapping
from html import escape
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.text import printable

MOST_ROWS, MOST_NOTES, LONGEST_REPR = 20, 10, 300
UNTYPESET = "tex2jax_ignore mathjax_ignore"  # or Jupyter sets what lies between two $ as mathematics


class Displayed(ABC):
    """A result that displays itself. A subclass gives its tables and sentences, each the main one first."""

    @abstractmethod
    def _frames(self) -> dict[str, pd.DataFrame]: ...

    @abstractmethod
    def _sentences(self) -> list[str]: ...

    @property
    def tables(self) -> list[str]:
        """The names that `to_frame` takes."""
        return list(self._frames())

    def to_frame(self, table: str | None = None) -> pd.DataFrame:
        """The main table, or another of `tables`."""
        frames = self._frames()
        if table is not None and table not in frames:
            raise InputError(f"There is no table '{table}'. Use one of: {', '.join(frames)}.")
        return frames[table or next(iter(frames))].copy()

    def __repr__(self) -> str:
        headline = textwrap.shorten(printable(self._sentences()[0]), LONGEST_REPR, placeholder="…")
        return f"<{type(self).__name__}: {headline} Tables: {', '.join(self.tables)}>"

    def _repr_html_(self) -> str:
        headline, *notes = (escape(sentence) for sentence in self._sentences())
        if len(notes) > MOST_NOTES:
            notes[MOST_NOTES:] = [f"And {len(notes) - MOST_NOTES:,} more."]
        parts = [f"<p><strong>{headline}</strong></p>", *(f"<p>{note}</p>" for note in notes)]
        for index, (name, frame) in enumerate(self._frames().items()):
            table = frame.to_html(index=False, max_rows=MOST_ROWS, na_rep="", float_format=_figure, border=0)
            summary = f'<summary><code>to_frame("{name}")</code></summary>'
            parts.append(
                f"<details{'' if index else ' open'}>{summary}{table if len(frame) else 'No rows'}</details>"
            )
        return printable(f'<div class="{UNTYPESET}">{"".join(parts)}</div>')


class DisplayedRecord(Displayed):
    """A base for a dataclass with `repr=False`, which displays its fields.

    Numbers make the headline and lists of text the notes. DataFrames, tuples and dictionaries are tables.
    """

    def _frames(self) -> dict[str, pd.DataFrame]:
        return {
            name: pd.DataFrame(list(value.values()) if isinstance(value, Mapping) else value)
            for name, value in vars(self).items()
            if isinstance(value, pd.DataFrame | tuple | Mapping)
        }

    def _sentences(self) -> list[str]:
        fields: dict[str, Any] = vars(self)
        counts = {name: value for name, value in fields.items() if isinstance(value, int)}
        main, frame = next(iter(self._frames().items()))
        headline = ", ".join(f"{count:,} {name}" for name, count in (counts | {main: len(frame)}).items())
        return [
            f"{headline}.",
            *(note for value in fields.values() if isinstance(value, list) for note in value),
        ]


def _figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
