"""The arguments and flags that `grail cluster` commands share."""

import functools
import inspect
import itertools
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from grail.cli import fitting
from grail.cli.options import OverrideAudit, Overwrite, Seed
from grail.core.install import require
from grail_services.layout import MOST_STALENESS

if TYPE_CHECKING:
    from grail.v1.coordinator_pb2 import TrainingJob
    from grail_services.client.coordinator import Coordinator, JobMessage
    from grail_services.settings import Cluster

Command = Callable[..., Any]
MetricsPort = Annotated[
    int | None, typer.Option(min=1, max=65_535, help="For /metrics, /healthz and /readyz.")
]
Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--cluster",
        metavar="FILE",
        envvar="GRAIL_CLUSTER",
        help="Settings, in TOML. A later file overrides an earlier one.",
    ),
]
TokenFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Holds the bearer token.")]
CaFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Use TLS, and trust this authority.")]
CoordinatorAddress = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="127.0.0.1:7450 by default.")
]
FirstPort = Annotated[
    int | None, typer.Option(help="The coordinator's port, 7450 by default. The others follow it.")
]
MODEL_HELP = "A model folder, a deployed name, or a training job's id."
DATA_HELP = "A data set's folder, or the id of its upload."
Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
OwnData = Annotated[
    str | None, typer.Argument(metavar="[DATA]", help=f"{DATA_HELP} A deployed name has its own.")
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help=MODEL_HELP)]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="Wait for the job, and fetch its results into this folder.")
]
Wait = Annotated[
    bool, typer.Option("--wait", help="Wait for the job to end, and fail if it does not succeed.")
]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="The id that submit printed.")]
MakeJob = Callable[["Coordinator"], "TrainingJob"]
Submit = Callable[[Callable[["Coordinator"], "JobMessage"]], None]
MaxStaleness = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=MOST_STALENESS,
        help="Updates by which the policy that scores may lag. 0 is as in one process.",
    ),
]
MaxTokens = Annotated[
    int | None, typer.Option(min=0, help="Stop before the job uses more tokens of language models, in all.")
]
MaxCost = Annotated[float | None, typer.Option(min=0, help="Stop before the job costs more, in all.")]
DeployAs = Annotated[
    str, typer.Option(metavar="NAME", help="Deploy the finished model under this name, such as default.")
]


def server_flags(
    cluster_files: Files = None,
    store: Annotated[str | None, typer.Option(help="A folder, or s3://bucket/prefix.")] = None,
    brokers: Annotated[str | None, typer.Option(metavar="HOST:PORT,…", help="Kafka.")] = None,
    host: Annotated[str | None, typer.Option(help="The address to listen on. 127.0.0.1 by default.")] = None,
    first_port: FirstPort = None,
    token_file: TokenFile = None,
    allow_unauthenticated: Annotated[
        bool,
        typer.Option("--allow-unauthenticated", help="Listen beyond loopback with no token or mutual TLS."),
    ] = False,
) -> "Cluster":
    from grail_services.settings import Cluster

    return Cluster.layered(
        cluster_files or (),
        store=store,
        host=host,
        first_port=first_port,
        allow_unauthenticated=allow_unauthenticated or None,
        grpc={"token_file": token_file},
        kafka={"brokers": brokers and [broker.strip() for broker in brokers.split(",")]},
    )


def client_flags(
    cluster_files: Files = None,
    coordinator: CoordinatorAddress = None,
    token_file: TokenFile = None,
    ca_file: CaFile = None,
) -> "Cluster":
    from grail_services.settings import Cluster

    grpc = {"token_file": token_file, "ca_file": ca_file, "tls": True if ca_file else None}
    return Cluster.layered(cluster_files or (), addresses={"coordinator": coordinator}, grpc=grpc)


def submit_flags(
    seed: Seed = 0,
    out: Out = None,
    wait: Wait = False,
    overwrite: Overwrite = False,
    max_tokens: MaxTokens = None,
    max_cost: MaxCost = None,
    cluster_files: Files = None,
    coordinator: CoordinatorAddress = None,
    token_file: TokenFile = None,
    ca_file: CaFile = None,
) -> Submit:
    """Gives a function that submits a job, once it has been made and so has uploaded its inputs."""
    from grail_services.cli.following import submit

    cluster = client_flags(cluster_files, coordinator, token_file, ca_file)
    caps = {"max_tokens": max_tokens, "max_cost": max_cost}
    return functools.partial(submit, cluster, seed=seed, out=out, wait=wait, overwrite=overwrite, caps=caps)


def taking(*groups: Callable[..., Any]) -> Callable[[Command], Command]:
    """Gives a command each group's flags. What the groups make of them are its first arguments."""

    def decorate(command: Command) -> Command:
        flags = {group: inspect.signature(group).parameters for group in groups}

        @functools.wraps(command, assigned=("__name__", "__doc__"))
        def with_flags(**arguments: Any) -> Any:
            require("cluster")
            made = [group(**{name: arguments.pop(name) for name in flags[group]}) for group in groups]
            return command(*made, **arguments)

        *first, last = (list(names.values()) for names in flags.values())
        own = list(inspect.signature(command).parameters.values())[len(groups) :]
        in_help_order = [*itertools.chain(*first), *own, *last]
        with_flags.__signature__ = inspect.Signature(in_help_order)  # type: ignore[attr-defined]
        return with_flags

    return decorate


def training_flags(
    data: Data,
    policy: fitting.Policy = None,
    respondent: fitting.Respondent = None,
    model: fitting.Backbone = None,
    steps: fitting.Steps = None,
    all_weights: fitting.AllWeights = False,
    unregularised: fitting.Unregularised = False,
    rollouts: fitting.Rollouts = None,
    config: fitting.ConfigFile = None,
    max_staleness: MaxStaleness = None,
    deploy_as: DeployAs = "",
    override_audit: OverrideAudit = False,
) -> MakeJob:
    """The flags of `cluster train` and `submit train`. The job is made later, since that uploads."""

    def make_job(coordinator: "Coordinator") -> "TrainingJob":
        from grail_services.client.requests import training_job

        return training_job(
            coordinator,
            data,
            config=config,
            policy=policy,
            respondent=respondent,
            model=model,
            rollouts=rollouts,
            max_staleness=max_staleness,
            deploy_as=deploy_as,
            override_audit=override_audit,
            **fitting.sections(steps, all_weights, unregularised),
        )

    return make_job
