"""Simulated and real answers side by side, as the checks and estimates of `validate` take them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from grail.causal.prediction_powered import Scale
from grail.core.answers import Question
from grail.core.store import Store
from grail.core.text import column_name
from grail.logs import values
from grail.logs.answers import SEEN_BY_MODEL, AnswerSet
from grail.logs.reading import Data
from grail.logs.tables import read_table

SOURCES, RESULTS, CHANCES = "sources.csv", "results.json", "chances.parquet"  # in a game's folder


@dataclass(frozen=True, eq=False)
class Rows:
    """[N] one source's usable answers to one question."""

    person: np.ndarray  # a row of `Paired.traits`
    weight: np.ndarray  # the survey weight, shared among a simulated person's draws
    number: np.ndarray  # NaN for an option that has none
    option: np.ndarray  # UNKNOWN for a number beyond a scale that was not declared
    occasion: np.ndarray  # the same for a person's answers under the same conditions, in either source
    levels: np.ndarray  # [N, factors] UNKNOWN where the source lacks the factor
    chances: np.ndarray  # [N, options] if these rows are a model's expectations, and otherwise [N, 0]

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(*(array[rows] for array in vars(self).values()))

    @property
    def people(self) -> np.ndarray:
        return np.unique(self.person)

    def of(self, people: np.ndarray) -> Self:
        return self[np.isin(self.person, people)]

    def by_person(self, values: np.ndarray) -> pd.Series:
        """Each person's mean."""
        return pd.Series(values).groupby(self.person).mean().dropna()


@dataclass(frozen=True, eq=False)
class PairedQuestion:
    question: Question
    scale: Scale
    real: Rows
    simulated: Rows
    predicted: Rows  # what corrects: a replay's expectations, or else the simulated answers themselves
    asked: np.ndarray  # the simulated people who were asked it, with a usable answer or not
    blank: int  # simulated answers
    off_scale: int
    copies: tuple[str, ...] = ()  # the questions that it joins, which are paired by themselves too


@dataclass(frozen=True, eq=False)
class Origin:
    """What a game's folder says of the real answers behind its own. Another tool's table says nothing."""

    sources: pd.DataFrame  # by person_id: `source_id`, and `used`, which is 1, 0, or NaN for unknown
    questions: frozenset[str] = frozenset()  # the real ones that its model was fitted to, or was shown
    fingerprint: str | None = None  # of the data set that held those
    folder: Path | None = None
    has_chances: bool = False
    unseen: frozenset[str] = frozenset()  # conditions of which its model does not know every level

    @classmethod
    def of(cls, simulated: Data) -> Self:
        """A game's `answers.csv` is as much the game's as its folder is."""
        nobody = pd.DataFrame({"source_id": pd.Series(dtype="str"), "used": pd.Series(dtype=float)})
        if not isinstance(simulated, str | Path):
            return cls(nobody)
        path = Path(simulated)
        folder = path.parent if path.name == "answers.csv" else path
        results = Store(folder).read_json(RESULTS) if (folder / RESULTS).is_file() else None
        if not isinstance(results, dict) or "real_answers" not in results:
            return cls(nobody)
        sources = nobody
        if (folder / SOURCES).is_file():
            table = read_table(folder / SOURCES, "sources", ["person_id", "source_id", "used"])
            sources = table.cells.assign(used=values.numbers(table, "used")).set_index("person_id")
        with Store(folder).decoding(RESULTS):
            seen = results["real_answers"] or {"questions": (), "fingerprint": None}
            by_names = bool(results["respondent"]) and not results["respondent"]["reads_text"]
            return cls(
                sources,
                frozenset(map(column_name, seen["questions"])),
                seen["fingerprint"],
                folder,
                has_chances=results["kind"] == "replay" and by_names,
                unseen=frozenset(one["name"] for one in results["unknown"] if one["kind"] == "condition"),
            )

    @property
    def is_game(self) -> bool:
        return self.folder is not None

    def with_marks(self, cells: pd.DataFrame, personas: pd.Series) -> Self:
        """A copy of a game's table, away from its folder, still marks the answers that its model had."""
        if self.is_game or SEEN_BY_MODEL not in cells:
            return self
        marks = cells[SEEN_BY_MODEL].map({"yes": 1, "unknown": 0.5}).astype(float).fillna(0)
        used = marks.groupby(personas).max().replace(0.5, np.nan)
        questions = frozenset(map(column_name, cells["question"][marks > 0].dropna().unique()))
        return replace(self, sources=self.sources.reindex(used.index).assign(used=used), questions=questions)

    def chances(self, personas: pd.Series) -> pd.DataFrame | None:
        """A replay's chances for each row of its table, unless those rows have been changed since."""
        if not (self.folder and self.has_chances and (self.folder / CHANCES).is_file()):
            return None
        chances = Store(self.folder).read_table(CHANCES)
        return chances if np.array_equal(chances["person_id"], personas) else None


@dataclass(frozen=True, eq=False)
class Paired:
    """Arrays by person have a place for each row of `traits`: everyone who is real, simulated or both."""

    real: AnswerSet
    name: str  # of the simulated answers
    origin: Origin
    traits: pd.DataFrame
    is_real: np.ndarray
    is_simulated: np.ndarray
    used: np.ndarray  # 1 if the model saw the person's real answers, and NaN if nobody can tell
    same_people: bool | None  # whether traits show that an id means one person in both; None if unknown
    weights_known: bool  # False if only the real people have survey weights
    real_clusters: np.ndarray
    simulated_clusters: np.ndarray
    clusters: np.ndarray  # by the groups of both
    factors: dict[str, list[str]]  # the real answers' conditions, with their levels
    questions: list[PairedQuestion]
    notes: list[str]
