"""The trial, from its install to its removal: it trains, predicts, plays, is scraped, and loses its pods."""

import os
import time

import numpy as np
import pandas as pd
import pytest

from grail import api
from grail.core.metrics import predict
from grail.logs.answers import load_answers
from grail.logs.reading import load
from grail.v1.coordinator_pb2 import JOB_STATE_RUNNING, GameJob, PersonasJob
from grail.v1.events_pb2 import Signal
from grail_services.bus.topics import REWARDS
from grail_services.client.requests import file_id, simulation_job, training_job
from grail_services.layout import ROLES
from tests.cluster import servers
from tests.cluster.kubernetes.chart import COMPONENT
from tests.cluster.monitoring.shipped import DASHBOARDS
from tests.cluster.monitoring.traffic import check_panels, make_traffic
from tests.cluster.processes import until
from tests.cluster.streams import messages
from tests.cluster.test_answers import STUDY, assert_same_files
from tests.node.images import EVERY_MODULE, TRIAL
from tests.node.release import GROUP, MINUTES, Release, restarts, wait_for

# In bfloat16, how a prompt is cut into batches alone moves a probability by thousandths.
EXACT = (f"models.{role}.precision=float32" for role in ("persona", "critic"))
SETTINGS = (f"sharedVolumes.groups={{{GROUP}}}", *EXACT)
EXAMPLE = TRIAL["training"]["jobs"]["example"]
CONFIG = EXAMPLE["config"] | {"policy": EXAMPLE["policy"]}
LONGER = CONFIG | {"training": CONFIG["training"] | {"steps": 160}}  # or it ends before a pod has gone
LANGUAGE = {
    argument: {"name": TRIAL["models"][role]["name"], "precision": "float32"}
    for argument, role in (("model", "persona"), ("critic", "critic"))
}
TOLERANCE = 1e-4  # of a probability, between two trainings
SECONDS = MINUTES * 60


@pytest.fixture(scope="module")
def release():
    release = Release("grail")
    release.provide_all(cache_like_nfs=True)
    return release


@pytest.fixture(scope="module")
def example(grail, tmp_path_factory):
    """The log on which the chart's Job trains."""
    folder = tmp_path_factory.mktemp("logs") / "example"
    assert grail("import", "example", "--out", folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def trained_here(example, tmp_path_factory):
    return api.train(example, tmp_path_factory.mktemp("here"), **LONGER)


@pytest.fixture(scope="module")
def survey(grail, tmp_path_factory):
    folder = tmp_path_factory.mktemp("answers") / "survey"
    assert grail("import", "example-survey", "--people", 120, "--out", folder).returncode == 0
    return folder


@pytest.fixture(scope="module")
def respondent(release, survey, tmp_path_factory):
    """Trained and deployed on the cluster, and then downloaded."""
    coordinator = release.client.coordinator
    job = coordinator.submit(training_job(coordinator, survey, respondent="logit", deploy_as="survey"))
    return api.Model(fetch(release, job.job_id, tmp_path_factory.mktemp("respondent")))


def fetch(release, job_id, folder):
    job = release.client.coordinator.wait(job_id)
    release.client.coordinator.download(job_id, folder)
    assert job.attempt == 1
    return folder


def assert_same_policy(policy, model, example, tolerance=TOLERANCE):
    choices = load(example).choices()[:300]
    expected = predict(model.policy, choices)
    assert np.abs(predict(policy, choices) - expected).max() < tolerance
    assert expected[choices.allowed].std() > 100 * TOLERANCE


def first_job(release):
    return min(release.client.coordinator.jobs(), key=lambda job: job.submitted_seconds).job_id


def test_it_installs_and_its_job_deploys_a_model(release, loading_seconds, example, note):
    choices, start = load(example).choices()[:1], time.monotonic()
    release.apply("install", *SETTINGS)
    ready = time.monotonic() - start
    release.await_job("grail/training=example")
    assert predict(release.client.policy("default"), choices).sum() == pytest.approx(1)
    total = time.monotonic() - start + loading_seconds
    note(
        f"From an empty node to the first prediction: {total:.0f} s, of which {loading_seconds:.0f} loaded "
        f"the images and {ready:.0f} made the pods ready. Load average: {os.getloadavg()[1]:.1f}."
    )
    assert {name: restarts(pod) for name, pod in release.pods().items() if restarts(pod)} == {}


def test_helms_test_passes(release):
    assert "steps through Kafka" in release.test()


def test_a_pod_has_no_rights_and_no_way_out(release):
    def inside(*command):
        return release.kubectl("exec", "deploy/grail-worker", "--", *command)

    status = {
        name: value.strip()
        for name, _, value in (x.partition(":") for x in inside("cat", "/proc/1/status").splitlines())
    }
    assert set(status["Uid"].split()) == {"10001"} and int(status["CapBnd"], 16) == 0
    assert (status["NoNewPrivs"], status["Seccomp"]) == ("1", "2")
    mounts = {
        fields[1]: fields[3].split(",")
        for fields in map(str.split, inside("cat", "/proc/mounts").splitlines())
    }
    assert "ro" in mounts["/"] and not any("serviceaccount" in path for path in mounts)
    assert [line.split()[1] for line in inside("cat", "/proc/net/route").splitlines()[1:]] == [
        "0000580A"
    ]  # 10.88.0.0


def test_the_image_holds_every_module_and_no_build_tools(release):
    script = EVERY_MODULE + "print(*(each.name for each in pkgutil.iter_modules()))"
    *files, installed = release.kubectl(
        "exec", "deploy/grail-worker", "--", "python", "-c", script
    ).splitlines()
    assert files and all(file.startswith("/opt/grail/") for file in files)
    assert "torch" in installed.split() and not {"pip", "uv", "hatchling", "triton", "nvidia"} & {
        *installed.split()
    }


def test_the_image_holds_its_bytecode_since_a_pod_could_not_write_any(release):
    find = "ls /opt/grail/lib/*/site-packages/*/__pycache__/__init__.*.pyc"
    compiled = release.kubectl("exec", "deploy/grail-worker", "--", "sh", "-c", find).split()
    assert {path.split("/")[-3] for path in compiled} >= {"grail", "pandas", "torch"}


def test_the_job_trained_on_kafka_as_one_process_does(release, example, tmp_path):
    job_id = first_job(release)
    rewarded = {signal.step for signal in messages(release, REWARDS, Signal, job_id)}
    assert rewarded >= set(range(CONFIG["training"]["steps"]))
    trained = api.Model(fetch(release, job_id, tmp_path / "cluster"))
    assert_same_policy(trained.policy, api.train(example, tmp_path / "here", **CONFIG), example)
    assert_same_policy(release.client.policy("default"), trained, example, 1e-6)


def test_answers_are_those_of_one_process(release, survey, respondent, tmp_path):
    answers, here = load_answers(survey), api.train(survey, tmp_path, respondent="logit")
    served, downloaded, expected = (
        one.probabilities(answers, np.arange(len(answers)))
        for one in (release.client.respondent("survey"), respondent.respondent, here.respondent)
    )
    np.testing.assert_allclose(served, downloaded, atol=1e-6)
    # A pod may have other BLAS kernels than its host, and their rounding can end a search a step sooner.
    assert np.abs(served - expected).mean() < 0.002  # another seed gives 0.017


def test_a_study_is_played_as_in_one_process(release, survey, respondent, grail, tmp_path, monkeypatch):
    monkeypatch.setenv("GRAIL_KEY", release.people_key)  # by which a model knows the people that it saw
    options = next(list(one.options) for one in respondent.respondent.questions if one.name == "levy")
    (study := tmp_path / "levy.toml").write_text(STUDY.format(options))
    reach = "--coordinator", release.settings.address("coordinator"), "--token-file", release.folder / "token"
    words = "--model", "survey", "--pool", survey, "--out", tmp_path / "cluster"
    done = grail("cluster", "submit", "game", study, *words, *reach)
    assert done.returncode == 0, done.stderr
    api.play_game(study, model=respondent, pool=survey, out=tmp_path / "here")
    assert_same_files(tmp_path / "cluster", tmp_path / "here")


def test_prometheus_scrapes_every_pod_and_answers_every_query(release, example, tmp_path):
    services = [
        each for each in release.get("services") if any(p["name"] == "metrics" for p in each["spec"]["ports"])
    ]
    names = [f"{each['metadata']['name']}.{release.namespace}.svc.cluster.local" for each in services]
    # The labels are those that the operator would add.
    labels = {"namespace": {"replacement": release.namespace}, "pod": {"source_labels": ["__address__"]}}
    found = {
        "dns_sd_configs": [{"names": names, "type": "A", "port": 7460, "refresh_interval": "5s"}],
        "relabel_configs": [{"target_label": name, **rule} for name, rule in labels.items()],
    }
    with servers.prometheus(tmp_path, found) as release.query:
        pods = {
            f"{pod['status']['podIP']}:7460"
            for pod in release.pods().values()
            if pod["metadata"]["labels"][COMPONENT] in ROLES
        }
        assert len(pods) == len(ROLES)
        until(
            lambda: {one["metric"]["pod"] for one in release.query("up == 1")} == pods, "every pod is scraped"
        )
        draw = make_traffic(release, "default", release.client.coordinator.upload_data(example))
        for name in DASHBOARDS:
            check_panels(name, draw)


def test_a_simulation_outlives_each_pod_that_it_uses(release, example, tmp_path):
    coordinator, size = release.client.coordinator, {"people": 2400, "batch_size": 10}
    (scenario := tmp_path / "drawn.toml").write_text("[[scenario]]\nhorizon = 2\ntemperature = 1")
    job_id = coordinator.submit(simulation_job(coordinator, "default", scenario=[scenario], **size)).job_id

    def parts():
        return len(list(release.store.glob(f"jobs/{job_id}/work/*/*.parquet")))

    for component in ("worker", "retrieval", "action", "predictor", "kafka", "coordinator"):
        so_far = parts()
        until(
            lambda so_far=so_far: parts() != so_far,
            f"the job goes on, before {component} is deleted",
            SECONDS,
        )
        assert 0 < parts() < coordinator.status(job_id).total, f"It ended before {component} was deleted."
        release.delete(component)
    fetch(release, job_id, tmp_path / "cluster")
    api.simulate(
        fetch(release, first_job(release), tmp_path / "model"),
        example,
        tmp_path / "here",
        scenario=scenario,
        **size,
    )
    ours, theirs = (pd.read_parquet(tmp_path / name / "rollouts.parquet") for name in ("cluster", "here"))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-6)


def delete_while_it_trains(release, job_id, *components):
    """With no grace, in which a learner might finish."""
    versions = release.store / f"jobs/{job_id}/work/trainer-0/versions"

    def latest_step():
        assert release.client.coordinator.status(job_id).state == JOB_STATE_RUNNING, "It ended too soon."
        return max((int(path.stem) for path in versions.glob("[0-9]*.safetensors")), default=0)

    for component in components:
        soon = latest_step() + 5
        until(lambda soon=soon: latest_step() >= soon, f"it trains, before {component} is deleted", SECONDS)
        if component == "train":  # whose successor may have ended before it is seen to be ready
            release.kubectl("delete", "pod", *release.pods(component), "--now")
        else:
            release.delete(component, "--now")


def test_a_submitted_training_outlives_the_learner_and_the_discriminator(
    release, example, trained_here, tmp_path
):
    coordinator = release.client.coordinator
    often = {"training": LONGER["training"] | {"checkpoint_seconds": 0.2}}
    job_id = coordinator.submit(training_job(coordinator, example, max_staleness=0, **LONGER | often)).job_id
    delete_while_it_trains(release, job_id, "learner", "discriminator")
    assert_same_policy(api.Model(fetch(release, job_id, tmp_path)).policy, trained_here, example)


def test_a_change_of_values_replaces_only_the_pods_that_it_concerns(release, example):
    before, [job] = release.pods(), release.get("jobs")
    again = {
        "policy": CONFIG["policy"],
        "data": release.client.coordinator.upload_data(example),
        "config.refits": CONFIG["refits"],
        **{f"config.training.{name}": value for name, value in LONGER["training"].items()},
        "config.training.checkpoint_seconds": 1,
    }
    added = [f"training.jobs.again.{name}={value}" for name, value in again.items()]
    release.apply("upgrade", *SETTINGS, "settings.jobs.max_upload_megabytes=500", *added, wait=())

    def replaced():
        gone = before.keys() - release.pods().keys()
        assert gone and release.pods("train")
        return {before[name]["metadata"]["labels"][COMPONENT] for name in gone}

    assert wait_for(replaced) == {"coordinator"}
    assert job["metadata"]["uid"] in {each["metadata"]["uid"] for each in release.get("jobs")}


def test_a_training_job_outlives_its_pod(release, example, trained_here, tmp_path):
    def running():
        return [job.job_id for job in release.client.coordinator.jobs() if job.state == JOB_STATE_RUNNING]

    [job_id] = until(running, "the Job of the last test has begun", SECONDS)
    delete_while_it_trains(release, job_id, "train")
    release.await_job("grail/training=again")
    assert_same_policy(api.Model(fetch(release, job_id, tmp_path)).policy, trained_here, example)


def cut_off(release, job, component, folder):
    """Kills the pod in the middle of a unit. Given its usual grace, it might finish that first."""
    job_id = release.client.coordinator.submit(job).job_id
    work = release.store / f"jobs/{job_id}/work"
    until(lambda: any(work.rglob("leases/**/*.json")), "a unit has begun", SECONDS)
    release.delete(component, "--now")
    assert release.client.coordinator.status(job_id).state == JOB_STATE_RUNNING
    return fetch(release, job_id, folder)


def test_an_interview_outlives_the_persona_pod(release, tmp_path):
    (script := tmp_path / "interview.toml").write_text('questions = ["What is your work?"]')
    job = PersonasJob(count=1, answer_tokens=24, interview_id=file_id(release.client.coordinator, script))
    cut_off(release, job, "persona", tmp_path / "cluster")
    api.generate_personas(
        count=1, answer_tokens=24, interview=script, out=tmp_path / "personas.jsonl", **LANGUAGE
    )
    ours, theirs = (
        pd.read_json(folder / "personas.jsonl", lines=True) for folder in (tmp_path / "cluster", tmp_path)
    )
    assert len(ours) == 1 and list(ours["backstory"]) == list(theirs["backstory"])
    pd.testing.assert_frame_equal(*(pd.json_normalize(one["traits"]) for one in (ours, theirs)), atol=1e-4)


def test_a_game_on_a_language_model_outlives_the_game_pod(release, tmp_path):
    cut_off(release, GameJob(study="dictator-2019", methods=["qa"], people=24), "game", tmp_path / "cluster")
    api.play_game("dictator-2019", method=["qa"], people=24, out=tmp_path / "here", **LANGUAGE)
    ours, theirs = (pd.read_csv(tmp_path / name / "decisions.csv") for name in ("cluster", "here"))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-4)


def test_no_container_has_crashed_and_uninstalling_ends_them_all(release):
    crashed = [name for name, pod in release.pods().items() if restarts(pod)]
    release.client.close()
    release.uninstall()
    assert crashed == []
