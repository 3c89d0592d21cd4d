"""DataFrames and Parquet files, whose columns have types."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from grail.core.errors import InputError
from grail.core.limits import MOST_TABLE_BYTES
from grail.logs.formats.cells import column_text
from grail.logs.formats.sizes import check_bytes, check_shape


def frame_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """A named index counts as a column."""
    in_index = [name for name in frame.index.names if name is not None and name not in frame]
    frame = (frame.reset_index(in_index) if in_index else frame).set_axis(pd.RangeIndex(1, len(frame) + 1))
    cells = {place: column_text(values) for place, (_, values) in enumerate(frame.items())}
    return pd.DataFrame(cells, index=frame.index).set_axis(list(frame.columns), axis="columns")


def read_parquet(path: Path) -> pd.DataFrame:
    try:
        _check_size(path)
        return pd.read_parquet(path, dtype_backend="numpy_nullable")  # a gap must not round long ids
    except InputError:
        raise
    except (OSError, pa.ArrowException, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"Cannot read {path}: {error}. Check the path, and that the file is whole."
        ) from error


def _check_size(path: Path) -> None:
    metadata = pq.read_metadata(path)
    check_shape(path, metadata.num_rows, metadata.num_columns)
    size = sum(metadata.row_group(group).total_byte_size for group in range(metadata.num_row_groups))
    check_bytes(f"{path}, unpacked,", size, MOST_TABLE_BYTES)
    # A text is stored once, however many rows hold it, so it is measured before it is repeated.
    leaves = map(metadata.schema.column, range(metadata.num_columns))
    texts = [leaf.path for leaf in leaves if leaf.physical_type == "BYTE_ARRAY" and leaf.path == leaf.name]
    with pq.ParquetFile(path, read_dictionary=texts) as file:
        size = 0
        for batch in file.iter_batches(columns=texts):
            for column in batch.columns:
                if pa.types.is_dictionary(column.type):
                    size += pc.sum(pc.binary_length(column.dictionary).take(column.indices)).as_py() or 0
            check_bytes(f"{path}, unpacked,", size, MOST_TABLE_BYTES)
