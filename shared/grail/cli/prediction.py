"""`grail evaluate` and `grail predict`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from grail import api
from grail.cli.fitting import Split, print_split
from grail.cli.options import Data, Model, OutFile, OutFolder, OverrideAudit, Overwrite, Seed, Server, Trusted
from grail.cli.summary import print_summary

app = typer.Typer()


@app.command()
def evaluate(
    models: Annotated[list[str], typer.Argument(metavar="MODEL...", help="The verdict is about the first.")],
    data: Annotated[Path, typer.Option(metavar="DATA", help="A log of other people, or of later steps.")],
    out: OutFolder,
    split: Split = "people",
    test_from: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="With --split time: where testing starts. By default, after training."
        ),
    ] = None,
    trusted: Trusted = False,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Compare fitted models on other people, or on later steps."""
    results = api.evaluate(
        [api.Model(model, trusted=trusted) for model in models],
        data,
        out,
        split=split,
        test_from=test_from,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
    )
    print_summary(results)
    print_split(results)
    print(f"Report: {out}/report.html")


@app.command()
def predict(
    model: Model,
    data: Data,
    out: OutFile,
    what: Annotated[
        Literal["choices", "slates", "outcomes"], typer.Option(help="What to predict.")
    ] = "choices",
    size: Annotated[int, typer.Option(metavar="K", help="Items in each predicted slate.")] = 4,
    server: Server = None,
    trusted: Trusted = False,
    overwrite: Overwrite = False,
) -> None:
    """Write a model's predictions for a log as CSV."""
    fitted = api.Model(model, server=server, trusted=trusted)
    table = api.predict(fitted, data, out, what=what, size=size, overwrite=overwrite)
    print(f"Wrote {len(table):,} rows to {out}")


@app.command()
def serve_command(model: Model) -> None:
    """Print the command that serves a model's language policy with vLLM."""
    print(api.Model(model).served.command())
