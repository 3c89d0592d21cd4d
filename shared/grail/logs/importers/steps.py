"""From what one person watched, step by step, to rows of events."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from grail.logs.importers.summary import Summary

COLUMNS = ["person_id", "session", "step", "position", "item_id", "chosen", "time"]


@dataclass(frozen=True)
class Step:
    person: str
    session: str
    number: int  # 0 for the video that the session opened with
    item: str
    slate: Sequence[str]  # empty where none was recorded
    place: str  # in the input, for the summary
    time: float | None = None


def event_rows(steps: Iterable[Step], summary: Summary) -> pd.DataFrame:
    events = pd.DataFrame([row for step in steps for row in _rows(step, summary)], columns=COLUMNS)
    events = events.astype({"position": "float64", "time": "float64"})
    return events if events["time"].notna().any() else events.drop(columns="time")


def _rows(step: Step, summary: Summary) -> Iterator[tuple[object, ...]]:
    when = (step.person, step.session, step.number)
    if step.slate.count(step.item) == 1:
        for position, item in enumerate(step.slate, 1):
            yield (*when, position, item, int(item == step.item), step.time)
        return
    if step.item in step.slate:
        summary.add("shown_twice", "history", "choices that their slate shows twice", first=step.place)
    elif step.slate:
        summary.add("outside_slate", "history", "choices that were not in their slate", first=step.place)
    elif step.number:
        summary.add("no_slate", "history", "choices whose slate was not recorded")
    else:
        summary.add("opening", "history", "videos that opened a session")
    yield (*when, None, step.item, 1, step.time)
