"""Arguments that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

Data = Annotated[
    Path,
    typer.Argument(metavar="DATA", help="A folder with events, people and items tables.", show_default=False),
]
OutFolder = Annotated[str, typer.Option("--out", metavar="DIR", help="The folder to write.")]
OutFile = Annotated[Path, typer.Option("--out", metavar="FILE", help="The file to write.")]
Seed = Annotated[int, typer.Option(help="Decides every random draw.")]
Overwrite = Annotated[bool, typer.Option("--overwrite", help="Replace earlier results.")]
OverrideAudit = Annotated[
    bool, typer.Option("--override-audit", help="Go on though the audit found an error. Reports will say so.")
]
Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model folder, or the folder of a run.")]
Recommender = Annotated[
    str | None, typer.Option(metavar="FILE.py:FUNCTION", help="For a scenario whose retriever is custom.")
]
Trusted = Annotated[
    bool,
    typer.Option("--trusted", help="Let the model's folder name a server to call, or arguments for vLLM."),
]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="A vLLM server, up to /v1, that runs the language model.")
]
