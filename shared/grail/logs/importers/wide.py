"""Wide choice tables, with a row for each decision and columns for each option, as a log."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.text import column_name
from grail.logs import events as event_columns
from grail.logs import values
from grail.logs.description import Description, Missing, Roles
from grail.logs.events import AVAILABLE, MAX_POSITION
from grail.logs.importers import conversion
from grail.logs.importers.conversion import Converted, Summary, optional_ids, required_ids
from grail.logs.reading import people_part, unwanted_bookkeeping
from grail.logs.tables import Table, TableSource, read_table

Options = Sequence[str] | Mapping[str, str]
ITEM_NAMES = ("item", "item_id", "option")

NO_CHOICE = (
    r"9{2,}[78]?|0+|-\d*|\.|n/?a|no|none(_of_.*)?|neither|nothing|no_?(choice|click|purchase|answer)|"
    r"not_?chosen|opt_?out|skip(ped)?|missing|null|nan|unknown|refused|do.?n.?t_know"
)
FEWEST_PADDED = 20  # rows; in fewer, a real item 0 could be last each time by chance

DECISION_PARTS = ("person_id", "session", "step", "time", "propensity")
RESERVED = (*event_columns.REQUIRED, *event_columns.OPTIONAL, *conversion.PEOPLE_PARTS)


@dataclass(frozen=True)
class Layout:
    labels: dict[str, str]  # each option as the headers spell it, and as it is written out
    codes: dict[str, str]  # what the choice column says for each option
    attributes: dict[str, dict[str, str]]  # by attribute and option, the column
    items: dict[str, str]  # by option, the column that names its item; empty where options are the items
    available: dict[str, str]  # by option, the column that says whether it was offered

    @property
    def columns(self) -> set[str]:
        groups = [*self.attributes.values(), self.items, self.available]
        return {column for group in groups for column in group.values()}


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
    if not (description.roles.after or description.design.random):
        summary.notes.append(
            "Models will see all of these attributes. In dataset.toml, list any that came after the choice "
            "as after under [roles], and any that were set at random as random under [design]."
        )

    events = decisions.join(offers, how="inner").join(context)
    events = events.sort_values(
        [name for name in ("person_id", "session", "step") if name in events], kind="stable"
    )
    description = conversion.without_their_names(description, table, renamed | names)
    return Converted(events.reset_index(drop=True), people, items, description, summary)


def spelling(text: str) -> str:
    """One spelling for `Red Bus` and `red_bus`, and for `2` and `2.0`."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", column_name(text))


def find_layout(
    table: Table,
    choices: pd.Series,
    columns: Sequence[str],
    options: Options | None,
    item: str | None,
    available: str | None,
) -> Layout:
    """Which column describes which option. Options are given, numbered by item columns, or chosen."""
    item_names = [column_name(item)] if item else ITEM_NAMES
    if options:
        given = _given(options)
    else:
        given = {label: label for label in _places(columns, item_names) or _chosen(choices)}
    labels = {spelling(label): label for label in given.values()}
    attributes = _by_attribute(table, columns, labels)
    items = _take(table, attributes, item_names, "--item" if item else None)
    available_names = [column_name(available)] if available else AVAILABLE
    offered = _take(table, attributes, available_names, available and "--available")
    if items and (missing := [label for label in labels if label not in items]):
        raise InputError(f"{table.name} has no item column for option '{missing[0]}'. Correct --options.")
    codes = {spelling(code): spelling(label) for code, label in given.items()}
    layout = Layout(labels, {label: label for label in labels} | codes, attributes, items, offered)
    if not options and not items:
        _check_complete(table, choices, columns, layout)
    return layout


def _given(options: Options) -> dict[str, str]:
    if isinstance(options, Mapping):
        return {str(code): label for code, label in options.items()}
    pairs = [[part.strip() for part in option.split("=", 1)] for option in options]
    given = {pair[0]: pair[-1] for pair in pairs}
    if len(given) < len(pairs) or not all(map(all, pairs)):
        raise InputError("--options has an empty or repeated entry. Write car,bus or 1=car,2=bus.")
    return given


def _chosen(choices: pd.Series) -> list[str]:
    """Each value once, in its commonest spelling."""
    spellings = {spelling(value): value for value in choices.sort_values().value_counts().index[::-1]}
    return [key if key.isdigit() else spellings[key] for key in sorted(spellings)]


def _places(columns: Iterable[str], item_names: Collection[str]) -> list[str]:
    pattern = rf"(?:{'|'.join(map(re.escape, item_names))})(?:[._]?(\d+)|[._]([a-z]))"
    found = [match[1] or match[2] for column in columns if (match := re.fullmatch(pattern, column))]
    return sorted(found, key=lambda place: (len(place), place))


def _attribute_of(column: str, label: str) -> str | None:
    """`price` in price_car, price.car, price_(car) and car_price, and in price2 for option 2."""
    option = re.escape(label)
    forms = [rf"(.+?)[._]+\(?{option}\)?", rf"{option}[._]+(.+)"]
    if label.isdigit():
        forms.append(rf"(.*\D){option}")
    return next((match[1] for form in forms if (match := re.fullmatch(form, column))), None)


def _by_attribute(table: Table, columns: Iterable[str], labels: Collection[str]) -> dict[str, dict[str, str]]:
    attributes: dict[str, dict[str, str]] = {}
    for column in columns:
        # The longest label first, so that price_red_bus is not the bus's price_red.
        for label in sorted(labels, key=len, reverse=True):
            if name := _attribute_of(column, label):
                first = attributes.setdefault(name, {}).setdefault(label, column)
                if first != column:
                    raise InputError(
                        f"{table.name} has both '{first}' and '{column}' for one option. Rename one."
                    )
                break
    return attributes


def _take(
    table: Table, attributes: dict[str, dict[str, str]], names: Sequence[str], asked_by: str | None
) -> dict[str, str]:
    for name in names:
        if name in attributes:
            return attributes.pop(name)
    if asked_by:
        raise InputError(
            f"{table.name} has no columns such as '{names[0]}_1'. Give {asked_by} what their names share."
        )
    return {}


def _check_complete(table: Table, choices: pd.Series, columns: Sequence[str], layout: Layout) -> None:
    """Refuses options guessed from the choices, if a column hints at another or a choice has none."""
    groups = [*layout.attributes.values(), layout.available]
    described = {label for group in groups for label in group}
    table.check(
        choices.notna() & ~choices.map(spelling, na_action="ignore").isin(described),
        str(choices.name),
        "no column describes the option {value}. List the options, as in --options car,bus or --options "
        "1=car,2=bus. If it means that nothing was chosen, give it with --declined.",
    )
    for group in groups:
        if len(group) == 1 < len(layout.labels):
            continue  # has_car alone does not make has_children an option
        label, sibling = next(iter(group.items()), ("", ""))
        if label and (stray := _named_like(sibling, label, set(columns) - layout.columns)):
            raise InputError(
                f"{table.name}, column '{stray[0]}': it is named like '{sibling}', but nobody chose such an "
                f"option. Say whether it is one by listing them all: --options {','.join(layout.labels)},…"
            )


def _named_like(sibling: str, label: str, columns: Iterable[str]) -> list[str]:
    before, _, after = sibling.partition(label) if sibling.startswith(label) else sibling.rpartition(label)
    other_label = r"\d+" if label.isdigit() else ".+"
    return sorted(filter(re.compile(re.escape(before) + other_label + re.escape(after)).fullmatch, columns))


def read_slates(
    table: Table,
    layout: Layout,
    choices: pd.Series,
    declined: pd.Series,
    choice_is: Literal["item", "place"] | None,
    roles: Roles,
    summary: Summary,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each option's position, item_id and chosen, and its attributes, indexed by the row of its decision."""
    # Until they are stacked, frames have a row for each decision and a column for each option.
    attributes = {
        name: _attribute(table, group, name, roles).reindex(columns=list(layout.labels))
        for name, group in layout.attributes.items()
        if name not in roles.ignore
    }
    items = _items(table, layout)
    shown = items.notna() & _offered(table, layout, attributes, roles, summary)
    positions = _positions(table, layout, shown)
    attributes.pop("position", None)
    picked, chosen_items = _picked(table, layout, items, choices, choice_is)
    picked &= shown
    coded = _no_choice_codes(layout, items, chosen_items)
    for code, rows in chosen_items[coded].groupby(chosen_items).groups.items():
        what = f"rows whose choice, {code}, is no option; --declined={code} keeps them as declines"
        summary.add_rows(f"no_choice_{code}", "dropped", what, rows)
    if not picked.any(axis=None):
        problem = (
            "neither {value} nor any other choice is in its slate. For codes, write --options 1=car,2=bus."
        )
        table.refuse(choices.notna(), str(choices.name), problem)

    rows, clicks = table.cells.index, picked.sum(axis="columns")
    # With no position, a slate of one could not be told from a step whose slate was not recorded.
    enough = shown.sum(axis="columns") >= (2 if positions is None else 1)
    scored = enough & (declined | (clicks == 1))
    history = choices.notna() & ~coded & ~scored
    summary.add_rows("declined", "kept", "slates from which nothing was chosen", rows[scored & declined])
    summary.add_rows(
        "outside_slate", "history", "choices that were not in their slate", rows[history & (clicks == 0)]
    )
    summary.add_rows("shown_twice", "history", "choices that their slate shows twice", rows[clicks > 1])
    summary.add_rows("one_option", "history", "choices with no alternative", rows[~enough & (clicks == 1)])
    summary.add_rows(
        "no_options", "dropped", "declines with too few options to score", rows[declined & ~enough]
    )
    what = "rows with no choice; --declined keeps them as declines"
    summary.add_rows("no_choice", "dropped", what, rows[choices.isna() & ~declined])

    at_row, at_option = np.nonzero(shown.to_numpy() & scored.to_numpy()[:, None])

    def stacked(frames: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
        cells = {name: frame.to_numpy()[at_row, at_option] for name, frame in frames.items()}
        return pd.DataFrame(cells, index=rows[at_row]).infer_objects()

    known = {} if positions is None else {"position": positions}
    options = stacked({**known, "item_id": items, "chosen": picked.astype(int)})
    unscored = pd.DataFrame({"item_id": chosen_items[history], "chosen": 1})
    return pd.concat([options, unscored]), pd.concat([stacked(attributes), unscored[[]]])


def _attribute(table: Table, group: Mapping[str, str], name: str, roles: Roles) -> pd.DataFrame:
    """One attribute's cells: numbers for every option, or text for every option."""
    cells = table.cells[list(group.values())].set_axis(list(group), axis="columns")
    if name == "title" or {name, *group.values()} & set(roles.categorical):
        return cells
    blank = cells.apply(lambda column: column.isna() | column.str.lower().isin(values.MISSING_NUMBERS)).all()
    filled = {label: column for label, column in group.items() if not blank[label]}
    parsed = values.attributes(table, filled.values()).set_axis(list(filled), axis="columns")
    words = parsed.select_dtypes(exclude="float").columns
    if 0 < len(words) < len(filled):
        try:
            values.numbers(table, filled[words[0]])
        except InputError as error:
            raise InputError(
                f"{error} If '{name}' is not a number for any option, list it in the description, under "
                "[roles], as categorical."
            ) from error
    return parsed if filled and words.empty else cells


def _items(table: Table, layout: Layout) -> pd.DataFrame:
    if not layout.items:
        return pd.DataFrame(layout.labels, index=table.cells.index)
    items = pd.DataFrame({label: optional_ids(table, layout.items[label]) for label in layout.labels})
    # Short slates are often padded with 0 or -1. No real item ever follows such a code.
    coded = items.apply(lambda place: place.str.fullmatch(r"0|-\d+"))
    followed = coded.cummax(axis="columns") & items.notna() & ~coded
    often = coded.any(axis="columns").sum() >= FEWEST_PADDED or coded.sum(axis="columns").max() > 1
    return items.mask(coded) if often and not followed.any(axis=None) else items


def _no_choice_codes(layout: Layout, items: pd.DataFrame, chosen_items: pd.Series) -> pd.Series:
    """Choices such as 0, -99 or "none" that no row offers. Among fixed options, any unlisted number."""
    pattern = NO_CHOICE if layout.items else rf"{NO_CHOICE}|\d+"
    words = chosen_items.str.lower().str.replace(r"(?<=\w)[ -]", "_", regex=True)
    return words.str.fullmatch(pattern) & ~chosen_items.isin(items.stack().unique())


def _offered(
    table: Table, layout: Layout, attributes: Mapping[str, pd.DataFrame], roles: Roles, summary: Summary
) -> pd.DataFrame:
    offered = pd.DataFrame(True, index=table.cells.index, columns=list(layout.labels))
    for label, column in layout.available.items():
        offered[label] = values.flags(table, column)
    if layout.available or layout.items:
        return offered
    # An attribute of one option alone, or one recorded after the choice, can be empty for other reasons.
    telling = {
        name: cells
        for name, cells in attributes.items()
        if len(layout.attributes[name]) > 1
        and not {name, *layout.attributes[name].values()} & set(roles.after)
    }
    for label in layout.labels:
        if filled := [
            cells[label].notna() for name, cells in telling.items() if label in layout.attributes[name]
        ]:
            offered[label] = np.any(filled, axis=0)
    what = "options with every attribute empty, taken as not offered"
    summary.add_rows("not_offered", "dropped", what, offered.index[np.nonzero(~offered.to_numpy())[0]])
    return offered


def _positions(table: Table, layout: Layout, shown: pd.DataFrame) -> pd.DataFrame | None:
    """The position of each option, or None: the order of fixed options' columns says nothing of it."""
    if "position" not in layout.attributes:
        places = {label: float(place) for place, label in enumerate(layout.labels, 1)}
        return pd.DataFrame(places, index=shown.index) if layout.items else None
    positions = pd.DataFrame(index=shown.index)
    for label in layout.labels:
        if (column := layout.attributes["position"].get(label)) is None:
            raise InputError(
                f"{table.name} has no position column for '{label}'. Add one, or remove the others."
            )
        places = values.whole_numbers(table, column).where(shown[label])
        table.check(
            shown[label]
            & (~places.between(1, MAX_POSITION) | positions.eq(places, axis="index").any(axis="columns")),
            column,
            "found {value}. Give each option that was shown a position of its own, counting from 1.",
        )
        positions[label] = places
    return positions


def _picked(
    table: Table, layout: Layout, items: pd.DataFrame, choices: pd.Series, choice_is: str | None
) -> tuple[pd.DataFrame, pd.Series]:
    """Which option each choice points at, and the item that it means."""
    column = str(choices.name)
    labels = choices.map(spelling, na_action="ignore").map(layout.codes)
    by_place = pd.DataFrame({label: labels == label for label in layout.labels})
    if not layout.items:
        return by_place, labels.map(layout.labels).astype("str").fillna(choices)
    by_item = items.eq(choices, axis="index")
    if choice_is is None:
        if labels.count() == choices.count():
            table.check(
                (by_item & ~by_place).any(axis="columns"),
                column,
                "{value} could be an item or a place. Add --choice-is item or --choice-is place.",
            )
        choice_is = "item" if by_item.any(axis="columns").sum() >= labels.count() else "place"
    if choice_is == "item":
        return by_item, choices
    chosen = items.where(by_place).bfill(axis="columns").iloc[:, 0]
    problem = "no item is shown at place {value}. Count from 1 or, if it means none, give it with --declined."
    table.check(choices.notna() & chosen.isna(), column, problem)
    return by_place, chosen


def _without_codes(table: Table, layout: Layout, description: Description) -> Table:
    """The table without declared codes. Under [missing], `price` stands for every option's price."""

    def of_options(name: str) -> Collection[str]:
        return layout.attributes.get(name, {name: name}).values()

    declared = description.missing
    real = [column for name in declared.real for column in of_options(name)]
    missing = Missing(
        codes=declared.codes,
        columns={column: codes for name, codes in declared.columns.items() for column in of_options(name)},
        real=(*real, *layout.items.values(), *layout.available.values()),
    )
    return values.as_described(table, description.model_copy(update={"missing": missing}))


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
    times = values.read_times(table, parts["time"], day_first) if "time" in parts else None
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
    """The remaining columns. One describes people if it never changes within one, and else decisions."""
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
