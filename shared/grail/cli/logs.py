"""`grail init` and `grail audit`."""

import json
import textwrap
from pathlib import Path
from typing import Annotated

import typer

from grail import api
from grail.cli.options import Data, Overwrite
from grail.core.errors import AuditError

app = typer.Typer()


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="Your tables, under any names.")],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where to write it, if not in the folder.")
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Look at your files, and draft a dataset.toml for you to check."""
    draft = api.init(folder, out, overwrite=overwrite)
    print(f"{draft.text}\nWrote {out or folder / 'dataset.toml'}")
    if draft.problem:
        print(textwrap.fill(f"The files do not load with it yet. {draft.problem}", 100))
    else:
        print(f"With it, the files load as {draft.people:,} people and {draft.slates:,} slates.")
    print(f"Check it{', put it in the folder as dataset.toml' if out else ''}, and run: grail audit {folder}")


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
