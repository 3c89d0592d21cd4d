"""The other client commands: `status`, `cancel`, `fetch`, `upload`, `deploy` and `check`."""

import json
from typing import TYPE_CHECKING, Annotated

import typer

from grail.cli.options import Data, OutFolder, Overwrite
from grail.core.errors import InputError
from grail_services.cli.arguments import JobId, Model, OwnData, Wait
from grail_services.cli.options import client_flags, taking

if TYPE_CHECKING:
    from grail_services.settings import Cluster

app = typer.Typer()


@app.command()
@taking(client_flags)
def status(
    cluster: "Cluster",
    job: Annotated[str | None, typer.Argument(metavar="[JOB]", help="Without one, the newest jobs.")] = None,
    wait: Wait = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show how far a job has come."""
    from grail_services.cli.following import follow, reach, state, summary

    if wait and not job:
        raise InputError("Say which job to wait for.")
    coordinator = reach(cluster)
    jobs = [follow(coordinator, job) if wait else coordinator.status(job)] if job else coordinator.jobs()
    if as_json:
        records = [
            {name: getattr(one, name) for name in one.DESCRIPTOR.fields_by_name}
            | {"state": state(one), "warnings": list(one.warnings)}
            for one in jobs
        ]
        print(json.dumps(records[0] if job else records, indent=1))
        return
    print("\n".join(map(summary, jobs)) or "There are no jobs.")
    if job:
        notes = [
            ("Model", jobs[0].model_version),
            *(("Warning", one) for one in jobs[0].warnings),
            ("Error", jobs[0].error),
        ]
        print("".join(f"{label}: {text}\n" for label, text in notes if text), end="")


@app.command()
@taking(client_flags)
def cancel(cluster: "Cluster", job: JobId) -> None:
    """Stop a job. Submitting it again resumes it."""
    from grail_services.cli.following import reach, summary

    print(summary(reach(cluster).cancel(job)))


@app.command()
@taking(client_flags)
def fetch(cluster: "Cluster", job: JobId, out: OutFolder, overwrite: Overwrite = False) -> None:
    """Wait for a job, and copy its results here."""
    from grail_services.cli.following import follow, reach

    coordinator = reach(cluster, out, overwrite=overwrite)
    follow(coordinator, job, out)
    coordinator.download(job, out, overwrite=overwrite)
    print(f"Wrote {out}")


@app.command()
@taking(client_flags)
def upload(cluster: "Cluster", data: Data) -> None:
    """Put a log in the cluster's store, and print its id."""
    from grail_services.cli.following import reach

    print(reach(cluster).upload_data(data))


@app.command()
@taking(client_flags)
def deploy(
    cluster: "Cluster",
    model: Model,
    data: OwnData = None,
    name: Annotated[str, typer.Option(help="What requests call it.")] = "default",
) -> None:
    """Serve a model under a name. The services swap it in without dropping a request."""
    from grail_services.cli.following import reach, warn
    from grail_services.client.requests import data_id, model_ref

    coordinator = reach(cluster)
    deployed = coordinator.deploy(model_ref(coordinator, model), data_id(coordinator, data), name)
    warn(deployed.warnings)
    print(f"'{deployed.name}' is now {deployed.model_version}")


@app.command()
@taking(client_flags)
def check(cluster: "Cluster") -> None:
    """Try every service's health, a prediction, and a small job through Kafka."""
    from grail_services.check import findings

    for finding in findings(cluster):
        print(finding, flush=True)
