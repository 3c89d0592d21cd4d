"""What an import kept and dropped, and why."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from grail.core.display import DisplayedRecord

Fate = Literal["read", "kept", "history", "dropped"]
HEADINGS: dict[Fate, str] = {
    "read": "Read",
    "kept": "Kept",
    "history": "Kept as history, with no slate to score",
    "dropped": "Dropped",
}
MOST_NAMES = 12


@dataclass
class Count:
    fate: Fate
    what: str
    count: int = 0
    first: str | None = None  # where to find one in the input


@dataclass(repr=False)
class Summary(DisplayedRecord):
    counts: dict[str, Count] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def __getitem__(self, name: str) -> int:
        return self.counts[name].count if name in self.counts else 0

    def add(self, name: str, fate: Fate, what: str, count: int = 1, first: str | None = None) -> None:
        if count or fate == "kept":
            self.counts.setdefault(name, Count(fate, what, first=first)).count += int(count)

    def add_rows(self, name: str, fate: Fate, what: str, rows: Iterable[int]) -> None:
        if rows := sorted(rows):
            self.add(name, fate, what, len(rows), f"row {rows[0]}")

    def note_columns(self, what: str, columns: Iterable[str]) -> None:
        if names := list(columns):
            more = f" and {len(names) - MOST_NAMES:,} more" if len(names) > MOST_NAMES else ""
            self.notes.append(f"{what}: {', '.join(names[:MOST_NAMES])}{more}.")

    def __str__(self) -> str:
        lines = []
        for fate, heading in HEADINGS.items():
            entries = [
                f"{entry.count:9,}  {entry.what}" + (f" (first: {entry.first})" if entry.first else "")
                for entry in self.counts.values()
                if entry.fate == fate
            ]
            if entries or fate == "dropped":
                lines += [heading, *(entries or ["  nothing"])]
        if self.notes:
            lines += ["Notes", *(f"  {note}" for note in self.notes)]
        return "\n".join(lines)
