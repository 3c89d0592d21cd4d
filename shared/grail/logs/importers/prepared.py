"""The GRAIL paper's prepared rows: one for each choice, with its slate and the person's survey answers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.names import column_name
from grail.logs import values
from grail.logs.formats.json_records import parse_json
from grail.logs.importers import prepared_people
from grail.logs.importers.ids import optional_ids
from grail.logs.importers.prepared_files import read_prepared
from grail.logs.importers.steps import Step, event_rows
from grail.logs.importers.summary import Summary
from grail.logs.importers.writing import Converted
from grail.logs.tables import Table, TableSource

REQUIRED = ("participant_id", "session_id", "step_index", "current_video_id", "slate_items_json")
CHOICE_IDS = ("next_video_id", "gold_id")
OPTIONAL = (
    *CHOICE_IDS,
    *("gold_index", "watched_vids_json", "slate_source", "n_options"),
    *("current_video_title", "next_video_title"),
)
PLATFORM_SLATE_SIZE = 4


@dataclass(frozen=True)
class Row:
    number: int
    person: str
    session: str
    step: int  # of the choice: one more than step_index, which counts the video being watched
    current: str
    choice: str
    options: list[dict[str, Any]]
    watched: list[str]  # the whole session, later videos included
    from_tree: bool

    @property
    def slate(self) -> list[str]:
        return [option["id"] for option in self.options]

    @property
    def was_appended(self) -> bool:
        """The paper's preparation added a missing choice to the end of its slate, with no channel."""
        return (
            self.from_tree
            and len(self.options) not in (0, 1, PLATFORM_SLATE_SIZE)
            and self.slate[-1] == self.choice
            and not (self.options[-1].get("channel_id") or self.options[-1].get("channel_title"))
        )


def convert(
    source: TableSource, *, issue: str | None, post: str | None, keep: Sequence[str], keep_appended: bool
) -> Converted:
    keep, post = [column_name(column) for column in keep], post and column_name(post)
    named = [*keep, *filter(None, [post])]
    table = read_prepared(source, [*REQUIRED, *named])
    table = _with_clean_ids(table)
    summary = Summary()
    summary.add("rows", "read", "rows", len(table.cells))
    if issue:
        table = _of_issue(table, issue, summary)
    rows = _distinct(table, list(_rows(table)), summary)
    events = event_rows(_steps(table, rows, summary, keep_appended), summary)
    people, description = prepared_people.people(table, summary, post, keep)
    used = {*REQUIRED, *OPTIONAL, *prepared_people.COLUMNS, *named}
    summary.note_columns(
        "Columns left out (--keep adds one that was known beforehand)",
        (column for column in table.cells if column not in used),
    )
    return Converted(events, people, _items(table, rows, events), description, summary)


def _with_clean_ids(table: Table) -> Table:
    columns = table.cells.columns.intersection(
        ["participant_id", "session_id", "current_video_id", *CHOICE_IDS]
    )
    return replace(table, cells=table.cells.assign(**{name: optional_ids(table, name) for name in columns}))


def _of_issue(table: Table, issue: str, summary: Summary) -> Table:
    issues = table.cells.reindex(columns=["issue"])["issue"]
    wanted = issues == column_name(issue)
    if not wanted.any():
        found = ", ".join(sorted(issues.dropna().unique())) or "none"
        raise InputError(
            f"No row of {table.name} has the issue '{issue}'. Give --issue one of its own: {found}."
        )
    summary.add_rows("other_issue", "dropped", "rows on another issue", issues.index[~wanted])
    return replace(table, cells=table.cells[wanted])


def _rows(table: Table) -> Iterator[Row]:
    cells = table.cells.reindex(columns=[*REQUIRED, *OPTIONAL])
    steps = values.whole_numbers(table, "step_index")
    table.check(~(steps >= 0), "step_index", "found {value}. Count the steps of a session from 0.")
    options = _lists(table, "slate_items_json")
    table.check(
        ~options.map(lambda slate: all(isinstance(item, dict) and _is_id(item.get("id")) for item in slate)),
        "slate_items_json",
        'an option has no id in {value}. Write each as {"id": "…", "title": "…"}.',
    )
    watched = _lists(table, "watched_vids_json")
    table.check(
        ~watched.map(lambda videos: all(map(_is_id, videos))),
        "watched_vids_json",
        "{value} holds something other than ids. Write each id as text.",
    )
    for fields in zip(
        cells.index,
        values.ids(table, "participant_id"),
        values.ids(table, "session_id"),
        steps.astype(int) + 1,
        values.ids(table, "current_video_id"),
        _choices(table, options),
        options,
        watched,
        cells["slate_source"] == "tree_metadata",
        strict=True,
    ):
        yield Row(*fields)


def _is_id(value: object) -> bool:
    return isinstance(value, str) and bool(value.strip())


def _lists(table: Table, column: str) -> pd.Series:
    def parse(text: str) -> Any:
        try:
            return parse_json(text)
        except ValueError:
            return None  # refused below, with its row

    lists = table.cells.reindex(columns=[column])[column].astype("str").fillna("[]").map(parse)
    table.check(
        ~lists.map(lambda parsed: isinstance(parsed, list)),
        column,
        "{value} is not a JSON list. Save the rows as Parquet, or write this column with json.dumps.",
    )
    return lists


def _choices(table: Table, options: pd.Series) -> pd.Series:
    """Up to three columns name the choice. They have to agree."""
    named = {column: table.cells[column] for column in CHOICE_IDS if column in table.cells}
    if "gold_index" in table.cells:
        # The paper's code writes -1 for a choice that it could not find in the slate.
        places = values.whole_numbers(table, "gold_index").fillna(-1).astype(int)
        table.check(
            (places != -1) & ~places.between(1, options.map(len)),
            "gold_index",
            "{value} is not a place in the slate. Count from 1.",
        )
        ids = [
            slate[place - 1]["id"] if place > 0 else None
            for slate, place in zip(options, places, strict=True)
        ]
        named["gold_index"] = pd.Series(ids, index=places.index, dtype="str")
    if not named:
        raise InputError(f"{table.name} does not say what was chosen. Add next_video_id or gold_index.")
    choices = pd.DataFrame(named).bfill(axis="columns").iloc[:, 0]
    for column, ids in named.items():
        table.check(choices.isna(), column, "no choice is given. Fill it in, or remove the row.")
        table.check(
            ids.notna() & (ids != choices),
            column,
            f"{{value}} is not the choice that the row gives elsewhere. Make {', '.join(named)} agree.",
        )
    return choices


def _distinct(table: Table, rows: list[Row], summary: Summary) -> list[Row]:
    seen: dict[tuple[str, str, int], Row] = {}
    for row in rows:
        first = seen.setdefault((row.person, row.session, row.step), row)
        if (first.choice, first.slate) != (row.choice, row.slate):
            problem = f"row {first.number} has another slate or choice for this session and step. Keep one."
            table.refuse(pd.Series(True, [row.number]), "step_index", problem)
        if first is not row:
            summary.add_rows("repeated", "dropped", "rows that repeat an earlier one", [row.number])
    return list(seen.values())


def _steps(table: Table, rows: list[Row], summary: Summary, keep_appended: bool) -> list[Step]:
    steps: dict[tuple[str, str, int], Step] = {}
    appended = 0
    for row in rows:
        place = f"row {row.number}"
        for number, video in [*enumerate(row.watched), (row.step - 1, row.current), (row.step, row.choice)]:
            step = Step(row.person, row.session, number, video, (), place)
            known = steps.setdefault((row.person, row.session, number), step)
            if known.item != video:
                table.refuse(
                    pd.Series(True, [row.number]),
                    "step_index",
                    f"video {number} of this session is '{video}' here, and '{known.item}' in {known.place}. "
                    "Make step_index, counted from 0, and the ids agree with watched_vids_json.",
                )
        appended += row.was_appended
        slate = row.slate[:-1] if row.was_appended and not keep_appended else row.slate
        steps[row.person, row.session, row.step] = Step(
            row.person, row.session, row.step, row.choice, slate, place
        )
    if appended:
        fate = "They stay as published" if keep_appended else "They count as not in their slate"
        summary.notes.append(f"Choices that the paper's preparation added to a slate: {appended:,}. {fate}.")
    return [steps[key] for key in sorted(steps)]


def _items(table: Table, rows: list[Row], events: pd.DataFrame) -> pd.DataFrame:
    columns = ["item_id", "title", "channel"]
    options = [
        (option["id"], option.get("title"), option.get("channel_title"))
        for row in rows
        for option in row.options
    ]
    watched = [
        table.cells.reindex(columns=[f"{which}_video_id", f"{which}_video_title"]).set_axis(
            columns[:2], axis=1
        )
        for which in ("current", "next")
    ]
    mentions = pd.concat([pd.DataFrame(options, columns=columns), *watched], ignore_index=True).astype("str")
    mentions = mentions.replace("", None)
    # Where the paper's preparation found no title, it wrote the id.
    mentions["title"] = mentions["title"].mask(mentions["title"] == mentions["item_id"])
    items = mentions.groupby("item_id").first().reindex(sorted(set(events["item_id"])))
    return items.dropna(axis="columns", how="all").reset_index()
