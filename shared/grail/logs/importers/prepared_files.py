"""Finding the paper's prepared rows: in a file, in a folder or on the Hugging Face hub."""

import re
from collections.abc import Collection
from pathlib import Path

import pandas as pd

from grail.core.errors import InputError
from grail.logs.formats.frames import read_parquet
from grail.logs.tables import SUFFIXES, Table, TableSource, read_table

HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"


def read_prepared(source: TableSource, required: Collection[str]) -> Table:
    """Lists arrive as JSON text, whichever way the source holds them."""
    name = "the rows"
    if not isinstance(source, pd.DataFrame):
        path, name = Path(source), str(source)
        if path.is_dir():
            source = _read_folder(path, name)
        elif not path.exists() and path.suffix.lower() not in SUFFIXES and re.fullmatch(HUB_NAME, name):
            source = _read_folder(_download(name), name)
    return read_table(source, name, required, rename_in="the header")


def _download(name: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        return Path(snapshot_download(name, repo_type="dataset", allow_patterns="*.parquet"))
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"'{name}' is not a file, and the Hugging Face hub gave no data set of that name: {cause}\n"
            "Check the name and the network. For a private data set, run `hf auth login` first."
        ) from error


def _read_folder(folder: Path, name: str) -> pd.DataFrame:
    files = sorted(folder.rglob("*.parquet"))
    if not files:
        raise InputError(
            f"{name} holds no Parquet file. Give one file of rows, or save them with to_parquet."
        )
    return pd.concat(map(read_parquet, files), ignore_index=True)
