"""`grail audit` and `grail import`."""

import json
import textwrap
from typing import Annotated

import typer

from grail import api
from grail.cli.options import Data, OutFolder, Overwrite, Seed
from grail.core.errors import AuditError

app = typer.Typer()
sources = typer.Typer(
    help="Write a data set from another layout, or a built-in example.", no_args_is_help=True
)
app.add_typer(sources, name="import")


@app.command()
def audit(data: Data, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False) -> None:
    """Check a log for leaks and gaps. Exits 3 if it finds an error."""
    result = api.audit(data)
    if as_json:
        print(json.dumps(result.to_dict(), indent=1))
    else:
        print(f"{result.people:,} people, {result.slates:,} slates")
        for finding in result.findings:
            print(f"\n{finding.severity.upper()} ({finding.check})")
            print(textwrap.fill(finding.message, 100, initial_indent="  ", subsequent_indent="  "))
        print("\nThe audit failed." if result.errors else "\nThe audit passed.")
    if result.errors:
        raise typer.Exit(AuditError.exit_code)


@sources.command()
def example(
    out: OutFolder,
    people: Annotated[int, typer.Option(help="How many people to make up.")] = 800,
    seed: Seed = 0,
    overwrite: Overwrite = False,
) -> None:
    """A synthetic log whose true probabilities are known."""
    api.import_example(out, people=people, seed=seed, overwrite=overwrite)
    print(f"Wrote a synthetic log of {people:,} people to {out}")
