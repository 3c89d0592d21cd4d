"""Serving one service, with health, reflection, and the interceptor that stands before every call."""

import importlib
import logging
import re
import time
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from grail.core.errors import GrailError, InputError
from grail.lm.usage import meter
from grail_services.layout import Service
from grail_services.monitoring import metrics
from grail_services.monitoring.logs import holding, job_id, working_on
from grail_services.process import Process
from grail_services.rpc.channel import JOB_KEY, server_credentials, set_status
from grail_services.rpc.cores import HomeCore
from grail_services.rpc.queue import Answer, CallQueue
from grail_services.rpc.spending import ALLOWANCE_KEY, CallAccount, paying
from grail_services.rpc.tokens import ANYONE, NEEDED, Gate, caller
from grail_services.settings import is_loopback
from grail_services.storage.ids import JOB
from grail_services.storage.space import StoreFull, is_full, note_outage

SPARE_THREADS = 8  # for refusals, health and reflection, while every place is taken
MOST_CALLS = 2048  # past this, gRPC itself refuses
SMALL_BYTES = 4096  # a request up to this size may share a batch

log = logging.getLogger(__name__)


class Batching(NamedTuple):
    """How a method answers small requests together. A servicer lists these by method, as `batching`."""

    key: Callable[[Any], Hashable]  # the same for requests that can share a batch. None for one that cannot.
    answer: Answer


class CallInterceptor(grpc.ServerInterceptor):
    """Checks each call's token, queues it, turns its error into a status, and records it.

    It serves every method as a stream, which is the same on the wire. gRPC would otherwise read a whole
    request into memory before anything could refuse it.
    """

    def __init__(
        self, service: str, gate: Gate, queues: Mapping[str, CallQueue], batching: Mapping[str, Batching]
    ) -> None:
        """`queues` is by method. Reflection has none, since a tool holds it open while it calls."""
        self._service, self._gate, self._queues, self._batching = service, gate, queues, batching
        self._home = HomeCore()
        metrics.DAMAGED.labels("tokens").set_function(gate.faulty_files)
        for method in queues:
            for code in ("OK", "INTERNAL", "UNAVAILABLE", "RESOURCE_EXHAUSTED"):
                metrics.REQUESTS.labels(service, method, code)

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        self._home.join()  # gRPC's one thread for all events runs this
        handler = continuation(details)
        if handler is None or details.method.startswith("/grpc.health."):
            return handler
        method = details.method.rpartition("/")[2]
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._call(method, handler, requests, context),
            response_serializer=handler.response_serializer,
        )

    def _call(self, method: str, handler: Any, requests: Iterator[bytes], context: Any) -> Iterator[Any]:
        started, code, who, account = time.monotonic(), grpc.StatusCode.CANCELLED, ANYONE, None
        headers = dict(context.invocation_metadata())
        job = headers.get(JOB_KEY, "")
        with working_on(job if re.fullmatch(JOB, job) else ""):
            try:
                who = self._gate.identify(self._service, headers.get("authorization", ""))
                who.require(NEEDED.get(method, "admin"), method)
                account = CallAccount(headers.get(ALLOWANCE_KEY, ""), who.name)
                with holding(caller, who), holding(paying, account), holding(meter, account.meter):
                    yield from self._replies(method, handler, requests, context)
                code = grpc.StatusCode.OK
            except GrailError as error:
                code = set_status(context, error)
            except grpc.RpcError:
                code = grpc.StatusCode.CANCELLED  # how a stream of requests says that its caller left
            except Exception as error:
                code = set_status(context, self._explained(method, error))
            finally:
                if account and (usage := account.trailers()):
                    context.set_trailing_metadata([*(context.trailing_metadata() or ()), *usage])
                self._record(method, code, context, time.monotonic() - started, who.name)

    def _explained(self, method: str, error: Exception) -> GrailError:
        if is_full(error):
            note_outage(error)
            return StoreFull()
        log.error("%s failed.", method, exc_info=error)
        name = type(error).__name__
        return GrailError(f"The {self._service} service failed with {name}. Its log says where.")

    def _replies(self, method: str, handler: Any, requests: Iterator[bytes], context: Any) -> Iterator[Any]:
        answer = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        request: Any = (_parse(handler, one) for one in requests)
        if (queue := self._queues.get(method)) is None:
            yield from answer(request, context)
            return
        who = caller.get()
        # Those who share the cluster's token are told apart by their jobs, or else by their connections.
        with queue.place(who.name if who.is_named else job_id.get() or context.peer(), context) as call:
            if not handler.request_streaming:
                if (raw := next(requests, None)) is None:
                    raise InputError("The call held no request, or one above the limit on messages.")
                request, call.is_small = _parse(handler, raw), len(raw) <= SMALL_BYTES
                del raw
            batching = self._batching.get(method) if call.is_small and not job_id.get() else None
            if batching and (key := batching.key(request)) is not None:
                self._home.join()
                yield queue.reply_in_batch(call, key, request, partial(self._batch, batching.answer))
                return
            self._home.leave()
            if handler.response_streaming:
                yield from queue.replies(call, lambda: answer(request, context))
            else:
                yield queue.reply(call, lambda: answer(request, context))

    def _batch(self, answer: Answer, requests: Sequence[Any]) -> Sequence[Any]:
        self._home.leave()
        replies = answer(requests)
        self._home.note_batch(len(requests))
        self._home.join()
        return replies

    def _record(self, method: str, code: grpc.StatusCode, context: Any, seconds: float, who: str) -> None:
        if code is grpc.StatusCode.CANCELLED and context.time_remaining() < 0.05:
            code = grpc.StatusCode.DEADLINE_EXCEEDED
        metrics.REQUESTS.labels(self._service, method, code.name).inc()
        metrics.LATENCY.labels(self._service, method).observe(seconds)
        fields = {"method": method, "code": code.name, "seconds": round(seconds, 4), "caller": who or None}
        log.info("Call", extra={"fields": fields})


def serve(
    process: Process,
    service: Service,
    servicer: object,
    port: int,
    running: int,
    own_queues: Mapping[str, CallQueue] = {},
) -> None:
    """Starts a server that answers `running` calls at once, apart from the methods of `own_queues`.

    A servicer whose work is all in this process says so with `computes`.
    """
    cluster, name = process.cluster, f"{service.title()}Service"
    settings, computes = cluster.grpc, getattr(servicer, "computes", False)
    descriptor = importlib.import_module(f"grail.v1.{service}_pb2").DESCRIPTOR.services_by_name[name]
    shared = CallQueue(service, running, settings.queue, settings.queue_seconds, computes=computes)
    queues = dict.fromkeys(descriptor.methods_by_name, shared) | dict(own_queues)
    server = grpc.server(
        ThreadPoolExecutor(sum(queue.most_calls for queue in set(queues.values())) + SPARE_THREADS),
        interceptors=[CallInterceptor(service, Gate(settings), queues, getattr(servicer, "batching", {}))],
        maximum_concurrent_rpcs=MOST_CALLS,
        options=[
            ("grpc.max_receive_message_length", settings.max_message_bytes),
            ("grpc.so_reuseport", 0),
            # With the probe, gRPC buffers megabytes of each call that is about to be refused.
            ("grpc.http2.bdp_probe", 0),
            ("grpc.http2.min_ping_interval_without_data_ms", 30_000),
            # Clients then look the name up again, and find new replicas.
            ("grpc.max_connection_age_ms", 120_000),
        ],
    )
    getattr(importlib.import_module(f"grail.v1.{service}_pb2_grpc"), f"add_{name}Servicer_to_server")(
        servicer, server
    )
    healthy = health.HealthServicer()
    healthy.set(descriptor.full_name, health_pb2.HealthCheckResponse.SERVING)
    health_pb2_grpc.add_HealthServicer_to_server(healthy, server)
    reflection.enable_server_reflection(
        [descriptor.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server
    )
    _listen(server, process, port)
    server.start()

    def stop() -> None:
        process.stopping.wait()
        healthy.enter_graceful_shutdown()
        server.stop(settings.grace_seconds).wait()

    process.start(stop, awaited=True)


def _parse(handler: Any, request: bytes) -> Any:
    try:
        return handler.request_deserializer(request)
    except DecodeError as error:
        raise InputError("The request is not the message that this method takes.") from error


def _listen(server: grpc.Server, process: Process, port: int) -> None:
    host, settings = process.cluster.host, process.cluster.grpc
    address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    try:
        if settings.tls:
            server.add_secure_port(address, server_credentials(settings))
        else:
            server.add_insecure_port(address)
    except RuntimeError as error:
        raise InputError(
            f"Cannot listen on {address}. Check that the port is free, or give --port."
        ) from error
    if not settings.tls and not is_loopback(host):
        log.warning("TLS is off, so tokens and data cross the network in the clear.")
    log.info("Listening on %s.", address)
