"""`grail effects`."""

from pathlib import Path
from typing import Annotated

import typer

from grail import api
from grail.cli.options import Data, OutFile, Overwrite, Recommender, Seed

app = typer.Typer()

ONLY_IN_THE_FILE = ["se", "p", "logged_mean", "difference_low", "difference_high", "mean_weight"]


@app.command()
def effects(
    data: Data,
    out: OutFile,
    by: Annotated[
        str | None,
        typer.Option(metavar="COLUMN", help="Estimate for each value of this attribute of people."),
    ] = None,
    reference: Annotated[
        str | None, typer.Option(metavar="ARM", help="The arm to subtract, in the pairs that have it.")
    ] = None,
    scenario: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Estimate the outcome under this recommender instead.")
    ] = None,
    recommender: Recommender = None,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """Compare the outcomes of arms, or judge a scenario from the log."""
    table = api.effects(
        data,
        out,
        by=by,
        reference=reference,
        scenario=scenario,
        recommender=recommender,
        seed=seed,
        overwrite=overwrite,
    )
    shown = table.drop(columns=ONLY_IN_THE_FILE, errors="ignore")
    print(shown.to_string(index=False, float_format="{:.4f}".format, na_rep="", max_rows=60))
    print(f"Wrote {out}")
