"""A study of groups as a job: from the players that a user names to their seats, play and results."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd

from grail.core.errors import InputError, NotFound
from grail.core.limits import MOST_LINE_UPS, MOST_STAND_INS
from grail.core.settings import keyword
from grail.core.text import column_name, first_few
from grail.examples.studies import StudySource, built_in_studies, load_study, study_name
from grail.jobs.answering import fitted_facts, fitted_origin, fitted_to
from grail.jobs.job import warn
from grail.jobs.recruiting import ANONYMOUS, prepare_game
from grail.jobs.resources import Resources
from grail.jobs.spec import JOBS
from grail.jobs.study import GameRequest, GameSpec
from grail.lm.interface import ModelFacts
from grail.studies.design import Design
from grail.studies.fitted import as_known, by_name, check_scales, open_question_cautions
from grail.studies.groups.export import group_files
from grail.studies.groups.fitted import asked_of, blind_spots
from grail.studies.groups.job import GroupJob
from grail.studies.groups.report import NO_MODEL, GroupRecord, group_cautions, group_report, group_results
from grail.studies.groups.seating import LineUp, PlayerKind, Seating, seat_players
from grail.studies.groups.strategies import StrategyFile, check_playable, strategies_for
from grail.studies.origin import Origin, RealAnswers, Unseen
from grail.studies.play import DEMOGRAPHICS, Game, Participant
from grail.studies.report import NoValidAnswer
from grail.studies.study import Study

MODEL = "model"  # in a line-up, the model that the game was given
ONLY_GROUPS = "--players and --strategies are for a study with [groups]."
Players = str | Sequence[str | Sequence[Any] | Mapping[str, Any]] | None  # line-ups
Strategies = str | Path | Mapping[str, Mapping[str, str]] | None
Finder = Callable[[Any], PlayerKind | None]  # the model that an entry of a line-up names, if it names one


def fitted_player(resources: Resources, model_id: str) -> PlayerKind:
    return PlayerKind("fitted model", model_id, origin=fitted_origin(resources.model(model_id)))


def line_ups_of(study: Study, players: Players, strategies: Strategies, find: Finder) -> list[LineUp]:
    """Seats go first to those whose role is named, then to the others in order, and the rest to `model`."""
    if not study.groups:
        raise InputError(ONLY_GROUPS)
    if isinstance(strategies, Mapping):
        more = StrategyFile.parse({"strategies": strategies}, "strategies").strategies
    else:
        more = StrategyFile.read(strategies).strategies if strategies else {}
    known, rules, kinds = strategies_for(study, more), study.game.rules, dict[str, PlayerKind]()
    given = [players] if isinstance(players, str | Mapping) else list(players or [[]])
    if len(given) > MOST_LINE_UPS:
        raise InputError(f"--players is given more than {MOST_LINE_UPS:,} times. Split the game.")

    def player(entry: Any, seat: int) -> PlayerKind:
        if isinstance(entry, str) and (name := keyword(entry, [MODEL, *known])) != MODEL and name in known:
            check_playable(study.game, name, known[name], rules.roles_of(seat))
            return PlayerKind(name, strategy=known[name])
        entry = MODEL if isinstance(entry, str) and keyword(entry, [MODEL]) == MODEL else entry
        if (found := find(entry)) is None:
            listed = first_few(sorted(known, key=lambda one: one.startswith("always-")))
            if entry == MODEL:
                raise InputError(
                    f"Seat {seat + 1} of {len(rules.seats)} has no player. Give --model, or a player for "
                    f"each seat in one --players, with commas between them. The strategies are: {listed}."
                )
            raise InputError(f"--players: '{entry}' is no model, and none of the strategies: {listed}.")
        is_taken = found.name in (*known, *(one.name for one in kinds.values()))
        return kinds.setdefault(
            found.model, replace(found, name=f"{found.name} ({len(kinds) + 1})") if is_taken else found
        )

    line_ups = [
        [player(entry, seat) for seat, entry in enumerate(_by_seat(one, rules.seats))] for one in given
    ]
    return list({tuple(one.name for one in line_up): line_up for line_up in line_ups}.values())


def entries_of(line_up: str | Sequence[Any] | Mapping[str, Any]) -> list[tuple[str | None, Any]]:
    """Each entry of a line-up, with its role if it names one."""
    if isinstance(line_up, Mapping):
        return list(line_up.items())
    entries: list[tuple[str | None, Any]] = []
    for entry in filter(None, map(str.strip, line_up.split(","))) if isinstance(line_up, str) else line_up:
        named = re.fullmatch(r"([\w -]+?)\s*=\s*(.+)", entry) if isinstance(entry, str) else None
        entries.append((named[1], named[2]) if named else (None, entry))
    return entries


def _by_seat(line_up: str | Sequence[Any] | Mapping[str, Any], roles: Sequence[str]) -> list[Any]:
    seated: dict[int, Any] = {}
    entries = sorted(entries_of(line_up), key=lambda one: one[0] is None)
    for role, entry in entries:
        free = [at for at, own in enumerate(roles) if at not in seated and column_name(role or own) == own]
        if not free:
            what = f"has no seat left for the role '{role}'" if role else f"names {len(entries)} players"
            seats = ", ".join(roles) if len(set(roles)) > 1 else len(roles)
            raise InputError(
                f"--players {what}. A group's seats are: {seats}. Repeat --players for another line-up."
            )
        seated[free[0]] = entry
    return [seated.get(seat, MODEL) for seat in range(len(roles))]


def prepare_groups(
    study: StudySource,
    line_ups: Sequence[LineUp],
    resources: Resources,
    *,
    people: int | None,
    seed: int,
    **recruiting: Any,
) -> Game:
    """The game with its seats taken. `recruiting` is the rest of what `prepare_game` takes."""
    players = Seating(list(line_ups), []).players
    simulated = [one for one in players if one.strategy is None]
    if not simulated:
        return _of_strategies(study, line_ups, people, seed, recruiting)
    fitted = [one for one in simulated if one.origin.respondent]
    # People are recruited as for the player that needs to know most of them.
    leader = max(fitted, key=lambda one: one.origin.reads_text) if fitted == simulated else None
    model = resources.model(leader.model) if leader else None
    game = prepare_game(study, fitted=model, line_ups=line_ups, people=people, seed=seed, **recruiting)
    for player in fitted:
        game = _with_fitted(game, player, resources, is_named=len(simulated) > 1)
    if fitted and not leader:  # the other columns were read for the fitted players alone
        told = (*DEMOGRAPHICS, *game.design.study.traits)
        for player in (one for one in simulated if one not in fitted):
            game = _changed(
                game,
                player,
                lambda one: replace(one, traits={key: own for key, own in one.traits.items() if key in told}),
            )
    return game


def _of_strategies(
    source: StudySource,
    line_ups: Sequence[LineUp],
    seats: int | None,
    seed: int,
    recruiting: Mapping[str, Any],
) -> Game:
    if given := [
        key for key in ("method", "pool", "personas", "mapping", "versus") if _is_given(recruiting.get(key))
    ]:
        raise InputError(
            f"Every player is a fixed strategy, so there is no use for --{given[0]}. Leave it out."
        )
    if seats is not None and not 1 <= seats <= MOST_STAND_INS:
        raise InputError(f"--people is {seats:,}. Give 1 to {MOST_STAND_INS:,}.")
    study = load_study(source)
    switches = {key: recruiting.get(key, False) for key in ("ablation", "sensitivity")}
    design = Design({study_name(source): study}, ["qa"], consistency=False, **switches)
    count = seats or max(ANONYMOUS, study.game.rules.pool_size * len(line_ups))
    design.check_size([count])
    seating = seat_players(study, line_ups, [], count, seed, is_exact=seats is not None)
    return Game(design, {"none": []}, seed=seed, is_anonymous=True, seating=seating)


def _is_given(option: Any) -> bool:
    return option is not None and not (isinstance(option, tuple | list) and not option)


def _with_fitted(game: Game, player: PlayerKind, resources: Resources, *, is_named: bool) -> Game:
    """The game, with what this player cannot see and whom it was fitted to. Refuses what it cannot answer."""
    assert game.seating and player.origin.real_answers
    study, model, line_ups = game.design.study, resources.model(player.model), game.seating.line_ups
    seats = (seat for line_up in line_ups for seat, one in enumerate(line_up) if one.name == player.name)
    roles = list(dict.fromkeys(role for seat in seats for role in study.game.rules.roles_of(seat)))
    respondent, people = model.respondent, _people_of(game, player)
    names = player.origin.real_answers["questions"]
    unseen: list[Unseen] = []
    cautions = open_question_cautions(study, respondent.questions, respondent.reads_text)
    if respondent.reads_text:
        cautions.append(
            "The model goes by the study's text. Its held-out scores do not say how well it plays."
        )
    else:
        asked, known = asked_of(study, roles), by_name(as_known(study, respondent.questions))
        respondent.check_known([known[part.name] for part in asked])
        check_scales(asked, respondent.questions)
        unseen, more = blind_spots(respondent.unknown, study, roles, people, respondent.questions)
        cautions += more
    if not game.is_anonymous:
        used = fitted_to(model, list({person.source_id for person in people}))
        game = _changed(game, player, lambda person: replace(person, used=used[person.source_id]))
    checked = replace(player, origin=replace(player.origin, unknown=unseen))
    line_ups = [[checked if one.name == player.name else one for one in line_up] for line_up in line_ups]
    earlier = game.origin.real_answers or player.origin.real_answers
    real = RealAnswers(
        questions=list(dict.fromkeys([*earlier["questions"], *names])), fingerprint=earlier["fingerprint"]
    )
    cautions = [f"{player.name}: {one}" if is_named else one for one in cautions]
    assert game.seating
    return replace(
        game,
        seating=replace(game.seating, line_ups=line_ups),
        origin=Origin(game.origin.respondent, real, [*game.origin.unknown, *unseen]),
        recruiting_cautions=[*game.recruiting_cautions, *cautions],
    )


def _people_of(game: Game, player: PlayerKind) -> list[Participant]:
    assert game.seating
    seated = (one for pool in game.seating.pools for one in game.seating.seated(pool))
    ids = {person_id for person_id, kind in seated if kind.name == player.name}
    return [person for people in game.pools.values() for person in people if person.person_id in ids]


def _changed(game: Game, player: PlayerKind, change: Callable[[Participant], Participant]) -> Game:
    changed = {person.person_id: change(person) for person in _people_of(game, player)}
    pools = {name: [changed.get(one.person_id, one) for one in people] for name, people in game.pools.items()}
    return replace(game, pools=pools)


@JOBS.register("groups")
class GroupSpec(GameSpec):
    """`model_version` is that of the resources' own language model, where it has a seat."""

    models: dict[str, ModelFacts]  # by player, for all but the strategies

    @classmethod
    def of(cls, resources: Resources, game: Game, model_id: str = "") -> Self:
        assert game.seating
        models, cautions, version, served, critic = {}, list[str](), "", list[str](), None
        for player in game.seating.players:
            if player.origin.respondent:
                models[player.name] = fitted_facts(resources.model(player.model))
            elif player.strategy is None:
                facts = resources.for_language(player.model).simulator_facts(with_critic=game.needs_critic)
                models[player.name], critic, version = facts.model, facts.critic, version or facts.version
                cautions, served = cautions + facts.warnings, served + facts.served
        warn(warnings := list(dict.fromkeys([*cautions, *group_cautions(game, models)])))
        return cls(
            game=game,
            model=next(iter(models.values()), NO_MODEL),
            models=models,
            critic=critic,
            warnings=warnings,
            model_version=version,
            served=served,
        )

    @classmethod
    def from_request(cls, request: Mapping[str, Any], resources: Resources) -> Self:
        """In a line-up, `model` is the request's fitted model, or else the cluster's persona model."""
        asked = GameRequest.parse(request, "The request")
        source = resources.file_or_example(asked.study, built_in_studies())

        def find(entry: str) -> PlayerKind | None:
            if entry == MODEL and not asked.model:
                return PlayerKind(resources.simulator_facts(with_critic=False).model.name)
            if entry == MODEL:
                return fitted_player(resources, resources.resolve(asked.model, asked.data_id)[0])
            try:
                return fitted_player(resources, resources.resolve(entry, asked.data_id)[0])
            except NotFound:
                return None

        line_ups = line_ups_of(
            load_study(source), asked.players, resources.optional_file(asked.strategies_id), find
        )
        return cls.of(resources, prepare_groups(source, line_ups, resources, **asked.recruiting(resources)))

    def finish(self, parts: Iterable[pd.DataFrame]) -> GroupRecord:  # type: ignore[override]
        assert self.game.seating
        if self.served:
            prompted = [one.model for one in self.game.seating.players if one.kind == "language model"]
            now = (
                self._resources.for_language(one).simulator_facts(with_critic=self.game.needs_critic)
                for one in prompted
            )
            self._check_served([revision for facts in now for revision in facts.served])
        table, spent = self._job.finish(parts), self._resources.budget.spent
        try:
            results = group_results(self.game, table, self.models, self.warnings, spent)
        except NoValidAnswer as error:
            self._fail(error)
        self._write(group_files(self.game, table), results["warnings"])
        return results

    def report(self, results: GroupRecord) -> str:  # type: ignore[override]
        return group_report(results)

    @cached_property
    def _job(self) -> GroupJob:
        return GroupJob(self._resources.group_simulator(self.model_version), self.game)
