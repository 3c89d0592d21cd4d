"""Arguments that several of the client commands share."""

from typing import Annotated

import typer

DATA_HELP = "A log's folder, or the id of its upload."
Data = Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)]
OwnData = Annotated[
    str | None, typer.Argument(metavar="[DATA]", help=f"{DATA_HELP} A deployed name has its own.")
]
Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A model folder, a deployed name, or a training job's id.")
]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="Wait for the job, and fetch its results into this folder.")
]
Wait = Annotated[
    bool, typer.Option("--wait", help="Wait for the job to end, and fail if it does not succeed.")
]
JobId = Annotated[str, typer.Argument(metavar="JOB", help="The id that submit printed.")]
