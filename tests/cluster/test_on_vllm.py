"""The services with their language models on a real vLLM server."""

import json
import shutil
import subprocess
import sys
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.answers import Answers, Question
from grail.core.metrics import predict
from grail.core.store import Store
from grail.examples.survey import example_survey
from grail.lm.backends import open_model
from grail.logs.reading import load
from grail.respondents.model import RespondentModel
from grail.v1.coordinator_pb2 import GameJob, TrainingJob
from grail_services.client.requests import training_job
from grail_services.layout import SERVICES
from tests.cluster.processes import LOCAL, Processes, get
from tests.lm.doubles import TUNED
from tests.worlds import QUICK, save, world

ROOT = Path(__file__).resolve().parents[2]
TOLERANCE = 1e-3  # of a probability, with float32 on both sides
TRAINING = {"steps": 2, "batch_size": 2, "trials": 0, "learning_rate": 3e-4}
CONFIG = {
    "model": TUNED,
    "language": {"precision": "float32", "prompt_tokens": 200},
    "retrieval": QUICK["retrieval"],
}


@pytest.fixture(scope="module")
def served(vllm, broker, tmp_path_factory):
    folder, model = (
        tmp_path_factory.mktemp("served"),
        {"name": TUNED, "backend": "vllm-server", "base_url": vllm},
    )
    models = {"action": model, "persona": model, "critic": model, "adapter_folder": str(folder / "adapters")}
    kafka = {"brokers": [broker.address], "prefix": "served", "partitions": 1}
    with Processes(folder, (*SERVICES, "learner", "worker"), kafka=kafka, models=models) as processes:
        yield processes


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return save(world(people=60).data, tmp_path_factory.mktemp("log"))


@pytest.fixture(scope="module")
def trained(served, log, tmp_path_factory):
    """The id of a job that trained an adapter through Kafka and vLLM, and its model."""
    coordinator, folder = served.client.coordinator, tmp_path_factory.mktemp("trained")
    config = json.dumps(CONFIG | {"training": TRAINING})
    job_id = coordinator.submit(
        TrainingJob(data_id=coordinator.upload_data(log), config_json=config, max_staleness=0)
    ).job_id
    coordinator.wait(job_id)
    coordinator.download(job_id, folder)
    return job_id, api.Model(folder)


@pytest.fixture(scope="module")
def untrained(log, tmp_path_factory):
    return api.train(log, tmp_path_factory.mktemp("untrained"), **CONFIG, training={"steps": 0})


def test_an_adapter_trains_through_kafka_as_in_one_process(
    served, trained, untrained, log, tmp_path, record_property
):
    job_id, model = trained
    choices = load(log).choices()[:3]
    embedded = predict(api.train(log, tmp_path, **CONFIG, training=TRAINING).policy, choices)
    errors = [
        np.abs(predict(policy, choices) - embedded).max()
        for policy in (model.policy, served.client.policy(job_id))
    ]
    moved = np.abs(predict(untrained.policy, choices) - embedded).max()
    record_property("differences in process and on vLLM, and how far training moved", [*errors, moved])
    assert max(errors) < TOLERANCE and moved > 20 * TOLERANCE
    assert (
        served.metric("action", "grail_answers_total")
        > served.metric("action", "grail_invalid_answers_total")
        > 0
    )


def test_a_client_made_from_the_protos_is_served_by_all_and_across_a_swap(
    served, trained, untrained, log, tmp_path
):
    coordinator = served.client.coordinator
    first = coordinator.deploy(
        coordinator.upload_model(untrained.store.location), coordinator.upload_data(log)
    ).model_version
    protos = sorted((ROOT / "protos/grail/v1").glob("*.proto"))
    subprocess.run(
        [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"-I{ROOT}/protos",
            "--python_out=.",
            "--grpc_python_out=.",
            *protos,
        ],
        cwd=tmp_path,
        check=True,
    )
    (tmp_path / "grail/__init__.py").touch()
    shutil.copy(Path(__file__).with_name("outsider.py"), tmp_path)
    ports = json.dumps({service: served.settings.port(service) for service in SERVICES})
    command = [sys.executable, "outsider.py", ports, load(log).tables.items.index[0]]
    with subprocess.Popen(
        command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as client:
        replies = map(json.loads, client.stdout)
        answers, choices = next(replies), [next(replies), next(replies)]
        second = coordinator.deploy(trained[0]).model_version
        while [reply["model_version"] for reply in choices[-2:]] != [second] * 2:
            choices.append(next(replies))
            assert len(choices) < 200
        client.stdin.close()
        choices += replies
    assert client.returncode == 0, "a request was dropped"
    versions = [reply["model_version"] for reply in choices]
    assert versions == [first] * versions.count(first) + [second] * versions.count(second)
    before, after = (np.array(choices[index]["probabilities"][0]["options"]) for index in (0, -1))
    assert before.sum() == pytest.approx(1) and np.abs(before - after).max() > 10 * TOLERANCE

    assert all(answer["model_version"] for answer in answers.values())
    assert len(answers["retrieval"]["rankings"][0]["item_ids"]) == 3
    assert len(answers["discriminator"]["human_logits"][0]["options"]) == 2
    outcome = answers["predictor"]["outcomes"][0]
    assert outcome["low"] < outcome["prediction"] < outcome["high"]
    assert "Question: What is your work?" in answers["persona"]["personas"][0]["backstory"]
    decision = answers["game"]["results"][0]["decisions"][0]
    assert len(decision["values"]) == 11 and 0 < sum(decision["masses"]) <= 1


def test_a_respondent_is_tuned_by_the_learner_and_answers_on_vllm(served, tmp_path, record_property):
    coordinator, survey = served.client.coordinator, example_survey(people=20)
    Store(data := tmp_path / "survey").write_together(survey.files(), "answers.csv")
    tuning = {"tokens": 1, "history_characters": 100, "precision": "float32", "learning_rate": 2e-3}
    request = training_job(
        coordinator, data, model=TUNED, respondents={"language": tuning}, deploy_as="tuned"
    )
    job = coordinator.wait(coordinator.submit(request).job_id)
    coordinator.download(job.job_id, tmp_path / "model")
    here, remote = api.Model(tmp_path / "model").respondent, served.client.respondent("tuned")
    new = Question("tram", ("Yes", "No"), text="Should the town build a tram?")
    table = pd.DataFrame({"person_id": "a", "question": ["bus_use", "tram"], "answer": ["Never", None]})
    answers, rows = Answers.of(table, [*here.questions, new]), np.array([1])
    expected = here.probabilities(answers, rows)[0, :2]
    error = np.abs(list(remote.ask(new, history={"bus_use": "Never"}).values()) - expected).max()
    # The same prompts without the adapter
    base = open_model(served.settings.models.action)
    untuned = RespondentModel.load(api.Model(tmp_path / "model").folder("respondent"), model=base)
    moved = np.abs(untuned.probabilities(answers, rows)[0, :2] - expected).max()
    record_property("difference on vLLM, and how far tuning moved", [error, moved])
    assert error < TOLERANCE and moved > 10 * TOLERANCE

    (study := tmp_path / "tram.toml").write_text(
        f'title = "Tram"\n[[questions]]\nname = "tram"\ntext = "{new.text}"\noptions = ["Yes", "No"]'
    )
    (pool := tmp_path / "pool.csv").write_text("person_id,area\na,centre\nb,village\n")
    game = GameJob(study=coordinator.upload_file(study), pool_id=coordinator.upload_file(pool), model="tuned")
    coordinator.download(coordinator.wait(coordinator.submit(game).job_id).job_id, tmp_path / "cluster")
    api.play_game(study, model=tmp_path / "model", pool=pool, out=tmp_path / "here")
    decisions = (pd.read_csv(tmp_path / name / "decisions.csv") for name in ("cluster", "here"))
    pd.testing.assert_frame_equal(*decisions, atol=TOLERANCE)


def test_a_job_on_the_server_is_found_again_unless_it_has_another_model(served):
    coordinator, request = served.client.coordinator, GameJob(study="dictator-2019", methods=["qa"], people=1)
    job_id = coordinator.wait(coordinator.submit(request).job_id).job_id
    assert coordinator.submit(request).job_id == job_id
    [path] = (served.folder / "store/sightings").rglob("*.json")
    met = json.loads(path.read_text())
    assert len(met["answers"]) == 9
    # As if that job had been run on a model that answered otherwise.
    path.write_text(json.dumps(met | {"answers": [answer - 1 for answer in met["answers"]]}))
    assert coordinator.cancel(coordinator.submit(request).job_id).job_id != job_id


def test_an_adapter_that_vllm_has_lost_is_loaded_again(served, trained, policies, vllm, log):
    policy, choices = served.client.policy(trained[0]), load(log).choices()[:1]
    before = predict(policy, choices)
    from_the_start = {TUNED, *(model.served.name for model in policies.values())}
    names = {one["id"] for one in json.loads(get(f"{vllm}/models"))["data"]} - from_the_start
    assert names
    for name in names:
        body, headers = json.dumps({"lora_name": name}).encode(), {"Content-Type": "application/json"}
        LOCAL.open(urllib.request.Request(f"{vllm}/unload_lora_adapter", body, headers)).close()
    np.testing.assert_allclose(predict(policy, choices), before, atol=TOLERANCE)
