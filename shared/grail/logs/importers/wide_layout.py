"""Which column of a wide table describes which option."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from grail.core.errors import InputError
from grail.core.names import column_name
from grail.logs.event_rows import AVAILABLE
from grail.logs.tables import Table

Options = Sequence[str] | Mapping[str, str]
ITEM_NAMES = ("item", "item_id", "option")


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
    """Options are those given, or the places that item columns number, or else the values of `choices`."""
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
    """The choices do not show an option that nobody took, nor whether a value is an option at all."""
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
