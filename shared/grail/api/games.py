"""Playing a study on a language model, and planning the real one."""

import hashlib
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from grail.api.models import critic_settings, estimate, open_critic, warn
from grail.core.errors import GrailError, InputError
from grail.core.store import Store
from grail.evaluation.game_analysis import analyse
from grail.evaluation.game_power import people_needed
from grail.examples.study_files import read_study
from grail.game.design import Design
from grail.game.simulator import ModelSimulator
from grail.jobs.game_cautions import answer_cautions, count_answers, design_cautions
from grail.jobs.games import GameJob, decisions_for_users
from grail.jobs.job import FORMAT_VERSION, RESULTS, WORK, claim, publish, run_job
from grail.jobs.recruiting import Recruits, recruit
from grail.lm.backends import open_model
from grail.lm.rehearsal import Rehearsal
from grail.lm.settings import ModelSettings, ModelSource, model_settings
from grail.lm.spending import Budget
from grail.logs.export import csv_bytes
from grail.logs.tables import TableSource
from grail.persona.bank import read_bank
from grail.persona.critic import ModelCritic
from grail.persona.mapping import MappingSource
from grail.report.game import game_report
from grail.report.page import versions


def play_game(
    study: str | Path,
    *,
    model: ModelSource,
    out: str | Path,
    method: str | Sequence[str] | None = None,
    pool: TableSource | None = None,
    personas: str | Path | None = None,
    people: int | None = None,
    mapping: MappingSource = None,
    grounding: bool = True,
    consistency: bool = True,
    ablation: bool = False,
    sensitivity: bool = False,
    versus: str | Path | None = None,
    versus_pool: TableSource | None = None,
    critic: ModelSource | None = None,
    backend: str | None = None,
    base_url: str | None = None,
    cache: str | Path | None = None,
    max_cost: float | None = None,
    dry_run: bool = False,
    seed: int = 0,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes `decisions.csv`, `report.html` and `results.json` to `out`, and returns the last."""
    studies = {Path(study).stem: read_study(study)}
    if versus is not None:
        name = Path(versus).stem
        studies[f"{name} (2)" if name in studies else name] = read_study(versus)
    elif versus_pool is not None:
        raise InputError("--versus-pool is the second study's pool. Name that study with --versus.")
    methods = [method] if isinstance(method, str) else list(method or ["deepbind" if personas else "qa"])
    design = Design(studies, list(dict.fromkeys(methods)), grounding, consistency, ablation, sensitivity)
    if "deepbind" in methods and personas is None:
        raise InputError("The method deepbind needs --personas. Make a bank with 'grail personas generate'.")
    bank = read_bank(personas) if personas and "deepbind" in methods else None
    pools = [pool] if versus_pool is None else [pool, versus_pool]
    recruits = recruit(design.study, pools, bank, people=people, mapping=mapping, seed=seed)
    settings = model_settings(model, backend=backend, base_url=base_url)
    screens = (consistency or ablation) and any(question.free_text for question in design.study.questions)
    screener = critic_settings(critic) if screens else None
    if dry_run:
        return _estimate(design, recruits, settings, screener, seed)

    store, budget = Store(out), Budget(max_cost)
    request = {
        "inputs": hashlib.sha256(repr((design, recruits.pools)).encode()).hexdigest(),
        "models": [settings.identity, screener and screener.identity],
        "seed": seed,
    }
    work = claim(store, request, overwrite=overwrite)
    replies = Store(cache) if cache else store / WORK / "replies"
    player = open_model(settings, replies, budget)
    judge, cautions = open_critic(screener, replies, budget) if screener else (None, [])
    cautions += [*recruits.cautions, *design_cautions(design, recruits, player)]
    warn(cautions)
    table = run_job(GameJob(ModelSimulator(player, judge), design, recruits.pools, seed), work)
    if not table["valid_mass"].gt(0).any():
        # Otherwise a mended server would never be asked again.
        work.remove("")
        store.remove(f"{WORK}/replies")
        raise GrailError(
            f"No reply from '{player.name}' was a valid answer. Check the server, or use another model."
        )
    answers = count_answers(table, player.samples)
    warn(late := answer_cautions(answers))
    results = {
        "kind": "game",
        "title": design.study.title,
        "studies": {name: each.model_dump(exclude_defaults=True) for name, each in studies.items()},
        "model": {"name": player.name, "parameters": player.parameters, "backend": settings.backend},
        "critic": screener and screener.name,
        "main": asdict(design.main),
        "pools": {name: len(members) for name, members in recruits.pools.items()},
        "balance": recruits.matching.balance.to_dict("records") if recruits.matching else [],
        "answers": answers,
        "warnings": [*cautions, *late],
        **analyse(table, design),
        "spent": budget.spent,
        "seed": seed,
        "versions": versions("statsmodels"),
    }
    report = game_report(results)
    store.write_bytes("decisions.csv", csv_bytes(decisions_for_users(table)))
    return publish(store, results, report)


def sample_size(
    results: str | Path,
    *,
    effect: float,
    question: str | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    sd: float | None = None,
) -> dict[str, Any]:
    """People needed to detect `effect`, given a game's folder or its `results.json`."""
    folder, _, name = str(results).rpartition("/")
    store, name = (Store(folder or "."), name) if name.endswith(".json") else (Store(results), RESULTS)
    stored = store.read_manifest(name, FORMAT_VERSION)
    if stored.get("kind") != "game":
        raise InputError(f"{results} does not hold a game's results. Give the --out folder of 'grail game'.")
    question = question or stored["target"]["question"]
    if question not in stored["questions"]:
        raise InputError(f"There is no question '{question}'. Use one of: {', '.join(stored['questions'])}.")
    spread = stored["questions"][question]["spread"] or {"sd": 0, "sd_difference": 0}
    if sd is not None:  # keeps how far one person's answers agreed in the simulation
        spread = {
            "sd": sd,
            "sd_difference": sd * (spread["sd_difference"] / spread["sd"] if spread["sd"] else 2**0.5),
        }
    return {"question": question} | people_needed(effect, spread["sd"], spread["sd_difference"], power, alpha)


def _estimate(
    design: Design, recruits: Recruits, model: ModelSettings, critic: ModelSettings | None, seed: int
) -> dict[str, Any]:
    rehearsals = [Rehearsal(settings) for settings in (model, critic) if settings]
    simulator = ModelSimulator(rehearsals[0], ModelCritic(rehearsals[1]) if critic else None)
    job = GameJob(simulator, design, recruits.pools, seed)
    some = job.plan()[:: max(len(job.plan()) // 16, 1)]
    for unit in some:
        job.run(unit)
    return estimate(rehearsals, len(job.plan()) / len(some), screened=critic is not None)
