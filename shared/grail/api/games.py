"""Playing a study on a language model, and planning the real one."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from grail.api.personas import critic_settings, estimate, open_critic, warn
from grail.core.errors import InputError
from grail.core.lock import locks_out, recover
from grail.core.store import Store
from grail.jobs.job import FORMAT_VERSION, REPORTED, RESULTS, replies_folder, reserve, run_job, work_folder
from grail.jobs.study import DECISIONS, prepare_game, publish_game
from grail.lm.backends import open_model, revision_of, side_by_side
from grail.lm.dry_run import DryRunModel
from grail.lm.interface import ModelFacts
from grail.lm.settings import Budget, ModelSettings, ModelSource, model_settings
from grail.logs.tables import TableSource
from grail.personas.categories import MappingSource
from grail.personas.critic import ModelCritic
from grail.report.results import Results, SampleSize
from grail.studies.play import Game, GameJob, ModelSimulator
from grail.studies.power import Pilot, people_needed
from grail.studies.report import NoValidAnswer, game_cautions, game_results


@locks_out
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
) -> Results:
    """Writes `decisions.csv`, `report.html` and `results.json` to `out`, and returns the last."""
    store = Store(out) if dry_run else reserve(out, [*REPORTED, DECISIONS], overwrite=overwrite)
    game = prepare_game(
        study,
        method=method,
        pool=pool,
        personas=personas,
        people=people,
        mapping=mapping,
        versus=versus,
        versus_pool=versus_pool,
        seed=seed,
        grounding=grounding,
        consistency=consistency,
        ablation=ablation,
        sensitivity=sensitivity,
    )
    settings = model_settings(model, backend=backend, base_url=base_url)
    screener = critic_settings(critic) if game.needs_critic else None
    if dry_run:
        return _estimate(game, settings, screener)

    budget = Budget(max_cost)
    replies = Store(cache) if cache else replies_folder(store)
    revisions = [revision_of(one, replies, budget) for one in (settings, screener) if one]
    if screener:
        settings, screener = side_by_side(settings, screener)
    player = open_model(settings, revisions[0].replies, budget)
    judge, cautions = open_critic(screener, revisions[1].replies, budget) if screener else (None, [])
    request = {
        "inputs": hashlib.sha256(repr((game.design, game.pools)).encode()).hexdigest(),
        "models": [revision.identity() for revision in revisions],
        "seed": seed,
    }
    work = work_folder(store, request)
    facts = ModelFacts.of(player, settings.backend)
    cautions += game_cautions(game, facts)
    warn(cautions)
    table = run_job(GameJob(ModelSimulator(player, judge), game), work)
    try:
        results = game_results(
            game, table, facts, screener.name if screener else None, cautions, budget.spent
        )
    except NoValidAnswer:
        work.remove("")
        replies_folder(store).remove("")
        raise
    warn(results["warnings"][len(cautions) :])
    return publish_game(store, table, results)


def sample_size(
    results: str | Path,
    *,
    effect: float,
    question: str | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    sd: float | None = None,
    correlation: float | None = None,
) -> Results:
    """People needed to detect `effect`, given a game's folder or its `results.json`."""
    folder, _, name = str(results).rpartition("/")
    store, name = (Store(folder or "."), name) if name.endswith(".json") else (Store(results), RESULTS)
    recover(store.location)
    stored = store.read_manifest(name, FORMAT_VERSION)
    if stored.get("kind") != "game":
        raise InputError(f"{results} does not hold a game's results. Give the --out folder of 'grail game'.")
    with store.decoding(name):
        question, questions = question or stored["target"]["question"], stored["questions"]
        if question not in questions:
            raise InputError(f"There is no question '{question}'. Use one of: {', '.join(questions)}.")
        pilot = Pilot.read(stored, question)
    return SampleSize({"question": question} | people_needed(pilot, effect, power, alpha, sd, correlation))


def _estimate(game: Game, model: ModelSettings, critic: ModelSettings | None) -> Results:
    rehearsals = [DryRunModel(settings) for settings in (model, critic) if settings]
    simulator = ModelSimulator(rehearsals[0], ModelCritic(rehearsals[1]) if critic else None)
    job = GameJob(simulator, game)
    some = job.plan()[:: max(len(job.plan()) // 16, 1)]
    for unit in some:
        job.run(unit)
    return estimate(rehearsals, len(job.plan()) / len(some), screened=critic is not None)
