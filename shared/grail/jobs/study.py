"""`game` as a job: from the files that a user names to a `Game`, and from its decisions to results."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from grail.core.errors import InputError
from grail.core.settings import Settings, keyword
from grail.core.store import Store
from grail.examples.studies import built_in_studies, load_study
from grail.jobs.job import warn
from grail.jobs.recruiting import recruit
from grail.jobs.resources import Resources
from grail.jobs.spec import JOBS, JobSpec
from grail.lm.interface import ModelFacts
from grail.logs.tables import TableSource, csv_bytes
from grail.personas.bank import read_bank
from grail.personas.categories import MappingSource
from grail.studies.play import Game, GameJob, decisions_for_users
from grail.studies.report import (
    GameRecord,
    NoValidAnswer,
    game_cautions,
    game_report,
    game_results,
    pooled_balance,
)
from grail.studies.study import METHODS, Design

DECISIONS = "decisions.csv"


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
) -> Game:
    """Reads the studies and recruits their participants. `switches` are those of `Design`."""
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
    return Game(design, recruits.pools, balance, recruits.cautions, seed)


class GameRequest(Settings):
    """The fields of `GameJob` in coordinator.proto."""

    study: str = ""
    methods: tuple[str, ...] = ()
    pool_id: str = ""
    bank_id: str = ""
    mapping_id: str = ""
    people: int | None = None
    no_grounding: bool = False
    no_consistency: bool = False
    ablation: bool = False
    sensitivity: bool = False
    versus: str = ""
    versus_pool_id: str = ""
    seed: int = 0


@JOBS.register("game")
class GameSpec(JobSpec):
    description = GameJob.description

    game: Game
    model: ModelFacts
    critic: str | None
    warnings: list[str]  # those that are known before any play

    @classmethod
    def of(cls, resources: Resources, game: Game) -> Self:
        facts = resources.simulator_facts(with_critic=game.needs_critic)
        warn(warnings := [*facts.warnings, *game_cautions(game, facts.model)])
        models = {"model_version": facts.version, "served": facts.served}
        return cls(game=game, model=facts.model, critic=facts.critic, warnings=warnings, **models)

    @classmethod
    def from_request(cls, request: Mapping[str, Any], resources: Resources) -> Self:
        asked, studies = GameRequest.parse(request, "The request"), built_in_studies()
        game = prepare_game(
            resources.file_or_example(asked.study, studies),
            method=asked.methods,
            pool=resources.optional_file(asked.pool_id),
            personas=resources.optional_file(asked.bank_id),
            people=asked.people,
            mapping=resources.optional_file(asked.mapping_id),
            versus=resources.file_or_example(asked.versus, studies) if asked.versus else None,
            versus_pool=resources.optional_file(asked.versus_pool_id),
            seed=asked.seed,
            grounding=not asked.no_grounding,
            consistency=not asked.no_consistency,
            ablation=asked.ablation,
            sensitivity=asked.sensitivity,
        )
        return cls.of(resources, game)

    def plan(self) -> list[str]:
        return self._job.plan()

    def run(self, unit: str, scratch: Store) -> pd.DataFrame:
        return self._job.run(unit)

    def finish(self, parts: Iterable[pd.DataFrame]) -> GameRecord:
        if self.served:
            self._check_served(self._resources.simulator_facts(with_critic=self.game.needs_critic).served)
        table, spent = self._job.finish(parts), self._resources.budget.spent
        try:
            results = game_results(self.game, table, self.model, self.critic, self.warnings, spent)
        except NoValidAnswer as error:
            self._fail(error)
        warn(results["warnings"][len(self.warnings) :])
        self._draft.write_bytes(DECISIONS, csv_bytes(decisions_for_users(table)))
        return results

    def report(self, results: GameRecord) -> str:
        return game_report(results)

    @cached_property
    def _job(self) -> GameJob:
        return GameJob(self._resources.simulator(self.model_version), self.game)
