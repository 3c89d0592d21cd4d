"""`grail compare`."""

import textwrap
from typing import Annotated

import typer

from grail import api
from grail.cli.fitting import Folds, Split, TestFrom, print_split
from grail.cli.models import MaxCost
from grail.cli.options import Data, OutFolder, OverrideAudit, Overwrite, Seed
from grail.core.errors import InputError

app = typer.Typer()


@app.command()
def compare(
    data: Data,
    out: OutFolder,
    policy: Annotated[
        list[str],
        typer.Option(metavar="P...", help="Policies by name, as P:MODEL or as TOML files; or all."),
    ],
    more: Annotated[list[str] | None, typer.Argument(hidden=True, metavar="")] = None,
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="The language model of silicon and reasoning.")
    ] = None,
    folds: Folds = None,
    split: Split = "people",
    test_from: TestFrom = None,
    subsample: Annotated[
        list[str] | None, typer.Option(metavar="P=N", help="Score a slow policy on N people only.")
    ] = None,
    same_within: Annotated[
        float | None, typer.Option(help="A smaller change of opinion is none. 5% of the scale by default.")
    ] = None,
    max_cost: MaxCost = None,
    seed: Seed = 0,
    override_audit: OverrideAudit = False,
    overwrite: Overwrite = False,
) -> None:
    """Cross-validate any set of policies on the same folds. Run it again to resume."""
    from grail.report.comparison_tables import plain_text

    results = api.compare(
        data,
        [*policy, *(more or [])],
        out,
        model=model,
        folds=folds,
        split=split,
        test_from=test_from,
        subsample=dict(map(_subsample, subsample or [])),
        same_within=same_within,
        max_cost=max_cost,
        seed=seed,
        override_audit=override_audit,
        overwrite=overwrite,
    )
    print(plain_text(results))
    print_split(results)
    for warning in (text for policy in results["policies"].values() for text in policy["warnings"]):
        print(textwrap.fill(f"Warning: {warning}", 100))
    print(f"Report: {out}/report.html\nTables: {out}/tables.csv and tables.tex")


def _subsample(typed: str) -> tuple[str, int]:
    name, _, count = typed.rpartition("=")
    if not name or not count.isdecimal():
        raise InputError(f"--subsample is '{typed}'. Write a policy and a number of people: reasoning=20.")
    return name, int(count)
