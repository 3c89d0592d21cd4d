"""The commands that keep running: `serve`, `worker`, `learner`, `train` and `up`."""

from typing import TYPE_CHECKING, Annotated

import typer

from grail.cli import options
from grail.cli.options import Seed
from grail_services.cli.options import MetricsPort, server_flags, taking
from grail_services.cli.training import MakeJob, training_flags
from grail_services.layout import Service

if TYPE_CHECKING:
    from grail_services.settings import Cluster

app = typer.Typer()


@app.command()
@taking(server_flags)
def up(
    cluster: "Cluster",
    workers: Annotated[int, typer.Option(min=1, max=64, help="How many workers to start.")] = 2,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="For personas and games, as 'grail game' takes it.")
    ] = None,
    critic: options.Critic = None,
) -> None:
    """Start every process on this machine, given a Kafka broker. Ctrl-C stops them."""
    from grail_services.up import run_everything, with_models

    run_everything(with_models(cluster, model, critic), workers)


@app.command()
@taking(server_flags)
def serve(
    cluster: "Cluster",
    service: Annotated[Service, typer.Argument(metavar="SERVICE", help="Which one to run.")],
    port: Annotated[
        int | None, typer.Option(min=1, max=65_535, help="By default, that of its address.")
    ] = None,
    metrics_port: MetricsPort = None,
) -> None:
    """Run one of the six services, or the coordinator."""
    from grail_services.process import Process
    from grail_services.roles import run_service

    run_service(Process(cluster, service, metrics_port), service, port or cluster.port(service))


@app.command()
@taking(server_flags)
def worker(cluster: "Cluster", metrics_port: MetricsPort = None) -> None:
    """Run the units of jobs, and score batches for training. Start as many as you like."""
    from grail_services.process import Process
    from grail_services.roles import run_worker

    run_worker(Process(cluster, "worker", metrics_port))


@app.command()
@taking(server_flags)
def learner(cluster: "Cluster", metrics_port: MetricsPort = None) -> None:
    """Take the training jobs that are submitted, one at a time."""
    from grail_services.process import Process
    from grail_services.roles import run_learner

    run_learner(Process(cluster, "learner", metrics_port))


@app.command()
@taking(training_flags, server_flags)
def train(make_job: MakeJob, cluster: "Cluster", seed: Seed = 0, metrics_port: MetricsPort = None) -> None:
    """Submit a training job, and be its learner. Run it again to resume."""
    from grail_services.process import Process

    process = Process(cluster, "learner", metrics_port, exit_code_if_told=1)
    from grail_services.jobs.order import Site
    from grail_services.training.own_learner import learn

    site = Site.of(cluster)
    job = make_job(site.client.coordinator)
    job.own_learner = True
    learn(process, site, site.client.coordinator.submit(job, seed))
