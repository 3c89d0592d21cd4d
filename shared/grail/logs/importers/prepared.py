"""The GRAIL paper's prepared rows: one for each choice, with its slate and the person's survey answers."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from grail.core.errors import InputError
from grail.core.records import Scale
from grail.core.text import column_name
from grail.logs import values
from grail.logs.description import Description, Roles
from grail.logs.formats.typed import parse_json, read_parquet
from grail.logs.importers.conversion import (
    Converted,
    Step,
    Summary,
    event_rows,
    optional_ids,
    without_decimals,
)
from grail.logs.reading import people_part
from grail.logs.tables import SUFFIXES, Table, TableSource, read_table

HUB_NAME = r"\w[\w.-]*/\w[\w.-]*"

OPINIONS = {"minimum_wage": ("mw_index_w1", "mw_index_w2"), "gun_control": ("gun_index", None)}  # pre, post
ISSUES = {
    "minimum_wage": Scale(
        name="opinion on raising the minimum wage",
        min=0,
        max=1,
        low="strongly supports raising it",
        high="strongly opposes raising it",
    ),
    "gun_control": Scale(
        name="opinion on gun policy",
        min=0,
        max=1,
        low="strongly favours gun control",
        high="strongly favours gun rights",
    ),
}
BOTH_ISSUES = Scale(
    name="opinion on the issue of the person's study",
    min=0,
    max=1,
    low="strongly favours gun control, or raising the minimum wage",
    high="strongly favours gun rights, or opposes raising the minimum wage",
)
# The studies asked some questions under different names. Some answers are words and others are codes.
LABELS = {
    "study": ("participant_study",),
    "issue": ("issue",),
    "gender": ("q26", "gender"),
    "race": ("q29", "race"),
    "income": ("q31", "income"),
    "education": ("educ",),
    "party": ("pid1",),
    "ideology": ("ideo1",),
}
NUMBERS = ("age", "college", "freq_youtube", "minwage15_w1")
SURVEY_COLUMNS = (
    *(column for columns in LABELS.values() for column in columns),
    *NUMBERS,
    *("mw_index_w1", "mw_index_w2", "gun_index"),
)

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
    table = _read(source, [*REQUIRED, *named])
    table = _with_clean_ids(table)
    summary = Summary()
    summary.add("rows", "read", "rows", len(table.cells))
    if issue:
        table = _of_issue(table, issue, summary)
    rows = _distinct(table, list(_rows(table)), summary)
    events = event_rows(_steps(table, rows, summary, keep_appended), summary)
    people, description = _people(table, summary, post, keep)
    used = {*REQUIRED, *OPTIONAL, *SURVEY_COLUMNS, *named}
    summary.note_columns(
        "Columns left out (--keep adds one that was known beforehand)",
        (column for column in table.cells if column not in used),
    )
    return Converted(events, people, _items(table, rows, events), description, summary)


def _read(source: TableSource, required: Collection[str]) -> Table:
    """The rows of a file, a folder or a Hugging Face data set. Lists arrive as JSON text."""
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
    """The choice in each row. Up to three columns name it, and they have to agree."""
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
            table.refuse_row(row.number, "step_index", problem)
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
                table.refuse_row(
                    row.number,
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


def _people(
    table: Table, summary: Summary, post: str | None, keep: Sequence[str]
) -> tuple[pd.DataFrame, Description]:
    """The people. A row carries later waves too, so only columns known to come first are taken."""
    cells = table.cells
    answers = pd.DataFrame({"person_id": cells["participant_id"]})
    for label, columns in LABELS.items():
        given = cells.reindex(columns=list(columns)).astype("str")
        answers[label] = without_decimals(given.bfill(axis="columns").iloc[:, 0])
    for column in sorted(cells.columns.intersection(NUMBERS)):
        answers[column] = values.numbers(table, column)
    answers = answers.join(values.attributes(table, [column for column in keep if column not in answers]))
    issues = _issues(table, answers)
    scale = BOTH_ISSUES if len(issues) > 1 else ISSUES[issues[0]] if issues else Scale()
    answers = answers.join(_opinions(table, answers["issue"], post, scale))
    _explain(summary, issues, post)

    # One whole row for each person, so that opinions before and after come from the same sitting.
    first = answers.loc[cells.sort_values(["participant_id", "session_id", "step_index"]).index]
    first = first.drop_duplicates()
    summary.add_rows(
        "other_answers",
        "dropped",
        "further sets of survey answers from one person",
        first.index[first["person_id"].duplicated()],
    )
    first = first.drop_duplicates("person_id").dropna(axis="columns", how="all")
    labels = tuple(label for label in LABELS if label in first and label != "study")
    return first, Description(outcome=scale, roles=Roles(categorical=labels))


def _issues(table: Table, answers: pd.DataFrame) -> list[str]:
    issue = answers["issue"]
    table.check(
        issue.notna() & ~issue.isin(ISSUES), "issue", f"found {{value}}. Write {' or '.join(ISSUES)}."
    )
    table.check(
        issue.notna() & (issue != issue.groupby(answers["person_id"]).transform("first")),
        "issue",
        "this person has rows on another issue too, and a person has one outcome. Choose one with --issue.",
    )
    return sorted(issue.dropna().unique())


def _opinions(table: Table, issues: pd.Series, post: str | None, scale: Scale) -> pd.DataFrame:
    if post and issues.nunique() != 1:
        raise InputError("--post names the later opinion on one issue. Choose that issue with --issue.")
    opinions = pd.DataFrame(index=issues.index, columns=["outcome_pre", "outcome_post"], dtype="float64")
    for name, (before, after) in OPINIONS.items():
        for ours, column in (("outcome_pre", before), ("outcome_post", post or after)):
            if column in table.cells and column:
                opinions[ours] = opinions[ours].mask(issues == name, people_part(table, ours, column, scale))
    return opinions


def _explain(summary: Summary, issues: list[str], post: str | None) -> None:
    if not issues:
        summary.notes.append("No row names its issue, so no opinion was imported.")
    if len(issues) > 1:
        summary.notes.append("The rows cover two issues, whose opinions share one column. --issue takes one.")
    if "gun_control" in issues and post in (None, "gun_index_2"):
        fate = (
            "It is outcome_post, as asked"
            if post
            else "The gun study has no outcome_post unless --post names one"
        )
        summary.notes.append(
            f"gun_index_2 is not a later opinion: it averages four of the five answers in gun_index. {fate}."
        )
