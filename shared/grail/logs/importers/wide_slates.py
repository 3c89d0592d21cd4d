"""From the rows of a wide table to one row for each option that was shown."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.logs import values
from grail.logs.description import Roles
from grail.logs.event_rows import MAX_POSITION
from grail.logs.importers.ids import optional_ids
from grail.logs.importers.summary import Summary
from grail.logs.importers.wide_layout import Layout, spelling
from grail.logs.tables import Table

NO_CHOICE = (
    r"9{2,}[78]?|0+|-\d*|\.|n/?a|no|none(_of_.*)?|neither|nothing|no_?(choice|click|purchase|answer)|"
    r"not_?chosen|opt_?out|skip(ped)?|missing|null|nan|unknown|refused|do.?n.?t_know"
)
FEWEST_PADDED = 20  # rows; in fewer, a real item 0 could be last each time by chance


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
    """One attribute is numbers for every option, or text for every option."""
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
    """The order of fixed options' columns says nothing of the order in which they were shown."""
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
