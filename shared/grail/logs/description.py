"""What `dataset.toml` says."""

from typing import Annotated, Any, Literal

import pydantic

from grail.core.records import Scale
from grail.core.settings import Settings, Text
from grail.core.text import column_name

ColumnName = Annotated[str, pydantic.AfterValidator(column_name)]
ColumnNames = tuple[ColumnName, ...]
Column = Literal[
    "person_id", "session", "step", "position", "item_id", "chosen", "time", "propensity",
    "outcome_pre", "outcome_post", "arm", "study", "weight", "title", "available",
]  # fmt: skip
TimeIs = Literal["timestamp", "attribute"]


class Files(Settings):
    """The names of tables that are not called events, people, items, answers and questions."""

    events: str | None = None
    people: str | None = None
    items: str | None = None
    answers: str | None = None
    questions: str | None = None
    people_key: str | None = None  # the column of ids in that table, if the events call it something else
    items_key: str | None = None


class Roles(Settings):
    after: ColumnNames = ()  # measured after the choice or the treatment
    before: ColumnNames = ()  # known beforehand, however well they predict
    ignore: ColumnNames = ()
    categorical: ColumnNames = ()  # codes that look like numbers


class Missing(Settings):
    """Numbers and words that stand for no answer."""

    codes: tuple[str, ...] = ()  # in every column but ids and those that are `real`
    columns: dict[ColumnName, tuple[str, ...]] = pydantic.Field(default_factory=dict)
    real: ColumnNames = ()  # whose numbers are all real, though some look like codes


class Randomisation(Settings):
    randomised_within: ColumnNames | None = None  # empty: among everyone; unset: not randomised
    cluster: ColumnName | None = None  # assigned as wholes
    # Attributes of options that were drawn at random. Unset, it leaves older data sets' fingerprints alone.
    random: ColumnNames = pydantic.Field(default=(), exclude_if=lambda names: not names)

    @property
    def columns(self) -> tuple[str, ...]:
        return (*(self.randomised_within or ()), *filter(None, [self.cluster]))


class EventRules(Settings):
    several: Literal["first", "each"] | None = None
    day_first: bool | None = None  # in dates such as 01/02/2024
    first_position: Literal[0, 1] = 1
    time_is: TimeIs | None = None  # unset, the column's values tell


def _as_table(copies: Any) -> Any:
    return {str(name): {} for name in copies} if isinstance(copies, list | tuple) else copies


# The copies of one question, each with what any of its options count as. A list names them alone.
Copies = Annotated[
    dict[ColumnName, dict[Text, Text]], pydantic.Field(min_length=2), pydantic.BeforeValidator(_as_table)
]


def as_written(copies: Copies) -> Copies | list[str]:
    return copies if any(copies.values()) else list(copies)


class AnswerRules(Settings):
    """Columns of the answers that are no questions or, in a long table, no conditions; and any joins."""

    traits: ColumnNames = ()
    conditions: ColumnNames = ()
    joined: dict[ColumnName, Copies] = pydantic.Field(default_factory=dict)  # which `validate` also compares


class Description(Settings):
    name: str | None = None
    synthetic: bool = False
    files: Files = Files()
    columns: dict[Literal[Column, "question", "answer", "group", "round"], str] = pydantic.Field(
        default_factory=dict
    )
    roles: Roles = Roles()
    missing: Missing = Missing()
    outcome: Scale = Scale()
    design: Randomisation = Randomisation()
    events: EventRules = EventRules()
    answers: AnswerRules = AnswerRules()

    @property
    def renames(self) -> dict[str, str]:
        """`[columns]`, from our name for a column to the user's."""
        return {str(ours): theirs for ours, theirs in self.columns.items()}

    def with_time_as(self, time_is: TimeIs) -> "Description":
        return self.model_copy(update={"events": self.events.model_copy(update={"time_is": time_is})})

    def our_names(self, columns: tuple[str, ...]) -> list[str]:
        """Our names for these columns, so that any section may use either name of a renamed one."""
        ours: dict[str, str] = {column_name(theirs): our for our, theirs in self.columns.items()}
        return [ours.get(column, column) for column in columns]

    def either_name(self, column: str) -> tuple[str, str]:
        """The user's name for a column, and ours."""
        [our] = self.our_names((column,))
        return column_name(self.renames.get(our, our)), our
