"""Processes die, and messages come twice or come broken."""

import signal
import time
from contextlib import closing, contextmanager

import pandas as pd
import pytest
from kafka.admin import ConfigResource

from grail import api
from grail.core.errors import GrailError
from grail.v1 import coordinator_pb2 as pb
from grail.v1.events_pb2 import DeadLetter, RolloutBatch, Signal, Unit
from grail_services.bus import topics
from grail_services.bus.connection import open_admin
from grail_services.client.requests import simulation_job
from tests.cluster.processes import until
from tests.cluster.streams import messages, put, records
from tools.broker import free_ports

WORKERS = ("worker", "worker-2")


@contextmanager
def held(cluster):
    """Every unit needs the predictor, so the workers stand still in the middle of one."""
    cluster.running["predictor"].send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        cluster.running["predictor"].send_signal(signal.SIGCONT)


def members(cluster):
    group = topics.UNITS.group(cluster.settings.kafka)
    with closing(open_admin(cluster.settings.kafka)) as admin:
        return {member["member_id"] for member in admin.describe_groups([group])[group]["members"]}


def dead_letters(cluster):
    letters = [
        DeadLetter.FromString(record.value)
        for record in records(cluster, topics.DEAD_LETTERS)
        if record.key is not None
    ]
    return {(one.topic, one.partition, one.offset): one for one in letters}


def test_killing_each_part_in_turn_loses_and_doubles_nothing(
    cluster, broker, deployed, model, data, tmp_path
):
    coordinator, size = cluster.client.coordinator, {"people": 600, "batch_size": 10}
    until(lambda: len(members(cluster)) == 2, "both workers have joined")
    (scenario := tmp_path / "drawn.toml").write_text("[[scenario]]\nhorizon = 2\ntemperature = 1")
    job_id = coordinator.submit(simulation_job(coordinator, "default", scenario=[scenario], **size)).job_id

    def parts():
        return len(list((cluster.folder / f"store/jobs/{job_id}/work").glob("*/*.parquet")))

    def after_more_work():
        so_far = parts()
        until(lambda: parts() >= so_far + 3, "the job goes on")
        return held(cluster)

    with after_more_work():
        joined = members(cluster)
        time.sleep(cluster.settings.kafka.session_seconds + 3)
        assert members(cluster) == joined, "a long unit got its consumer expelled"
    for name in ("worker", "action", "coordinator", "broker"):
        with after_more_work():
            assert coordinator.status(job_id).state == pb.JOB_STATE_RUNNING
            broker.kill() if name == "broker" else cluster.kill(name)
            if name != "broker":
                cluster.start(name)
    broker.start()  # the workers have meanwhile been let go, to finish their units with no broker
    put(
        cluster,
        topics.UNITS,
        [unit.SerializeToString() for unit in messages(cluster, topics.UNITS, Unit, job_id)],
    )

    assert coordinator.wait(job_id).attempt == 1
    coordinator.download(job_id, tmp_path / "cluster")
    api.simulate(model, data, tmp_path / "embedded", scenario=scenario, **size)
    ours, theirs = (pd.read_parquet(tmp_path / name / "rollouts.parquet") for name in ("cluster", "embedded"))
    pd.testing.assert_frame_equal(ours, theirs, atol=1e-6)
    streamed = {batch.batch_id: batch for batch in messages(cluster, topics.ROLLOUTS, RolloutBatch, job_id)}
    assert sum(len(rollout.steps) for batch in streamed.values() for rollout in batch.rollouts) == len(theirs)
    assert all(process.poll() is None for process in cluster.running.values())


def test_malformed_and_oversized_messages_become_dead_letters_and_stop_nobody(cluster, deployed):
    coordinator, kafka = cluster.client.coordinator, cluster.settings.kafka
    processes = dict(cluster.running)
    with closing(open_admin(kafka)) as admin:  # as an operator might, or the broker itself would refuse it
        admin.alter_configs(
            [ConfigResource("TOPIC", topics.UNITS.name(kafka), {"max.message.bytes": str(2**24)})]
        )
    with held(cluster):
        job = coordinator.submit(pb.SimulationJob(scenarios=["replay"], people=40), seed=5)
        strangers = [Unit(job_id="../x"), Unit(job_id="job-" + "0" * 20)]
        malformed = put(cluster, topics.UNITS, [one.SerializeToString() for one in strangers])
        ours = {"job_id": job.job_id, "attempt": 1}
        naming_the_job = put(cluster, topics.UNITS, [Unit(**ours, name="../x").SerializeToString()])
        naming_the_job |= put(cluster, topics.BATCHES, [Signal(**ours).SerializeToString()])
        malformed |= put(
            cluster, topics.UNITS, [b"\x10\x01"], headers=[("format_version", b"2")], compression_type="gzip"
        )
        for topic in (topics.UNITS, topics.TRAININGS, topics.BATCHES, topics.SCORED):
            malformed |= put(cluster, topic, [b"\xff not protobuf", b""]) | put(
                cluster, topic, [None], key=b"key"
            )
        oversized = put(cluster, topics.UNITS, [Unit(name="x" * 5 * 2**20).SerializeToString()])
        put(cluster, topics.DEAD_LETTERS, [b"\xff"])
        put(cluster, topics.POLICIES, [b"\xff"], key=b"\xff")
    coordinator.wait(job.job_id)

    def accounted():
        letters = dead_letters(cluster)
        return malformed | oversized <= letters.keys() and letters

    letters = until(accounted, "each has its dead letter")
    # The two that name the job are skipped if it has ended by their turn.
    assert {letters[place].reason for place in malformed | (naming_the_job & letters.keys())} == {"malformed"}
    assert {letters[place].reason for place in oversized} == {"oversized"}
    until(lambda: not cluster.metric("coordinator", "grail_consumer_lag"), "every group has caught up")
    assert cluster.running == processes and all(process.poll() is None for process in processes.values())


def test_a_unit_that_keeps_failing_fails_its_job_and_mending_it_resumes(cluster, data, tmp_path):
    coordinator = cluster.client.coordinator
    api.train(data, tmp_path, policy="logit", refits=0, retrieval={"embedding_model": None, "trees": 2})
    request = simulation_job(coordinator, tmp_path, data, scenario=["replay"], people=20)
    stored = cluster.folder / f"store/inputs/{request.model}/policy/policy.json"
    stored.rename(aside := tmp_path / "aside")
    job_id = coordinator.submit(request).job_id
    with pytest.raises(GrailError, match=r"failed: .* has no policy\.json"):
        coordinator.wait(job_id)
    shown = cluster.grail("status", job_id).stdout
    assert "failed" in shown and "has no policy.json" in shown
    assert any(one.job_id == job_id and one.reason == "failed" for one in dead_letters(cluster).values())
    assert any("Attempt 1 of 2 failed" in cluster.log(name) for name in WORKERS)
    aside.rename(stored)
    assert coordinator.wait(coordinator.submit(request).job_id).attempt == 2


def test_units_that_a_worker_on_another_store_has_eaten_are_handed_out_again(cluster, deployed, tmp_path):
    coordinator = cluster.client.coordinator
    for name in WORKERS:
        cluster.running[name].terminate()
    assert [cluster.running.pop(name).wait() for name in WORKERS] == [0, 0]
    astray = cluster.spawn("astray", "worker", "--store", tmp_path, "--metrics-port", free_ports())
    try:
        job_id = coordinator.submit(pb.SimulationJob(scenarios=["replay"], people=10), seed=6).job_id
        until(lambda: cluster.log("astray").count("Dead letter") >= 2, "it has thrown the units away")
    finally:
        astray.terminate()
        astray.wait()
        cluster.start(*WORKERS)
    assert coordinator.wait(job_id).attempt == 1
