"""A `[stimuli]` section: the rows of a table, such as headlines, of which each person sees some."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pydantic

from grail.core import limits
from grail.core.errors import InputError
from grail.core.randomness import generator
from grail.core.settings import as_text, faults_in, keyword, respelt
from grail.core.text import as_seen, column_name, first_few
from grail.logs.tables import SAVE_AS, TableSource, is_readable, read_table
from grail.studies.blocks import Occasion, Repetition, Words, evenly
from grail.studies.templates import Name, checked_name

USUAL_KEYS = r"(.*_)?(id|code|name)"
CONTROL = r"control|^none$"


class Stimuli(Repetition):
    """Each person sees `each` of the rows, in a random order. A text may use any column, as `{column}`."""

    takes_any_question = True
    rows: list[Words] = pydantic.Field(min_length=2, max_length=limits.MOST_STIMULI)
    each: pydantic.PositiveInt | None = None  # default: all
    id: Name | None = None  # the column that names a row. Default: one in which no two are alike.
    questions: list[Name] = pydantic.Field(default_factory=list)  # to repeat, though they use no column
    table: None = None  # a file's name, which only `Study.read` turns into rows

    @classmethod
    def from_table(cls, table: TableSource, **settings: Any) -> Self:
        """Takes the rows from a DataFrame, or from a file such as a CSV or Excel one."""
        return cls.parse({**settings, "rows": read_rows(table, settings.get("id"))}, "The stimuli")

    @pydantic.field_validator("table", mode="before")
    @classmethod
    def _reads_no_file(cls, table: Any) -> None:
        if table is not None:
            raise ValueError("only a study file can name a table. Give rows, or use Stimuli.from_table.")

    @pydantic.model_validator(mode="after")
    def _rows_are_told_apart(self) -> Self:
        if not self.rows[0] or any(row.keys() != self.rows[0].keys() for row in self.rows):
            raise ValueError("give every row the same names.")
        if self.times > len(self.rows):
            raise ValueError(f"each is {self.each:,}, and there are only {len(self.rows):,} rows.")
        if self.key not in self.rows[0]:
            raise ValueError(f"id is '{self.key}', and the columns are: {first_few(self.names)}.")
        if not self._names_rows(self.key):
            worst = Counter(row[self.key] for row in self.rows).most_common(1)[0]
            fault = f"'{worst[0][:60]}' twice" if worst[1] > 1 and worst[0] else "a blank"
            raise ValueError(f"the column '{self.key}' is to name each row, and has {fault}. Mend that.")
        return self

    @cached_property
    def key(self) -> str:
        """The column that is recorded beside each answer."""
        likely = sorted(self.names, key=lambda name: not re.fullmatch(USUAL_KEYS, name))
        return self.id or next(filter(self._names_rows, likely), likely[0])

    def text_column(self, used: Collection[str]) -> str:
        """Of the columns that a study uses, the one that holds the most text."""
        shown = [name for name in self.names if name in used] or [self.key]
        return max(shown, key=lambda name: sum(len(row[name]) for row in self.rows))

    def check_texts(self, used: Collection[str]) -> None:
        """Refuses a row with no text, such as one of totals or units, which would be ranked as a stimulus."""
        column = self.text_column(used)
        for number, row in enumerate(self.rows, 1):
            if not row[column] and not re.search(CONTROL, row[self.key], re.IGNORECASE):
                raise ValueError(
                    f"stimuli: number {number}, '{row[self.key][:60]}', has no {column}. Fill that in, or "
                    f"remove the row. If it is meant to be empty, put the word control in its {self.key}."
                )

    @property
    def names(self) -> list[str]:
        return list(self.rows[0])

    @property
    def levels(self) -> dict[str, list[str]]:
        return {self.key: [row[self.key] for row in self.rows]}

    @property
    def outcomes(self) -> list[str]:
        return self.questions

    @property
    def times(self) -> int:
        return self.each or len(self.rows)

    @cached_property
    def longest(self) -> int:
        return max(len(value) for row in self.rows for value in row.values())

    def occasions(self, seed: int, person_id: str, turn: int) -> list[Occasion]:
        places = generator(seed, person_id).permutation(evenly(seed, turn, self.times, len(self.rows)))
        return [Occasion(self.rows[at], {self.key: self.rows[at][self.key]}) for at in places]

    def _names_rows(self, column: str) -> bool:
        return len({row[column] for row in self.rows} - {""}) == len(self.rows)


def with_table_inlined(study: Mapping[str, Any], path: Path) -> Mapping[str, Any]:
    """A study file's values, with rows in place of the name of their table.

    The table must be in the study's own folder, so that a stranger's study can read no other file.
    """
    name = next((key for key in study if keyword(key, ["stimuli"]) == "stimuli"), None)
    if name is None or not isinstance(study[name], Mapping):
        return study
    with faults_in(f"{path}: stimuli"):
        section = respelt(study[name], Stimuli.model_fields)
        if "table" not in section:
            return study
        if "rows" in section:
            raise ValueError("give table or rows, and not both.")
        table = _beside(path, str(as_text(section.pop("table"))).strip().removeprefix("./"))
    return {**study, name: section | {"rows": read_rows(table, section.get("id"))}}


def _beside(study: Path, name: str) -> Path:
    folder = study.parent.resolve()
    beside = {one.name: one for one in folder.iterdir() if one.is_file() and one.resolve().parent == folder}
    if name not in beside:
        tables = first_few(sorted(one for one, path in beside.items() if is_readable(path)))
        raise ValueError(
            f"the table must be a file in the study's own folder, and '{name[:100]}' is not. That folder's "
            f"tables are: {tables or 'none'}."
        )
    if not is_readable(beside[name].resolve()):
        raise ValueError(f"'{name}' is not a table. {SAVE_AS}")
    return study.parent / name


def read_rows(source: TableSource, id_column: object = None) -> list[dict[str, str]]:
    """The table's cells as text. A column whose heading cannot be a placeholder's name is left out."""
    required = [column_name(id_column)] if id_column else []
    table = read_table(source, "the stimuli", required, rename_in='[stimuli], as id = "…"')
    for name in required:
        table.check(table.cells[name].isna(), name, "a stimulus has no name. Give it one.")
        table.check(table.cells[name].duplicated(), name, "{value} names two stimuli. Change one.")
    usable = []
    for name in table.cells:
        with suppress(ValueError):
            usable.append(checked_name(name))
    cells = table.cells[usable].dropna(axis="columns", how="all").fillna("")
    characters = sum(column.str.len().sum() + (len(name) + 6) * len(column) for name, column in cells.items())
    if len(cells) > limits.MOST_STIMULI or characters > limits.MOST_STIMULI_CHARACTERS:
        raise InputError(
            f"{table.name} has more than {limits.MOST_STIMULI:,} rows or {limits.MOST_STIMULI_CHARACTERS:,} "
            "characters. Remove the columns that the study does not use, or split it."
        )
    return cells.map(as_seen).to_dict("records")
