"""The containers of the CPU chart as local processes, and the connections that they open."""

import json

import pandas as pd
import pytest

from tests.cluster.kubernetes.network import End, allows
from tests.cluster.kubernetes.trial import client, installed

PEOPLE = 60


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with installed(tmp_path_factory.mktemp("node")) as node:
        yield node


def trainings(node):
    return [job for job in json.loads(client(node, "status", "--json")) if job["kind"] == "training"]


@pytest.fixture(scope="module")
def trained(node):
    assert node.pods["train"].finish() == 0, node.pods["train"].log()
    return trainings(node)


@pytest.fixture(scope="module")
def rollouts(node, trained):
    client(node, "submit", "simulate", "default", f"--people={PEOPLE}", "--out=/tmp/simulation")
    return pd.read_parquet(node.folder / "coordinator/volumes/tmp/simulation/rollouts.parquet")


@pytest.fixture(scope="module")
def decisions(node):
    client(node, "submit", "game", "dictator-2019", "--method=qa", "--people=2", "--out=/tmp/game")
    return pd.read_csv(node.folder / "coordinator/volumes/tmp/game/decisions.csv")


def test_the_training_job_succeeds(trained):
    [job] = trained
    assert job["state"] == "succeeded" and job["done"] == job["total"] > 1


def test_a_replaced_training_job_finds_its_work_done(node, trained):
    node.pods["train"].start()
    assert node.pods["train"].finish() == 0, node.pods["train"].log()
    assert trainings(node) == trained


def test_a_simulation_runs_on_the_trained_model(rollouts):
    assert len(rollouts[["person_id", "replicate"]].drop_duplicates()) == PEOPLE
    assert rollouts["probability"].between(0, 1, inclusive="right").all()


def test_a_game_is_played_on_the_trial_model(decisions):
    assert decisions["person_id"].nunique() == 2 and decisions["mean"].between(0, 10).all()


def test_helms_test_passes(node):
    node.pods["check"].start()
    assert node.pods["check"].finish() == 0, node.pods["check"].log()


def test_a_process_that_imports_its_own_libraries_logs_only_json(node, rollouts, decisions):
    for name in ("action", "discriminator", "game", "worker", "learner"):
        lines = (node.folder / name / "log").read_text().splitlines()
        assert lines and all("level" in json.loads(line) for line in lines)


def test_the_policies_allow_every_connection_that_was_opened(node, rollouts, decisions):
    pods = {pod.address: pod for pod in node.pods.values()}
    seen = set()
    for name, address, port in node.connections.copy():
        source, target = node.pods[name], pods[address]
        assert allows(node.release, End.of(source.template), End.of(target.template), port), (
            name,
            target.name,
        )
        seen.add((name, target.name))
    assert seen >= {("train", "coordinator"), ("train", "kafka"), ("discriminator", "kafka")}
    assert seen >= {("worker", name) for name in ("kafka", "retrieval", "action", "predictor", "game")}
