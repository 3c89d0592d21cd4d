"""Running a cluster's processes: one role in this one, or all of them as its children.

Each role imports only the libraries that it needs.
"""

import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from http.client import HTTPConnection
from pathlib import Path
from typing import NoReturn

import tomli_w

from grail.core.errors import GrailError, InputError
from grail.lm.settings import model_settings
from grail_services.bus.connection import create_topics
from grail_services.bus.topics import TRAININGS, UNITS
from grail_services.layout import ROLES, SERVICES, Service
from grail_services.monitoring import metrics
from grail_services.process import Interrupts, Process
from grail_services.rpc.queue import CallQueue
from grail_services.rpc.server import serve
from grail_services.settings import Cluster
from grail_services.storage.store import ClusterStore

COORDINATOR_CALLS = 8
WATCHERS = 64
# A call passes between gRPC's threads a dozen times, and each waits this long for one that computes.
SWITCH_SECONDS = 0.0005
SILENT_SECONDS = 5  # at most, while the processes start
ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def run_service(process: Process, service: Service, port: int) -> NoReturn:
    if service in ("action", "persona", "game"):
        metrics.count_answers(service, 0, 0)
    servicer, running = _servicer(process, service)
    sys.setswitchinterval(SWITCH_SECONDS)
    watchers = {"WatchJob": CallQueue(service, WATCHERS, 0)} if service == "coordinator" else {}
    serve(process, service, servicer, port, running, watchers)
    process.run()


def run_worker(process: Process) -> NoReturn:
    """Runs a worker or, if that is the process's role, a learner."""
    from grail_services.jobs.resources import Connections
    from grail_services.jobs.worker import Worker
    from grail_services.training.consumers import RolloutConsumer

    connections = Connections.of(process.cluster)
    Worker(process, connections, TRAININGS if process.role == "learner" else UNITS).start()
    if process.role == "worker":
        RolloutConsumer(process, connections).start()
    process.run()


def _servicer(process: Process, service: Service) -> tuple[object, int]:
    """The object that answers a service's calls, and how many it answers at once."""
    cluster, running = process.cluster, process.cluster.grpc.concurrency
    if service in ("persona", "game"):
        from grail_services.client import Client
        from grail_services.stages.language import GameService, LanguageModels, PersonaService

        models = LanguageModels(cluster.models)
        answers = PersonaService(models) if service == "persona" else GameService(models, Client(cluster))
        return answers, 1 if models.is_in_process else running
    if service == "coordinator":
        from grail_services.jobs.coordinator import CoordinatorService
        from grail_services.jobs.resources import Connections

        coordinator = CoordinatorService(process, Connections.of(cluster))
        coordinator.start()
        return coordinator, max(running, COORDINATOR_CALLS)
    if service == "discriminator":
        from grail_services.jobs.resources import Connections
        from grail_services.training.consumers import RewardConsumer

        RewardConsumer(process, Connections.of(cluster)).start()
    module = "action" if service == "action" else "fitted"
    servicer = pkgutil.resolve_name(f"grail_services.stages.{module}:{service.title()}Service")
    return servicer(process, ClusterStore(cluster.store)), running


def with_models(cluster: Cluster, model: str | None, critic: str | None) -> Cluster:
    """The settings with the models that `up` was given."""
    from grail.jobs.resources import critic_settings

    given = {"persona": model_settings(model)} if model else {}
    if critic or (model and not cluster.models.critic):
        given["critic"] = critic_settings(critic)
    return cluster.model_copy(update={"models": cluster.models.model_copy(update=given)})


class _Child:
    def __init__(self, words: list[str], host: str, metrics_port: int, settings: Path) -> None:
        self.name, self._probe = words[-1], (host, metrics_port)
        self._command = [sys.executable, "-m", "grail", "cluster", *words, "--cluster", str(settings)]
        self._command += ["--metrics-port", str(metrics_port)]
        self.start()

    def start(self) -> None:
        self.process = subprocess.Popen(self._command)

    def is_ready(self) -> bool:
        connection = HTTPConnection(*self._probe, timeout=5)
        try:
            connection.request("GET", "/readyz")
            return connection.getresponse().status == 200
        except OSError:
            return False
        finally:
            connection.close()


def run_everything(cluster: Cluster, workers: int) -> None:
    """Starts every process on this machine. One that ends is started again, unless it never got ready."""
    cluster.check_exposure()
    host = ANY_ADDRESS.get(cluster.host, cluster.host)
    roles = [*(["serve", service] for service in SERVICES), ["learner"], *[["worker"]] * workers]
    ports = [cluster.metrics_port(ROLES[0]) + number for number in range(len(roles))]
    _check_free(cluster.host, [*map(cluster.port, SERVICES), *ports])
    print(f"Connecting to Kafka at {', '.join(cluster.kafka.brokers)}, and creating its topics…", flush=True)
    create_topics(cluster.kafka)
    ClusterStore(cluster.store)
    interrupts = Interrupts(signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
    named_host = f"[{host}]" if ":" in host else host
    addresses = {service: f"{named_host}:{cluster.port(service)}" for service in SERVICES}
    children: list[_Child] = []
    with tempfile.TemporaryDirectory() as folder:
        settings = Path(folder, "cluster.toml")
        values = cluster.model_dump(mode="json", exclude_none=True) | {
            "addresses": addresses | cluster.addresses
        }
        settings.write_text(tomli_w.dumps(values), encoding="utf-8")
        try:
            for words, port in zip(roles, ports, strict=True):
                children.append(_Child(words, host, port, settings))
            print(f"Starting {len(children)} processes, which load their libraries and models…", flush=True)
            if _become_ready(children, interrupts):
                print(
                    f"Ready. Coordinator: {values['addresses']['coordinator']}. Metrics: ports "
                    f"{ports[0]} to {ports[-1]}.",
                    flush=True,
                )
            _keep_running(children, interrupts)
        finally:
            for child in children:
                child.process.terminate()
            for child in children:
                child.process.wait()


def _check_free(host: str, ports: list[int]) -> None:
    """Refuses ports that are taken, or another cluster's processes would answer our probes."""
    for port in ports:
        try:
            socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            ).close()
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}. Is a cluster up already? Give another --first-port."
            ) from error


def _become_ready(children: list[_Child], interrupts: Interrupts) -> bool:
    waiting, began = children, time.monotonic()
    said = began
    while waiting and not interrupts.comes_within(0.5):
        if ended := [child.name for child in children if child.process.poll() is not None]:
            raise GrailError(f"The {ended[0]} process could not start, for the reason above.")
        before, waiting = len(waiting), [child for child in waiting if not child.is_ready()]
        if waiting and (len(waiting) < before or time.monotonic() - said >= SILENT_SECONDS):
            said, names = time.monotonic(), ", ".join(dict.fromkeys(child.name for child in waiting))
            count = f"{len(children) - len(waiting)} of {len(children)}"
            print(f"{count} ready after {said - began:.0f} s. Waiting for: {names}.", flush=True)
    return not waiting


def _keep_running(children: list[_Child], interrupts: Interrupts) -> None:
    while not interrupts.comes_within(2):
        for child in children:
            if child.process.poll() is not None:
                print(
                    f"The {child.name} process ended with {child.process.returncode}. Starting it again.",
                    flush=True,
                )
                child.start()
