"""`grail run` and `grail train`."""

import textwrap
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from grail import api
from grail.cli.options import Data, OutFolder, OverrideAudit, Overwrite, Seed
from grail.cli.summary import print_summary

app = typer.Typer()

Policy = Annotated[
    str | None,
    typer.Option(
        metavar="P",
        help="uniform, most-frequent, position, position-by-size, logit, knn, xgboost, silicon, supervised, "
        "grpo, grail or reasoning. By default grail, which run swaps for a baseline that clearly beats it.",
    ),
]
Backbone = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="A language model to train in place of the compact network."),
]
ConfigFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Settings, in TOML. Flags override it.")
]
Folds = Annotated[int | None, typer.Option(help="Folds of people. 5 by default.")]
Split = Annotated[Literal["people", "time"], typer.Option(help="Test on other people, or on later steps.")]
TestFrom = Annotated[
    str | None,
    typer.Option(
        metavar="TIME", help="With --split time: where testing starts. The latest fifth by default."
    ),
]
Steps = Annotated[int | None, typer.Option(help="The most training steps. 0 leaves the policy untrained.")]
AllWeights = Annotated[bool, typer.Option("--all-weights", help="Train the whole language model, not LoRA.")]
Rollouts = Annotated[
    str | None, typer.Option(metavar="FILE", help="Also train on rollouts, in this file's first scenario.")
]
Unregularised = Annotated[
    bool, typer.Option("--no-regularisation", help="Turn off the penalty, KL, entropy and stopping.")
]


@app.command()
def run(
    data: Data,
    out: OutFolder,
    policy: Policy = None,
    model: Backbone = None,
    folds: Folds = None,
    split: Split = "people",
    test_from: TestFrom = None,
    steps: Steps = None,
    all_weights: AllWeights = False,
    unregularised: Unregularised = False,
    rollouts: Rollouts = None,
    config: ConfigFile = None,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Audit a log, compare simulators of it with simple baselines, and fit one."""
    results = api.run(
        data,
        out,
        policy=policy,
        model=model,
        config=config,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
        folds=folds,
        split=split,
        test_from=test_from,
        rollouts=rollouts,
        **sections(steps, all_weights, unregularised),
    )
    print_summary(results)
    print_split(results)
    print(f"Report: {out}/report.html\nModel:  {out}/model")


@app.command()
def train(
    data: Data,
    out: OutFolder,
    policy: Policy = None,
    model: Backbone = None,
    steps: Steps = None,
    all_weights: AllWeights = False,
    unregularised: Unregularised = False,
    rollouts: Rollouts = None,
    config: ConfigFile = None,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Fit every stage that the data supports. Run it again to resume."""
    fitted = api.train(
        data,
        out,
        policy=policy,
        model=model,
        config=config,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
        rollouts=rollouts,
        **sections(steps, all_weights, unregularised),
    )
    training = fitted.manifest.get("training") or {"checks": []}
    losses = {check["step"]: check.get("held_out_log_loss") for check in training["checks"]}
    if losses.get(0):
        step = training["chosen_step"]
        print(f"Log-loss on held-out people: {losses[0]:.3f} untrained, {losses[step]:.3f} at step {step}.")
    print(f"Wrote {out}: {', '.join(fitted.manifest['stages'])}")


def print_split(results: dict[str, Any]) -> None:
    if results["split"]["by"] == "time":
        print(textwrap.fill(results["split"]["description"], 100), end="\n\n")


def sections(steps: int | None, all_weights: bool, unregularised: bool) -> dict[str, Any]:
    return {
        "training": None if steps is None else {"steps": steps},
        "language": {"weights": "all"} if all_weights else None,
        "regularise": False if unregularised else None,
    }
