"""What Qualtrics adds to the table that it exports."""

import pandas as pd

from grail.core.names import column_name
from grail.logs.formats.grid import CountRequired

WORDING = {"startdate": "Start Date", "responseid": "Response ID", "recordeddate": "Recorded Date"}
WORDING["v1"] = "ResponseID"  # in the legacy format
IMPORT_ID = '{"ImportId"'
OWN_COLUMNS = (
    *("startdate", "enddate", "status", "ipaddress", "progress", "duration_(in_seconds)", "finished"),
    *("recordeddate", "responseid", "recipientlastname", "recipientfirstname", "recipientemail"),
    *("externalreference", "locationlatitude", "locationlongitude", "distributionchannel", "userlanguage"),
)


def extra_header_rows(cells: pd.DataFrame, count_required: CountRequired, required: int) -> int:
    """Below the header come each question's wording and, in a CSV file, its import id."""
    names = [column_name(header) for header in cells.columns]
    for count in (2, 1):
        for row in cells.iloc[count - 1 : count].fillna("").to_numpy():
            if (
                any(cell.startswith(IMPORT_ID) for cell in row)
                or any(WORDING.get(name) == cell for name, cell in zip(names, row, strict=True))
                or (count == 1 and 0 < required == count_required(row))
            ):
                return count
    return 0


def bookkeeping(cells: pd.DataFrame, header_rows: int) -> tuple[str, ...]:
    """Its own columns, if this is an export. In SPSS, it has no extra rows to be known by."""
    own = tuple(column for column in cells if column in OWN_COLUMNS)
    return own if header_rows or {"recordeddate", "distributionchannel"} <= set(own) else ()
