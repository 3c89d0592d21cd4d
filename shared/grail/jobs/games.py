"""Playing a study, as a job."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields
from typing import Any

import numpy as np
import pandas as pd

from grail.core.games import Decisions, GameSimulator, Participant, Trial, Variant
from grail.core.study import WEIGHT, Question
from grail.game.design import Design, assign_conditions

DECISIONS = "decisions.csv"
PEOPLE_PER_UNIT = 4


class GameJob:
    """A unit holds all of a person's trials, so that their backstory is read once."""

    description = "Playing"

    def __init__(
        self, simulator: GameSimulator, design: Design, pools: Mapping[str, Sequence[Participant]], seed: int
    ) -> None:
        self._simulator, self._design, self._seed = simulator, design, seed
        self._pools = list(pools)
        # Beside a weighted pool, the people of one without weights count equally.
        self._is_weighted = any(person.weight is not None for people in pools.values() for person in people)
        self._people = [
            (person, between, number)
            for number, people in enumerate(pools.values())
            for person, between in zip(people, assign_conditions(design.study, people, seed), strict=True)
        ]

    def plan(self) -> list[str]:
        return [f"{start:07d}" for start in range(0, len(self._people), PEOPLE_PER_UNIT)]

    def run(self, unit: str, scratch: object = None) -> pd.DataFrame:
        people = self._people[int(unit) : int(unit) + PEOPLE_PER_UNIT]
        trials = [(self._pools[seat[2]], trial) for seat in people for trial in self._design.trials(*seat)]
        results = self._simulator.play(self._design.studies, [trial for _, trial in trials], self._seed)
        return pd.DataFrame(
            self._labels(pool, trial) | {"question": question.name} | _answer(question, decisions)
            for (pool, trial), decisions in zip(trials, results, strict=True)
            for question in self._design.study.questions
        )

    def finish(self, parts: Iterable[pd.DataFrame]) -> pd.DataFrame:
        return pd.concat(parts, ignore_index=True).astype({"study_year": "Int64"})

    def _labels(self, pool: str, trial: Trial) -> dict[str, Any]:
        person = trial.participant
        ids = {"person_id": person.person_id, "source_id": person.source_id, "persona_id": person.persona_id}
        traits = {name: person.traits[name] for name in self._design.study.traits}
        weight = {WEIGHT: 1.0 if person.weight is None else person.weight} if self._is_weighted else {}
        return ids | weight | {"pool": pool} | asdict(trial.variant) | traits | trial.condition


def decisions_for_users(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that say nothing in this run."""
    settings = ["pool", *(field.name for field in fields(Variant))]
    idle = [column for column in settings if table[column].nunique(dropna=False) == 1]
    if table["source_id"].equals(table["person_id"]):
        idle.append("source_id")
    if table["persona_id"].isna().all():
        idle.append("persona_id")
    table = table.drop(columns=[*idle, "rejections"], errors="ignore")
    last = [column for column in ("mean", "variance", "valid_mass", "reply") if column in table]
    return table[list(dict.fromkeys(["person_id", "question", *table.columns.drop(last), *last]))]


def _answer(question: Question, decisions: Decisions) -> dict[str, Any]:
    if question.free_text:
        return {
            "reply": decisions.replies[question.name],
            "rejections": json.dumps(decisions.rejections[question.name]),
        }
    masses = decisions.masses[question.name]
    shares = masses / masses.sum() if masses.sum() > 0 else np.full(len(masses), np.nan)
    values = np.array(question.values, dtype=float) if question.is_numeric else np.full(len(masses), np.nan)
    mean = shares @ values
    columns = {f"p_{value}": share for value, share in zip(question.values, shares, strict=True)}
    return columns | {"mean": mean, "variance": shares @ (values - mean) ** 2, "valid_mass": masses.sum()}
