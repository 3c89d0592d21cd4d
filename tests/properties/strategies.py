"""Small logs of every shape, and the settings under which each property is tried."""

import pandas as pd
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

from grail.logs.reading import load

SEEDS = st.integers(0, 2**32)


def seeded(examples):
    """The same examples on every run and machine."""
    return settings(
        max_examples=examples,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


@st.composite
def events(draw, items=tuple("abcdef")):
    """With declines, several clicks, unrecorded slates, and times that tie, run backwards or are missing."""
    rows = []
    for person in range(draw(st.integers(2, 5))):
        for session in range(draw(st.integers(1, 2))):
            time = draw(st.integers(0, 12))
            for step in range(draw(st.integers(1, 3))):
                time += draw(st.integers(-1, 4))
                when = {"person_id": f"p{person}", "session": session, "step": step}
                when["time"] = draw(st.sampled_from([time] * 7 + [None]))
                shown = draw(st.lists(st.sampled_from(items), min_size=1, max_size=5, unique=True))
                clicked = draw(st.sets(st.sampled_from(shown), max_size=2))
                unrecorded = len(shown) == len(clicked) == 1 and bool(rows)
                rows += [
                    when
                    | {
                        "position": None if unrecorded else place + 1,
                        "item_id": item,
                        "chosen": item in clicked,
                    }
                    | {"price": draw(st.sampled_from([1, 4, 250, None]))}
                    for place, item in enumerate(shown)
                ]
    return pd.DataFrame(rows)


def log_of(events, **tables):
    return load({"events": events, "description": {"events": {"several": "each"}}, **tables})
