"""From settings as people type them to what their types ask for. What cannot be told is left to pydantic."""

import datetime
import difflib
import re
from collections import Counter
from collections.abc import Collection, Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import pydantic

from grail.core.names import fold

Place = tuple[str | int, ...]
SCALARS = str | int | float | datetime.date


def tidied(value: Any, kind: Any, place: Place = ()) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if origin is Annotated:
        return tidied(value, parts[0], place)
    if origin in (Union, UnionType):
        kinds = [part for part in parts if part is not NoneType]
        return tidied(value, kinds[0], place) if len(kinds) == 1 else value
    if origin in (list, tuple):
        listed = [value] if isinstance(value, SCALARS | Mapping) else value
        if not isinstance(listed, list | tuple) or len({*parts} - {...}) > 1:
            return value
        return [tidied(each, parts[0], (*place, number)) for number, each in enumerate(listed)]
    if isinstance(value, Mapping) and origin is dict:
        keys = _once_each([tidied(key, parts[0], place) for key in value], place)
        entries = zip(keys, value.values(), strict=True)
        return {key: tidied(each, parts[1], (*place, str(key))) for key, each in entries}
    if isinstance(value, Mapping) and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return _section(value, kind, place)
    return _scalar(value, kind, place) if isinstance(value, SCALARS) else value


def respelt(values: Mapping[str, Any], names: Collection[str], place: Place = ()) -> dict[str, Any]:
    """With `Batch Size` or `batchSize` as `batch_size`, if that is among the names."""
    keys = _once_each([keyword(key, names) for key in values], place)
    return dict(zip(keys, values.values(), strict=True))


def keyword(typed: str, keywords: Collection[str]) -> str:
    """The one of our own words that was meant, whatever its case and punctuation."""
    if typed in keywords:
        return typed
    return next((word for word in keywords if _letters(word) == _letters(typed)), typed)


def as_text(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, SCALARS) else value


def with_decimal_point(number: str) -> str:
    """`0,5` as `0.5`. `1,500` stays, since it could be either of two numbers."""
    number = fold(number).replace("−", "-")
    return number if _could_be_thousands(number) else number.replace(",", ".")


def located(place: Place, problem: str) -> str:
    steps = (f" (number {step + 1})" if isinstance(step, int) else f".{step[:60]}" for step in place)
    return ": ".join(filter(None, ["".join(steps).removeprefix("."), problem]))


def _section(values: Mapping[str, Any], kind: type[pydantic.BaseModel], place: Place) -> dict[str, Any]:
    fields, values = kind.model_fields, respelt(values, kind.model_fields, place)
    for key in values:
        if key not in fields:
            close = difflib.get_close_matches(str(key).lower(), fields, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Use: {', '.join(fields)}."
            raise ValueError(located(place, f"'{str(key)[:60]}' is not a setting. {hint}"))
    return {key: tidied(value, fields[key].annotation, (*place, key)) for key, value in values.items()}


def _scalar(value: Any, kind: Any, place: Place) -> Any:
    if kind is str:
        return as_text(value)
    if kind in (int, float):
        return _number(value, kind, place)
    if not isinstance(value, str):
        return value
    if get_origin(kind) is Literal:
        return keyword(value, get_args(kind))
    return fold(value) if kind is bool else value


def _number(value: Any, kind: type, place: Place) -> Any:
    if isinstance(value, bool):
        raise ValueError(located(place, f"give a number, and not {as_text(value)}."))
    number = with_decimal_point(value) if isinstance(value, str) else value
    if _could_be_thousands(typed := str(number)) and ("," in typed or kind is int):
        readings = f"{re.sub('[.,]', '', typed)} or {float(typed.replace(',', '.')):g}"
        raise ValueError(located(place, f"{typed} could be {readings}. Write the one that you mean."))
    return number


def _could_be_thousands(number: str) -> bool:
    return bool(re.fullmatch(r"[-+]?[1-9]\d{0,2}[.,]\d{3}", number))


def _letters(word: object) -> str:
    return re.sub(r"[\s_-]+", "", fold(str(word)))


def _once_each(keys: list[Any], place: Place) -> list[Any]:
    if len(set(keys)) < len(keys):
        twice = Counter(keys).most_common(1)[0][0]
        raise ValueError(located(place, f"'{twice}' is given twice, in two spellings. Keep one."))
    return keys
