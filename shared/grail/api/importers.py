"""Converting other layouts to a data set. Each function returns what it kept and dropped."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from grail.core.errors import InputError
from grail.core.lock import locks_out
from grail.logs.importers import prepared, sessions, wide
from grail.logs.importers.columns import DescriptionSource, read_description
from grail.logs.importers.summary import Summary
from grail.logs.importers.survey import Repeats
from grail.logs.importers.wide_layout import Options
from grail.logs.importers.writing import check_out, write
from grail.logs.tables import TableSource


@locks_out
def import_prepared(
    rows: TableSource,
    out: str | Path,
    *,
    issue: str | None = None,
    post: str | None = None,
    keep: Sequence[str] = (),
    keep_appended: bool = False,
    overwrite: bool = False,
) -> Summary:
    """The GRAIL paper's prepared rows: a file, a folder of Parquet files or a Hugging Face data set name."""
    check_out(out, [rows], overwrite=overwrite)
    return write(prepared.convert(rows, issue=issue, post=post, keep=keep, keep_appended=keep_appended), out)


@locks_out
def import_sessions(
    path: str | Path,
    out: str | Path,
    *,
    survey: TableSource | None = None,
    key: str | None = None,
    pre: str | None = None,
    post: str | None = None,
    repeats: Repeats | None = None,
    description: DescriptionSource = None,
    overwrite: bool = False,
) -> Summary:
    """The video platform's raw sessions, joined to a survey whose column `key` holds each session's urlid."""
    if survey is None and any([key, pre, post, repeats]):
        raise InputError("--key, --pre, --post and --repeats describe a survey. Give its file with --survey.")
    check_out(out, [path, survey, description], overwrite=overwrite)
    described = read_description(description, {"person_id": key, "outcome_pre": pre, "outcome_post": post})
    return write(sessions.convert(path, survey, described, repeats), out)


@locks_out
def import_wide(
    table: TableSource,
    out: str | Path,
    *,
    person: str | None = None,
    choice: str = "choice",
    step: str | None = None,
    session: str | None = None,
    options: Options | None = None,
    item: str | None = None,
    available: str | None = None,
    declined: str | None = None,
    choice_is: Literal["item", "place"] | None = None,
    one_row_each: bool = False,
    description: DescriptionSource = None,
    overwrite: bool = False,
) -> Summary:
    """A table with one row for each decision. `options` lists the options, or maps choice codes to them."""
    check_out(out, [table, description], overwrite=overwrite)
    described = read_description(description, {"person_id": person, "step": step, "session": session})
    reading = wide.Reading(choice, options, item, available, declined, choice_is, one_row_each)
    return write(wide.convert(table, described, reading), out)
