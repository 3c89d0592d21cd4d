"""`grail cluster submit`, with a command for each kind of job."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grail.cli import games, options, personas, simulation
from grail.cli.options import OverrideAudit, Overwrite, Seed
from grail_services.cli.options import (
    MakeJob,
    Model,
    Out,
    OwnData,
    Wait,
    client_flags,
    taking,
    training_flags,
)
from grail_services.layout import MOST_ANSWER_TOKENS, MOST_ATTEMPTS

if TYPE_CHECKING:
    from grail_services.settings import Cluster

app = typer.Typer(
    help="Upload a job's inputs, and start it. The same command is the same job.", no_args_is_help=True
)

MOST = 2**32 - 1  # that a job's fields hold


@app.command()
@taking(client_flags)
def simulate(
    cluster: "Cluster",
    model: Model,
    data: OwnData = None,
    scenario: simulation.Scenarios = None,
    people: Annotated[int | None, typer.Option(min=1, max=MOST, help="How many to simulate.")] = None,
    batch_size: Annotated[
        int | None, typer.Option(min=1, max=MOST, help="People in a unit. It changes no draw.")
    ] = None,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    out: Out = None,
    wait: Wait = False,
    overwrite: Overwrite = False,
) -> None:
    """As 'grail simulate'."""
    from grail_services.cli.following import reach, see_off
    from grail_services.client.requests import simulation_job

    coordinator = reach(cluster, out, overwrite=overwrite)
    job = simulation_job(
        coordinator,
        model,
        data,
        scenario=scenario or (),
        people=people,
        batch_size=batch_size,
        override_audit=override_audit,
    )
    see_off(coordinator, coordinator.submit(job, seed), out, wait=wait, overwrite=overwrite)


@app.command()
@taking(training_flags, client_flags)
def train(
    make_job: MakeJob,
    cluster: "Cluster",
    seed: Seed = 0,
    out: Out = None,
    wait: Wait = False,
    overwrite: Overwrite = False,
) -> None:
    """As 'grail train'. A 'grail cluster learner' takes it."""
    from grail_services.cli.following import reach, see_off

    coordinator = reach(cluster, out, overwrite=overwrite)
    see_off(coordinator, coordinator.submit(make_job(coordinator), seed), out, wait=wait, overwrite=overwrite)


@app.command()
@taking(client_flags)
def game(
    cluster: "Cluster",
    study: games.Study,
    method: games.Methods = None,
    pool: games.Pool = None,
    personas: games.Bank = None,
    people: Annotated[
        int | None, typer.Option(min=1, max=MOST, help="Use this many people from each pool.")
    ] = None,
    mapping: options.MappingFile = None,
    grounding: games.Grounding = True,
    consistency: games.Consistency = True,
    ablation: games.Ablation = False,
    sensitivity: games.Sensitivity = False,
    versus: games.Versus = None,
    versus_pool: games.VersusPool = None,
    seed: Seed = 0,
    out: Out = None,
    wait: Wait = False,
    overwrite: Overwrite = False,
) -> None:
    """As 'grail game', on the cluster's persona and critic models."""
    from grail.v1.coordinator_pb2 import GameJob
    from grail_services.cli.following import reach, see_off
    from grail_services.client.requests import file_id, file_or_example

    coordinator = reach(cluster, out, overwrite=overwrite)
    job = GameJob(
        study=file_or_example(coordinator, study),
        methods=method,
        pool_id=file_id(coordinator, pool),
        bank_id=file_id(coordinator, personas),
        mapping_id=file_id(coordinator, mapping),
        people=people,
        no_grounding=not grounding,
        no_consistency=not consistency,
        ablation=ablation,
        sensitivity=sensitivity,
        versus=file_or_example(coordinator, versus),
        versus_pool_id=file_id(coordinator, versus_pool),
    )
    see_off(coordinator, coordinator.submit(job, seed), out, wait=wait, overwrite=overwrite)


@app.command("personas")
@taking(client_flags)
def make_personas(
    cluster: "Cluster",
    count: Annotated[int, typer.Option(min=1, max=MOST, help="How many personas the bank should hold.")],
    extend: Annotated[
        Path | None, typer.Option(metavar="BANK", help="A bank whose personas are kept.")
    ] = None,
    interview: personas.Interview = None,
    answer_tokens: Annotated[
        int, typer.Option(min=1, max=MOST_ANSWER_TOKENS, help="The longest answer in the interview.")
    ] = 200,
    attempts: Annotated[
        int, typer.Option(min=1, max=MOST_ATTEMPTS, help="Draws allowed for each answer.")
    ] = 8,
    seed: Seed = 0,
    out: Out = None,
    wait: Wait = False,
    overwrite: Overwrite = False,
) -> None:
    """As 'grail personas generate'. The results hold personas.jsonl."""
    from grail.v1.coordinator_pb2 import PersonasJob
    from grail_services.cli.following import reach, see_off
    from grail_services.client.requests import file_id

    coordinator = reach(cluster, out, overwrite=overwrite)
    files = {"bank_id": file_id(coordinator, extend), "interview_id": file_id(coordinator, interview)}
    job = PersonasJob(count=count, answer_tokens=answer_tokens, attempts=attempts, **files)
    see_off(coordinator, coordinator.submit(job, seed), out, wait=wait, overwrite=overwrite)


@app.command("job")
@taking(client_flags)
def any_job(
    cluster: "Cluster",
    kind: Annotated[str, typer.Argument(metavar="KIND", help="A kind of job that the cluster has.")],
    request: Annotated[str, typer.Argument(metavar="JSON", help="Its fields, with the ids of uploads.")],
    seed: Seed = 0,
    out: Out = None,
    wait: Wait = False,
    overwrite: Overwrite = False,
) -> None:
    """Any kind of job, from its request as JSON."""
    from grail.v1.coordinator_pb2 import AnyJob
    from grail_services.cli.following import reach, see_off

    coordinator, job = reach(cluster, out, overwrite=overwrite), AnyJob(kind=kind, request_json=request)
    see_off(coordinator, coordinator.submit(job, seed), out, wait=wait, overwrite=overwrite)
