"""The people of the paper's prepared rows.

A row carries the whole survey, later waves included, so only columns known to come first are taken.
"""

from collections.abc import Sequence

import pandas as pd

from grail.core.errors import InputError
from grail.core.records import Scale
from grail.logs import values
from grail.logs.description import Description, Roles
from grail.logs.importers.ids import without_decimals
from grail.logs.importers.summary import Summary
from grail.logs.reading import people_part
from grail.logs.tables import Table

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
COLUMNS = (
    *(column for columns in LABELS.values() for column in columns),
    *NUMBERS,
    *("mw_index_w1", "mw_index_w2", "gun_index"),
)


def people(
    table: Table, summary: Summary, post: str | None, keep: Sequence[str]
) -> tuple[pd.DataFrame, Description]:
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
