"""Serving one service, with health, reflection, and the interceptor that stands before every call."""

import hmac
import importlib
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from grail.core.errors import GrailError, InputError
from grail_services.layout import Service
from grail_services.monitoring import metrics
from grail_services.monitoring.logs import working_on
from grail_services.process import Process
from grail_services.rpc.channel import (
    JOB_KEY,
    Busy,
    Unauthenticated,
    check_wanted,
    server_credentials,
    set_status,
)
from grail_services.settings import is_loopback
from grail_services.storage.ids import JOB

SPARE_THREADS = 8  # for refusals, health and reflection, while every place is taken
MOST_CALLS = 2048  # past this, gRPC itself refuses

log = logging.getLogger(__name__)


class CallLimiter:
    """A bound on the calls that run at once, and on those that wait."""

    def __init__(self, service: str, running: int, waiting: int) -> None:
        self.capacity = running + waiting
        self._service, self._depth = service, metrics.QUEUE_DEPTH.labels(service)
        self._places, self._turns = threading.Semaphore(self.capacity), threading.Semaphore(running)

    @contextmanager
    def place(self) -> Iterator[None]:
        if not self._places.acquire(blocking=False):
            raise Busy(f"The {self._service} service is full. Try again after a pause.")
        try:
            yield
        finally:
            self._places.release()

    @contextmanager
    def turn(self, context: grpc.ServicerContext) -> Iterator[None]:
        with self._depth.track_inprogress():
            while not self._turns.acquire(timeout=0.5):
                check_wanted(context)
        try:
            check_wanted(context)
            yield
        finally:
            self._turns.release()


class CallInterceptor(grpc.ServerInterceptor):
    """Checks each call's token, queues it, turns its error into a status, and records it.

    It serves every method as a stream, which is the same on the wire. gRPC would otherwise read a whole
    request into memory before anything could refuse it.
    """

    def __init__(self, service: str, tokens: Sequence[str], limiters: Mapping[str, CallLimiter]) -> None:
        """`limiters` is by method. Reflection has none, since a tool holds it open while it calls."""
        self._service, self._limiters = service, limiters
        self._accepted = [f"Bearer {token}".encode() for token in tokens]
        for method in limiters:
            for code in ("OK", "INTERNAL", "UNAVAILABLE", "RESOURCE_EXHAUSTED"):
                metrics.REQUESTS.labels(service, method, code)

    def intercept_service(self, continuation: Callable[[Any], Any], details: Any) -> Any:
        handler = continuation(details)
        if handler is None or details.method.startswith("/grpc.health."):
            return handler
        method = details.method.rpartition("/")[2]
        return grpc.stream_stream_rpc_method_handler(
            lambda requests, context: self._call(method, handler, requests, context),
            response_serializer=handler.response_serializer,
        )

    def _call(self, method: str, handler: Any, requests: Iterator[bytes], context: Any) -> Iterator[Any]:
        started, code = time.monotonic(), grpc.StatusCode.CANCELLED
        headers = dict(context.invocation_metadata())
        job = headers.get(JOB_KEY, "")
        with working_on(job if re.fullmatch(JOB, job) else ""):
            try:
                self._authenticate(headers.get("authorization", ""))
                yield from self._replies(method, handler, requests, context)
                code = grpc.StatusCode.OK
            except GrailError as error:
                code = set_status(context, error)
            except grpc.RpcError:
                code = grpc.StatusCode.CANCELLED  # how a stream of requests says that its caller left
            except Exception as error:
                log.exception("%s failed.", method)
                fault = f"The {self._service} service failed with {type(error).__name__}. Its log says where."
                code = set_status(context, GrailError(fault))
            finally:
                self._record(method, code, context, time.monotonic() - started)

    def _authenticate(self, offered: str) -> None:
        if self._accepted and not any(hmac.compare_digest(offered.encode(), one) for one in self._accepted):
            raise Unauthenticated(
                f"The {self._service} service {'refused the token' if offered else 'needs a token'}. Give "
                "the cluster's with --token-file, or in the header 'authorization: Bearer TOKEN'."
            )

    def _replies(self, method: str, handler: Any, requests: Iterator[bytes], context: Any) -> Iterator[Any]:
        answer = handler.unary_unary or handler.unary_stream or handler.stream_unary or handler.stream_stream
        parsed = (_parse(handler, request) for request in requests)
        if method not in self._limiters:
            yield from answer(parsed, context)
            return
        with self._limiters[method].place():
            request = parsed if handler.request_streaming else next(parsed, None)
            if request is None:
                raise InputError("The call held no request, or one above the limit on messages.")
            with self._limiters[method].turn(context):
                replies = answer(request, context)
                for reply in replies if handler.response_streaming else [replies]:
                    yield reply
                    check_wanted(context)

    def _record(self, method: str, code: grpc.StatusCode, context: Any, seconds: float) -> None:
        if code is grpc.StatusCode.CANCELLED and context.time_remaining() < 0.05:
            code = grpc.StatusCode.DEADLINE_EXCEEDED
        metrics.REQUESTS.labels(self._service, method, code.name).inc()
        metrics.LATENCY.labels(self._service, method).observe(seconds)
        fields = {"method": method, "code": code.name, "seconds": round(seconds, 4)}
        log.info("Call", extra={"fields": fields})


def serve(
    process: Process,
    service: Service,
    servicer: object,
    port: int,
    running: int,
    own_limiters: Mapping[str, CallLimiter] = {},
) -> None:
    """Starts a server that answers `running` calls at once, apart from the methods of `own_limiters`."""
    cluster, name = process.cluster, f"{service.title()}Service"
    settings = cluster.grpc
    descriptor = importlib.import_module(f"grail.v1.{service}_pb2").DESCRIPTOR.services_by_name[name]
    limiters = dict.fromkeys(
        descriptor.methods_by_name, CallLimiter(service, running, settings.queue)
    ) | dict(own_limiters)
    server = grpc.server(
        ThreadPoolExecutor(sum(limiter.capacity for limiter in set(limiters.values())) + SPARE_THREADS),
        interceptors=[CallInterceptor(service, settings.tokens(), limiters)],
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
