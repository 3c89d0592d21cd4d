"""What a job may spend on the cluster's language models, and which commit of each is loaded."""

import shutil
from pathlib import Path

import pytest
import yaml
from huggingface_hub import constants
from typer.testing import CliRunner

from grail.core import pretrained
from grail.core.errors import GrailError, InputError
from grail.lm.interface import Sampling
from grail.lm.local import TransformersModel
from grail.lm.usage import JobBudget, Meter, meter
from grail.v1 import coordinator_pb2 as pb
from grail_services.cli import app
from grail_services.monitoring.logs import holding
from tests.cluster.processes import until
from tests.lm.doubles import completion, serving, tiny_model
from tests.services.in_process import in_process

GAME, PRICES = pb.GameJob(study="dictator-2019", people=1), {"input_price": 1000, "output_price": 1000}


@pytest.fixture
def paid(monkeypatch):
    """The settings of a model on a server that bills 52 tokens for each request."""
    monkeypatch.setattr("grail.jobs.study.game_report", lambda results: "")  # figures are slow
    asked = []
    with serving(lambda body: asked.append(body) or completion(" 5")) as address:
        yield {"name": "paid", "backend": "openai", "base_url": address, "samples": 2}, asked


def run(cluster, **caps):
    job_id = cluster.coordinator.submit(GAME, **caps).job_id
    until(
        lambda: cluster.work() or cluster.coordinator.status(job_id).state != pb.JOB_STATE_RUNNING,
        "it ends",
        90,
    )
    return cluster.coordinator.status(job_id)


def test_a_job_stops_at_the_lower_cap_and_resumes_under_a_higher_one(tmp_path, paid):
    model, asked = paid
    with in_process(
        tmp_path, "game", models={"persona": model | PRICES}, jobs={"max_tokens": 10**6}
    ) as cluster:
        job = run(cluster, max_tokens=10, max_cost=5)
        assert "cap on tokens" in job.error and not asked
        job = run(cluster, max_tokens=10**7, max_cost=0.001)
        assert "--max-cost" in job.error and job.max_tokens == 10**6 and not asked
        job = run(cluster)
        assert job.state == pb.JOB_STATE_SUCCEEDED and job.attempt == 3
        assert job.tokens == 52 * len(asked) > 0 and job.cost == pytest.approx(job.tokens / 1000)

        shutil.rmtree(tmp_path / f"jobs/{job.job_id}/results")
        largest = max(len(body["prompt"]) for body in asked)
        again = run(cluster, max_tokens=(cap := job.tokens + largest + 200))
        assert "cap on tokens" in again.error and job.tokens < again.tokens == 52 * len(asked) <= cap


def test_a_cap_on_cost_is_not_ignored_where_prices_are_unknown(tmp_path, paid):
    with in_process(tmp_path, "game", models={"persona": paid[0]}) as cluster:
        assert "needs input_price" in run(cluster, max_cost=1).error and not paid[1]


def test_a_model_in_the_process_counts_its_tokens_too():
    model, counted = (
        TransformersModel(tiny_model(), "cpu"),
        Meter(JobBudget("tokens", 12), JobBudget("cost", 0)),
    )
    with holding(meter, counted):
        model.score(["one two three"], [[" four"]])
        model.generate(["one two"], [0], Sampling(max_tokens=3))
        assert counted.used.tokens == 3 + 2 + 3
        with pytest.raises(GrailError, match="8 of 12 is spent"):
            model.generate(["one two"], [0], Sampling(max_tokens=3))


def test_a_restart_loads_the_commit_that_was_first_used_until_it_is_unpinned(tmp_path, monkeypatch):
    name, cache = "someone/tiny", tmp_path / "hub/models--someone--tiny"
    folders = tiny_model(), tiny_model(num_hidden_layers=1)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)

    def publish(commit, folder):
        shutil.copytree(folder, cache / "snapshots" / commit)
        Path(cache / "refs").mkdir(exist_ok=True)
        (cache / "refs/main").write_text(commit)

    def restarted(pin):
        pretrained.pin_with(pin)
        try:
            layers = TransformersModel(name, "cpu").network.config.num_hidden_layers
            return layers, pretrained.pretrained_revision(name)
        finally:
            pretrained.pin_with(None)

    with in_process(tmp_path / "store") as cluster:
        publish(first := "a" * 40, folders[0])
        assert restarted(cluster.storage.pins.pin) == (2, first)
        publish(second := "b" * 40, folders[1])
        assert restarted(cluster.coordinator.pin) == (2, first)
        assert [(one.model, one.revision) for one in cluster.coordinator.pins()] == [(name, first)]
        next((tmp_path / "store/pins").iterdir()).write_text('{"format_version": 1}')
        with pytest.raises(InputError, match="grail cluster unpin someone/tiny"):
            restarted(cluster.coordinator.pin)
        cluster.coordinator.unpin(name)
        assert restarted(cluster.coordinator.pin) == (1, second)


def test_a_model_server_is_told_the_first_commit_however_the_hub_moves_on(tmp_path, monkeypatch):
    cache, file = tmp_path / "hub/models--someone--served", tmp_path / "pinned.yaml"
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(cache.parent))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with in_process(tmp_path / "store") as cluster:
        words = ["pin", "someone/served", "--coordinator", cluster.settings.address("coordinator")]
        refusal = CliRunner().invoke(app, [*words, "--vllm-config", str(file)]).exception
        assert "Cannot pin 'someone/served'" in str(refusal) and not file.exists()
        for commit in (first := "1" * 40, "2" * 40):
            for name, text in (("refs/main", commit), (f"snapshots/{commit}/config.json", "{}")):
                (cache / name).parent.mkdir(parents=True, exist_ok=True)
                (cache / name).write_text(text)
            assert CliRunner().invoke(app, [*words, "--vllm-config", str(file)]).exit_code == 0
            assert yaml.safe_load(file.read_text()) == {"revision": first}
        assert CliRunner().invoke(app, words).output == f"{first}\n"
        assert cluster.storage.pins.pin("someone/served", None) == first
