"""`grail simulate`."""

import textwrap
from typing import Annotated

import typer

from grail import api
from grail.cli.options import (
    Data,
    Model,
    OutFolder,
    OverrideAudit,
    Overwrite,
    Recommender,
    Seed,
    Server,
    Trusted,
)

app = typer.Typer()

Scenarios = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE", help="Scenarios in TOML, or an example's name. The first is the reference."),
]


@app.command()
def simulate(
    model: Model,
    data: Data,
    out: OutFolder,
    scenario: Scenarios = None,
    people: Annotated[
        int | None, typer.Option(metavar="N", help="How many to simulate. Past the log's size, people recur.")
    ] = None,
    recommender: Recommender = None,
    batch_size: Annotated[int | None, typer.Option(help="People at once. It changes no draw.")] = None,
    server: Server = None,
    trusted: Trusted = False,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a log's people under other recommenders. Run it again to resume."""
    results = api.simulate(
        api.Model(model, server=server, trusted=trusted),
        data,
        out,
        scenario=scenario,
        people=people,
        recommender=recommender,
        batch_size=batch_size,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
    )
    verdict = results["verdict"]
    if results["model"]["audit"]["overridden"]:
        print("\nThe audit of the model's log failed and was overridden. These results cannot be trusted.")
    if results["audit"]["overridden"]:
        print("\nThe audit of this log failed and was overridden. These results cannot be trusted.")
    print(f"\n{verdict['headline']}")
    for sentence in (*verdict["reasons"], *(f"Caution: {caution}" for caution in verdict["cautions"])):
        print(textwrap.fill(sentence, 100))
    print(f"\nReport:   {out}/report.html\nRollouts: {out}/rollouts.parquet")
