"""`grail audit`."""

import json
import textwrap
from typing import Annotated

import typer

from grail import api
from grail.cli.options import Data
from grail.core.errors import AuditError

app = typer.Typer()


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
