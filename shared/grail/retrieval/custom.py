"""A user's own recommender."""

import runpy
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from grail.core.errors import GrailError, InputError
from grail.core.records import ABSENT, States
from grail.core.retrieval import Query, Ranking, seen_items

# (person, history, allowed, count) to item ids, best first
Recommend = Callable[[dict[str, Any], list[str], list[str], int], Iterable[str]]


@dataclass(frozen=True)
class CallableRetriever:
    """Asks a function about one person at a time. Items that the query does not allow are passed over."""

    recommend: Recommend
    repeats: bool = True

    def retrieve(self, states: States, query: Query) -> Ranking:
        ids = states.tables.items.index
        names, permitted = ids.to_numpy(), query.allowed_of(len(ids))
        row_of = {name: row for row, name in enumerate(names)}
        repeats = self.repeats if query.repeats is None else query.repeats
        people = states.tables.people.iloc[states.person].reset_index().to_dict("records")
        item = np.full((len(states), query.count), ABSENT)
        score = np.full(item.shape, -np.inf)
        histories = zip(people, states.history.item, seen_items(states.history), strict=True)
        for row, (person, chosen, seen) in enumerate(histories):
            allowed = permitted.copy()
            allowed[seen[seen != ABSENT]] &= repeats
            answer = self._ask(person, names[chosen[chosen != ABSENT]], names[allowed], query.count)
            rows = _rows(answer, row_of)
            ranks = np.flatnonzero(allowed[rows])[: query.count]
            item[row, : len(ranks)], score[row, : len(ranks)] = rows[ranks], -ranks
        return Ranking(item, score)

    def _ask(self, person: dict[str, Any], history: np.ndarray, allowed: np.ndarray, count: int) -> list[str]:
        try:
            answer = self.recommend(person, history.tolist(), allowed.tolist(), count)
            if isinstance(answer, Iterable) and not isinstance(answer, str | bytes | Set | Mapping):
                return [str(item) for item in answer]
        except Exception as error:
            raise GrailError(
                f"Your recommender failed for the person '{person['person_id']}' with {error!r}. It is "
                "called as recommend(person, history, allowed, count)."
            ) from error
        raise InputError(
            f"Your recommender returned {type(answer).__name__}. Return a list of item ids, best first."
        )


def import_recommender(name: str) -> Recommend:
    """Runs the code that `file.py:function` or `module:function` names. Never pass it text from a file."""
    source, _, function = name.rpartition(":")
    if not source or not function.isidentifier():
        raise InputError(f"Name the recommender as file.py:function or module:function, not '{name}'.")
    if source.endswith(".py") and not Path(source).is_file():
        raise InputError(f"{source} does not exist. Check the path of the recommender.")
    try:
        found = runpy.run_path(source).get(function) if source.endswith(".py") else resolve_name(name)
    except Exception as error:
        raise InputError(f"Cannot load the recommender '{name}': {error!r}") from error
    if not callable(found):
        raise InputError(f"{source} has no function '{function}'. Check the name of the recommender.")
    return found


def _rows(answer: list[str], row_of: dict[str, int]) -> np.ndarray:
    if unknown := [item for item in answer if item not in row_of]:
        raise InputError(
            f"Your recommender returned '{unknown[0][:60]}', which is not an item. Return ids from `allowed`."
        )
    return np.array([row_of[item] for item in dict.fromkeys(answer)], dtype=int)
