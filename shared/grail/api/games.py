"""Playing a study or replaying a data set, and planning the real study."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TypeGuard, cast

from grail.api.groups import counted_players, language_models, local_line_ups
from grail.api.personas import estimate
from grail.core.errors import InputError
from grail.core.lock import locks_out, recover
from grail.core.store import Store
from grail.core.text import column_name, first_few
from grail.examples.studies import StudySource, built_in_studies, load_study
from grail.jobs.answering import untuned
from grail.jobs.groups import ONLY_GROUPS, GroupSpec, Players, Strategies, prepare_groups
from grail.jobs.job import FORMAT_VERSION, REPORTED, RESULTS, replies_folder, reserve, warn
from grail.jobs.model import Model
from grail.jobs.recruiting import prepare_game
from grail.jobs.replay import Replay, ReplaySpec
from grail.jobs.resources import LocalResources, critic_settings
from grail.jobs.side_by_side import Entry, play_side_by_side
from grail.jobs.spec import JobSpec
from grail.lm.dry_run import DryRunModel
from grail.lm.settings import SERVERS, Budget, ModelSettings, ModelSource, model_settings
from grail.logs.reading import Data
from grail.logs.tables import TableSource, is_readable
from grail.personas.categories import MappingSource
from grail.personas.critic import ModelCritic
from grail.report.results import Results, SampleSize, displayed
from grail.studies.export import DECISIONS, foreign_tables
from grail.studies.power import Pilot, Validated, people_needed
from grail.studies.preview import StandIn, count_use
from grail.studies.report import NoValidAnswer
from grail.studies.study import Study


@locks_out
def play_game(
    study: Data | Study,
    *,
    model: ModelSource | Model | Sequence[ModelSource | Model] | None = None,
    out: str | Path,
    players: Players = None,
    strategies: Strategies = None,
    method: str | Sequence[str] | None = None,
    pool: Data | None = None,
    personas: str | Path | None = None,
    people: int | None = None,
    mapping: MappingSource = None,
    grounding: bool = True,
    consistency: bool = True,
    ablation: bool = False,
    sensitivity: bool = False,
    versus: StudySource | None = None,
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
    """Plays a study, or replays a data set's design, on a language model or a model folder.

    Writes `report.html`, `results.json`, `decisions.csv` and the drawn answers as a data set to `out`.
    Given a list of models, each plays the same people, into a folder of its own, and `out` compares them.
    For a study with `[groups]`, `players` holds line-ups of models and strategies. `strategies` adds more.
    """
    store = Store(out) if dry_run else reserve(out, [*REPORTED, DECISIONS], overwrite=overwrite)
    listed: Sequence[Any] = model if isinstance(model, list | tuple) else [] if model is None else [model]
    replies, budget = Store(cache) if cache else replies_folder(store), Budget(max_cost)
    recruiting: dict[str, Any] = {
        "method": method,
        "pool": pool,
        "personas": personas,
        "people": people,
        "mapping": mapping,
        "versus": versus,
        "versus_pool": versus_pool,
        "seed": seed,
        "grounding": grounding,
        "consistency": consistency,
        "ablation": ablation,
        "sensitivity": sensitivity,
    }
    if _is_study(study) and (loaded := load_study(study)).groups:
        resources = LocalResources(replies, budget=budget)
        line_ups = local_line_ups(loaded, listed, players, strategies, resources, backend, base_url)
        game = prepare_groups(study, line_ups, resources, **recruiting)
        resources.critic = critic_settings(critic) if game.needs_critic else None
        _announce(game.design.methods, *language_models(game, resources).values(), resources.critic)
        if dry_run:
            return estimate(counted_players(game, resources), 1, screened=game.needs_critic)
        return _run(GroupSpec.of(resources, game), resources, store)
    if players or strategies:
        raise InputError(ONLY_GROUPS)
    if not (answerers := [_answerer(one, backend, base_url, dry_run) for one in listed]):
        raise InputError("Give --model: a language model, or the folder of a fitted one.")
    fitted, settings = answerers[0]
    if not _is_study(study):
        if versus or versus_pool is not None or ablation or sensitivity:
            raise InputError("--versus, --ablation and --sensitivity vary a study, and a replay has none.")
        if len(answerers) > 1:
            raise InputError("A replay takes one --model. Give each its own --out, and validate each.")
        if not dry_run and (foreign := foreign_tables(store)):
            raise InputError(f"{out} holds a {foreign[0]} that no game wrote. Choose another --out.")
        replay = Replay(
            cast(Data, study),
            fitted,
            method=method,
            pool=pool,
            personas=personas,
            people=people,
            mapping=mapping,
            seed=seed,
        )
        _announce([replay.method], settings)
        if dry_run and settings:
            return _estimate_replay(replay, settings)
        resources = LocalResources(replies, settings, None, budget)
        return _run(
            ReplaySpec.of(resources, replay, resources.add(fitted) if fitted else ""), resources, store
        )
    entries = []
    for fitted, settings in answerers:
        game = prepare_game(study, fitted=fitted, **recruiting)
        entries.append(Entry(game, fitted, settings, critic_settings(critic) if game.needs_critic else None))
        _announce(game.design.methods, settings, entries[-1].critic)
    if dry_run:
        counted = [one for entry in entries for one in _counted(entry)]
        return estimate(counted, 1, screened=entries[0].critic is not None)
    if len(entries) > 1:
        return play_side_by_side(entries, store, replies if cache else None, budget, overwrite=overwrite)
    resources = LocalResources(replies, settings, entries[0].critic, budget)
    return _run(entries[0].spec(resources), resources, store)


def sample_size(
    results: str | Path,
    *,
    effect: float,
    question: str | None = None,
    power: float = 0.8,
    alpha: float = 0.05,
    sd: float | None = None,
    correlation: float | None = None,
    validation: str | Path | None = None,
) -> Results:
    """People needed to detect `effect`, given a game's folder or its `results.json`.

    `validation` is the folder of `validate`, which gives the real spread and the people that the simulation
    saves. That folder may also be given in place of a game's, for a study with the real people's arms.
    """
    store, name, stored = _stored_results(results)
    if stored.get("command") == "validate":
        game, validation = None, validation or results
    elif stored.get("kind") in ("game", "replay"):
        with store.decoding(name):
            is_study = stored["kind"] == "game"
            question = _one_of(
                stored["questions"], question or (stored["target"]["question"] if is_study else None)
            )
            game = Pilot.read(stored, question) if is_study else Pilot.of_replay(stored, question)
        if validation is None:
            return SampleSize(
                {"question": question} | people_needed(game, effect, power, alpha, sd, correlation)
            )
    elif stored.get("kind") == "groups":
        raise InputError(
            f"{results} holds a game of groups, whose players' answers are not independent, so this would "
            "give too few people. Plan by the width of its intervals, with more or fewer --people."
        )
    else:
        raise InputError(f"{results} does not hold a game's results. Give the --out folder of 'grail game'.")
    store, name, stored = _stored_results(validation)
    if stored.get("command") != "validate":
        raise InputError(
            f"{validation} does not hold a validation. Give the --out folder of 'grail validate'."
        )
    with store.decoding(name):
        question = _one_of(stored["questions"], question)
        validated = Validated.read(stored, question)
    plan = people_needed(pilot := validated.pilot(game), effect, power, alpha, sd, correlation)
    return SampleSize({"question": question} | validated.with_simulation(plan, pilot))


def _stored_results(results: str | Path) -> tuple[Store, str, dict[str, Any]]:
    """The folder, the file's name and its JSON, from the path of either."""
    folder, _, name = str(results).rpartition("/")
    store, name = (Store(folder or "."), name) if name.endswith(".json") else (Store(results), RESULTS)
    recover(store.location)
    return store, name, store.read_manifest(name, FORMAT_VERSION)


def _one_of(questions: Collection[str], question: str | None) -> str:
    """The question as these spell it, since a study's names are in lower case. By default, the only one."""
    spelt, listed = {column_name(one): one for one in questions}, first_few(questions)
    if question is None and len(questions) != 1:
        raise InputError(f"Give --question, as one of: {listed}.")
    if question is None or question in questions:
        return question or next(iter(questions))
    if column_name(question) not in spelt:
        raise InputError(f"There is no question '{question}'. Use one of: {listed}.")
    return spelt[column_name(question)]


def _is_study(source: Data | Study) -> TypeGuard[StudySource]:
    """As opposed to a data set, which is a folder, a table or data in memory."""
    if not isinstance(source, str | Path):
        return isinstance(source, Study)
    return str(source) in built_in_studies() or not (Path(source).is_dir() or is_readable(Path(source)))


def _answerer(
    model: ModelSource | Model, backend: str | None, base_url: str | None, dry_run: bool
) -> tuple[Model | None, ModelSettings | None]:
    """A fitted model, or else a language model's settings."""
    if isinstance(model, str | Path) and Model.is_at(model):
        model = Model(model)
    if not isinstance(model, Model):
        return None, model_settings(model, backend=backend, base_url=base_url)
    if backend or base_url or dry_run:
        raise InputError(
            "A fitted model runs here, at no cost. Leave out --backend, --base-url and --dry-run."
        )
    return model, None


def _announce(methods: Sequence[str], *models: ModelSettings | None) -> None:
    """Says where real answers will go, before any is sent."""
    for one in models if "answers" in methods else ():
        if one and one.backend in SERVERS:
            warn(
                [
                    f"--method answers sends people's real answers to the server of '{one.name}'. "
                    "Use only a server that may hold them."
                ]
            )


def _run(spec: JobSpec, resources: LocalResources, store: Store) -> Results:
    try:
        return displayed(spec.run_locally(resources, store))
    except NoValidAnswer:
        replies_folder(store).remove("")  # or a mended server would never be asked again
        raise


def _estimate_replay(replay: Replay, settings: ModelSettings) -> Results:
    model, some = DryRunModel(settings), range(0, len(replay.units), max(len(replay.units) // 16, 1))
    rows = sum(len(replay.draw(unit, untuned(model))) for unit in some)
    return estimate([model], len(replay.design) / rows, screened=False)


def _counted(entry: Entry) -> list[DryRunModel]:
    """Stand-ins for its model and any critic, which have counted what the game would ask of them."""
    models = [DryRunModel(settings) for settings in (entry.settings, entry.critic) if settings]
    count_use(entry.game, StandIn(models[0], ModelCritic(models[1]) if entry.critic else None), models)
    return models
