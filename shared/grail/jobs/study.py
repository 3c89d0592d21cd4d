"""All that `game` does around its job: from what a user names to a cast, and from decisions to results."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from grail.core.errors import GrailError, InputError
from grail.core.settings import keyword
from grail.core.store import Store
from grail.examples.studies import load_study
from grail.jobs.job import new_draft, publish
from grail.jobs.recruiting import recruit
from grail.lm.interface import ModelFacts
from grail.logs.tables import TableSource, csv_bytes
from grail.personas.bank import read_bank
from grail.personas.categories import MappingSource
from grail.report.page import versions
from grail.report.results import Results
from grail.studies.analysis import (
    analyse,
    answer_cautions,
    count_answers,
    design_cautions,
    pooled_balance,
    without_small_counts,
)
from grail.studies.design import (
    METHODS,
    Decisions,
    Design,
    GameSimulator,
    Participant,
    Presentation,
    Variant,
    assign_conditions,
)
from grail.studies.report import game_report
from grail.studies.study import WEIGHT, Question

# MERGED: Playing a study, as a job.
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

    def _labels(self, pool: str, trial: Presentation) -> dict[str, Any]:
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


class NoValidAnswer(GrailError):
    """Whoever catches this drops the stored parts, or a mended server would never be asked again."""


@dataclass(frozen=True)
class Playing:
    """A design and its participants. It needs no model, and no file once it is made."""

    design: Design
    pools: dict[str, list[Participant]]
    balance: list[dict[str, Any]]  # of the matched personas against the pools
    recruiting_cautions: list[str]
    seed: int

    @property
    def needs_critic(self) -> bool:
        screens = self.design.consistency or self.design.ablation
        return screens and any(question.free_text for question in self.design.study.questions)

    def cautions(self, model: ModelFacts) -> list[str]:
        return [*self.recruiting_cautions, *design_cautions(self.design, self.pools, model)]

    def results(
        self,
        table: pd.DataFrame,
        model: ModelFacts,
        critic: str | None,
        cautions: Sequence[str],
        spent: float,
    ) -> dict[str, Any]:
        if not table["valid_mass"].gt(0).any():
            raise NoValidAnswer(
                f"No reply from '{model.name}' was a valid answer. Check the server, or use another model."
            )
        design, answers = self.design, count_answers(table, model.samples)
        return {
            "kind": "game",
            "title": design.study.title,
            "studies": {
                name: each.model_dump(exclude_defaults=True) for name, each in design.studies.items()
            },
            "model": {"name": model.name, "parameters": model.parameters, "backend": model.backend},
            "critic": critic,
            "main": asdict(design.main),
            "pools": {name: len(members) for name, members in self.pools.items()},
            "balance": self.balance,
            "answers": answers,
            "warnings": [*cautions, *answer_cautions(answers)],
            **without_small_counts(analyse(table, design), table, design.study),
            "spent": spent,
            "seed": self.seed,
            "versions": versions("statsmodels"),
        }


def prepare_game(
    study: str | Path,
    *,
    method: str | Sequence[str] | None,
    pool: TableSource | None,
    personas: str | Path | None,
    people: int | None,
    mapping: MappingSource,
    versus: str | Path | None,
    versus_pool: TableSource | None,
    seed: int,
    **switches: bool,
) -> Playing:
    """`switches` are those of `Design`."""
    studies = {Path(study).stem: load_study(study)}
    if versus is not None:
        name = Path(versus).stem
        studies[f"{name} (2)" if name in studies else name] = load_study(versus)
    elif versus_pool is not None:
        raise InputError("--versus-pool is the second study's pool. Name that study with --versus.")
    typed = [method] if isinstance(method, str) else method or ["deepbind" if personas else "qa"]
    methods = [keyword(each, METHODS) for each in typed]
    design = Design(studies, list(dict.fromkeys(methods)), **switches)
    if "deepbind" in methods and personas is None:
        raise InputError("The method deepbind needs --personas. Make a bank with 'grail personas generate'.")
    bank = read_bank(personas) if personas and "deepbind" in methods else None
    pools = [pool] if versus_pool is None else [pool, versus_pool]
    recruits = recruit(design.study, pools, bank, people=people, mapping=mapping, seed=seed)
    design.check_size([len(members) for members in recruits.pools.values()])
    balance = pooled_balance(recruits.matching.balance) if recruits.matching else []
    return Playing(design, recruits.pools, balance, recruits.cautions, seed)


def publish_game(out: Store, table: pd.DataFrame, results: dict[str, Any]) -> Results:
    draft = new_draft(out)
    draft.write_bytes(DECISIONS, csv_bytes(decisions_for_users(table)))
    return publish(out, results, game_report(results), draft)
