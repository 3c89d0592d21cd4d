"""The `grail cluster` commands of an operator: deployments, pinned models and garbage."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from grail_services.cli.options import client_flags, taking

if TYPE_CHECKING:
    from grail.v1.coordinator_pb2 import Deployment
    from grail_services.settings import Cluster

app = typer.Typer()


def _days(what: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(min=0, metavar="DAYS", help=f"Remove {what} after this.")
    return option


@app.command()
@taking(client_flags)
def history(
    cluster: "Cluster",
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="Without one, every name.")] = "",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Show what has been deployed under each name, when and by whom."""
    from grail_services.cli.following import fields_of, reach

    entries = reach(cluster).deployments(name)
    if as_json:
        print(json.dumps(list(map(fields_of, entries)), indent=1))
    else:
        print("\n".join(map(_described, entries)) or "Nothing has been deployed.")


@app.command()
@taking(client_flags)
def rollback(
    cluster: "Cluster",
    name: Annotated[str, typer.Argument(metavar="[NAME]", help="The deployed name.")] = "default",
    to: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="NUMBER", help="An entry of its history.")
    ] = None,
) -> None:
    """Serve a name's previous model again. Run it again to go further back."""
    from grail_services.cli.following import reach, warn

    deployed = reach(cluster).roll_back(name, to)
    warn(deployed.warnings)
    print(f"'{deployed.name}' is now {deployed.model_version}")


@app.command()
@taking(client_flags)
def gc(
    cluster: "Cluster",
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and remove nothing.")
    ] = False,
    older_than: Annotated[float | None, _days("jobs, uploads, parts and messages")] = None,
    jobs_days: Annotated[float | None, _days("ended jobs, with their results,")] = None,
    uploads_days: Annotated[float | None, _days("uploads that nothing names")] = None,
    parts_days: Annotated[float | None, _days("the unfinished work of ended jobs")] = None,
    topics_days: Annotated[float | None, _days("Kafka's messages")] = None,
    rollbacks: Annotated[
        int | None, typer.Option(min=0, max=2**31, help="Earlier deployments to keep for each name.")
    ] = None,
) -> None:
    """Remove what is past its retention. Nothing goes that is deployed, or that a rollback or a job needs."""
    from grail_services.cli.following import reach, warn

    days = {"jobs": jobs_days, "uploads": uploads_days, "parts": parts_days, "topics": topics_days}
    given = {f"{kind}_days": older_than if own is None else own for kind, own in days.items()}
    found = reach(cluster).collect_garbage(dry_run=dry_run, rollbacks=rollbacks, **given)
    for one in found.garbage:
        size = f"{one.messages:,} messages" if one.kind == "topic" else f"{one.bytes / 2**20:,.2f} MB"
        print(f"{one.kind:10}  {one.name:26}  {size}")
    warn(found.warnings)
    megabytes, verb = (
        sum(one.bytes for one in found.garbage) / 2**20,
        "Would remove" if dry_run else "Removed",
    )
    print(
        f"{verb} {len(found.garbage):,}, with {megabytes:,.2f} MB." if found.garbage else "Nothing to remove."
    )


@app.command()
@taking(client_flags)
def pins(cluster: "Cluster") -> None:
    """Show the commit at which the cluster loads each model of the hub."""
    from grail_services.cli.following import reach

    print("\n".join(f"{pin.revision}  {pin.model}" for pin in reach(cluster).pins()) or "No model is pinned.")


@app.command()
@taking(client_flags)
def pin(
    cluster: "Cluster",
    model: Annotated[str, typer.Argument(metavar="MODEL", help="Its name on the hub.")],
    vllm_config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Wait for the coordinator, and write a file for vLLM's --config."),
    ] = None,
) -> None:
    """Print a model's pinned commit, for a model server to load. One with no pin gets the hub's latest."""
    from grail.core.errors import InputError
    from grail.core.pretrained import hub_commit
    from grail_services.cli.following import reach
    from grail_services.client import Client

    coordinator = Client(cluster).coordinator if vllm_config else reach(cluster)
    if not (commit := coordinator.pin(model, None) or coordinator.pin(model, hub_commit(model))):
        raise InputError(
            f"Cannot pin '{model}', since the Hugging Face hub gave no commit for it. Check its name, the "
            "network and, for a gated model, HF_TOKEN."
        )
    if vllm_config:
        vllm_config.write_text(json.dumps({"revision": commit}))
    print(commit)


@app.command()
@taking(client_flags)
def unpin(
    cluster: "Cluster", model: Annotated[str, typer.Argument(metavar="MODEL", help="Its name on the hub.")]
) -> None:
    """Let a model move on to the hub's latest commit, once the processes restart."""
    from grail_services.cli.following import reach

    reach(cluster).unpin(model)
    print(f"'{model}' has no pin now. Restart the processes, and the first to load it pins it anew.")


def _described(entry: "Deployment") -> str:
    from grail_services.cli.following import when

    if entry.damage:
        return f"{entry.name}  {entry.damage}"
    notes = [
        entry.deployed_by and f"by {entry.deployed_by}",
        entry.restores and f"back to {entry.restores}",
        entry.is_current and "current",
    ]
    facts = [f"{entry.number:3}", when(entry.deployed_seconds), entry.model_version, entry.data_id]
    return "  ".join([entry.name, *facts, ", ".join(str(note) for note in notes if note)]).rstrip()
