"""Work that two processes are given, that kills its process, or whose store is away."""

import threading
import time
from types import SimpleNamespace

import pytest

from grail.core.errors import GrailError, InputError
from grail.core.store import Store
from grail_services.bus import consumer
from grail_services.bus.consumer import KeepsKilling, Superseded, lease
from grail_services.settings import Cluster
from tests.cluster.processes import until

CLUSTER = Cluster(jobs={"attempts": 2}, kafka={"session_seconds": 6}, grpc={"patience_seconds": 20})


def take(folder, attempt=1, is_wanted=lambda: True, stopping=None):
    process = SimpleNamespace(cluster=CLUSTER, stopping=stopping or threading.Event())
    return lease(Store(folder), "unit", attempt, process, is_wanted)


def die(folder, **options):
    """Leaves the lease as a process would that was killed a while ago."""
    leases = Store(folder / "leases")
    with take(folder, **options):
        left = leases.read_json("unit.json")
    leases.write_json("unit.json", left | {"time": time.time() - 60})


def test_a_second_process_waits_for_the_first_and_counts_no_death(tmp_path):
    asked, order = [], []

    def second():
        with take(tmp_path, is_wanted=lambda: asked.append(1) or True):
            order.append(Store(tmp_path).read_json("leases/unit.json")["deaths"])

    with take(tmp_path):
        (waiter := threading.Thread(target=second)).start()
        until(lambda: len(asked) >= 2, "it waits")
        with pytest.raises(Superseded), take(tmp_path, is_wanted=lambda: False):
            pass
        order.append("first")
    waiter.join()
    assert order == ["first", 0]


def test_work_that_keeps_killing_is_given_up_until_its_job_is_submitted_again(tmp_path):
    die(tmp_path)
    die(tmp_path)
    with pytest.raises(KeepsKilling, match="2 processes died"), take(tmp_path):
        pass
    with take(tmp_path, attempt=2):
        assert Store(tmp_path).read_json("leases/unit.json")["deaths"] == 0


def test_a_process_that_was_told_to_stop_is_no_death(tmp_path):
    (told := threading.Event()).set()
    for _ in range(3):
        die(tmp_path, stopping=told)
    assert Store(tmp_path).read_json("leases/unit.json")["deaths"] == 0


@pytest.mark.parametrize(
    ("error", "tries"), [(InputError("bad"), 1), (GrailError("broke"), 2), (OSError("away"), 12)]
)
def test_bad_input_is_tried_once_a_fault_twice_and_an_outage_is_waited_for(monkeypatch, error, tries):
    monkeypatch.setattr(consumer, "time", SimpleNamespace(sleep=lambda seconds: None))
    tried = []

    def work():
        tried.append(1)
        raise error

    with pytest.raises(type(error)):
        consumer.with_retries(work, CLUSTER)
    assert len(tried) == tries
