"""Finding the paper's prepared rows: in a file, in a folder or on the Hugging Face hub."""

import json
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow

from grail.core.errors import InputError
from grail.logs.importers.json_records import JSON_SUFFIXES, read_records
from grail.logs.tables import SUFFIXES, Table, TableSource, column_name, read_table

HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"
RENAME_IN = "the header"


def read_prepared(source: TableSource, required: Collection[str], optional: Collection[str]) -> Table:
    """Lists arrive as JSON text, whichever way the source holds them."""
    if isinstance(source, pd.DataFrame):
        frame, name = source, "the rows"
    else:
        path, name = Path(source), str(source)
        suffix = path.suffix.lower()
        if path.is_dir():
            frame = _read_folder(path, name)
        elif suffix == ".parquet":
            frame = _read_parquet(path)
        elif suffix in JSON_SUFFIXES:
            frame = pd.DataFrame(read_records(path), dtype="object")
        elif path.exists() or suffix in SUFFIXES or not re.fullmatch(HUB_NAME, name):
            return read_table(path, name, required, rename_in=RENAME_IN)
        else:
            frame = _read_folder(_download(name), name)
    frame = frame.copy()
    wanted = {*required, *optional}
    for place, header in enumerate(frame.columns):
        if column_name(header) not in wanted:
            frame.isetitem(place, "")  # prompts are most of a file, and only their names are needed
        elif frame.dtypes.iloc[place] == "object":
            frame.isetitem(place, frame.iloc[:, place].map(_as_text))
    return read_table(frame, name, required, rename_in=RENAME_IN)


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
    return pd.concat(map(_read_parquet, files), ignore_index=True)


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        return pd.read_parquet(path)
    except FileNotFoundError as error:
        raise InputError(f"{path} does not exist. Check the path.") from error
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check the path, and that the file is whole."
        ) from error


def _as_text(cell: Any) -> Any:
    if isinstance(cell, list | tuple | np.ndarray):
        return json.dumps(list(cell), default=str)
    return int(cell) if isinstance(cell, float) and cell.is_integer() else cell
