"""Games of groups from end to end: on fitted respondents, in a mix of players, and as data sets."""

from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.errors import InputError
from grail.core.store import Store
from grail.jobs.answering import respondent_simulator
from grail.jobs.resources import LanguageFacts, LocalResources
from grail.jobs.spec import JOBS
from grail.lm.interface import ModelFacts
from grail.logs.answers import load_answers
from grail.studies.groups.export import group_files
from grail.studies.groups.fitted import GroupRespondent
from grail.studies.groups.job import GroupJob
from grail.studies.groups.play import GroupSimulator
from grail_services.stages.language import GameService
from grail_services.wire import language as wire
from grail_services.wire.answers import question_message
from tests.lm.doubles import Scripted
from tests.studies.known import saved
from tests.studies.respondent import people
from tests.studies.test_flow import yes_no
from tests.studies.test_groups import dilemma, prepared, reciprocating, run, settings
from tests.studies.test_playing import command

# They start by cooperating where that pays well, and then mostly do as their partner did.
PEOPLE = """
[strategies.like-people]
move = '''["cooperate", "defect"] if random < 0.1
else previous.partner.move or ("cooperate" if reward > 0.3 else "defect")'''
"""


def with_rewards(*rewards, **groups):
    factors = {
        "stakes": {"assignment": "between", "levels": dict(zip(["low", "high"], rewards, strict=True))}
    }
    return dilemma(4, {"parameters": {"reward": "stakes"}, **groups}, factors=factors)


@pytest.fixture(scope="module", autouse=True)
def few_plots():
    """They take most of a report's time, so only one test draws any."""
    with mock.patch("grail.studies.groups.report.MOST_PLOTS", 0):
        yield


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A model of those players, fitted to a table that holds the rewards and not the factor."""
    folder = tmp_path_factory.mktemp("groups")
    (folder / "own.toml").write_text(PEOPLE)
    words = ["--players", "like-people,like-people", "--strategies", folder / "own.toml", "--people", 400]
    said = command("game", saved(with_rewards(0.2, 0.4), folder), *words, "--out", folder / "rules")
    real = pd.read_csv(folder / "rules/answers.csv").drop(columns=["fixed_strategy", "stakes"])
    real["person_id"] = real["person_id"].str.removeprefix("strategy-")
    model = api.train(real, folder / "model", respondent="logit")
    return SimpleNamespace(folder=folder, said=said, real=real, model=model)


def moves(results, **who):
    found = results["measures"][0]["series"]
    return {one["condition"]["stakes"]: one for one in found if all(one[key] == who[key] for key in who)}


def test_strategies_alone_need_no_model_and_never_pass_for_people(world, tmp_path):
    assert "like-people (fixed strategy)" in world.said and "stands for no one" in world.said
    assert "No simulated people" in (world.folder / "rules/report.html").read_text()
    assert not (world.folder / "rules/people.csv").exists()
    assert set(load_answers(world.folder / "rules").conditions["fixed_strategy"]) == {"like-people"}
    with pytest.raises(InputError, match="fixed strategies"):
        api.validate(world.folder / "rules", world.real, tmp_path)
    with pytest.raises(InputError, match="groups"):
        api.sample_size(world.folder / "rules", effect=0.1)


def test_a_fitted_respondent_sees_its_partner_and_the_terms(world, tmp_path):
    results = api.play_game(world.folder / "study.toml", model=world.model, people=300, out=tmp_path / "game")
    found = moves(results)
    assert found["low"]["by_round"]["1"]["value"] < 0.25 < 0.75 < found["high"]["by_round"]["1"]["value"]
    for one in found.values():
        assert one["after"]["move: cooperate"]["value"] - one["after"]["move: defect"]["value"] > 0.6
    assert results["measures"][0]["effects"][0]["p_holm"] < 0.001 and not results["unknown"]
    assert [one for one in results["warnings"] if "made-up people" not in one] == []

    table = pd.read_csv(tmp_path / "game/answers.csv")
    assert table["payoff"].sum() == pytest.approx(pd.read_csv(tmp_path / "game/payoffs.csv")["payoff"].sum())
    answers = load_answers(tmp_path / "game")
    assert len(np.unique(answers.clusters)) == 150 and "payoff" not in answers.conditions
    assert answers.description.synthetic and set(answers.rows["round"]) == {1, 2, 3, 4}


def test_it_is_not_shown_moves_that_the_game_keeps_from_people(world):
    def after_defection(feedback):
        game = prepared(with_rewards(0.4, 0.41, feedback=feedback), "always-defect", 2)
        player = GroupRespondent.of(respondent_simulator(world.model.respondent))
        job = GroupJob(GroupSimulator(lambda _: player), game)
        table = job.finish(map(job.run, job.plan()))
        return table.query("player == 'm' and round == 2")["p_cooperate"].mean()

    assert after_defection("You earned {payoff}.") < 0.3 < after_defection("That round is over.")


def test_a_long_game_spares_a_model_only_the_moves_that_it_would_not_read(world, monkeypatch):
    monkeypatch.setattr("grail.respondents.inputs.WINDOW", 2)
    model, game, sizes = world.model.respondent, prepared(with_rewards(0.4, 0.41), "random", 2), []

    def probabilities(answers, rows):
        sizes.append(len(answers) / len(rows))
        return model.probabilities(answers, rows)

    def chances(**changed):
        counted = SimpleNamespace(probabilities=probabilities)
        player = replace(GroupRespondent.of(respondent_simulator(model)), respondent=counted, **changed)
        job = GroupJob(GroupSimulator(lambda _: player), game)
        return job.finish(map(job.run, job.plan()))["p_cooperate"]

    pd.testing.assert_series_equal(chances(), chances(window=None))
    assert sizes == [1, 3, 5, 5, 1, 3, 5, 7]


def test_terms_beyond_its_data_have_no_effect_estimated(world, tmp_path, monkeypatch):
    monkeypatch.setattr("grail.studies.groups.report.MOST_PLOTS", 1)
    results = api.play_game(
        saved(with_rewards(0.2, 0.44), tmp_path), model=world.model, people=8, out=tmp_path / "o"
    )
    assert all(effect["unseen"] for one in results["measures"] for effect in one["effects"])
    page = (tmp_path / "o/report.html").read_text()
    assert "unknown to the model" in page and page.count("<figure>") == 2
    assert any("knows nothing of 'stakes' at 'high'" in one for one in results["warnings"])


def test_every_kind_of_player_in_one_game_which_resumes(world, tmp_path, monkeypatch):
    def weigh(prompt, label):
        if len(model.scored) > 8 and not stopped:
            stopped.append(len(model.scored))
            raise KeyboardInterrupt
        return reciprocating(prompt, label)

    model, stopped, given = Scripted(weigh), [], with_rewards(0.2, 0.4, rounds=2)
    monkeypatch.setattr("grail.jobs.resources.open_model", lambda *_: model)
    revision = SimpleNamespace(replies=None, identity=lambda: "one")
    monkeypatch.setattr("grail.jobs.resources.revision_of", lambda *_: revision)
    line_ups = [["model", world.model], ["always-defect", world.model], "model, grim"]
    study, out = saved(given, tmp_path), tmp_path / "game"
    options = {"model": "some/model", "players": line_ups, "pool": people(16).assign(shoe=9), "out": out}
    with pytest.raises(KeyboardInterrupt):
        api.play_game(study, **options)
    results = api.play_game(study, **options)
    assert 16 < len(model.scored) < 16 + stopped[0] and not any("shoe" in one for one in model.scored)
    seats = {one["kind"]: one["seats"] for one in results["players"]}
    assert (
        seats == {"language model": 8, "fitted respondent": 8, "fixed strategy": 4}
        and results["people"] == 16
    )
    assert {(one["is_strategy"], one["against"] == "grim") for one in results["measures"][0]["series"]} == {
        (False, False),
        (False, True),
        (True, False),
    }
    assert not any(effect["is_strategy"] for one in results["measures"] for effect in one["effects"])
    checked = api.validate(out, world.real, tmp_path / "checked")
    assert checked["questions"]["move"]["simulated_people"] == 16
    assert any("8 fixed strategies" in one for one in checked["verdict"]["cautions"])


def test_a_sequential_game_with_questions_around_it_is_a_data_set_that_a_model_learns(tmp_path):
    given = settings("ultimatum")
    given["questions"] = [yes_no("hope"), *given["questions"], yes_no("glad")]
    model = Scripted(
        lambda prompt, label: (
            float((label == "A") == any(f"you ${n} of" in prompt for n in range(5, 11)))
            if "offers you" in prompt and "glad" not in prompt
            else 0.05
        )
    )
    game = prepared(given, count=300)
    for name, content in group_files(game, run(game, model)).items():
        (tmp_path / name).write_bytes(content)
    fitted = api.train(tmp_path, tmp_path / "model", respondent="logit")
    options = {"model": fitted, "players": ["proposer=always-1", "proposer=always-9"], "people": 80}
    results = api.play_game(saved(given, tmp_path / "model"), out=tmp_path / "again", **options)
    response = next(one for one in results["measures"] if one["question"] == "response")
    accepted = {one["against"]: one["value"] for one in response["series"]}
    assert accepted["always-1"] < 0.2 < 0.8 < accepted["always-9"]
    assert [one["question"] for one in results["measures"] if not one["in_game"]] == ["hope", "glad"]


def test_a_request_becomes_a_stored_job_that_the_game_service_plays(world, tmp_path):
    language, respondent = Scripted(reciprocating), world.model.respondent
    facts = LanguageFacts(ModelFacts.of(language, "transformers"), None, [], [])
    known = list(map(question_message, respondent.questions))
    described = SimpleNamespace(model_version="", reads_text=False, questions=known)
    remote = SimpleNamespace(describe=lambda: described, probabilities=respondent.probabilities)
    models = SimpleNamespace(version="", model=lambda version: language)
    service = GameService(models, SimpleNamespace(respondent=lambda *_, **__: remote))

    def play(studies, trials, seed):
        replies = service.Play(wire.play_request(studies, trials, seed), None)
        return [wire.read_result(one) for reply in replies for one in reply.results]

    here = LocalResources(Store(tmp_path))
    here._language = language, None, facts
    study, model_id = here.add(saved(with_rewards(0.2, 0.4, rounds=2), tmp_path)), here.add(world.model)
    request = {"study": study, "players": [f"model, {model_id}", "grim"], "people": 3}
    spec = JOBS["game"].from_request(request, here)
    stored = JOBS[JOBS.name_of(type(spec))].model_validate(spec.model_dump(mode="json"))
    ours = stored.open(here, Store(tmp_path), Store(tmp_path)).run("0000000", None)
    job = GroupJob(SimpleNamespace(play=play), stored.game)
    pd.testing.assert_frame_equal(job.run("0000000"), ours)
    assert set(ours["player"]) == {"scripted", "fitted model", "grim"}
    with pytest.raises(InputError, match="each group needs 2 players"):
        play(spec.game.design.studies, [one for _, one in job.presentations(0)][:3], 0)
