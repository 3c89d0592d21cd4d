"""Playing a study on a language model, and planning the real one."""

from collections.abc import Sequence
from pathlib import Path

from grail.api.personas import estimate
from grail.core.errors import InputError
from grail.core.lock import locks_out, recover
from grail.core.store import Store
from grail.jobs.job import FORMAT_VERSION, REPORTED, RESULTS, replies_folder, reserve
from grail.jobs.resources import LocalResources, critic_settings
from grail.jobs.study import DECISIONS, GameSpec, prepare_game
from grail.lm.dry_run import DryRunModel
from grail.lm.settings import Budget, ModelSettings, ModelSource, model_settings
from grail.logs.tables import TableSource
from grail.personas.categories import MappingSource
from grail.personas.critic import ModelCritic
from grail.report.results import Results, SampleSize, displayed
from grail.studies.play import Game, GameJob, ModelSimulator
from grail.studies.power import Pilot, people_needed
from grail.studies.report import NoValidAnswer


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

    replies = Store(cache) if cache else replies_folder(store)
    resources = LocalResources(replies, settings, screener, Budget(max_cost))
    try:
        return displayed(GameSpec.of(resources, game).run_locally(resources, store))
    except NoValidAnswer:
        replies_folder(store).remove("")  # or a mended server would never be asked again
        raise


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
    models = [DryRunModel(settings) for settings in (model, critic) if settings]
    simulator = ModelSimulator(models[0], ModelCritic(models[1]) if critic else None)
    job = GameJob(simulator, game)
    some = job.plan()[:: max(len(job.plan()) // 16, 1)]
    for unit in some:
        job.run(unit)
    return estimate(models, len(job.plan()) / len(some), screened=critic is not None)
