"""The flags that `cluster train` and `cluster submit train` share."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer

from grail.cli import fitting
from grail.cli.options import OverrideAudit
from grail_services.cli.arguments import Data
from grail_services.layout import MOST_STALENESS

if TYPE_CHECKING:
    from grail.v1.coordinator_pb2 import TrainingJob
    from grail_services.client.coordinator import Coordinator

MakeJob = Callable[["Coordinator"], "TrainingJob"]
MaxStaleness = Annotated[
    int | None,
    typer.Option(
        min=0,
        max=MOST_STALENESS,
        help="Updates by which the policy that scores may lag. 0 is as in one process.",
    ),
]
DeployAs = Annotated[
    str, typer.Option(metavar="NAME", help="Deploy the finished model under this name, such as default.")
]


def training_flags(
    data: Data,
    policy: fitting.Policy = None,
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
    """The job is made later, since that uploads its inputs."""

    def make_job(coordinator: "Coordinator") -> "TrainingJob":
        from grail_services.client.requests import training_job

        return training_job(
            coordinator,
            data,
            config=config,
            policy=policy,
            model=model,
            rollouts=rollouts,
            max_staleness=max_staleness,
            deploy_as=deploy_as,
            override_audit=override_audit,
            **fitting.sections(steps, all_weights, unregularised),
        )

    return make_job
