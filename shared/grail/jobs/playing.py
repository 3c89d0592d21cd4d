"""All that `game` does around its job: from what a user names to a cast, and from decisions to results."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import GrailError, InputError
from grail.core.games import METHODS, Participant
from grail.core.store import Store
from grail.core.tidying import keyword
from grail.evaluation.game_analysis import analyse
from grail.evaluation.game_privacy import pooled_balance, without_small_counts
from grail.examples.study_files import load_study
from grail.game.design import Design
from grail.jobs.game_cautions import answer_cautions, count_answers, design_cautions
from grail.jobs.games import DECISIONS, decisions_for_users
from grail.jobs.job import new_draft, publish
from grail.jobs.recruiting import recruit
from grail.lm.interface import ModelFacts
from grail.logs.export import csv_bytes
from grail.logs.tables import TableSource
from grail.persona.bank import read_bank
from grail.persona.mapping import MappingSource
from grail.report.game import game_report
from grail.report.page import versions
from grail.report.results import Results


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
