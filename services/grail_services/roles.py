"""What each kind of process runs. A role imports its own libraries, once its probes are up."""

import pkgutil
from typing import NoReturn

from grail_services.layout import Service
from grail_services.monitoring import metrics
from grail_services.process import Process

COORDINATOR_CALLS = 8
WATCHERS = 64


def run_service(process: Process, service: Service, port: int) -> NoReturn:
    from grail_services.rpc.gate import Gate
    from grail_services.rpc.server import serve

    if service in ("action", "persona", "game"):
        metrics.count_answers(service, 0, 0)
    servicer, running = _servicer(process, service)
    watchers = {"WatchJob": Gate(service, WATCHERS, 0)} if service == "coordinator" else {}
    serve(process, service, servicer, port, running, watchers)
    process.run()


def run_worker(process: Process) -> NoReturn:
    from grail_services.bus.topics import UNITS
    from grail_services.jobs.kinds import WORKERS_KINDS, order_class
    from grail_services.jobs.order import Site
    from grail_services.jobs.worker import Worker
    from grail_services.training.scorer import Scorer

    for kind in WORKERS_KINDS:
        order_class(kind)
    site = Site.of(process.cluster)
    Worker(process, site, UNITS).start()
    Scorer(process, site).start()
    process.run()


def run_learner(process: Process) -> NoReturn:
    from grail_services.bus.topics import TRAININGS
    from grail_services.jobs.kinds import order_class
    from grail_services.jobs.order import Site
    from grail_services.jobs.worker import Worker

    order_class("training")
    Worker(process, Site.of(process.cluster), TRAININGS).start()
    process.run()


def _servicer(process: Process, service: Service) -> tuple[object, int]:
    """With the number of calls that it answers at once."""
    cluster, running = process.cluster, process.cluster.grpc.concurrency
    if service in ("persona", "game"):
        from grail_services.stages.game import GameService
        from grail_services.stages.language_models import LanguageModels
        from grail_services.stages.persona import PersonaService

        models = LanguageModels(cluster.models)
        kind = PersonaService if service == "persona" else GameService
        return kind(models), 1 if models.is_in_process else running
    if service in ("coordinator", "discriminator"):
        from grail_services.jobs.order import Site

        site = Site.of(cluster)
        if service == "coordinator":
            from grail_services.jobs.coordinator import CoordinatorService

            return CoordinatorService(process, site), max(running, COORDINATOR_CALLS)
        from grail_services.stages.discriminator import DiscriminatorService
        from grail_services.training.judge import Judge

        Judge(process, site).start()
        return DiscriminatorService(process, site.storage), running
    from grail_services.storage.storage import Storage

    servicer = pkgutil.resolve_name(f"grail_services.stages.{service}:{service.title()}Service")
    return servicer(process, Storage(cluster.store)), running
