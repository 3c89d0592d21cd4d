"""Calling one service, and waiting for it while it is down or full."""

import importlib
import logging
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import grpc
import tenacity
from grpc_health.v1 import health_pb2, health_pb2_grpc

from grail.core.errors import Unavailable
from grail_services.layout import Service
from grail_services.monitoring.logs import job_id
from grail_services.rpc.status import JOB_KEY, as_error
from grail_services.rpc.tls import channel_credentials
from grail_services.settings import Cluster

Reply = TypeVar("Reply")
log = logging.getLogger(__name__)


class Channel:
    """Every method can be repeated safely, so a failed call is made again from its start."""

    def __init__(self, cluster: Cluster, service: Service) -> None:
        self.settings, address = cluster.grpc, cluster.address(service)
        self._where = f"the {service} service at {address}"
        options = [
            ("grpc.max_send_message_length", self.settings.max_message_bytes),
            ("grpc.max_receive_message_length", self.settings.max_message_bytes),
            ("grpc.lb_policy_name", "round_robin"),
            ("grpc.initial_reconnect_backoff_ms", 200),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.dns_min_time_between_resolutions_ms", 2000),
            ("grpc.keepalive_time_ms", 60_000),
            ("grpc.http2.max_pings_without_data", 0),
            ("grpc.enable_http_proxy", 0),
        ]
        if self.settings.tls:
            if self.settings.server_name:
                options.append(("grpc.ssl_target_name_override", self.settings.server_name))
            self._channel = grpc.secure_channel(address, channel_credentials(self.settings), options)
        else:
            self._channel = grpc.insecure_channel(address, options)
        self._headers = [("authorization", f"Bearer {token}") for token in self.settings.tokens()[:1]]
        stubs = importlib.import_module(f"grail.v1.{service}_pb2_grpc")
        self._stub = getattr(stubs, f"{service.title()}ServiceStub")(self._channel)

    def call(self, method: str, request: Any) -> Any:
        return self.patiently(lambda: self.start(method, request))

    def collect(self, method: str, request: Any) -> list[Any]:
        return self.patiently(lambda: list(self.start(method, request)))

    def check_health(self) -> None:
        check = health_pb2_grpc.HealthStub(self._channel).Check

        def serving() -> None:
            if (
                check(health_pb2.HealthCheckRequest(), timeout=30).status
                != health_pb2.HealthCheckResponse.SERVING
            ):
                raise Unavailable(f"{self._where.capitalize()} is stopping.")

        self.patiently(serving)

    def start(self, method: str, request: Any | Iterator[Any]) -> Any:
        """For use within `patiently`."""
        headers = [*self._headers, *([(JOB_KEY, job)] if (job := job_id.get()) else [])]
        return getattr(self._stub, method)(request, timeout=self.settings.deadline_seconds, metadata=headers)

    def patiently(self, work: Callable[[], Reply]) -> Reply:
        def translated() -> Reply:
            try:
                return work()
            except grpc.RpcError as failure:
                raise as_error(failure, self._where) from None

        def say_once(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 5:
                log.warning("Waiting for %s, which is down or full.", self._where)

        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Unavailable),
            stop=tenacity.stop_after_delay(self.settings.patience_seconds),
            wait=tenacity.wait_random_exponential(0.1, max=2),
            before_sleep=say_once,
            reraise=True,
        )(translated)

    def close(self) -> None:
        self._channel.close()
