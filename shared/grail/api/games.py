"""Playing a study on a language model, and planning the real one."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

import pandas as pd

from grail.api.models import critic_settings, estimate, open_critic, warn
from grail.core.errors import GrailError, InputError
from grail.core.games import Variant
from grail.core.store import Store
from grail.evaluation.game_analysis import analyse
from grail.evaluation.game_power import people_needed
from grail.examples.study_files import read_study
from grail.game.design import Design
from grail.game.simulator import ModelSimulator
from grail.jobs.games import GameJob
from grail.jobs.job import FORMAT_VERSION, RESULTS, WORK, claim, publish, run_job
from grail.jobs.recruiting import Recruits, recruit
from grail.lm.backends import open_model
from grail.lm.interface import LanguageModel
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

SMALL_MODEL = 20e9  # agreement with people has been published from 24B parameters up
FEW_PEOPLE = 30
LOW_MASS = 0.8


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
    cautions += [*recruits.cautions, *_design_cautions(design, recruits, player)]
    warn(cautions)
    table = run_job(GameJob(ModelSimulator(player, judge), design, recruits.pools, seed), work)
    if not table["valid_mass"].gt(0).any():
        store.remove(WORK)
        raise GrailError(
            f"No reply from '{player.name}' was a valid answer. Check the server, or use another model."
        )
    answers = _answers(table, player)
    warn(late := _answer_cautions(answers))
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
    store.write_bytes("decisions.csv", csv_bytes(_for_users(table)))
    return publish(store, results, report)


def power(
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


def _design_cautions(design: Design, recruits: Recruits, model: LanguageModel) -> list[str]:
    cautions = []
    if "deepbind" in design.methods and model.is_tuned:
        cautions.append(
            f"deepbind is meant for a base model, and '{model.name}' is a chat model. Tuning narrows the range "
            "of people that a model can speak for."
        )
    if model.parameters and model.parameters < SMALL_MODEL:
        cautions.append(
            "This model is far smaller than the 24B parameters and up with which the method has matched human "
            "studies. Its figures show that the design runs, and little about people."
        )
    if (
        fewest := min(len({person.source_id for person in pool}) for pool in recruits.pools.values())
    ) < FEW_PEOPLE:
        cautions.append(
            f"With only {fewest} people in a pool, the intervals are rough and tend to be too narrow."
        )
    if len(design.studies) > 1 and len(recruits.pools) == 1:
        cautions.append(
            "Both studies use one pool (two draws from the stand-in would be one pool too), so there is no pool "
            "effect to estimate. For that, give --pool and --versus-pool."
        )
    return cautions


def _answers(table: pd.DataFrame, model: LanguageModel) -> dict[str, Any]:
    """How the answers were had, and what was lost on the way."""
    mass = table["valid_mass"].dropna()
    spoken = (
        table.dropna(subset="_rejections")
        if "_rejections" in table
        else table[:0].assign(reply="", _rejections="")
    )
    return {
        "samples": model.samples,
        "decisions": len(mass),
        "valid_mass": float(mass.mean()),
        "unparsed": round((1 - mass).sum() * model.samples),
        "without_answer": int(mass.eq(0).sum()),
        "rejections": dict(sum((Counter(json.loads(counts)) for counts in spoken["_rejections"]), Counter())),
        "without_reply": int(spoken["reply"].isna().sum()),
    }


def _answer_cautions(answers: dict[str, Any]) -> list[str]:
    cautions = []
    if answers["samples"]:
        cautions.append(
            f"This server cannot score answers, so each distribution is {answers['samples']} sampled replies. "
            f"{answers['unparsed']:,} of {answers['samples'] * answers['decisions']:,} did not parse."
        )
    if answers["valid_mass"] < LOW_MASS:
        cautions.append(
            f"Only {answers['valid_mass']:.0%} of the model's probability fell on valid answers. The "
            "distributions are that part, rescaled."
        )
    if answers["without_answer"]:
        cautions.append(f"{answers['without_answer']:,} decisions had no valid answer, and are left out.")
    if answers["without_reply"]:
        cautions.append(
            f"{answers['without_reply']:,} free-text questions got no reply that the critic accepted."
        )
    return cautions


def _for_users(table: pd.DataFrame) -> pd.DataFrame:
    """Without the columns that say nothing in this run."""
    settings = ["pool", *(field.name for field in fields(Variant))]
    idle = [column for column in settings if table[column].nunique(dropna=False) == 1]
    idle += ["source_id"] * table["source_id"].equals(table["person_id"])
    idle += ["persona_id"] * bool(table["persona_id"].isna().all())
    table = table.drop(columns=[*idle, "_rejections"], errors="ignore")
    last = [column for column in ("mean", "variance", "valid_mass", "reply") if column in table]
    return table[list(dict.fromkeys(["person_id", "question", *table.columns.drop(last), *last]))]
