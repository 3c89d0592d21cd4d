"""Serving one service, with health and reflection."""

import importlib
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from grail.core.errors import InputError
from grail_services.layout import Service
from grail_services.process import Process
from grail_services.rpc.gate import Gate
from grail_services.rpc.guard import Guard
from grail_services.rpc.tls import server_credentials
from grail_services.settings import is_loopback

SPARE_THREADS = 8  # for refusals, health and reflection, while every place is taken
MOST_CALLS = 2048  # past this, gRPC itself refuses

log = logging.getLogger(__name__)


def serve(
    process: Process,
    service: Service,
    servicer: object,
    port: int,
    running: int,
    own_gates: Mapping[str, Gate] = {},
) -> None:
    """`running` calls are answered at once. The methods of `own_gates` are counted apart."""
    cluster, name = process.cluster, f"{service.title()}Service"
    settings = cluster.grpc
    descriptor = importlib.import_module(f"grail.v1.{service}_pb2").DESCRIPTOR.services_by_name[name]
    gates = dict.fromkeys(descriptor.methods_by_name, Gate(service, running, settings.queue)) | dict(
        own_gates
    )
    server = grpc.server(
        ThreadPoolExecutor(sum(gate.capacity for gate in set(gates.values())) + SPARE_THREADS),
        interceptors=[Guard(service, settings.tokens(), gates)],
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
