"""What stands before every call, on a real server whose answers a test holds back."""

import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import grpc
import pytest

from grail.core.errors import GrailError, InputError, NotFound, Unavailable, Unsupported
from grail.v1 import game_pb2, game_pb2_grpc
from grail_services.rpc.channel import Channel
from grail_services.rpc.server import serve
from grail_services.settings import Cluster
from tests.cluster.processes import until
from tools.broker import free_ports

DESCRIBE = game_pb2.DescribeSimulatorRequest()


class Scripted:
    def __init__(self):
        self.go, self.begun, self.pieces, self.error = threading.Event(), 0, 0, None

    def DescribeSimulator(self, request, context):
        self.begun += 1
        if self.error:
            raise self.error
        self.go.wait()
        return game_pb2.DescribeSimulatorResponse()

    def Play(self, request, context):
        while True:
            self.pieces += 1
            yield game_pb2.PlayResponse()
            time.sleep(0.01)


@contextmanager
def serving(**grpc_settings):
    cluster = Cluster(first_port=free_ports(7), grpc={"queue": 1, "patience_seconds": 0, **grpc_settings})
    process = SimpleNamespace(cluster=cluster, stopping=threading.Event())
    process.start = lambda work, awaited: threading.Thread(target=work).start()
    servicer = Scripted()
    serve(process, "game", servicer, cluster.port("game"), running=1)
    with grpc.insecure_channel(cluster.address("game")) as channel:
        try:
            yield SimpleNamespace(
                servicer=servicer,
                stub=game_pb2_grpc.GameServiceStub(channel),
                channel=channel,
                **vars(process),
            )
        finally:
            servicer.go.set()
            process.stopping.set()


@pytest.mark.parametrize(
    ("error", "code"),
    [
        (InputError("bad"), "INVALID_ARGUMENT"),
        (NotFound("none"), "NOT_FOUND"),
        (Unsupported("cannot"), "FAILED_PRECONDITION"),
        (Unavailable("later"), "UNAVAILABLE"),
        (GrailError("broke"), "INTERNAL"),
    ],
)
def test_each_error_has_its_code_and_comes_back_as_itself(error, code):
    with serving() as server:
        server.servicer.error = error
        assert server.stub.DescribeSimulator.future(DESCRIBE).code().name == code
        with pytest.raises(GrailError, match=str(error)) as raised:
            Channel(server.cluster, "game").call("DescribeSimulator", DESCRIBE)
        assert type(raised.value) is type(error)


def test_a_fault_of_ours_tells_the_caller_only_its_type():
    with serving() as server:
        server.servicer.error = KeyError("someone else's data")
        call = server.stub.DescribeSimulator.future(DESCRIBE)
        assert (
            call.code().name == "INTERNAL" and "KeyError" in call.details() and "else" not in call.details()
        )


def test_a_call_whose_deadline_passes_in_the_queue_never_runs():
    with serving() as server:
        first = server.stub.DescribeSimulator.future(DESCRIBE)
        until(lambda: server.servicer.begun, "the first call runs")
        assert server.stub.DescribeSimulator.future(DESCRIBE, timeout=0.3).code().name == "DEADLINE_EXCEEDED"
        time.sleep(0.3)  # for the server to learn of it
        server.servicer.go.set()
        assert first.code().name == "OK"
        until(lambda: server.stub.DescribeSimulator.future(DESCRIBE).code().name == "OK", "its place is free")
        assert server.servicer.begun == 2


def test_cancelling_a_stream_ends_its_work_and_frees_its_turn():
    with serving() as server:
        server.servicer.go.set()
        stream = server.stub.Play(game_pb2.PlayRequest())
        next(stream)
        stream.cancel()
        server.stub.DescribeSimulator(DESCRIBE, timeout=60)
        pieces = server.servicer.pieces
        time.sleep(0.1)
        assert server.servicer.pieces == pieces


def test_a_message_that_is_too_large_or_not_protobuf_is_refused():
    with serving(max_message_megabytes=2) as server:
        raw = server.channel.unary_unary("/grail.v1.GameService/DescribeSimulator")
        assert raw.future(b"\xff\xff").code().name == "INVALID_ARGUMENT"
        assert raw.future(b"\0" * 3 * 2**20).code().name == "RESOURCE_EXHAUSTED"
        assert not server.servicer.begun


def test_a_graceful_stop_answers_what_has_begun_and_takes_no_more():
    with serving() as server:
        begun = server.stub.DescribeSimulator.future(DESCRIBE)
        until(lambda: server.servicer.begun, "the call runs")
        server.stopping.set()
        until(
            lambda: server.stub.DescribeSimulator.future(DESCRIBE, timeout=0.2).code().name == "UNAVAILABLE",
            "it refuses",
        )
        server.servicer.go.set()
        assert begun.code().name == "OK"
