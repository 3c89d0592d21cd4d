"""Wide choice tables: one row for each decision, and a group of columns for each option."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Literal

import pandas as pd

from grail.core.errors import InputError
from grail.core.text import column_name
from grail.logs import events as event_columns
from grail.logs import values
from grail.logs.codes import as_described
from grail.logs.description import Description, Missing
from grail.logs.importers import conversion
from grail.logs.importers.conversion import Converted, Summary, optional_ids, required_ids
from grail.logs.importers.wide_slates import Layout, Options, find_layout, read_slates, spelling
from grail.logs.reading import people_part, unwanted_bookkeeping
from grail.logs.tables import Table, TableSource, read_table
from grail.logs.values import read_times

DECISION_PARTS = ("person_id", "session", "step", "time", "propensity")
RESERVED = (*event_columns.REQUIRED, *event_columns.OPTIONAL, *conversion.PEOPLE_PARTS)


@dataclass(frozen=True)
class Reading:
    """How to read a wide table, beyond the names of its columns."""

    choice: str = "choice"
    options: Options | None = None
    item: str | None = None
    available: str | None = None
    declined: str | None = None
    choice_is: Literal["item", "place"] | None = None
    one_row_each: bool = False


def convert(source: TableSource, description: Description, reading: Reading) -> Converted:
    choice = column_name(reading.choice)
    person = [] if reading.one_row_each or "person_id" in description.columns else ["person_id"]
    table = read_table(
        source,
        "the table",
        [*person, choice, *description.columns.values()],
        rename_in="--person, --choice, --step or --session (--one-row-each needs no person)",
    )
    summary = Summary()
    summary.add("rows", "read", "rows", len(table.cells))
    parts = conversion.find_parts(table, description, [*DECISION_PARTS, *conversion.PEOPLE_PARTS])
    decisions = _decisions(table, parts, description.events.day_first, summary)
    choices, declined = _choices(table, choice, reading.declined)

    free = [name for name in table.cells if name not in (choice, *parts.values(), *description.roles.ignore)]
    left_out = unwanted_bookkeeping(table, description)
    summary.note_columns(conversion.BOOKKEEPING, filter(free.__contains__, left_out))
    free = [name for name in free if name not in left_out]
    layout = find_layout(table, choices, free, reading.options, reading.item, reading.available)
    conversion.check_roles(table, description, [*table.cells, *layout.attributes])
    table = _without_codes(table, layout, description)
    slates = read_slates(table, layout, choices, declined, reading.choice_is, description.roles, summary)
    offers, items, renamed = _offers(*slates, layout, summary)
    others = [name for name in free if name not in layout.columns]
    people, context, names = _others(
        table, decisions["person_id"], others, parts, description, offers.columns
    )
    summary.note_columns("Attributes of people", (name for name in people if name not in RESERVED))
    summary.note_columns("Attributes of decisions, repeated for each option", context)

    events = decisions.join(offers, how="inner").join(context)
    events = events.sort_values(
        [name for name in ("person_id", "session", "step") if name in events], kind="stable"
    )
    description = conversion.without_their_names(description, table, renamed | names)
    return Converted(events.reset_index(drop=True), people, items, description, summary)


def _without_codes(table: Table, layout: Layout, description: Description) -> Table:
    """Under [missing], `price` stands for every option's price. Items and availability hold no codes."""

    def of_options(name: str) -> Collection[str]:
        return layout.attributes.get(name, {name: name}).values()

    declared = description.missing
    real = [column for name in declared.real for column in of_options(name)]
    missing = Missing(
        codes=declared.codes,
        columns={column: codes for name, codes in declared.columns.items() for column in of_options(name)},
        real=(*real, *layout.items.values(), *layout.available.values()),
    )
    return as_described(table, description.model_copy(update={"missing": missing}))


def _choices(table: Table, column: str, declined_as: str | None) -> tuple[pd.Series, pd.Series]:
    """What was chosen, missing where nothing was, and where that is because the person declined."""
    cells = table.cells[column]
    declined = pd.Series(False, cells.index)
    if declined_as is not None:
        declined = cells.fillna("").map(spelling) == spelling(declined_as)
        if not declined.any():
            raise InputError(
                f"{table.name}, column '{column}', never holds '{declined_as}'. Correct --declined."
            )
    choices = optional_ids(table, column).mask(declined)
    if choices.isna().all():
        raise InputError(
            f"{table.name}, column '{column}', holds no choice. Name the right one with --choice."
        )
    return choices, declined


def _decisions(
    table: Table, parts: Mapping[str, str], day_first: bool | None, summary: Summary
) -> pd.DataFrame:
    """Who made each decision, and when."""
    rows = table.cells.index.to_series()
    decisions = pd.DataFrame({"person_id": rows.rank().astype(int).astype("str")})
    for part in ("person_id", "session"):
        if part in parts:
            decisions[part] = required_ids(table, parts[part])
    sittings = [decisions[part] for part in decisions]
    times = read_times(table, parts["time"], day_first) if "time" in parts else None
    if "step" in parts:
        steps = values.whole_numbers(table, parts["step"])
        table.check(steps.isna(), parts["step"], "found {value}. Number each of a person's decisions.")
        table.check(
            decisions.assign(step=steps).duplicated(),
            parts["step"],
            "this person has an earlier row for step {value}. Remove one, or tell them apart with --session.",
        )
    elif times is not None:
        table.check(times.isna(), parts["time"], "found {value}. Fill it in, or give the order with --step.")
        steps = times.groupby(sittings).rank(method="first")
        summary.notes.append(f"Steps follow '{parts['time']}'. --step names another order.")
    else:
        steps = rows.groupby(sittings).rank()
        if steps.max() > 1:
            summary.notes.append("Steps follow the order of the rows. --step names another order.")
    decisions["step"] = steps
    if times is not None:
        decisions["time"] = times
    if "propensity" in parts:
        decisions["propensity"] = values.probabilities(table, parts["propensity"])
    return decisions


def _offers(
    options: pd.DataFrame, attributes: pd.DataFrame, layout: Layout, summary: Summary
) -> tuple[pd.DataFrame, pd.DataFrame | None, dict[str, str]]:
    """The options with their attributes, the items' titles if any, and the attributes' new names."""
    items = None
    if "title" in attributes:
        items = attributes["title"].groupby(options["item_id"].to_numpy()).first()
        items = items.rename_axis("item_id").reset_index()
        attributes = attributes.drop(columns="title")
    names = {name: conversion.attribute_name(name, RESERVED) for name in attributes}
    summary.note_columns("Places" if layout.items else "Options", layout.labels.values())
    summary.note_columns("Attributes of options", names.values())
    offers = options.assign(**{names[name]: cells.to_numpy() for name, cells in attributes.items()})
    by_column = {column: names[name] for name in names for column in layout.attributes[name].values()}
    return offers, items, names | by_column


def _others(
    table: Table,
    person_ids: pd.Series,
    others: list[str],
    parts: Mapping[str, str],
    description: Description,
    taken: Collection[str],
) -> tuple[pd.DataFrame, pd.DataFrame, dict[str, str]]:
    """A column describes people if it never changes within one, and otherwise describes decisions."""
    attributes = values.attributes(table, others, description.roles.categorical)
    names = {name: conversion.attribute_name(name, [*RESERVED, *taken]) for name in others}
    attributes = attributes.rename(columns=names)
    changing = attributes.columns[(attributes.groupby(person_ids).nunique() > 1).any().to_numpy(bool)]
    personal = attributes.drop(columns=changing)
    for part in conversion.PEOPLE_PARTS:
        if part in parts:
            cells = personal[part] = people_part(table, part, parts[part], description.outcome)
            table.check(
                cells.notna() & (cells != cells.groupby(person_ids).transform("first")),
                parts[part],
                f"{{value}} differs from this person's earlier row, and a person has one {part}. Correct "
                "it, or rename the column if it means something else.",
            )
            names[parts[part]] = part
    return personal.groupby(person_ids).first().reset_index(), attributes[changing], names
