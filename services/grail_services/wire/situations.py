"""People described in words and numbers, as `Situation` messages, and the batches that they stand for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain, pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from grail.core.errors import InputError
from grail.core.records import (
    ABSENT,
    DECLINED,
    RUNNING_COUNTS,
    History,
    PackedSlates,
    Slates,
    SlateTrail,
    States,
    Tables,
)
from grail.logs.events import MAX_POSITION
from grail.logs.tables import column_name
from grail.v1.states_pb2 import Action, Attribute, Option, Situation

Cells = dict[str, float | str | None]
Described = str | Mapping[str, Any]  # an item's id, or `item_id` with `position` and any attributes
Shown = tuple[int, int, int]  # an option's row of the items, its row of the offers, and its position
# An option's id and position, what it says of its item, that over the catalogue's row, and its offer.
ReadOption = tuple[str, int, Cells, Cells, Cells]
NO_OPTION = ABSENT, ABSENT, 0
TEXT = pd.StringDtype("python", np.nan)  # "str", without the fixed cost of each call to Arrow


def situation(
    person: Mapping[str, Any] | None = None,
    slate: Sequence[Described] = (),
    history: Sequence[Described | None] = (),
    earlier_slates: Sequence[Sequence[Described]] | None = None,
) -> Situation:
    """Describes one person for a service: their attributes, the slate before them and their history.

    `history` is this session's choices, oldest first, with None for a slate that was declined.
    `earlier_slates` has the slate that each was chosen from, or an empty one where that is not known.
    """
    if earlier_slates is not None and len(earlier_slates) != len(history):
        raise InputError("earlier_slates needs one slate for each choice of the history.")
    actions = [Action() if chosen is None else Action(chosen=_described(chosen)) for chosen in history]
    for action, earlier in zip(actions, earlier_slates or (), strict=False):
        action.slate.extend(map(_described, earlier))
    return Situation(person=attributes(person or {}), history=actions, slate=map(_described, slate))


def situations(states: States, slates: Slates | None) -> list[Situation]:
    """Describes each person of a batch. The slates behind their histories go only with `slates`."""
    tables, described, earlier = states.tables, [], states.earlier_choices()
    behind = [_slate(tables, earlier.slates, row) for row in range(len(earlier.chosen) if slates else 0)]
    for row, person in enumerate(states.person):
        history = states.history[row, :]
        one = Situation(person=attributes(tables.people.iloc[person].to_dict()))
        for column in history.taken.nonzero()[0].tolist():
            action = one.history.add(in_earlier_session=not history.same_session[column])
            if not history.declined[column]:
                action.chosen.CopyFrom(
                    _option(tables, history.item[column], history.offer[column], history.position[column])
                )
        if slates:
            one.slate.extend(_slate(tables, slates, row))
            for action, place in zip(one.history[::-1], earlier.rows[row, ::-1], strict=False):
                action.slate.extend(() if place == ABSENT else behind[place])
        described.append(one)
    return described


class SituationReader:
    """Turns situations into a batch, with the columns that the log has.

    Each situation gets rows of its own, so that what it says of an item changes no other's answer.
    With `whole_catalogue`, items are the log's rows instead, which retrieval needs. It gathers plain lists,
    and makes each array once, since a call to NumPy or pandas costs more than reading an option does.
    """

    def __init__(self, log: Tables, *, whole_catalogue: bool = False) -> None:
        self._log, self._whole_catalogue = log, whole_catalogue
        self._schema = _schemas.get(log) or _schemas.setdefault(log, _Schema(log))
        self._item_rows: dict[tuple[int, str], int] = {}
        self._items: list[Cells] = []
        self._offers: list[Cells] = []
        self._options: dict[bytes, ReadOption] = {}  # by message, since a batch shows most of them often

    def read(self, situations: Sequence[Situation]) -> tuple[States, Slates]:
        count, length = len(situations), max(1, *(len(one.history) for one in situations))
        actions = np.full((count, length, 6), (ABSENT, ABSENT, 0, False, False, ABSENT))
        slates, behind, chosen = [], list[list[Shown]](), list[int]()
        for row, situation in enumerate(situations):
            for column, action in enumerate(situation.history, start=-len(situation.history)):
                taken, place, declined = NO_OPTION, ABSENT, not action.HasField("chosen")
                if action.slate:
                    place = len(behind)
                    behind.append(self._slate(row, action.slate))
                    chosen.append(DECLINED if declined else _column_of(action, behind[-1]))
                    taken = NO_OPTION if declined else behind[-1][chosen[-1]]
                elif not declined:
                    taken = self._option(row, action.chosen, 0)
                actions[row, column] = *taken, declined, not action.in_earlier_session, place
            slates.append(self._slate(row, situation.slate))
        item, offer, position, is_declined, same_session, rows = actions.transpose(2, 0, 1).copy()
        history = History(item, offer, position, is_declined.astype(bool), same_session.astype(bool))
        trail = SlateTrail(PackedSlates.of(_padded(behind), np.array(chosen)), rows) if behind else None
        log, schema = self._log, self._schema
        described = [_cells(one.person, "a person", schema.of_people) for one in situations]
        people = _table(described, schema.of_people, log.people, _ids(map(str, range(count)), "person_id"))
        offers = _table(self._offers, schema.of_offers, log.offers, pd.RangeIndex(len(self._offers)))
        tables = Tables(people, self._item_table(), offers, log.scale)
        return States(tables, np.arange(count), history, trail), _padded(slates)

    def _slate(self, situation: int, options: Sequence[Option]) -> list[Shown]:
        slate = [self._option(situation, option, place) for place, option in enumerate(options, start=1)]
        if any(one[2] >= following[2] for one, following in pairwise(slate)):
            raise InputError("The positions of a slate must rise. List its options in the order shown.")
        return slate

    def _option(self, situation: int, option: Option, place: int) -> Shown:
        """`place` is the position of an option that gives none."""
        if (key := option.SerializeToString()) not in self._options:
            self._options[key] = self._read_option(option)
        item_id, position, said, whole, offered = self._options[key]
        offer = len(self._offers) if offered else ABSENT
        if offered:
            self._offers.append(offered)
        if self._whole_catalogue:
            return self._schema.item_rows[item_id], offer, position or place
        item = self._item_rows.setdefault((situation, item_id), len(self._items))
        if item == len(self._items):
            self._items.append(whole)
        else:
            self._items[item] = self._items[item] | said
        return item, offer, position or place

    def _read_option(self, option: Option) -> ReadOption:
        schema, item_id, position = self._schema, option.item_id, option.position
        if not item_id or position > MAX_POSITION:
            raise InputError(f"Each option needs an item_id, and a position of at most {MAX_POSITION:,}.")
        cells = _cells(option.attributes, "an option", schema.of_options)
        offered = schema.counts(item_id) | {
            name: cells.pop(name) for name in schema.of_offers if name in cells
        }
        if self._whole_catalogue and item_id not in schema.item_rows:
            raise InputError(f"The log's catalogue has no item '{item_id[:80]}'.")
        return item_id, position, cells, schema.item(item_id) | cells, offered

    def _item_table(self) -> pd.DataFrame:
        if self._whole_catalogue:
            return self._log.items
        ids = _ids((item_id for _, item_id in self._item_rows), "item_id")
        return _table(self._items, self._schema.of_items, self._log.items, ids)


class _Schema:
    """What a reader needs of a log, in plain dictionaries, since pandas is slow to look up one cell."""

    def __init__(self, log: Tables) -> None:
        self.of_people, self.of_items, self.of_offers = map(_numeric, (log.people, log.items, log.offers))
        self.of_options = self.of_offers | self.of_items | self.of_offers
        self.item_rows = _rows(log.items)
        self._item_columns = {str(name): cells.to_numpy() for name, cells in log.items.items()}
        latest = log.latest_counts
        self._counts = None if latest is None else (_rows(latest), latest.to_numpy())

    def item(self, item_id: str) -> Cells:
        """What the catalogue says of it."""
        row = self.item_rows.get(item_id)
        return {} if row is None else {name: cells[row] for name, cells in self._item_columns.items()}

    def counts(self, item_id: str) -> Cells:
        """Its latest running counts, if the log has any. Those of an item that was never shown are zero."""
        if self._counts is None:
            return {}
        rows, counts = self._counts
        if item_id not in rows:
            return dict.fromkeys(RUNNING_COUNTS, 0.0)
        return dict(zip(RUNNING_COUNTS, counts[rows[item_id]].tolist(), strict=True))


_schemas: WeakKeyDictionary[Tables, _Schema] = WeakKeyDictionary()


def _column_of(action: Action, slate: list[Shown]) -> int:
    """Where in its own slate an action's choice is."""
    item_id, wanted = action.chosen.item_id, action.chosen.position
    for column, (option, (_, _, position)) in enumerate(zip(action.slate, slate, strict=True)):
        if wanted in (0, position) and option.item_id == item_id:
            return column
    raise InputError(f"The history's choice '{item_id[:80]}' is not in its slate. Check its id and position.")


def _padded(slates: list[list[Shown]]) -> Slates:
    """Where no slate has an option, it is one column of padding."""
    width = max(1, *map(len, slates))
    cells = chain.from_iterable(one for slate in slates for one in slate + [NO_OPTION] * (width - len(slate)))
    return Slates(*np.fromiter(cells, np.int32).reshape(-1, width, 3).transpose(2, 0, 1).copy())


def _ids(ids: Iterable[str], name: str) -> pd.Index:
    return pd.Index(list(ids), dtype=TEXT, name=name)


def _table(
    rows: Sequence[Cells], numeric: Mapping[str, bool], like: pd.DataFrame, index: pd.Index
) -> pd.DataFrame:
    columns = {}
    for place, (name, is_number) in enumerate(numeric.items()):
        cells = [row.get(name) for row in rows]
        columns[place] = np.array(cells, dtype=float) if is_number else pd.array(cells, dtype=TEXT)
    table = pd.DataFrame(columns, index=index, copy=False)
    table.columns = like.columns  # which is far quicker than making them again from their names
    return table


def _rows(table: pd.DataFrame) -> dict[str, int]:
    return {name: row for row, name in enumerate(table.index.to_numpy())}


def _numeric(table: pd.DataFrame) -> dict[str, bool]:
    """Whether each column holds numbers."""
    return {str(name): pd.api.types.is_float_dtype(kind) for name, kind in table.dtypes.items()}


def _cells(attributes: Iterable[Attribute], whose: str, numeric: Mapping[str, bool]) -> Cells:
    cells: Cells = {}
    for attribute in attributes:
        if (name := attribute.name) not in numeric and (name := column_name(name)) not in numeric:
            known = ", ".join(numeric) or "none"
            raise InputError(
                f"'{attribute.name[:80]}' is not an attribute of {whose} in this log. It has: {known}."
            )
        cells[name] = attribute_value(attribute, is_number=numeric[name])
    return cells


def attribute_value(attribute: Attribute, *, is_number: bool) -> float | str | None:
    if attribute.HasField("number"):
        if math.isinf(number := attribute.number):
            raise InputError(f"'{attribute.name}' is infinite. Give a number, or leave it out.")
        if math.isnan(number):
            return None
        return number if is_number else str(number).removesuffix(".0")
    if (text := attribute.text.strip()) and is_number:
        raise InputError(
            f"'{attribute.name}' is a number in this log. Give it as `number`, and not as `text`."
        )
    return text or None


def _slate(tables: Tables, slates: Slates, row: int) -> list[Option]:
    cells = zip(slates.item[row], slates.offer[row], slates.position[row], strict=True)
    return [_option(tables, item, offer, position) for item, offer, position in cells if item != ABSENT]


def _option(tables: Tables, item: int, offer: int, position: int) -> Option:
    cells = tables.items.iloc[item].to_dict() | (
        {} if offer == ABSENT else tables.offers.iloc[offer].to_dict()
    )
    return Option(item_id=tables.items.index[item], attributes=attributes(cells), position=position)


def _described(option: Described) -> Option:
    cells: dict[str, Any] = {"item_id": option} if isinstance(option, str) else dict(option)
    item_id, position = str(cells.pop("item_id", "")), cells.pop("position", 0)
    return Option(item_id=item_id, position=position, attributes=attributes(cells))


def attributes(cells: Mapping[str, Any]) -> list[Attribute]:
    return [_attribute(name, value) for name, value in cells.items()]


def _attribute(name: str, value: Any) -> Attribute:
    if pd.isna(value):
        return Attribute(name=name)
    value = str(value) if isinstance(value, bool | np.bool_) else value  # as a log holds it
    return Attribute(name=name, text=value) if isinstance(value, str) else Attribute(name=name, number=value)
