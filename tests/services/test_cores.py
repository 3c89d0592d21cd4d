"""The threads that carry a crowd of small calls share one core, and a model's work never has to."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest

from grail.v1 import action_pb2_grpc
from grail.v1.action_pb2 import PredictChoicesRequest, PredictChoicesResponse
from grail_services.monitoring import metrics
from grail_services.rpc import cores
from grail_services.rpc.server import Batching, serve
from grail_services.settings import Cluster
from tests.cluster.processes import until
from tests.services.in_process import Threads
from tools.broker import free_ports

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="It needs two cores, on Linux."
)


def test_a_thread_stays_on_one_core_only_just_after_a_crowd(monkeypatch):
    home, clock, allowed = cores.HomeCore(), [0], os.sched_getaffinity(0)
    monkeypatch.setattr(cores, "time", SimpleNamespace(monotonic=lambda: clock[0]))

    def after(step):
        return thread.submit(lambda: (step(), os.sched_getaffinity(0))[1]).result()

    with ThreadPoolExecutor(1) as thread:
        home.note_batch(cores.CROWD - 1)
        assert after(home.join) == allowed
        home.note_batch(cores.CROWD)
        assert len(one := after(home.join)) == 1 and one < allowed
        assert after(home.leave) == allowed and after(home.join) == one
        clock[0] += cores.STAY_SECONDS
        assert after(home.join) == allowed
    assert os.sched_getaffinity(0) == allowed


def test_a_service_answers_on_every_core_though_its_calls_wait_on_one(monkeypatch):
    monkeypatch.setattr(cores, "STAY_SECONDS", 3600)
    go, at_work, waiting = threading.Event(), [], []

    def key(request):
        waiting.append(os.sched_getaffinity(0))
        return None if request.model.model else "shared"

    def answer(requests):
        go.wait()
        at_work.append(os.sched_getaffinity(0))
        return [PredictChoicesResponse()] * len(requests)

    servicer = action_pb2_grpc.ActionServiceServicer()
    servicer.PredictChoices = lambda request, context: answer([request])[0]
    servicer.batching = {"PredictChoices": Batching(key, answer)}
    process = Threads(Cluster(), "action")
    serve(process, "action", servicer, port := free_ports(), running=2)
    with grpc.insecure_channel(f"127.0.0.1:{port}", [("grpc.enable_http_proxy", 0)]) as channel:
        call = action_pb2_grpc.ActionServiceStub(channel).PredictChoices
        for request in [PredictChoicesRequest()] * 2 + [PredictChoicesRequest(model={"model": "alone"})]:
            go.clear()
            calls = [call.future(request) for _ in range(30)]
            until(lambda: metrics.QUEUE_DEPTH.labels("action")._value.get() >= 15, "a crowd waits", 60)
            go.set()
            assert all(one.code() == grpc.StatusCode.OK for one in calls)
    process.stopping.set()
    assert any(len(one) == 1 for one in waiting)
    assert all(one == os.sched_getaffinity(0) for one in at_work)
