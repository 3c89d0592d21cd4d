"""A game as a job: from the files that a user names to a `Game`, and from its results to a folder."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from grail.core.errors import InputError
from grail.core.settings import keyword
from grail.core.store import Store
from grail.examples.studies import load_study
from grail.jobs.job import new_draft, publish
from grail.jobs.recruiting import recruit
from grail.logs.tables import TableSource, csv_bytes
from grail.personas.bank import read_bank
from grail.personas.categories import MappingSource
from grail.report.results import Results
from grail.studies.play import Game, decisions_for_users
from grail.studies.report import GameRecord, game_report, pooled_balance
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


def publish_game(out: Store, table: pd.DataFrame, results: GameRecord) -> Results:
    draft = new_draft(out)
    draft.write_bytes(DECISIONS, csv_bytes(decisions_for_users(table)))
    return publish(out, results, game_report(results), draft)
