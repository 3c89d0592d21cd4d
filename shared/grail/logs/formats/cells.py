"""One spelling for a cell, whichever kind of file held it."""

import json
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.large_string()
INVISIBLE = " \t\r\n\v\f\0\u00a0\u2009\u200b\u202f\u3000\ufeff"
EXACT = 2**53  # a float holds every whole number below this


def tidy(cells: pa.Array) -> pa.Array:
    """Trimmed, null where empty, and with each accent joined to its letter."""
    cells = pc.utf8_trim(cells, INVISIBLE)
    accented = pc.invert(pc.string_is_ascii(cells)).fill_null(False)
    if pc.any(accented).as_py():
        joined = pd.Series(cells.filter(accented), dtype="str").str.normalize("NFC")
        cells = pc.replace_with_mask(cells, accented, pa.array(joined.tolist(), TEXT))
    return pc.if_else(pc.equal(cells, ""), None, cells)


def cell_text(cell: Any) -> str:
    """Lists and objects become JSON. One gap in a column turns the id 1 into 1.0, which is undone."""
    if isinstance(cell, str):
        return cell
    if isinstance(cell, list | tuple | dict | np.ndarray):
        return json.dumps(cell, ensure_ascii=False, default=_plain)
    if pd.isna(cell):
        return ""
    if isinstance(cell, bytes):
        return cell.decode()
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < EXACT else cell)


def column_text(values: pd.Series) -> pd.Series:
    """As `cell_text` and `tidy` would give, and faster for a column of one type."""
    if pd.api.types.is_datetime64_any_dtype(values):
        values = values.astype("str")
    if isinstance(values.dtype, pd.StringDtype) or pd.api.types.is_integer_dtype(values):
        cells = pa.array(values).cast(TEXT)
    elif pd.api.types.is_float_dtype(values):
        numbers = pa.array(values)
        whole = ((values % 1 == 0) & (values.abs() < EXACT)).to_numpy(bool, na_value=False)
        cells = pc.if_else(whole, numbers.cast(pa.int64(), safe=False).cast(TEXT), numbers.cast(TEXT))
    else:
        cells = pa.array(map(cell_text, values), TEXT)
    chunks = cells.chunks if isinstance(cells, pa.ChunkedArray) else [cells]
    return pd.Series(pa.chunked_array(map(tidy, chunks), TEXT), index=values.index, dtype="str")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else str(value)
